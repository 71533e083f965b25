"""Samples in the shapes that verl, slime and TRL take, as plain dicts and lists.

The response is everything from the first trained token on, and its mask is the gateway's own: a
turn that branches share is trained in one of them only.
"""

from collections.abc import Iterable
from typing import Any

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


def to_slime(trajectory: Trajectory, *, side_calls: bool = False) -> list[Json]:
    """What `Sample.from_dict` takes in slime and miles, for the samples that `to_verl` keeps."""
    shaped = []
    for sample in _trainable(trajectory, side_calls):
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


def to_trl(trajectories: Iterable[Trajectory]) -> dict[str, list[Any]]:
    """What a `rollout_func` returns. TRL hands `reward` on to the reward functions.

    TRL pairs rows with its prompts by position, so each rollout gives exactly one: its main sample
    with the most trained tokens. A rollout with no reward or no such sample is an error.
    """
    names = ("prompt_ids", "completion_ids", "env_mask", "logprobs")
    batch: dict[str, list[Any]] = {name: [] for name in [*names, "reward"]}
    for trajectory in trajectories:
        if not (samples := _trainable(trajectory, side_calls=False)):
            lack = "reward" if trajectory.reward is None else "sample"
            raise BadRequest(
                f"session {trajectory.session} ({trajectory.end_reason}) has no {lack}, and TRL "
                "needs a row for each prompt; roll that prompt out again"
            )
        longest = max(samples, key=lambda sample: int(sample.loss_mask.sum()))
        for name, value in {**_split(longest, *names), "reward": trajectory.reward}.items():
            batch[name].append(value)
    return batch


def _trainable(trajectory: Trajectory, side_calls: bool) -> list[Sample]:
    samples = [sample for sample in trajectory.samples if sample.main or side_calls]
    return [
        sample for sample in samples if trajectory.reward is not None and sample.loss_mask.any()
    ]


def _split(sample: Sample, prompt: str, response: str, mask: str, logprobs: str) -> Json:
    at = sample.prompt_length
    return {
        prompt: sample.token_ids[:at].tolist(),
        response: sample.token_ids[at:].tolist(),
        mask: sample.loss_mask[at:].tolist(),
        logprobs: sample.logprobs[at:].tolist(),
    }
