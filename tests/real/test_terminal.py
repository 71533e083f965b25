"""What commands show on a real terminal, and that nobody's text can steer it."""

import contextlib
import json
import os
import pty
import re
import subprocess
import time
import tty
import unicodedata

import httpx
import pytest

MOCK = '[sidecar.model]\nkind = "mock"\n'
# Sets the title, clears the screen, writes the clipboard, overwrites the line, reverses the text.
HOSTILE = "a\x1b]0;title\x07\x1b[2J\x1b]52;c;aGk=\x1b\\\x9b31m\rb\x08\x7f\u202ec\u2066d"
OUR_COLOURS = re.compile(r"\x1b\[(?:0|1|2|3[1-6])m")


@pytest.fixture
def terminal(shell, rollway):
    """Runs rollway with a terminal for stdout and stderr, and gives all that it wrote there."""

    def run(*args, env=None, status=0):
        screen, device = pty.openpty()
        tty.setraw(device)
        process = subprocess.Popen(
            [rollway, *map(str, args)],
            cwd=shell.folder,
            env={**shell.env, **({"NO_COLOR": "1"} if env is None else env)},
            stdin=subprocess.DEVNULL,
            stdout=device,
            stderr=device,
        )
        os.close(device)
        written = b""
        with contextlib.suppress(OSError):
            while more := os.read(screen, 65536):
                written += more
        os.close(screen)
        assert process.wait() == status, written
        return written.decode()

    return run


def chat(session, *messages, **more):
    """Gives the messages with the reply."""
    reply = httpx.post(
        f"{session['url']}/v1/chat/completions",
        headers={"authorization": f"Bearer {session['key']}"},
        content=json.dumps({"model": "m", "messages": messages, **more}),
    )
    return [*messages, reply.raise_for_status().json()["choices"][0]["message"]]


def user(text):
    return {"role": "user", "content": text}


def steering(text):
    return {c for c in text if unicodedata.category(c) in ("Cc", "Cf") and c != "\n"}


def test_a_transcript_shows_roles_tools_branches_reward_and_tokens(serve, terminal):
    gateway = serve(config=MOCK)
    session = gateway.new_session(id="s", group="task-7")
    system = {"role": "system", "content": "\n".join(f"rule {n}" for n in range(20))}
    tools = [{"type": "function", "function": {"name": "ls", "parameters": {"type": "object"}}}]
    start = chat(session, system, user("list it \ud83d"), tools=tools)
    for result in ["one.txt\r\ntwo.txt", "none"]:
        answer = {"role": "tool", "tool_call_id": start[-1]["tool_calls"][0]["id"]}
        chat(session, *start, {**answer, "content": result}, tools=tools)
    ended = gateway.finish("s", reward=0.5)

    shown = terminal("trace", "s", "--data", gateway.data)
    assert shown.startswith("session s: finished, reward 0.5\n")
    assert f"3 calls, {ended['input_tokens']} tokens in, {ended['output_tokens']} out" in shown
    assert "  │ rule 11\n  … 8 more lines" in shown
    assert shown.count("user\n  │ list it \ufffd\n") == 1
    assert "assistant\n  calls ls\n  │ {}\n\ntool ls\n  │ one.txt\n  │ two.txt\n" in shown
    assert "branch 2 of 2, after 3 messages of branch 1\n\ntool ls\n  │ none\n" in shown


def test_a_listing_is_a_table_and_a_pipe_gets_json(serve, terminal, shell, rollway):
    gateway = serve(config=MOCK)
    chat(gateway.new_session(id="graded", group="g"), user("hi"))
    gateway.finish("graded", reward=1)
    gateway.new_session(id="running")
    env = {**gateway.admin_env, "ROLLWAY_DATA": str(gateway.data)}

    head, graded, running = terminal("session", "list", env={**env, "NO_COLOR": "1"}).splitlines()
    assert graded.split()[:4] == ["graded", "finished", "1.0", "1"]
    assert running.split()[:4] == ["running", "open", "-", "0"]
    assert head.index("STATE") == graded.index("finished") == running.index("open")
    for command, lines in [(["session", "list"], 2), (["trace", "graded"], 1), (["status"], 1)]:
        piped = shell.run(rollway, *command, env=env).stdout.splitlines()
        assert len([json.loads(line) for line in piped]) == lines


def test_nobodys_text_steers_the_terminal(serve, terminal, shell):
    talker = f"import sys, http.server as h; print({HOSTILE!r}, flush=True); "
    talker += "h.HTTPServer(('127.0.0.1', int(sys.argv[1])), h.BaseHTTPRequestHandler)"
    command = json.dumps(["python", "-c", talker + ".serve_forever()", "{port}"])
    routes = '[[route]]\nto = "model"\n[[route]]\npaths = ["/talk"]\nto = "talker"\n'
    gateway = serve(config=f"{MOCK}[sidecar.talker]\ncommand = {command}\n{routes}")
    session = gateway.new_session(id="s", queue=HOSTILE, group=HOSTILE, meta={HOSTILE: HOSTILE})
    chat(session, user(HOSTILE + "\nassistant"))
    gateway.finish("s", end_reason=HOSTILE)
    env = {**gateway.admin_env, "ROLLWAY_DATA": str(gateway.data)}
    (shell.folder / "reward").write_text(HOSTILE)
    (shell.folder / "gw.toml").write_text(MOCK)

    for status, *command in [
        (0, "trace", "s"),
        (0, "trace"),
        (0, "trace", "s", "--view", "calls"),
        (0, "session", "list"),
        (0, "session", "finish", "s"),
        (0, "status"),
        (1, "session", "finish", "s", "--reward-file", "reward"),
        (2, "session", "finish", "s", "--reward", "\x07\rc\u2066d"),
        # The address is in a log line.
        (0, "run", "--config", "gw.toml", "--control", f"unix:{HOSTILE}", "--", "true"),
    ]:
        shown = terminal(*command, env=env, status=status)
        assert "c\\u2066d" in shown, command
        assert not steering(OUR_COLOURS.sub("", shown)), command
    assert json.loads(terminal("trace", "s", "--view", "calls", env=env))["group"] == HOSTILE
    assert terminal("trace", "s", "--data", gateway.data).count("\nassistant\n") == 1


