"""JAX as a `libraries.Library`."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
import torch
from jax import Array

from qdp_plugins.bridges.jax.fusing import fused
from qdp_plugins.bridges.jax.primitive import jax_dtype
from qdp_plugins.bridges.jax.runs import execute
from qdp_plugins.layers import Word
from qdp_plugins.runtime.circuit import Circuit, Outcome
from qdp_plugins.runtime.target import Target

MOST_FUSED = 8  # operands of a concatenation that XLA fuses on the CPU

xp = jnp
detached = jax.lax.stop_gradient
is_complex = jnp.iscomplexobj


def constant(entries: np.ndarray, device: torch.device) -> Array:
    return jnp.asarray(entries)


def arange(size: int, device: torch.device) -> Array:
    return jnp.arange(size)


def zeros(shape: tuple[int, ...], like: Array) -> Array:
    return jnp.zeros(shape, like.dtype)


def cast(array: Array, dtype: torch.dtype | None = None, device: torch.device | None = None) -> Array:
    return array if dtype is None else array.astype(jax_dtype(dtype))


def take(array: Array, index: Array | np.ndarray) -> Array:
    if isinstance(index, np.ndarray) and np.array_equal(index, np.arange(array.shape[-1])):
        return array
    return array[..., index]


def add_at(array: Array, index: Array | np.ndarray, values: Array) -> Array:
    return array.at[..., index].add(values)


def stacked(arrays: Sequence[Array]) -> Array:
    """Along a new last axis, in one loop of XLA's.

    From one long concatenation XLA makes a task for each array, and waking threads for those takes longer than a small
    circuit. It fuses short ones, and a change of sign between them keeps it from merging them again.
    """
    if not all(jnp.issubdtype(array.dtype, jnp.inexact) for array in arrays):
        return jnp.stack(arrays, -1)
    parts, is_negated = [array[..., None] for array in arrays], False
    while len(parts) > 1:
        parts = [-jnp.concatenate(parts[k : k + MOST_FUSED], -1) for k in range(0, len(parts), MOST_FUSED)]
        is_negated = not is_negated
    return -parts[0] if is_negated else parts[0]


def apply_words(words: Sequence[Word], weights: Array, states: Array, target: Target) -> Array:
    """A loop over the words, so that neither the compile time nor the memory grows with their number."""
    x, z = np.array(words).T
    factors = (weights[0] * (-1j) ** (np.bitwise_count(x & z) % 4)).astype(states.dtype)

    @jax.checkpoint
    def added(kets: Array, word: tuple[Array, Array, Array]) -> tuple[Array, None]:
        (x, z, factor), index = word, jnp.arange(states.shape[1])
        signed = jnp.where(jnp.bitwise_count(index & z) & 1, -factor, factor)
        return kets + signed * states.at[:, index ^ x].get(mode="promise_in_bounds", unique_indices=True), None

    return jax.lax.scan(added, jnp.zeros_like(states), (x, z, factors))[0]


def compute_states(circuit: Circuit, target: Target) -> Array:
    return execute(fused(circuit, target), target, spare_copies=0).states


def measure_in_chunks(
    circuit: Circuit, target: Target, measure: Callable[[Outcome], Sequence[Array]], spare_copies: int = 2
) -> Sequence[Array]:
    """In one chunk. If that does not fit, it raises a TooLargeError, and the run is left to torch."""
    return measure(execute(fused(circuit, target), target, spare_copies))
