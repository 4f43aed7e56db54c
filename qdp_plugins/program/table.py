"""The one table of named gates, each as layers and exact to the global phase. Most names are OpenQASM's."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from qdp_plugins.layers import Angle, Flip, Gate, Layer, Local, Permute
from qdp_plugins.layers.gates import (
    PI,
    controlled,
    exchange,
    flip_by,
    global_phase,
    hadamards,
    parity_shift,
    pauli_rotation,
    phase_shift,
    rotations,
    swap,
)

Qubits = Sequence[int]


class NamedGate(NamedTuple):
    layers: Callable[..., Sequence[Layer]]  # takes the qubits after the controls, then the angles
    num_angles: int = 0
    num_controls: int = 0  # the first qubits, which must all be 1


def _rotation(letters: str) -> NamedGate:
    return NamedGate(partial(pauli_rotation, letters), 1)


def _shift_by(angle: Angle) -> NamedGate:
    return NamedGate(lambda qubits: [phase_shift(qubits, angle)])


def _root(axis: str, power: float) -> NamedGate:
    """A power of a Pauli matrix."""
    return NamedGate(lambda qubits: [rotations(axis, qubits, [PI * power]), global_phase(PI * (power / 2))])


def _rot(qubits: Qubits, phi: Angle, theta: Angle, omega: Angle) -> list[Layer]:
    return [Local(tuple(Gate(axis, qubits[0], angle) for axis, angle in zip("ZYZ", (phi, theta, omega))))]


def _u(qubits: Qubits, theta: Angle, phi: Angle, lam: Angle) -> list[Layer]:
    return [phase_shift(qubits, lam), rotations("Y", qubits, [theta]), phase_shift(qubits, phi)]


def _phased_u(qubits: Qubits, theta: Angle, phi: Angle, lam: Angle, gamma: Angle) -> list[Layer]:
    return [*_u(qubits, theta, phi, lam), global_phase(gamma)]


def _turned(qubit: int, angle: Angle, layers: Sequence[Layer]) -> list[Layer]:
    """The layers, with the qubit's X and Y axes turned about Z."""
    return [rotations("Z", [qubit], [-angle]), *layers, rotations("Z", [qubit], [angle])]


def _xx_minus_yy(qubits: Qubits, theta: Angle, beta: Angle) -> list[Layer]:
    flip = Permute((Flip(qubits[0]),))
    return _turned(qubits[1], beta, [flip, *exchange("X", qubits, theta), flip])


def _phased_excitation(outside: float, qubits: Qubits, angle: Angle) -> list[Layer]:
    """All the states that the excitation leaves alone gain the phase `outside * angle`."""
    first, *rest = qubits
    fold = Permute(tuple(Flip(qubit, first) for qubit in rest))  # the two states now differ in the first qubit only
    pattern = [k >= len(qubits) // 2 for k in range(1, len(qubits))]
    inside = controlled([global_phase(angle * -outside)], rest, pattern)
    return [*exchange("Y", qubits, angle), global_phase(angle * outside), fold, *inside, fold]


def _fermionic_swap(qubits: Qubits, angle: Angle) -> list[Layer]:
    return [*exchange("X", qubits, angle), *(phase_shift([qubit], angle * 0.5) for qubit in qubits)]


def _cswap(qubits: Qubits) -> list[Layer]:
    control, first, second = qubits
    fold = Permute((Flip(first, second),))
    return [fold, *controlled([Permute((Flip(second, first),))], [control], [1]), fold]


def _ecr(qubits: Qubits) -> list[Layer]:
    first, second = qubits
    turns = [rotations("Z", [first], [PI * 0.5]), *_root("X", 0.5).layers([second])]
    return [*turns, Permute((Flip(second, first), Flip(first)))]


GATES: dict[str, NamedGate] = {
    "id": NamedGate(lambda qubits: []),
    "global_phase": NamedGate(lambda qubits, angle: [global_phase(angle)], 1),  # exp(i angle)
    "h": NamedGate(lambda qubits: [hadamards(qubits)]),
    "x": NamedGate(lambda qubits: [Permute((Flip(qubits[0]),))]),
    "x_if": NamedGate(lambda qubits, bit: flip_by(qubits[0], bit), 1),  # X where the value is 1, nothing where it is 0
    "y": _root("Y", 1),
    "z": _shift_by(PI),
    "s": _shift_by(PI * 0.5),
    "sdg": _shift_by(PI * -0.5),
    "t": _shift_by(PI * 0.25),
    "tdg": _shift_by(PI * -0.25),
    "sx": _root("X", 0.5),
    "sxdg": _root("X", -0.5),
    **{f"r{letters.lower()}": _rotation(letters) for letters in ("X", "Y", "Z", "XX", "YY", "ZZ", "ZX")},
    "p": NamedGate(lambda qubits, angle: [phase_shift(qubits, angle)], 1),
    "r": NamedGate(lambda qubits, theta, phi: _turned(qubits[0], phi, [rotations("X", qubits, [theta])]), 2),
    "rot": NamedGate(_rot, 3),  # RZ, RY, RZ
    "u": NamedGate(_u, 3),
    "u2": NamedGate(lambda qubits, phi, lam: _u(qubits, PI * 0.5, phi, lam), 2),
    "phased_u": NamedGate(_phased_u, 4),  # any one-qubit unitary
    "cx": NamedGate(lambda qubits: [Permute((Flip(qubits[1], qubits[0]),))]),
    "cz": _shift_by(PI),
    "ecr": NamedGate(_ecr),
    "swap": NamedGate(lambda qubits: [swap(*qubits)]),
    "cswap": NamedGate(_cswap),
    "iswap": NamedGate(lambda qubits: [swap(*qubits), parity_shift(qubits, PI * 0.5)]),
    "pswap": NamedGate(lambda qubits, angle: [swap(*qubits), parity_shift(qubits, angle)], 1),
    "siswap": NamedGate(lambda qubits: exchange("X", qubits, PI * -0.5)),
    "fermionic_swap": NamedGate(_fermionic_swap, 1),
    "ising_xy": NamedGate(lambda qubits, angle: exchange("X", qubits, -angle), 1),
    "xx_plus_yy": NamedGate(lambda qubits, theta, beta: _turned(qubits[0], -beta, exchange("X", qubits, theta)), 2),
    "xx_minus_yy": NamedGate(_xx_minus_yy, 2),
    "excitation": NamedGate(partial(exchange, "Y"), 1),  # single on two qubits, double on four
    "excitation_plus": NamedGate(partial(_phased_excitation, 0.5), 1),
    "excitation_minus": NamedGate(partial(_phased_excitation, -0.5), 1),
}
GATES |= {
    f"c{base}": GATES[base]._replace(num_controls=1)
    for base in ("h", "y", "s", "sdg", "sx", "p", "rx", "ry", "rz", "rot", "u", "phased_u")
}
GATES |= {f"cc{base}": GATES[base]._replace(num_controls=2) for base in ("x", "z")}
