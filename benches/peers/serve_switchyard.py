"""Runs Switchyard's Rust server, which has no command of its own: ROUTES PORT."""

import signal
import sys

from switchyard_rust.server import Server  # type: ignore[import-not-found]

with Server(sys.argv[1], int(sys.argv[2])):
    signal.pause()
