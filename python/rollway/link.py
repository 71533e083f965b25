"""Blocking requests to one gateway's control API, and threads to make several at once.

`http.client` reads no proxy variable. Each request has a connection of its own, so a link can be
shared by threads, forked and pickled.
"""

import functools
import http.client
import json
import logging
import os
import socket
import ssl
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote, urlencode, urlsplit

import numpy as np

from rollway.errors import BadRequest, GatewayError, NotConnected, Unavailable, refusal

T = TypeVar("T")
Json = dict[str, Any]
StrPath = str | os.PathLike[str]

log = logging.getLogger("rollway")

CONNECT_TIMEOUT_S = 5.0
SILENCE_TIMEOUT_S = 120.0
RETRY_GAP_S = 0.2
_FIRST_BUFFER_BYTES = 64 << 20


class Answer(NamedTuple):
    headers: http.client.HTTPMessage
    body: memoryview


class Buffer:
    """Holds one body after another. Fresh memory for each page would cost more than decoding it."""

    def __init__(self) -> None:
        self._memory = memoryview(b"")

    def fill(self, response: http.client.HTTPResponse) -> memoryview:
        size = 0
        while True:
            if size == len(self._memory):
                # Untouched, it costs nothing, and NumPy asks for huge pages.
                larger = np.empty(2 * size or _FIRST_BUFFER_BYTES, np.uint8).data
                larger[:size] = self._memory
                self._memory = larger
            if not (count := response.readinto(self._memory[size:])):
                break
            size += count
        if response.length:
            raise http.client.IncompleteRead(b"", response.length)
        return self._memory[:size]


class Link:
    def __init__(self, url: str, token: str, ca_file: StrPath | None, patience: float) -> None:
        self.url = _checked(url)
        self.token = token
        self.ca_file = os.path.abspath(ca_file) if ca_file else None
        self._patience = patience
        self._has_answered = False
        # Why it will not answer again, when it is a process of ours that has ended.
        self.gone: str | None = None

    @property
    def patience(self) -> float:
        """How long to wait for a restart. An address that never answered is more likely wrong."""
        return self._patience if self._has_answered and not self.gone else 0.0

    def request(
        self,
        method: str,
        path: str,
        query: Mapping[str, object] = {},
        body: Mapping[str, object] | None = None,
        accept: str = "application/json",
        timeout: float | None = SILENCE_TIMEOUT_S,
        into: Buffer | None = None,
    ) -> Answer:
        """One attempt. Parameters and fields that are None are left out."""
        target = f"{path}?{urlencode(_given(query))}" if query else path
        content = None if body is None else _encoded(_given(body))
        headers = {"authorization": f"Bearer {self.token}", "accept": accept, "connection": "close"}
        connection, prefix = self._connect(timeout)
        try:
            connection.request(method, prefix + target, content, headers)
            response = connection.getresponse()
            received = into.fill(response) if into else memoryview(response.read())
        except (OSError, http.client.HTTPException) as error:
            raise Unavailable(self.gone or f"{self.url} did not answer: {error!r}") from None
        finally:
            connection.close()
        self._has_answered = True
        if response.status >= 300:
            raise refusal(
                self.url, response.status, response.headers["x-rollway-error"], bytes(received)
            )
        return Answer(response.headers, received)

    def ask(
        self,
        method: str,
        path: str,
        query: Mapping[str, object] = {},
        body: Mapping[str, object] | None = None,
        *,
        retry_on: type[Unavailable] | tuple[()] = Unavailable,
        timeout: float | None = SILENCE_TIMEOUT_S,
    ) -> Json:
        """A JSON answer, from a gateway that may be restarting."""
        started = time.monotonic()
        while True:
            try:
                answer = self.request(method, path, query, body, timeout=timeout)
                break
            except retry_on:
                if time.monotonic() - started >= self.patience:
                    raise
            time.sleep(RETRY_GAP_S)
        try:
            return dict(json.loads(bytes(answer.body)))
        except (ValueError, TypeError):
            raise GatewayError(f"{self.url} is not a gateway's control address") from None

    def _connect(self, timeout: float | None) -> tuple[http.client.HTTPConnection, str]:
        url = urlsplit(self.url)
        connection = http.client.HTTPConnection(url.netloc or "localhost")
        if url.scheme == "https":
            connection = http.client.HTTPSConnection(url.netloc, context=_tls(self.ca_file))
        connection.timeout = CONNECT_TIMEOUT_S
        try:
            if url.scheme == "unix":
                connection.sock = socket.socket(socket.AF_UNIX)
                connection.sock.connect(self.url.removeprefix("unix:"))
            else:
                connection.connect()
        except ssl.SSLError as error:
            connection.close()
            raise GatewayError(f"no TLS with {self.url}: {error}; check `ca_file`") from None
        except OSError as error:
            connection.close()
            raise NotConnected(self.gone or f"cannot reach {self.url}: {error}") from None
        connection.sock.settimeout(timeout)
        return connection, "" if url.scheme == "unix" else url.path


def segment(name: str) -> str:
    return quote(name, safe="")


def in_thread(work: Callable[[], T]) -> Future[T]:
    """Starts `work` at once. A pool could be filled by the calls to one gateway that hangs."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name="rollway", daemon=True).start()
    return future


@functools.cache
def _tls(ca_file: str | None) -> ssl.SSLContext:
    return ssl.create_default_context(cafile=ca_file)


def _checked(url: str) -> str:
    url = url.strip().rstrip("/")
    parts = urlsplit(url)
    if "@" in parts.netloc:
        raise BadRequest("a gateway's URL takes no login; give the admin token as `token`")
    try:
        is_web = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_web = False
    if not is_web and parts.scheme != "unix":
        raise BadRequest(f"{url!r} is not http://HOST:PORT, https://HOST:PORT or unix:PATH")
    return url


def _given(fields: Mapping[str, object]) -> dict[str, object]:
    return {name: value for name, value in fields.items() if value is not None}


def _encoded(body: object) -> bytes:
    def plain(value: Any) -> Any:
        # Scalars and arrays of NumPy and PyTorch.
        if hasattr(value, "tolist"):
            return value.tolist()
        if isinstance(value, Mapping):
            return dict(value)
        raise TypeError(f"a {type(value).__name__} is not JSON")

    try:
        text = json.dumps(body, default=plain, allow_nan=False, ensure_ascii=False)
    except (TypeError, ValueError) as error:
        raise BadRequest(f"a reward must be a finite number, and `meta` JSON: {error}") from None
    return text.encode(errors="replace")
