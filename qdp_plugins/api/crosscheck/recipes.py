"""Textbook gates for one row, for a framework that has no template of its own.

These restate the encodings on purpose. They import nothing from the catalogue, so that one mistake cannot be in both.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import combinations, pairwise
from typing import Any, Literal, NamedTuple

import numpy as np


class Gate(NamedTuple):
    name: str  # as Qiskit spells it; on_pennylane.py lists them
    qubits: tuple[int, ...]
    angles: tuple[float, ...] = ()


class Recipe(NamedTuple):
    """All that the cross-check knows of an encoding."""

    gates: Callable[..., list[Gate]] | None = None  # from a row, the number of qubits and the options
    bit_order: str = "little"
    takes: Literal["angles", "amplitudes", "indices"] = "angles"  # both frameworks load the last two without gates
    checked_with: Mapping[str, Any] = {}  # the options that `qdp check` passes


def _hadamards(n: int) -> list[Gate]:
    return [Gate("h", (qubit,)) for qubit in range(n)]


def _one_each(name: str, angles: list[float]) -> list[Gate]:
    return [Gate(name, (qubit,), (angle,)) for qubit, angle in enumerate(angles)]


def _iqp(x: list[float], n: int) -> list[Gate]:
    pairs = [Gate("cp", pair, (angle,)) for pair, angle in zip(combinations(range(n), 2), x[n:])]
    return _hadamards(n) + _one_each("p", x[:n]) + pairs + _hadamards(n)


def _angle_embedding(x: list[float], n: int, rotation: str = "X") -> list[Gate]:
    return _one_each("r" + rotation.lower(), x)


def _iqp_embedding(x: list[float], n: int, n_repeats: int = 1, pattern: Any = None) -> list[Gate]:
    pairs = plain_tuples(combinations(range(n), 2) if pattern is None else pattern)
    return (_hadamards(n) + _one_each("rz", x) + [Gate("rzz", (j, k), (x[j] * x[k],)) for j, k in pairs]) * n_repeats


def _feature_map(
    x: list[float],
    n: int,
    reps: int = 2,
    entanglement: Any = "full",
    alpha: float = 2.0,
    paulis: Any = None,
    data_map_func: Any = None,
) -> list[Gate]:
    gates = []
    for rep in range(reps):
        gates += _hadamards(n)
        layout = plain_entanglement(entanglement, n, rep)
        for label in ["Z", "ZZ"] if paulis is None else paulis:
            size = len(label)
            for qubits in _named_layout(layout, n, size, rep) if isinstance(layout, str) else layout.get(size, []):
                phi = mapped(data_map_func or _default_map, [x[qubit] for qubit in qubits])
                gates += _pauli_phase(dict(zip(qubits, label.upper()[::-1])), float(alpha) * phi)
    return gates


def _default_map(x: list[float]) -> float:
    return x[0] if len(x) == 1 else math.prod(math.pi - value for value in x)


def _pauli_phase(letters: dict[int, str], angle: float) -> Iterator[Gate]:
    """Turns each letter into Z, gathers the parity on the last qubit, shifts its phase, and undoes the rest."""
    qubits = [qubit for qubit, letter in letters.items() if letter != "I"]
    turns = {"X": ["h"], "Y": ["sdg", "h"], "Z": []}
    there = [Gate(name, (qubit,)) for qubit in qubits for name in turns[letters[qubit]]]
    there += [Gate("cx", pair) for pair in pairwise(qubits)]
    if qubits:
        yield from there
        yield Gate("p", (qubits[-1],), (angle,))
        yield from (Gate("s", gate.qubits) if gate.name == "sdg" else gate for gate in reversed(there))


def _named_layout(name: str, n: int, size: int, rep: int) -> list[tuple[int, ...]]:
    if name == "full":
        return list(combinations(range(n), size))
    starts = list(range(n - size + 1))
    if name in ("circular", "sca") and size < n:
        starts = list(range(1 - size, n - size + 1))
    if name == "sca":
        starts = np.roll(starts, rep).tolist()
    if name == "reverse_linear":
        starts.reverse()
    if name == "pairwise" and size == 2:
        starts.sort(key=lambda start: start % 2)
    step = -1 if name == "sca" and rep % 2 else 1
    return [tuple(qubit % n for qubit in range(start, start + size))[::step] for start in starts]


def plain_tuples(tuples: Any) -> list[tuple[int, ...]]:
    return [tuple(map(int, qubits)) for qubits in tuples]


def plain_entanglement(entanglement: Any, n: int, rep: int) -> str | dict[int, list[tuple[int, ...]]]:
    """One repeat's entanglement, in one of the two forms that Qiskit takes."""
    if callable(entanglement):
        entanglement = entanglement(rep)
    if isinstance(entanglement, str):
        return entanglement
    if isinstance(entanglement, Mapping):
        return {int(size): plain_tuples(tuples) for size, tuples in entanglement.items()}
    tuples = plain_tuples(entanglement)
    return {1: [(qubit,) for qubit in range(n)], **{len(qubits): tuples for qubits in tuples}}


def mapped(data_map: Callable[[list[Any]], Any], values: list[float]) -> float:
    return float(data_map([np.array(value).view(_Number) for value in values]))


class _Number(np.ndarray):
    """A number with the methods of a Qiskit parameter, such as `sin`."""

    def __getattr__(self, name: str) -> Callable[[], Any]:
        if not isinstance(function := getattr(np, name, None), np.ufunc):
            raise AttributeError(name)
        return lambda: function(self)


RECIPES = {
    "amplitude": Recipe(takes="amplitudes"),
    "basis": Recipe(takes="indices"),
    "angle": Recipe(lambda x, n: _one_each("ry", [2 * value for value in x])),
    "phase": Recipe(lambda x, n: _hadamards(n) + _one_each("p", x)),
    "iqp-z": Recipe(_iqp),
    "iqp": Recipe(_iqp),
    "angle-embedding": Recipe(_angle_embedding, "big"),
    "iqp-embedding": Recipe(_iqp_embedding, "big"),
    "z-feature-map": Recipe(partial(_feature_map, paulis=["Z"])),
    "zz-feature-map": Recipe(_feature_map),
    "pauli-feature-map": Recipe(_feature_map, checked_with={"paulis": ["Y", "XZ"]}),
}
