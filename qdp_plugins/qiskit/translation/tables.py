"""Tables that are built on the host and read on any device."""

import numpy as np
import torch
from torch import Tensor

from qdp_plugins.backends.tensors import table


class Constant:
    """An array that is copied to each device once."""

    def __init__(self, array: np.ndarray) -> None:
        self.array = array
        self._copies: dict[torch.device, Tensor] = {}

    def on(self, device: torch.device) -> Tensor:
        if device not in self._copies:
            self._copies[device] = table(self.array, self.array.dtype, device)
        return self._copies[device]
