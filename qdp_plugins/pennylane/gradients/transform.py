"""PennyLane's gradient transforms, made fit for batches and for special values."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pennylane as qml
from pennylane import math
from pennylane.exceptions import DeviceError
from pennylane.measurements import MeasurementProcess, VarianceMP
from pennylane.operation import Channel, Operator
from pennylane.ops import Adjoint, Conditional, Controlled, Exp, Pow, Prod
from pennylane.queuing import AnnotatedQueue
from pennylane.tape import QuantumScript
from pennylane.transforms.core import BoundTransform, Transform

from qdp_plugins.bridges.frameworks import framework_of
from qdp_plugins.pennylane.translation.decompositions import PREPARATIONS, parts_of
from qdp_plugins.pennylane.translation.matrices import (
    alike,
    dagger,
    is_differentiated,
    is_followed,
    is_stock,
    matrix_of,
)
from qdp_plugins.pennylane.translation.paulis import pauli_terms
from qdp_plugins.pennylane.translation.templates import NAMED

Batch = tuple[Sequence[QuantumScript], Callable[[Any], Any]]  # tapes, and what combines their results
MOST_SQUARED_WIRES = 10  # of an observable that becomes a matrix
# PennyLane's decompositions of these have no derivative at special values, or it does not see their batch.
TAKEN_APART = (Pow, Exp, Prod, qml.FABLE, qml.StronglyEntanglingLayers, qml.BasicEntanglerLayers)


def taken_apart(
    operations: Iterable[Operator],
    is_whole: Callable[[Operator], bool],
    mend: Callable[[Operator], Iterable[Operator]] = lambda op: [op],
) -> Iterator[Operator]:
    """Decomposes the trainable operations that are not to stay whole, as far as they have parts, and mends the rest."""
    for op in operations:
        if type(op) in NAMED or isinstance(op, Channel | qml.QubitDensityMatrix) or not is_followed(*op.data):
            yield op
        elif isinstance(op, Conditional) or is_stock(op, Adjoint) or is_stock(op, Controlled):
            parts = list(taken_apart([op.base], is_whole, mend))
            yield from [op] if len(parts) == 1 and parts[0] is op.base else _wrapped_like(op, parts)
        elif is_whole(op) or (found := parts_of(op)) is None:
            yield from mend(op)
        else:
            yield from taken_apart(found, is_whole, mend)


def _off_special_values(op: Operator) -> list[Operator]:
    """PennyLane will compute angles from the operation's array, and at special values those have no derivative."""
    if not is_differentiated(*op.data):
        return [op]
    is_matrix = type(op) is qml.QubitUnitary
    if is_matrix and (len(op.wires) == 1 or framework_of(op.data[0]) == "jax"):
        # A gate that is always at one ordinary value, and a constant one that makes up the difference.
        noise = np.random.default_rng(0).normal(size=(2, *op.data[0].shape[-2:]))
        matrix, ordinary = alike(op.data[0], np.linalg.qr(noise[0] + 1j * noise[1]).Q)
        rest = math.matmul(math.detach(matrix), dagger(ordinary))
        trainable = qml.QubitUnitary(math.matmul(dagger(rest), matrix), op.wires)
        return [*(trainable.decomposition() if len(op.wires) == 1 else [trainable]), qml.QubitUnitary(rest, op.wires)]
    is_known_state = isinstance(op, (qml.StatePrep, *PREPARATIONS)) and not math.is_abstract(op.data[0])
    if is_matrix or type(op) is qml.BasisRotation or (is_known_state and math.any(op.parameters[0] == 0)):
        raise DeviceError(
            f"PennyLane's gradient transforms lose the derivative of this {op.name}"
            f"{', which has an amplitude of 0' * is_known_state}. Use diff_method='best': without shots, or in torch "
            "or autograd with no gradient_kwargs and no Tracker."
        )
    return [op]


def _wrapped_like(op: Operator, parts: Sequence[Operator]) -> Iterable[Operator]:
    if isinstance(op, Adjoint):
        return map(Adjoint, reversed(parts))
    if isinstance(op, Conditional):
        return (Conditional(op.meas_val, part) for part in parts)
    return (qml.ctrl(part, op.control_wires, op.control_values) for part in parts)


