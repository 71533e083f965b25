"""A client of one gateway or several, for code that blocks."""

import functools
import os
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent import futures
from pathlib import Path
from typing import Generic, Literal, Self, TypedDict, TypeVar, Unpack

from rollway import cursor
from rollway.errors import BadRequest, NotFound, Unauthorized, Unavailable
from rollway.feed import Feed, TraceOptions
from rollway.groups import Gatherer, Group, GroupOptions
from rollway.link import Json, Link, StrPath, in_thread, log, segment
from rollway.placement import Placement
from rollway.session import Session, SessionOptions
from rollway.trajectory import Trajectory, View

T = TypeVar("T")
PauseMode = Literal["drain", "abort"]


class ClientOptions(TypedDict, total=False):
    # A private certificate authority to trust, as PEM.
    ca_file: StrPath | None
    # Seconds to wait for a gateway that is restarting.
    patience: float


def check_names(options: Mapping[str, object], known: type) -> None:
    if unknown := options.keys() - known.__annotations__:
        names = ", ".join(known.__annotations__)
        raise TypeError(f"there is no option {min(unknown)!r}; there are {names}")


def usual_data(env: Mapping[str, str]) -> Path:
    """The data folder of the `rollway` command."""
    usual = Path(env.get("XDG_DATA_HOME") or "~/.local/share", "rollway")
    return Path(env.get("ROLLWAY_DATA") or usual).expanduser().absolute()


def admin_token(data: Path, env: Mapping[str, str]) -> str:
    try:
        token = env.get("ROLLWAY_ADMIN_TOKEN") or (data / "admin-token").read_text("utf-8")
    except OSError:
        message = f"there is no admin token in {data}; give `token`, or set ROLLWAY_ADMIN_TOKEN"
        raise Unauthorized(message) from None
    return _clean(token)


def _clean(token: str) -> str:
    token = token.strip("\ufeff \t\r\n")
    # `http.client` would refuse it too, in a message that shows it.
    if not (token.isascii() and token.isprintable()):
        raise Unauthorized("the admin token must be one line of ASCII")
    return token


class Client:
    """Joins running gateways, by their control addresses. It holds nothing that needs closing."""

    def __init__(
        self,
        url: str | Sequence[str],
        token: str | Sequence[str] | None = None,
        *,
        ca_file: StrPath | None = None,
        patience: float = 60,
    ) -> None:
        urls = [url] if isinstance(url, str) else list(url)
        if token is None:
            token = admin_token(usual_data(os.environ), os.environ)
        tokens = [token] * len(urls) if isinstance(token, str) else list(token)
        if not urls or len(tokens) != len(urls):
            raise BadRequest("give at least one URL, and one token for all or one for each")
        pairs = zip(urls, tokens, strict=True)
        self._join([Link(url, _clean(token), ca_file, patience) for url, token in pairs])

    def session(self, **options: Unpack[SessionOptions]) -> Session:
        """Makes a session. All of a group go to one gateway."""
        return Session(*self._placement.create(dict(options)))

    def trace(self, **options: Unpack[TraceOptions]) -> "Stream[Trajectory]":
        """Ended sessions, each once, and each gateway's in the order they ended."""
        check_names(options, TraceOptions)
        feed = Feed(self._links, options)

        def take(since: float) -> Trajectory | None:
            member = feed.take(since)
            return member.release() if member else None

        return Stream(self, feed, take)

    def groups(self, **options: Unpack[GroupOptions]) -> "Stream[Group]":
        """Groups of `group_size` ended sessions, each once, as they fill."""
        check_names(options, GroupOptions)
        size, give_up_after = options.pop("size", None), options.pop("give_up_after", None)
        feed = Feed(self._links, options)
        return Stream(self, feed, Gatherer(feed, size, give_up_after).take)

    def acknowledge(self, through: str, *, discard_skipped: bool = False) -> int:
        """Deletes what was yielded up to a cursor, and says how many sessions that was.

        A gateway that is down keeps its share until the next acknowledgement. A cursor that was
        read with a filter needs `discard_skipped`, which deletes what that skipped too.
        """
        places = dict(zip(self._links, cursor.parse(through, len(self._links)), strict=True))

        def delete(link: Link) -> int:
            if not (own := places[link].gateway_cursor()):
                return 0
            query = {"through": own, "discard_skipped": "true" if discard_skipped else None}
            try:
                return int(link.ask("DELETE", "/trace", query, retry_on=())["deleted"])
            except Unavailable as error:
                log.warning("%s keeps its rollouts for now: %s", link.url, error)
                return 0

        return sum(self._on_each(delete))

    def trajectory(self, session: str, view: View = "conversations") -> Trajectory:
        """One session's trajectory, ended or open, from whichever gateway has it."""
        path, failures = f"/trace/{segment(session)}", []
        asked = [functools.partial(link.ask, "GET", path, {"view": view}) for link in self._links]
        for answer in futures.as_completed(map(in_thread, asked)):
            if not (failure := answer.exception()):
                return Trajectory.from_json(answer.result(), view)
            failures.append(failure)
        raise min(failures, key=lambda failure: isinstance(failure, NotFound))

    def pause(self, mode: PauseMode = "drain", *, upstream: str | None = None) -> None:
        """Returns once no request is active at an engine. New calls wait for `resume`."""
        body = {"mode": mode, "upstream": upstream}
        self._on_each(lambda link: link.ask("POST", "/pause", body=body, timeout=None))

    def resume(
        self, weight_version: str | int | None = None, *, upstream: str | None = None
    ) -> None:
        body = {"weight_version": weight_version, "upstream": upstream}
        self._on_each(lambda link: link.ask("POST", "/resume", body=body))

    def status(self) -> list[Json]:
        """Each gateway's `/status`."""
        return self._on_each(lambda link: link.ask("GET", "/status", retry_on=()))

    def __repr__(self) -> str:
        return f"Client({[link.url for link in self._links]})"

    def _join(self, links: list[Link]) -> None:
        self._links, self._placement = links, Placement(links)

    def _on_each(self, work: Callable[[Link], T]) -> list[T]:
        """Does it on all gateways at once. One's failure is raised when the others are done."""
        started = [in_thread(functools.partial(work, link)) for link in self._links]
        futures.wait(started)
        return [each.result() for each in started]


class Stream(Generic[T]):
    """An iterator with a cursor, for one reader. After its end it can be iterated again."""

    def __init__(self, client: Client, feed: Feed, take: Callable[[float], T | None]) -> None:
        self._client, self._feed, self._take = client, feed, take

    @property
    def cursor(self) -> str:
        """Pass it as `after` to get exactly what this has not yet yielded."""
        return self._feed.cursor

    def acknowledge(self) -> int:
        """Deletes from the gateways what this has yielded."""
        return self._client.acknowledge(self.cursor)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> T:
        since = time.monotonic()
        while (item := self._take(since)) is None:
            if not (awaited := self._feed.awaited(since)):
                raise StopIteration
            futures.wait(*awaited, return_when=futures.FIRST_COMPLETED)
        return item
