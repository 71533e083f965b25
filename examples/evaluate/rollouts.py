"""Rolls out every task in sandboxes, many at once, and grades each rollout by its task's check."""

import argparse
import asyncio
import json
import sys
import tempfile
from pathlib import Path
from typing import IO

from sandbox import HERE, sandbox

import rollway

GATEWAY_FLAGS = [
    "config",
    "upstream",
    "key-env",
    "model",
    "speaks",
    "tito",
    "template",
    "family",
    "engine",
]
KEPT_BYTES = 2000


def arguments(about: str | None, agent: list[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=about, formatter_class=argparse.RawTextHelpFormatter
    )
    add = parser.add_argument
    add("--tasks", type=Path, default=HERE / "tasks.jsonl", help="lines of name, prompt and check")
    add("--attempts", type=int, default=2, help="rollouts for each task")
    add("--parallel", type=int, default=8, help="sandboxes at once")
    add("--timeout", type=float, default=600, help="seconds for an agent")
    add("--share", type=Path, action="append", default=[], help="a folder that sandboxes may read")
    add("agent", nargs="*", default=agent, help="its command, where {prompt} is the task's")
    model = parser.add_argument_group("the model, as for `rollway serve`")
    for flag in GATEWAY_FLAGS:
        model.add_argument(f"--{flag}", dest=flag, metavar=flag.upper())
    return parser


def gateway_words(args: argparse.Namespace) -> list[str]:
    return [f"--{flag}={value}" for flag in GATEWAY_FLAGS if (value := getattr(args, flag))]


def read_tasks(path: Path) -> list[dict[str, str]]:
    tasks = []
    for number, line in enumerate(path.read_text("utf-8-sig").split("\n"), 1):
        if line.strip():
            try:
                task = json.loads(line)
                # An empty check would pass every rollout.
                tasks.append({key: task[key].strip() for key in ["name", "prompt", "check"]})
                if not all(tasks[-1].values()):
                    raise ValueError("a value is empty")
            except (ValueError, LookupError, TypeError, AttributeError) as error:
                sys.exit(f"{path}:{number}: give the strings name, prompt and check: {error!r}")
    return tasks or sys.exit(f"{path} has no task")


async def roll_out(gw: rollway.AsyncGateway, args: argparse.Namespace) -> None:
    """Reports each rollout as it ends."""
    tasks = read_tasks(args.tasks)
    slots = asyncio.Semaphore(args.parallel)

    async def in_turn(task: dict[str, str]) -> None:
        async with slots:
            with tempfile.TemporaryDirectory() as work, tempfile.TemporaryFile() as output:
                session = await gw.session(
                    group=task["name"], group_size=args.attempts, max_calls=50
                )
                try:
                    async with session:
                        outcome = await attempt(session, task, args, work, output)
                except (rollway.AgentLost, TimeoutError) as error:
                    outcome = f"not graded: {error}\n{tail(output)}".strip()
            print(f"{task['name']} ({session.id}): {outcome}", file=sys.stderr)

    await asyncio.gather(*(in_turn(task) for task in tasks for _ in range(args.attempts)))
    print(f"`rollway trace --data {gw.data} ID` shows one, as does `view`", file=sys.stderr)


async def attempt(
    s: rollway.AsyncSession,
    task: dict[str, str],
    args: argparse.Namespace,
    work: str,
    output: IO[bytes],
) -> str:
    inside = sandbox(work, args.agent[0], args.share)
    agent = [word.replace("{prompt}", task["prompt"]) for word in args.agent]
    tunnel = [*inside, "/rollway", "tunnel", "--stdio", "--", *agent]
    status = await s.attach(tunnel, args.timeout, stderr=output)
    meta = {"agent_output": tail(output), "check": task["check"]}

    # The check reads what the agent wrote, so it gets a sandbox too.
    check = await asyncio.create_subprocess_exec(
        *[*inside, "timeout", str(args.timeout), "sh", "-c", task["check"]],
        stdin=asyncio.subprocess.PIPE,
        stdout=output,
        stderr=output,
    )
    rollout = await s.trajectory()
    await check.communicate(last_reply(rollout).encode(errors="replace"))
    meta["check_output"] = tail(output)

    reward: int | None
    if check.returncode == 0:
        reward, outcome = 1, "passed"
    elif rollout.failed_calls:
        # This may be an outage, and says nothing of the model.
        calls = (await s.trajectory("calls")).calls
        failed = next(call for call in reversed(calls) if call["outcome"] in ("error", "cut"))
        reward, outcome = None, f"not graded: a call failed: {failed.get('response', '')[-400:]!r}"
    elif not rollout.conversations:
        reward, outcome = None, f"not graded: the agent asked no model: {meta['agent_output']!r}"
    else:
        said = meta["check_output"][-200:]
        reward, outcome = 0, f"failed `{task['check']}`" + (f": {said!r}" if said else "")
        if status != 0:
            outcome += f", after the agent's exit {status}: {meta['agent_output'][-200:]!r}"
    await s.finish(reward, meta=meta)
    return outcome


def last_reply(rollout: rollway.Trajectory) -> str:
    if not rollout.conversations:
        return ""
    longest = max((each["messages"] for each in rollout.conversations), key=len)
    replies = [message for message in longest if message["role"] == "assistant"]
    return str(replies[-1].get("content") or "") if replies else ""


def tail(output: IO[bytes]) -> str:
    """Empties the file, and gives the end of what it held."""
    output.seek(max(0, output.seek(0, 2) - KEPT_BYTES))
    text = output.read().decode(errors="replace").strip()
    output.seek(0)
    output.truncate()
    return text
