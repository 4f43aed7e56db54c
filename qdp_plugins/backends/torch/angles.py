"""Evaluates many angles at once, in float64, and hands their gradients back to the values."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from qdp_plugins.backends import Numbers
from qdp_plugins.backends.tensors import table
from qdp_plugins.layers import Angle


class Angles:
    def __init__(self, angles: Sequence[Angle], device: torch.device) -> None:
        # The values in use are gathered side by side: the per-row ones, the shared ones, then a 1 for absent factors.
        slots = sorted({slot for angle in angles for slot in angle.slots}, key=lambda s: (not s.per_row, s.column))
        place = {slot: k for k, slot in enumerate(slots)}
        self.degree = max(1, *(len(angle.slots) for angle in angles))
        factors = [(angle, k) for k in range(self.degree) for angle in angles]
        per_row, shared = ([slot.column for slot in slots if slot.per_row == kind] for kind in (True, False))
        self.per_row = table(per_row, np.int64, device) if per_row else None
        self.shared = table(shared, np.int64, device) if shared else None
        self.split, self.width = len(per_row), len(slots) + 1
        self.one = table([[1.0]], np.float64, device)
        self.places = table(
            [place[a.slots[k]] if k < len(a.slots) else len(slots) for a, k in factors], np.int64, device
        )
        shifts = [angle.shift if k < len(angle.slots) else 0.0 for angle, k in factors]
        self.shifts = table(shifts, np.float64, device) if any(shifts) else None
        self.scales = table([angle.scale for angle in angles], np.float64, device)

    def _factors(self, values: Numbers) -> Sequence[Tensor]:
        rows = values.rows if self.split else 1
        parts = [self.one.expand(rows, 1)]
        if self.shared is not None and values.shared is not None:
            parts.insert(0, values.shared.index_select(0, self.shared).expand(rows, -1))
        if self.per_row is not None and values.per_row is not None:
            parts.insert(0, values.per_row.gather(1, self.per_row.expand(rows, -1)))
        factors = torch.cat(parts, 1).gather(1, self.places.expand(rows, -1))
        factors = factors if self.shifts is None else factors + self.shifts
        return factors.chunk(2, 1) if self.degree == 2 else [factors]

    def evaluate(self, values: Numbers) -> Tensor:
        """[rows, angles], or [1, angles] if none depends on the row."""
        result = self.scales
        for factor in self._factors(values):
            result = factor * result
        return result

    def deposit(self, grad: Tensor, values: Numbers, sums: Numbers) -> None:
        """Adds the chain rule's share of `grad`, which has the shape of `evaluate`, to the sums."""
        grad = grad * self.scales
        if self.degree == 2:
            first, second = self._factors(values)
            grad = torch.cat([grad * second, grad * first], 1)
        gathered = grad.new_zeros(len(grad), self.width).scatter_add_(1, self.places.expand_as(grad), grad)
        if self.per_row is not None and sums.per_row is not None:
            sums.per_row.scatter_add_(1, self.per_row.expand(len(grad), -1), gathered[:, : self.split])
        if self.shared is not None and sums.shared is not None:
            sums.shared.index_add_(0, self.shared, gathered[:, self.split : -1].sum(0))

    def are_wanted(self, sums: Numbers) -> bool:
        per_row = self.per_row is not None and sums.per_row is not None
        return per_row or (self.shared is not None and sums.shared is not None)
