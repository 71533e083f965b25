"""Collects token-exact groups from Codex, and prints each as a JSON line of verl's rows.

python collect.py --upstream http://127.0.0.1:8000 --model Qwen/Qwen3-8B \\
    --tito Qwen/Qwen3-8B --engine vllm --attempts 8 > groups.jsonl
"""

import argparse
import asyncio
import json
import sys

from rollouts import arguments, gateway_words, roll_out

import rollway

# It is in our sandbox, so it needs none of its own.
CODEX = ["codex", "exec", "--skip-git-repo-check", "--dangerously-bypass-approvals-and-sandbox"]


async def main(args: argparse.Namespace) -> int:
    status = 0
    async with rollway.AsyncGateway(args=gateway_words(args)) as gw:
        await roll_out(gw, args)
        async for group in gw.groups(view="samples"):
            # Or `to_slime(rollout)`, or `to_trl(group.scored)`.
            rows = [rollway.to_verl(rollout) for rollout in group]
            if all(rows):
                print(json.dumps({"group": group.name, "rollouts": rows}))
            else:
                print(f"{group.name} is left out: it lacks a reward or a sample", file=sys.stderr)
                status = 1
    return status


if __name__ == "__main__":
    parser = arguments(__doc__, [*CODEX, "{prompt}"])
    args = parser.parse_args()
    if not (args.tito or args.config):
        parser.error("token ids need --tito and --engine, or a --config with a tito sidecar")
    sys.exit(asyncio.run(main(args)))
