"""Allocation and matrix products, as both backends and the core need them."""

from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor

from qdp_plugins.torch_modes import in_transform, on_default_stream, untraced

UNPOOLED = 1 << 22  # malloc often takes blocks this large fresh from the system, and NumPy asks for huge pages

_captured: dict[int, Tensor] = {}  # tables that CUDA graphs read, by their ids


def empty(rows: int, size: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """On the CPU, first writes to NumPy's huge pages run 7x faster than to torch's own memory (AMD EPYC)."""
    count = rows * size * dtype.itemsize
    if device.type == "cpu" and count >= UNPOOLED:
        memory = np.empty(count + 64, np.uint8)
        storage = torch.from_numpy(memory[-memory.ctypes.data % 64 :][:count]).untyped_storage()  # on a cache line
        return torch.empty(0, dtype=dtype, device=device).set_(storage, 0, (rows, size), (size, 1))
    return torch.empty((rows, size), dtype=dtype, device=device)


def table(entries: Any, dtype: Any, device: torch.device) -> Tensor:
    """A tensor that outlives the call. The copy has ended on return, so any stream may read it: see `in_use`."""
    with untraced(), torch.cuda.stream(torch.cuda.default_stream(device)) if device.type == "cuda" else nullcontext():
        return torch.from_numpy(np.array(entries, dtype, order="C")).to(device)


def in_use(device: torch.device, *tables: Tensor) -> None:
    """Keeps the tables' memory for the work about to be queued, even if their cache drops them first.

    They belong to the default stream, whose own order protects them. A captured graph may be replayed at any time.
    """
    if device.type != "cuda" or on_default_stream(device):
        return
    with torch.cuda.device(device):
        if torch.cuda.is_current_stream_capturing():
            _captured.update((id(each), each) for each in tables)
        else:
            for each in tables:
                each.record_stream(torch.cuda.current_stream())


def squares(values: Tensor) -> Tensor:
    if not isinstance(values, Tensor):  # JAX's
        return values.real**2 + values.imag**2
    if not values.is_complex():
        return values.square()
    is_followed = values.requires_grad and torch.is_grad_enabled() and not in_transform()
    return _Squares.apply(values) if is_followed else torch.addcmul(values.real.square(), values.imag, values.imag)


class _Squares(torch.autograd.Function):
    """Autograd's own way back through the real and imaginary parts takes three times as long."""

    @staticmethod
    def forward(ctx: Any, values: Tensor) -> Tensor:
        ctx.save_for_backward(values)
        return squares(values)

    @staticmethod
    def backward(ctx: Any, seed: Tensor) -> Tensor:
        return ctx.saved_tensors[0] * (seed + seed)


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """a @ b at full precision. Where TF32, bfloat16 or autocast would round it, it is done in double precision."""
    if not isinstance(a, Tensor):  # JAX's
        return a.__array_namespace__().matmul(a, b, precision="highest")
    if not _would_round(a):
        return a @ b
    wide = torch.promote_types(a.dtype, torch.float64)
    return (a.to(wide) @ b.to(wide)).to(a.dtype)


def _would_round(a: Tensor) -> bool:
    if a.dtype is not torch.float32 and not (a.dtype is torch.complex64 and a.is_cuda):
        return False
    library = torch.backends.cuda if a.is_cuda else torch.backends.mkldnn
    autocast = a.dtype is torch.float32 and torch.is_autocast_enabled("cuda" if a.is_cuda else "cpu")
    return autocast or library.matmul.fp32_precision not in ("none", "ieee")
