"""The real SDKs add every translated stream up to the message that the unstreamed call gives."""

import itertools

import anthropic
import openai
import pytest

from harness.scripted import Reply

APIS = ["chat", "messages", "responses"]
SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}}
REPLIES = [
    Reply('Plain "text",\nwith 水 and 🦀.'),
    Reply("After thinking.", reasoning="Let me see…"),
    Reply(tool_calls=[("read", {})]),
    Reply("Both.", [("read", {"path": 'a "b"\n'}), ("read", {"path": "水"})], "Two files."),
    Reply(),
]
# What a stream's helper adds, and what differs between any two calls.
VOLATILE = {"id", "call_id", "created", "created_at", "index", "parsed", "parsed_arguments"}


def settled(value):
    if isinstance(value, list):
        return [settled(item) for item in value]
    if isinstance(value, dict):
        return {k: settled(v) for k, v in value.items() if k not in VOLATILE and v is not None}
    return value


def ask_chat(url, key, prompt):
    chat = openai.OpenAI(base_url=f"{url}/v1", api_key=key).chat.completions
    tools = [{"type": "function", "function": {"name": "read", "parameters": SCHEMA}}]
    request = {"model": "m", "messages": [{"role": "user", "content": prompt}], "tools": tools}
    with chat.stream(**request, stream_options={"include_usage": True}) as stream:
        streamed = stream.get_final_completion()
    message = streamed.choices[0].message
    return streamed, chat.create(**request), message.content or "", len(message.tool_calls or [])


def ask_messages(url, key, prompt):
    messages = anthropic.Anthropic(base_url=url, api_key=key).messages
    request = {"model": "m", "max_tokens": 99, "messages": [{"role": "user", "content": prompt}]}
    request["tools"] = [{"name": "read", "input_schema": SCHEMA}]
    with messages.stream(**request) as stream:
        text = "".join(stream.text_stream)
        streamed = stream.get_final_message()
    calls = sum(block.type == "tool_use" for block in streamed.content)
    return streamed, messages.create(**request), text, calls


def ask_responses(url, key, prompt):
    responses = openai.OpenAI(base_url=f"{url}/v1", api_key=key).responses
    tools = [{"type": "function", "name": "read", "parameters": SCHEMA}]
    request = {"model": "m", "input": prompt, "tools": tools}
    with responses.stream(**request) as stream:
        text = "".join(e.delta for e in stream if e.type == "response.output_text.delta")
        streamed = stream.get_final_response()
    calls = sum(item.type == "function_call" for item in streamed.output)
    return streamed, responses.create(**request), text, calls


ASK = {"chat": ask_chat, "messages": ask_messages, "responses": ask_responses}


@pytest.mark.parametrize(("caller", "middle"), list(itertools.permutations(APIS, 2)))
def test_streamed_and_whole_agree(serve, scripted, caller, middle):
    upstream = scripted(lambda request: REPLIES[int(request["messages"][0]["content"])])
    gateway = serve(
        config=f"""
        sidecar.front = {{ kind = "translate", speaks = "{middle}", next = "back" }}
        sidecar.back = {{ kind = "translate", speaks = "chat", next = "script" }}
        upstream.script = {{ url = "{upstream.url}" }}
        """
    )
    key = gateway.new_session()["key"]
    for number, reply in enumerate(REPLIES):
        streamed, whole, text, calls = ASK[caller](gateway.url, key, str(number))
        assert (text, calls) == (reply.text, len(reply.tool_calls))
        streamed, whole = (settled(one.to_dict(warnings=False)) for one in (streamed, whole))
        # The script counts a request's bytes as its tokens, and one of the two says `stream`.
        output = "completion_tokens" if caller == "chat" else "output_tokens"
        assert streamed.pop("usage")[output] == whole.pop("usage")[output] > 0
        assert streamed == whole


def test_a_chain_of_responses_is_one_conversation(serve, scripted):
    gateway = serve("--upstream", scripted([Reply("a"), Reply("b")]).url, "--speaks", "chat")
    session = gateway.new_session()
    responses = openai.OpenAI(base_url=f"{gateway.url}/v1", api_key=session["key"]).responses
    first = responses.create(model="m", input="1")
    assert responses.create(model="m", input="2", previous_response_id=first.id).output_text == "b"
    [conversation] = gateway.trajectory(session["id"])["conversations"]
    assert [message["content"] for message in conversation["messages"]] == ["1", "a", "2", "b"]


def test_llama_cpp_lists_its_model_and_reports_an_overflow(serve, llama_server):
    gateway = serve("--upstream", llama_server, "--speaks", "chat")
    client = anthropic.Anthropic(base_url=gateway.url, api_key=gateway.new_session()["key"])
    [model] = client.models.list()
    too_long = [{"role": "user", "content": "word " * 9000}]
    with pytest.raises(anthropic.BadRequestError, match=r"too long: 9\d{3} tokens > 8192 maximum"):
        client.messages.create(model=model.id, max_tokens=9, messages=too_long)
