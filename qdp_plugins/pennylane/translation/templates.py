"""The operations that are not decomposed. A template's parameters are arrays of angles, so its tensors stay whole."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pennylane as qml
from pennylane.operation import Operator

from qdp_plugins.bridges.frameworks import Array
from qdp_plugins.encodings import find_encoding
from qdp_plugins.layers import Angle, Fourier, qubits_of
from qdp_plugins.layers.gates import PI
from qdp_plugins.program.operations import Apply, Controlled, Encode, Operation, PauliRotation, Qubits

# Their names in the core's table.
NAMED: dict[type, str] = {
    **{
        getattr(qml, name): name.lower()
        for name in ["H", "X", "Y", "Z", "S", "T", "SX", "RX", "RY", "RZ", "Rot", "U2", "ECR"]
    },
    **{getattr(qml, name): name.lower() for name in ["SWAP", "ISWAP", "PSWAP", "SISWAP", "CSWAP"]},
    **{getattr(qml, name): name.lower() for name in ["CH", "CY", "CZ", "CCZ", "CRX", "CRY", "CRZ", "CRot"]},
    qml.Identity: "id",
    qml.PhaseShift: "p",
    qml.U1: "p",
    qml.U3: "u",
    qml.FermionicSWAP: "fermionic_swap",
    qml.CNOT: "cx",
    qml.Toffoli: "ccx",
    qml.ControlledPhaseShift: "cp",
    qml.IsingXX: "rxx",
    qml.IsingYY: "ryy",
    qml.IsingZZ: "rzz",
    qml.IsingXY: "ising_xy",
    **dict.fromkeys([qml.SingleExcitation, qml.DoubleExcitation], "excitation"),
    **dict.fromkeys([qml.SingleExcitationPlus, qml.DoubleExcitationPlus], "excitation_plus"),
    **dict.fromkeys([qml.SingleExcitationMinus, qml.DoubleExcitationMinus], "excitation_minus"),
}


class Template(NamedTuple):
    build: Callable[..., Iterable[Operation]]  # takes the qubits, the parameters, and then the settings
    ranks: tuple[int, ...] = ()  # of the parameters, without a batch
    # The rest of an operation's structure, or None if it must be decomposed after all.
    settings: Callable[[Operator], tuple[Hashable, ...] | None] = lambda op: ()
    data: Callable[[Operator], Sequence[Array]] | None = None  # the parameters, if they are not the operation's own


def _each(gate: str, qubits: Qubits, angles: Iterable[Angle]) -> list[Operation]:
    return [Apply(gate, (qubit,), (angle,)) for qubit, angle in zip(qubits, angles)]


def _ring(qubits: Qubits) -> list[Qubits]:
    """Neighbouring pairs. Two qubits make one pair, and one makes none."""
    count = len(qubits)
    return [(qubits[k], qubits[(k + 1) % count]) for k in range(count if count > 2 else count - 1)]


def _gate_setting(name: str, *others: str) -> Callable[[Operator], tuple[Hashable, ...] | None]:
    """For a template whose hyperparameter `name` is a gate's class."""

    def settings(op: Operator) -> tuple[Hashable, ...] | None:
        gate = NAMED.get(op.hyperparameters[name])
        return None if gate is None else (gate, *[op.hyperparameters[other] for other in others])

    return settings


def _phase_on(*bits: int) -> Template:
    return Template(lambda qubits, angle: [Controlled((Apply("global_phase", (), (angle,)),), qubits, bits)], (0,))


def _iqp_settings(op: Operator) -> tuple[Hashable, ...]:
    place = {wire: k for k, wire in enumerate(op.wires.labels)}
    pairs = tuple([(place[first], place[second]) for first, second in op.hyperparameters["pattern"]])
    return op.hyperparameters["n_repeats"], pairs


def _iqp(qubits: Qubits, features: np.ndarray, repeats: int, pairs: Hashable) -> list[Operation]:
    encoding = find_encoding("iqp-embedding", len(qubits), options={"n_repeats": repeats, "pattern": pairs})
    return [Encode(encoding, qubits, tuple(features))]


def _qaoa(qubits: Qubits, features: np.ndarray, weights: np.ndarray, field: str) -> Iterator[Operation]:
    embedding = [*_each("rx", qubits, features), *(Apply("h", (qubit,)) for qubit in qubits[len(features) :])]
    yield from embedding
    for angles in weights:
        yield from (Apply("rzz", pair, (angle,)) for pair, angle in zip(_ring(qubits), angles))
        yield from [*_each(field, qubits, angles[-len(qubits) :]), *embedding]


