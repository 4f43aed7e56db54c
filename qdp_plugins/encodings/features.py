"""What an encoding is given: the features of one row, as angles that will be filled in later."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from qdp_plugins.encodings.data_maps import DataMap, Derived
from qdp_plugins.layers import Angle, Slot


class Features:
    def __init__(self, width: int, num_qubits: int) -> None:
        self.width, self.num_qubits = width, num_qubits
        self.qubits = range(num_qubits)
        self.derived: dict[Derived, int] = {}  # the column of each, after the features' own

    def __iter__(self) -> Iterator[Angle]:
        return map(Angle.at, range(self.width))

    def __getitem__(self, k: int) -> Angle:
        return Angle.at(k)

    def product(self, chosen: Sequence[int], shift: float = 0.0) -> Angle:
        """The product of (x_k + shift). Kernels multiply two factors themselves."""
        if len(chosen) <= 2:
            return Angle(1.0, tuple(Slot(k, True) for k in chosen), shift)
        return self.apply(_ShiftedProduct(shift), chosen)

    def apply(self, function: DataMap, chosen: Sequence[int]) -> Angle:
        """Any function of a list of the chosen features. It is computed before the kernels run."""
        return Angle.at(self.derived.setdefault((function, tuple(chosen)), self.width + len(self.derived)))


@dataclass(frozen=True)
class _ShiftedProduct:
    shift: float

    def __call__(self, features: list[Any]) -> Any:
        return math.prod(feature + self.shift for feature in features)
