"""tito renders each family's real template as Transformers does, and reads what it writes."""

import json
import os
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import PreTrainedTokenizerFast

from harness.tito import chat
from harness.tools import TOOLS

# As trl ships them, each with its end token. TITO_TEMPLATES names a JSON file with others.
SHIPPED = {
    "<|im_end|>": "qwen2_5 qwen3 qwen3_thinking_2507 qwen3_5_think qwen3_6 qwen3_coder",
    "<|endoftext|>": "glm4moe glm4_7 glm5_1",
    "<|eot_id|>": "llama3_1 llama3_2",
    "<｜end▁of▁sentence｜>": "deepseekv3_v4 deepseekv3_v6",
    "<|return|>": "gptoss",
}
TEMPLATES = {
    str(TOOLS / f"templates/trl/chat_templates/{name}.jinja"): end
    for end, names in SHIPPED.items()
    for name in names.split()
}
if "TITO_TEMPLATES" in os.environ:
    TEMPLATES = json.loads(Path(os.environ["TITO_TEMPLATES"]).read_bytes())

PARAMETERS = {
    "path": {"type": "string", "description": 'A <b>"path"</b> & it\'s 水\n', "default": "."},
    "depth": {"type": "integer", "minimum": 0, "examples": [1e-7, 2.0, 1e21, None, True]},
    "mode": {"type": "string", "enum": ["r", "w"]},
    "names": {"type": "array", "items": {"type": "string"}},
    "options": {"type": "object", "properties": {"all": {"type": ["boolean", "null"]}}},
    "either": {"anyOf": [{"type": "number"}, {"type": "array", "items": {}}]},
}
TOOLS_OFFERED = [
    {
        "type": "function",
        "function": {
            "name": name,
            "description": f"Does {name}, naïvely.",
            "parameters": {"type": "object", "properties": properties, "required": required},
        },
    }
    for name, properties, required in [("list", PARAMETERS, ["path"]), ("wait", {}, [])]
]
ARGUMENTS = {"path": '12\n"水"', "depth": 2, "names": ["a"], "options": {"all": True}}
SYSTEM = {"role": "system", "content": " Be brief. Use list or wait.\x1f\n"}
QUESTION = {"role": "user", "content": "\nWhat's in  here? 🦀 {{ x }}\r\n"}


class Engine(ThreadingHTTPServer):
    """Samples `reply`, in vLLM's protocol, and keeps the last prompt."""

    reply: list[int]
    prompt: list[int]

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["content-length"])))
            self.server.prompt, ids = request["prompt"], self.server.reply
            logprobs = {"token_logprobs": [-1.0] * len(ids)}
            chunk = {"choices": [{"token_ids": ids, "logprobs": logprobs, "finish_reason": "stop"}]}
            self.send_response(200)
            self.send_header("content-type", "text/event-stream")
            self.end_headers()
            self.wfile.write(f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n".encode())


@pytest.fixture
def engine():
    with Engine(("127.0.0.1", 0), Engine.Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield server
        server.shutdown()


def tokenizer_for(template, end):
    """A small tokenizer with the template's own marks as tokens, since the real ones are large."""
    inner = Tokenizer(models.BPE())
    inner.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    inner.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    inner.train_from_iterator([template], trainers.BpeTrainer(initial_alphabet=alphabet))
    inner.add_special_tokens(sorted(set(re.findall(r"<[|｜][\w▁]+[|｜]>", template))))
    tags = sorted(set(re.findall(r"</?(?:think|tool_call|tool_response)>", template)))
    inner.add_tokens([AddedToken(tag, normalized=False) for tag in tags])
    return PreTrainedTokenizerFast(
        tokenizer_object=inner, chat_template=template, bos_token="<|bos|>", eos_token=end
    )


@pytest.mark.parametrize("path", TEMPLATES, ids=lambda path: Path(path).stem)
def test_prompts_equal_transformers_and_calls_are_read(path, serve, engine, tmp_path):
    template = Path(path).read_text()
    tokenizer = tokenizer_for(template, TEMPLATES[path])
    tokenizer.save_pretrained(tmp_path / "model")
    upstream = f"http://127.0.0.1:{engine.server_port}"
    gateway = serve("--upstream", upstream, "--tito", tmp_path / "model", "--engine", "vllm")

    def render(messages, tools=TOOLS_OFFERED):
        options = {"tools": tools, "add_generation_prompt": True, "tokenize": False}
        return tokenizer.apply_chat_template(messages, **options)

    def ask(key, messages, tools=TOOLS_OFFERED):
        return chat(gateway.url, key, messages=messages, tools=tools)

    def assert_prompt(text):
        assert tokenizer.decode(engine.prompt) == text
        assert engine.prompt == tokenizer.encode(text, add_special_tokens=False)

    def exchange(call_id, as_text):
        function = {"name": "list", "arguments": json.dumps(ARGUMENTS) if as_text else ARGUMENTS}
        call = {"id": call_id, "type": "function", "function": function}
        return [
            {"role": "assistant", "content": "", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call_id, "content": 'a.txt\n"b"'},
        ]

    as_text = "deepseek" in path
    engine.reply = [tokenizer.eos_token_id]
    for start, tools in [([QUESTION], None), ([SYSTEM, QUESTION], TOOLS_OFFERED)]:
        ask(gateway.new_session()["key"], start, tools)
        assert_prompt(render(start, tools))
    given = [QUESTION, {"role": "assistant", "content": "No."}, QUESTION]
    if "deepseek" in path:  # Its template lists no tools, so the system text must.
        given.insert(0, SYSTEM)
    ask(gateway.new_session()["key"], given + exchange("functions.list:0", True))
    assert_prompt(render(given + exchange("functions.list:0", as_text)))

    # The model samples a call as the template itself writes one, through its end token.
    called, result = exchange("functions.list:0", as_text)
    whole = render([*start, {**called, "reasoning_content": "Hm."}, result])
    assert whole.startswith(render(start))
    written = whole.removeprefix(render(start))
    ends = re.escape(TEMPLATES[path]) + r"|<\|(observation|call)\|>"
    cut = re.search(ends, written).end()
    engine.reply = tokenizer.encode(written[:cut], add_special_tokens=False)
    session = gateway.new_session()
    reply = ask(session["key"], start)
    [call] = reply["tool_calls"]
    assert (call["function"]["name"], reply["content"] or None) == ("list", None)
    assert json.loads(call["function"]["arguments"]) == ARGUMENTS
    assert reply.get("reasoning_content") == ("Hm." if "Hm." in written else None)

    # What is appended is what the template writes after that call, and after a plain answer.
    context = engine.prompt + engine.reply
    messages = [*start, reply, exchange(call["id"], True)[1]]
    closer = "<|user|>" if "<|observation|>" in template else TEMPLATES[path]
    final = "<|channel|>final<|message|>" if "<|channel|>" in template else ""
    thought = "</think>" if whole.rstrip().endswith("<think>") else ""
    engine.reply = tokenizer.encode(f"{thought}{final}Two files.{closer}", add_special_tokens=False)
    answer = ask(session["key"], messages)
    assert engine.prompt == context + tokenizer.encode(written[cut:], add_special_tokens=False)
    assert answer["content"] == "Two files."

    context = engine.prompt + engine.reply
    ask(session["key"], [*messages, answer, QUESTION])
    after = render([*start, {"role": "assistant", "content": "Two files."}, QUESTION])
    after = re.split(r"Two files\.<[^>]+>", after)[1]
    assert engine.prompt == context + tokenizer.encode(after, add_special_tokens=False)
    assert len(gateway.trajectory(session["id"], "samples")["samples"]) == 1
