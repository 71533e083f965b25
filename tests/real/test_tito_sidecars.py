"""tito with a process sidecar beside it."""

import sys

import httpx

from harness.tito import chat, mock_config

RELAY = """
import http.server, sys, urllib.error, urllib.request
port, onward, times = int(sys.argv[1]), sys.argv[2], int(sys.argv[3])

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
            content = reply.read()
        self.send_response(reply.status)
        self.send_header("content-type", reply.headers["content-type"])
        self.end_headers()
        self.wfile.write(content)
    do_GET = do_POST

http.server.ThreadingHTTPServer(("127.0.0.1", port), Relay).serve_forever()
"""
HELLO = [{"role": "user", "content": "Hello."}]


def relay(tmp_path, onward, times):
    (tmp_path / "relay.py").write_text(RELAY)
    command = f'["{sys.executable}", "relay.py", "{{port}}", "{{next}}", "{times}"]'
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
