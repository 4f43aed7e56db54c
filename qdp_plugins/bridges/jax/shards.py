"""Inside `shard_map`, an array's type says over which devices it varies. A node that lost that would lose a sum.

JAX has renamed both the attribute and the cast since 0.7.
"""

from collections.abc import Sequence
from typing import Any

import jax
from jax import Array
from jax.core import ShapedArray
from jax.sharding import NamedSharding, PartitionSpec

_ATTRIBUTE = "manual_axis_type" if hasattr(ShapedArray, "manual_axis_type") else "vma"


def varying_alike(arrays: Sequence[Array]) -> Sequence[Array]:
    """Each over every axis that any varies over. The cast's transpose adds up a shared weight's gradients."""
    own = [getattr(kind := getattr(jax.typeof(array), _ATTRIBUTE), "varying", kind) for array in arrays]
    every = frozenset().union(*own)
    return [_cast(array, tuple(every - axes)) if axes != every else array for array, axes in zip(arrays, own)]


def result_type(shape: jax.ShapeDtypeStruct, like: ShapedArray) -> ShapedArray:
    whole = NamedSharding(like.sharding.mesh, PartitionSpec(*[None] * shape.ndim))
    return like.update(shape=shape.shape, dtype=shape.dtype, weak_type=False, sharding=whole)


def _cast(array: Array, axes: tuple[Any, ...]) -> Array:
    return jax.lax.pcast(array, axes, to="varying") if hasattr(jax.lax, "pcast") else jax.lax.pvary(array, axes)
