"""What the tests of the Python package share."""

import time
from collections.abc import Callable
from typing import Unpack

import rollway
from harness.tito import chat
from harness.tools import CHECKOUT, ROLLWAY
from rollway.session import Access, SessionOptions

# For a program that imports the package from the checkout.
PACKAGE_ENV = {"PYTHONPATH": str(CHECKOUT / "python"), "ROLLWAY_BIN": str(ROLLWAY)}


def say(session: Access, text: str) -> str:
    reply = chat(session.url, session.key, messages=[{"role": "user", "content": text}])
    return str(reply["content"])


def publish(
    client: rollway.Client, reward: float | None = 1, **options: Unpack[SessionOptions]
) -> str:
    with client.session(**options) as session:
        session.finish(reward)
    return session.id


def until(holds: Callable[[], object]) -> None:
    """For what has no event to wait on. pytest's timeout ends a wait in vain."""
    while not holds():
        time.sleep(0.02)


def is_alive(pid: int) -> bool:
    try:
        with open(f"/proc/{pid}/stat") as stat:
            return stat.read().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False
