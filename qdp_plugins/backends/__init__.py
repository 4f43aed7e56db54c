"""What a backend provides. `torch` and `triton` are the two, and they run the same plans.

States are contiguous [rows, 2^n] complex tensors. A backend never writes to a tensor that it is given.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from torch import Tensor, device, dtype

from qdp_plugins.layers import Dense, Word
from qdp_plugins.planning.fused import Block


class Values(NamedTuple):
    """The numbers that slots name, in float32 or float64; or float64 sums of their gradients."""

    rows: int
    per_row: Tensor | None  # [rows, columns]
    shared: Tensor | None  # [entries]

    def take(self, rows: slice) -> "Values":
        return Values(len(range(self.rows)[rows]), None if self.per_row is None else self.per_row[rows], self.shared)


@dataclass
class Pair:
    """A state and its gradient on their way back. Steps replace both, which frees the old ones at once."""

    state: Any
    cotangent: Any

    def apply(self, step: Callable[[Tensor], Tensor]) -> None:
        self.state = step(self.state)
        self.cotangent = step(self.cotangent)


class Program(Protocol):
    """A block, compiled for one dtype and device."""

    def warm_up(self, values: Values) -> None:
        """Gets ready for a forward and a backward pass on values like these."""

    def forward(self, values: Values, state: Tensor | None, keep: bool) -> tuple[Tensor | None, Tensor | None, Any]:
        """The final state (unless `keep` is off), the block's parities, and tables that `backward` can reuse."""

    def backward(
        self, values: Values, tables: Any, pair: Pair, weights: Tensor | None, sums: Values, carry: bool
    ) -> None:
        """Adds to `sums`, and with `carry` moves the pair to the block's start. `weights` is the parities' gradient."""


class Paulis(Protocol):
    words: Sequence[Word]

    def overlaps(self, bra: Tensor, ket: Tensor) -> Tensor:
        """[rows, words]: Re <bra|P|ket>."""

    def weighted(self, weights: Tensor, ket: Tensor) -> Tensor:
        """[rows, 2^n]: the sum of weights[:, k] P_k |ket>."""


class Backend(Protocol):
    def Program(self, block: Block, dtype: dtype, device: device, tile_qubits: int) -> Program: ...

    def Paulis(self, words: Sequence[Word], num_qubits: int, device: device) -> Paulis: ...

    def normalise(self, data: Tensor, size: int, dtype: dtype) -> Tensor:
        """[rows, size] unit rows, zero-padded. A zero or non-finite row comes out as NaN."""

    def one_hot(self, indices: Tensor, size: int, dtype: dtype) -> Tensor:
        """[rows, size]. A row whose index is not a whole number in range comes out as NaN."""

    def dense(self, state: Tensor, matrix: Tensor, layer: Dense) -> Tensor:
        """Applies the matrix, as given, to the layer's targets."""

    def state_gram(self, x: Tensor, y: Tensor | None, squared: bool) -> Tensor:
        """<x_i|y_j>, or its squared magnitude, at most 1. Without `y`: exactly Hermitian, with a diagonal of 1."""

    def product_gram(self, x: Tensor, y: Tensor | None, squared: bool) -> Tensor:
        """`state_gram` for product states, given as their [rows, factors, amplitudes] in complex128."""

    def scratch_states(self, num_qubits: int, rows: int, device: device) -> int:
        """Working memory beyond a step's input and output, counted in states."""
