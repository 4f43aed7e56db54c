"""A plan together with its numbers."""

from typing import NamedTuple

from torch import Tensor

from qdp_plugins.backends import Numbers, Outcome
from qdp_plugins.planning.planner import Plan

__all__ = ["Circuit", "Numbers", "Outcome"]


class Circuit(NamedTuple):
    """`Circuit(plan, *numbers)`. The tensors may be on any device, of any dtype, and may need gradients."""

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
