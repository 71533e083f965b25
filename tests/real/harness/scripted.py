"""A Chat Completions upstream that says what a test tells it to, and keeps what it was asked."""

import json
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

Json = dict[str, Any]


@dataclass
class Reply:
    """One assistant turn. A tool call is its name and its arguments."""

    text: str = ""
    tool_calls: Sequence[tuple[str, Json]] = ()
    reasoning: str = ""
    # More deltas for the end of a stream.
    last_deltas: Sequence[Json] = ()


@dataclass
class Exchange:
    """One call as the upstream saw it. Header names are lower case."""

    path: str
    headers: dict[str, str]
    request: bytes
    response: bytes

    def json(self) -> Any:
        return json.loads(self.request)


# A function of the request, or a list in which a request with N assistant turns gets reply N.
Script = Callable[[Json], Reply] | Sequence[Reply]


class ScriptedChat(ThreadingHTTPServer):
    def __init__(self, script: Script) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.exchanges: list[Exchange] = []
        self._script = script
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def close(self) -> None:
        self.shutdown()
        self.server_close()

    def reply_to(self, request: Json) -> Reply:
        if callable(self._script):
            return self._script(request)
        return self._script[sum(message["role"] == "assistant" for message in request["messages"])]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: ScriptedChat

    def do_POST(self) -> None:
        body = self._body()
        status, content_type, pieces = self._answer(body)
        headers = {name.lower(): value for name, value in self.headers.items()}
        self.server.exchanges.append(Exchange(self.path, headers, body, b"".join(pieces)))
        self.send_response(status)
        self.send_header("content-type", content_type)
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        for piece in [*pieces, b""]:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))

    def _body(self) -> bytes:
        if "content-length" in self.headers:
            return self.rfile.read(int(self.headers["content-length"]))
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(size))
            self.rfile.readline()
        self.rfile.readline()
        return b"".join(chunks)

    def _answer(self, body: bytes) -> tuple[int, str, list[bytes]]:
        if self.path.partition("?")[0] != "/v1/chat/completions":
            return 404, "application/json", [_error(f"a Chat upstream has no {self.path}")]
        try:
            request = json.loads(body)
            reply = self.server.reply_to(request)
        except Exception as error:
            # A 400, since agents retry a dropped connection for minutes.
            return 400, "application/json", [_error(f"the script has no reply: {error!r}")]
        turn = _Turn(request, reply, len(self.server.exchanges), len(body))
        if not request.get("stream"):
            return 200, "application/json", [_encode(turn.whole())]
        events = [*map(_encode, turn.chunks()), b"[DONE]"]
        return 200, "text/event-stream", [b"data: %s\n\n" % event for event in events]


class _Turn:
    """A reply in the two forms that vLLM gives it."""

    def __init__(self, request: Json, reply: Reply, number: int, request_size: int) -> None:
        self.reply = reply
        self.head = {"id": f"chatcmpl-{number}", "created": 1, "model": request.get("model")}
        self.wants_usage = (request.get("stream_options") or {}).get("include_usage")
        self.finish = "tool_calls" if reply.tool_calls else "stop"
        self.calls: list[Json] = [
            {
                "id": f"call_{number}_{index}",
                "type": "function",
                "function": {"name": name, "arguments": json.dumps(arguments)},
            }
            for index, (name, arguments) in enumerate(reply.tool_calls)
        ]
        read, written = request_size // 4, len(list(self._deltas()))
        self.usage = {
            "prompt_tokens": read,
            "completion_tokens": written,
            "total_tokens": read + written,
        }

    def whole(self) -> Json:
        message: Json = {"role": "assistant", "content": self.reply.text or None}
        if self.reply.reasoning:
            message["reasoning_content"] = self.reply.reasoning
        if self.calls:
            message["tool_calls"] = self.calls
        choice = {"index": 0, "message": message, "finish_reason": self.finish}
        return {**self.head, "object": "chat.completion", "choices": [choice], "usage": self.usage}

    def chunks(self) -> Iterator[Json]:
        head = {**self.head, "object": "chat.completion.chunk"}
        for delta in self._deltas():
            yield {**head, "choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
        yield {**head, "choices": [{"index": 0, "delta": {}, "finish_reason": self.finish}]}
        if self.wants_usage:
            yield {**head, "choices": [], "usage": self.usage}

    def _deltas(self) -> Iterator[Json]:
        yield {"role": "assistant", "content": ""}
        yield from ({"reasoning_content": piece} for piece in _pieces(self.reply.reasoning))
        yield from ({"content": piece} for piece in _pieces(self.reply.text))
        for index, call in enumerate(self.calls):
            opening = {**call, "index": index, "function": {**call["function"], "arguments": ""}}
            yield {"tool_calls": [opening]}
            for piece in _pieces(call["function"]["arguments"]):
                yield {"tool_calls": [{"index": index, "function": {"arguments": piece}}]}
        yield from self.reply.last_deltas


def _pieces(text: str) -> list[str]:
    return [text[start : start + 7] for start in range(0, len(text), 7)]


def _encode(value: Json) -> bytes:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode()


def _error(message: str) -> bytes:
    return _encode({"error": {"type": "invalid_request_error", "message": message}})
