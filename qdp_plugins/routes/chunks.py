"""Runs a route on a few rows at a time, so that its temporaries stay small."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from qdp_plugins.runtime import memory
from qdp_plugins.runtime.circuit import Numbers
from qdp_plugins.runtime.transforms import is_traced
from qdp_plugins.torch_modes import in_transform

CPU_BYTES, GPU_BYTES = 1 << 26, 1 << 30  # of temporaries at a time
CACHE_BYTES = 1 << 21  # in one tensor, on the CPU
FEWEST_ROWS = 64  # if they fit: a chunk costs as many calls as all the rows would
KEPT_SHARE = 4  # what is kept for the backward pass may take a quarter of the free memory
REMEDY = "Use fewer layers, or measure fewer qubits at a time."


def in_chunks(
    run: Callable[[Numbers], list[Tensor]], numbers: Numbers, row_bytes: int, device: torch.device, largest: int = 1
) -> list[Tensor]:
    """`run(numbers)`, whose results have the rows first.

    For each row it needs `row_bytes`, gradients included, and `largest` bytes in one tensor.
    """
    memory.require(row_bytes, device, "One row of this circuit", REMEDY)
    step = max(FEWEST_ROWS, (CPU_BYTES if device.type == "cpu" else GPU_BYTES) // max(1, row_bytes))
    if device.type == "cpu":
        step = min(step, max(1, CACHE_BYTES // largest))
    while step > 1 and not memory.fits(2 * min(step, numbers.rows) * row_bytes, device):
        step //= 2
    if numbers.rows <= step:
        return run(numbers)
    # Where the backward pass cannot have all that it needs kept for it, it runs each chunk again.
    kept = KEPT_SHARE * numbers.rows * row_bytes
    again = is_traced(*numbers.tensors) and not in_transform() and not memory.fits(kept, device)

    def piece(start: int) -> list[Tensor]:
        some = numbers.take(slice(start, start + step))
        return checkpoint(run, some, use_reentrant=False) if again else run(some)

    return [torch.cat(parts) for parts in zip(*map(piece, range(0, numbers.rows, step)))]
