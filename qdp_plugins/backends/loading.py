"""The state that Load layers start a circuit in, and its gradient."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from qdp_plugins.backends import FIRST_OPERAND, Needs, Numbers, Outcome, Program, Sums, Trail
from qdp_plugins.backends.axes import from_last, to_last
from qdp_plugins.layers import Load


def normalise(data: Tensor, size: int, dtype: torch.dtype) -> Tensor:
    """[rows, size] unit rows, zero-padded. A zero or non-finite row comes out as NaN."""
    data = data.to(torch.promote_types(data.dtype, dtype.to_real()))
    reals = torch.view_as_real(data.contiguous()) if data.is_complex() else data[..., None]
    # Dividing by the largest entry keeps the squares in range. A zero row becomes 0 / 0.
    reals = reals / reals.detach().abs().amax((1, 2), keepdim=True)
    reals = reals * reals.square().sum((1, 2), keepdim=True).rsqrt()
    return _padded((torch.view_as_complex(reals) if data.is_complex() else reals[..., 0]).to(dtype), size)


def one_hot(indices: Tensor, size: int, dtype: torch.dtype) -> Tensor:
    """[rows, size]. A row whose index is not a whole number in range starts with NaN."""
    whole = indices.long()
    valid = (whole == indices) & (whole >= 0) & (whole < size)
    states = torch.zeros(len(indices), size, dtype=dtype, device=indices.device)
    return states.scatter(1, (whole * valid)[:, None], valid.to(dtype).masked_fill(~valid, math.nan)[:, None])


def _padded(data: Tensor, size: int) -> Tensor:
    return data if data.shape[1] == size else torch.nn.functional.pad(data, (0, size - data.shape[1]))


class Writers(NamedTuple):
    """A backend may bring kernels for these two. `temporaries` counts the states that they take."""

    normalise: Callable[[Tensor, int, torch.dtype], Tensor] = normalise
    one_hot: Callable[[Tensor, int, torch.dtype], Tensor] = one_hot
    temporaries: int = 3


class Loading(Program):
    """With the default writers, autograd can follow `state`."""

    lossy = True  # its gradient needs no state but the one that went in, which is none

    def __init__(self, loads: Sequence[Load], num_qubits: int, dtype: torch.dtype, writers: Writers) -> None:
        self.loads, self.num_qubits, self.dtype, self.writers = loads, num_qubits, dtype, writers
        self.qubits = tuple(qubit for load in loads for qubit in load.qubits)
        self.is_in_order = self.qubits == tuple(range(num_qubits))

    def _factor(self, load: Load, data: Tensor) -> Tensor:
        size = 1 << len(load.qubits)
        if load.kind == "as-is":  # a result is never the caller's own tensor
            return _padded(data.to(self.dtype, copy=True), size)
        if load.kind == "index":
            return self.writers.one_hot(data.detach(), size, self.dtype)
        return self.writers.normalise(data, size, self.dtype)

    def state(self, operands: Sequence[Tensor]) -> Tensor:
        """[rows or 1, 2^n], with every other qubit in |0>."""
        state = _kronecker([self._factor(load, operands[load.operand]) for load in self.loads])
        if self.is_in_order:
            return state
        spare = (1 << self.num_qubits - len(self.qubits)) - 1
        return from_last(torch.nn.functional.pad(state[:, None], (0, 0, 0, spare)), self.qubits)

    def forward(self, numbers: Numbers, state: Tensor | None, keep: bool) -> Outcome:
        state = self.state(numbers.operands)
        return Outcome((state if len(state) == numbers.rows else state.expand(numbers.rows, -1)).contiguous(), None)

    def backward(self, numbers: Numbers, trail: Trail, sums: Sums, carry: bool) -> None:
        wanted = [load.kind != "index" and sums.wanted[FIRST_OPERAND + load.operand] for load in self.loads]
        if trail.cotangent is None or not any(wanted):
            return
        cotangent = trail.cotangent if self.is_in_order else to_last(trail.cotangent, self.qubits)[:, 0]
        factors = [self._factor(load, numbers.operands[load.operand]) for load in self.loads]
        for k, load in enumerate(self.loads):
            if wanted[k]:
                data, own = numbers.operands[load.operand], _contracted(cotangent, factors, k)
                own = own.sum(0, keepdim=True) if len(data) < len(own) else own
                sums.add(FIRST_OPERAND + load.operand, _data_gradient(load, data, factors[k], own))

    def needs(self, rows: int, backward: bool) -> Needs:
        in_place = self.is_in_order and len(self.loads) == 1
        states = self.writers.temporaries + 2 * (not in_place) + 2 * backward
        return {"loaded amplitudes": states * rows * self.dtype.itemsize << self.num_qubits}


def _kronecker(factors: Sequence[Tensor]) -> Tensor:
    """The first factor is on the lowest bits."""
    state, *others = factors
    for other in others:
        state = (other[:, :, None] * state[:, None, :]).flatten(1)
    return state


def _contracted(cotangent: Tensor, factors: Sequence[Tensor], k: int) -> Tensor:
    """The cotangent of factor k, from that of the factors' product."""
    if higher := factors[k + 1 :]:
        above = _kronecker(higher).conj()
        cotangent = (cotangent.unflatten(1, (above.shape[1], -1)) * above[:, :, None]).sum(1)
    if lower := factors[:k]:
        below = _kronecker(lower).conj()
        cotangent = (cotangent.unflatten(1, (-1, below.shape[1])) * below[:, None, :]).sum(2)
    return cotangent


def _data_gradient(load: Load, data: Tensor, factor: Tensor, cotangent: Tensor) -> Tensor:
    unit, cotangent = factor[:, : data.shape[1]], cotangent[:, : data.shape[1]]
    if not data.is_complex():
        unit, cotangent = unit.real, cotangent.real
    if load.kind == "as-is":
        return cotangent.to(data.dtype, copy=True)
    norm = (unit.conj() * data).real.sum(1, keepdim=True)  # no square to overflow
    along = (unit.conj() * cotangent).real.sum(1, keepdim=True)
    return ((cotangent - unit * along) / norm).to(data.dtype)
