"""The `llama.cpp` row of quirks, against the real server."""

import json

import httpx
import pytest

QUESTION = {"role": "user", "content": "Capital of France?"}


@pytest.fixture
def ask(serve, llama_server):
    gateway = serve("--upstream", llama_server, "--speaks", "chat", "--engine", "llama.cpp")
    headers = {"x-api-key": gateway.new_session()["key"]}

    def send(*messages, **fields):
        body = {"model": "m", "max_tokens": 4, "temperature": 0, "messages": messages, **fields}
        url = f"{gateway.url}/v1/messages"
        return httpx.post(
            url, content=json.dumps(body), headers=headers, timeout=None, trust_env=False
        )

    return send


def test_a_prefill_is_continued_and_not_repeated(ask):
    start = {"role": "assistant", "content": "The capital of France is"}
    lines = ask(QUESTION, start, stream=True).text.splitlines()
    events = [json.loads(line[6:]) for line in lines if line.startswith("data: ")]
    streamed = "".join(event.get("delta", {}).get("text", "") for event in events)
    assert streamed == ask(QUESTION, start).json()["content"][0]["text"] == " Paris."


def test_half_a_character_does_not_fail_the_call(ask):
    assert ask({"role": "user", "content": "Cut: \ud83d"}).status_code == 200


def test_an_overflow_is_told_in_claude_codes_words(ask):
    message = ask({"role": "user", "content": "a b " * 5000}).json()["error"]["message"]
    assert message.startswith("prompt is too long: 100")
    assert message.endswith("tokens > 8192 maximum")
