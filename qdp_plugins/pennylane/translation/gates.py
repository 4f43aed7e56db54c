"""PennyLane's named gates as layers, exact to the global phase. Controlled and adjoint gates come from their base."""

from functools import partial

import pennylane as qml

from qdp_plugins.layers import Angle, Flip, Gate, Layer, Local, Permute, gates
from qdp_plugins.layers.gates import PI, controlled, global_phase, pauli_rotation, phase_shift, rotations
from qdp_plugins.pennylane.translation.rules import ANGLE, Qubits, Rule


def _rot(qubits: Qubits, phi: Angle, theta: Angle, omega: Angle) -> list[Layer]:
    return [Local(tuple(Gate(axis, qubits[0], angle) for axis, angle in zip("ZYZ", (phi, theta, omega))))]


def _u3(qubits: Qubits, theta: Angle, phi: Angle, delta: Angle) -> list[Layer]:
    return [phase_shift(qubits, delta), rotations("Y", qubits, [theta]), phase_shift(qubits, phi)]


def _exchange(axis: str, qubits: Qubits, angle: Angle, outside: float = 0.0) -> list[Layer]:
    """A rotation between |01> and |10>, or |0011> and |1100>. All other states gain the phase `outside * angle`."""
    first, *rest = qubits
    fold = Permute(tuple(Flip(qubit, first) for qubit in rest))  # the two states now differ in the first qubit only
    pattern = [k >= len(qubits) // 2 for k in range(1, len(qubits))]
    layers = [fold, *controlled([rotations(axis, [first], [angle])], rest, pattern)]
    if outside:
        layers += [global_phase(angle * outside), *controlled([global_phase(angle * -outside)], rest, pattern)]
    return [*layers, fold]


def _fermionic_swap(qubits: Qubits, angle: Angle) -> list[Layer]:
    return [*_exchange("X", qubits, angle), *(phase_shift([qubit], angle * 0.5) for qubit in qubits)]


def _cswap(qubits: Qubits) -> list[Layer]:
    control, first, second = qubits
    fold = Permute((Flip(first, second),))
    return [fold, *controlled([Permute((Flip(second, first),))], [control], [1]), fold]


def _about(letters: str) -> Rule:
    return Rule(partial(pauli_rotation, letters), (ANGLE,))


def _phase_on(*bits: int) -> Rule:
    return Rule(lambda qubits, angle: controlled([global_phase(angle)], qubits, bits), (ANGLE,))


def _shift_by(angle: Angle) -> Rule:
    return Rule(lambda qubits: [phase_shift(qubits, angle)])


def _excitation(outside: float) -> Rule:
    return Rule(partial(_exchange, "Y", outside=outside), (ANGLE,))


GATES: dict[type, Rule] = {
    qml.Identity: Rule(lambda qubits: []),
    qml.GlobalPhase: Rule(lambda qubits, angle: [global_phase(-angle)], (ANGLE,)),
    qml.Hadamard: Rule(lambda qubits: [gates.hadamards(qubits)]),
    qml.PauliX: Rule(lambda qubits: [Permute((Flip(qubits[0]),))]),
    qml.PauliY: Rule(lambda qubits: [rotations("Y", qubits, [PI]), global_phase(PI * 0.5)]),
    qml.PauliZ: _shift_by(PI),
    qml.S: _shift_by(PI * 0.5),
    qml.T: _shift_by(PI * 0.25),
    qml.SX: Rule(lambda qubits: [rotations("X", qubits, [PI * 0.5]), global_phase(PI * 0.25)]),
    qml.RX: _about("X"),
    qml.RY: _about("Y"),
    qml.RZ: _about("Z"),
    qml.PhaseShift: _phase_on(1),
    qml.U1: _phase_on(1),
    qml.U2: Rule(lambda qubits, phi, delta: _u3(qubits, PI * 0.5, phi, delta), (ANGLE,) * 2),
    qml.U3: Rule(_u3, (ANGLE,) * 3),
    qml.Rot: Rule(_rot, (ANGLE,) * 3),
    qml.CNOT: Rule(lambda qubits: [Permute((Flip(qubits[1], qubits[0]),))]),
    qml.CZ: _shift_by(PI),
    qml.SWAP: Rule(lambda qubits: [gates.swap(*qubits)]),
    qml.CSWAP: Rule(_cswap),
    qml.ISWAP: Rule(lambda qubits: [gates.swap(*qubits), gates.parity_shift(qubits, PI * 0.5)]),
    qml.PSWAP: Rule(lambda qubits, angle: [gates.swap(*qubits), gates.parity_shift(qubits, angle)], (ANGLE,)),
    qml.SISWAP: Rule(lambda qubits: _exchange("X", qubits, PI * -0.5)),
    qml.FermionicSWAP: Rule(_fermionic_swap, (ANGLE,)),
    qml.CPhaseShift00: _phase_on(0, 0),
    qml.CPhaseShift01: _phase_on(0, 1),
    qml.CPhaseShift10: _phase_on(1, 0),
    qml.IsingXX: _about("XX"),
    qml.IsingYY: _about("YY"),
    qml.IsingZZ: _about("ZZ"),
    qml.IsingXY: Rule(lambda qubits, angle: _exchange("X", qubits, -angle), (ANGLE,)),
    qml.MultiRZ: Rule(lambda qubits, angle: pauli_rotation("Z" * len(qubits), qubits, angle), (ANGLE,)),
    qml.PauliRot: Rule(
        lambda qubits, angle, letters: pauli_rotation(letters, qubits, angle),
        (ANGLE,),
        lambda op: (op.hyperparameters["pauli_word"],),
    ),
    qml.SingleExcitation: _excitation(0.0),
    qml.SingleExcitationPlus: _excitation(0.5),
    qml.SingleExcitationMinus: _excitation(-0.5),
    qml.DoubleExcitation: _excitation(0.0),
    qml.DoubleExcitationPlus: _excitation(0.5),
    qml.DoubleExcitationMinus: _excitation(-0.5),
}
