"""One rollout: what its agent needs, and its end."""

import os
import re
import subprocess
import traceback
from collections.abc import Mapping, Sequence
from typing import Any, Literal, Self, SupportsFloat, TypedDict

from rollway.errors import AgentLost, BadRequest, Conflict, RollwayError, Unavailable
from rollway.link import Json, Link, StrPath, log, segment
from rollway.process import Child
from rollway.trajectory import Trajectory, View

_LOOPBACK = ["127.0.0.1", "localhost", "::1"]
_MAX_ERROR_CHARS = 4000
_SECRET_NAME = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD)$", re.IGNORECASE)
_SHORTEST_SECRET = 8


class SessionOptions(TypedDict, total=False):
    """The fields of `POST /sessions`."""

    id: str | None
    queue: str | None
    group: str | None
    group_size: int | None
    meta: Mapping[str, Any] | None
    set: Mapping[str, Any] | None
    max_calls: int | None
    max_tokens: int | None
    idle_timeout_s: float | None


class Access:
    """What an agent needs to make its calls in a session."""

    def __init__(self, id: str, url: str, key: str, withheld: Sequence[str]) -> None:
        self.id = id
        self.url = url
        self.key = key
        # The variables that hold the gateway's secrets.
        self._withheld = withheld

    @property
    def env(self) -> dict[str, str]:
        """What the OpenAI and Anthropic SDKs, Claude Code and `rollway tunnel` read.

        It empties the variables that hold the gateway's secrets, for `os.environ | s.env`.
        """
        listed = ",".join(os.environ.get(name, "") for name in ["NO_PROXY", "no_proxy"])
        hosts = [host for host in dict.fromkeys(listed.split(",") + _LOOPBACK) if host]
        # Many clients take `*` only when it stands alone.
        no_proxy = "*" if "*" in hosts else ",".join(hosts)
        # Claude Code prefers the token to the key, so one of the user's own must be replaced too.
        keys = [
            "OPENAI_API_KEY",
            "ANTHROPIC_API_KEY",
            "ANTHROPIC_AUTH_TOKEN",
            "ROLLWAY_SESSION_KEY",
        ]
        held = {*self._withheld, "ROLLWAY_ADMIN_TOKEN"} & os.environ.keys()
        return {
            **dict.fromkeys(sorted(held), ""),
            **dict.fromkeys(["ROLLWAY_URL", "ANTHROPIC_BASE_URL"], self.url),
            **dict.fromkeys(["OPENAI_BASE_URL", "OPENAI_API_BASE"], f"{self.url}/v1"),
            **dict.fromkeys(keys, self.key),
            **dict.fromkeys(["NO_PROXY", "no_proxy"], no_proxy),
        }

    def __repr__(self) -> str:
        return f"{type(self).__name__}(id={self.id!r}, url={self.url!r})"


class Session(Access):
    """Leaving its `with` block ends it, with no reward unless `finish` gave one."""

    def __init__(self, link: Link, made: Json) -> None:
        super().__init__(made["id"], made["url"], made["key"], made.get("withheld", []))
        self._link = link
        self._path = f"/sessions/{segment(self.id)}"
        self._agent_exit: int | None = None
        self._is_closed = self._has_ended = False

    def finish(
        self, reward: SupportsFloat | None = None, *, meta: Mapping[str, Any] | None = None
    ) -> None:
        """Publishes the trajectory. It waits for a gateway that is restarting."""
        self._end({"reward": None if reward is None else float(reward), "meta": meta})

    def close(self) -> None:
        """Revokes the key and stops the idle clock, while a slow grader works."""
        self._link.ask("POST", f"{self._path}/close")
        self._is_closed = True

    def trajectory(self, view: View = "conversations") -> Trajectory:
        """What is recorded so far, for a grader."""
        return Trajectory.from_json(
            self._link.ask("GET", f"/trace/{segment(self.id)}", {"view": view}), view
        )

    def run(self, agent: Sequence[StrPath], timeout: float | None = None, **popen: Any) -> int:
        """Runs an agent as `rollway run` does, closes the session, and gives the agent's status."""
        return self._see_out(self._launch("run", agent, popen), timeout)

    def attach(self, command: Sequence[StrPath], timeout: float | None = None, **popen: Any) -> int:
        """As `run`, for a command that enters a sandbox and ends in `rollway tunnel --stdio`."""
        return self._see_out(self._launch("attach", command, popen), timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if self._has_ended:
            return
        if error is None:
            return self.finish()
        end = {"state": "aborted", "end_reason": "exception", "meta": {"error": _told(error)}}
        try:
            self._end(end, retry_on=Unavailable if isinstance(error, Exception) else ())
        except RollwayError as failure:
            # The caller's own exception matters more.
            log.warning("session %s stays open until it expires: %s", self.id, failure)

    def _end(self, end: Json, retry_on: type[Unavailable] | tuple[()] = Unavailable) -> None:
        body = {**end, "agent_exit": self._agent_exit}
        self._link.ask("POST", f"{self._path}/finish", body=body, retry_on=retry_on)
        self._has_ended = True

    def _launch(
        self, verb: Literal["run", "attach"], words: Sequence[StrPath], popen: Json
    ) -> Child:
        if isinstance(words, str) or not words:
            raise BadRequest('give the command as a list of words, such as ["python", "agent.py"]')
        if subprocess.PIPE in (popen.get("stdout"), popen.get("stderr")):
            raise BadRequest("nothing would read that pipe; give an open file for the output")
        if self._is_closed or self._has_ended:
            raise Conflict(f"session {self.id} is closed; make a session for each run of an agent")
        link = self._link
        flags = [f"--connect={link.url}", f"--session={self.id}", "--no-finish"]
        flags += [f"--ca-file={link.ca_file}"] if link.ca_file else []
        given = os.environ if popen.get("env") is None else popen["env"]
        # `rollway` keeps the token, and the gateway's other secrets, from the command that it runs.
        env = {"ROLLWAY_LOG": "warn", **given, "ROLLWAY_ADMIN_TOKEN": link.token}
        options = {"stdin": subprocess.DEVNULL, **popen, "env": env}
        return Child([verb, *flags, "--", *words], **options)

    def _see_out(self, child: Child, timeout: float | None) -> int:
        try:
            status = child.exited.result(timeout)
        except TimeoutError:
            raise TimeoutError(f"the agent was stopped after {timeout} s") from None
        finally:
            child.stop()
        now = self._link.ask("GET", self._path)
        # Only an agent that ran to its end leaves the session closed and not yet published.
        if now["state"] != "open" or not now["closed"]:
            raise AgentLost(f"the agent of session {self.id} did not run to an end; see its stderr")
        self._agent_exit, self._is_closed = status, True
        return status


def _told(error: BaseException) -> str:
    """An exception's text, less this process's secrets. The gateway masks those that it knows."""
    text = "".join(traceback.format_exception_only(error)).strip()
    held = [value.strip() for name, value in os.environ.items() if _SECRET_NAME.search(name)]
    for secret in sorted(held, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, "[redacted]")
    if len(text) <= _MAX_ERROR_CHARS:
        return text
    # Between words, since the gateway would not know half of a key.
    return text[:_MAX_ERROR_CHARS].rsplit(maxsplit=1)[0] + " …"
