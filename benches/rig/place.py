"""A folder to measure in."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from harness.shell import Shell
from harness.tools import TOOLS


@contextlib.contextmanager
def fresh_shell() -> Iterator[Shell]:
    # Not in /tmp, which may be memory, where a sync is free.
    with (
        tempfile.TemporaryDirectory(prefix="bench-", dir=TOOLS) as folder,
        contextlib.closing(Shell(Path(folder))) as shell,
    ):
        yield shell
