"""Merges the gateways' queues. It never blocks, so a loop and a coroutine drive it alike.

Threads only fetch. All state changes in the caller, so an interrupted wait loses nothing.
"""

import json
import time
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future
from typing import NamedTuple, TypedDict

from rollway import arrow, cursor
from rollway.cursor import Place
from rollway.errors import BadRequest, GatewayError, RollwayError, Unavailable
from rollway.link import RETRY_GAP_S, Answer, Buffer, Json, Link, in_thread, log
from rollway.trajectory import State, Trajectory, View

_PAGE_SIZE = 1024
_LONG_POLL_S = 2

Fetch = Future[Answer | RollwayError]


class PullOptions(TypedDict, total=False):
    view: View
    queue: str | None
    # A saved `cursor` to go on from.
    after: str | None
    # Wait for more, where it would otherwise end with the last that has been published.
    follow: bool
    # With `follow`, end after this many seconds with nothing to yield.
    timeout: float | None


class TraceOptions(PullOptions, total=False):
    group: str | None
    state: State | None
    min_reward: float | None
    max_reward: float | None


class Member(NamedTuple):
    """A trajectory that the cursor stays behind until it is released."""

    trajectory: Trajectory
    place: Place
    position: int
    ended: float

    def release(self) -> Trajectory:
        self.place.unyielded.discard(self.position)
        return self.trajectory


class Reader:
    """One gateway's queue, a page at a time."""

    def __init__(self, link: Link, place: Place, view: View, query: Json) -> None:
        self.link, self.place = link, place
        self._view, self._query = view, query
        self._after = place.gateway_cursor()
        self._buffer = Buffer()
        self.members: deque[Member] = deque()
        self.fetch: Fetch | None = None
        # When the last fetch began, and whether it found nothing new or failed.
        self.asked_at = 0.0
        self.is_idle = False
        self.outage: Unavailable | None = None
        self._down_since = 0.0
        # All that ended before this time has been taken.
        self.complete_until = 0.0

    def ask(self, wait: float) -> None:
        query = {**self._query, "view": self._view, "after": self._after, "wait": wait}
        query |= {"limit": _PAGE_SIZE, "positions": "true"}
        accept = arrow.CONTENT_TYPE if self._view == "samples" else "application/json"
        # A gateway that drains ends a long poll at once.
        must_rest = self.outage or (self.is_idle and wait)
        rest = max(0, self.asked_at + RETRY_GAP_S - time.monotonic()) if must_rest else 0
        self.asked_at = time.monotonic() + rest

        def fetch() -> Answer | RollwayError:
            time.sleep(rest)
            try:
                return self.link.request("GET", "/trace", query, accept=accept, into=self._buffer)
            except RollwayError as error:
                return error

        self.fetch = in_thread(fetch)

    def collect(self) -> bool:
        """Takes in a fetch that has ended, and says whether there was one."""
        if not (self.fetch and self.fetch.done()):
            return False
        fetched, self.fetch = self.fetch.result(), None
        if isinstance(fetched, Unavailable):
            if not self.outage:
                self._down_since = time.monotonic()
                log.warning("no rollouts from %s for now: %s", self.link.url, fetched)
            self.outage, self.is_idle = fetched, True
        elif isinstance(fetched, RollwayError):
            raise fetched
        else:
            self._load(fetched)
        return True

    def take(self) -> Member:
        member = self.members[0]
        self.place.unyielded.add(member.position)
        self.place.read = max(self.place.read, member.position)
        self.complete_until = member.ended
        return self.members.popleft()

    def has_no_more(self, since: float) -> bool:
        """Whether a fetch that began after `since` found the queue's end, or no hope of it."""
        may_return = self.outage and self.asked_at - self._down_since < self.link.patience
        return self.is_idle and not self.fetch and self.asked_at >= since and not may_return

    def _load(self, answer: Answer) -> None:
        after, listed = answer.headers["x-rollway-next"], answer.headers["x-rollway-positions"]
        if after is None or listed is None:
            raise GatewayError(f"{self.link.url} is not a gateway's control address")
        if self._view == "samples":
            trajectories = arrow.trajectories(answer.body)
        else:
            documents = json.loads(bytes(answer.body))["trajectories"]
            trajectories = [Trajectory.from_json(each, self._view) for each in documents]
        positions = [int(position) for position in listed.split(",") if position]
        place, start, end = (
            self.place,
            cursor.parse_part(self._after or ""),
            cursor.parse_part(after),
        )
        self.outage, self.is_idle = None, not positions
        if start.read < place.read:
            # Members that were deleted while they waited must not hold the cursor back for ever.
            covered = range(start.read + 1, (place.read if self.is_idle else end.read) + 1)
            place.unyielded -= {at for at in place.unyielded if at in covered} - set(positions)
        if self.is_idle:
            place.read = max(place.read, end.read)
            self.complete_until = time.time() - (time.monotonic() - self.asked_at)
        self.members += [
            Member(each, place, position, (each.ended_at or each.started_at).timestamp())
            for each, position in zip(trajectories, positions, strict=True)
            if position > place.read or position in place.unyielded
        ]
        place.stem, place.mark, self._after = end.stem, end.mark, after


class Feed:
    def __init__(self, links: Sequence[Link], options: PullOptions) -> None:
        self._follow, self._timeout = options.get("follow", False), options.get("timeout")
        if self._timeout is not None and not self._follow:
            raise BadRequest("`timeout` limits the wait of `follow=True`; give both")
        self._places = cursor.parse(options.get("after"), len(links))
        filters = {name: options.get(name) for name in options.keys() - PullOptions.__annotations__}
        # A gateway that a saved cursor has no part for must read the same queue as the others.
        query = {"queue": options.get("queue") or cursor.queue_of(self._places), **filters}
        view = options.get("view", "conversations")
        self._readers = [
            Reader(link, place, view, query)
            for link, place in zip(links, self._places, strict=True)
        ]

    @property
    def cursor(self) -> str:
        return cursor.text(self._places)

    @property
    def complete_until(self) -> float:
        return min(reader.complete_until for reader in self._readers)

    def take(self, since: float) -> Member | None:
        """The next trajectory at hand, for a caller that began to wait at `since`."""
        for reader in self._readers:
            if reader.collect():
                self._refuse_twins(reader)
        ready = [reader for reader in self._readers if reader.members]
        for reader in self._readers:
            if reader.members or reader.fetch:
                continue
            if self._follow and not (reader.link.gone and reader.has_no_more(since)):
                reader.ask(_LONG_POLL_S)
            elif not reader.is_idle or not (ready or reader.has_no_more(since)):
                reader.ask(0)
        if len(ready) > 1:
            ready.sort(key=lambda reader: reader.members[0].ended)
        return ready[0].take() if ready else None

    def awaited(self, since: float) -> tuple[list[Fetch], float | None] | None:
        """After `take` gave nothing: what to wait for, and for how long. None at the end."""
        left = None if self._timeout is None else since + self._timeout - time.monotonic()
        fetches = [reader.fetch for reader in self._readers if reader.fetch]
        if fetches:
            return (fetches, left) if left is None or left > 0 else None
        for reader in self._readers:
            if reader.outage:
                raise reader.outage
        return None

    def _refuse_twins(self, reader: Reader) -> None:
        for other in self._readers:
            if other is not reader and other.place.stem and other.place.stem == reader.place.stem:
                reader.members.clear()
                raise BadRequest(
                    f"{other.link.url} and {reader.link.url} read one data folder, so each rollout "
                    "would come twice; list each gateway once, in the order of the cursor"
                )
