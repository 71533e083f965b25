"""What it costs to start: the static tunnel that each sandbox holds, and `rollway run`."""

import os
import statistics
import time
from collections.abc import Callable
from pathlib import Path

from harness.gateway import Gateway
from harness.tools import ROLLWAY
from rig.place import fresh_shell
from rig.usage import print_table, resident_mib

TUNNEL = Path(os.environ["ROLLWAY_TUNNEL"])
TRIES = 21


def median_ms(work: Callable[[], object]) -> float:
    times = []
    for _ in range(TRIES):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return statistics.median(times) * 1e3


def main() -> None:
    with fresh_shell() as shell:
        config = shell.folder / "mock.toml"
        config.write_text('[sidecar.model]\nkind = "mock"')
        gateway = Gateway(shell, shell.folder / "data", "--config", config, env={})
        env, tunnels = {"ROLLWAY_SESSION_KEY": gateway.new_session()["key"]}, []

        def start_tunnel() -> None:
            flags = ["--gateway", gateway.url, "--listen", "127.0.0.1:0"]
            tunnels.append(shell.start(TUNNEL, "tunnel", *flags, env=env))
            assert tunnels[-1].stdout and "url" in tunnels[-1].stdout.readline()

        ready = median_ms(start_tunnel)
        mapped = shell.run("ldd", TUNNEL, check=False).stdout
        run = median_ms(lambda: shell.run(ROLLWAY, "run", "--upstream", gateway.url, "--", "true"))
        rows = [
            ["The tunnel's shared libraries", mapped.count(".so"), 0],
            ["Its size, MB", f"{TUNNEL.stat().st_size / 1e6:.2f}", 5],
            ["Its memory when idle, MiB", f"{resident_mib(tunnels[0].pid):.1f}", 5],
            ["From its start until it is ready, ms", f"{ready:.1f}", 20],
            ["`rollway run -- true`, ms", f"{run:.1f}", 50],
        ]
        print_table(["Start-up", "Measured", "At most"], rows)


if __name__ == "__main__":
    main()