class _ShiftableConditional(Conditional):
    """PennyLane's own is left to finite differences, although the rule of its gate holds."""

    @property
    def grad_method(self) -> str | None:
        return self.base.grad_method

    @property
    def parameter_frequencies(self) -> list[tuple[float, ...]]:
        return self.base.parameter_frequencies


def _shift(tape: QuantumScript, **options: Any) -> Batch:
    """Refuses what would come out wrong: finite differences of shot noise, and shifts of a postselected ratio."""
    selecting = [
        k
        for k, op in enumerate(tape.operations)
        if isinstance(op, qml.Projector) or getattr(op, "postselect", None) is not None
    ]
    if selecting and any(tape.par_info[k]["op_idx"] < selecting[-1] for k in tape.trainable_params):
        raise DeviceError(
            "No shift rule holds for a gate before a postselection. Use diff_method='best' without shots."
        )
    with AnnotatedQueue():
        operations = [
            _ShiftableConditional(op.meas_val, op.base) if type(op) is Conditional else op for op in tape.operations
        ]
        measurements = [_shiftable(measurement, tape) for measurement in tape.measurements]
    tape = tape.copy(operations=operations, measurements=measurements, trainable_params=tape.trainable_params)
    return qml.gradients.param_shift.tape_transform(tape, **{"fallback_fn": None} | options if tape.shots else options)


def _shiftable(measurement: MeasurementProcess, tape: QuantumScript) -> MeasurementProcess:
    """PennyLane takes the square of an observable for a constant, unless it is given as a `Hermitian`."""
    obs = measurement.obs
    if not isinstance(measurement, VarianceMP) or isinstance(obs, qml.Hermitian | qml.Projector):
        return measurement
    if obs is None:
        raise DeviceError("PennyLane has no shift rule for this variance. Measure expval(m * m) and expval(m).")
    has_weights = any(tape.par_info[k]["op_idx"] >= len(tape.operations) for k in tape.trainable_params)
    if not has_weights and len(pauli_terms(obs) or ()) == 1:
        return measurement
    if has_weights or len(obs.wires) > MOST_SQUARED_WIRES:
        raise DeviceError(
            f"PennyLane's shift rule for the variance of a {obs.name} needs constant observables on at most "
            f"{MOST_SQUARED_WIRES} wires. Measure expval(A @ A) and expval(A), or use diff_method='best' without shots."
        )
    return qml.var(qml.Hermitian(matrix_of(obs), obs.wires))


def _mended(method: Transform, tape_transform: Callable[..., Batch] | None = None) -> Transform:
    def expand(tape: QuantumScript, **options: Any) -> Batch:
        """A trainable batch becomes a tape for each row. The device runs them, and their shifts, as one batch again."""
        with AnnotatedQueue():  # keeps the operators that are made here out of any circuit being recorded
            parts = taken_apart(tape.operations, lambda op: not isinstance(op, TAKEN_APART), _off_special_values)
            operations = list(parts)
        is_batch = any(is_followed(*op.data) and op.batch_size is not None for op in operations)
        if not is_batch and list(map(id, operations)) == list(map(id, tape.operations)):
            return method.expand_transform(tape, **options)  # which keeps its `trainable_params`
        steps = [BoundTransform(qml.transforms.broadcast_expand)] * is_batch
        steps.append(BoundTransform(qml.transform(method.expand_transform), kwargs=options))
        tapes, finish = qml.CompilePipeline(steps)([tape.copy(operations=operations)])
        for each in tapes:
            each.trainable_params = math.get_trainable_indices(each.get_parameters(trainable_only=False))
        return tapes, lambda results: finish(results)[0]

    return qml.transform(tape_transform or method.tape_transform, expand_transform=expand)


MENDED = {
    qml.gradients.param_shift: _mended(qml.gradients.param_shift, _shift),
    **{
        each: _mended(each)
        for each in (qml.gradients.finite_diff, qml.gradients.spsa_grad, qml.gradients.hadamard_grad)
    },
}
