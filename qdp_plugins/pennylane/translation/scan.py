"""Splits operations into their structure, which keys the program, and their numbers. This runs on every call."""

from collections.abc import Hashable, Iterable
from typing import Literal

import autograd.numpy as anp
import numpy as np
import pennylane as qml
from pennylane.allocation import Allocate, Deallocate
from pennylane.exceptions import DeviceError
from pennylane.operation import Operator
from pennylane.ops import Adjoint, Conditional, Controlled, MeasurementValue, MidMeasure

from qdp_plugins.bridges.frameworks import Array
from qdp_plugins.encodings import Encoding
from qdp_plugins.layers import Angle, Load
from qdp_plugins.pennylane.embedding import QdpEmbedding
from qdp_plugins.pennylane.translation.ansatzes import ANSATZES
from qdp_plugins.pennylane.translation.channels import as_constant, kraus_operators
from qdp_plugins.pennylane.translation.decompositions import parts_of
from qdp_plugins.pennylane.translation.matrices import is_stock, matrix_of
from qdp_plugins.pennylane.translation.steps import Call, Nested, Parameter, Step, wires_of
from qdp_plugins.pennylane.translation.templates import NAMED, TEMPLATES
from qdp_plugins.program import operations as core
from qdp_plugins.program.inputs import Kind
from qdp_plugins.program.matrices import MatrixGate, classify

IGNORED = {qml.Barrier, qml.WireCut, qml.Snapshot, Allocate, Deallocate}
LOADS = {
    **dict.fromkeys([qml.StatePrep, qml.AmplitudeEmbedding], "as-is"),
    # The angles of their circuits do not depend on the norm.
    **dict.fromkeys([qml.MottonenStatePreparation, qml.MultiplexerStatePreparation], "normalise"),
}
ALWAYS_UNITARY = (qml.SpecialUnitary, qml.PCPhase)
MOST_OUTCOME_BITS = 20  # in one function of mid-circuit measurements, which is tabulated


class Scan:
    """With `reads_matrices` off, the structure does not depend on whether a matrix happens to be unitary."""

    def __init__(self, operations: Iterable[Operator] = (), reads_matrices: bool = True) -> None:
        self.values: list[Array] = []  # one for each of the program's inputs, as the user gave it
        self.bits: dict[Hashable, int] = {}  # of the mid-circuit measurements
        self.is_noisy = self.decomposes = False
        self._reads_matrices = reads_matrices
        self._channels: dict[Hashable, tuple[Operator, Parameter]] = {}  # each is kept, so that its ids stay its own
        self._touched: set[Hashable] = set()  # by the first `_looked_at` steps
        self._looked_at = 0
        self.steps: list[Step] = []
        self.add(operations, self.steps)

    def add(self, operations: Iterable[Operator], steps: list[Step]) -> list[Step]:
        values = self.values
        for op in operations:
            if name := NAMED.get(type(op)):
                steps.append((name, op.wires.labels))
                values += op.data
            elif type(op) not in IGNORED:
                self._add_other(op, steps)
        return steps

    def parameter(
        self,
        value: Array,
        kind: Kind | Literal["features"],
        rank: int,
        encoding: Encoding | None = None,
        name: str = "",
    ) -> Parameter:
        if type(value) is np.ndarray and value.dtype.hasobject:  # PennyLane's form of a list of autograd's numbers
            value = anp.array(value.tolist())
        elif hasattr(value, "toarray"):
            value = value.toarray()[0] if rank == 1 and value.shape[0] == 1 else value.toarray()
        self.values.append(value)
        return Parameter(len(self.values) - 1, kind, tuple(value.shape[-rank:]) if rank else (), encoding, name)

    def bits_of(self, outcome: MeasurementValue | list[MeasurementValue]) -> tuple[int, ...]:
        if isinstance(outcome, list):
            return tuple([bit for each in outcome for bit in self.bits_of(each)])
        try:
            return tuple([self.bits[op.meas_uid, op.wires.labels] for op in outcome.measurements])
        except KeyError:
            raise ValueError("The circuit uses the outcome of a measurement that it has not made by then.") from None

    def _add_other(self, op: Operator, steps: list[Step]) -> None:
        wires, template = op.wires.labels, TEMPLATES.get(type(op)) or ANSATZES.get(type(op))
        if template and (settings := template.settings(op)) is not None:
            data = template.data(op) if template.data else op.data
            self.decomposes |= template.data is not None
            parameters = [self.parameter(value, "angles", rank) for value, rank in zip(data, template.ranks)]
            steps.append(Call(template.build, wires, tuple(parameters), settings))
        elif isinstance(op, QdpEmbedding) and not op.encoding.loads_data:
            features = self.parameter(op.data[0], "features", 1, op.encoding)
            steps.append(Call(_encode, wires, (features,), (op.encoding,)))
        elif _is_load(op) and self._is_fresh(op, steps):
            steps.append(self._load(op))
        elif is_stock(op, Controlled) or is_stock(op, Adjoint) or isinstance(op, Conditional):
            steps.append(self._nested(op))
        elif isinstance(op, MidMeasure):
            bit = self.bits.setdefault((op.meas_uid, wires), len(self.bits))
            steps.append(Call(_measure, wires, (), (bit, op.postselect, op.reset)))
        elif isinstance(op, qml.Projector) and steps is self.steps:
            steps.append(Call(_postselect, wires, (self.parameter(matrix_of(op), "matrix", 2),)))
        elif isinstance(op, qml.operation.Channel | qml.QubitDensityMatrix):
            self.is_noisy = self.decomposes = True
            steps.append(self._channel(op))
        else:
            self.decomposes = True
            parts = parts_of(op)
            steps.append(("id", wires))  # its parts may leave some wires out
            steps.append(self._matrix(op)) if parts is None else self.add(parts, steps)

    def _is_fresh(self, op: Operator, steps: list[Step]) -> bool:
        """Whether its wires are still in |0>, so that amplitudes can simply be written there."""
        if steps is not self.steps:
            return False
        self._touched.update(wires_of(step for step in steps[self._looked_at :] if step[0] != "id"))
        self._looked_at = len(steps)
        return self._touched.isdisjoint(op.wires.labels)

    def _load(self, op: Operator) -> Call:
        if isinstance(op, QdpEmbedding):
            kind: Kind = "indices" if op.encoding.takes_indices else "amplitudes"
            operand, how = (
                self.parameter(op.data[0], kind, op.ndim_params[0], op.encoding),
                "index" if op.encoding.takes_indices else "normalise",
            )
        else:
            operand, how = self.parameter(op.data[0], "amplitudes", 1), LOADS[type(op)]
            if op.hyperparameters.get("normalize") or op.hyperparameters.get("pad_with") is not None:
                how = "normalise"  # PennyLane skips the division where all norms are 1, and so its part of the gradient
        return Call(_load, op.wires.labels, (operand,), (how,))

    def _channel(self, op: Operator) -> Call:
        """Channels of one kind and strength share an operand, as those of a noise model do."""
        if isinstance(op, qml.QubitDensityMatrix):
            state = self.parameter(op.data[0], "density", 2, name=op.name)
            if state.shape != (1 << len(op.wires),) * 2:
                raise ValueError(f"{op.name} on {len(op.wires)} wires takes 2^n x 2^n entries, got {state.shape}.")
            return Call(_channel, op.wires.labels, (state,), ("density",))
        if (constant := as_constant(op)) is not None:
            return Call(_channel, op.wires.labels, (), (constant, "kraus"))
        key = (type(op), *map(id, op.data), *map(id, op.hyperparameters.values()), len(op.wires))
        if key not in self._channels:
            self._channels[key] = op, self.parameter(kraus_operators(op), "kraus", 3, name=op.name)
        return Call(_channel, op.wires.labels, (self._channels[key][1],), ("kraus",))

    def _nested(self, op: Operator) -> Nested:
        before = (self.is_noisy, len(self.bits))
        self.is_noisy = False
        body = tuple(self.add([op.base], []))
        is_unitary, self.is_noisy = not self.is_noisy and len(self.bits) == before[1], self.is_noisy or before[0]
        if isinstance(op, Conditional):
            condition = core.Condition(self.bits_of(op.meas_val)[::-1], _where_true(op.meas_val))
            return Nested(body, wires_of(body), condition=condition)
        if not is_unitary:
            raise DeviceError(f"Operator {op.name} is not supported with qdp.gpu: {op.base.name} is not unitary.")
        if isinstance(op, Adjoint):
            return Nested(body, wires_of(body), adjoint=True)
        return Nested(body, op.control_wires.labels + wires_of(body), tuple(map(int, op.control_values)))

    def _matrix(self, op: Operator) -> Step:
        matrix = matrix_of(op)
        gate = classify(matrix) if self._reads_matrices else MatrixGate("general", (matrix,))
        if gate.kind == "phased_u":
            self.values += gate.values
            return gate.kind, op.wires.labels
        is_unitary = gate.kind == "unitary" or type(op) in ALWAYS_UNITARY
        return Call(_matrix, op.wires.labels, (self.parameter(matrix, "matrix", 2),), (is_unitary,))


