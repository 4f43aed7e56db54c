"""Packs a run's values into the few tensors that a plan reads. A lone tensor of its kind is passed on as a view."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from qdp_plugins.backends.constants import constant
from qdp_plugins.bridges.frameworks import Array, Framework, framework_of
from qdp_plugins.caches import plan_cache
from qdp_plugins.layers import Slot
from qdp_plugins.program import Input, Program
from qdp_plugins.runtime.arrays import as_floats, as_tensor
from qdp_plugins.runtime.circuit import Numbers


@dataclass(frozen=True, eq=False)
class Rewired(Program):
    """A program that was written for other inputs. Where an operation names column c, it reads `sources[c]`."""

    sources: tuple[int, ...] = ()


class Packed(NamedTuple):
    numbers: Numbers
    coefficients: Tensor | None  # [columns]


class Group(NamedTuple):
    """The places of the inputs that make one tensor, in the order that it holds them."""

    numbers: list[int]  # single numbers that no framework follows
    scalars: list[int]  # other values of one column
    arrays: list[int]


class Layout:
    """Where each input goes, given the values' frameworks and ranks. `find_layout` keeps one for each such case."""

    def __init__(
        self, program: Program, frameworks: Sequence[Framework], ranks: Sequence[int], firsts: Sequence[int]
    ) -> None:
        self.program = program
        self.per_row, self.shared, self.coefficients = (Group([], [], []) for _ in range(3))
        self.operands = [k for k, each in enumerate(program.inputs) if each.is_operand]
        self.batched = [k for k, each in enumerate(program.inputs) if _is_batched(each, ranks[k])]
        batched = set(self.batched)
        for k, each in enumerate(program.inputs):
            if not each.is_operand and firsts[k] == k:
                group = self.coefficients if each.is_observed else self.per_row if k in batched else self.shared
                if each.rank or each.encoding:
                    group.arrays.append(k)
                else:
                    (group.scalars if ranks[k] or frameworks[k] != "numpy" else group.numbers).append(k)

        starts: dict[int, int] = {}
        for group in (self.per_row, self.shared, self.coefficients):
            start = 0
            for k in (*group.numbers, *group.scalars, *group.arrays):
                starts[k], start = start, start + len(program.inputs[k].columns)
        self.slots: list[Slot] = []  # for each column of angles
        self.coefficient_places: list[int] = []  # likewise
        for k, each in enumerate(program.inputs):
            places = [starts[firsts[k]] + offset for offset in range(len(each.columns))]
            if each.is_observed:
                self.coefficient_places += places
            else:
                self.slots += [Slot(place, k in batched) for place in places]
        if isinstance(program, Rewired):
            self.slots = [self.slots[column] for column in program.sources]

    def count_rows(self, values: Sequence[Array]) -> int | None:
        """None if no value is a batch."""
        size, *others = dict.fromkeys([values[k].shape[0] for k in self.batched]) or [None]
        if others:
            raise ValueError(
                f"The batch sizes of the circuit's parameters do not match, they include {size} and {others[0]}."
            )
        return size

    def pack(self, values: Sequence[Array], rows: int, device: torch.device) -> Packed:
        """From NumPy and torch values."""
        return Packed(self.numbers(values, rows, device), self.joined_coefficients(values, device))

    def numbers(self, values: Sequence[Array], rows: int, device: torch.device) -> Numbers:
        per_row = _real(self._joined(self.per_row, values, 1, device))
        shared = _real(self._joined(self.shared, values, 0, device))
        operands = tuple([self._operand(k, values[k], device) for k in self.operands]) if self.operands else ()
        return Numbers(rows, per_row, shared, operands)

    def joined_coefficients(self, values: Sequence[Array], device: torch.device) -> Tensor | None:
        return self._joined(self.coefficients, values, 0, device)

    def unpack(self, per_row: Tensor | None, shared: Tensor | None, values: Sequence[Array]) -> list[Tensor | None]:
        """From the gradients of packed angles, one for each tensor that they were packed from. None has an encoding."""
        gradients: list[Tensor | None] = [None] * len(values)
        for group, whole, axis in ((self.per_row, per_row, 1), (self.shared, shared, 0)):
            if whole is None:
                continue
            parts: Sequence[Tensor] = (whole,)
            if group.numbers or group.scalars or len(group.arrays) > 1:
                widths = [len(self.program.inputs[k].columns) for k in group.arrays]
                _, scalars, *parts = whole.split([len(group.numbers), len(group.scalars), *widths], axis)
                for k, part in zip(group.scalars, scalars.unbind(axis)):
                    gradients[k] = part
            for k, part in zip(group.arrays, parts):
                gradients[k] = part if part.ndim == values[k].ndim else part.reshape(values[k].shape)
        return gradients

    def _joined(self, group: Group, values: Sequence[Array], axis: int, device: torch.device) -> Tensor | None:
        parts = []
        if group.numbers:
            parts.append(_as_tensor(np.array([values[k] for k in group.numbers]), device, is_shared=True))
        if group.scalars:
            scalars = [_as_tensor(values[k], device, is_shared=False) for k in group.scalars]
            if len({scalar.device for scalar in scalars}) > 1:
                scalars = [scalar.to(device) for scalar in scalars]
            parts.append(torch.stack(scalars, axis) if len(scalars) > 1 else scalars[0].unsqueeze(axis))
        for k in group.arrays:
            tensor, each = _as_tensor(values[k], device, is_shared=not axis), self.program.inputs[k]
            if each.encoding is not None:
                tensor = each.encoding.data(tensor.reshape(-1, each.encoding.width).to(device))
                tensor = tensor if axis else tensor[0]
            tensor = tensor if tensor.ndim == axis + 1 else tensor.flatten(axis)
            if tensor.shape[axis] != len(each.columns):
                raise ValueError(f"A parameter must have {len(each.columns)} values a row, got {tensor.shape[axis]}.")
            parts += [tensor] if each.columns else []
        if len(parts) < 2:
            return parts[0] if parts else None
        return torch.cat([as_floats(part.to(device)) for part in parts], axis)

    def _operand(self, k: int, value: Array, device: torch.device) -> Tensor:
        each = self.program.inputs[k]
        is_shared = getattr(value, "ndim", 0) == each.rank
        tensor = _as_tensor(value, device, is_shared)
        if each.encoding is not None:
            return each.encoding.data(tensor.reshape(-1, each.encoding.width).to(device))
        return tensor[None] if is_shared else tensor


