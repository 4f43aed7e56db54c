"""Packs a description's numbers into a circuit's few tensors, and finds the plan that reads them from there."""

import math
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from qdp_plugins.caches import plan_cache
from qdp_plugins.layers import Angle, Layer, Word
from qdp_plugins.layers.gates import controlled, inverse
from qdp_plugins.pennylane.translation.description import Description, Structure, Wires
from qdp_plugins.pennylane.translation.rules import Role
from qdp_plugins.planning.planner import Plan, make_plan
from qdp_plugins.runtime.arrays import as_floats, as_tensor
from qdp_plugins.runtime.circuit import Circuit

# The groups that values are packed in. The first three make the shared tensor, and the next two the per-row one.
NUMBERS, SCALARS, ARRAYS, ROW_SCALARS, ROW_ARRAYS, OPERANDS = range(6)
Place = tuple[int, int, tuple[int, ...]]  # a value's group, its offset there, and its shape without a batch


def batch_size(description: Description) -> int | None:
    """From the ranks, since PennyLane does not report a batch of some templates' weights."""
    size = None
    for role, value in zip(description.roles, description.values):
        shape: Sequence[int] = getattr(value, "shape", ())
        if len(shape) == role.rank or (len(shape) == role.rank + 1 and hasattr(value, "toarray")):
            continue
        if len(shape) != role.rank + 1:
            raise ValueError(
                f"A parameter has the wrong number of dimensions: got shape {tuple(shape)}, where one row has "
                f"{role.rank} dimensions and a batch has {role.rank + 1}."
            )
        if size is not None and size != shape[0]:
            raise ValueError(
                f"The batch sizes of the quantum script operations do not match, they include {size} and {shape[0]}."
            )
        size = shape[0]
    return size


def bind(
    description: Description,
    wires: Wires,
    rows: int,
    device: torch.device,
    words: tuple[Word, ...] = (),
    states: bool = True,
) -> Circuit:
    """The first of the wires is the highest bit of the index. A lone tensor of its kind is passed on as a view."""
    groups: list[list[Any]] = [[] for _ in range(OPERANDS + 1)]
    sizes = [0] * len(groups)
    places: list[Place] = []
    seen: dict[tuple[int, Role], Place] = {}  # features that are uploaded again are packed once
    for role, value in zip(description.roles, description.values):
        if role.rank == 0 and not role.operand and not getattr(value, "ndim", 0):
            group = SCALARS if isinstance(value, Tensor) else NUMBERS
            places.append((group, sizes[group], ()))
            groups[group].append(value)
            sizes[group] += 1
            continue
        if (key := (id(value), role)) not in seen:
            group, tensor, shape = _classified(role, value, device)
            seen[key] = (group, sizes[group], shape)
            groups[group].append(tensor)
            sizes[group] += math.prod(shape)
        places.append(seen[key])

    numbers, scalars, arrays, row_scalars, row_arrays, operands = groups
    if scalars:
        arrays.insert(0, stacked(scalars, 0, device))
    if numbers:
        arrays.insert(0, as_tensor(np.array(numbers), "Angles"))
    if row_scalars:
        row_arrays.insert(0, stacked(row_scalars, 1, device))
    plan = _plan(description.structure, tuple(places), tuple(sizes), wires, words, states)
    return Circuit(plan, rows, _joined(row_arrays, 1, device), _joined(arrays, 0, device), tuple(operands))


def _classified(role: Role, value: Any, device: torch.device) -> tuple[int, Tensor, tuple[int, ...]]:
    tensor = as_tensor(value, "Parameters")
    per_row = tensor.ndim > role.rank
    if role.encoding is not None:
        tensor = role.encoding.data(tensor.reshape(-1, role.encoding.width).to(device))
        tensor = tensor if per_row else tensor[0]
    if role.operand:
        return OPERANDS, tensor if per_row else tensor[None], ()
    if not per_row:
        return ARRAYS, tensor.flatten(), tuple(tensor.shape)
    return (ROW_ARRAYS, tensor.flatten(1), tuple(tensor.shape[1:])) if role.rank else (ROW_SCALARS, tensor, ())


def stacked(tensors: list[Tensor], axis: int, device: torch.device) -> Tensor:
    if len({tensor.device for tensor in tensors}) > 1:
        tensors = [tensor.to(device) for tensor in tensors]
    return torch.stack(tensors, axis) if len(tensors) > 1 else tensors[0].unsqueeze(axis)


def _joined(parts: list[Tensor], axis: int, device: torch.device) -> Tensor | None:
    if not parts:
        return None
    angles = parts[0] if len(parts) == 1 else torch.cat([as_floats(part.to(device)) for part in parts], axis)
    if angles.is_complex() and angles.imag.any():
        raise ValueError("Angles must be real, got complex ones. Take their real part first.")
    return angles.real if angles.is_complex() else angles


@plan_cache
def _plan(
    structure: Structure,
    places: Sequence[Place],
    sizes: Sequence[int],
    wires: Wires,
    words: Sequence[Word],
    states: bool,
) -> Plan:
    qubit = {wire: len(wires) - 1 - k for k, wire in enumerate(wires)}
    parameters = _parameters(places, sizes)
    layers: list[Layer] = []
    for rule, targets, settings, controls, adjoint in structure.instructions:
        some = rule.layers([qubit[wire] for wire in targets], *islice(parameters, len(rule.roles)), *settings)
        some = inverse(some) if adjoint else some
        layers += controlled(some, [qubit[w] for w, _ in controls], [on for _, on in controls]) if controls else some
    return make_plan(len(wires), layers, words, states)


def _parameters(places: Sequence[Place], sizes: Sequence[int]) -> Iterator[Any]:
    for group, offset, shape in places:
        if group == OPERANDS:
            yield offset
            continue
        per_row = group >= ROW_SCALARS
        start = offset + sum(sizes[ROW_SCALARS if per_row else NUMBERS : group])
        angles = [Angle.at(start + k, per_row) for k in range(math.prod(shape))]
        yield np.array(angles, dtype=object).reshape(shape) if shape else angles[0]
