"""The state that Load layers start a circuit in."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from qdp_plugins.backends.axes import from_last
from qdp_plugins.layers import Load
from qdp_plugins.runtime.arrays import as_floats
from qdp_plugins.runtime.target import Target
from qdp_plugins.runtime.transforms import folded, is_traced


def initial_state(loads: Sequence[Load], operands: Sequence[Tensor], num_qubits: int, target: Target) -> Tensor:
    """[rows or 1, 2^n], with every other qubit in |0>."""
    state, *others = (_loaded(load, operands[load.operand].to(target.device), target) for load in loads)
    for other in others:
        state = (other[:, :, None] * state[:, None, :]).flatten(1)
    qubits = tuple(qubit for load in loads for qubit in load.qubits)
    if qubits == tuple(range(num_qubits)):
        return state
    spare = (1 << num_qubits - len(qubits)) - 1
    return from_last(torch.nn.functional.pad(state[:, None], (0, 0, 0, spare)), qubits)


def _loaded(load: Load, data: Tensor, target: Target) -> Tensor:
    size = 1 << len(load.qubits)
    if load.kind == "as-is":
        data = data.to(target.dtype)
        return data if data.shape[1] == size else torch.nn.functional.pad(data, (0, size - data.shape[1]))
    if load.kind == "index":
        data = data.detach() if data.dtype is torch.int64 else as_floats(data.detach())
    else:
        data = as_floats(data)
    return (_Write.apply if is_traced(data) else _Write.forward)(data, size, target)


class _Write(torch.autograd.Function):
    """One-hot rows from [rows] indices, or padded unit rows from [rows, width] amplitudes."""

    @staticmethod
    def forward(data: Tensor, size: int, target: Target) -> Tensor:
        write = target.backend.one_hot if data.ndim == 1 else target.backend.normalise
        return write(data, size, target.dtype)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.save_for_backward(inputs[0], output)

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor | None, ...]:
        data, states = ctx.saved_tensors
        unit, cotangent = states[:, : data.shape[1]], cotangent[:, : data.shape[1]]
        if not data.is_complex():
            unit, cotangent = unit.real, cotangent.real
        norm = (unit.conj() * data).real.sum(1, keepdim=True)  # no square to overflow
        along = (unit.conj() * cotangent).real.sum(1, keepdim=True)
        return ((cotangent - unit * along) / norm).to(data.dtype), None, None

    @staticmethod
    def vmap(info: Any, dims: tuple[Any, ...], data: Tensor, size: int, target: Target) -> tuple[Tensor, int]:
        states = _Write.apply(folded(data, dims[0], info.batch_size), size, target)
        return states.unflatten(0, (info.batch_size, -1)), 0
