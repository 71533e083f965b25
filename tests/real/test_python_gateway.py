"""The Python package: starting a gateway, sessions, and errors."""

import json
import logging
import os
import pickle
import signal
import socket
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import rollway
from harness.package import PACKAGE_ENV, is_alive, publish, say, until
from harness.sandbox import sandboxed
from harness.scripted import Reply
from harness.tls import Authority

SDKS = """
import anthropic, openai
asked = {"model": "m", "max_tokens": 50, "messages": [{"role": "user", "content": "sdk"}]}
openai.OpenAI().chat.completions.create(**asked)
anthropic.Anthropic().messages.create(**asked)
"""
CALL = """
import os, urllib.request as r
body = b'{"model": "m", "messages": [{"role": "user", "content": "hi"}]}'
key = {"authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
r.urlopen(r.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body, key)).read()
"""


@pytest.fixture
def refusing_url():
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{bound.getsockname()[1]}"


def test_by_default_runs_share_nothing_and_their_rollouts_stay(shell, tmp_path, monkeypatch):
    monkeypatch.setenv("ROLLWAY_DATA", str(tmp_path))
    with rollway.Gateway(mock=True) as first, rollway.Gateway(mock=True) as beside:
        made = publish(first)
        assert list(beside.trace()) == []
    with rollway.Gateway(mock=True) as later:
        assert list(later.trace()) == []
    assert first.data.is_relative_to(tmp_path)
    kept = json.loads(shell.run(rollway.program(), "trace", "--data", first.data).stdout)
    assert kept["session"] == made


def test_no_way_to_start_an_agent_gives_it_the_gateways_secrets(
    gateways, refusing_url, monkeypatch, tmp_path
):
    key, token = "sk-engine-0123456789", "admin-0123456789"
    given = {"ENGINE": key, "COPY": f"Bearer {key}", "ROLLWAY_ADMIN_TOKEN": token, "KEPT": "yes"}
    for name, value in given.items():
        monkeypatch.setenv(name, value)
    gw = gateways(f'[upstream.engine]\nurl = "{refusing_url}"\nkey_env = "ENGINE"')
    with rollway.Client(gw.url).session() as s, open(tmp_path / "env", "w") as out:
        merged = "\n".join(map("=".join, (os.environ | s.env).items()))
        assert s.run(["env"], stdout=out) == 0
    for seen in [merged, (tmp_path / "env").read_text()]:
        assert "KEPT=yes" in seen and key not in seen and token not in seen


def test_an_exceptions_text_is_kept_without_secrets(gateways, monkeypatch):
    gw, own = gateways(), "hf_0123456789"
    monkeypatch.setenv("HF_TOKEN", own)
    with pytest.raises(OSError), gw.session() as s:
        # The limit falls within the last key.
        raise OSError(f"{own} {s.key} {'x' * 3890} {s.key} more")
    [rollout] = gw.trace()
    assert rollout.meta["error"] == f"OSError: [redacted] [redacted] {'x' * 3890} …"


def test_a_gateway_reaches_a_worker_as_a_client(gateways):
    gw = gateways(env={"ENGINE_KEY": "sk-engine-0123456789"})
    assert b"sk-engine" not in (pickled := pickle.dumps(gw))
    assert [publish(pickle.loads(pickled))] == [each.session for each in gw.trace()]


def test_env_takes_the_sdks_and_claude_code_past_a_proxy(
    gateways, shell, refusing_url, monkeypatch
):
    proxies = dict.fromkeys(["http_proxy", "HTTP_PROXY", "ALL_PROXY"], refusing_url)
    for name, value in proxies.items():
        monkeypatch.setenv(name, value)
    own = {**proxies, "ANTHROPIC_AUTH_TOKEN": "sk-the-users-own"}
    with gateways().session() as s:
        shell.run("python", "-c", SDKS, env=own | s.env)
        shell.run("claude", "--bare", "--tools", "", "-p", "claude", env=own | s.env)
        shell.run(
            rollway.program(), "tunnel", "--gateway", s.url, "--", "python", "-c", CALL, env=s.env
        )
        calls = s.trajectory("calls").calls
    paths = [call["path"].split("/")[-1] for call in calls if call["outcome"] == "ok"]
    assert paths == ["completions", "messages", "messages", "completions"]


