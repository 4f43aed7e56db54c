"""Many angles at once, in torch operations that autograd follows."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from qdp_plugins.backends.constants import constant
from qdp_plugins.layers import Angle
from qdp_plugins.runtime.circuit import Numbers


class AngleTable:
    def __init__(self, angles: Sequence[Angle]) -> None:
        slots = sorted({slot for angle in angles for slot in angle.slots}, key=lambda s: (not s.per_row, s.column))
        self.per_row = np.array([slot.column for slot in slots if slot.per_row], np.int64)
        self.shared = np.array([slot.column for slot in slots if not slot.per_row], np.int64)
        self.is_per_row = len(self.per_row) > 0
        self.scales = np.array([angle.scale for angle in angles], np.float64)
        # The values in use lie side by side, and a 1 after them stands for each factor that an angle lacks.
        places = {slot: place for place, slot in enumerate(slots)}
        self.factors = [
            (
                np.array([places[angle.slots[k]] if k < len(angle.slots) else len(slots) for angle in angles]),
                np.array([angle.shift if k < len(angle.slots) else 0.0 for angle in angles]),
            )
            for k in range(max(len(angle.slots) for angle in angles))
        ]

    def evaluate(self, numbers: Numbers, device: torch.device) -> Tensor:
        """[rows, angles] in float64, or [1, angles] if none depends on the row."""
        parts = []
        for tensor, columns in ((numbers.per_row, self.per_row), (numbers.shared, self.shared)):
            if tensor is not None and len(columns):
                parts.append(tensor.to(device).index_select(-1, constant(columns, None, device)).double())
        parts.append(torch.ones(1, dtype=torch.float64, device=device))
        values = torch.cat([part.expand(numbers.rows if self.is_per_row else 1, -1) for part in parts], 1)
        angles = constant(self.scales, None, device)[None]
        for places, shifts in self.factors:
            factor = values.gather(1, constant(places, None, device).expand(len(values), -1))
            angles = angles * (factor + constant(shifts, None, device) if shifts.any() else factor)
        return angles
