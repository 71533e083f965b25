"""Reads a page of samples from Arrow IPC, a column at a time, so that no token is an object."""

import functools
import json
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime
from itertools import pairwise
from typing import Any

import pyarrow as pa

from rollway.trajectory import (
    ARRAY_TYPES,
    SAMPLE_FIELDS,
    TRAJECTORY_FIELDS,
    Sample,
    Trajectory,
    Turn,
    WeightVersion,
)

CONTENT_TYPE = "application/vnd.apache.arrow.stream"
_EPOCH = datetime.fromtimestamp(0, UTC)

Reader = Callable[[Any], Iterable[Any]]


def trajectories(body: memoryview) -> list[Trajectory]:
    read: dict[str, Reader] = {
        "meta": _documents,
        "started_at": _times,
        "ended_at": _times,
        "samples": _lists_of(Sample, SAMPLE_FIELDS, _SAMPLE_READERS),
    }
    found: list[Trajectory] = []
    for batch in pa.ipc.open_stream(body):
        *shared, samples = _columns(batch.column, [*TRAJECTORY_FIELDS, "samples"], read)
        found += map(Trajectory, *shared, ["samples"] * batch.num_rows, samples)
    return found


def _columns(column: Callable[[str], Any], names: Sequence[str], read: dict[str, Reader]) -> Any:
    return [read.get(name, _plain)(column(name)) for name in names]


def _plain(column: Any) -> Any:
    if column.null_count == len(column):
        return [None] * len(column)
    return column.to_pylist() if column.null_count else column.to_numpy(False).tolist()


def _times(column: Any) -> Iterable[Any]:
    return [_EPOCH + since for since in column.to_numpy().astype("timedelta64[us]").tolist()]


def _documents(column: Any) -> Any:
    # One parse for the column costs a fraction of one for each row.
    return json.loads(f"[{','.join(_plain(column))}]")


def _bounds(column: Any) -> Iterable[tuple[int, int]]:
    return pairwise(column.offsets.to_numpy().tolist())


def _arrays(dtype: str, column: Any) -> Iterable[Any]:
    values = column.values.to_numpy()
    # Copies: a view would be read-only, and the next page would overwrite it.
    return [values[start:end].astype(dtype) for start, end in _bounds(column)]


def _lists_of(make: Callable[..., Any], names: Sequence[str], read: dict[str, Reader]) -> Reader:
    def lists(column: Any) -> Iterable[Any]:
        items = list(map(make, *_columns(column.values.field, names, read)))
        return [items[start:end] for start, end in _bounds(column)]

    return lists


def _samplings(column: Any) -> Iterable[Any]:
    # Most turns are sampled alike.
    return map(dict, map(functools.cache(json.loads), _plain(column)))


_SAMPLE_READERS: dict[str, Reader] = {
    **{name: functools.partial(_arrays, dtype) for name, dtype in ARRAY_TYPES.items()},
    "turns": _lists_of(Turn, Turn._fields, {"sampling": _samplings}),
    "weight_versions": _lists_of(WeightVersion, WeightVersion._fields, {}),
}
