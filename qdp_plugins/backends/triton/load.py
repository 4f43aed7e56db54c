"""Launches the kernels that write states straight from data."""

import torch
from torch import Tensor, view_as_real

from qdp_plugins.backends.triton.kernels import load as kernels
from qdp_plugins.backends.triton.launch import blocks, launch, warps

BLOCK_QUBITS = 11  # a program writes 2^11 amplitudes: several narrow rows, or part of a wide one
ROW_QUBITS = 13  # up to here one program normalises a whole row, so that the data is read once


def _shape(rows: int, n: int, widest: int, device: torch.device) -> tuple[int, dict[str, int]]:
    width = n if n <= widest else BLOCK_QUBITS
    together = 1 << min(8, max(0, BLOCK_QUBITS - width))
    options = {"R": together, "W": width, "num_warps": warps(together << width >> 4, device)}
    return blocks(rows, together) << n - width, options


def one_hot(indices: Tensor, size: int, dtype: torch.dtype) -> Tensor:
    rows, n, device = len(indices), size.bit_length() - 1, indices.device
    states = torch.empty((rows, size), dtype=dtype, device=device)
    programs, options = _shape(rows, n, BLOCK_QUBITS, device)
    launch(kernels.one_hot, programs, device, indices, indices.stride(0), view_as_real(states), rows, n, **options)
    return states


def normalise(data: Tensor, size: int, dtype: torch.dtype) -> Tensor:
    (rows, width), n, device, is_complex = data.shape, size.bit_length() - 1, data.device, data.is_complex()
    reals = view_as_real(data) if is_complex else data
    layout = reals, rows, width, *reals.stride()[:2]
    programs, options = _shape(rows, n, ROW_QUBITS - is_complex, device)
    sums = None
    if width > 1 << options["W"]:
        tiles = blocks(width, 1 << BLOCK_QUBITS)
        sums = torch.empty((rows, tiles, 3), dtype=torch.float64, device=device)
        launch(kernels.sum_squares, rows * tiles, device, *layout, sums, tiles, BLOCK_QUBITS, is_complex)
        sums = sums.sum(1)
    states = torch.empty((rows, size), dtype=dtype, device=device)
    launch(kernels.normalise, programs, device, *layout, sums, view_as_real(states), n, COMPLEX=is_complex, **options)
    return states
