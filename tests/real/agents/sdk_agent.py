"""An agent on the real openai SDK, set up by its environment. Writes what it saw to seen.json."""

import json
from pathlib import Path
from typing import Any

import openai
from openai.types.chat import ChatCompletionMessageParam

bodies: list[dict[str, str]] = []


def keep_bodies(response: Any) -> None:
    sent, read = response.request.content, response.read()
    bodies.append({"request": sent.decode(), "response": read.decode()})


def converse() -> list[ChatCompletionMessageParam]:
    """Two turns: the first whole, the second streamed."""
    http = openai.DefaultHttpxClient(event_hooks={"response": [keep_bodies]})
    chat = openai.OpenAI(http_client=http, max_retries=0).chat.completions
    settings: dict[str, Any] = {"model": "smollm2", "temperature": 0, "max_tokens": 12}
    messages: list[ChatCompletionMessageParam] = [
        {"role": "user", "content": "What is the capital of France?"}
    ]
    first = chat.create(messages=messages, **settings).choices[0].message.content
    messages.append({"role": "assistant", "content": first})
    messages.append({"role": "user", "content": 'And of "Italy"?\n\t(Grüße, 水🦀)'})
    stream = chat.create(messages=messages, stream=True, **settings)
    second = "".join(choice.delta.content or "" for chunk in stream for choice in chunk.choices)
    return [*messages, {"role": "assistant", "content": second}]


def slots_at_first_token() -> Any:
    """Asks for minutes of text, and at its first token asks llama.cpp what it is doing."""
    client = openai.OpenAI(max_retries=0)
    with client.chat.completions.create(
        model="smollm2",
        messages=[{"role": "user", "content": "Tell a long story."}],
        max_tokens=8000,
        stream=True,
        extra_body={"ignore_eos": True},
    ) as stream:
        next(chunk for chunk in stream if chunk.choices[0].delta.content)
        return client.get(str(client.base_url.join("/slots")), cast_to=object)


seen = {
    "network": Path("/proc/self/ns/net").readlink().name,
    "messages": converse(),
    "bodies": bodies,
    "slots": slots_at_first_token(),
}
Path("seen.json").write_text(json.dumps(seen))
