"""Real Chromium, and the way into the viewer."""

import contextlib
import os
import shutil
from collections.abc import Iterator

from playwright.sync_api import Browser, sync_playwright

from harness.gateway import Gateway
from harness.shell import Shell
from harness.tools import ROLLWAY

QUIET = ["--disable-gpu", "--disable-quic", "--disable-component-update", "--disable-sync"]


@contextlib.contextmanager
def chromium() -> Iterator[Browser]:
    program = shutil.which(os.environ.get("ROLLWAY_CHROMIUM", "chromium"))
    assert program, "install chromium, or name it with ROLLWAY_CHROMIUM"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET)


def link_to(shell: Shell, gateway: Gateway, *session: str) -> str:
    """The link that `rollway view` prints for a running gateway."""
    command = ["view", "--data", str(gateway.data), *session]
    return shell.run(ROLLWAY, *command, env=gateway.admin_env).stdout.strip()
