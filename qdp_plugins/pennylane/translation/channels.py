"""Kraus operators of PennyLane's channels, in the framework of their strengths."""

from collections.abc import Hashable, Sequence
from functools import lru_cache

import numpy as np
import pennylane as qml
import torch
from pennylane import math
from pennylane.operation import Channel

from qdp_plugins.bridges.frameworks import Array
from qdp_plugins.pennylane.translation.matrices import alike, is_stock, on_qubits, require_room
from qdp_plugins.program.operations import Constant
from qdp_plugins.simulation.channels import require_channel

LEAST_WEIGHT = 1e-14  # as in PennyLane, so that a root has a derivative where a strength is zero


def as_constant(op: Channel) -> Constant | None:
    """For strengths that are plain numbers. The core can then merge the channel with its neighbours once."""
    if not is_stock(op, Channel) or not all(isinstance(value, float | int) for value in op.data):
        return None
    require_room(op)
    constant = _constant(op.__class__, op.data, tuple(op.hyperparameters.items()))
    on_qubits(op, constant.array)
    return constant


@lru_cache(maxsize=1024)
def _constant(kind: type[Channel], strengths: tuple[float, ...], options: tuple[tuple[str, Hashable], ...]) -> Constant:
    operators = _one_row(kind, strengths, dict(options))
    require_channel("kraus", torch.from_numpy(operators), f"'{kind.__name__}'")
    return Constant(operators)


def kraus_operators(op: Channel) -> Array:
    """[operators, 2^k, 2^k], or a batch of those for a batch of strengths."""
    require_room(op)
    if not is_stock(op, Channel):
        return on_qubits(op, math.stack(alike(*op.kraus_matrices())))
    if not (sizes := {len(value) for value in op.data if math.ndim(value) == 1}):
        return on_qubits(op, _one_row(type(op), op.data, op.hyperparameters))
    if len(sizes) > 1:
        raise ValueError(f"The batch sizes of the parameters of {op.name} do not match, they are {sorted(sizes)}.")
    rows = ([value[k] if math.ndim(value) else value for value in op.data] for k in range(*sizes))
    return on_qubits(op, math.stack([_one_row(type(op), row, op.hyperparameters) for row in rows]))


def _one_row(kind: type[Channel], data: Sequence[Array], options: dict[str, Hashable]) -> Array:
    if kind is not qml.QubitChannel:
        data = [math.real(value) for value in alike(*data)]  # in double precision
    if kind is qml.GeneralizedAmplitudeDamping:  # the one root to which PennyLane adds nothing
        data = [data[0] + LEAST_WEIGHT * (1 - data[0]), data[1]]
    try:
        operators = (
            _relaxation(*data) if kind is qml.ThermalRelaxationError else kind.compute_kraus_matrices(*data, **options)
        )
    except ValueError as error:
        given = ", ".join(f"{value:.6g}" for value in math.unwrap(list(data)))
        raise ValueError(f"{kind.__name__} got {given}, but {error}") from None
    return math.stack(alike(*operators))


def _relaxation(pe: Array, t1: Array, t2: Array, tg: Array) -> list[Array]:
    """PennyLane's own operators take no torch tensors, and have the wrong derivative where t1 equals t2."""
    if not any(map(math.is_abstract, (pe, t1, t2, tg))) and not (0 <= pe <= 1 and 0 < t2 <= 2 * t1 and tg >= 0):
        raise ValueError("pe must be between 0 and 1, t2 between 0 and 2 * t1, and tg at least 0.")
    relaxed, coherence = 1 - math.exp(-tg / t1), math.exp(-tg / t2)
    up, down = pe * relaxed, (1 - pe) * relaxed
    stays = 1 - up + LEAST_WEIGHT
    weights = [up, down, 1 - down - coherence**2 / stays]
    roots = [math.sqrt(weight - math.detach(weight) * (weight < 0) + LEAST_WEIGHT) for weight in weights]
    up, down, rest, stays, coherence, units = alike(*roots, math.sqrt(stays), coherence, np.eye(4).reshape(4, 2, 2))
    return [stays * units[0] + coherence / stays * units[3], down * units[1], up * units[2], rest * units[3]]