def _is_load(op: Operator) -> bool:
    return type(op) in LOADS or (isinstance(op, QdpEmbedding) and not op.encoding.is_wide_basis)


def outcome_table(outcome: MeasurementValue) -> np.ndarray:
    """Its value for each index that its measurements can spell, the first of them as the highest bit."""
    count = len(outcome.measurements)
    if count > MOST_OUTCOME_BITS:
        raise DeviceError(
            f"qdp.gpu takes a function of at most {MOST_OUTCOME_BITS} mid-circuit measurements here, got one of "
            f"{count}. Split it, or sample the measurements and combine them afterwards."
        )
    indices = np.arange(1 << count)
    return np.broadcast_to(outcome.processing_fn(*(indices >> k & 1 for k in reversed(range(count)))), indices.shape)


def _where_true(outcome: MeasurementValue) -> frozenset[int] | core.Unlisted:
    if len(outcome.measurements) > MOST_OUTCOME_BITS:
        return core.Unlisted(lambda bits: outcome.processing_fn(*bits[::-1]))
    return frozenset(np.flatnonzero(outcome_table(outcome)).tolist())


def _encode(qubits: core.Qubits, columns: tuple[Angle, ...], encoding: Encoding) -> list[core.Operation]:
    return [core.Encode(encoding, qubits, columns)]


def _load(qubits: core.Qubits, operand: int, how: Literal["normalise", "as-is", "index"]) -> list[core.Operation]:
    return [Load(qubits[::-1], operand, how)]


def _matrix(qubits: core.Qubits, operand: int, is_unitary: bool) -> list[core.Operation]:
    return [core.Matrix(qubits[::-1], operand, is_unitary)]


def _postselect(qubits: core.Qubits, operand: int) -> list[core.Operation]:
    return [core.Postselect(qubits[::-1], operand)]


def _channel(qubits: core.Qubits, operand: core.Operand, form: core.ChannelForm) -> list[core.Operation]:
    return [core.Channel(qubits[::-1], operand, form)]


def _measure(qubits: core.Qubits, bit: int, postselect: int | None, reset: bool) -> list[core.Operation]:
    return [core.Measure(qubits[0], bit, postselect), *[core.Reset(qubits[0])] * reset]
