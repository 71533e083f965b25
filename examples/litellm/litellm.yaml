model_list:
  - model_name: "*"
    litellm_params:
      model: "hosted_vllm/*"
      api_base: os.environ/NEXT
      # rollway adds the real key, after LiteLLM.
      api_key: none
      use_chat_completions_api: true

general_settings:
  # Passes on x-request-id, by which the hops behind know the call's session.
  forward_client_headers_to_llm_api: true

router_settings:
  # rollway tries again what is safe to, and records each try.
  num_retries: 0
  disable_cooldowns: true

litellm_settings:
  telemetry: false
