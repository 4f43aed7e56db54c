"""Which framework follows a value, and what that says about precision."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, Literal

import torch
from torch import Tensor

Framework = Literal["numpy", "torch", "autograd", "jax"]
Array = Any  # a number, or an array of any of those frameworks

_PACKAGES: dict[str, Framework] = {"autograd": "autograd", "jax": "jax", "jaxlib": "jax"}
_SINGLE = {"float16", "bfloat16", "float32", "complex32", "complex64"}


def framework_of(value: Array) -> Framework:
    """PennyLane's own NumPy tensors are plain data until autograd traces them."""
    kind: type = type(value)
    return framework_of_type(kind)


@lru_cache(maxsize=64)
def framework_of_type(kind: type) -> Framework:
    return "torch" if issubclass(kind, Tensor) else _PACKAGES.get(kind.__module__.partition(".")[0], "numpy")


def find_framework(values: Iterable[Array]) -> Framework:
    frameworks = set(map(framework_of_type, set(map(type, values)))) - {"numpy"}
    if len(frameworks) > 1:
        raise ValueError(f"A circuit takes one framework's tensors, got {sorted(frameworks)}.")
    return frameworks.pop() if frameworks else "numpy"


def find_precision(gates: Sequence[Array], observed: Sequence[Array] = ()) -> torch.dtype:
    """The gates' floating torch or JAX tensors decide. Failing those the observables' do, then the gates' arrays."""
    for values in (gates, observed):
        dtypes = {value.dtype for value in values if framework_of(value) in ("torch", "jax")}
        if names := {name for name in map(_name, dtypes) if "float" in name or "complex" in name}:
            break
    else:
        names = {_name(getattr(value, "dtype", float)) for value in gates}
    return torch.complex64 if names and names <= _SINGLE else torch.complex128


@lru_cache(maxsize=64)
def _name(dtype: object) -> str:
    return str(dtype).removeprefix("torch.")


def to_host(tensor: Tensor) -> Array:
    """A NumPy array, or a NumPy scalar for a single number."""
    return tensor.numpy(force=True)[()]
