"""A gateway of this process's own: `rollway serve`, and a client of it."""

import json
import logging
import os
import secrets
import subprocess
import time
from collections import deque
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, Literal, Self, TypedDict, Unpack

from rollway.client import Client, admin_token, check_names, usual_data
from rollway.errors import BadRequest, RollwayError, StartFailed
from rollway.link import Link, StrPath, in_thread, log
from rollway.process import Child

_ANY_PORT = "127.0.0.1:0"
_LAST_LINES = 40


class GatewayOptions(TypedDict, total=False):
    """The flags of `rollway serve`, and what else `Gateway` takes."""

    config: StrPath | None
    upstream: str | None
    key_env: str | None
    model: str | None
    speaks: Literal["chat", "messages", "responses"] | None
    tito: StrPath | None
    template: StrPath | None
    family: str | None
    engine: str | None
    replay: StrPath | None
    # Name a folder to go on with an earlier run. The default is a new one.
    data: StrPath | None
    listen: str | None
    control: str | None
    advertise: str | None
    drain_timeout: int | None
    # Answer with the mock model, which needs no key or network.
    mock: bool
    # More words for `rollway serve`.
    args: Sequence[StrPath]
    # Variables for the gateway alone, such as the one that `key_env` names.
    env: Mapping[str, str]


class Gateway(Client):
    """Runs from `start()` to `stop()`, or for a `with` block. Its data folder stays."""

    def __init__(self, **options: Unpack[GatewayOptions]) -> None:
        check_names(options, GatewayOptions)
        self._env = dict(options.pop("env", {}))
        self._args = list(options.pop("args", []))
        if options.pop("mock", False):
            if options.get("config") or options.get("upstream"):
                raise BadRequest("`mock` stands in for `config` and `upstream`; give one of them")
            options["config"] = Path(__file__).with_name("mock.toml")
        data = options.get("data") or _new_folder(usual_data(os.environ | self._env))
        self.data = Path(data).expanduser().absolute()
        given = {name: value for name, value in options.items() if value is not None}
        self._flags = {"listen": _ANY_PORT, "control": _ANY_PORT, **given, "data": self.data}
        self._child: Child | None = None
        link = Link(f"http://{_ANY_PORT}1", "", None, patience=0)
        link.gone = "the gateway is not started; use it in a `with` block, or call start()"
        self._join([link])

    @property
    def url(self) -> str:
        """The control address, for a `Client` in another process."""
        return self._running().url

    @property
    def token(self) -> str:
        """The admin token. Never give it to an agent."""
        return self._running().token

    @property
    def pid(self) -> int:
        self._running()
        assert self._child
        return self._child.process.pid

    def start(self) -> Self:
        """Returns once it is ready. Started again, it has the same ports and open sessions."""
        [link] = self._links
        if not link.gone:
            raise StartFailed("this gateway is already running")
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in self._flags.items()]
        env = os.environ | self._env
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        child = self._child = Child(["serve", *flags, *self._args], env=env, **pipes)
        stdout, stderr = child.process.stdout, child.process.stderr
        assert stdout and stderr
        last_lines = in_thread(lambda: _relay_log(stderr))
        try:
            with stdout:
                line = stdout.readline()
            if not line:
                raise StartFailed(f"the gateway did not start:\n{last_lines.result()}")
            ready = json.loads(line)
            link.url, link.token, link.gone = ready["control"], admin_token(self.data, env), None
        except BaseException:
            child.stop()
            raise
        for name, url in ready.items():
            if self._flags.get(name) == _ANY_PORT:
                self._flags[name] = url.partition("://")[2]

        def note_end() -> None:
            status, lines = child.exited.result(), last_lines.result()
            if self._child is child:
                link.gone = f"the gateway ended with status {status}:\n{lines}"

        in_thread(note_end)
        return self

    def stop(self) -> None:
        """Lets calls under way end first. Open sessions stay open in the data folder."""
        child, self._child = self._child, None
        if child:
            was_running = not child.exited.done()
            try:
                status = child.stop()
            finally:
                child.process.terminate()
                self._links[0].gone = "the gateway is stopped"
            if was_running and status > 0:
                raise RollwayError(f"the gateway stopped with status {status}; see its log")

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def __reduce__(self) -> tuple[type[Client], tuple[str, str]]:
        """A worker gets a client of it: neither the process, nor the keys in `env`."""
        return Client, (self.url, self.token)

    def __repr__(self) -> str:
        [link] = self._links
        return f"Gateway({'not running' if link.gone else link.url}, data={str(self.data)!r})"

    def _running(self) -> Link:
        [link] = self._links
        if link.gone:
            raise RollwayError(link.gone)
        return link


def _new_folder(usual: Path) -> Path:
    """In a shared one, a run would inherit the last one's rollouts, pause and weight version."""
    return usual / "python" / f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(4)}"


def _relay_log(stderr: IO[bytes]) -> str:
    """Passes the gateway's log on to `logging` until it ends, and gives its last lines."""
    levels = {"ERROR": logging.ERROR, "WARN": logging.WARNING}
    last: deque[str] = deque(maxlen=_LAST_LINES)
    with stderr:
        for raw in stderr:
            line = raw.decode(errors="replace").rstrip()
            last.append(line)
            level = "".join(line.split(maxsplit=2)[1:2])
            log.log(levels.get(level, logging.INFO), "%s", line)
    return "\n".join(last)
