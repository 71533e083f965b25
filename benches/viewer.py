"""Times each page of the viewer in Chromium, with 100,000 sessions and on a rollout of 500 turns.

It runs as the tests do, which gives it their tools and a network of loopback alone:

    ROLLWAY_BIN=target/release/rollway tests/real/run -s benches/viewer.py
"""

import contextlib
import json
import os
import random
import sqlite3
import time
from pathlib import Path
from statistics import median
from typing import Any

import httpx
import pytest
from playwright.sync_api import Browser

from harness.browser import chromium, link_to
from harness.gateway import Gateway
from harness.shell import Shell
from harness.tito import mock_config

SESSIONS = 100_000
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


def config() -> str:
    call = json.dumps({"name": "bash", "arguments": {"command": "pytest -q"}})
    reply = f"{'I will run the tests again. ' * 10}\n<tool_call>\n{call}\n</tool_call>"
    return mock_config("sglang", [reply], more="context_length = 4000000")


def record_long_rollout(gateway: Gateway, name: str) -> None:
    """A coding agent's: a prompt of 60 KB, and 4 KB more each turn."""
    words = [f"{word} " for word in Path(__file__).read_text().split() if word.isalpha()]
    chance = random.Random(name)
    key = gateway.new_session(id=name, group="long")["key"]
    messages: list[Any] = [{"role": "system", "content": "Be careful. " * 5000}]
    messages.append({"role": "user", "content": "Fix the failing test."})
    tools = [{"type": "function", "function": {"name": "bash", "parameters": {"type": "object"}}}]
    headers = {"authorization": f"Bearer {key}"}
    with httpx.Client(
        base_url=gateway.url, headers=headers, timeout=None, trust_env=False
    ) as agent:
        for _ in range(TURNS):
            request = {"model": "policy", "messages": messages, "tools": tools}
            reply = agent.post("/v1/chat/completions", json=request)
            assert reply.is_success, reply.text
            messages.append(reply.json()["choices"][0]["message"])
            result = {"role": "tool", "tool_call_id": messages[-1]["tool_calls"][0]["id"]}
            messages.append({**result, "content": "".join(chance.choices(words, k=700))})
    gateway.finish(name, reward=chance.random())


def store_sessions(gateway: Gateway) -> None:
    """Copies of a real session's row, since the API would sync the disk twice for each."""
    gateway.new_session(id="first")
    first, chance = gateway.finish("first", reward=0), random.Random(0)

    def row(nth: int) -> tuple[str, str, int, str]:
        name, group = f"{chance.getrandbits(64):016x}", f"task-{nth // 8}"
        meta = {"repo": f"repo-{nth % 300}", "step": nth // 512, "note": "words " * 30}
        session = {**first, "id": name, "group": group, "meta": meta, "reward": chance.random()}
        return name, group, 1000 + nth, json.dumps(session, separators=(",", ":"))

    with contextlib.closing(sqlite3.connect(gateway.data / "index.sqlite")) as index, index:
        index.executemany(
            "INSERT INTO sessions (id, group_name, position, session, queue, state, log_bytes)"
            " VALUES (?, ?, ?, ?, 'default', 'finished', 0)",
            map(row, range(SESSIONS)),
        )


def cpu_ms() -> float:
    """Of the gateway, the browser and this script: tests/real/run shows them no other process."""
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


@pytest.mark.timeout(1800)
def test_time_each_page(tmp_path: Path) -> None:
    (tmp_path / "gateway.toml").write_text(config())
    with contextlib.closing(Shell(tmp_path)) as shell, chromium() as browser:
        gateway = Gateway(shell, tmp_path / "data", "--config", tmp_path / "gateway.toml", env={})
        store_sessions(gateway)
        for name in ["long-0", "long-1"]:
            record_long_rollout(gateway, name)
        calls = gateway.ask("GET", "/viewer/sessions/long-0/calls")["calls"]
        sent, tokens = (
            sum(call["request_bytes"] for call in calls),
            calls[-1]["usage"]["input_tokens"],
        )
        print(f"\nThe rollout sent {sent / 1e6:.0f} MB, and its last prompt has {tokens} tokens.")

        time_pages(shell, gateway, browser)
