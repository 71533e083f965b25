"""The tunnel is a public interface: gRPC clients that hold none of our code make a call."""

import base64
import importlib
import json
import sys

import grpc
import pytest

from harness.scripted import Reply
from harness.tools import CHECKOUT

TEXT = "Any gRPC client can be a sandbox's tunnel: 水🦀"
OPEN = {
    "method": "POST",
    "path": "/v1/chat/completions",
    "headers": [{"name": "content-type", "value": "application/json"}],
}
# A client may send far larger chunks than a tunnel does.
MESSAGES = [{"role": "user", "content": "Hello " * 200_000}]
BODY = json.dumps({"model": "m", "stream": True, "messages": MESSAGES}).encode()
PIECES = [BODY[:20], BODY[20:]]


@pytest.fixture
def upstream(scripted):
    return scripted([Reply(TEXT)])


@pytest.fixture
def gateway(serve, upstream):
    return serve("--upstream", upstream.url)


def check_call(gateway, upstream, session, kinds, reply):
    """The frames came in order, and the client, the upstream and the record agree on the bodies."""
    assert kinds == ["open", *["chunk"] * (len(kinds) - 2), "end"]
    events = reply.decode().removesuffix("data: [DONE]\n\n").split("data: ")[1:]
    deltas = [json.loads(event)["choices"][0]["delta"] for event in events]
    assert "".join(delta.get("content", "") for delta in deltas) == TEXT
    [exchange] = upstream.exchanges
    assert (exchange.request, exchange.response) == (BODY, reply)
    [call] = gateway.trajectory(session["id"], "calls")["calls"]
    assert call["outcome"] == "ok"
    assert (call["request"].encode(), call["response"].encode()) == (BODY, reply)


def test_grpcurl_makes_a_streamed_call_by_reflection(shell, gateway, upstream):
    session = gateway.new_session()
    chunks = [{"chunk": base64.b64encode(piece).decode()} for piece in PIECES]
    sent = "\n".join(map(json.dumps, [{"open": OPEN}, *chunks, {"end": {}}]))
    key = ["-rpc-header", f"authorization: Bearer {session['key']}"]
    target = [gateway.url.removeprefix("http://"), "rollway.tunnel.v1.Tunnel/Forward"]
    printed = shell.run("grpcurl", "-plaintext", *key, "-d", "@", *target, stdin=sent).stdout

    # grpcurl prints indented objects, one after another.
    frames = json.loads("[" + printed.replace("}\n{", "},{") + "]")
    assert frames[0]["open"]["status"] == 200
    reply = b"".join(base64.b64decode(frame.get("chunk", "")) for frame in frames)
    check_call(gateway, upstream, session, [kind for frame in frames for kind in frame], reply)


def test_a_generated_python_client_makes_a_streamed_call(shell, gateway, upstream, monkeypatch):
    protos = CHECKOUT / "proto/rollway/tunnel/v1"
    outputs = ["--python_out=.", "--grpc_python_out=."]
    shell.run(sys.executable, "-m", "grpc_tools.protoc", "-I", protos, *outputs, "tunnel.proto")
    monkeypatch.syspath_prepend(shell.folder)
    messages, services = map(importlib.import_module, ["tunnel_pb2", "tunnel_pb2_grpc"])

    session = gateway.new_session()
    sent = [{"open": OPEN}, *({"chunk": piece} for piece in PIECES), {"end": {}}]
    with grpc.insecure_channel(gateway.url.removeprefix("http://")) as channel:
        call = services.TunnelStub(channel).Forward(
            (messages.RequestFrame(**frame) for frame in sent),
            metadata=[("authorization", f"Bearer {session['key']}")],
        )
        frames = list(call)

    assert frames[0].open.status == 200
    reply = b"".join(frame.chunk for frame in frames)
    check_call(gateway, upstream, session, [frame.WhichOneof("frame") for frame in frames], reply)
