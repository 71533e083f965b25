"""The configs for LiteLLM and smg in examples/, as they are shipped."""

import shutil

import httpx
import pytest

from harness.tools import CHECKOUT, TOOLS


def requests(text):
    messages = [{"role": "user", "content": text}]
    return {
        "/v1/chat/completions": {"messages": messages},
        "/v1/messages": {"messages": messages, "max_tokens": 100_000},
        "/v1/responses": {"input": text},
    }


@pytest.mark.parametrize("name", ["litellm", "smg"])
def test_it_needs_no_key_streams_and_is_recorded(name, serve, tmp_path):
    folder = shutil.copytree(
        CHECKOUT / "examples" / name, tmp_path / name, ignore=shutil.ignore_patterns(".venv")
    )
    (folder / ".venv").symlink_to(TOOLS / f"peer-{name}")
    gateway = serve("--config", folder / "gateway.toml")
    session = gateway.new_session()
    headers = {"authorization": f"Bearer {session['key']}"}
    client = httpx.Client(base_url=gateway.url, headers=headers, timeout=60, trust_env=False)

    for path, request in requests("marmalade").items():
        for stream in [False, True]:
            reply = client.post(path, json={"model": "m", "stream": stream, **request})
            assert reply.is_success and "marmalade" in reply.text, reply.text
    calls = gateway.trajectory(session["id"], "calls")["calls"]
    # Only a call whose x-request-id came through the sidecar learns what answered it.
    assert [(call["outcome"], call["mode"]) for call in calls] == [("ok", "mock")] * 6

    # The mock would quote this for minutes, so a sidecar that waited for the end would time out.
    for path, request in requests("jam " * 20_000).items():
        with client.stream("POST", path, json={"model": "m", "stream": True, **request}) as reply:
            assert any("delta" in line and "jam" in line for line in reply.iter_lines())

    # Another program on this machine has no key, and so cannot spend the real one.
    own_port = gateway.ask("GET", "/status")["sidecars"][name]["url"].rstrip("/")
    asked = {"model": "mock", **requests("Hello.")["/v1/chat/completions"]}
    assert httpx.post(f"{own_port}/v1/chat/completions", json=asked).is_error


def test_two_gateways_each_run_an_smg(serve, tmp_path):
    config = (CHECKOUT / "examples/smg/gateway.toml").read_text()
    (tmp_path / ".venv").symlink_to(TOOLS / "peer-smg")
    for gateway in [serve(config=config), serve(config=config)]:
        assert gateway.ask("GET", "/status")["sidecars"]["smg"]["state"] == "running"
