"""Finds the CNOTs again in a circuit that was transpiled to CZ or ECR gates.

Each CNOT has become a two-qubit gate among constant one-qubit Clifford gates. As written, each would start a new
stage. So those gates are held back, as one "frame" per qubit, while the gates that follow move through it.
"""

from collections.abc import Iterator, Sequence
from functools import cache, lru_cache

import numpy as np
from qiskit.circuit.library import get_standard_gate_name_mapping

from qdp_plugins.qiskit.translation.operations import BASIS_GATES, PLAIN, Op

Frame = tuple[tuple[complex, ...], ...]  # a Clifford gate's matrix. With their phases there are 192.

_CLIFFORDS = {"h", "x", "y", "z", "s", "sdg", "sx", "sxdg"}
_PAULIS = {"cx": "zx", "cz": "zz"}  # each flips the sign where both of its Paulis are -1


def _snapped(matrix: np.ndarray) -> Frame:
    """Entries are exact, so no error builds up: the square of each part is a multiple of 1/4."""
    real, imag = (np.sign(part) * np.sqrt(np.round(4 * part**2) / 4) + 0.0 for part in (matrix.real, matrix.imag))
    return tuple(map(tuple, (real + 1j * imag).tolist()))


@lru_cache(maxsize=1024)
def _gate(name: str, params: tuple[float, ...] = ()) -> Frame:
    return _snapped(get_standard_gate_name_mapping()[name].base_class(*params).to_matrix())


@cache
def _times(left: Frame, right: Frame) -> Frame:
    return _snapped(np.array(left) @ np.array(right))


@cache
def _behind(frame: Frame, pauli: str) -> tuple[str, bool]:
    """The Pauli that does before the frame what this one does after it, and whether it is negated."""
    moved = np.array(frame).conj().T @ np.array(_gate(pauli)) @ np.array(frame)
    overlaps = {letter: np.trace(moved @ np.array(_gate(letter))).real for letter in "xyz"}
    letter = max(overlaps, key=lambda letter: abs(overlaps[letter]))
    return letter, overlaps[letter] < 0


class _Frames(dict[int, Frame]):
    def __missing__(self, qubit: int) -> Frame:
        return _gate("id")

    def hold(self, qubit: int, gate: Frame) -> None:
        self[qubit] = _times(gate, self[qubit])

    def release(self, qubit: int, name: str, undo: str) -> Op:
        """One gate off the front of the frame."""
        self[qubit] = _times(self[qubit], _gate(undo))
        return name, (qubit,), PLAIN, 0, None

    def flush(self, qubit: int) -> Iterator[Op]:
        if _behind(self[qubit], "z") == ("z", True):
            yield self.release(qubit, "x", "x")
        frame = self.pop(qubit, _gate("id"))
        if frame != _gate("id"):
            yield ("h", (qubit,), PLAIN, 0, None) if frame == _gate("h") else ("fixed", (qubit,), PLAIN, 0, frame)

    def entangle(self, qubits: Sequence[int], paulis: str) -> Iterator[Op]:
        def seen() -> list[tuple[str, bool]]:
            return [_behind(self[qubit], pauli) for qubit, pauli in zip(qubits, paulis)]

        if all(letter != "z" for letter, _ in seen()):
            yield from self.flush(qubits[0])
        for qubit, (letter, _) in zip(qubits, seen()):
            if letter == "y":
                yield self.release(qubit, "s", "sdg")
        (first, first_negated), (second, second_negated) = seen()
        yield "cz" if first == second else "cx", tuple(qubits[:: 1 if first == "z" else -1]), PLAIN, 0, None
        # Negating one Pauli multiplies the gate by the other, and negating both, by -1 as well.
        if first_negated:
            self[qubits[1]] = _times(self[qubits[1]], _gate(second))
        if second_negated:
            self[qubits[0]] = _times(self[qubits[0]], _gate(first))
        if first_negated and second_negated:
            self[qubits[0]] = _times(self[qubits[0]], _gate("rz", (2 * np.pi,)))


def without_frames(ops: Sequence[Op]) -> Iterator[Op]:
    """The same unitary. Operations that take values keep their order."""
    names = {op[0] for op in ops}
    if not ("ecr" in names or {"cz", "sx"} <= names):  # CNOTs that stand as they were written fuse best
        yield from ops
        return
    frames = _Frames()
    for op in ops:
        name, qubits, context, _, detail = op
        if context == PLAIN and (name in _CLIFFORDS or (name in BASIS_GATES and detail)):
            frames.hold(qubits[0], _gate(name, detail or ()))
        elif context == PLAIN and name in _PAULIS:
            yield from frames.entangle(qubits, _PAULIS[name])
        elif context == PLAIN and name == "ecr":
            frames.hold(qubits[0], _gate("rz", (np.pi / 2,)))
            frames.hold(qubits[1], _gate("sx"))
            yield from frames.entangle(qubits, _PAULIS["cx"])
            frames.hold(qubits[0], _gate("x"))
        else:
            for qubit in qubits + context.controls:
                yield from frames.flush(qubit)
            yield op
    for qubit in list(frames):
        yield from frames.flush(qubit)
