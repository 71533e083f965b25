"""Requests past the limits, from real HTTP clients, while another session's calls go on.

The peak of the gateway's resident memory stands for a cap. `-s` shows it, and each refusal's time.
"""

import gzip
import http.client
import itertools
import json
import select
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest

MIB = 1 << 20
CHAT = "/v1/chat/completions"
HELLO = {"model": "m", "messages": [{"role": "user", "content": "hello"}]}
GZIP_BOMB = gzip.compress(bytes(16 * MIB)) * 256
# A frame with a window of 8 MiB, then blocks that each repeat one byte 128 Ki times.
ZSTD_BOMB = b"\x28\xb5\x2f\xfd\x00\x68" + b"\x02\x00\x10 " * 32768


@pytest.fixture
def gateway(serve):
    """Fails the test if a neighbour's call does, or if memory passes 512 MiB."""
    gateway = serve(config='[sidecar.model]\nkind = "mock"\n')
    done, key = threading.Event(), gateway.new_session()["key"]

    def neighbour():
        with httpx.Client(headers={"x-api-key": key}, timeout=60) as client:
            times = []
            while not times or not done.wait(0.01):
                times.append(client.post(gateway.url + CHAT, json=HELLO).raise_for_status().elapsed)
            return times

    with ThreadPoolExecutor() as pool:
        calls = pool.submit(neighbour)
        yield gateway
        done.set()
        times = calls.result()
    status = Path(f"/proc/{gateway.process.pid}/status").read_text()
    peak = int(status.partition("VmHWM:")[2].split()[0]) >> 10
    print(f"peak {peak} MiB; {len(times)} other calls, the slowest {max(times).total_seconds()} s")
    assert peak < 512


@pytest.fixture(params=["direct", "tunnel"])
def door(request, gateway, shell, rollway):
    """The address and the key of a new session."""
    url, key = gateway.url, gateway.new_session()["key"]
    if request.param == "tunnel":
        command = [rollway, "tunnel", "--gateway", url, "--listen", "127.0.0.1:0"]
        tunnel = shell.start(*command, env={"ROLLWAY_SESSION_KEY": key})
        url = json.loads(tunnel.stdout.readline())["url"]
    return httpx.URL(url).netloc.decode(), key


def post(door, body, headers=()):
    """As most clients do: all of the body is sent before any of the reply is read."""
    connection = http.client.HTTPConnection(door[0])
    connection.request("POST", CHAT, body, {"x-api-key": door[1], **dict(headers)})
    reply = connection.getresponse()
    return reply.status, reply.getheader("x-rollway-error")


def post_without_end(door, chunks):
    """Sends chunks for as long as there is no reply."""
    host, port = door[0].split(":")
    with socket.create_connection((host, port)) as wire:
        head = f"POST {CHAT} HTTP/1.1\r\nhost: {host}\r\nx-api-key: {door[1]}\r\n"
        wire.sendall(f"{head}transfer-encoding: chunked\r\n\r\n".encode())
        for chunk in chunks:
            if select.select([wire], [], [], 0)[0]:
                break
            wire.sendall(b"%x\r\n%s\r\n" % (len(chunk), chunk))
        reply = http.client.HTTPResponse(wire)
        reply.begin()
        return reply.status, reply.getheader("x-rollway-error")


TOO_LARGE = (413, "body_too_large")
REFUSED = {
    "oversized": (lambda door: post(door, bytes(65 * MIB)), TOO_LARGE),
    "endless": (lambda door: post_without_end(door, itertools.repeat(bytes(1 << 16))), TOO_LARGE),
    "gzip": (lambda door: post(door, GZIP_BOMB, {"content-encoding": "gzip"}), TOO_LARGE),
    "zstd": (lambda door: post(door, ZSTD_BOMB, {"content-encoding": "zstd"}), TOO_LARGE),
    "nested": (lambda door: post(door, b'{"a":' + b"[" * MIB), (400, "nested_too_deeply")),
    "headers": (lambda door: post(door, b"{}", {"x-a": "a" * 200_000}), (431, "headers_too_large")),
}


def test_each_request_past_a_limit_is_refused(door):
    for name, (send, refusal) in REFUSED.items():
        started = time.monotonic()
        assert send(door) == refusal, name
        print(f"{name}: {time.monotonic() - started:.2f} s")
    assert post(door, json.dumps(HELLO)) == (200, None)


def test_many_bombs_at_once_are_all_refused(door):
    with ThreadPoolExecutor(64) as pool:
        refusals = set(pool.map(REFUSED["zstd"][0], [door] * 64))
    assert refusals <= {TOO_LARGE, (429, "too_many_bytes")}


def test_a_body_just_under_the_limit_passes(gateway):
    door = httpx.URL(gateway.url).netloc.decode(), gateway.new_session()["key"]
    message = {"role": "user", "content": "a" * 63 * MIB}
    body = json.dumps({"messages": [message, *HELLO["messages"]]}).encode()
    assert post(door, gzip.compress(body, 1), {"content-encoding": "gzip"}) == (200, None)


def test_a_sender_that_stalls_is_refused_at_its_timeout(gateway):
    door = httpx.URL(gateway.url).netloc.decode(), gateway.new_session()["key"]
    started = time.monotonic()
    assert post_without_end(door, [b"{"]) == (408, "slow_sender")
    print(f"stalled: {time.monotonic() - started:.2f} s")
