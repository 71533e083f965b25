"""A rollout as a trainer gets it."""

from dataclasses import dataclass, field, fields
from datetime import datetime
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from rollway.link import Json

View = Literal["conversations", "calls", "samples", "atif"]
State = Literal["open", "finished", "aborted", "expired"]

ARRAY_TYPES = {"token_ids": "int32", "loss_mask": "uint8", "logprobs": "float32"}


class Turn(NamedTuple):
    """A reply that a sample trains: `token_ids[start:end]`."""

    request_id: str
    start: int
    end: int
    finish: str
    sampling: Json


class WeightVersion(NamedTuple):
    start: int
    end: int
    version: str


@dataclass(slots=True, eq=False)
class Sample:
    """One branch of a rollout. The three arrays have one length, and are the caller's to change."""

    token_ids: NDArray[np.int32]
    loss_mask: NDArray[np.uint8]
    logprobs: NDArray[np.float32]
    prompt_length: int
    turns: list[Turn]
    main: bool
    parent: int | None
    fork_reason: str | None
    weight_versions: list[WeightVersion]
    truncated: bool
    logprob_kind: str
    tokenizer_sha256: str
    template_sha256: str

    @classmethod
    def from_json(cls, sample: Json) -> Self:
        typed: Json = {
            **{name: np.array(sample[name], dtype) for name, dtype in ARRAY_TYPES.items()},
            "turns": [Turn(*map(turn.get, Turn._fields)) for turn in sample["turns"]],
            "weight_versions": [
                WeightVersion(*map(span.get, WeightVersion._fields))
                for span in sample["weight_versions"]
            ],
        }
        return cls(*map((sample | typed).__getitem__, SAMPLE_FIELDS))


@dataclass(slots=True, eq=False)
class Trajectory:
    """`reward` is None unless the session was finished with one. None is not 0."""

    session: str
    queue: str
    group: str | None
    group_size: int | None
    meta: Any
    state: State
    end_reason: str | None
    agent_exit: int | None
    failed_calls: int
    reward: float | None
    started_at: datetime
    ended_at: datetime | None
    view: View
    _content: Any = field(repr=False)
    # Calls that `conversations` or `atif` could not read, each with its problem.
    unread_calls: list[Json] = field(default_factory=list)

    @property
    def samples(self) -> list[Sample]:
        return list(self._in("samples"))

    @property
    def conversations(self) -> list[Json]:
        return list(self._in("conversations"))

    @property
    def calls(self) -> list[Json]:
        return list(self._in("calls"))

    @property
    def atif(self) -> Json:
        return dict(self._in("atif"))

    @classmethod
    def from_json(cls, document: Json, view: View) -> Self:
        """Reads an answer of `/trace/{id}`, or a line that `rollway trace` wrote."""
        times = {
            name: document[name] and datetime.fromisoformat(document[name])
            for name in ["started_at", "ended_at"]
        }
        content = document[view]
        if view == "samples":
            content = [Sample.from_json(sample) for sample in content]
        values: list[Any] = [*map((document | times).__getitem__, TRAJECTORY_FIELDS), view, content]
        return cls(*values + [document.get("unread_calls", [])])

    def _in(self, view: View) -> Any:
        if view != self.view:
            raise AttributeError(f'this trajectory holds {self.view}; pull it with view="{view}"')
        return self._content


SAMPLE_FIELDS = [each.name for each in fields(Sample)]
# Those that every view has.
TRAJECTORY_FIELDS = [each.name for each in fields(Trajectory)][:-3]
