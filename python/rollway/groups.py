"""Gathers trajectories into the groups that GRPO compares."""

from collections import deque
from collections.abc import Iterable

from rollway.errors import BadRequest, RollwayError
from rollway.feed import Feed, Member, PullOptions
from rollway.trajectory import Trajectory

MAX_WAITING = 100_000


class GroupOptions(PullOptions, total=False):
    # For sessions that were made with a `group` and no `group_size`.
    size: int | None
    # Yield a group short once none of its members has ended for this many seconds.
    give_up_after: float | None


class Group(list[Trajectory]):
    """Its members in the order they ended, those with no reward too."""

    def __init__(self, members: Iterable[Trajectory], name: str | None, size: int) -> None:
        super().__init__(members)
        self.name = name
        self.size = size

    @property
    def whole(self) -> bool:
        """False only for a group that `give_up_after` cut short."""
        return len(self) == self.size

    @property
    def scored(self) -> list[Trajectory]:
        """The members that have a reward, and so can be compared."""
        return [member for member in self if member.reward is not None]


# A queue, a group's name and its size.
_Key = tuple[str, str | None, int]


class Gatherer:
    """Every `size` sessions of one name are a group, so a name can be used again."""

    def __init__(self, feed: Feed, size: int | None, give_up_after: float | None) -> None:
        if size is not None and size < 1:
            raise BadRequest("`size` must be at least 1")
        self._feed, self._size = feed, size
        self._give_up_after = float("inf") if give_up_after is None else give_up_after
        # The group that has been quiet for longest comes first.
        self._filling: dict[_Key, list[Member]] = {}
        self._due: deque[tuple[_Key, list[Member]]] = deque()
        self._waiting = 0
        # Taken from the feed and not yet placed, so that a refusal repeats and skips nothing.
        self._next: Member | None = None

    def take(self, since: float) -> Group | None:
        while not self._due:
            self._next = self._next or self._feed.take(since)
            if self._next:
                self._add(self._next)
            was_dry, self._next = not self._next, None
            self._give_up(next(iter(self._filling), None), self._feed.complete_until)
            if was_dry and not self._due:
                return None
        (_, name, size), members = self._due.popleft()
        self._waiting -= len(members)
        return Group([member.release() for member in members], name, size)

    def _add(self, member: Member) -> None:
        trajectory = member.trajectory
        size = 1 if trajectory.group is None else trajectory.group_size or self._size
        if size is None:
            raise BadRequest(
                f"session {trajectory.session} of group {trajectory.group!r} has no `group_size`; "
                "make sessions with one, or call groups(size=…)"
            )
        if self._waiting >= MAX_WAITING:
            raise RollwayError(
                f"{MAX_WAITING} rollouts wait for their groups to fill, the oldest in "
                f"{next(iter(self._filling))[1]!r}; check `group_size`, or set `give_up_after`"
            )
        key = (trajectory.queue, trajectory.group, size)
        self._give_up(key, member.ended)
        members = self._filling.pop(key, [])
        members.append(member)
        self._waiting += 1
        if len(members) == size:
            self._due.append((key, members))
        else:
            self._filling[key] = members

    def _give_up(self, key: _Key | None, now: float) -> None:
        if key in self._filling and now - self._filling[key][-1].ended > self._give_up_after:
            self._due.append((key, self._filling.pop(key)))
