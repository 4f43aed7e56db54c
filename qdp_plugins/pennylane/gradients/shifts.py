"""Parameter shift for torch and autograd, with or without shots. All the shifted circuits are rows of one batch."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pennylane as qml
import torch
from pennylane.measurements import ExpectationMP, MeasurementProcess, ProbabilityMP
from pennylane.queuing import AnnotatedQueue
from pennylane.tape import QuantumScript
from pennylane.typing import Result
from torch import Tensor

from qdp_plugins.backends.constants import constant
from qdp_plugins.bridges import autograd
from qdp_plugins.bridges.frameworks import Array, find_framework
from qdp_plugins.caches import plan_cache
from qdp_plugins.pennylane.exact import exact_job
from qdp_plugins.pennylane.gradients.transform import taken_apart
from qdp_plugins.pennylane.jobs import Context, Job, count_rows, run, run_jobs
from qdp_plugins.pennylane.sampled import STATISTICS, sampled_job
from qdp_plugins.pennylane.translation.matrices import is_differentiated
from qdp_plugins.pennylane.translation.templates import TEMPLATES
from qdp_plugins.program import Program
from qdp_plugins.program.operations import Apply, Controlled, Measure, PauliRotation, Postselect
from qdp_plugins.program.traversal import Part, walk
from qdp_plugins.runtime.arrays import as_tensor
from qdp_plugins.runtime.transforms import no_forward_mode

ENTRIES_AT_ONCE = 1 << 22  # of the shifted circuits' angles, draws and results
LINEAR = TEMPLATES.keys() - {qml.IQPEmbedding, qml.QAOAEmbedding}  # the templates that use each angle once, as it is
# Pairs of a shift and its weight. The second rule is for gates whose generator has three eigenvalues.
TWO_TERMS = [(math.pi / 2, 0.5), (-math.pi / 2, -0.5)]
FOUR_TERMS = [(sign * k * math.pi / 2, sign * (2 - k + 0.5**0.5) / 4) for k in (1, 3) for sign in (1, -1)]
THREE_EIGENVALUES = {"crx", "cry", "crz", "crot", "ising_xy", "excitation"}


def has_gradient(tape: QuantumScript) -> bool:
    """Whether its results are numbers that torch or autograd is following."""
    is_statistic = all(type(measurement) in STATISTICS for measurement in tape.measurements)
    return is_statistic and is_differentiated(*tape.get_parameters(trainable_only=False))


def shifted_results(tape: QuantumScript, context: Context) -> Result:
    """Where no shift rule holds, as for a matrix or a variance, the gradient is the exact one."""
    with AnnotatedQueue():  # keeps the operators that are made here out of any circuit being recorded
        operations = list(taken_apart(tape.operations, lambda op: type(op) in LINEAR))
        job = (sampled_job if tape.shots else exact_job)(tape.copy(operations=operations), context)
        followed = [k for k, value in enumerate(job.values) if is_differentiated(value)]
        are_angles = all(job.program.inputs[k].kind == "angles" and k < job.num_gate_values for k in followed)
        if followed and are_angles and all(map(_is_linear, tape.measurements)) and not _postselects(job.program):
            return _by_shifts(job, followed, context, tape)
        exact = exact_job(tape, context)
    (results,) = run_jobs([exact], context)
    if not tape.shots:
        return results
    drawn = _leaves(job.finish(run(job, [qml.math.detach(value) for value in job.values], context)))
    exacts = _leaves(results) * tape.shots.num_copies
    return _nested([(e - qml.math.detach(e)) + qml.math.convert_like(d, e) for d, e in zip(drawn, exacts)], tape)


def _is_linear(measurement: MeasurementProcess) -> bool:
    """In the density matrix, with constant weights."""
    weights = () if measurement.obs is None else measurement.obs.data
    return type(measurement) in (ExpectationMP, ProbabilityMP) and not is_differentiated(*weights)


def _by_shifts(job: Job, followed: Sequence[int], context: Context, tape: QuantumScript) -> Result:
    arrays, places = [job.values[k] for k in followed], set(followed)
    held = [None if k in places else _copied(value) for k, value in enumerate(job.values)]

    def function(*tensors: Tensor) -> Sequence[Tensor]:
        return _Shifted.apply(job._replace(values=held), followed, context, *tensors)

    return _nested(function(*arrays) if find_framework(arrays) == "torch" else autograd.call(function, arrays), tape)


class _Shifted(torch.autograd.Function):
    """The backward pass calls it again, so derivatives of any order are by shifts."""

    jvp = staticmethod(no_forward_mode)  # type: ignore[assignment]

    @staticmethod
    def forward(job: Job, followed: Sequence[int], context: Context, *tensors: Tensor) -> tuple[Tensor, ...]:
        values = _with(job.values, followed, tensors)
        return tuple([as_tensor(leaf).clone() for leaf in _leaves(job.finish(run(job, values, context)))])

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Sequence[Tensor]) -> None:
        ctx.job, ctx.followed, ctx.context, *tensors = inputs
        ctx.save_for_backward(*tensors)

    @staticmethod
    def backward(ctx: Any, *seeds: Tensor) -> tuple[Tensor | None, ...]:
        job, followed, tensors = ctx.job, ctx.followed, ctx.saved_tensors
        inputs = [job.program.inputs[k] for k in followed]
        if (rows := count_rows(job._replace(values=_with(job.values, followed, tensors)))) == 0:
            return None, None, None, *map(torch.zeros_like, tensors)
        rows = rows or 1
        columns = [column for each in inputs for column in each.columns]
        widths = [len(each.columns) for each in inputs]
        flat = [tensor.reshape(-1 if width else 1, width).expand(rows, width) for tensor, width in zip(tensors, widths)]
        angles = torch.cat([part.to(seeds[0].device, torch.float64) for part in flat], 1)  # [rows, columns]

        places, shifts, weights = _rules(job.program, tuple(columns))
        size = rows * (len(columns) + (job.shots or 0) + sum(seed.numel() for seed in seeds) // rows)
        gradient, step = torch.zeros_like(angles), max(1, ENTRIES_AT_ONCE // size)
        for start in range(0, len(places), step):
            place, shift, weight = (
                constant(part[start : start + step], None, angles.device) for part in (places, shifts, weights)
            )
            count = len(place)
            moved = angles + (torch.nn.functional.one_hot(place, len(columns)) * shift[:, None])[:, None]
            parts = moved.flatten(0, 1).split(widths, 1)
            batches = [
                part.reshape(count * rows, *t.shape[t.ndim - each.rank :])
                for part, t, each in zip(parts, tensors, inputs)
            ]
            results = _Shifted.apply(_repeated(job, count), followed, ctx.context, *batches)
            slopes = sum((r.reshape(count, rows, -1) * s.reshape(rows, -1)).sum(2) for r, s in zip(results, seeds))
            gradient = gradient.index_add(1, place, (weight[:, None] * slopes).T)

        gradients = [
            (part if tensor.ndim > each.rank else part.sum(0)).reshape(tensor.shape).to(tensor)
            for part, tensor, each in zip(gradient.split(widths, 1), tensors, inputs)
        ]
        return None, None, None, *gradients


@plan_cache
def _rules(program: Program, columns: tuple[int, ...]) -> tuple[np.ndarray, ...]:
    """For each shifted circuit: which of the columns it shifts, by how much, and the weight of its results."""
    wide = set(_columns_with_four_terms(program.operations))
    terms = [(k, *term) for k, column in enumerate(columns) for term in (FOUR_TERMS if column in wide else TWO_TERMS)]
    return tuple(map(np.array, zip(*terms))) or (np.empty(0),) * 3


def _columns_with_four_terms(operations: Iterable[Part]) -> Iterator[int]:
    for operation in walk(operations):
        is_listed = isinstance(operation, Apply) and operation.gate in THREE_EIGENVALUES
        for gate in walk([operation]) if is_listed or isinstance(operation, Controlled) else ():
            angles = [gate.angle] if isinstance(gate, PauliRotation) else getattr(gate, "angles", ())
            yield from (slot.column for angle in angles for slot in angle.slots)


@plan_cache
def _postselects(program: Program) -> bool:
    """A result is then a ratio, for which no shift rule holds."""
    parts = walk(program.operations)
    return any(isinstance(op, Postselect) or (isinstance(op, Measure) and op.postselect is not None) for op in parts)


def _copied(value: Array) -> Array:
    """The caller may refill a constant before the backward pass reads it."""
    return value.detach().clone() if isinstance(value, Tensor) else np.array(qml.math.detach(value))


def _with(values: Sequence[Array], places: Sequence[int], tensors: Sequence[Tensor]) -> list[Array]:
    given = dict(zip(places, tensors))
    return [given.get(k, value) for k, value in enumerate(values)]


def _repeated(job: Job, count: int) -> Job:
    """The job with each batch among its constants repeated."""
    pairs = zip(job.program.inputs, job.values)
    values = [torch.cat([as_tensor(v)] * count) if getattr(v, "ndim", 0) > each.rank else v for each, v in pairs]
    return job._replace(values=values)


def _leaves(result: Result) -> list[Array]:
    return [leaf for part in result for leaf in _leaves(part)] if isinstance(result, tuple) else [result]


def _nested(leaves: Sequence[Array], tape: QuantumScript) -> Result:
    count = len(tape.measurements)
    nested = [leaves[k] if count == 1 else tuple(leaves[k : k + count]) for k in range(0, len(leaves), count)]
    return tuple(nested) if tape.shots.has_partitioned_shots else nested[0]
