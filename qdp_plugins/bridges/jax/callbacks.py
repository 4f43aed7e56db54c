"""Hands JAX's arrays to a torch function, at once or from compiled code. Arrays on a GPU stay there."""

from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch
from jax import Array
from jax import ShapeDtypeStruct as Shape
from jax.experimental.buffer_callback import buffer_callback
from torch import Tensor

from qdp_plugins.bridges.derivatives import Function, on_host
from qdp_plugins.runtime.arrays import as_tensor
from qdp_plugins.runtime.target import Target


def at_once(function: Function, shapes: Sequence[Shape], arrays: Sequence[Any]) -> list[Array]:
    on_gpus = (isinstance(array, Array) and _is_on_one_gpu(array) for array in arrays)
    if not torch.cuda.is_available() or not any(on_gpus):
        return list(map(jnp.asarray, _on_host(function, shapes, *arrays)))
    results = function(*map(as_tensor, arrays))
    return [jnp.from_dlpack(_plain(result)).astype(shape.dtype) for result, shape in zip(results, shapes)]


def staged(function: Function, shapes: Sequence[Shape], platform: str, arrays: Sequence[Array]) -> Sequence[Array]:
    """Without a copy of the arrays, wherever torch can read the platform's memory."""
    is_readable = platform == "cpu" or (platform == "gpu" and torch.cuda.is_available())
    sizes = [np.size(array) for array in arrays] + [shape.size for shape in shapes]
    if is_readable and all(sizes):  # an empty buffer has no address
        return buffer_callback(partial(_in_place, function), shapes)(*arrays)
    return jax.pure_callback(partial(_on_host, function, shapes), shapes, *arrays)


def custom_calls_for(platform: str, target: Target) -> ModuleType | None:
    """The module `custom_calls`, where those can take a callback's place. It loads Numba."""
    if platform != "cpu" or target.backend_name != "numba":
        return None
    custom_calls = import_module("qdp_plugins.bridges.jax.custom_calls")
    return custom_calls if custom_calls.are_available() else None


def _in_place(function: Function, context: Any, outputs: Sequence[Any], *inputs: Any) -> None:
    """On a GPU the work joins XLA's stream, after what wrote the inputs and before what reads the outputs."""
    results = list(map(torch.from_dlpack, outputs))
    device = results[0].device
    with torch.cuda.stream(torch.cuda.ExternalStream(context.stream, device)) if results[0].is_cuda else nullcontext():
        for result, value in zip(results, function(*map(torch.from_dlpack, inputs))):
            result.copy_(value.detach())


def _on_host(function: Function, shapes: Sequence[Shape], *arrays: Any) -> list[np.ndarray]:
    return [np.asarray(result, shape.dtype) for result, shape in zip(on_host(function, arrays), shapes)]


def _is_on_one_gpu(array: Array) -> bool:
    return [device.platform for device in array.devices()] == ["gpu"]


def _plain(tensor: Tensor) -> Tensor:
    """As DLPack takes it."""
    return tensor.detach().resolve_conj().resolve_neg().contiguous()
