"""Chooses the gateway for a new session: a group on one, the rest in turn, none on a dead one."""

import hashlib
import random
import time
from collections.abc import Sequence

from rollway.errors import NotConnected, Unavailable
from rollway.link import CONNECT_TIMEOUT_S, Json, Link, log

_SHUNNED_S = 10.0
_MOVES_KEPT = 100_000


class Placement:
    def __init__(self, links: Sequence[Link]) -> None:
        self._links = links
        self._turn = random.randrange(len(links))
        self._shunned_until = [0.0] * len(links)
        # Groups that began away from their gateway, and stay away when it is back.
        self._moved: dict[str, int] = {}

    def create(self, fields: Json) -> tuple[Link, Json]:
        name = fields.get("group") or fields.get("id")
        order = self._order(name)
        if len(order) > 1:
            for index in filter(self._is_ready, order):
                try:
                    made = self._links[index].ask("POST", "/sessions", body=fields, retry_on=())
                except NotConnected:
                    continue
                if name and index != order[0]:
                    if len(self._moved) >= _MOVES_KEPT:
                        self._moved.clear()
                    self._moved[name] = index
                return self._links[index], made
        # A request that may have arrived is never repeated: a group would get a member too many.
        link = self._links[order[0]]
        return link, link.ask("POST", "/sessions", body=fields, retry_on=NotConnected)

    def _order(self, name: str | None) -> list[int]:
        count = len(self._links)
        if name is None:
            self._turn += 1
            return [(self._turn + step) % count for step in range(count)]

        # The same in every process, and a gateway added at the end takes only its share.
        def rank(index: int) -> tuple[bool, bytes]:
            digest = hashlib.sha256(f"{index} {name}".encode(errors="replace")).digest()
            return index != self._moved.get(name), digest

        return sorted(range(count), key=rank)

    def _is_ready(self, index: int) -> bool:
        if time.monotonic() < self._shunned_until[index]:
            return False
        try:
            self._links[index].request("GET", "/readyz", timeout=CONNECT_TIMEOUT_S)
        except Unavailable as error:
            log.warning("new sessions avoid %s for now: %s", self._links[index].url, error)
            self._shunned_until[index] = time.monotonic() + _SHUNNED_S
            return False
        return True