def _strongly_entangling(qubits: Qubits, weights: np.ndarray, gate: str, ranges: Sequence[int]) -> Iterator[Operation]:
    for angles, reach in zip(weights, ranges):
        yield from (Apply("rot", (qubit,), tuple(three)) for qubit, three in zip(qubits, angles))
        for k, qubit in enumerate(qubits if len(qubits) > 1 else ()):
            yield Apply(gate, (qubit, qubits[(k + reach) % len(qubits)]))


def _basic_entangler(qubits: Qubits, weights: np.ndarray, gate: str) -> Iterator[Operation]:
    for angles in weights:
        yield from [*_each(gate, qubits, angles), *(Apply("cx", pair) for pair in _ring(qubits))]


def _two_design(qubits: Qubits, initial: np.ndarray, weights: np.ndarray) -> Iterator[Operation]:
    yield from _each("ry", qubits, initial)
    pairs = [qubits[k : k + 2] for start in (0, 1) for k in range(start, len(qubits) - 1, 2)]
    for angles in weights:
        for pair, two in zip(pairs, angles):
            yield from [Apply("cz", pair), *_each("ry", pair, two)]


def _walsh_transform(op: Operator) -> list[Array]:
    """From an angle for each value of the controls, one for each subset of them."""
    angles, shape = op.data[0], np.shape(op.data[0])
    for k in range(len(op.wires) - 1):
        halves = qml.math.reshape(angles, (*shape[:-1], 1 << k, 2, 1 << len(op.wires) - k - 2))
        low, high = halves[..., 0, :], halves[..., 1, :]
        angles = qml.math.reshape(qml.math.stack([low + high, low - high], axis=-2), shape) / 2
    return [angles]


def _multiplexer(qubits: Qubits, angles: np.ndarray, axis: str) -> Iterator[Operation]:
    *controls, target = qubits
    turn, quarter = {"X": ("ry", PI * -0.5), "Y": ("rx", PI * 0.5), "Z": ("rz", PI * 0)}[axis]
    yield Apply(turn, (target,), (quarter,))
    for subset, angle in enumerate(angles):
        parity = (target, *(controls[~k] for k in qubits_of(subset)))
        yield PauliRotation("Z" * len(parity), parity, angle)
    yield Apply(turn, (target,), (-quarter,))


_BITS = Template(lambda qubits, bits: _each("x_if", qubits, bits), (1,))

TEMPLATES: dict[type, Template] = {
    qml.GlobalPhase: Template(lambda qubits, angle: [Apply("global_phase", (), (-angle,))], (0,)),
    qml.CPhaseShift00: _phase_on(0, 0),
    qml.CPhaseShift01: _phase_on(0, 1),
    qml.CPhaseShift10: _phase_on(1, 0),
    qml.MultiRZ: Template(lambda qubits, angle: [PauliRotation("Z" * len(qubits), qubits, angle)], (0,)),
    qml.PauliRot: Template(
        lambda qubits, angle, letters: [PauliRotation(letters, qubits, angle)],
        (0,),
        lambda op: (op.hyperparameters["pauli_word"],),
    ),
    qml.SelectPauliRot: Template(_multiplexer, (1,), lambda op: (op.hyperparameters["rot_axis"],), _walsh_transform),
    qml.BasisState: _BITS,
    qml.BasisEmbedding: _BITS,
    qml.QFT: Template(lambda qubits: [Fourier(qubits[::-1])]),
    qml.AngleEmbedding: Template(lambda qubits, x, gate: _each(gate, qubits, x), (1,), _gate_setting("rotation")),
    qml.IQPEmbedding: Template(_iqp, (1,), _iqp_settings),
    qml.QAOAEmbedding: Template(_qaoa, (1, 2), _gate_setting("local_field")),
    qml.StronglyEntanglingLayers: Template(_strongly_entangling, (3,), _gate_setting("imprimitive", "ranges")),
    qml.BasicEntanglerLayers: Template(_basic_entangler, (2,), _gate_setting("rotation")),
    qml.SimplifiedTwoDesign: Template(_two_design, (1, 3), lambda op: () if np.ndim(op.data[1]) >= 3 else None),
}
