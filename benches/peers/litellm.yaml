model_list:
  - model_name: "{model}"
    litellm_params:
      model: "hosted_vllm/{model}"
      api_base: "http://{engine}/v1"
      api_key: none
      use_chat_completions_api: true
litellm_settings:
  telemetry: false
