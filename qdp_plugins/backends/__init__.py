"""What a backend provides. `numba`, `triton` and `torch` are the three, and they run the same plans.

States are contiguous [rows, 2^n] complex tensors. A backend never writes to a tensor that it is given.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

from torch import Tensor, device, dtype, float64

from qdp_plugins.layers import Word
from qdp_plugins.planning.planner import Plan

PER_ROW, SHARED, FIRST_OPERAND = range(3)  # places in `Numbers.flat`

Needs = dict[str, int]  # bytes of memory, by what they hold


class Numbers(NamedTuple):
    """What a plan's slots and operands name. Backends get them on their device, in single or double precision."""

    rows: int
    per_row: Tensor | None = None  # [rows, columns]
    shared: Tensor | None = None  # [entries]
    operands: tuple[Tensor, ...] = ()  # each [rows or 1, ...], for Load and Dense layers

    @property
    def flat(self) -> tuple[Tensor | None, ...]:
        return self.per_row, self.shared, *self.operands

    @property
    def tensors(self) -> list[Tensor]:
        return [tensor for tensor in self.flat if tensor is not None]

    def take(self, rows: slice) -> "Numbers":
        per_row = None if self.per_row is None else self.per_row[rows]
        operands = tuple(operand[rows] if len(operand) == self.rows else operand for operand in self.operands)
        return Numbers(len(range(self.rows)[rows]), per_row, self.shared, operands)


class Outcome(NamedTuple):
    states: Tensor | None  # [rows, 2^n], if the plan asks for them
    expectations: Tensor | None  # [rows, words], real, if the plan has words


@dataclass
class Trail:
    """What travels back through a plan. Programs replace its tensors, which frees the old ones at once."""

    state: Tensor | None  # the one that a program made, or for a lossy program the one that went in
    cotangent: Tensor | None  # of the state that it made
    weights: Tensor | None  # the expectations' gradient, which the last program takes


class Sums:
    """Adds up the gradients of the wanted tensors of `Numbers.flat`."""

    def __init__(self, numbers: Numbers, wanted: Sequence[bool]) -> None:
        self.numbers, self.wanted = numbers, wanted
        self.gradients: list[Tensor | None] = [None] * len(wanted)

    def add(self, place: int, gradient: Tensor) -> None:
        """Takes over the tensor, and may write to it."""
        before = self.gradients[place]
        self.gradients[place] = gradient if before is None else before.add_(gradient)

    @cached_property
    def values(self) -> Numbers:
        """Float64 totals for the wanted per-row and shared values, to add to in place. Not to be mixed with `add`."""
        for place, tensor in enumerate(self.numbers.flat[:FIRST_OPERAND]):
            if self.wanted[place] and tensor is not None:
                self.gradients[place] = tensor.new_zeros(tensor.shape, dtype=float64)
        return Numbers(self.numbers.rows, self.gradients[PER_ROW], self.gradients[SHARED])


class Program(Protocol):
    """A plan or a part of one, ready for one dtype and device."""

    lossy: bool = False  # whether it cannot be undone

    def warm_up(self, numbers: Numbers) -> None:
        """Hears that a backward pass will follow, in case it can compile that meanwhile."""
        return

    def forward(self, numbers: Numbers, state: Tensor | None, keep: bool) -> Outcome:
        """From the state, or from nothing if it opens the plan. Without `keep`, only the expectations are wanted."""

    def backward(self, numbers: Numbers, trail: Trail, sums: Sums, carry: bool) -> None:
        """Adds to `sums`, and with `carry` moves the trail to its own start.

        A program for a whole plan also takes a trail without a state, and computes that again.
        """

    def needs(self, rows: int, backward: bool) -> Needs:
        """Working memory, beyond the states that go in and one that comes out."""


class Paulis(Protocol):
    words: Sequence[Word]

    def overlaps(self, bra: Tensor, ket: Tensor) -> Tensor:
        """[rows, words]: Re <bra|P|ket>."""

    def weighted(self, weights: Tensor, ket: Tensor) -> Tensor:
        """[rows, 2^n]: the sum of weights[:, k] P_k |ket>."""


class Backend(Protocol):
    def program_for(self, plan: Plan, dtype: dtype, device: device, tile_qubits: int) -> Program: ...

    def Paulis(self, words: Sequence[Word], num_qubits: int, device: device) -> Paulis: ...

    def state_gram(self, x: Tensor, y: Tensor | None, squared: bool) -> Tensor:
        """<x_i|y_j>, or its squared magnitude, at most 1. Without `y`: exactly Hermitian, with a diagonal of 1."""

    def product_gram(self, x: Tensor, y: Tensor | None, squared: bool) -> Tensor:
        """`state_gram` for product states, given as their [rows, factors, amplitudes] in complex128."""
