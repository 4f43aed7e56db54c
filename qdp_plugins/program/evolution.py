"""The exact exponential of a sum of Pauli words, with the time left as an angle."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from qdp_plugins.layers import Angle, mask_of
from qdp_plugins.program.operations import Constant, Inverse, Matrix, Operation, PauliRotation, Qubits
from qdp_plugins.runtime import memory


class PauliTerm(NamedTuple):
    letters: str
    qubits: Qubits
    coefficient: float

    def mask(self, letters: str) -> int:
        return mask_of(qubit for letter, qubit in zip(self.letters, self.qubits) if letter in letters)


def evolution(terms: Sequence[PauliTerm], time: Angle) -> list[Operation]:
    """exp(-i time H). Each set of terms that do not commute is a diagonal between two changes of basis."""
    operations: list[Operation] = []
    for clash in _clashing_sets(terms):
        if len(clash) == 1:
            operations.append(PauliRotation(clash[0].letters, clash[0].qubits, time * (2 * clash[0].coefficient)))
            continue
        qubits = tuple(sorted({qubit for term in clash for qubit in term.qubits}))
        energies, vectors = np.linalg.eigh(_matrix(clash, qubits))
        basis = Matrix(qubits, Constant(vectors))
        operations.append(Inverse((basis,)))
        for mask, size in enumerate(_walsh(energies).tolist()):
            chosen = tuple(qubit for k, qubit in enumerate(qubits) if mask >> k & 1)
            operations.append(PauliRotation("Z" * len(chosen), chosen, time * (2 * size)))
        operations.append(basis)
    return operations


def _clashing_sets(terms: Sequence[PauliTerm]) -> list[list[PauliTerm]]:
    """Terms of different sets commute."""
    masks = [(term.mask("XY"), term.mask("YZ")) for term in terms]
    if not any(x for x, _ in masks):
        return [[term] for term in terms]
    sets, left = [], list(range(len(terms)))
    while left:
        members = [left.pop(0)]
        for member in members:  # it grows while it is read
            x, z = masks[member]
            clashes = {k for k in left if (x & masks[k][1] ^ z & masks[k][0]).bit_count() % 2}
            members += sorted(clashes)
            left = [k for k in left if k not in clashes] if clashes else left
        sets.append([terms[k] for k in members])
    return sets


def _matrix(terms: Sequence[PauliTerm], qubits: Qubits) -> np.ndarray:
    what = f"The exact evolution of terms that do not commute, on {len(qubits)} qubits,"
    size = 5 * 16 << 2 * min(len(qubits), memory.MAX_QUBITS)
    memory.require(size, torch.device("cpu"), what, "Decompose the gate, to simulate its product formula.")
    columns = np.arange(1 << len(qubits))
    matrix = np.zeros((len(columns), len(columns)), complex)
    for term in terms:
        rows, entries = columns.copy(), np.full(len(columns), term.coefficient * 1j ** term.letters.count("Y"))
        for letter, place in zip(term.letters, map(qubits.index, term.qubits)):
            rows ^= (letter in "XY") << place
            entries *= 1 - 2 * (columns >> place & (letter in "YZ"))
        matrix[rows, columns] += entries
    return matrix


def _walsh(values: np.ndarray) -> np.ndarray:
    """The coefficient of each product of Zs in a diagonal."""
    for bit in range(len(values).bit_length() - 1):
        low, high = values.reshape(-1, 2, 1 << bit).swapaxes(0, 1)
        values = np.stack([low + high, low - high], 1).ravel() / 2
    return values
