"""What a process has used, from the kernel, and tables to show it in."""

import time
from collections.abc import Iterable, Sequence
from pathlib import Path


def cpu_seconds(pids: Iterable[int]) -> float:
    # The clock that clock_getcpuclockid(3) names, which Python does not wrap.
    return sum(time.clock_gettime(~pid << 3 | 2) for pid in pids)


def resident_mib(pid: int, field: str = "VmRSS") -> float:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.split(f"{field}:")[1].split()[0]) / 1024


def print_table(head: Sequence[object], rows: Iterable[Sequence[object]]) -> None:
    print("\n| " + " | ".join(map(str, head)) + " |\n|---|" + "--:|" * (len(head) - 1))
    for row in rows:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
