"""Groups Pauli words so that many are measured in one pass."""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from qdp_plugins.layers import Affine, Word, mask_of
from qdp_plugins.planning.steps import Measure, Reading

LOOKAHEAD = 512  # families that a pass leaves out before it stops looking


class Group(NamedTuple):
    """Families that flip only the `qubits`, once the state is read through `source`."""

    qubits: int
    source: Affine | None
    measures: tuple[Measure, ...]


def families(words: Sequence[Word]) -> list[Measure]:
    """A word is i^(its number of Ys) X^x Z^z. That power of i picks the part of the products, and the sign."""
    members = defaultdict(list)
    for column, (x, z) in enumerate(words):
        ys = (x & z).bit_count()
        members[x, bool(ys & 1)].append(Reading(column, z, -1 if ys + 1 & 2 else 1))
    return [Measure(x, imaginary, tuple(readings)) for (x, imaginary), readings in members.items()]


def packed(measures: Sequence[Measure], num_qubits: int, tile: int, contiguous: int) -> Iterator[Group]:
    """A tile may be any subspace of the indices. So it holds every flip that is an XOR of a few, however wide."""
    lowest, waiting = (1 << min(num_qubits, contiguous)) - 1, deque(measures)
    while waiting:
        basis: dict[int, int] = {}  # by their top qubit, which no other vector has
        taken: list[Measure] = []
        passed: list[Measure] = []
        while waiting and len(passed) < LOOKAHEAD:
            measure = waiting.popleft()
            rest = measure.x & ~lowest
            for qubit, vector in basis.items():
                rest ^= vector if rest >> qubit & 1 else 0
            if rest and len(basis) == tile - lowest.bit_count():
                passed.append(measure)
                continue
            if rest:
                top = rest.bit_length() - 1
                basis = {qubit: v ^ rest if v >> top & 1 else v for qubit, v in basis.items()} | {top: rest}
            taken.append(measure)
        waiting.extendleft(reversed(passed))
        qubits, wide = lowest | mask_of(basis), {qubit: v for qubit, v in basis.items() if v != 1 << qubit}
        source = Affine(tuple(wide.get(qubit, 1 << qubit) for qubit in range(num_qubits))) if wide else None
        yield Group(qubits, source, tuple(_seen_through(wide, measure, qubits) for measure in taken))


def _seen_through(columns: dict[int, int], measure: Measure, qubits: int) -> Measure:
    def pulled_back(z: int) -> int:
        return z ^ sum(((z & column ^ z & 1 << qubit).bit_count() & 1) << qubit for qubit, column in columns.items())

    readings = tuple(Reading(column, pulled_back(z), sign) for column, z, sign in measure.readings)
    return Measure(measure.x & qubits, measure.imaginary, readings)
