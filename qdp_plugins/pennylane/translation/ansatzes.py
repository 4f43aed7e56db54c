"""Templates whose gates follow from PennyLane's decomposition or from a Hamiltonian, but only once for a structure."""

from collections.abc import Hashable, Iterator, Sequence
from functools import partial

import numpy as np
import pennylane as qml
from pennylane.operation import Operator
from pennylane.ops import Evolution
from pennylane.pauli import PauliWord

from qdp_plugins.bridges.frameworks import Array, find_framework
from qdp_plugins.caches import plan_cache
from qdp_plugins.encodings.options import frozen
from qdp_plugins.layers import Angle
from qdp_plugins.pennylane.translation.paulis import Letters, commute, terms_of
from qdp_plugins.pennylane.translation.steps import Wires
from qdp_plugins.pennylane.translation.templates import NAMED, TEMPLATES, Template
from qdp_plugins.program.operations import Apply, Operation, PauliRotation, Qubits

# Each angle of their gates is a constant plus a multiple of one weight. They take no batch.
AFFINE = {
    **dict.fromkeys([qml.FermionicSingleExcitation, qml.FermionicDoubleExcitation], 0),
    **dict.fromkeys([qml.AllSinglesDoubles, qml.UCCSD, qml.ArbitraryStatePreparation], 1),
    **dict.fromkeys([qml.kUpCCGSD, qml.ParticleConservingU2], 2),
    qml.GateFabric: 3,
}


def _affine_settings(rank: int, op: Operator) -> tuple[Hashable, ...] | None:
    options = tuple([(name, frozen(value)) for name, value in op.hyperparameters.items()])
    return (op.__class__, op.wires.labels, options) if getattr(op.data[0], "ndim", 0) == rank else None


def _affine(
    qubits: Qubits,
    weights: Array,
    kind: type[Operator],
    wires: Wires,
    options: Sequence[tuple[str, object]],
) -> Iterator[Operation]:
    """Three decompositions tell each angle's factor, its constant, and which weight it reads."""
    qubit, flat, shape = dict(zip(wires, qubits)), np.ravel(weights), np.shape(weights)
    probes = (np.ones(shape), np.full(shape, 2.0), 1.0 + np.arange(len(flat)).reshape(shape))
    circuits = [
        _gates(kind.compute_decomposition(x[()], wires=qml.wires.Wires(wires), **dict(options))) for x in probes
    ]

    def angle(at_one: float, at_two: float, at_place: float) -> Angle:
        if not (scale := float(at_two - at_one)):
            return Angle(float(at_one))
        return Angle(scale, flat[round((at_place - at_one) / scale)].slots, float(at_one - scale) / scale)

    for op, *others in zip(*circuits, strict=True):
        places = tuple([qubit[wire] for wire in op.wires])
        if isinstance(op, qml.BasisState):
            yield from (Apply("x", (place,)) for place, bit in zip(places, op.data[0]) if bit)
        elif type(op) in NAMED:
            yield Apply(NAMED[type(op)], places, tuple(map(angle, op.data, *(other.data for other in others))))
        else:
            angles = map(angle, op.data, *(other.data for other in others))
            yield from TEMPLATES[type(op)].build(places, *angles, *TEMPLATES[type(op)].settings(op) or ())


def _gates(operations: Sequence[Operator]) -> Iterator[Operator]:
    for op in operations:
        is_gate = type(op) in NAMED or isinstance(op, qml.BasisState | qml.PauliRot | qml.MultiRZ)
        yield from [op] if is_gate else _gates(op.decomposition())


def _generator(op: Operator) -> Operator:
    return op.base if type(op) is Evolution else op.hyperparameters["hamiltonian"]


def _evolution_data(op: Operator) -> list[Array]:
    return [op.param if type(op) is Evolution else op.data[-1], np.array(terms_of(_generator(op)).coefficients())]


def _evolution_settings(op: Operator) -> tuple[Hashable, ...] | None:
    """For a real time, and words whose coefficients are real constants."""
    terms, is_exact = terms_of(_generator(op)), type(op) is Evolution
    if terms.others or find_framework(terms.coefficients()) != "numpy" or not _are_separate(terms.words, is_exact):
        return None
    time, coefficients = _evolution_data(op)
    is_real = "complex" not in str(getattr(time, "dtype", type(time))) and coefficients.dtype.kind in "fiu"
    steps = None if is_exact else op.hyperparameters["n"]
    return (op.wires.labels, terms.words, steps) if is_real and coefficients.ndim == 1 else None


@plan_cache
def _are_separate(words: tuple[Letters, ...], must_commute: bool) -> bool:
    """Whether a rotation for each word is the right circuit. A Trotter step first joins equal words."""
    plain = list(filter(None, [PauliWord(dict(word)) for word in words]))
    return commute(plain) if must_commute else len(set(plain)) == len(plain)


def _evolution(
    qubits: Qubits, time: Angle, coefficients: np.ndarray, wires: Wires, words: Sequence[Letters], steps: int | None
) -> Sequence[Operation]:
    """As in PennyLane, Trotter steps leave out the identity."""
    qubit, rotations = dict(zip(wires, qubits)), []
    for word, coefficient in zip(words, coefficients):
        letters = {qubit[wire]: letter for wire, letter in word if letter != "I"}
        if letters or steps is None:
            angle = Angle(2 / (steps or 1), time.slots + coefficient.slots)
            rotations.append(PauliRotation("".join(letters.values()), tuple(letters), angle))
    return rotations * (steps or 1)


ANSATZES: dict[type, Template] = {
    **{kind: Template(_affine, (rank,), partial(_affine_settings, rank)) for kind, rank in AFFINE.items()},
    **dict.fromkeys(
        [Evolution, qml.ApproxTimeEvolution], Template(_evolution, (0, 1), _evolution_settings, _evolution_data)
    ),
}
