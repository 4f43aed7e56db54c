"""What an encoding is given: the features of one row, as angles that will be filled in later."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from qdp_plugins.layers import Angle, Slot

Derived = tuple[Callable[[np.ndarray], Any], tuple[int, ...]]  # a function, and the features that it takes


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

    def apply(self, function: Callable[[np.ndarray], Any], chosen: Sequence[int]) -> Angle:
        """Any function of an array of the chosen features. It is computed before the kernels run."""
        return Angle.at(self.derived.setdefault((function, tuple(chosen)), self.width + len(self.derived)))


class _ShiftedProduct(float):
    def __call__(self, features: np.ndarray) -> Any:
        return np.prod(features + float(self))


def derive(derived: Sequence[Derived], row: Sequence[Any]) -> list[Any]:
    """The derived values for one row of numbers or symbols, or for a list of columns."""
    entries = np.fromiter(row, dtype=object, count=len(row))
    return [function(entries[list(chosen)]) for function, chosen in derived]


def with_derived(derived: Sequence[Derived], features: Tensor) -> Tensor:
    """[rows, width + derived] in float64, differentiably."""
    if not derived:
        return features
    columns = features.double().unbind(1)
    extra = derive(derived, [_Column(column) for column in columns])
    extra = [v.tensor if isinstance(v, _Column) else torch.full_like(columns[0], float(v)) for v in extra]
    return torch.stack([*columns, *extra], 1)


class _Column(np.lib.mixins.NDArrayOperatorsMixin):
    """One feature of all rows, passing for a scalar. So a function written for one row runs on the whole batch."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if any(isinstance(value, np.ndarray) and value.ndim for value in inputs):
            return ufunc(*(np.asarray(value, dtype=object) for value in inputs))
        return self._call(ufunc.__name__, *inputs)

    def __getattr__(self, name: str) -> Callable[[], "_Column"]:
        """NumPy computes `sin` of an object array by calling each entry's `sin` method."""
        if not isinstance(getattr(np, name, None), np.ufunc):
            raise AttributeError(name)
        return lambda: self._call(name, self)

    def __bool__(self) -> bool:
        raise ValueError("A data map cannot branch on a feature. Write it with arithmetic and NumPy's functions.")

    __float__ = __bool__

    def _call(self, name: str, *inputs: Any) -> "_Column":
        function = getattr(torch, {"power": "pow", "conjugate": "conj"}.get(name, name), None)
        if function is None:
            raise ValueError(f"A data map cannot use {name}, which torch lacks. Write it with other functions.")
        like = self.tensor
        return _Column(function(*(v.tensor if isinstance(v, _Column) else like.new_full((), v) for v in inputs)))
