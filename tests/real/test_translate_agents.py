"""Real Claude Code and real Codex, through `rollway run`, on an upstream that speaks only Chat."""

import json

import pytest

from harness.scripted import Reply

PROGRAM = 'print("水" * 2, 6 * 7)\n'
# As OpenRouter gives Gemini's signature of a tool call.
DETAILS = [{"type": "reasoning.encrypted", "data": "c2lnbmVk", "format": "google-gemini-v1"}]
TASK = "Write hello.py, run it, and report."
CODEX = ["codex", "exec", "--skip-git-repo-check", "--sandbox", "danger-full-access"]


@pytest.fixture
def rollout(shell, rollway, tmp_path):
    """Runs an agent. Gives what it printed, and a function from a view's name to its content."""

    def run(upstream, *agent):
        data = ["--data", tmp_path / "data"]
        gateway = [*data, "--upstream", upstream, "--speaks", "chat"]
        printed = shell.run(rollway, "run", *gateway, "--", *agent).stdout

        def view(name):
            return json.loads(shell.run(rollway, "trace", *data, "--view", name).stdout)[name]

        return printed, view

    return run


def write_run_report(write, run):
    def script(request):
        results = [message for message in request["messages"] if message["role"] == "tool"]
        if len(results) == 0:
            return Reply(
                "Writing it.", [write], "First the file.", [{"reasoning_details": DETAILS}]
            )
        if len(results) == 1:
            return Reply(tool_calls=[run])
        return Reply(f"It printed: {results[-1]['content']}")

    return script


def assert_done_once(shell, upstream, printed, view):
    assert (shell.folder / "hello.py").read_text() == PROGRAM
    assert "水水 42" in printed
    assert [call["outcome"] for call in view("calls")] == ["ok"] * 3

    [conversation] = view("conversations")
    messages = conversation["messages"]
    turns = [message["role"] for message in messages if message["role"] in ("assistant", "tool")]
    assert turns == ["assistant", "tool", "assistant", "tool", "assistant"]
    assert json.dumps(messages).count(TASK) == 1
    assert "水水 42" in messages[-1]["content"]

    # Each request extends the one before, which is what an engine's prefix cache needs.
    first, second, third = (exchange.json()["messages"] for exchange in upstream.exchanges)
    assert (second[: len(first)], third[: len(second)]) == (first, second)
    assert {message["role"] for message in third[1:]} == {"user", "assistant", "tool"}
    assert third[len(first)]["reasoning_content"] == "First the file."
    assert third[len(first)]["reasoning_details"] == DETAILS


def test_claude_code_does_a_task(shell, scripted, rollout):
    write = ("Write", {"file_path": str(shell.folder / "hello.py"), "content": PROGRAM})
    upstream = scripted(write_run_report(write, ("Bash", {"command": "python3 hello.py"})))
    done = rollout(upstream.url, "claude", "-p", TASK, "--allowedTools", "Bash,Write")
    assert_done_once(shell, upstream, *done)


def test_codex_does_a_task_with_its_custom_tool(shell, scripted, rollout):
    patch = f"*** Begin Patch\n*** Add File: hello.py\n+{PROGRAM}*** End Patch"
    write = ("exec", {"input": f"await tools.apply_patch({json.dumps(patch)})"})
    run = ("exec", {"input": 'text((await tools.exec_command({cmd: "python3 hello.py"})).output)'})
    upstream = scripted(write_run_report(write, run))
    assert_done_once(shell, upstream, *rollout(upstream.url, *CODEX, TASK))


def test_codex_does_a_task_on_a_model_that_it_does_not_know(shell, scripted, rollout):
    write = ("exec_command", {"cmd": f"printf %s '{PROGRAM}' > hello.py"})
    upstream = scripted(write_run_report(write, ("exec_command", {"cmd": "python3 hello.py"})))
    assert_done_once(shell, upstream, *rollout(upstream.url, *CODEX, "--model", "qwen", TASK))


def test_claude_code_compacts_when_the_prompt_is_too_long(scripted, rollout):
    def script(_request):
        if len(upstream.exchanges) < 3:
            return Reply(tool_calls=[("Bash", {"command": "echo 1"})])
        if len(upstream.exchanges) == 3:
            # The upstream answers a script's exception with a 400 that quotes it.
            raise ValueError("maximum context length is 200000 tokens; you requested 200100 tokens")
        return Reply("<summary>Echoed.</summary>")

    upstream = scripted(script)
    _, view = rollout(upstream.url, "claude", "-p", "Echo.", "--allowedTools", "Bash")
    assert [call["status"] for call in view("calls")] == [200, 200, 200, 400, 200, 200]
    assert "Echoed." in json.dumps(upstream.exchanges[-1].json()["messages"])


def test_codex_compacts_in_time_when_it_is_told_the_context_size(scripted, rollout):
    def script(request):
        if upstream.exchanges and not request.get("tools"):
            return Reply("Summary: counted.")
        if "Summary: counted." in json.dumps(request):
            return Reply("Done.")
        if len(json.dumps(request)) > 4 * 24000:
            raise ValueError("maximum context length is 24000 tokens")
        return Reply(tool_calls=[("exec_command", {"cmd": "seq 1000 2000"})])

    upstream = scripted(script)
    told = ["--model", "qwen", "-c", "model_context_window=24000"]
    printed, view = rollout(upstream.url, *CODEX, *told, "Count.")
    assert printed.strip() == "Done."
    assert {call["status"] for call in view("calls")} == {200}


def test_the_users_own_settings_neither_win_nor_change(shell, scripted, rollout):
    theirs, upstream = scripted([]), scripted([Reply("Through rollway.")])
    claude = {"ANTHROPIC_BASE_URL": theirs.url, "ANTHROPIC_API_KEY": "theirs"}
    claude |= {
        "CLAUDE_CODE_USE_MANTLE": "1",
        "CLAUDE_CODE_SKIP_MANTLE_AUTH": "1",
        "ANTHROPIC_BEDROCK_MANTLE_BASE_URL": theirs.url,
    }
    files = {
        shell.home / ".claude/settings.json": json.dumps({"env": claude}),
        shell.home / ".codex/config.toml": (
            'model_provider = "theirs"\n[model_providers.theirs]\n'
            f'name = "theirs"\nbase_url = "{theirs.url}/v1"\n'
        ),
    }
    for path, text in files.items():
        path.parent.mkdir()
        path.write_text(text)
    shell.run("git", "init")
    for agent in [["claude", "-p"], ["codex", "exec"]]:
        assert "Through rollway." in rollout(upstream.url, *agent, "Hello.")[0]
    assert theirs.exchanges == []
    assert {path: path.read_text() for path in files} == files


@pytest.mark.parametrize("agent", ["claude", "codex"])
def test_llama_cpp_answers(shell, llama_server, rollout, agent):
    # The agents' own prompts would take a small model minutes to read.
    (shell.folder / "brief.md").write_text("Answer in one sentence.")
    off = ["include_permissions_instructions", "include_environment_context"]
    settings = ['model_instructions_file="brief.md"', "skills.include_instructions=false"]
    settings += [f"{name}=false" for name in off]
    command = {
        "claude": ["claude", "--bare", "--system-prompt", "Answer in one sentence.", "-p"],
        "codex": [*CODEX, "--model", "smollm2", *(f"--config={line}" for line in settings)],
    }[agent]
    printed, view = rollout(llama_server, *command, "What is the capital of France?")
    [conversation] = view("conversations")
    assert printed.strip() == conversation["messages"][-1]["content"].strip() != ""
    assert view("calls")[0]["usage"]["output_tokens"] > 0
