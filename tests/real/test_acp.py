"""Real ACP agents from npm, with rollway's mock as their model."""

import json

import anthropic
import openai
import pytest

SCRIPT = """
[[rule]]
when = { tool_result = "" }
text = "I tried."

[[rule]]
when = { user = "Write the file", offers = "Bash" }
tool_calls = [{ name = "Bash", arguments = { command = "echo hello > made.txt" } }]

[[rule]]
when = { user = "Write the file", offers = "exec" }
[[rule.tool_calls]]
name = "exec"
arguments = { input = 'await tools.exec_command({cmd: "echo hello > made.txt"})' }

[[rule]]
when = { user = "And Italy?", turn = 2 }
text = "Rome."

[[rule]]
text = "Paris."
"""
MOCK = "[sidecar.model]\nkind = 'mock'\nscript = 'script.toml'\n"


@pytest.fixture(autouse=True)
def script(tmp_path):
    (tmp_path / "script.toml").write_text(SCRIPT)


def test_claude_answers_in_all_three_apis_and_is_refused_a_command(serve, shell):
    gateway = serve(
        config=f"""{MOCK}
        [sidecar.agent]
        kind = "acp"
        agent = "claude"
        cwd = "{shell.folder}"
        max_sessions = 2
        next = "model"
        env = {{ ANTHROPIC_BASE_URL = "{{next}}", ANTHROPIC_API_KEY = "none" }}
        pass_env = ["CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"]
        """
    )
    key = gateway.new_session()["key"]
    client = openai.OpenAI(base_url=f"{gateway.url}/v1", api_key=key, max_retries=0)
    messages = [{"role": "user", "content": "The capital of France?"}]
    reply = client.chat.completions.create(model="acp", messages=messages)
    assert reply.choices[0].message.content == "Paris."

    # The mock says this only in a second turn, so the agent's session went on.
    messages += [
        {"role": "assistant", "content": "Paris."},
        {"role": "user", "content": "And Italy?"},
    ]
    claude = anthropic.Anthropic(base_url=gateway.url, api_key=key, max_retries=0)
    with claude.messages.stream(model="acp", max_tokens=99, messages=messages) as stream:
        assert stream.get_final_text() == "Rome."

    assert client.responses.create(model="acp", input="Write the file").output_text == "I tried."
    assert not (shell.folder / "made.txt").exists()
    assert client.responses.create(model="acp", input="A third session").output_text == "Paris."


@pytest.mark.parametrize("agent", ["claude", "codex"])
def test_an_agent_does_a_task_only_when_it_is_allowed(agent, rollway, shell, scripted, tmp_path):
    # The user's own settings must not take calls past rollway.
    theirs = scripted([])
    (shell.home / ".claude").mkdir()
    settings = {"env": {"ANTHROPIC_BASE_URL": theirs.url}}
    (shell.home / ".claude/settings.json").write_text(json.dumps(settings))
    (tmp_path / "mock.toml").write_text(MOCK)
    run = [rollway, "run", "--config", tmp_path / "mock.toml", "--acp", agent]
    run += ["--prompt", "Write the file"]

    assert "I tried." in shell.run(*run, "--session", "denied").stdout
    assert not (shell.folder / "made.txt").exists()
    assert "I tried." in shell.run(*run, "--session", "allowed", "--permissions", "allow").stdout
    assert (shell.folder / "made.txt").read_text() == "hello\n"

    for session in ["denied", "allowed"]:
        calls = json.loads(shell.run(rollway, "trace", session, "--view", "calls").stdout)["calls"]
        assert any("made.txt" in call["response"] for call in calls)
        assert {call["mode"] for call in calls} == {"mock"}
    assert not theirs.exchanges

    # Both agents ask for a title while they work, so this replay has parallel side calls.
    (shell.folder / "made.txt").unlink()
    snapshot = tmp_path / "calls.jsonl"
    shell.run(rollway, "trace", "allowed", "--view", "calls", "--out", snapshot)
    run[2:4] = ["--replay", snapshot, "--match", "order"]
    assert "I tried." in shell.run(*run, "--permissions", "allow").stdout
    assert (shell.folder / "made.txt").read_text() == "hello\n"
