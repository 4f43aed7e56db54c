"""Angles name where their numbers will be found, so that one plan serves every call."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple


class Slot(NamedTuple):
    """A column of a circuit's per-row values, or an entry of the values that all rows share."""

    column: int
    per_row: bool


@dataclass(frozen=True, slots=True)
class Angle:
    """scale * product of (value + shift) over at most two slots. With no slot it is the constant `scale`."""

    scale: float
    slots: tuple[Slot, ...] = ()
    shift: float = 0.0

    @staticmethod
    @lru_cache(maxsize=1 << 14)  # every new circuit asks for the same ones
    def at(column: int, per_row: bool = True) -> "Angle":
        return Angle(1.0, (Slot(column, per_row),))

    @property
    def per_row(self) -> bool:
        return bool(self.slots) and (self.slots[0].per_row or self.slots[-1].per_row)

    def __mul__(self, factor: float) -> "Angle":
        return Angle(self.scale * factor, self.slots, self.shift)

    __rmul__ = __mul__

    def __neg__(self) -> "Angle":
        return self * -1.0

    def evaluate(self, row: Sequence[Any]) -> Any:
        """The angle for one row of anything that adds and multiplies: numbers, arrays or symbols."""
        result: Any = self.scale
        for slot in self.slots:
            result = (row[slot.column] + self.shift if self.shift else row[slot.column]) * result
        return result
