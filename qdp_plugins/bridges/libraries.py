"""What torch and JAX spell differently, so that the code which reads measurements is written once for both.

Both take `reshape`, `sum(axis)`, `real`, `conj()`, `mT`, indexing and arithmetic as they stand.
"""

from collections.abc import Callable, Sequence
from importlib import import_module
from types import ModuleType
from typing import Protocol, cast

import numpy as np
import torch
from torch import Tensor

from qdp_plugins.bridges.frameworks import Array
from qdp_plugins.bridges.torch import library as torch_library
from qdp_plugins.layers import Word
from qdp_plugins.runtime.circuit import Circuit, Outcome
from qdp_plugins.runtime.target import Target


class Library(Protocol):
    xp: ModuleType  # for functions that both name as NumPy does

    def constant(self, entries: np.ndarray, device: torch.device) -> Array: ...

    def arange(self, size: int, device: torch.device) -> Array: ...

    def zeros(self, shape: tuple[int, ...], like: Array) -> Array: ...

    def cast(self, array: Array, dtype: torch.dtype | None = None, device: torch.device | None = None) -> Array:
        """JAX places its arrays itself, and narrows the dtype unless its 64-bit mode is on."""

    def detached(self, array: Array) -> Array: ...

    def is_complex(self, array: Array) -> bool: ...

    def take(self, array: Array, index: Array) -> Array:
        """Along the last axis. The index is a vector, of this library or NumPy's."""

    def add_at(self, array: Array, index: Array, values: Array) -> Array:
        """A new array, with values[..., k] added at index[k] of the last axis."""

    def apply_words(self, words: Sequence[Word], weights: Array, states: Array, target: Target) -> Array:
        """[rows, 2^n]: the sum of weights[:, k] P_k |state>, for real [1, words] weights."""

    def compute_states(self, circuit: Circuit, target: Target) -> Array: ...

    def measure_in_chunks(
        self, circuit: Circuit, target: Target, measure: Callable[[Outcome], Sequence[Array]], spare_copies: int = 2
    ) -> Sequence[Array]: ...


def library_of(array: Array | None) -> Library:
    """JAX's numbers always have a `shared` array, so that one tells which library a whole run is in."""
    is_torch = array is None or isinstance(array, Tensor)
    return cast(Library, torch_library if is_torch else import_module("qdp_plugins.bridges.jax.library"))
