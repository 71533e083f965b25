"""Egress through Debian's tinyproxy and microsocks, and offline.

Each way out dials from its own loopback address, by which the upstream tells how a call came.
"""

import contextlib
import json
import select
import socket
import socketserver
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest

from harness.mounts import Mounts
from harness.tls import Authority

PASSWORD = "s3cret-w0rd"
SOURCES = {"live": "127.0.0.1", "proxy": "127.0.0.2", "socks": "127.0.0.3"}
HTTP = f"http://me:{PASSWORD}@127.0.0.1:8888"
HTTPS = f"https://me:{PASSWORD}@localhost:8443"
SOCKS = f"socks5h://me:{PASSWORD}@127.0.0.1:1080"
PLAIN, SECURE = "http://engine.test:8000", "https://engine.test:8001"


class Witness(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        self.server.seen.append((self.client_address[0], str(self.headers).lower()))
        self.send_response(200)
        self.send_header("content-length", "0")
        self.end_headers()


class ToTinyproxy(socketserver.BaseRequestHandler):
    """tinyproxy speaks no TLS itself."""

    def handle(self):
        with socket.create_connection(("127.0.0.1", 8888)) as proxy, contextlib.suppress(OSError):
            other = {self.request: proxy, proxy: self.request}
            while data := (ready := select.select(other, [], [])[0][0]).recv(1 << 16):
                other[ready].sendall(data)


def await_port(port):
    while True:
        with contextlib.suppress(ConnectionRefusedError):
            return socket.create_connection(("127.0.0.1", port)).close()
        time.sleep(0.01)


class Network:
    def __init__(self, shell, serve, stack):
        self.serve, self.seen, self.authority = serve, [], Authority(shell)
        self.mounts = Mounts(shell)
        self.mounts.name_hosts("engine.test", "127.0.0.1.engine.test")
        for port, handler in [(8000, Witness), (8001, Witness), (8443, ToTinyproxy)]:
            server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", port), handler))
            server.seen = self.seen
            if port != 8000:
                server.socket = self.authority.server().wrap_socket(server.socket, True)
            threading.Thread(target=server.serve_forever, args=[0.01]).start()
            stack.callback(server.shutdown)
        settings = shell.folder / "tinyproxy.conf"
        settings.write_text(
            f"Listen 127.0.0.1\nPort 8888\nBind {SOURCES['proxy']}\nBasicAuth me {PASSWORD}\n"
        )
        shell.start(*self.mounts.enter, "tinyproxy", "-d", "-c", settings)
        socks = ["-i", "127.0.0.1", "-b", SOURCES["socks"], "-u", "me", "-P", PASSWORD]
        shell.start(*self.mounts.enter, "microsocks", *socks)
        await_port(8888)
        await_port(1080)

    def call(self, url, egress="", trusted=True, **env):
        """One call through a new gateway. Gives its reply, its mode, and where it was seen from."""
        ca = f'ca_file = "{self.authority.ca}"' if trusted else ""
        config = f'[upstream.engine]\nurl = "{url}"\nretries = 0\n[egress]\n{ca}\n{egress}'
        gateway = self.serve(config=config, env=env, under=self.mounts.enter)
        session = gateway.new_session()
        self.seen.clear()
        reply = httpx.post(
            f"{gateway.url}/v1/chat/completions", json={}, headers={"x-api-key": session["key"]}
        )
        [call] = gateway.trajectory(session["id"], "calls")["calls"]
        status = gateway.ask("GET", "/status")
        assert status["upstreams"]["engine"]["mode"] == call["mode"]
        assert PASSWORD not in reply.text + json.dumps([call, status])
        assert not any("authorization" in headers for _, headers in self.seen)
        return reply, call["mode"], [source for source, _ in self.seen]

    def way(self, *args, **env):
        reply, mode, sources = self.call(*args, **env)
        assert (reply.status_code, sources) == (200, [SOURCES.get(mode)]), reply.text
        return mode


@pytest.fixture
def network(shell, serve):
    with contextlib.ExitStack() as stack:
        yield Network(shell, serve, stack)


def test_each_kind_of_proxy_carries_http_and_https(network):
    local_dns = SOCKS.replace("socks5h", "socks5")
    for proxy, mode in [(HTTP, "proxy"), (HTTPS, "proxy"), (SOCKS, "socks"), (local_dns, "socks")]:
        for url in [PLAIN, SECURE]:
            assert network.way(url, f'proxy = "{proxy}"') == mode, (proxy, url)


def test_the_environments_proxy_is_used_but_never_for_loopback(network):
    assert network.way(PLAIN, http_proxy=HTTP.removeprefix("http://")) == "proxy"
    assert network.way(SECURE, HTTP_PROXY=HTTP) == "live"
    assert network.way(SECURE, HTTPS_PROXY=HTTP, ALL_PROXY=SOCKS) == "proxy"
    assert network.way(PLAIN, ALL_PROXY=SOCKS) == "socks"
    assert network.way(PLAIN, 'proxy = "none"', ALL_PROXY=SOCKS) == "live"
    for host in ["127.0.0.1", "LocalHost.", "a.localhost", "0.0.0.0", "[::ffff:7f00:1]"]:
        assert network.way(f"http://{host}:8000", HTTP_PROXY=HTTP) == "live", host
    assert network.way("http://127.0.0.1.engine.test:8000", HTTP_PROXY=HTTP) == "proxy"


def test_no_proxy_exempts_the_hosts_that_it_names_and_no_other(network):
    exempt = ["engine.test", ".test", "*.TEST", "Engine.Test.", "engine.test:8000", "*"]
    for entry in [*exempt, "gine.test", "engine.test:9", "a.engine.test"]:
        mode = "live" if entry in exempt else "socks"
        assert network.way(PLAIN, f'proxy = "{SOCKS}"\nno_proxy = ["{entry}"]') == mode, entry
        assert network.way(PLAIN, ALL_PROXY=SOCKS, no_proxy=f"other, {entry}") == mode, entry
    for block, mode in [("127.0.0.0/8", "live"), ("127.1.0.0/16", "proxy")]:
        egress = f'proxy = "{HTTP}"\nno_proxy = ["{block}"]'
        assert network.way("http://127.0.0.1:8000", egress) == mode


def test_a_proxy_that_is_down_or_wants_a_login_is_never_gone_around(network):
    for proxy in [HTTP, HTTPS, SOCKS]:
        for failing in [proxy.rpartition(":")[0] + ":1", proxy.replace(f"me:{PASSWORD}@", "")]:
            for url in [PLAIN, SECURE]:
                reply, _, sources = network.call(url, f'proxy = "{failing}"')
                assert (reply.status_code, sources) == (502, []), (failing, url)
                assert "proxy" in reply.text.lower(), (failing, url)


def test_offline_dials_nothing_but_loopback(network):
    remote_proxy = f'proxy = "{HTTP.replace("127.0.0.1", "engine.test")}"'
    for url, proxy in [
        (PLAIN, ""),
        (SECURE, f'proxy = "{SOCKS}"'),
        ("http://127.0.0.1.engine.test:8000", ""),
        ("http://[::127.0.0.1]:8000", ""),
        ("http://127.0.0.1:8000", remote_proxy),
    ]:
        reply, mode, sources = network.call(url, f"offline = true\n{proxy}")
        assert (reply.status_code, mode, sources) == (403, "blocked", []), url
        assert reply.headers["x-should-retry"] == "false"
    assert network.way("https://localhost:8001", "offline = true", ALL_PROXY=SOCKS) == "live"


def test_a_private_authority_is_trusted_only_when_named(network):
    reply, _, sources = network.call(SECURE, trusted=False)
    assert (reply.status_code, sources) == (502, [])
    assert "ca_file" in reply.text
    assert network.way(SECURE, trusted=False, SSL_CERT_FILE=str(network.authority.ca)) == "live"
