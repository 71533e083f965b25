"""Finds the `rollway` program, and runs it so that it cannot outlive this process."""

import importlib.metadata
import os
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rollway.errors import StartFailed
from rollway.link import StrPath, in_thread

# Its stdin closes when this process ends in any way. The second signal cuts a drain short.
# A parent-death signal would not do: it follows the thread that started the child.
_TETHER = 'read _; kill "$0"; sleep 2; kill "$0"'
_tethers: set[subprocess.Popen[bytes]] = set()


def program() -> Path:
    """`ROLLWAY_BIN`, or else the program that came in this package's wheel, whatever PATH is."""
    if named := os.environ.get("ROLLWAY_BIN"):
        return Path(named).absolute()
    site = Path(__file__).parents[1]
    installs = importlib.metadata.distributions(name="rollway", path=[str(site)])
    files = [file for install in installs for file in install.files or []]
    recorded = [Path(str(file.locate())) for file in files if file.name == "rollway"]
    # `pip install --target` moves it after the record is written.
    for path in [site / "bin/rollway", *recorded]:
        if path.is_file():
            return path.resolve()
    raise StartFailed("the `rollway` program is missing; install the wheel, or set ROLLWAY_BIN")


class Child:
    """`rollway ARGS…`. `exited` gives its status."""

    def __init__(self, args: Sequence[StrPath], **popen: Any) -> None:
        # In a session of its own, Ctrl-C reaches only Python, which then ends things in order.
        try:
            self.process = subprocess.Popen([program(), *args], start_new_session=True, **popen)
        except OSError as error:
            raise StartFailed(f"cannot start `rollway`: {error}") from None
        self._tether = subprocess.Popen(
            ["/bin/sh", "-c", _TETHER, str(self.process.pid)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env={"PATH": os.defpath},
            start_new_session=True,
        )
        _tethers.add(self._tether)
        self.exited = in_thread(self._wait)

    def stop(self) -> int:
        """Asks it to end, and waits. Asked again, a gateway no longer waits for its calls."""
        self.process.terminate()
        return self.exited.result()

    def _wait(self) -> int:
        status = self.process.wait()
        with self._tether:
            self._tether.kill()
        _tethers.discard(self._tether)
        return status


def _let_go_after_fork() -> None:
    """A forked worker that outlived its parent would otherwise keep the children running."""
    while _tethers:
        if pipe := _tethers.pop().stdin:
            pipe.close()


os.register_at_fork(after_in_child=_let_go_after_fork)
