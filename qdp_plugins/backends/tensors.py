"""Allocation and matrix products, as both backends and the core need them."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

UNPOOLED = 1 << 25  # malloc takes blocks of this many bytes fresh from the system every time


def empty(rows: int, size: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """On the CPU, first writes to NumPy's huge pages run 7x faster than to torch's own memory (AMD EPYC)."""
    count = rows * size * dtype.itemsize
    if device.type == "cpu" and count >= UNPOOLED:
        storage = torch.from_numpy(np.empty(count, np.uint8)).untyped_storage()
        return torch.empty(0, dtype=dtype, device=device).set_(storage, 0, (rows, size), (size, 1))
    return torch.empty((rows, size), dtype=dtype, device=device)


def table(entries: Any, dtype: Any, device: torch.device) -> Tensor:
    """A constant that outlives the call, so it stays out of that call's inference mode or torch.func transform."""
    with torch.inference_mode(False), torch._C._DisableFuncTorch():
        return torch.from_numpy(np.array(entries, dtype)).to(device)


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """A complex or float64 product at full precision, whatever TF32 setting is in force. Autocast skips both."""
    if a.is_cuda and a.dtype is torch.complex64 and torch.backends.cuda.matmul.fp32_precision == "tf32":
        return (a.to(torch.complex128) @ b.to(torch.complex128)).to(torch.complex64)
    return a @ b