def test_the_admin_token_is_in_no_env_repr_log_or_agent(gateways, caplog, tmp_path):
    caplog.set_level(logging.DEBUG)
    gw = gateways()
    client = rollway.Client(gw.url, gw.token)
    with client.session() as s, open(tmp_path / "env", "w") as out:
        assert s.run(["env"], stdout=out) == 0
    agents = (tmp_path / "env").read_text()
    assert "OPENAI_BASE_URL=" in agents
    shown = repr([gw, client, s, client.trace(), list(client.trace()), vars(client)])
    assert gw.token not in shown + repr(s.env) + caplog.text + agents
    assert s.key not in shown
    with pytest.raises(rollway.Unauthorized) as refusal:
        rollway.Client(gw.url, f"{gw.token}\nmore")
    assert gw.token not in str(refusal.value)


def test_a_killed_python_leaves_no_gateway_and_no_agent(shell):
    code = """
import os, rollway, threading, time
gw = rollway.Gateway(mock=True)
starter = threading.Thread(target=gw.start)
starter.start()
starter.join()
if os.fork() == 0:
    time.sleep(600)
print(os.getpid(), gw.pid, flush=True)
gw.session().run(["sh", "-c", "echo $$; exec sleep 600"])
"""
    process = shell.start("python", "-c", code, env=PACKAGE_ENV)
    python, gateway = map(int, process.stdout.readline().split())
    agent = int(process.stdout.readline())
    assert is_alive(gateway), "it ended with the thread that started it"
    os.kill(python, signal.SIGKILL)
    until(lambda: not is_alive(gateway) and not is_alive(agent))
    os.killpg(python, signal.SIGKILL)


@pytest.mark.parametrize("error", [ValueError("bad \ud800 tool"), KeyboardInterrupt()])
def test_an_exception_ends_the_session_with_no_reward(gateways, error):
    gw = gateways()
    with pytest.raises(type(error)), gw.session(meta={"task": 7}) as s:
        say(s, "hello")
        raise error
    [rollout] = gw.trace()
    assert (rollout.state, rollout.reward, rollout.end_reason) == ("aborted", None, "exception")
    assert rollout.meta["task"] == 7 and rollout.meta["error"].startswith(type(error).__name__)
    assert rollout.conversations[0]["messages"][0]["content"] == "hello"


def test_a_reward_outlasts_a_later_exception_and_none_is_made_up(gateways):
    gw = gateways()
    with pytest.raises(KeyError), gw.session(id="a/b?c#%") as s:
        pickle.loads(pickle.dumps(s)).finish(np.float32(0.5), meta={"steps": np.int64(3)})
        raise KeyError
    with gw.session():
        pass
    with pytest.raises(rollway.BadRequest, match="finite"), gw.session() as s:
        s.finish(float("nan"))
    assert [(each.state, each.reward) for each in gw.trace()] == [
        ("finished", 0.5),
        ("finished", None),
        ("aborted", None),
    ]
    assert gw.trajectory("a/b?c#%").meta == {"steps": 3}


def test_the_callers_exception_is_not_hidden_by_a_dead_gateway(gateways, caplog):
    gw = gateways()
    with pytest.raises(ZeroDivisionError), gw.session():
        gw.stop()
        raise ZeroDivisionError
    assert "stays open" in caplog.text


