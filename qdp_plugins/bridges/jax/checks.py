"""Raises our own errors from compiled code, which enters Python only when it has seen a suspect number."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax import ShapeDtypeStruct as Shape
from jax.interpreters import ad
from torch import Tensor

from qdp_plugins.bridges.derivatives import Function, Mapped, on_host
from qdp_plugins.bridges.jax.callbacks import custom_calls_for
from qdp_plugins.bridges.jax.primitive import Axes, Node
from qdp_plugins.runtime.target import Target


class Check(Node):
    """From a flag and some arrays, to a zero. If the flag is set it first calls the function, for it to raise.

    XLA drops whatever no result depends on, so the caller has to use that zero.
    """

    def __init__(self, function: Function, target: Target) -> None:
        super().__init__(function, [Shape((), np.float32)])
        self.target = target

    def compute(self, is_suspect: Tensor, *tensors: Tensor) -> Sequence[Tensor]:  # type: ignore[override]
        if is_suspect:
            self.function(*tensors)
        return [is_suspect.float() * 0]

    def raise_error(self, *arrays: np.ndarray) -> None:
        on_host(self.function, arrays)

    def compiled(self, platform: str, is_suspect: Array, *arrays: Array) -> Sequence[Array]:  # type: ignore[override]
        def look() -> Sequence[Array]:
            # A step that holds a callback of JAX's is 50 us slower even when it skips it, and is never cached on disk.
            if custom_calls := custom_calls_for(platform, self.target):
                return [custom_calls.in_python(self.raise_error, arrays)]
            return Node.compiled(self, platform, jnp.ones((), jnp.uint8), *arrays)

        zero = jnp.zeros_like(is_suspect, np.float32)  # of the flag's type under shard_map
        return [jax.lax.cond(is_suspect, lambda: zero + look()[0], lambda: zero)]

    def jvp(self, arrays: Sequence[Array], tangents: dict[int, Array]) -> tuple[Sequence[Array], Sequence[Any]]:
        results = self(*arrays)
        return results, [ad.Zero(jax.typeof(results[0]))]

    def mapped(self, arrays: Sequence[Array], axes: Axes, size: int) -> tuple[Sequence[Array], Axes]:
        check = Check(Mapped(self.function, tuple(axes[1:])), self.target)
        return check(arrays[0].any(), *arrays[1:]), [None]
