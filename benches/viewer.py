"""Times the viewer's pages in Chromium, with 100,000 sessions and on a rollout of 500 turns."""

import contextlib
import os
import time
from pathlib import Path
from statistics import median

from playwright.sync_api import Browser

from harness.browser import chromium, link_to
from harness.gateway import Gateway
from harness.shell import Shell
from rig.place import fresh_shell
from rig.stock import config, record_rollout, store_sessions

TURNS = 500
RUNS = 5
# Each page, and what is on screen once it can be used.
PAGES = {
    "sessions": "td.id",
    "sessions?sort=reward&offset=50000": "td.id",
    "sessions?sort=group&state=finished&min_reward=0.5": "td.id",
    "sessions?text=repo-17": "td.id",
    "sessions?said=nowhere": ".pager",
    "rollout?id=long-0": ".message",
    "rollout?id=long-0&message=1000": ".revealed",
    "rollout?id=long-0&tab=calls": ".calls summary",
    f"rollout?id=long-0&tab=calls&call={TURNS - 1}": ".body pre",
    "rollout?id=long-0&tab=tokens": ".tokens .trained",
    "compare?a=long-0&b=long-1": ".compared .message",
    "status": ".hops",
}


def cpu_ms() -> float:
    """Of the gateway, the browser and this script: benches/run shows them no other process."""
    ticks = 0
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            ticks += sum(map(int, stat.read_text().rpartition(")")[2].split()[11:15]))
    return 1000 * ticks / os.sysconf("SC_CLK_TCK")


def time_pages(shell: Shell, gateway: Gateway, browser: Browser) -> None:
    """Each is loaded anew. On a busy machine, the CPU time says what one idle core would take."""
    page = browser.new_page(viewport={"width": 1360, "height": 860})
    page.goto(link_to(shell, gateway))
    page.wait_for_selector("td.id")
    print("median ms  worst ms  CPU ms  page")
    for address, ready in PAGES.items():
        times, work = [], []
        for _ in range(RUNS):
            page.goto("about:blank")
            worked, began = cpu_ms(), time.perf_counter()
            page.goto(f"{gateway.control_url}/#{address}", wait_until="commit")
            page.wait_for_function("ready => document.querySelector(ready)", arg=ready)
            page.evaluate("new Promise(requestAnimationFrame)")
            times.append(1000 * (time.perf_counter() - began))
            work.append(cpu_ms() - worked)
        print(f"{median(times):9.0f}  {max(times):8.0f}  {median(work):6.0f}  {address}")


def main() -> None:
    with fresh_shell() as shell, chromium() as browser:
        (shell.folder / "gateway.toml").write_text(config())
        gateway = Gateway(shell, shell.folder / "data", "--config", "gateway.toml", env={})
        store_sessions(gateway)
        for name in ["long-0", "long-1"]:
            record_rollout(gateway, TURNS, id=name, group="long")
        calls = gateway.ask("GET", "/viewer/sessions/long-0/calls")["calls"]
        sent, tokens = (
            sum(call["request_bytes"] for call in calls),
            calls[-1]["usage"]["input_tokens"],
        )
        print(f"\nThe rollout sent {sent / 1e6:.0f} MB, and its last prompt has {tokens} tokens.")

        time_pages(shell, gateway, browser)


if __name__ == "__main__":
    main()
