"""tito with a process sidecar beside it."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from harness.tito import chat, mock_config, trained

RELAY = """
import http.server, sys, urllib.error, urllib.request
port, onward, times = int(sys.argv[1]), sys.argv[2], int(sys.argv[3])
streams = sys.argv[4] == "True"

class Relay(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0))) or None
        headers = {name: self.headers.get(name, "") for name in ["x-request-id", "content-type"]}
        for _ in range(times):
            request = urllib.request.Request(onward + self.path, body, headers)
            try:
                reply = urllib.request.urlopen(request)
            except urllib.error.HTTPError as refusal:
                reply = refusal
            content = b"" if streams else reply.read()
        self.send_response(reply.status)
        self.send_header("content-type", reply.headers["content-type"])
        self.end_headers()
        self.wfile.write(content)
        self.wfile.writelines(reply)
    do_GET = do_POST

http.server.ThreadingHTTPServer(("127.0.0.1", port), Relay).serve_forever()
"""
HELLO = [{"role": "user", "content": "Hello."}]


def relay(tmp_path, onward, times, streams=False):
    (tmp_path / "relay.py").write_text(RELAY)
    command = f'["{sys.executable}", "relay.py", "{{port}}", "{{next}}", "{times}", "{streams}"]'
    return f'\n[sidecar.relay]\ncommand = {command}\nnext = "{onward}"\n'


def test_a_process_behind_tito_keeps_the_weight_version(serve, tmp_path):
    config = mock_config("sglang", ["Hi.<|im_end|>"]).replace('next = "engine"', 'next = "relay"')
    gateway = serve(config=config + relay(tmp_path, "engine", times=1))
    gateway.ask("POST", "/resume", json={"weight_version": 7})
    session = gateway.new_session()
    chat(gateway.url, session["key"], messages=HELLO)
    [sample] = gateway.trajectory(session["id"], "samples")["samples"]
    assert [span["version"] for span in sample["weight_versions"]] == ["7"]


def test_a_process_in_front_cannot_have_a_reply_trained_that_the_agent_never_saw(serve, tmp_path):
    gateway = serve(
        config=mock_config("vllm", ["Hi.<|im_end|>"]) + relay(tmp_path, "tito", times=2)
    )
    session = gateway.new_session()
    url, key = f"{gateway.url}/v1/chat/completions", {"x-api-key": session["key"]}
    reply = httpx.post(url, json={"model": "policy", "messages": HELLO}, headers=key)
    assert reply.status_code == 400 and "have it ask once" in reply.text
    assert gateway.trajectory(session["id"], "samples")["samples"] == []


@pytest.mark.parametrize("streams", [True, False])
def test_a_pause_aborts_a_generation_through_a_process(serve, tmp_path, streams):
    config = mock_config("vllm", ["word " * 2000]).replace('next = "engine"', 'next = "relay"')
    config = config.replace('kind = "mock"', 'kind = "mock"\ntoken_gap_ms = 20')
    gateway = serve(config=config + relay(tmp_path, "engine", times=1, streams=streams))
    gateway.ask("POST", "/resume", json={"weight_version": 1})
    session = gateway.new_session()
    url, key = f"{gateway.url}/v1/chat/completions", {"x-api-key": session["key"]}
    request = {"model": "policy", "messages": HELLO, "max_tokens": 150, "stream": True}
    lines = []

    def call():
        with httpx.stream("POST", url, json=request, headers=key, timeout=None) as reply:
            for line in reply.iter_lines():
                lines.append(line)

    def engine():
        return gateway.ask("GET", "/status")["sidecars"]["engine"]

    def until(holds):
        while not holds():
            assert not answer.done(), lines[-4:]
            time.sleep(0.01)

    with ThreadPoolExecutor() as pool:
        answer = pool.submit(call)
        until(lambda: lines if streams else engine()["active"])
        gateway.ask("POST", "/pause", json={"mode": "abort"})
        until(lambda: engine()["waiting"])
        gateway.ask("POST", "/resume", json={"weight_version": 2})
        answer.result()

    [sample] = gateway.trajectory(session["id"], "samples")["samples"]
    assert len(trained(sample)) == 150
    versions = [span["version"] for span in sample["weight_versions"]]
    assert versions == (["1", "2"] if streams else ["2"])


def test_a_set_that_no_call_could_use_is_refused_with_its_session(serve):
    gateway = serve(config=mock_config("vllm", ["Hi."]))
    reply = gateway.control.post("/sessions", json={"set": {"top_p": 2}})
    assert reply.status_code == 400 and "`top_p` must be" in reply.text
    assert gateway.ask("GET", "/sessions")["sessions"] == []


def test_a_sidecar_that_drops_the_request_id_is_named(serve, tmp_path, capfd):
    config = '[sidecar.model]\nkind = "mock"' + relay(tmp_path, "model", times=1)
    (tmp_path / "relay.py").write_text(RELAY.replace('"x-request-id", ', ""))
    gateway = serve(config=config)
    chat(gateway.url, gateway.new_session()["key"], messages=HELLO)
    assert 'the sidecar "relay" called {next} without' in capfd.readouterr().err
