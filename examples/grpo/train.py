"""GRPO on a CPU: teaches SmolLM2 to answer in fewer words.

python train.py MODEL_FOLDER, where the folder has the Transformers files and an F16 model.gguf.
"""

import argparse
import random
import tempfile
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from statistics import mean, pstdev
from typing import Any

import agent
import torch
from openai import OpenAI
from sampler import Sampler
from transformers import AutoModelForCausalLM

import rollway

TOPICS = ["fruit", "animal", "colour", "city", "sport", "metal"]
TRAINED_LAYERS = 4
CLIP = 0.2


def roll_out(gw: rollway.Gateway, group: str, size: int, topic: str, seed: int) -> None:
    with gw.session(group=group, group_size=size, set={"temperature": 1.0, "seed": seed}) as s:
        answers = agent.run(OpenAI(base_url=f"{s.url}/v1", api_key=s.key), topic)
        s.finish(reward=mean(1 / len(words) if (words := text.split()) else 0 for text in answers))


def with_advantages(group: rollway.Group) -> list[tuple[rollway.Sample, float]]:
    """A rollout with no reward is left out, and does not count as a bad one."""
    scored = [(each, each.reward) for each in group if each.reward is not None]
    rewards = [reward for _, reward in scored]
    return [
        (sample, (reward - mean(rewards)) / (pstdev(rewards) + 1e-6))
        for rollout, reward in scored
        for sample in rollout.samples
        if sample.main
    ]


def ratios(model: Any, sample: rollway.Sample) -> Any:
    """For each sampled token, its probability to the trainer over that to the sampler."""
    ids = torch.from_numpy(sample.token_ids).long()
    [sampled] = torch.from_numpy(sample.loss_mask).nonzero(as_tuple=True)
    logits = model(ids[None], logits_to_keep=sampled - 1).logits[0]
    logprobs = logits.log_softmax(-1).gather(1, ids[sampled, None])[:, 0]
    return (logprobs - torch.from_numpy(sample.logprobs)[sampled]).exp()


def summary(found: list[Any]) -> str:
    each = torch.cat(found).detach()
    off = (each - 1).abs()
    return f"mean {each.mean():.4f}, off by {off.mean():.4f}, worst {each[off.argmax()]:.4f}"


def backward(model: Any, batch: list[tuple[rollway.Sample, float]]) -> list[Any]:
    """Adds up the gradient of the clipped objective, and gives the ratios."""
    tokens = sum(int(sample.loss_mask.sum()) for sample, _ in batch)
    found = []
    for sample, advantage in batch:
        found.append(ratio := ratios(model, sample))
        gain = torch.minimum(ratio * advantage, ratio.clamp(1 - CLIP, 1 + CLIP) * advantage)
        (-gain.sum() / tokens).backward()
    return found


def main(args: argparse.Namespace, scratch: Path) -> None:
    torch.set_num_threads(args.threads)
    model = AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32)
    model.requires_grad_(False)
    for layer in model.model.layers[-TRAINED_LAYERS:]:
        layer.mlp.requires_grad_(True)
    trained = {name: each for name, each in model.named_parameters() if each.requires_grad}
    optimizer = torch.optim.Adam(trained.values(), lr=args.learning_rate)
    chance = random.Random(0)

    with (
        Sampler(args.model / "model.gguf", scratch, len(model.model.layers), args.threads) as llama,
        rollway.Gateway(
            upstream=llama.url, tito=args.model, engine="llama.cpp", data=scratch
        ) as gw,
        ThreadPoolExecutor(args.group_size) as agents,
    ):
        gw.resume(weight_version=0)
        groups = gw.groups(view="samples", follow=True)
        for step in range(args.steps):
            running = [
                agents.submit(roll_out, gw, f"{step}/{topic}", args.group_size, topic, seed)
                for topic in chance.sample(TOPICS, args.groups)
                for seed in chance.sample(range(1 << 30), args.group_size)
            ]
            for rollout in running:
                rollout.result()
            pulled = list(islice(groups, args.groups))
            rewards = [each.reward for group in pulled for each in group if each.reward is not None]

            batch = [pair for group in pulled for pair in with_advantages(group)]
            versions = {span.version for sample, _ in batch for span in sample.weight_versions}
            found = backward(model, batch)
            print(f"step {step}: reward {mean(rewards):.3f}, {sum(map(len, found))} tokens")
            print(f"  sampled by weight version {', '.join(sorted(versions))}")
            print(f"  trainer/sampler before the update: {summary(found)}")
            optimizer.step()
            optimizer.zero_grad()
            with torch.no_grad():
                moved = [ratios(model, sample) for sample, _ in batch]
            print(f"  trainer/sampler after the update: {summary(moved)}", flush=True)

            gw.pause()
            llama.load({name: each.detach().numpy() for name, each in trained.items()})
            gw.resume(weight_version=step + 1)
            groups.acknowledge()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--steps", type=int, default=8)
    parser.add_argument("--groups", type=int, default=2, choices=range(1, len(TOPICS) + 1))
    parser.add_argument("--group-size", type=int, default=4)
    parser.add_argument("--learning-rate", type=float, default=1e-4)
    parser.add_argument("--threads", type=int, default=1)
    with tempfile.TemporaryDirectory() as scratch:
        main(parser.parse_args(), Path(scratch))
