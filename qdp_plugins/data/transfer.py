"""Moves blocks of rows to the device, beside the caller's own work there."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from qdp_plugins.data.rows import Rows, joined
from qdp_plugins.data.table import TEXT
from qdp_plugins.runtime.arrays import as_tensor


class Block(NamedTuple):
    """Some whole batches."""

    features: Tensor
    labels: Tensor | np.ndarray | None  # text stays on the host
    origins: np.ndarray
    sizes: list[int]
    is_moderate: bool  # whether no product of two features can overflow

    def claim(self) -> None:
        """Call in the thread that uses the block, so that its memory is not reused while kernels still read it."""
        for tensor in (self.features, self.labels):
            if isinstance(tensor, Tensor) and tensor.is_cuda:
                tensor.record_stream(torch.cuda.current_stream(tensor.device))


class Transfer:
    """Its methods wait for their copies, so they belong in a reader thread."""

    def __init__(self, device: torch.device, can_share: bool) -> None:
        """`can_share` says that the features stay with us, so that they may be views of a file or of the source."""
        self.device, self.can_share = device, can_share
        self.stream = torch.cuda.Stream(device) if device.type == "cuda" else None

    def gather(self, runs: list[Rows]) -> Rows:
        if self.stream is not None:
            return joined(runs, self._pinned)
        rows = runs[0]
        if self.can_share and len(runs) == 1 and rows.features.flags.c_contiguous:
            return rows._replace(labels=None if rows.labels is None else rows.labels.copy())
        return joined(runs)

    def send(self, rows: Rows, sizes: list[int], is_moderate: bool) -> Block:
        labels = rows.labels if rows.labels is None or rows.labels.dtype == TEXT else self._copy(rows.labels)
        block = Block(self._copy(rows.features), labels, rows.origins, sizes, is_moderate)
        if self.stream is not None:
            self.stream.synchronize()
        return block

    def _pinned(self, shape: tuple[int, int], dtype: np.dtype) -> np.ndarray:
        with torch.cuda.stream(self.stream):  # which also selects its GPU
            memory = torch.empty(math.prod(shape) * dtype.itemsize, dtype=torch.uint8, device="cpu", pin_memory=True)
        return memory.numpy().view(dtype).reshape(shape)

    def _copy(self, array: np.ndarray) -> Tensor:
        if self.stream is None:
            return as_tensor(array).to(self.device)
        with torch.cuda.stream(self.stream):
            return as_tensor(array).to(self.device, non_blocking=True)
