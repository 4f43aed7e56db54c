"""A tape that is ready to run, and running those of one structure as a single batch."""

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from pennylane import math
from pennylane.operation import Operator
from pennylane.typing import Result

from qdp_plugins.bridges.frameworks import Array, find_framework, find_precision, framework_of
from qdp_plugins.pennylane.translation.scan import Scan
from qdp_plugins.pennylane.translation.steps import Wires
from qdp_plugins.program import Program
from qdp_plugins.simulation import Settings, draw, simulate


class Context(NamedTuple):
    """What the device and the call say about every tape."""

    wires: Wires | None
    settings: Settings
    rng: np.random.Generator
    fill_shots: bool = False  # whether postselection keeps the number of shots


class Job(NamedTuple):
    program: Program
    values: Sequence[Array]
    num_gate_values: int  # the others are the measurements', which take no batch
    dtype: torch.dtype
    # From the core's arrays to PennyLane's results. With shots, those are each measurement's outcomes and bits, and
    # last, if postselection may have failed, which shots passed it. They have the rows first only for a batch.
    finish: Callable[[Sequence[Array]], Result]
    shots: int | None = None


def precision(operations: Sequence[Operator], scan: Scan, num_gate_values: int, context: Context) -> torch.dtype:
    """By the numbers as the user gave them, since matrices and decompositions are computed in double precision."""
    given = [value for op in operations for value in op.data] if scan.decomposes else scan.values[:num_gate_values]
    return context.settings.dtype or find_precision(given, scan.values[num_gate_values:])


def run_jobs(jobs: Sequence[Job], context: Context) -> list[Result]:
    if len(jobs) == 1:
        return [jobs[0].finish(run(jobs[0], jobs[0].values, context))]
    groups: dict[Hashable, list[int]] = {}
    for k, job in enumerate(jobs):
        measured = tuple(map(_identity, job.values[job.num_gate_values :]))
        key = (job.program, job.shots, job.dtype, count_rows(job), find_framework(job.values), measured)
        groups.setdefault(key, []).append(k)
    results: list[Result] = [None] * len(jobs)
    for members in groups.values():
        for k, arrays in zip(
            members, run_together(jobs[members[0]], [jobs[k].values for k in members], context, members)
        ):
            results[k] = jobs[k].finish(arrays)
    return results


def run(job: Job, values: Sequence[Array], context: Context) -> list[Array]:
    settings = context.settings._replace(dtype=job.dtype)
    if job.shots is None:
        return simulate(job.program, values, settings)
    samples, is_batch, kept = draw(job.program, values, job.shots, context.rng, settings, context.fill_shots)
    arrays = [array for pair in samples for array in pair] + ([] if kept is None else [kept])
    return arrays if is_batch else [array[0] for array in arrays]


def run_together(
    job: Job, variants: Sequence[Sequence[Array]], context: Context, names: Sequence[object]
) -> list[Sequence[Array]]:
    """The core's arrays for each variant of the job's values. The rows of one variant follow those of the last."""
    if len(variants) == 1 or (rows := count_rows(job)) == 0:
        return [run(job, values, context) for values in variants]
    count, merged = len(variants), list(job.values)
    for k, column in zip(range(job.num_gate_values), zip(*variants)):
        merged[k] = _merged(column, job.program.inputs[k].rank, rows)
    if count_rows(job._replace(values=merged)) is None:  # the variants are all the same, but each needs its own draws
        return [run(job, values, context) for values in variants]

    def name_row(row: int) -> str:
        return f"{row % (rows or 1)} of circuit {names[row // (rows or 1)]}"

    arrays = run(job, merged, context._replace(settings=context.settings._replace(name_row=name_row)))
    if rows is not None:
        arrays = [array.reshape(count, rows, *array.shape[1:]) for array in arrays]
    return list(zip(*map(unstacked, arrays))) or [()] * count


def count_rows(job: Job) -> int | None:
    pairs = zip(job.program.inputs, job.values)
    return next((value.shape[0] for each, value in pairs if getattr(value, "ndim", 0) > each.rank), None)


def unstacked(array: Array, axis: int = 0) -> Sequence[Array]:
    """The parts along the first axis, or the last of two. Unlike `unbind`'s, torch's allow `result += bias`."""
    array = array.T if axis and array.ndim > 1 else array
    if isinstance(array, torch.Tensor):  # one copy, and so one launch, for all of them
        if array.ndim == 2:
            return array.flatten().unsafe_chunk(array.shape[0])
        return [part.squeeze(0) for part in array.contiguous().unsafe_chunk(array.shape[0])]
    return list(np.ascontiguousarray(array) if isinstance(array, np.ndarray) else array)


def _merged(column: Sequence[Array], rank: int, rows: int | None) -> Array:
    """One input's values. It stays shared if they are all the same and none is a batch."""
    first, is_plain = column[0], find_framework(column) == "numpy"
    ranks = {getattr(value, "ndim", 0) for value in column}
    if ranks == {rank} and all(value is first for value in column):
        return first
    if len(ranks) > 1:
        column = [math.broadcast_to(value, (rows, *np.shape(value)[np.ndim(value) - rank :])) for value in column]
    stacked = np.array(column) if is_plain else math.stack(column)
    if rows is None or ranks == {rank}:
        if is_plain and (stacked == stacked[0]).all():
            return first
        return stacked if rows is None else stacked[np.arange(len(column)).repeat(rows)]
    return stacked.reshape(-1, *stacked.shape[2:])


def _identity(value: Array) -> Hashable:
    return (np.asarray(value).dtype, np.asarray(value).tobytes()) if framework_of(value) == "numpy" else id(value)
