"""Möttönen's circuit, which is what PennyLane means by amplitudes on used wires, under a control, or inverted."""

from collections.abc import Iterator

import numpy as np
import pennylane as qml
from pennylane import math
from pennylane.operation import Operator
from pennylane.wires import Wires

from qdp_plugins.bridges.frameworks import Array
from qdp_plugins.pennylane.translation.matrices import alike, dagger, is_followed


def preparation(amplitudes: Array, wires: Wires) -> Iterator[Operator]:
    """The circuit's angles have no derivative by an amplitude of zero, although the state that it prepares has one.

    So they follow only the other amplitudes, and one more gate, whose value is the identity, follows the zeros.
    """
    (amplitudes,) = alike(amplitudes)
    state = _unit(amplitudes)
    is_zero = math.abs(math.detach(state)) ** 2 < np.finfo(math.get_dtype_name(state)).eps
    held = math.where(is_zero, math.detach(state), state)
    weights = math.real(held * math.conj(held))
    phases = math.where(is_zero, math.angle(math.detach(state)), math.angle(math.where(is_zero, held + 1, held)))
    halves = [(*state.shape[:-1], 1 << k, 2, 1 << len(wires) - k - 1) for k in range(len(wires))]
    for k, shape in enumerate(halves):
        lengths = _root(math.sum(math.reshape(weights, shape), axis=-1))
        low, high = lengths[..., 0], lengths[..., 1]
        yield qml.SelectPauliRot(2 * math.arctan2(high, low + (low + high == 0)), wires[:k], wires[k], "Y")
    for k, shape in enumerate(halves):
        means = math.sum(math.reshape(phases, shape), axis=-1) / shape[-1]
        yield qml.SelectPauliRot(means[..., 1] - means[..., 0], wires[:k], wires[k], "Z")
    yield qml.GlobalPhase(-math.sum(phases, axis=-1) / state.shape[-1])
    if is_followed(amplitudes) and (math.is_abstract(is_zero) or math.any(is_zero)):
        yield qml.QubitUnitary(_turn(_unit(held)[..., None], state[..., None]), wires)


def _unit(vectors: Array) -> Array:
    return vectors / math.sqrt(math.sum(math.real(vectors * math.conj(vectors)), axis=-1))[..., None]


def _root(weights: Array) -> Array:
    is_zero = weights == 0
    return math.sqrt(weights + is_zero) * ~is_zero


def _turn(start: Array, end: Array) -> Array:
    """A unitary that takes one column to the other, and is smooth where they are equal: two reflections."""
    one, both = alike(np.eye(start.shape[-2]), start + end)
    return one - both * dagger(both) / math.matmul(dagger(both), start) + 2 * end * dagger(start)
