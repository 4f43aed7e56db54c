"""Qiskit's standard gates as layers, exact to the global phase."""

import math
from collections.abc import Callable, Sequence

from qdp_plugins.layers import Angle, Flip, Layer, Permute
from qdp_plugins.layers.gates import PI, controlled, global_phase, hadamards, pauli_rotation, phase_shift, swap

Qubits = Sequence[int]
Rule = Callable[..., list[Layer]]  # takes the qubits, then one angle for each parameter


def _rotation(letters: str) -> Rule:
    return lambda qubits, angle: pauli_rotation(letters, qubits, angle)


def _root(letter: str, power: float) -> Rule:
    """A power of a Pauli matrix."""
    return lambda qubits: [*pauli_rotation(letter, qubits, PI * power), global_phase(PI * (power / 2))]


def _u(qubits: Qubits, theta: Angle, phi: Angle, lam: Angle, gamma: Angle | None = None) -> list[Layer]:
    layers = [phase_shift(qubits, lam), *pauli_rotation("Y", qubits, theta), phase_shift(qubits, phi)]
    return layers if gamma is None else [*layers, global_phase(gamma)]


def _turned(qubit: int, angle: Angle, layers: list[Layer]) -> list[Layer]:
    """The layers, with the qubit's X and Y axes turned about Z."""
    return [*pauli_rotation("Z", [qubit], -angle), *layers, *pauli_rotation("Z", [qubit], angle)]


def _exchange(qubits: Qubits, angle: Angle, sign: int) -> list[Layer]:
    return [*pauli_rotation("XX", qubits, angle * 0.5), *pauli_rotation("YY", qubits, angle * (sign / 2))]


def _ecr(qubits: Qubits) -> list[Layer]:
    first, second = qubits
    turns = [*pauli_rotation("Z", [first], PI * 0.5), *_root("X", 1 / 2)([second])]
    return [*turns, Permute((Flip(second, first), Flip(first)))]


_RULES: dict[str, Rule] = {
    "global_phase": lambda qubits, angle: [global_phase(angle)],
    "id": lambda qubits: [],
    "h": lambda qubits: [hadamards(qubits)],
    "x": lambda qubits: [Permute((Flip(qubits[0]),))],
    "cx": lambda qubits: [Permute((Flip(qubits[1], qubits[0]),))],
    "swap": lambda qubits: [swap(*qubits)],
    "ecr": _ecr,
    "y": _root("Y", 1),
    "z": _root("Z", 1),
    "s": _root("Z", 1 / 2),
    "sdg": _root("Z", -1 / 2),
    "t": _root("Z", 1 / 4),
    "tdg": _root("Z", -1 / 4),
    "sx": _root("X", 1 / 2),
    "sxdg": _root("X", -1 / 2),
    **{f"r{letters.lower()}": _rotation(letters) for letters in ("X", "Y", "Z", "XX", "YY", "ZZ", "ZX")},
    **dict.fromkeys(("p", "u1"), lambda qubits, angle: [phase_shift(qubits, angle)]),
    **dict.fromkeys(("u", "u3"), _u),
    "u2": lambda qubits, phi, lam: _u(qubits, Angle(math.pi / 2), phi, lam),
    "r": lambda qubits, theta, phi: _turned(qubits[0], phi, pauli_rotation("X", qubits, theta)),
    "xx_plus_yy": lambda qubits, theta, beta: _turned(qubits[0], -beta, _exchange(qubits, theta, 1)),
    "xx_minus_yy": lambda qubits, theta, beta: _turned(qubits[1], beta, _exchange(qubits, theta, -1)),
}

# The last qubit gets the named gate, and the others are its controls.
_CONTROLLED = {
    **{f"c{base}": base for base in ("h", "y", "z", "s", "sdg", "sx", "p", "rx", "ry", "rz", "u", "u1", "u3")},
    "ccx": "x",
    "ccz": "z",
    "mcx": "x",
    "c3sx": "sx",
}

LOWERED = frozenset({*_RULES, *_CONTROLLED})  # any other standard gate is used through its definition


def standard_layers(name: str, qubits: Qubits, angles: Sequence[Angle]) -> list[Layer]:
    if name in _RULES:
        return _RULES[name](qubits, *angles)
    return controlled(_RULES[_CONTROLLED[name]](qubits[-1:], *angles), qubits[:-1], [1] * (len(qubits) - 1))
