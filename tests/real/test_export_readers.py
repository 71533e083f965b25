"""Harbor validates the ATIF of real agents, and TRL takes the SFT data as `datasets` loads it."""

import json
import sys

import pytest
from datasets import Features, Json, List, Value, load_dataset
from transformers import AutoTokenizer

from harness.scripted import Reply
from harness.tito import chat, mock_config
from harness.tools import SMOLLM2, TOOLS

sys.path += [str(TOOLS / "readers"), str(TOOLS / "templates")]
from harbor.utils.trajectory_validator import TrajectoryValidator
from trl.data_utils import apply_chat_template, is_conversational

TASK, ERRAND = "Have a helper count.", "Count to 42, Ann Lee."


def validated(path):
    validator = TrajectoryValidator()
    assert validator.validate(path), validator.get_errors()
    return json.loads(path.read_text())


def test_claude_code_with_a_sub_agent_is_valid_atif(shell, rollway, scripted):
    def script(request):
        said = json.dumps([one for one in request["messages"] if one["role"] == "user"])
        if any(message["role"] == "tool" for message in request["messages"]):
            return Reply("Counted.")
        if TASK not in said:
            return Reply(tool_calls=[("Bash", {"command": "echo 42"})], reasoning="A shell.")
        errand = {"description": "Count", "prompt": ERRAND, "run_in_background": False}
        return Reply("Delegating.", [("Agent", {**errand, "subagent_type": "general-purpose"})])

    gateway = ["--upstream", scripted(script).url, "--speaks", "chat", "--session", "cc"]
    claude = ["claude", "-p", TASK, "--allowedTools", "Bash,Agent"]
    shell.run(rollway, "run", *gateway, "--reward", "echo 1", "--", *claude)
    shell.run(rollway, "trace", "--view", "atif", "--out", "job/")
    main = validated(shell.folder / "job/cc/agent/trajectory.json")

    assert (main["extra"]["reward"], main["extra"]["unread_calls"]) == (1, [])
    [delegating] = [step for step in main["steps"] if "tool_calls" in step]
    [result] = delegating["observation"]["results"]
    [helper] = main["subagent_trajectories"]
    assert result["subagent_trajectory_ref"] == [{"trajectory_id": helper["trajectory_id"]}]
    [counting] = [step for step in helper["steps"] if "tool_calls" in step]
    assert counting["tool_calls"][0]["arguments"] == {"command": "echo 42"}
    assert counting["reasoning_content"] == "A shell."
    assert counting["observation"]["results"][0]["content"].startswith("42")


def test_atif_has_the_ids_of_the_samples_unless_it_is_redacted(serve, shell, rollway):
    gateway = serve(config=mock_config("vllm", ["Hello there.", "Still here."]))
    key = gateway.new_session(id="t")["key"]
    messages = [{"role": "user", "content": ERRAND}]
    messages += [chat(gateway.url, key, messages=messages), messages[0]]
    chat(gateway.url, key, messages=messages)
    gateway.new_session(id="empty")

    def exported(session, *flags):
        trace = [rollway, "trace", session, "--data", gateway.data, "--view", "atif"]
        shell.run(*trace, "--out", "trajectory.json", *flags)
        return validated(shell.folder / "trajectory.json")

    [sample] = gateway.trajectory("t", "samples")["samples"]
    steps = [step for step in exported("t")["steps"] if step["source"] == "agent"]
    assert len(steps) == 2
    for step, turn in zip(steps, sample["turns"], strict=True):
        metrics, sampled = step["metrics"], slice(turn["start"], turn["end"])
        assert metrics["prompt_token_ids"] == sample["token_ids"][: turn["start"]]
        assert metrics["completion_token_ids"] == sample["token_ids"][sampled]
        assert metrics["logprobs"] == sample["logprobs"][sampled]
        assert metrics["prompt_tokens"] == turn["start"]
    masked = json.dumps(exported("t", "--redact", r"Ann Lee|\d+|agent"))
    assert "[redacted]" in masked and "Ann Lee" not in masked and "token_ids" not in masked
    exported("empty")


