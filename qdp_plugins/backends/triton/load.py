"""Launches the kernels that write states straight from data."""

from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor, view_as_real

from qdp_plugins.backends.triton.kernels import load as kernels
from qdp_plugins.backends.triton.launch import Kernel, blocks, launch, specialisation, warps

BLOCK_QUBITS = 11  # a program writes 2^11 amplitudes: several narrow rows, or part of a wide one
ROW_QUBITS = 13  # up to here one program normalises a whole row, so that the data is read once


class _Writer(NamedTuple):
    kernel: Kernel
    rows: int  # in a program
    qubits: int  # of a row's part in a program


@cache
def _writer(name: str, n: int, widest: int, device: torch.device, *constants: bool) -> _Writer:
    qubits = n if n <= widest else BLOCK_QUBITS
    rows = 1 << min(8, max(0, BLOCK_QUBITS - qubits))
    threads = warps(rows << qubits >> 4, device)
    return _Writer(Kernel(getattr(kernels, name), (rows, qubits, *constants), device, num_warps=threads), rows, qubits)


def one_hot(indices: Tensor, size: int, dtype: torch.dtype) -> Tensor:
    rows, n, device = indices.shape[0], size.bit_length() - 1, indices.device
    states = torch.empty(rows, size, dtype=dtype, device=device)
    writer = _writer("one_hot", n, BLOCK_QUBITS, device)
    programs = blocks(rows, writer.rows) << n - writer.qubits
    writer.kernel(programs, (indices.dtype, dtype), indices, indices.stride(0), view_as_real(states), rows, n)
    return states


def normalise(data: Tensor, size: int, dtype: torch.dtype) -> Tensor:
    (rows, width), n, device, is_complex = data.shape, size.bit_length() - 1, data.device, data.is_complex()
    reals = view_as_real(data) if is_complex else data
    strides = reals.stride()[:2]
    writer = _writer("normalise", n, ROW_QUBITS - is_complex, device, is_complex)
    sums = None
    if width > 1 << writer.qubits:
        tiles = blocks(width, 1 << BLOCK_QUBITS)
        sums = torch.empty(rows, tiles, 3, dtype=torch.float64, device=device)
        arguments = reals, rows, width, *strides, sums, tiles, BLOCK_QUBITS, is_complex
        launch(kernels.sum_squares, rows * tiles, device, *arguments)
        sums = sums.sum(1)
    states = torch.empty(rows, size, dtype=dtype, device=device)
    variant = data.dtype, dtype, sums is None, specialisation(reals.data_ptr(), width, *strides)
    programs = blocks(rows, writer.rows) << n - writer.qubits
    writer.kernel(programs, variant, reals, rows, width, *strides, sums, view_as_real(states), n)
    return states
