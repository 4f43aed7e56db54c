"""What a route is asked, and what it answers. Where qubits are listed, the first is the result's lowest bit."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from torch import Tensor

from qdp_plugins.layers import Layer, Word, mask_of, qubits_of
from qdp_plugins.runtime.circuit import Numbers
from qdp_plugins.runtime.target import Target


class Query(NamedTuple):
    """Layers that start from |0...0>, and what is wanted of the state that they make."""

    num_qubits: int
    layers: tuple[Layer, ...]
    words: tuple[Word, ...] = ()
    marginals: tuple[tuple[int, ...], ...] = ()  # the qubits of each
    reduced: tuple[tuple[int, ...], ...] = ()  # likewise

    @property
    def operators(self) -> list[Word]:
        """For each measurement, the qubits where it has an X part and where a Z part. In the order of the fields."""
        marginals = (Word(0, mask_of(qubits)) for qubits in self.marginals)
        return [*self.words, *marginals, *(Word(mask, mask) for mask in map(mask_of, self.reduced))]

    @property
    def measured(self) -> Word:
        """The union of the `operators`."""
        x = z = 0
        for operator in self.operators:
            x, z = x | operator.x, z | operator.z
        return Word(x, z)

    def moved(self, place: Callable[[int], int]) -> "Query":
        """The same measurements on other qubits, with no layers."""
        words = (Word(*(mask_of(map(place, qubits_of(mask))) for mask in word)) for word in self.words)
        others = (tuple(tuple(map(place, qubits)) for qubits in field) for field in (self.marginals, self.reduced))
        return Query(self.num_qubits, (), tuple(words), *others)


class Answers(NamedTuple):
    expectations: Tensor | None  # [rows, words], real
    marginals: Sequence[Tensor] = ()  # each [rows, 2^k] probabilities
    reduced: Sequence[Tensor] = ()  # each a [rows, 2^k, 2^k] density matrix

    @property
    def tensors(self) -> list[Tensor]:
        return [*([] if self.expectations is None else [self.expectations]), *self.marginals, *self.reduced]

    @staticmethod
    def of(query: Query, tensors: Sequence[Tensor]) -> "Answers":
        """The inverse of `tensors`."""
        expectations, others = (tensors[0], tensors[1:]) if query.words else (None, tensors)
        return Answers(expectations, others[: len(query.marginals)], others[len(query.marginals) :])


class Route(Protocol):
    """Built once for a query, and run with any numbers."""

    def run(self, numbers: Numbers, target: Target) -> Answers:
        """Differentiable in all the numbers. A row with a bad value that the answers depend on comes out as NaN."""


class Simulator(NamedTuple):
    """How a narrow query is run as one state."""

    prepare: Callable[[Query], Route]
    bits_per_qubit: int = 1  # of the state's index: 2 for a density matrix
