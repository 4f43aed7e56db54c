"""Numbers that the host holds and a device needs in call after call: fixed angles, coefficients, indices."""

import threading
from collections import OrderedDict
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike, DTypeLike
from torch import Tensor

from qdp_plugins.backends.tensors import in_use, table
from qdp_plugins.torch_modes import in_graph

ENTRIES_KEPT = 1024
BYTES_KEPT = 1 << 25


class _Content(NamedTuple):
    data: bytes
    shape: tuple[int, ...]
    dtype: np.dtype
    device: torch.device


_kept: OrderedDict[_Content, Tensor] = OrderedDict()  # the least recently used comes first
_kept_bytes = 0
_lock = threading.Lock()


def constant(entries: ArrayLike, dtype: DTypeLike | None, device: torch.device) -> Tensor:
    """The entries on the device, in a NumPy dtype. Equal entries are uploaded once, so never write to the result.

    Ask again in each call, and do not keep the tensor: that is what makes it safe on any stream and in a CUDA graph.
    """
    if device.type == "cpu" or torch.compiler.is_compiling() or in_graph():
        return torch.from_numpy(np.array(entries, dtype, order="C")).to(device)
    array = np.asarray(entries, dtype)
    if array.nbytes > BYTES_KEPT // 2:
        tensor = table(array, array.dtype, device)
    else:
        with _lock:
            tensor = _look_up(array, device)
    in_use(device, tensor)
    return tensor


def _look_up(array: np.ndarray, device: torch.device) -> Tensor:
    global _kept_bytes
    content = _Content(array.tobytes(), array.shape, array.dtype, device)
    if content in _kept:
        _kept.move_to_end(content)
        return _kept[content]
    tensor = _kept[content] = table(array, array.dtype, device)
    _kept_bytes += array.nbytes
    while len(_kept) > ENTRIES_KEPT or _kept_bytes > BYTES_KEPT:
        _kept_bytes -= _kept.popitem(last=False)[1].nbytes
    return tensor
