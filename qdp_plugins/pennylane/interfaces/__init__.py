"""PennyLane's interfaces. Everything is computed in torch; autograd and JAX reach it through the host."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import autograd.numpy as anp
import numpy as np
import pennylane as qml
import torch
from pennylane.math import Interface
from pennylane.operation import Operator
from torch import Tensor

_SINGLE = {"float16", "bfloat16", "float32", "complex32", "complex64"}


def framework_of(value: Any) -> Interface:
    """Which framework follows the value. PennyLane's own NumPy tensors are plain data until they are traced."""
    return _framework(value.__class__)


@lru_cache(maxsize=64)
def _framework(kind: type) -> Interface:
    if issubclass(kind, Tensor):
        return Interface.TORCH
    package = kind.__module__.partition(".")[0]
    return {"autograd": Interface.AUTOGRAD, "jax": Interface.JAX, "jaxlib": Interface.JAX}.get(package, Interface.NUMPY)


def find_framework(values: Sequence[Any]) -> Interface:
    frameworks = set(map(_framework, set(map(type, values)))) - {Interface.NUMPY}
    if len(frameworks) > 1:
        raise ValueError(f"A circuit takes one framework's tensors, got {sorted(f.value for f in frameworks)}.")
    return frameworks.pop() if frameworks else Interface.NUMPY


def followed(values: list[Any]) -> tuple[Interface, list[Any]]:
    """The framework that follows these values, and the values with NumPy's arrays made fit for its backward pass."""
    arrays = {id(value): value for value in values if isinstance(value, np.ndarray)}
    # PennyLane turns a list of autograd's traced numbers into an array of objects.
    own = {key: anp.array(array.tolist()) for key, array in arrays.items() if array.dtype.hasobject}
    framework = find_framework([*values, *own.values()])
    if framework is not Interface.NUMPY:  # the caller may refill an array before that pass reads it
        own = {key: np.array(array) for key, array in arrays.items()} | own
    return framework, [own.get(id(value), value) for value in values] if own else values


def find_precision(operations: Sequence[Operator], observed: Sequence[Any] = ()) -> torch.dtype:
    """The gates' floating torch or JAX tensors decide. Failing those the observables' do, then the gates' arrays."""
    given = [value for op in operations for value in op.data]  # PennyLane widens the matrices that it makes of these
    for some in (given, observed):
        dtypes = {value.dtype for value in some if framework_of(value) in (Interface.TORCH, Interface.JAX)}
        if names := {name for name in map(_name, dtypes) if "float" in name or "complex" in name}:
            break
    else:
        names = {_name(getattr(value, "dtype", float)) for value in given}
    return torch.complex64 if names and names <= _SINGLE else torch.complex128


@lru_cache(maxsize=64)
def _name(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")


def to_host(tensor: Tensor) -> Any:
    """A NumPy array, or a NumPy scalar for a single number."""
    return tensor.numpy(force=True)[()]


def to_interface(tensor: Tensor, interface: Interface) -> Any:
    """For results that no framework is following."""
    if interface is Interface.TORCH:
        return tensor
    array: np.ndarray = to_host(tensor)
    return array if interface is Interface.NUMPY else qml.math.asarray(array, like=interface.get_like())
