"""Finds the CNOTs again in a circuit that was transpiled to CZ or ECR gates.

Each CNOT has become a two-qubit gate among constant one-qubit Clifford gates. As written, each would start a new
stage. So those gates are held back, as one "frame" per qubit, while the gates that follow move through it.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np

from qdp_plugins.layers import Angle
from qdp_plugins.layers.gates import fixed
from qdp_plugins.program.emitter import emit
from qdp_plugins.program.operations import Apply, Channel, Operation
from qdp_plugins.program.traversal import qubits_in

Frame = tuple[tuple[complex, ...], ...]  # a Clifford gate's matrix. With their phases there are 192.

QUARTER = math.pi / 2
_PAULIS = {"cx": "zx", "cz": "zz"}  # each flips the sign where both of its Paulis are -1


def without_frames(operations: Sequence[Operation]) -> tuple[Operation, ...]:
    """The same unitary, global phase included."""
    names = {operation.gate if isinstance(operation, Apply) else type(operation) for operation in operations}
    # CNOTs that stand as they were written fuse best, and no gate moves through noise.
    if Channel in names or not ("ecr" in names or {"cz", "sx"} <= names):
        return tuple(operations)
    frames = _Frames()
    rewritten = [part for operation in operations for part in frames.pass_through(operation)]
    return (*rewritten, *(part for qubit in list(frames) for part in frames.flush(qubit)))


def _snapped(matrix: object) -> Frame:
    """Entries are exact, so no error builds up: the square of each part is a multiple of 1/4."""
    array = np.asarray(matrix, complex)
    real, imag = (np.sign(part) * np.sqrt(np.round(4 * part**2) / 4) + 0.0 for part in (array.real, array.imag))
    return tuple(map(tuple, (real + 1j * imag).tolist()))


_NAMED = {
    name: _snapped(matrix)
    for name, matrix in {
        "id": [[1, 0], [0, 1]],
        "x": [[0, 1], [1, 0]],
        "y": [[0, -1j], [1j, 0]],
        "z": [[1, 0], [0, -1]],
        "h": np.array([[1, 1], [1, -1]]) / math.sqrt(2),
        "s": [[1, 0], [0, 1j]],
        "sdg": [[1, 0], [0, -1j]],
        "sx": np.array([[1 + 1j, 1 - 1j], [1 - 1j, 1 + 1j]]) / 2,
        "sxdg": np.array([[1 - 1j, 1 + 1j], [1 + 1j, 1 - 1j]]) / 2,
    }.items()
}


@cache
def _turned(quarters: tuple[int, ...]) -> Frame:
    """RZ of one angle or U of three, each in quarter turns."""
    if len(quarters) == 1:
        return _snapped(np.diag(np.exp(np.array([-0.5j, 0.5j]) * QUARTER * quarters[0])))
    theta, phi, lam = quarters
    cosine, sine = math.cos(theta * QUARTER / 2), math.sin(theta * QUARTER / 2)
    return _snapped([[cosine, -(1j**lam) * sine], [1j**phi * sine, 1j ** (phi + lam) * cosine]])


def _as_frame(gate: Apply) -> Frame | None:
    if gate.gate in ("rz", "u") and not any(angle.slots or angle.scale / QUARTER % 1 for angle in gate.angles):
        return _turned(tuple(round(angle.scale / QUARTER) % 8 for angle in gate.angles))
    return _NAMED.get(gate.gate)


@cache
def _times(left: Frame, right: Frame) -> Frame:
    return _snapped(np.array(left) @ np.array(right))


@cache
def _behind(frame: Frame, pauli: str) -> tuple[str, bool]:
    """The Pauli that does before the frame what this one does after it, and whether it is negated."""
    moved = np.array(frame).conj().T @ np.array(_NAMED[pauli]) @ np.array(frame)
    overlaps = {letter: np.trace(moved @ np.array(_NAMED[letter])).real for letter in "xyz"}
    letter = max(overlaps, key=lambda letter: abs(overlaps[letter]))
    return letter, overlaps[letter] < 0


@cache
def _as_gates(frame: Frame) -> list[Apply]:
    """On qubit 0."""
    if frame in (_NAMED["id"], _NAMED["h"]):
        return [Apply("h", (0,))] * (frame == _NAMED["h"])
    return [Apply(name, qubits, (Angle(angle or 0.0),)) for name, qubits, angle in emit(fixed(frame, 0), [0.0])]


class _Frames(dict[int, Frame]):
    def __missing__(self, qubit: int) -> Frame:
        return _NAMED["id"]

    def pass_through(self, operation: Operation) -> Iterator[Operation]:
        match operation:
            case Apply(qubits=(qubit,)) if frame := _as_frame(operation):
                self.hold(qubit, frame)
            case Apply("cx" | "cz" as name, qubits):
                yield from self.entangle(qubits, _PAULIS[name])
            case Apply("ecr", qubits):
                self.hold(qubits[0], _turned((1,)))
                self.hold(qubits[1], _NAMED["sx"])
                yield from self.entangle(qubits, _PAULIS["cx"])
                self.hold(qubits[0], _NAMED["x"])
            case _:
                for qubit in operation.qubits if isinstance(operation, Apply) else sorted(qubits_in([operation])):
                    yield from self.flush(qubit)
                yield operation

    def hold(self, qubit: int, gate: Frame) -> None:
        self[qubit] = _times(gate, self[qubit])

    def release(self, qubit: int, name: str, undo: str) -> Apply:
        """One gate off the front of the frame."""
        self[qubit] = _times(self[qubit], _NAMED[undo])
        return Apply(name, (qubit,))

    def flush(self, qubit: int) -> Iterator[Apply]:
        if _behind(self[qubit], "z") == ("z", True):
            yield self.release(qubit, "x", "x")
        for gate in _as_gates(self.pop(qubit, _NAMED["id"])):
            yield Apply(gate.gate, (qubit,) * len(gate.qubits), gate.angles)

    def entangle(self, qubits: Sequence[int], paulis: str) -> Iterator[Apply]:
        def seen() -> list[tuple[str, bool]]:
            return [_behind(self[qubit], pauli) for qubit, pauli in zip(qubits, paulis)]

        if all(letter != "z" for letter, _ in seen()):
            yield from self.flush(qubits[0])
        for qubit, (letter, _) in zip(qubits, seen()):
            if letter == "y":
                yield self.release(qubit, "s", "sdg")
        (first, first_negated), (second, second_negated) = seen()
        yield Apply("cz" if first == second else "cx", tuple(qubits[:: 1 if first == "z" else -1]))
        # Negating one Pauli multiplies the gate by the other, and negating both, by -1 as well.
        if first_negated:
            self[qubits[1]] = _times(self[qubits[1]], _NAMED[second])
        if second_negated:
            self[qubits[0]] = _times(self[qubits[0]], _NAMED[first])
        if first_negated and second_negated:
            self[qubits[0]] = _times(self[qubits[0]], _turned((4,)))