def tool(name, **properties):
    parameters = {"type": "object", "properties": properties}
    function = {"name": name, "description": "A tool.", "parameters": parameters}
    return {"type": "function", "function": function}


@pytest.fixture
def conversations(serve, scripted):
    """A gateway with rollouts that differ in every way, and the examples that they should give."""
    arguments = {"find": {"q": "水", "near": [1.5, None]}, "add": {"q": 2}}
    tools = {"find": tool("find", q={"type": "string"}), "add": tool("add", q={"enum": [1, 2]})}

    def script(request):
        if "tools" not in request or request["messages"][-1]["role"] == "tool":
            return Reply("Done.")
        name = request["tools"][0]["function"]["name"]
        return Reply(tool_calls=[(name, arguments[name])], reasoning="Hm.")

    gateway = serve("--upstream", scripted(script).url)
    task, done = {"role": "user", "content": "Go."}, {"role": "assistant", "content": "Done."}
    examples = []

    def roll(session, asked, messages, offered=()):
        offer = {"tools": offered} if offered else {}
        chat(gateway.url, session["key"], messages=asked, **offer)
        gateway.finish(session["id"])
        examples.append({"session": session["id"], "messages": messages, "tools": list(offered)})

    rules = [
        {"role": "developer", "content": "Rules."},
        task,
        {"role": "system", "content": "Now."},
    ]
    plain = [{"role": "system", "content": "Rules."}, task, {"role": "user", "content": "Now."}]
    roll(gateway.new_session(), rules, [*plain, done])
    gateway.finish(gateway.new_session()["id"])
    for name, offered in tools.items():
        session = gateway.new_session()
        called = chat(gateway.url, session["key"], messages=[task], tools=[offered])
        [call] = called["tool_calls"]
        result = {"role": "tool", "tool_call_id": call["id"], "content": "3"}
        call = {**call, "function": {"name": name, "arguments": arguments[name]}}
        read = {
            "role": "assistant",
            "content": "",
            "reasoning_content": "Hm.",
            "tool_calls": [call],
        }
        roll(session, [task, called, result], [task, read, result, done], [offered])
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    shown = {"role": "user", "content": [{"type": "text", "text": "See."}, image]}
    roll(gateway.new_session(), [shown], [shown, done])
    return gateway, examples


def test_sft_data_loads_and_renders_as_it_is(conversations, shell, rollway, tmp_path):
    gateway, examples = conversations

    def load(kind, name, *flags, **options):
        shell.run(rollway, "trace", "--data", gateway.data, "--out", name, *flags)
        files = str(shell.folder / name)
        return load_dataset(kind, data_files=files, split="train", cache_dir=tmp_path, **options)

    columns = Features(session=Value("string"), messages=List(Json()), tools=List(Json()))
    loaded = [
        load("parquet", "sft.parquet", "--sft"),
        load("json", "sft.jsonl", "--sft"),
        # As in a large file, whose first chunk does not show every shape.
        load("json", "sft.jsonl", "--sft", features=columns, chunksize=1),
    ]
    tokenizer = AutoTokenizer.from_pretrained(SMOLLM2)
    for dataset in loaded:
        assert list(dataset) == examples and all(map(is_conversational, dataset))
    for family in ["qwen2_5", "qwen3", "qwen3_coder", "glm4moe", "llama3_1"]:
        template = TOOLS / f"templates/trl/chat_templates/{family}.jinja"
        tokenizer.chat_template = template.read_text()
        rows = loaded[0].select(range(3))
        texts = [apply_chat_template(row, tokenizer, row["tools"])["text"] for row in rows]
        assert all("Done." in text for text in texts)
        assert "[1.5, null]" in texts[1] and '\\"q\\"' not in texts[1], texts[1]

    for kind, name in [("parquet", "all.parquet"), ("json", "all.jsonl")]:
        rows = load(kind, name)
        assert list(rows["conversations"]) == [one["conversations"] for one in gateway.pull()]
