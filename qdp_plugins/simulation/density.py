"""Answers a query from a density matrix, which the kernels run as a state of twice the qubits.

Where the end of the circuit is the same for all rows and few numbers are wanted, their operators are moved back
through that end instead, once for the whole batch.
"""

from collections.abc import Sequence
from functools import cached_property, partial
from itertools import accumulate, pairwise

import numpy as np
from torch import Tensor

from qdp_plugins.backends.axes import to_last
from qdp_plugins.backends.tensors import matmul
from qdp_plugins.bridges.libraries import library_of
from qdp_plugins.layers import Load, Word
from qdp_plugins.layers.gates import inverse
from qdp_plugins.layers.noise import Superoperator
from qdp_plugins.passes.doubling import doubled
from qdp_plugins.passes.lowering import Lowered
from qdp_plugins.passes.sharing import split_off_shared
from qdp_plugins.planning.planner import make_plan
from qdp_plugins.routes.query import Answers, Query
from qdp_plugins.runtime import memory
from qdp_plugins.runtime.circuit import Circuit, Numbers, Outcome
from qdp_plugins.runtime.target import Target

MOST_QUBITS = memory.MAX_QUBITS // 2
OPERATOR_COPIES = 16  # that must fit, with their gradients and checkpoints, since they are not cut into chunks


class DensityRoute:
    def __init__(self, query: Query) -> None:
        n, self.query = query.num_qubits, query
        if n > MOST_QUBITS:
            raise memory.TooLargeError(
                f"A density matrix of {n} qubits needs at least 2^{2 * n - 27} GiB of memory. Use shots, which draw "
                "trajectories of one state each, or measure observables that fewer qubits can affect."
            )
        self.num_outputs = len(query.words) + sum(1 << len(qubits) for qubits in query.marginals)
        self._backward: dict[frozenset[int], _MovedBack] = {}  # by the operands that differ by row

    @cached_property
    def _forward(self) -> "_Density":
        return _Density(self.query.num_qubits, self.query.layers)

    def run(self, numbers: Numbers, target: Target) -> Answers:
        size = OPERATOR_COPIES * self.num_outputs * target.dtype.itemsize << 2 * self.query.num_qubits
        if not self.query.reduced and self.num_outputs < 2 * numbers.rows - 1 and memory.fits(size, target.device):
            batched = frozenset(k for k, operand in enumerate(numbers.operands) if len(operand) > 1)
            if batched not in self._backward:
                self._backward[batched] = _MovedBack(self.query, batched)
            if self._backward[batched].saves_work(self.num_outputs, numbers.rows):
                return self._backward[batched].run(numbers, target)
        circuit, read = self._forward.circuit(numbers), partial(self._read, target)
        return Answers.of(self.query, library_of(numbers.shared).measure_in_chunks(circuit, target, read))

    def _read(self, target: Target, outcome: Outcome) -> list[Tensor]:
        entries, query, size = outcome.states, self.query, 1 << self.query.num_qubits
        assert entries is not None
        results = [_expectations(entries, query.words, size, target)] if query.words else []
        results += [to_last(entries[:, :: size + 1].real, qubits).sum(1) for qubits in query.marginals]
        return results + [_partial_trace(entries, qubits, query.num_qubits) for qubits in query.reduced]


class _Density:
    """Layers as they act on a density matrix; or with `adjoint`, on operators that are given as one more operand."""

    def __init__(self, num_qubits: int, layers: Sequence[Lowered], adjoint: bool = False) -> None:
        both_sides, self._operands = doubled(num_qubits, layers)
        if adjoint:
            both_sides = [Load(tuple(range(2 * num_qubits)), 2 * len(self._operands), "as-is"), *inverse(both_sides)]
        self._plan = make_plan(2 * num_qubits, both_sides)

    def circuit(self, numbers: Numbers, *operators: Tensor) -> Circuit:
        pairs = [each for k in self._operands for each in (numbers.operands[k], numbers.operands[k].conj())]
        return Circuit(self._plan, numbers.rows, numbers.per_row, numbers.shared, (*pairs, *operators))


