"""Templates as layers. Their parameters are arrays of angles, so the tensors behind them stay whole."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pennylane as qml
from pennylane.exceptions import DeviceError
from pennylane.operation import Operator

from qdp_plugins.encodings import Encoding, find_encoding
from qdp_plugins.layers import Dense, Fourier, Layer, Load, Phase, Term, mask_of, qubits_of
from qdp_plugins.layers.gates import flip_by, hadamards, in_basis, relabel, rotations
from qdp_plugins.pennylane.translation.gates import GATES
from qdp_plugins.pennylane.translation.rules import AMPLITUDES, MATRIX, VECTOR, Qubits, Role, Rule


def _gate(kind: type, qubits: Qubits, *angles: Any) -> Sequence[Layer]:
    return GATES[kind].layers(qubits, *angles)


def _each(kind: type, qubits: Qubits, angles: np.ndarray) -> list[Layer]:
    return [layer for qubit, angle in zip(qubits, angles) for layer in _gate(kind, [qubit], angle)]


def _ring(qubits: Qubits) -> list[Qubits]:
    """Neighbouring pairs. Two qubits make one pair, and one makes none."""
    count = len(qubits)
    return [(qubits[k], qubits[(k + 1) % count]) for k in range(count if count > 2 else count - 1)]


def encoded(qubits: Qubits, features: Any, encoding: Encoding) -> list[Layer]:
    """Feature k goes to wire k. An index, like all of PennyLane's, has the first wire as its highest bit."""
    match encoding.layers:
        case [Load(kind=kind)]:
            return [Load(tuple(reversed(qubits)), features, kind)]
    return relabel(encoding.layers, qubits.__getitem__, lambda slot: features[slot.column].slots[0])


def _iqp_settings(op: qml.IQPEmbedding) -> tuple[int, Any]:
    place = {wire: k for k, wire in enumerate(op.wires.labels)}
    pairs = tuple([(place[first], place[second]) for first, second in op.hyperparameters["pattern"]])
    return op.hyperparameters["n_repeats"], pairs


def _iqp(qubits: Qubits, features: np.ndarray, repeats: int, pairs: Any) -> list[Layer]:
    options = {"n_repeats": repeats, "pattern": pairs}
    return encoded(qubits, features, find_encoding("iqp-embedding", len(qubits), options=options))


def _qaoa(qubits: Qubits, features: np.ndarray, weights: np.ndarray, field: type) -> list[Layer]:
    embedding: list[Layer] = [rotations("X", qubits, features), hadamards(qubits[len(features) :])]
    layers = list(embedding)
    for angles in weights:
        for pair, angle in zip(_ring(qubits), angles):
            layers += _gate(qml.IsingZZ, pair, angle)
        layers += [*_each(field, qubits, angles[-len(qubits) :]), *embedding]
    return layers


def _strongly_entangling(qubits: Qubits, weights: np.ndarray, ranges: Sequence[int], coupler: type) -> list[Layer]:
    layers: list[Layer] = []
    for angles, reach in zip(weights, ranges):
        for qubit, three in zip(qubits, angles):
            layers += _gate(qml.Rot, [qubit], *three)
        for k, qubit in enumerate(qubits if len(qubits) > 1 else ()):
            layers += _gate(coupler, [qubit, qubits[(k + reach) % len(qubits)]])
    return layers


def _basic_entangler(qubits: Qubits, weights: np.ndarray, rotation: type) -> list[Layer]:
    ring = [layer for pair in _ring(qubits) for layer in _gate(qml.CNOT, pair)]
    return [layer for angles in weights for layer in (*_each(rotation, qubits, angles), *ring)]


def _two_design(qubits: Qubits, initial: np.ndarray, weights: np.ndarray) -> list[Layer]:
    layers: list[Layer] = [rotations("Y", qubits, initial)]
    pairs = [qubits[k : k + 2] for start in (0, 1) for k in range(start, len(qubits) - 1, 2)]
    for angles in weights:
        for pair, two in zip(pairs, angles):
            layers += [*_gate(qml.CZ, pair), rotations("Y", pair, two)]
    return layers


