"""Moves blocks of rows to the device, beside the caller's own work there."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from qdp_plugins.data.rows import Rows
from qdp_plugins.data.table import TEXT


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
    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.stream = torch.cuda.Stream(device) if device.type == "cuda" else None

    def send(self, rows: Rows, sizes: list[int], is_moderate: bool) -> Block:
        """Waits for the copy, so call it in a reader thread."""
        labels = rows.labels if rows.labels is None or rows.labels.dtype == TEXT else self._copy(rows.labels)
        block = Block(self._copy(rows.features), labels, rows.origins, sizes, is_moderate)
        if self.stream is not None:
            self.stream.synchronize()
        return block

    def _copy(self, array: np.ndarray) -> Tensor:
        tensor = torch.from_numpy(array)
        if self.stream is None:
            return tensor.to(self.device)
        with torch.cuda.stream(self.stream):
            return tensor.pin_memory().to(self.device, non_blocking=True)
