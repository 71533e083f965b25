"""What the tests of telemetry share: an OTLP receiver, and an upstream that fails on request."""

import base64
import json
import threading
import time
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import httpx

from harness.shell import Arg, Shell
from harness.tools import TOOLS

Json = dict[str, Any]

MONITORING = TOOLS / "monitoring/bin"
PROMETHEUS = TOOLS / "prometheus/usr/bin"
KEY = "sk-canary-key-5c1f0e7a9b"
PROMPT = "canary-prompt-71d3"
ANSWER = "canary-answer-9e02"
# How long a streamed reply goes on after its first event.
STREAM_S = 0.2


@dataclass
class Span:
    name: str
    trace: str
    id: str
    parent: str
    start: int
    end: int
    attributes: Json
    links: list[str]
    failed: bool


class Receiver:
    """It holds the standard ports, on a network that only these tests are on."""

    ENDPOINTS = {"http/protobuf": "http://127.0.0.1:4318", "grpc": "http://127.0.0.1:4317"}

    def __init__(self, shell: Shell, *key_and_chain: Arg) -> None:
        """With these, it also takes gRPC over TLS at port 4319."""
        self.file = shell.home / "exports.jsonl"
        self.file.touch()
        script = Path(__file__).with_name("otlp_sink.py")
        process = shell.start(MONITORING / "python", "-P", script, self.file, *key_and_chain)
        assert process.stdout and process.stdout.readline() == "ready\n"

    def env(self, protocol: str = "http/protobuf") -> dict[str, str]:
        return {
            "OTEL_EXPORTER_OTLP_ENDPOINT": self.ENDPOINTS[protocol],
            "OTEL_EXPORTER_OTLP_PROTOCOL": protocol,
        }

    def exports(self) -> list[Json]:
        return [json.loads(line) for line in self.file.read_text().splitlines()]

    def spans(self) -> list[Span]:
        """In the order they started."""
        resources = [each for export in self.exports() for each in export["resourceSpans"]]
        scopes = [scope for resource in resources for scope in resource["scopeSpans"]]
        spans = [_span(span) for scope in scopes for span in scope["spans"]]
        return sorted(spans, key=lambda span: span.start)


def attributes(holder: Json) -> Json:
    def plain(kind: str, value: Any) -> Any:
        return int(value) if kind == "intValue" else value

    pairs = holder.get("attributes", [])
    return {pair["key"]: plain(*next(iter(pair["value"].items()))) for pair in pairs}


def _span(span: Json) -> Span:
    def hex_of(holder: Json, field: str) -> str:
        return base64.b64decode(holder.get(field, "")).hex()

    return Span(
        name=span["name"],
        trace=hex_of(span, "traceId"),
        id=hex_of(span, "spanId"),
        parent=hex_of(span, "parentSpanId"),
        start=int(span["startTimeUnixNano"]),
        end=int(span["endTimeUnixNano"]),
        attributes=attributes(span),
        links=[hex_of(link, "traceId") for link in span.get("links", [])],
        failed=span.get("status", {}).get("code") == "STATUS_CODE_ERROR",
    )


class Engine(ThreadingHTTPServer):
    """A streaming Chat upstream. Each request takes the next of `faults`: a status, or "cut"."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/canary-path/v1"
        self.faults: list[int | str] = []
        self.headers_seen: list[dict[str, str]] = []
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def close(self) -> None:
        self.shutdown()
        self.server_close()

    def secrets(self) -> list[str]:
        return [KEY, PROMPT, ANSWER, "canary-path", "127.0.0.1:" + str(self.server_port)]


class _Handler(BaseHTTPRequestHandler):
    server: Engine

    def do_POST(self) -> None:
        asked = self.rfile.read(int(self.headers["content-length"])).decode(errors="replace")
        self.server.headers_seen.append({k.lower(): v for k, v in self.headers.items()})
        fault = self.server.faults.pop(0) if self.server.faults else None
        self.send_response(fault if isinstance(fault, int) else 200)
        if isinstance(fault, int):
            self.send_header("content-type", "application/json")
            self.end_headers()
            echo = f"{self.server.url} refuses {self.headers['authorization']} for {asked}"
            self.wfile.write(json.dumps({"error": {"message": echo}}).encode())
            return
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        self._event(choices=[{"index": 0, "delta": {"role": "assistant", "content": ANSWER}}])
        if fault == "cut":
            return
        time.sleep(STREAM_S)
        self._event(choices=[{"index": 0, "delta": {}, "finish_reason": "stop"}])
        self._event(choices=[], usage={"prompt_tokens": 11, "completion_tokens": 3})
        self.wfile.write(b"data: [DONE]\n\n")

    def _event(self, **fields: Any) -> None:
        event = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "model": "policy-step-7"}
        self.wfile.write(f"data: {json.dumps(event | fields)}\n\n".encode())


def ask(url: str, key: str, path: str = "/v1/chat/completions", **headers: str) -> int | None:
    """Makes a streamed call, and gives its status, or None if its reply broke off."""
    messages = [{"role": "user", "content": PROMPT}]
    request = {"model": "policy", "max_tokens": 9, "stream": True, "messages": messages}
    try:
        return httpx.post(
            f"{url}{path}?q={PROMPT}",
            json=request,
            headers={"x-api-key": key, **headers},
            timeout=None,
        ).status_code
    except httpx.RemoteProtocolError:
        return None
