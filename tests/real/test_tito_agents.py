"""Real agents through tito and the mock token engine: a whole task is one sample."""

import json
import signal

import httpx
import pytest
from tokenizers import Tokenizer

from harness.tito import chat, mock_config, trained
from harness.tools import SMOLLM2

STEPS = 11
TASK = "Count into steps.txt."
# The command line, the shell tool and its argument, and the engine.
AGENTS = {
    "claude": (["claude", "-p", TASK, "--allowedTools", "Bash"], "Bash", "command", "vllm"),
    "codex": (
        ["codex", "exec", "--skip-git-repo-check", "--sandbox", "danger-full-access", TASK],
        "exec_command",
        "cmd",
        "sglang",
    ),
    "mini-swe-agent": (
        ["mini", "--model", "openai/policy", "--task", TASK, "--yolo", "--exit-immediately"],
        "bash",
        "command",
        "vllm",
    ),
}
tokenizer = Tokenizer.from_file(str(SMOLLM2 / "tokenizer.json"))


def assert_trains(sample, replies):
    ids = sample["token_ids"]
    sampled = [ids[turn["start"] : turn["end"]] for turn in sample["turns"]]
    assert [tokenizer.decode(turn) for turn in sampled] == replies
    assert [ids[at] for at in trained(sample)] == [one for turn in sampled for one in turn]
    # The mock's splits are not the tokenizer's, and its logprobs follow from id and position.
    assert sampled[0][:-1] != tokenizer.encode(replies[0]).ids
    for at in trained(sample):
        assert sample["logprobs"][at] == -((at + ids[at]) % 256 + 1) / 64


@pytest.mark.parametrize("agent", AGENTS)
def test_a_task_of_eleven_tool_calls_is_one_sample(agent, rollway, shell, tmp_path):
    command, tool, argument, engine = AGENTS[agent]

    def call(line):
        spelled = json.dumps({"name": tool, "arguments": {argument: line}}, separators=(",", ":"))
        return f"<think>\nNext, 水.\n</think>\n\nCounting.\n<tool_call>\n{spelled}\n</tool_call>"

    # Claude Code takes the `cd` out of a command when it echoes it.
    line = f"cd {shell.folder} && echo {{}} >> steps.txt; echo '<|im_''end|>'"
    replies = [call(line.format(step)) for step in range(STEPS)]
    submit = call("echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT")
    replies.append(submit if agent == "mini-swe-agent" else "Counted.")
    config = tmp_path / "gateway.toml"
    config.write_text(mock_config(engine, replies, more="incremental = true"))

    shell.run(rollway, "run", "--config", config, "--", *command)
    assert (shell.folder / "steps.txt").read_text().split() == [str(step) for step in range(STEPS)]
    samples = json.loads(shell.run(rollway, "trace", "--view", "samples").stdout)["samples"]
    [main] = [sample for sample in samples if sample["main"]]
    assert_trains(main, replies)
    start, end = map(tokenizer.token_to_id, ["<|im_start|>", "<|im_end|>"])
    assert main["token_ids"].count(start) == main["token_ids"].count(end)


def test_a_session_keeps_its_branch_through_kill_9(serve, tmp_path):
    replies = ["Hello there.", "Still here."]
    options = {"config": mock_config("sglang", replies), "data": tmp_path / "data"}
    gateway = serve(**options)
    session = gateway.new_session()
    messages = [{"role": "user", "content": "Hello."}]
    messages += [chat(gateway.url, session["key"], messages=messages), messages[0]]
    gateway.process.send_signal(signal.SIGKILL)
    gateway.process.wait()

    gateway = serve(**options)
    chat(gateway.url, session["key"], messages=messages)
    [sample] = gateway.trajectory(session["id"], "samples")["samples"]
    assert_trains(sample, replies)

    chat(gateway.url, session["key"], messages=messages)
    assert '"forks": {"asked again": 1}' in json.dumps(gateway.ask("GET", "/status"))


def test_counted_tokens_are_the_prompts(serve):
    gateway = serve(config=mock_config("vllm", []))
    request = {"model": "m", "max_tokens": 99, "messages": [{"role": "user", "content": "Hi."}]}
    headers = {"x-api-key": gateway.new_session()["key"]}
    with httpx.Client(base_url=gateway.url, headers=headers, trust_env=False) as client:
        counted = client.post("/v1/messages/count_tokens", json=request).json()
        reply = client.post("/v1/messages", json=request).json()
    assert reply["content"][0]["text"] == "You said: Hi."
    assert counted["input_tokens"] == reply["usage"]["input_tokens"]
