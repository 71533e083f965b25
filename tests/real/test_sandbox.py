"""Real agents in a sandbox with no network, through `rollway attach`."""

import json
from pathlib import Path

from harness import llama
from harness.sandbox import AGENTS, sandboxed
from harness.scripted import Reply

MINI = ["mini", "--model", "openai/smollm2", "--agent-class", "default", "--output", "mini.json"]


def bodies(calls):
    return [{"request": call["request"], "response": call["response"]} for call in calls]


def spoken(messages):
    return [(message["role"], message["content"]) for message in messages]


def test_the_openai_sdk_streams_from_a_supervised_llama_server(rollway, shell, serve):
    route = '[[route]]\npaths = ["/v1/chat/completions", "/slots"]\nto = "llama"\n'
    gateway = serve(config=llama.sidecar_config() + route)

    agent = sandboxed(shell, "python", AGENTS / "sdk_agent.py")
    attach = [rollway, "attach", "--connect", gateway.control_url, "--session", "sdk"]
    shell.run(*attach, "--", *agent, env=gateway.admin_env)

    seen = json.loads((shell.folder / "seen.json").read_text())
    assert seen["network"] != Path("/proc/self/ns/net").readlink().name
    assert "Paris" in seen["messages"][1]["content"]
    assert seen["messages"][3]["content"]
    [slot] = seen["slots"]
    assert slot["is_processing"], "the first token came only when the model had finished"

    [trajectory] = gateway.pull(view="calls")
    assert (trajectory["session"], trajectory["state"]) == ("sdk", "finished")
    assert trajectory["agent_exit"] == 0
    calls = [call for call in trajectory["calls"] if call["path"] == "/v1/chat/completions"]
    assert bodies(calls[:2]) == seen["bodies"]
    assert [call["outcome"] for call in calls] == ["ok", "ok", "cancelled"]
    conversation = gateway.trajectory("sdk")["conversations"][0]
    assert spoken(conversation["messages"]) == spoken(seen["messages"])


def test_mini_swe_agent_runs_what_a_supervised_llama_server_says(rollway, shell, serve, tmp_path):
    # SmolLM2 is too small to keep to a format, so a grammar does; the model picks the word.
    grammar = r'root ::= "```mswea_bash_command\necho " [a-z]{3,8} " >> words.txt\n```"'
    settings = {
        "agent": {"system_template": "Use bash.", "instance_template": "{{task}}", "step_limit": 2},
        "model": {
            "model_class": "litellm_textbased",
            "model_kwargs": {"max_tokens": 64, "extra_body": {"grammar": grammar}},
        },
    }
    (shell.folder / "mini.yaml").write_text(json.dumps(settings))
    config, data = tmp_path / "llama.toml", tmp_path / "data"
    config.write_text(llama.sidecar_config())

    agent = sandboxed(shell, *MINI, "--config", "mini.yaml", "--task", "Write a word.")
    shell.run(rollway, "attach", "--config", config, "--data", data, "--", *agent)

    trainer = serve("--config", config, data=data)
    [trajectory] = trainer.pull(queue="runs", view="calls")
    said = [json.loads(call["response"])["choices"][0]["message"] for call in trajectory["calls"]]
    words = (shell.folder / "words.txt").read_text().split()
    assert len(words) == 2
    assert [message["content"] for message in said] == [
        f"```mswea_bash_command\necho {word} >> words.txt\n```" for word in words
    ]
    own_log = json.loads((shell.folder / "mini.json").read_text())["messages"]
    [conversation] = trainer.trajectory(trajectory["session"])["conversations"]
    assert spoken(conversation["messages"]) == spoken(own_log[:5])


def test_mini_swe_agent_finishes_a_task_of_tool_calls(rollway, shell, serve, scripted):
    commands = [
        "echo 'grüße 水' > a.txt",
        "cat a.txt",
        "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT",
    ]
    upstream = scripted([Reply("Next.", [("bash", {"command": line})]) for line in commands])
    key = "sk-real-key-0123456789abcdef"
    gateway = serve("--upstream", upstream.url, "--key-env", "REAL_KEY", env={"REAL_KEY": key})

    agent = sandboxed(shell, *MINI, "--task", "Write a greeting to a.txt.")
    attach = [rollway, "attach", "--connect", gateway.control_url]
    shell.run(*attach, "--", *agent, env=gateway.admin_env)

    assert (shell.folder / "a.txt").read_text() == "grüße 水\n"
    assert [call.headers["authorization"] for call in upstream.exchanges] == [f"Bearer {key}"] * 3
    [trajectory] = gateway.pull(view="calls")
    assert bodies(trajectory["calls"]) == [
        {"request": call.request.decode(), "response": call.response.decode()}
        for call in upstream.exchanges
    ]
