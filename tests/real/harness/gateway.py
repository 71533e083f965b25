"""A running `rollway serve`, and a client of its control API."""

import json
import secrets
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import httpx

from harness.shell import Arg, Shell
from harness.tools import ROLLWAY

Json = dict[str, Any]


class Gateway:
    """`url` takes tunnels and direct HTTP. `control` is a client that holds the admin token."""

    def __init__(
        self,
        shell: Shell,
        data: Path,
        *args: Arg,
        env: Mapping[str, str],
        under: Sequence[Arg] = (),
    ) -> None:
        token = secrets.token_hex(24)
        self.data = data
        # What a command needs in its environment to use `--connect control_url`.
        self.admin_env = {"ROLLWAY_ADMIN_TOKEN": token}
        ports = [] if "--listen" in args else ["--listen", "127.0.0.1:0"]
        ports += ["--control", "127.0.0.1:0"]
        self.process = shell.start(
            *under, ROLLWAY, "serve", "--data", data, *ports, *args, env={**self.admin_env, **env}
        )
        assert self.process.stdout
        line = self.process.stdout.readline()
        assert line, f"rollway serve exited with {self.process.wait()} before it was ready"
        ready = json.loads(line)
        self.url: str = ready["listen"]
        self.control_url: str = ready["control"]
        self.control = httpx.Client(
            base_url=self.control_url,
            headers={"authorization": f"Bearer {token}"},
            timeout=None,
            trust_env=False,
        )

    def ask(self, method: str, path: str, **request: Any) -> Json:
        """A control request that must succeed."""
        reply = self.control.request(method, path, **request)
        assert reply.is_success, f"{method} {path}: {reply.status_code} {reply.text}"
        answer: Json = reply.json()
        return answer

    def new_session(self, **fields: Any) -> Json:
        """Gives `{id, key, url}`."""
        return self.ask("POST", "/sessions", json=fields)

    def finish(self, session: str, **fields: Any) -> Json:
        return self.ask("POST", f"/sessions/{session}/finish", json=fields)

    def trajectory(self, session: str, view: str = "conversations") -> Json:
        return self.ask("GET", f"/trace/{session}", params={"view": view})

    def pull(self, **query: Any) -> list[Json]:
        """The ended sessions, as a trainer gets them from `/trace`."""
        trajectories: list[Json] = self.ask("GET", "/trace", params=query)["trajectories"]
        return trajectories
