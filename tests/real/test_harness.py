"""The harness alone, with no rollway: when these fail, the fault is not the gateway's."""

import openai

from harness.scripted import Reply


def test_the_converted_model_makes_sense(llama_server):
    client = openai.OpenAI(base_url=f"{llama_server}/v1", api_key="none")
    question = [{"role": "user", "content": "What is the capital of France?"}]
    reply = client.chat.completions.create(
        model="smollm2", messages=question, temperature=0, max_tokens=12
    )
    assert "Paris" in reply.choices[0].message.content


def test_the_sdk_reads_a_scripted_reply_alike_streamed_or_not(scripted):
    upstream = scripted([Reply("Listing the files: 水🦀", [("bash", {"command": "ls -l"})])])
    chat = openai.OpenAI(base_url=f"{upstream.url}/v1", api_key="none").chat.completions
    request = {"model": "m", "messages": [{"role": "user", "content": "Go."}]}
    with chat.stream(**request) as stream:
        streamed = stream.get_final_completion()
    for reply in [streamed, chat.create(**request)]:
        message = reply.choices[0].message
        assert message.content == "Listing the files: 水🦀"
        assert message.tool_calls[0].function.arguments == '{"command": "ls -l"}'


def test_the_agents_start(shell):
    assert "Claude Code" in shell.run("claude", "--version").stdout
    assert "codex" in shell.run("codex", "--version").stdout
