"""Cuts a matrix into tiles whose states fit in memory."""

from typing import NamedTuple

import torch

from qdp_plugins.runtime import memory

# A band of rows is encoded once, and the columns again for each band. At these heights that adds about a tenth to the
# products, so taller bands would only take more memory.
CPU_ROWS, GPU_ROWS = 1024, 4096
ENTRY_BYTES = 48  # a tile in complex128, with its temporaries
# torch's GPU allocator cuts small tensors out of freed blocks, and cannot give such a block back for a larger one.
GPU_HEADROOM = 2


class Tile(NamedTuple):
    rows: slice
    columns: slice

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows.stop - self.rows.start, self.columns.stop - self.columns.start


def band_height(shape: tuple[int, int], row_bytes: int, reserved: int, device: torch.device) -> int:
    """The most rows that a tile can have, with `reserved` bytes set aside."""

    def size(height: int, headroom: int = 1) -> int:
        rows, columns = (min(height, length) for length in shape)
        return reserved + headroom * ((rows + columns) * row_bytes + rows * columns * ENTRY_BYTES)

    tallest, headroom = (CPU_ROWS, 1) if device.type == "cpu" else (GPU_ROWS, GPU_HEADROOM)
    height = min(tallest, max(*shape, 1))
    while height > 1 and not memory.fits(size(height, headroom), device):
        height = height * 3 // 4
    memory.require(size(height), device, "Comparing two states", "Use fewer qubits, or single precision.")
    return height


def bands(length: int, height: int) -> list[slice]:
    """As few as can be, and as even."""
    count = -(-length // height)
    return [slice(length * k // count, length * (k + 1) // count) for k in range(count)]


def tiling(rows: int, columns: int | None, height: int) -> list[Tile]:
    """Band by band. With no columns of its own the matrix is symmetric, and only the upper tiles are listed."""
    across, down = bands(rows if columns is None else columns, height), bands(rows, height)
    return [Tile(band, other) for k, band in enumerate(down) for other in across[k if columns is None else 0 :]]
