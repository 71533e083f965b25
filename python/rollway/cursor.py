"""A reader's place in the queues of several gateways, as a string that can be saved.

Each gateway has a part, in the client's order: its own cursor, before which everything was yielded.
While members wait for their groups, `~WAITING.WAITING~READ` follows: of the positions up to READ,
those alone are still to be yielded.
"""

import base64
import re
from dataclasses import dataclass, field

from rollway.errors import BadRequest

_PART = re.compile(r"([\w-]+\.[\w-]+)\.(\d+)(\.filtered)?(?:~(\d+(?:\.\d+)*)~(\d+))?", re.ASCII)


@dataclass
class Place:
    # Names the data folder and the queue. None until the gateway has answered.
    stem: str | None = None
    read: int = 0
    unyielded: set[int] = field(default_factory=set)
    # The gateway's mark on a cursor that a filter has taken past something.
    mark: str = ""

    def gateway_cursor(self) -> str | None:
        """The gateway's own cursor before the first trajectory that was not yielded."""
        position = min(self.unyielded) - 1 if self.unyielded else self.read
        return self.stem and f"{self.stem}.{position}{self.mark}"

    def __str__(self) -> str:
        waiting = ".".join(map(str, sorted(self.unyielded)))
        return (self.gateway_cursor() or "") + (waiting and f"~{waiting}~{self.read}")


def parse_part(part: str) -> Place:
    if not part:
        return Place()
    if not (match := _PART.fullmatch(part)):
        raise BadRequest(f"{part[:80]!r} is not a cursor; pass the `cursor` of an earlier trace")
    stem, position, mark, waiting, read = match.groups("")
    unyielded = {int(each) for each in waiting.split(".") if each}
    return Place(stem, int(read or position), unyielded, mark)


def parse(cursor: str | None, gateways: int) -> list[Place]:
    """Gateways that were added at the end of the list start from their beginning."""
    places = [parse_part(part) for part in (cursor or "").strip("\ufeff \t\r\n").split(",")]
    if len(places) > gateways:
        raise BadRequest(
            f"this cursor covers {len(places)} gateways and the client has {gateways}; "
            "list the same ones, in the same order"
        )
    return places + [Place() for _ in range(gateways - len(places))]


def text(places: list[Place]) -> str:
    return ",".join(map(str, places))


def queue_of(places: list[Place]) -> str | None:
    encoded = next((place.stem.partition(".")[2] for place in places if place.stem), None)
    return encoded and base64.urlsafe_b64decode(encoded + "==").decode(errors="replace")
