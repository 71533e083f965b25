"""Runs programs as a new user would: a clean environment, a fresh home, an empty working folder."""

import contextlib
import os
import signal
import subprocess
from collections.abc import Mapping
from pathlib import Path

from harness.tools import clean_env

Arg = str | int | Path


class Shell:
    """`folder` is the working folder. `close` ends whatever `start` started."""

    def __init__(self, root: Path) -> None:
        self.home = root / "home"
        self.folder = root / "work"
        self.home.mkdir()
        self.folder.mkdir()
        self.env = clean_env(self.home)
        self._started: list[subprocess.Popen[str]] = []

    def run(
        self, *command: Arg, env: Mapping[str, str] = {}, stdin: str = "", check: bool = True
    ) -> subprocess.CompletedProcess[str]:
        """Runs a program to its end. A failure shows all that it printed, unless `check` is off."""
        done = subprocess.run(
            [str(arg) for arg in command],
            cwd=self.folder,
            env={**self.env, **env},
            input=stdin,
            capture_output=True,
            text=True,
        )
        if check and done.returncode != 0:
            raise AssertionError(
                f"{done.args} exited with {done.returncode}\n{done.stdout}\n{done.stderr}"
            )
        return done

    def start(self, *command: Arg, env: Mapping[str, str] = {}) -> subprocess.Popen[str]:
        """Starts a program with its stdout piped. pytest shows its stderr if the test fails."""
        process = subprocess.Popen(
            [str(arg) for arg in command],
            cwd=self.folder,
            env={**self.env, **env},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        self._started.append(process)
        return process

    def close(self) -> None:
        for process in reversed(self._started):
            with process:
                if process.poll() is None:
                    with contextlib.suppress(ProcessLookupError):
                        os.killpg(process.pid, signal.SIGKILL)
