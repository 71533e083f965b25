"""Samples in the shapes that verl, slime and TRL take, as plain dicts and lists.

The response is everything from the first trained token on, and its mask is the gateway's own: a
turn that branches share is trained in one of them only.
"""

from collections.abc import Iterable
from typing import Any, Literal

from rollway.errors import BadRequest
from rollway.link import Json
from rollway.trajectory import Sample, Trajectory


def to_verl(trajectory: Trajectory, *, side_calls: bool = False) -> list[Json]:
    """The arguments of an `AgentLoopOutput` for each main sample, all with the rollout's reward.

    A rollout with no reward gives none. `side_calls` keeps the samples that are not main too.
    """
    return [
        {
            **_split(sample, "prompt_ids", "response_ids", "response_mask", "response_logprobs"),
            "reward_score": trajectory.reward,
            # verl counts each reply, and what came before it.
            "num_turns": 2 * len(sample.turns),
            "metrics": {},
        }
        for sample in _trainable(trajectory, side_calls)
    ]


def to_slime(
    trajectory: Trajectory,
    *,
    branches: Literal["one", "longest", "all"] = "one",
    side_calls: bool = False,
) -> list[Json]:
    """What `Sample.from_dict` takes in slime and miles: one row, chosen as by `to_trl`.

    They find a prompt's rewards by position, and with a row more or less compare across prompts.
    `branches="all"` keeps what `to_verl` does, for a `--custom-reward-post-process-path`.
    """
    kept = _trainable(trajectory, side_calls)
    shaped = []
    for sample in kept if branches == "all" else [_one(trajectory, kept, branches)]:
        parts = _split(sample, "prompt", "response", "loss_mask", "rollout_log_probs")
        prompt, response = parts.pop("prompt"), parts.pop("response")
        shaped.append(
            {
                "tokens": prompt + response,
                "response_length": len(response),
                **parts,
                "reward": trajectory.reward,
                "weight_versions": [span.version for span in sample.weight_versions],
                "status": "truncated" if sample.truncated else "completed",
                "session_id": trajectory.session,
            }
        )
    return shaped


def to_trl(
    trajectories: Iterable[Trajectory], *, branches: Literal["one", "longest"] = "one"
) -> dict[str, list[Any]]:
    """What a `rollout_func` returns. TRL hands `reward` on to the reward functions.

    TRL pairs rows with its prompts by position, so each rollout gives exactly one: its main sample.
    A rollout with none, or with no reward, is an error. So is one with several, unless
    `branches="longest"` says to keep the one with the most trained tokens and drop the rest.
    """
    names = ("prompt_ids", "completion_ids", "env_mask", "logprobs")
    batch: dict[str, list[Any]] = {name: [] for name in [*names, "reward"]}
    for trajectory in trajectories:
        sample = _one(trajectory, _trainable(trajectory, side_calls=False), branches)
        for name, value in {**_split(sample, *names), "reward": trajectory.reward}.items():
            batch[name].append(value)
    return batch


def _trainable(trajectory: Trajectory, side_calls: bool) -> list[Sample]:
    samples = [sample for sample in trajectory.samples if sample.main or side_calls]
    return [
        sample for sample in samples if trajectory.reward is not None and sample.loss_mask.any()
    ]


def _one(trajectory: Trajectory, samples: list[Sample], branches: str) -> Sample:
    if branches not in ("one", "longest"):
        raise BadRequest(f'this conversion has no `branches={branches!r}`; there is "longest"')
    if not samples:
        lack = "reward" if trajectory.reward is None else "sample"
        fix = "roll that prompt out again"
        if trajectory.failed_calls:
            fix = "a call failed, and its `calls` view says why"
        raise BadRequest(
            f"session {trajectory.session} ({trajectory.end_reason}) has no {lack}, and this "
            f"trainer needs a row for each rollout; {fix}"
        )
    if len(samples) > 1 and branches == "one":
        raise BadRequest(
            f"session {trajectory.session} has {len(samples)} samples ({samples[1].fork_reason}), "
            'and this trainer takes one for each rollout; `branches="longest"` drops the others'
        )
    return max(samples, key=lambda sample: int(sample.loss_mask.sum()))


def _split(sample: Sample, prompt: str, response: str, mask: str, logprobs: str) -> Json:
    at = sample.prompt_length
    return {
        prompt: sample.token_ids[:at].tolist(),
        response: sample.token_ids[at:].tolist(),
        mask: sample.loss_mask[at:].tolist(),
        logprobs: sample.logprobs[at:].tolist(),
    }
