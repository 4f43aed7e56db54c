"""Launches the Gram kernels."""

from functools import cache
from typing import NamedTuple

import torch
import triton
from torch import Tensor

from qdp_plugins.backends.tensors import squares
from qdp_plugins.backends.torch import gram as torch_gram
from qdp_plugins.backends.triton.kernels import gram as kernels
from qdp_plugins.backends.triton.launch import blocks, gpu_of, launch, warps

SHORTEST = 256  # entries that a state is padded to
SEGMENT = 1 << 13  # the fewest entries that are worth a program of their own
BUSY = 128  # programs that fill a GPU. With fewer blocks than this, several programs share each one
PRODUCT_ROWS = 32


class Pipeline(NamedTuple):
    rows: int  # of a program's block
    columns: int
    depth: int  # entries of each state in a stage
    stages: int

    @property
    def shared_bytes(self) -> int:
        return self.stages * self.depth * (2 * self.rows + 4 * self.columns) * 2


# For 227, 99 and 64 KiB of shared memory. The depth bounds the error, and cards with 227 KiB keep one more bit.
PIPELINES = Pipeline(128, 64, 64, 3), Pipeline(128, 64, 32, 3), Pipeline(128, 64, 32, 2)
WITHOUT_TENSOR_CORES = Pipeline(64, 32, 16, 1)  # Triton uses NVIDIA's from sm_80 on


def state_gram(x: Tensor, y: Tensor | None, squared: bool) -> Tensor:
    if x.dtype is torch.complex128:  # the platform's own product already uses what float64 hardware there is
        return torch_gram.state_gram(x, y, squared)
    bras = _halves(x)
    kets = bras if y is None else _halves(y)
    height, width, padded, pipeline = len(bras), len(kets), bras.shape[2], _pipeline(x.device)
    count = blocks(height, pipeline.rows) * blocks(width, pipeline.columns)
    segments = 1 if count >= BUSY else min(blocks(padded, SEGMENT), triton.next_power_of_2(4 * BUSY // count))
    fused, steps = squared and segments == 1, padded // segments // pipeline.depth
    out = torch.empty(segments, height, width, dtype=torch.float32 if fused else x.dtype, device=x.device)
    launch(
        kernels.state_overlaps,
        segments * count,
        x.device,
        *(bras, kets, _floats(out), height, width, int(fused), int(y is None), steps),
        PADDED=padded,
        ROWS=pipeline.rows,
        COLUMNS=pipeline.columns,
        DEPTH=pipeline.depth,
        num_warps=8,
        num_stages=pipeline.stages,
    )
    if segments == 1:
        return out.squeeze_(0)
    total = out.sum(0, dtype=torch.complex128)
    return torch_gram.settled(squares(total).float() if squared else total.to(x.dtype), y is None)


def product_gram(x: Tensor, y: Tensor | None, squared: bool) -> Tensor:
    bras = _planes(x)
    kets = bras if y is None else _planes(y)
    height, width = bras.shape[3], kets.shape[3]
    out = torch.empty(height, width, dtype=torch.float64 if squared else x.dtype, device=x.device)
    launch(
        kernels.product_overlaps,
        blocks(height, PRODUCT_ROWS) * blocks(width, PRODUCT_ROWS),
        x.device,
        *(bras, kets, _floats(out), height, width, int(squared), int(y is None), *x.shape[1:]),
        ROWS=PRODUCT_ROWS,
        num_warps=warps(128, x.device),
    )
    return out


def _pipeline(device: torch.device) -> Pipeline:
    if (gpu := gpu_of(device)).backend == "cuda" and gpu.arch < 80:
        return WITHOUT_TENSOR_CORES
    return next((each for each in PIPELINES if each.shared_bytes <= shared_memory(device)), PIPELINES[-1])


def _halves(states: Tensor) -> Tensor:
    rows, length = len(states), 2 * states.shape[1]
    padded = max(length, SHORTEST)
    block = min(padded, 1024)
    halves = torch.empty(rows, 4, padded, dtype=torch.float16, device=states.device)
    arguments = _floats(states.contiguous()), halves, length
    launch(kernels.split_halves, rows * padded // block, states.device, *arguments, PADDED=padded, BLOCK=block)
    return halves


def _planes(factors: Tensor) -> Tensor:
    return _floats(factors).permute(1, 2, 3, 0).contiguous()


def _floats(tensor: Tensor) -> Tensor:
    return torch.view_as_real(tensor) if tensor.is_complex() else tensor


@cache
def shared_memory(device: torch.device) -> int:
    """The bytes that one program may use."""
    if device.type != "cuda":
        return 0
    return triton.runtime.driver.active.utils.get_device_properties(device.index)["max_shared_mem"]
