"""Where a program's numbers come from. Each input is declared once, and gets a value in every run."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from qdp_plugins.encodings import Encoding
from qdp_plugins.layers import Angle

Kind = Literal["angles", "coefficients", "amplitudes", "indices", "matrix", "kraus", "density", "observable"]
OPERAND_RANKS: dict[Kind, int] = {"amplitudes": 1, "indices": 0, "matrix": 2, "kraus": 3, "density": 2}


@dataclass(frozen=True, slots=True)
class Input:
    """A value with one more axis than `rank` is a batch, rows first. Observables and coefficients take no batch."""

    kind: Kind
    rank: int
    columns: range = range(0)  # of the angles or the coefficients
    encoding: Encoding | None = None  # whose features the value holds. It checks them, and derives what it reads.
    names: tuple[str, ...] = ()  # for messages: of each entry of angles, or of a whole operand

    @property
    def is_operand(self) -> bool:
        return self.kind not in ("angles", "coefficients")

    @property
    def is_observed(self) -> bool:
        return self.kind in ("coefficients", "observable")


class Inputs:
    """Declares a program's inputs in order, and hands back what its operations and measurements refer to them by."""

    def __init__(self) -> None:
        self._declared: list[Input] = []
        self._angles = self._coefficients = self._operands = 0

    def declared(self) -> tuple[Input, ...]:
        return tuple(self._declared)

    def angle(self) -> Angle:
        """One number."""
        return Angle.at(self._take_angles(1, 0)[0])

    def angles(self, shape: tuple[int, ...], names: tuple[str, ...] = ()) -> np.ndarray:
        """An array of Angles, so that the tensor behind them stays whole."""
        columns = self._take_angles(math.prod(shape), len(shape), names=names)
        return np.array([Angle.at(column) for column in columns], object).reshape(shape)

    def features(self, encoding: Encoding, rank: int = 1) -> tuple[Angle, ...]:
        """What `Encode` needs, from a row of the features of an encoding that does not load its data."""
        return tuple(map(Angle.at, self._take_angles(encoding.width + len(encoding.derived), rank, encoding)))

    def operand(self, kind: Kind, rank: int | None = None, encoding: Encoding | None = None, name: str = "") -> int:
        """The number of an array that is used whole."""
        rank = OPERAND_RANKS[kind] if rank is None else rank
        self._declared.append(Input(kind, rank, encoding=encoding, names=(name,) if name else ()))
        self._operands += 1
        return self._operands - 1

    def coefficients(self, count: int | None = None) -> range:
        """The columns of a vector of an observable's coefficients, or without a count, of one number."""
        columns = range(self._coefficients, self._coefficients + (1 if count is None else count))
        self._declared.append(Input("coefficients", int(count is not None), columns))
        self._coefficients = columns.stop
        return columns

    def _take_angles(
        self, count: int, rank: int, encoding: Encoding | None = None, names: tuple[str, ...] = ()
    ) -> range:
        columns = range(self._angles, self._angles + count)
        self._declared.append(Input("angles", rank, columns, encoding, names))
        self._angles = columns.stop
        return columns