class _MovedBack:
    """An operator's mean is real, so two of them travel as the real and the imaginary part of one."""

    def __init__(self, query: Query, batched: frozenset[int]) -> None:
        n, self.query = query.num_qubits, query
        self.own, self.shared = split_off_shared(query.layers, batched)
        self.is_pure = not any(isinstance(layer, Superoperator) for layer in self.own)
        self.start = make_plan(n, self.own) if self.is_pure else _Density(n, self.own)  # type: ignore[arg-type]
        self.end = _Density(n, self.shared, adjoint=True)

        # [operators, 2^n]: each has at most one entry in a row.
        size, index = 1 << n, np.arange(1 << n)
        tables = [_word_entries(query.words, size)] if query.words else []
        for qubits in query.marginals:
            outcomes = sum((index >> qubit & 1) << k for k, qubit in enumerate(qubits)) + 0 * index
            projectors = outcomes == np.arange(1 << len(qubits))[:, None]
            tables.append((np.broadcast_to(index * (size + 1), projectors.shape), projectors))
        places, entries = (np.concatenate(parts) for parts in zip(*tables))
        self.count, number = len(places), np.arange(len(places))[:, None]
        self.places, self.entries = (places + number // 2 * size**2).ravel(), (entries * 1j ** (number % 2)).ravel()

    def saves_work(self, outputs: int, rows: int) -> bool:
        return self.is_pure or (rows - outputs / 2) * len(self.shared) > rows * outputs / 8  # a product for each pair

    def run(self, numbers: Numbers, target: Target) -> Answers:
        size, pairs, device = 1 << self.query.num_qubits, -(-self.count // 2), target.device
        library = library_of(numbers.shared)
        entries = library.cast(library.constant(self.entries, device), target.dtype)
        operators = library.add_at(library.zeros((pairs * size**2,), entries), self.places, entries)
        shared = Numbers(pairs, None, numbers.shared, numbers.operands)
        moved = library.compute_states(self.end.circuit(shared, operators.reshape(pairs, -1)), target)

        def means(outcome: Outcome) -> list[Tensor]:
            states = outcome.states
            assert states is not None
            if self.is_pure:  # `moved` is indexed by row + 2^n * column
                side_by_side = moved.reshape(pairs, size, size).swapaxes(0, 1).reshape(size, -1)
                kets = matmul(states, side_by_side).reshape(-1, pairs, size)
                paired = (kets * states.conj()[:, None]).sum(2)
            else:
                paired = matmul(states.conj(), moved.T)
            return [library.xp.stack([paired.real, paired.imag], 2).reshape(-1, 2 * pairs)[:, : self.count]]

        start = self.start.circuit(numbers) if isinstance(self.start, _Density) else Circuit(self.start, *numbers)
        (table,) = library.measure_in_chunks(start, target, means, 3 * pairs if self.is_pure else 1)
        widths = [len(self.query.words)] * bool(self.query.words) + [1 << len(each) for each in self.query.marginals]
        edges = pairwise(accumulate(widths, initial=0))
        return Answers.of(self.query, [table[:, start:stop] for start, stop in edges])


def _word_entries(words: Sequence[Word], size: int) -> tuple[np.ndarray, np.ndarray]:
    """[words, 2^n] twice: the place of the entry in each row of a word's matrix, and its value."""
    index, (x, z) = np.arange(size), np.array(words).T[:, :, None]
    values = (-1j) ** (np.bitwise_count(x & z) % 4) * (1 - 2.0 * (np.bitwise_count(index & z) % 2))
    return index + size * (index ^ x), values


def _expectations(entries: Tensor, words: Sequence[Word], size: int, target: Target) -> Tensor:
    """As many words go at once as would read the whole matrix."""
    parts, library = [], library_of(entries)
    for start in range(0, len(words), size):
        places, values = _word_entries(words[start : start + size], size)
        picked = entries[:, library.constant(places, target.device)]
        parts.append((picked * library.cast(library.constant(values.conj(), target.device), target.dtype)).real.sum(2))
    return library.xp.concatenate(parts, 1)


def _partial_trace(entries: Tensor, qubits: tuple[int, ...], num_qubits: int) -> Tensor:
    size, rest = 1 << len(qubits), 1 << num_qubits - len(qubits)
    grouped = to_last(entries, (*(qubit + num_qubits for qubit in qubits), *qubits))  # [rows, others, row, column]
    return grouped[:, :: rest + 1].sum(1).reshape(len(entries), size, size)