def test_refusals_are_typed_and_carry_the_gateways_message(gateways, refusing_url):
    gw = gateways()
    s = gw.session(id="one")
    s.finish(1)
    refusals = [
        (rollway.Conflict, "reward 1", lambda: s.finish(2)),
        (rollway.Conflict, "one", lambda: gw.session(id="one")),
        (rollway.BadRequest, "at least 1", lambda: gw.session(group_size=0)),
        (rollway.BadRequest, "gruop", lambda: gw.session(gruop="a")),
        (rollway.BadRequest, "unknown variant", lambda: next(gw.trace(view="nothing"))),
        (rollway.BadRequest, "not a cursor", lambda: gw.trace(after="nonsense")),
        (rollway.BadRequest, "http://HOST", lambda: rollway.Client("localhost:7421", "t")),
        (rollway.NotFound, "no session", lambda: gw.trajectory("two")),
        (rollway.Unauthorized, "token", lambda: rollway.Client(gw.url, "wrong").session()),
        (
            rollway.Unavailable,
            "cannot reach",
            lambda: list(rollway.Client(refusing_url, "t").trace()),
        ),
        (rollway.Unavailable, "not started", lambda: rollway.Gateway(mock=True).session()),
        (rollway.StartFailed, "already using", rollway.Gateway(mock=True, data=gw.data).start),
        (rollway.StartFailed, "--upstream", rollway.Gateway(data=gw.data).start),
        (TypeError, "upsteam", lambda: rollway.Gateway(upsteam="x")),
        (AttributeError, 'view="samples"', lambda: next(gw.trace()).samples),
    ]
    for kind, message, attempt in refusals:
        with pytest.raises(kind, match=message):
            attempt()


def test_a_gateway_that_died_ends_a_wait_for_it(gateways):
    gw = gateways()
    os.kill(gw.pid, signal.SIGKILL)
    with pytest.raises(rollway.Unavailable, match="ended with status -9"):
        next(gw.trace(follow=True))


def test_finish_waits_for_a_restart(gateways):
    gw = gateways()
    s = rollway.Client(gw.url + "/", gw.token + "\r\n").session()
    gw.stop()
    with ThreadPoolExecutor() as pool:
        finishing = pool.submit(s.finish, 1)
        gw.start()
        finishing.result()
    assert [each.reward for each in gw.trace()] == [1]


def test_the_control_api_can_be_a_unix_socket(gateways, tmp_path):
    gw = gateways(control=f"unix:{tmp_path}/control")
    assert gw.url.startswith("unix:")
    assert [publish(gw)] == [each.session for each in gw.trace()]


def test_tls_is_checked_against_the_given_authority(serve, shell, refusing_url):
    tls = Authority(shell)
    served = serve("--upstream", refusing_url, "--tls-cert", tls.cert, "--tls-key", tls.key)
    url, token = served.control_url, served.admin_env["ROLLWAY_ADMIN_TOKEN"]
    with pytest.raises(rollway.GatewayError, match="ca_file"):
        rollway.Client(url, token).session()
    with rollway.Client(url, token, ca_file=tls.ca).session() as s:
        assert s.run(["true"]) == 0


def test_a_sandboxed_agent_is_graded_from_python(gateways, shell):
    gw = gateways()
    with gw.session() as s:
        assert (
            s.attach(sandboxed(shell, sys.executable, "-c", CALL + "exit(3)"), env=shell.env) == 3
        )
        with pytest.raises(rollway.Conflict, match="closed"):
            s.run(["true"])
        s.finish(reward=len(s.trajectory("calls").calls))
    with pytest.raises(rollway.AgentLost), gw.session() as s:
        s.attach(sandboxed(shell, "no-such-agent"), env=shell.env)
    with pytest.raises(TimeoutError), gw.session() as s:
        s.run(["sleep", "600"], timeout=0.5)
    assert [(each.reward, each.agent_exit, each.end_reason) for each in gw.trace()] == [
        (1, 3, "finished"),
        (None, None, "agent_lost"),
        (None, None, "exception"),
    ]


def test_a_pause_holds_calls_until_resume(gateways, scripted):
    upstream = scripted([Reply("later")])
    gw = gateways(f'[upstream.engine]\nurl = "{upstream.url}"')
    gw.pause()
    with gw.session() as s, ThreadPoolExecutor() as pool:
        reply = pool.submit(say, s, "hello")
        until(lambda: gw.status()[0]["upstreams"]["engine"]["waiting"] == 1)
        assert not upstream.exchanges
        gw.resume(weight_version=np.int64(2))
        assert reply.result() == "later"
