"""A plan together with its numbers."""

from typing import NamedTuple

from torch import Tensor

from qdp_plugins.planning.planner import Plan


class Numbers(NamedTuple):
    """The tensors may be on any device, of any real dtype (operands complex too), and may need gradients."""

    rows: int
    per_row: Tensor | None = None  # [rows, columns]
    shared: Tensor | None = None  # [entries]
    operands: tuple[Tensor, ...] = ()  # each [rows or 1, ...], for Load and Dense layers

    @property
    def tensors(self) -> list[Tensor]:
        return [tensor for tensor in (self.per_row, self.shared, *self.operands) if tensor is not None]

    def take(self, rows: slice) -> "Numbers":
        per_row = None if self.per_row is None else self.per_row[rows]
        operands = tuple(operand[rows] if len(operand) == self.rows else operand for operand in self.operands)
        return Numbers(len(range(self.rows)[rows]), per_row, self.shared, operands)


class Circuit(NamedTuple):
    """`Circuit(plan, *numbers)`."""

    plan: Plan
    rows: int
    per_row: Tensor | None = None
    shared: Tensor | None = None
    operands: tuple[Tensor, ...] = ()

    @property
    def numbers(self) -> Numbers:
        return Numbers(self.rows, self.per_row, self.shared, self.operands)

    @property
    def tensors(self) -> list[Tensor]:
        return self.numbers.tensors

    def take(self, rows: slice) -> "Circuit":
        return Circuit(self.plan, *self.numbers.take(rows))


class Outcome(NamedTuple):
    states: Tensor | None  # [rows, 2^n], if the plan asks for them
    expectations: Tensor | None  # [rows, words], real, if the plan has words