def _parity_angles(op: qml.SelectPauliRot) -> tuple[Any]:
    """The Walsh transform: an angle for each subset of the controls."""
    angles = op.data[0]
    for k in range(len(op.wires) - 1):
        halves = qml.math.reshape(angles, (*np.shape(angles)[:-1], 1 << k, 2, 1 << len(op.wires) - k - 2))
        low, high = halves[..., 0, :], halves[..., 1, :]
        angles = qml.math.reshape(qml.math.stack([low + high, low - high], axis=-2), np.shape(angles)) / 2
    return (angles,)


def _multiplexer(qubits: Qubits, angles: np.ndarray, axis: str) -> list[Layer]:
    *controls, target = qubits
    masks = [mask_of([target, *(controls[~k] for k in qubits_of(subset))]) for subset in range(len(angles))]
    return in_basis([(axis, target)], Phase(tuple(map(Term, masks, angles))))


def qubit_matrix(op: Operator) -> Any:
    matrix = op.matrix() if op.has_matrix else op.sparse_matrix()
    if matrix.shape[-1] != 1 << len(op.wires):
        raise DeviceError(f"Operator {op.name} is not supported with qdp.gpu: its wires are not qubits.")
    return matrix


def _hyperparameters(*names: str) -> Any:
    return lambda op: tuple([op.hyperparameters[name] for name in names])


LOAD = Rule(lambda qubits, operand: [Load(tuple(reversed(qubits)), operand, "as-is")], (AMPLITUDES,))
# PennyLane's circuit for it has angles that do not depend on the norm.
NORMALISED_LOAD = Rule(lambda qubits, operand: [Load(tuple(reversed(qubits)), operand)], (AMPLITUDES,))
DENSE = Rule(
    lambda qubits, operand, unitary: [Dense(tuple(reversed(qubits)), operand, unitary=unitary)],
    (MATRIX,),
    data=lambda op: (qubit_matrix(op),),
)
FOURIER = Rule(lambda qubits: [Fourier(tuple(reversed(qubits)))])
POSTSELECT = replace(DENSE)  # the same layer, after which the states are normalised again
ENCODED = Rule(encoded, (VECTOR,), lambda op: (op.encoding,))

_ROTATIONS = (qml.RX, qml.RY, qml.RZ, qml.PhaseShift)
_BITS = Rule(lambda qubits, bits: [layer for pair in zip(qubits, bits) for layer in flip_by(*pair)], (VECTOR,))

TEMPLATES: dict[type, Rule] = {
    qml.StatePrep: LOAD,
    qml.AmplitudeEmbedding: LOAD,
    qml.MottonenStatePreparation: NORMALISED_LOAD,
    qml.MultiplexerStatePreparation: NORMALISED_LOAD,
    qml.BasisState: _BITS,
    qml.BasisEmbedding: _BITS,
    qml.QFT: FOURIER,
    qml.SelectPauliRot: Rule(_multiplexer, (VECTOR,), _hyperparameters("rot_axis"), data=_parity_angles),
    qml.AngleEmbedding: Rule(
        lambda qubits, features, rotation: _each(rotation, qubits, features), (VECTOR,), _hyperparameters("rotation")
    ),
    qml.IQPEmbedding: Rule(_iqp, (VECTOR,), _iqp_settings),
    qml.QAOAEmbedding: Rule(
        _qaoa,
        (VECTOR, Role(2)),
        _hyperparameters("local_field"),
        lambda op: op.hyperparameters["local_field"] in _ROTATIONS,
    ),
    qml.StronglyEntanglingLayers: Rule(
        _strongly_entangling,
        (Role(3),),
        _hyperparameters("ranges", "imprimitive"),
        lambda op: op.hyperparameters["imprimitive"] in (qml.CNOT, qml.CZ, qml.SWAP, qml.ISWAP, qml.SISWAP),
    ),
    qml.BasicEntanglerLayers: Rule(
        _basic_entangler,
        (Role(2),),
        _hyperparameters("rotation"),
        lambda op: op.hyperparameters["rotation"] in _ROTATIONS,
    ),
    qml.SimplifiedTwoDesign: Rule(_two_design, (VECTOR, Role(3)), accepts=lambda op: qml.math.ndim(op.data[1]) == 3),
}
