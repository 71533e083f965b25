"""Writes a small store and what each view of it holds. Run it once for each new format version.

PYTHONPATH=tests/real ROLLWAY_BIN=… ROLLWAY_TOOLS=… python tests/stores/write.py tests/stores/vN
"""

import contextlib
import shutil
import sqlite3
import sys
import tempfile
from pathlib import Path
from typing import Any

import httpx

from harness.gateway import Gateway
from harness.shell import Shell
from harness.tito import chat, mock_config
from harness.tools import ROLLWAY

CALL = '<tool_call>\n{"name": "look", "arguments": {"at": "水"}}\n</tool_call>'
REPLIES = [f"<think>\nFirst, look.\n</think>\n\n{CALL}", "It is water."]
SCHEMA = {"type": "object", "properties": {"at": {"type": "string"}}}
# Long enough to be compressed, and to be stored once for all of a session's calls.
SYSTEM = "".join(f"Rule {n}: say what you see. " for n in range(90))
TASK = {"role": "user", "content": "What is it?"}


def post(gateway: Gateway, key: str, path: str, **request: Any) -> httpx.Response:
    return httpx.post(gateway.url + path, headers={"x-api-key": key}, trust_env=False, **request)


def record(gateway: Gateway) -> str:
    """Gives the key of the session that is left open."""
    key = gateway.new_session(id="chat", group="g", group_size=2, meta={"task": 7})["key"]
    tools = [{"type": "function", "function": {"name": "look", "parameters": SCHEMA}}]
    messages: list[Any] = [{"role": "system", "content": SYSTEM}, TASK]
    gateway.ask("POST", "/resume", json={"weight_version": "1"})
    messages.append(chat(gateway.url, key, messages=messages, tools=tools))
    gateway.ask("POST", "/resume", json={"weight_version": "2"})
    for seen in ["A lake.", "A river."]:
        result = {"role": "tool", "tool_call_id": messages[-1]["tool_calls"][0]["id"]}
        chat(gateway.url, key, messages=[*messages, {**result, "content": seen}], tools=tools)
    gateway.finish("chat", reward=0.25, agent_exit=0)

    key = gateway.new_session(id="streams", group="g", group_size=2)["key"]
    asked = {"model": "m", "stream": True}
    offered = {"messages": [TASK], "tools": [{"name": "look", "input_schema": SCHEMA}]}
    post(gateway, key, "/v1/messages?beta=true", json={**asked, **offered, "max_tokens": 200})
    post(gateway, key, "/v1/responses", json={**asked, "input": "Hi.", "max_output_tokens": 3})
    post(gateway, key, "/v1/chat/completions", content=b"\xff is not JSON")
    gateway.finish("streams", state="aborted", end_reason="stopped")

    gateway.new_session(id="empty", queue="other")
    gateway.finish("empty")
    key = gateway.new_session(id="open", set={"temperature": 0.5})["key"]
    chat(gateway.url, key, messages=[TASK], tools=tools)
    return str(key)


def main(out: Path, shell: Shell) -> None:
    (shell.folder / "gateway.toml").write_text(mock_config("sglang", REPLIES))
    gateway = Gateway(shell, shell.folder / "data", "--config", "gateway.toml", env={})
    key = record(gateway)
    gateway.process.terminate()
    assert gateway.process.wait() == 0

    shutil.copytree(gateway.data / "logs", out / "data/logs")
    with (
        contextlib.closing(sqlite3.connect(gateway.data / "index.sqlite")) as index,
        contextlib.closing(sqlite3.connect(out / "data/index.sqlite")) as copy,
    ):
        index.backup(copy)
    (out / "open-key").write_text(key)
    for view in ["conversations", "calls", "samples", "atif"]:
        flags = ["--data", str(gateway.data), "--view", view]
        lines = [shell.run(ROLLWAY, "trace", *flags, *one).stdout for one in [[], ["open"]]]
        (out / f"{view}.jsonl").write_text("".join(lines))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as root, contextlib.closing(Shell(Path(root))) as shell:
        main(Path(sys.argv[1]), shell)
