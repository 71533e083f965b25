"""Runs an agent on many tasks at once, each in a sandbox with no network, and prints its scores.

python evaluate.py
python evaluate.py --config gw.toml --share ~/.local -- claude --allowedTools Bash -p {prompt}
"""

import argparse
import asyncio
import json
import os
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import mean

import rollway

HERE = Path(__file__).resolve().parent
SYSTEM = ["/usr", "/bin", "/lib", "/lib64", "/etc/alternatives", "/etc/passwd"]


def sandbox(work: str, shared: list[Path]) -> list[str]:
    """The start of a command that can write only `work`, and sees no key, home or network."""
    words = ["bwrap", "--unshare-all", "--die-with-parent", "--new-session", "--clearenv"]
    words += ["--dev", "/dev", "--proc", "/proc", "--tmpfs", "/tmp"]
    for path in [*SYSTEM, sys.prefix, sys.base_prefix, *(path.absolute() for path in shared)]:
        words += ["--ro-bind-try", str(path), str(path)]
    words += ["--ro-bind", str(rollway.program()), "/rollway"]
    words += ["--ro-bind", str(HERE / "shell_agent.py"), "/shell_agent.py"]
    words += ["--setenv", "PATH", os.environ["PATH"], "--setenv", "HOME", "/tmp"]
    words += ["--setenv", "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1"]
    return [*words, "--bind", work, "/work", "--chdir", "/work"]


async def attempt(gw: rollway.AsyncGateway, task: dict[str, str], args: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as work:
        inside = sandbox(work, args.share)
        agent = [word.replace("{prompt}", task["prompt"]) for word in args.agent]
        async with gw.session(group=task["name"], max_calls=50) as s:
            await s.attach([*inside, "/rollway", "tunnel", "--stdio", "--", *agent], args.timeout)
            # The check reads what the agent wrote, so it gets a sandbox too.
            check = await asyncio.create_subprocess_exec(
                *inside, "timeout", str(args.timeout), "sh", "-c", task["check"]
            )
            passed = await check.wait() == 0
            # A failure after a failed call may be an outage, and says nothing of the model.
            is_fair = passed or not (await s.trajectory()).failed_calls
            await s.finish(reward=passed if is_fair else None)


async def main(args: argparse.Namespace) -> int:
    lines = args.tasks.read_text("utf-8-sig").split("\n")
    tasks = [json.loads(line) for line in lines if line.strip()]
    slots = asyncio.Semaphore(args.parallel)

    async with rollway.AsyncGateway(config=args.config) as gw:

        async def in_turn(task: dict[str, str]) -> None:
            async with slots:
                try:
                    await attempt(gw, task, args)
                except (rollway.AgentLost, TimeoutError) as error:
                    print(f"{task['name']}: {error}", file=sys.stderr)

        await asyncio.gather(*map(in_turn, tasks * args.attempts))
        rewards: dict[str, list[float | None]] = defaultdict(list)
        async for rollout in gw.trace():
            rewards[str(rollout.group)].append(rollout.reward)

    overall = [reward for given in rewards.values() for reward in given]
    print(f"{'task':20} graded ungraded reward")
    for name, given in [*sorted(rewards.items()), ("all", overall)]:
        graded = [reward for reward in given if reward is not None]
        score = f"{mean(graded):.2f}" if graded else "-"
        print(f"{name:20} {len(graded):6} {len(given) - len(graded):8} {score:>6}")
    print(f"`rollway view --data {gw.data}` shows the rollouts", file=sys.stderr)
    return 1 if None in overall else 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    add = parser.add_argument
    add("--config", type=Path, default=HERE / "mock.toml", help="the gateway's config")
    add("--tasks", type=Path, default=HERE / "tasks.jsonl", help="lines of name, prompt and check")
    add("--attempts", type=int, default=2, help="rollouts for each task")
    add("--parallel", type=int, default=8, help="sandboxes at once")
    add("--timeout", type=float, default=600, help="seconds for an agent")
    add("--share", type=Path, action="append", default=[], help="a folder that sandboxes may read")
    add("agent", nargs="*", default=[sys.executable, "/shell_agent.py", "{prompt}"])
    sys.exit(asyncio.run(main(parser.parse_args())))