def test_the_demo_is_a_transcript_in_colour_unless_that_is_turned_off(terminal):
    coloured, plain = terminal("demo", env={}), terminal("demo")
    assert OUR_COLOURS.search(coloured) and not steering(plain)
    assert "assistant\n  calls count_words\n" in plain


def test_status_says_first_what_is_not_live(serve, terminal, shell, rollway):
    def status(gateway):
        return terminal("status", "--data", gateway.data, env={**gateway.admin_env, "TERM": "dumb"})

    mock = serve(config=MOCK)
    assert status(mock).splitlines()[1].startswith("NOT LIVE: model is a mock")
    chat(mock.new_session(id="s"), user("hi"))
    shell.run(rollway, "trace", "s", "--view", "calls", "--out", "c.jsonl", "--data", mock.data)
    assert "NOT LIVE: replay replays" in status(serve("--replay", "c.jsonl"))

    live = serve("--upstream", mock.url)
    live.ask("POST", "/pause", json={})
    shown = status(live)
    assert "NOT LIVE" not in shown and "PAUSED" in shown
    assert re.search(rf"upstream +upstream +live +up +0 +{mock.url}", shown)


def test_status_shows_an_export_that_is_delayed(serve, terminal, tmp_path):
    (tmp_path / "taken").write_text("a file, where the export wants a folder")
    gateway = serve(config=f'{MOCK}[export]\nurl = "taken/out"\ninterval_s = 0\n')
    gateway.finish(gateway.new_session()["id"])
    while not gateway.ask("GET", "/status")["export"]["last_error"]:
        time.sleep(0.05)
    shown = terminal("status", "--data", gateway.data, env={**gateway.admin_env, "NO_COLOR": "1"})
    assert "taken/out: pending 1, held 0\nthe export is delayed\n  │ cannot write" in shown


def test_waiting_for_an_export_that_there_is_not_fails(serve, terminal):
    gateway = serve(config=MOCK)
    command = ["session", "finish", gateway.new_session()["id"], "--wait-for-export"]
    shown = terminal(*command, "--data", gateway.data, env=gateway.admin_env, status=1)
    assert "add [export]" in shown


def test_run_ends_with_a_summary_whose_command_works(shell, rollway):
    (shell.folder / "gw.toml").write_text(MOCK)
    flags = ["--config", "gw.toml", "--data", "my data", "--session=-it's", "--reward", "echo 2"]
    done = shell.run(rollway, "run", *flags, "--", rollway, "demo-agent")
    outcome, used, read, browse = done.stderr.splitlines()[-4:]
    assert outcome == "session -it's: finished (agent's exit 0), reward 2.0"
    assert re.fullmatch(r"  2 calls, [1-9]\d* tokens in, [1-9]\d* out, time [\d.]+s", used)
    command = read.partition("rollway")[2]
    assert browse.endswith(command.replace("trace", "view"))
    assert json.loads(shell.run("sh", "-c", f"{rollway} {command}").stdout)["reward"] == 2


def test_bash_completes_commands_and_flags(shell, rollway):
    def complete(*words):
        script = f"source <({rollway} completions bash); COMP_WORDS=(rollway {' '.join(words)}); "
        script += f"COMP_CWORD={len(words)}; _rollway rollway {words[-1]}; echo ${{COMPREPLY[*]}}"
        return shell.run("bash", "-c", script).stdout.split()

    assert complete("de") == ["demo"]
    assert complete("session", "finish", "--rew") == ["--reward", "--reward-file"]


def test_every_help_has_an_example(shell, rollway):
    def check(*command):
        text = shell.run(rollway, *command, "--help").stdout
        assert " ".join(["rollway", *command]) in text.partition("\nExample")[2], command
        listed = text.partition("Commands:\n")[2].partition("\n\n")[0]
        names = re.findall(r"^  (?!help)(\S+)", listed, re.MULTILINE)
        return 1 + sum(check(*command, name) for name in names)

    assert check() > 20


def test_a_transcript_says_where_a_reply_is_missing(serve, scripted, terminal):
    gateway = serve("--upstream", scripted([]).url)
    with pytest.raises(httpx.HTTPStatusError):
        chat(gateway.new_session(id="s"), user("hello"))
    assert "│ hello\n\nno whole reply" in terminal("trace", "--data", gateway.data, "s")


def test_the_summary_of_a_run_elsewhere_names_its_gateway(serve, terminal):
    gateway = serve(config=MOCK)
    connect = ["--connect", gateway.control_url]
    shown = terminal("run", *connect, "--session", "s", "--", "true", env=gateway.admin_env)
    assert f"rollway view --connect {gateway.control_url} s\n" in shown


@pytest.mark.parametrize(("files", "level"), [(1024, "WARN only"), (9000, "INFO")])
def test_only_a_low_limit_on_files_is_a_warning(serve, tmp_path, files, level):
    log = tmp_path / "log"
    serve(config=MOCK, under=["sh", "-c", f'ulimit -n {files}; exec "$@" 2> {log}', "sh"])
    assert f"{level} {files} files can be open" in log.read_text()
