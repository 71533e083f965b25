"""Runs an agent on many tasks at once, each in a sandbox with no network, and prints its scores.

python evaluate.py
python evaluate.py --upstream http://127.0.0.1:8000 --speaks chat --model my-model -- \\
    claude --allowedTools Bash -p {prompt}
"""

import argparse
import asyncio
import sys
from collections import defaultdict
from statistics import mean

from rollouts import arguments, gateway_words, roll_out
from sandbox import HERE

import rollway


async def main(args: argparse.Namespace) -> int:
    rewards: dict[str, list[float | None]] = defaultdict(list)
    model = gateway_words(args) or [f"--config={HERE / 'mock.toml'}"]
    async with rollway.AsyncGateway(args=model) as gw:
        await roll_out(gw, args)
        async for rollout in gw.trace():
            rewards[str(rollout.group)].append(rollout.reward)

    overall = [reward for given in rewards.values() for reward in given]
    print(f"{'task':20} graded ungraded reward")
    for name, given in [*sorted(rewards.items()), ("all", overall)]:
        graded = [reward for reward in given if reward is not None]
        score = f"{mean(graded):.2f}" if graded else "-"
        print(f"{name:20} {len(graded):6} {len(given) - len(graded):8} {score:>6}")
    return 1 if None in overall else 0


if __name__ == "__main__":
    parser = arguments(__doc__, [sys.executable, "/shell_agent.py", "{prompt}"])
    sys.exit(asyncio.run(main(parser.parse_args())))
