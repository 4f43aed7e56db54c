"""Sets of qubits as bit masks, and affine maps on index bits."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple


def mask_of(qubits: Iterable[int]) -> int:
    mask = 0
    for qubit in qubits:
        mask |= 1 << qubit
    return mask


def qubits_of(mask: int) -> list[int]:
    qubits = []
    while mask:
        qubits.append((mask & -mask).bit_length() - 1)
        mask &= mask - 1
    return qubits


def pick_bits(value: int, qubits: Sequence[int]) -> int:
    """Bit k of the result is bit qubits[k] of the value."""
    return sum((value >> qubit & 1) << k for k, qubit in enumerate(qubits))


def place_bits(value: int, qubits: Sequence[int]) -> int:
    """The inverse of `pick_bits`."""
    return sum((value >> k & 1) << qubit for k, qubit in enumerate(qubits))


def combine(vectors: Sequence[int], mask: int) -> int:
    """The XOR of the vectors that the mask selects."""
    result = 0
    while mask:
        result ^= vectors[(mask & -mask).bit_length() - 1]
        mask &= mask - 1
    return result


def transposed(vectors: Sequence[int]) -> tuple[int, ...]:
    result = [0] * len(vectors)
    for k, vector in enumerate(vectors):
        while vector:
            result[(vector & -vector).bit_length() - 1] |= 1 << k
            vector &= vector - 1
    return tuple(result)


class Affine(NamedTuple):
    """The invertible map index -> offset XOR the columns of the index's set bits."""

    columns: tuple[int, ...]
    offset: int = 0

    @staticmethod
    def identity(num_qubits: int) -> "Affine":
        return Affine(tuple(1 << qubit for qubit in range(num_qubits)))

    def __call__(self, index: int) -> int:
        return combine(self.columns, index) ^ self.offset

    def after(self, first: "Affine") -> "Affine":
        return Affine(tuple(combine(self.columns, column) for column in first.columns), self(first.offset))

    def inverse(self) -> "Affine":
        # Gauss-Jordan on (image, preimage) pairs, until image k is bit k alone.
        pairs = [(column, 1 << k) for k, column in enumerate(self.columns)]
        for k in range(len(pairs)):
            found = next(j for j in range(k, len(pairs)) if pairs[j][0] >> k & 1)
            pairs[k], pairs[found] = pairs[found], pairs[k]
            image, source = pairs[k]
            pairs = [(a ^ image, b ^ source) if j != k and a >> k & 1 else (a, b) for j, (a, b) in enumerate(pairs)]
        columns = tuple(source for _, source in pairs)
        return Affine(columns, combine(columns, self.offset))