_layout = plan_cache(Layout)


def find_layout(program: Program, values: Sequence[Array]) -> Layout:
    if len(values) != len(program.inputs):
        raise ValueError(f"The program has {len(program.inputs)} inputs, got {len(values)} values.")
    ranks = tuple([getattr(value, "ndim", 0) for value in values])
    seen: dict[tuple[object, ...], int] = {}  # features that are uploaded again are packed once
    firsts = [
        seen.setdefault((id(value), each.kind, each.rank, each.encoding), k) if rank else k
        for k, (each, value, rank) in enumerate(zip(program.inputs, values, ranks))
    ]
    return _layout(program, tuple(map(framework_of, values)), ranks, tuple(firsts))


def detached_from_caller(values: Sequence[Array]) -> list[Array]:
    """Copies NumPy's arrays, which the caller could refill unnoticed before a backward pass reads them."""
    copies = {id(value): np.array(value) for value in values if isinstance(value, np.ndarray)}
    return [copies.get(id(value), value) for value in values] if copies else list(values)


def _is_batched(each: Input, rank: int) -> bool:
    if rank != each.rank and (rank != each.rank + 1 or each.is_observed):
        batch = "it takes no batch" if each.is_observed else f"a batch has {each.rank + 1}"
        raise ValueError(
            f"A parameter has the wrong number of dimensions: got {rank}, where one row has {each.rank} and {batch}."
        )
    return rank > each.rank


def _as_tensor(value: Array, device: torch.device, is_shared: bool) -> Tensor:
    """What all rows share on the host tends to come again, so it stays on the device."""
    if isinstance(value, Tensor) and value.layout is torch.strided and value.itemsize > 1:
        return value
    tensor = as_tensor(value, "Parameters")
    stays = is_shared and device.type != "cpu" and not isinstance(value, Tensor) and tensor.is_cpu
    return constant(tensor.numpy(), None, device) if stays else tensor


def _real(angles: Tensor | None) -> Tensor | None:
    if angles is None or not angles.is_complex():
        return angles
    if torch.func.debug_unwrap(angles).imag.any():
        raise ValueError("Angles must be real, got complex ones. Take their real part first.")
    return angles.real
