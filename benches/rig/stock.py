"""Fills a gateway's store, with long rollouts or with very many."""

import contextlib
import json
import random
import sqlite3
from pathlib import Path
from typing import Any

import httpx

from harness.gateway import Gateway
from harness.tito import mock_config

SESSIONS = 100_000


def config() -> str:
    call = json.dumps({"name": "bash", "arguments": {"command": "pytest -q"}})
    reply = f"{'I will run the tests again. ' * 10}\n<tool_call>\n{call}\n</tool_call>"
    return mock_config("sglang", [reply], more="context_length = 4000000")


def record_rollout(gateway: Gateway, turns: int, **fields: Any) -> None:
    """A coding agent's: a prompt of 60 KB, and 4 KB more each turn."""
    words = [f"{word} " for word in Path(__file__).read_text().split() if word.isalpha()]
    session = gateway.new_session(**fields)
    name, key, chance = session["id"], session["key"], random.Random(session["id"])
    messages: list[Any] = [{"role": "system", "content": "Be careful. " * 5000}]
    messages.append({"role": "user", "content": "Fix the failing test."})
    tools = [{"type": "function", "function": {"name": "bash", "parameters": {"type": "object"}}}]
    headers = {"authorization": f"Bearer {key}"}
    with httpx.Client(
        base_url=gateway.url, headers=headers, timeout=None, trust_env=False
    ) as agent:
        for _ in range(turns):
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
        index.execute("UPDATE settings SET value = ? WHERE name = 'position'", [1000 + SESSIONS])
