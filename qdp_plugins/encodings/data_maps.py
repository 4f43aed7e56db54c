"""Runs a function that was written for the features of one row on whole batches, differentiably."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from qdp_plugins.runtime import memory

DataMap = Callable[[list[Any]], Any]  # it takes a list, as in Qiskit, and returns one real number
Derived = tuple[DataMap, tuple[int, ...]]  # a function, and the features that it takes

DERIVED_AT_ONCE = 1 << 20  # values; a function's temporaries take several times as many
_TORCH_NAMES = {"power": "pow", "conjugate": "conj", "equal": "eq", "rint": "round", "fabs": "abs"}


def derive(derived: Sequence[Derived], row: Sequence[Any]) -> list[Any]:
    """The derived values for one row of numbers or symbols, or for a list of columns of any array library."""
    return [_call(function, [row[k] for k in chosen]) for function, chosen in derived]


def with_derived(derived: Sequence[Derived], features: Tensor) -> Tensor:
    """[rows, width + derived] in float64."""
    if not derived:
        return features
    rows, columns = len(features), features.shape[1] + len(derived)
    if rows * columns <= DERIVED_AT_ONCE:
        return _extended(derived, features)
    what = f"Deriving {len(derived):,} angles for {rows:,} rows"
    memory.require(2 * 8 * rows * columns, features.device, what, "Pass fewer rows at a time.")
    return torch.cat([_extended(derived, part) for part in features.split(max(1, DERIVED_AT_ONCE // columns))])


def _extended(derived: Sequence[Derived], features: Tensor) -> Tensor:
    """One call of a function serves all its tuples of one length."""
    columns = dict(enumerate(features.double().unbind(1)))
    groups: defaultdict[tuple[DataMap, int], dict[int, tuple[int, ...]]] = defaultdict(dict)
    for place, (function, chosen) in enumerate(derived, len(columns)):
        groups[function, len(chosen)][place] = chosen
    for (function, _), members in groups.items():
        arguments = [torch.stack([columns[k] for k in some], 1) for some in zip(*members.values())]  # [rows, tuples]
        values = _beside(arguments[0], _call(function, arguments)).double()
        columns.update(zip(members, values.expand_as(arguments[0]).unbind(1)))
    return torch.stack([columns[k] for k in range(len(columns))], 1)


def _call(function: DataMap, values: Sequence[Any]) -> Any:
    result = function([_Scalar(value) for value in values])
    result = result[()] if isinstance(result, np.ndarray) else result
    value = _bare(result)
    is_number = isinstance(result, _Scalar | int | float | np.number) or getattr(result, "ndim", None) == 0
    if not is_number or isinstance(value, complex) or (isinstance(value, Tensor) and value.is_complex()):
        found = "a complex one" if is_number else type(result).__name__
        raise ValueError(
            f"data_map_func must return one real number, got {found}. "
            "Combine the features, as np.prod(x) does, or pick one, as x[0] does."
        )
    return value


class _Scalar(np.lib.mixins.NDArrayOperatorsMixin):
    """Passes for one number, so that `np.prod` and its like combine features and never rows."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, out: Any = None, **options: Any) -> Any:
        if method != "__call__" or any(np.ndim(value) for value in inputs if not isinstance(value, _Scalar)):
            return getattr(ufunc, method)(*(np.asarray(value, dtype=object) for value in inputs), **options)
        return _Scalar(_applied(ufunc.__name__, [_bare(value) for value in inputs]))

    def __getattr__(self, name: str) -> Callable[..., "_Scalar"]:
        """Qiskit's parameters have methods such as `sin`, and NumPy calls them on the entries of a list."""
        if not isinstance(ufunc := getattr(np, name, None), np.ufunc):
            raise AttributeError(name)
        return lambda *others: ufunc(self, *others)

    def __bool__(self) -> bool:
        raise ValueError(
            "data_map_func cannot branch on a feature or turn it into a float. "
            "Write it with arithmetic and NumPy's functions, such as np.sin in place of math.sin."
        )

    __float__ = __bool__


def _bare(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray) and value.ndim == 0:
        value = value.item()
    return value.value if isinstance(value, _Scalar) else value


def _applied(name: str, values: Sequence[Any]) -> Any:
    """NumPy's function of that name, from the library that the values belong to."""
    tensors = [value for value in values if isinstance(value, Tensor)]
    if not tensors:
        library = next((value.__array_namespace__() for value in values if hasattr(value, "__array_namespace__")), np)
        return getattr(library, name)(*values)
    function = getattr(torch, _TORCH_NAMES.get(name, name), None)
    if function is None:
        raise ValueError(f"data_map_func cannot use {name}, which torch lacks. Write it with other functions.")
    return function(*(_beside(max(tensors, key=Tensor.dim), value) for value in values))


def _beside(like: Tensor, value: Any) -> Tensor:
    if isinstance(value, Tensor):
        return value.to(like.device)
    return like.new_full((), value, dtype=torch.complex128 if isinstance(value, complex) else torch.float64)
