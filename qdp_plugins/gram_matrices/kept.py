"""A fitted kernel's training points, kept so that predicting a row does not encode them again.

They are held here and not in the kernel, so no pickle or copy of it has them. They are used only for a circuit with the
same layers and the same numbers as the one that they came from, which is checked against a copy in every call.
"""

import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from qdp_plugins.layers import Layer
from qdp_plugins.runtime import memory
from qdp_plugins.runtime.circuit import Circuit

BYTES_KEPT = 1 << 29  # by all kernels together
FREE_SHARE = 4  # and at most a quarter of the free memory


class _Kept(NamedTuple):
    method: Hashable  # how the points were made
    layers: tuple[Layer, ...]
    numbers: list[Tensor]
    rows: int  # of the circuit
    points: Tensor  # of its first rows

    @property
    def nbytes(self) -> int:
        return self.points.nbytes + sum(tensor.nbytes for tensor in self.numbers)

    def is_from(self, circuit: Circuit, method: Hashable) -> bool:
        same_structure = (self.method, self.rows, self.layers) == (method, circuit.rows, circuit.plan.layers)
        return same_structure and all(map(_are_equal, self.numbers, circuit.tensors))


_keeper: ContextVar[object | None] = ContextVar("keeper", default=None)
_kept: WeakKeyDictionary[object, _Kept] = WeakKeyDictionary()  # the oldest come first
_lock = threading.Lock()


@contextmanager
def keeping_for(kernel: object) -> Iterator[None]:
    """Matrices computed in the block keep their columns' points, for as long as the kernel lives."""
    token = _keeper.set(kernel)
    try:
        yield
    finally:
        _keeper.reset(token)


def kept_points(
    circuit: Circuit,
    method: Hashable,
    embed: Callable[[Circuit], Tensor],
    row_bytes: int,
    device: torch.device,
    is_square: bool,
) -> Tensor | None:
    """The points of as many of the circuit's first rows as the bound allows, if some kernel is keeping them."""
    if (kernel := _keeper.get()) is None or not circuit.rows:
        return None
    with _lock:
        old = _kept.get(kernel)
        if old is not None and old.is_from(circuit, method):
            return old.points
        if old is not None and is_square and circuit.rows < old.rows:  # test rows, as for a predictive covariance
            return None
        _kept.pop(kernel, None)
    del old
    copies = sum(tensor.nbytes for tensor in circuit.tensors)
    rows = min(circuit.rows, (BYTES_KEPT - copies) // row_bytes)
    while rows > 0 and not memory.fits(FREE_SHARE * (copies + rows * row_bytes), device):
        rows //= 2
    if rows <= 0:
        return None
    numbers = [tensor.clone() for tensor in circuit.tensors]
    new = _Kept(method, circuit.plan.layers, numbers, circuit.rows, embed(circuit.take(slice(rows))))
    with _lock:
        _kept[kernel] = new
        excess = sum(each.nbytes for each in _kept.values()) - BYTES_KEPT
        for other in list(_kept):
            excess -= _kept.pop(other).nbytes if excess > 0 else 0
    return new.points


def _are_equal(a: Tensor, b: Tensor) -> bool:
    return (a.dtype, a.device) == (b.dtype, b.device) and torch.equal(a, b)
