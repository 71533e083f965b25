"""Tokens a second from /trace into NumPy, as Arrow and as JSON, with everything on one core."""

import json
import os
import random
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median
from typing import Any
from urllib.request import ProxyHandler, Request, build_opener

import rollway
from harness.tools import SMOLLM2
from rig.place import fresh_shell
from rig.usage import cpu_seconds

# Rollouts, their turns, and the words of each turn's question. A reply has 200 words.
WORKLOADS = {"long": (100, 30, 800), "medium": (500, 4, 800), "short": (2000, 1, 100)}
WORDS = "the a of to file test run error line value call return list class fix new old".split()  # noqa: SIM905
ROUNDS = 5

chance = random.Random(0)
opener = build_opener(ProxyHandler({}))


def text(words: int) -> str:
    return " ".join(chance.choices(WORDS, k=words))


def ask(url: str, key: str, body: object = None) -> Any:
    content = None if body is None else json.dumps(body).encode()
    with opener.open(Request(url, content, {"authorization": f"Bearer {key}"})) as reply:
        return json.load(reply)


def config(tokenizer: Path) -> str:
    folder, replies = json.dumps(str(tokenizer)), json.dumps([text(200) for _ in range(30)])
    return f"""
        [sidecar]
        tito = {{ kind = "tito", tokenizer = {folder}, engine = "vllm", next = "engine" }}
        engine = {{ kind = "mock", tokens = {{ tokenizer = {folder}, replies = {replies} }} }}
    """


def fill(gw: rollway.Gateway, queue: str, rollouts: int, turns: int, words: int) -> None:
    for _ in range(rollouts):
        with gw.session(queue=queue) as s:
            messages: list[object] = []
            for _ in range(turns):
                messages.append({"role": "user", "content": text(words)})
                request = {"model": "policy", "messages": messages}
                reply = ask(f"{s.url}/v1/chat/completions", s.key, request)
                messages.append(reply["choices"][0]["message"])
            s.finish(1)


def as_arrow(gw: rollway.Gateway, queue: str) -> Iterator[rollway.Trajectory]:
    return gw.trace(view="samples", queue=queue)


def as_json(gw: rollway.Gateway, queue: str) -> Iterator[rollway.Trajectory]:
    url, after = f"{gw.url}/trace?view=samples&limit=256&queue={queue}", ""
    while (page := ask(f"{url}&after={after}", gw.token))["trajectories"]:
        yield from (rollway.Trajectory.from_json(each, "samples") for each in page["trajectories"])
        after = page["next"]


def clocks(gw: rollway.Gateway) -> tuple[float, float, float]:
    """Wall time, and the CPU time of this process and of the gateway."""
    return time.monotonic(), time.process_time(), cpu_seconds([gw.pid])


Pull = Callable[[rollway.Gateway, str], Iterator[rollway.Trajectory]]


def measure(gw: rollway.Gateway, queue: str, pull: Pull) -> tuple[int, int]:
    """Prints a row of the table, and gives the count and the sum of the ids."""
    ids = [sample.token_ids for each in pull(gw, queue) for sample in each.samples]
    tokens, rounds = sum(map(len, ids)), []
    for _ in range(ROUNDS):
        before = clocks(gw)
        pulled = sum(len(sample.token_ids) for each in pull(gw, queue) for sample in each.samples)
        rounds.append([end - start for start, end in zip(before, clocks(gw), strict=True)])
        assert pulled == tokens
    wall, client, gateway = map(median, zip(*rounds, strict=True))
    cells = [queue, tokens // len(ids), pull.__name__.removeprefix("as_")]
    cells += [f"{tokens / seconds / 1e6:.1f}" for seconds in [wall, client + gateway]]
    print("|", " | ".join(map(str, cells)), f"| {gateway / (client + gateway):.0%} |", flush=True)
    return tokens, sum(int(each.sum()) for each in ids)


def main(tokenizer: Path, scratch: Path) -> None:
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    (scratch / "gateway.toml").write_text(config(tokenizer))
    print("| Samples | Tokens each | Format | M tokens/s | By CPU time | Gateway's share |")
    print("|---|---|---|---|---|---|")
    with rollway.Gateway(config=scratch / "gateway.toml", data=scratch) as gw:
        for queue, shape in WORKLOADS.items():
            fill(gw, queue, *shape)
            assert measure(gw, queue, as_arrow) == measure(gw, queue, as_json)


if __name__ == "__main__":
    with fresh_shell() as shell:
        main(SMOLLM2, shell.folder)
