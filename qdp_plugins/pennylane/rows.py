"""What an encoding function is handed: a tensor that also serves code written for NumPy, or for single precision."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import autoray
import numpy as np
import torch
from torch import Tensor

from qdp_plugins.runtime.arrays import as_tensor

_TORCH_NAMES = {"power": "pow", "equal": "eq"}  # of NumPy's elementwise functions, where they differ


class Row(Tensor):
    """Whatever needs its values makes vmap raise a RuntimeError, and is refused where that would lose a gradient."""

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        """The function's own tensors, such as a network's weights, join the row in its precision and on its device."""
        name = getattr(func, "__name__", "")
        if name == "__getitem__" and isinstance(args[1], slice) and (args[1].step or 1) < 0:
            args = (args[0], list(range(len(args[0])))[args[1]])  # torch has no negative steps
        writes = name.startswith(("__i", "__set")) or (name.endswith("_") and not name.endswith("__"))
        tensors = [leaf for leaf in _leaves(args) if isinstance(leaf, Tensor)]
        if len(tensors) > 1 and (rows := [plain(tensor) for tensor in tensors if isinstance(tensor, Row)]):
            args = [*args[:writes], *_mapped(partial(_widened, device=rows[0].device), args[writes:])]
        return super().__torch_function__(func, types, args, kwargs)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        function = getattr(torch, _TORCH_NAMES.get(ufunc.__name__, ufunc.__name__), None)
        if function is None or method != "__call__" or options:
            return getattr(ufunc, method)(*_mapped(_values, inputs), **options)
        return function(*(as_tensor(value) for value in inputs))

    def __array_function__(self, function: Callable[..., Any], types: Any, args: Sequence[Any], kwargs: Any) -> Any:
        if function in (np.shape, np.ndim):
            return tuple(self.shape) if function is np.shape else self.ndim
        return function(*_mapped(_values, args), **dict(zip(kwargs, _mapped(_values, list(kwargs.values())))))

    def __float__(self) -> float:
        if self.requires_grad and torch.is_grad_enabled():
            raise ValueError("A Python float has no gradient. Use torch's functions on the features, and not math's.")
        return super().__float__()

    def copy(self) -> Tensor:
        return self.clone()

    def astype(self, dtype: Any) -> Tensor:
        return self.to(dtype if isinstance(dtype, torch.dtype) else as_tensor(np.empty(0, dtype)).dtype)


def as_row(value: object, device: torch.device) -> object:
    """Arrays become Rows in double precision, so that the angles derived from them lose nothing."""
    if not isinstance(value, np.ndarray | Tensor):
        return value
    autoray.register_backend(Row, "torch")  # which is how qml.math tells a tensor's interface
    tensor = as_tensor(value.copy(), "Weights") if isinstance(value, np.ndarray) else value
    return tensor.to(device, torch.complex128 if tensor.is_complex() else torch.float64).as_subclass(Row)


def plain(row: Tensor) -> Tensor:
    return row.as_subclass(Tensor)


def _widened(value: object, device: torch.device) -> object:
    if not isinstance(value, Tensor):
        return value
    tensor = plain(value)
    is_whole = not (tensor.is_floating_point() or tensor.is_complex())
    wide = tensor.to(device, tensor.dtype if is_whole else torch.promote_types(tensor.dtype, torch.float64))
    return value if wide is tensor else wide


def _values(value: object) -> object:
    if not isinstance(value, Tensor):
        return value
    if value.requires_grad and torch.is_grad_enabled():
        raise ValueError("A NumPy array has no gradient. Use torch's functions on the features.")
    return value.as_subclass(Tensor).numpy(force=True)


def _mapped(function: Callable[[Any], object], values: Sequence[Any]) -> list[Any]:
    return [type(v)(_mapped(function, v)) if type(v) in (list, tuple) else function(v) for v in values]


def _leaves(values: Sequence[Any]) -> list[Any]:
    return [leaf for value in values for leaf in (_leaves(value) if type(value) in (list, tuple) else [value])]
