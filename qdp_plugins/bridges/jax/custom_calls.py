"""The pair as XLA custom calls into the CPU's kernels.

A call's table is one of its operands, and holds no address. So XLA owns all that the call reads, and a step from the
persistent compilation cache is as good as a fresh one.
"""

import ctypes
import itertools
import re
import threading
import weakref
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.experimental
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax import ShapeDtypeStruct as Shape

from qdp_plugins.backends import FIRST_OPERAND, Trail
from qdp_plugins.backends.numba import xla
from qdp_plugins.backends.numba.launch import Launch
from qdp_plugins.backends.numba.phases import Backward, Forward
from qdp_plugins.backends.numba.program import Fused, Layout

SCRATCH_LINE = 256  # bytes, since one axis can be no longer than 2^31

_with_64_bits = jax.enable_x64 if hasattr(jax, "enable_x64") else jax.experimental.enable_x64
_handlers: dict[str, Any] = {}  # XLA holds only their addresses
_lock = threading.Lock()


def are_available() -> bool:
    """Whether this XLA is one whose structs the handlers can read. If so, they are registered."""
    with _lock:
        return _registered()


@cache
def _registered() -> bool:
    header = Path(jax.ffi.include_dir(), "xla/ffi/api/c_api.h")
    numbers = re.findall(r"#define XLA_FFI_API_M(?:AJ|IN)OR (\d+)", header.read_text()) if header.exists() else []
    if (version := tuple(map(int, numbers))) not in xla.KNOWN_VERSIONS:
        return False
    _handlers.update(qdp_kernels=xla.native_handler(version), qdp_python=xla.python_handler(_call_by_number))
    for name, handler in _handlers.items():
        jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(handler), platform="cpu")
    return True


def forward(program: Fused, rows: int, inputs: Sequence[Array], shapes: Sequence[Shape]) -> list[Array]:
    """The shapes are those of the states, if they are wanted, and of the expectations, if there are any."""
    has_words = bool(program.block.words)
    keep = len(shapes) > has_words
    with _with_64_bits(True):
        numbers = _numbers(inputs)
        launch = program.launch(rows, list(map(_layout, numbers)), Forward(keep))
        return _call(launch, [*numbers, None, shapes[0] if keep else None, shapes[-1] if has_words else None])


def backward(program: Fused, rows: int, inputs: Sequence[Array], trail: Trail, wanted: Sequence[int]) -> list[Array]:
    """A gradient for each wanted input, in torch's convention."""
    with _with_64_bits(True):
        numbers = _numbers(inputs)
        shapes = [Shape(array.shape, array.dtype) if k in wanted else None for k, array in enumerate(numbers)]
        if program.load and (shape := shapes[place := FIRST_OPERAND + program.load.operand]) is not None:
            shapes[place] = Shape((rows, *shape.shape[1:]), shape.dtype)
        seeds = trail.cotangent, trail.weights
        direction = Backward(tuple(k in wanted for k in range(len(numbers))), True, *(s is not None for s in seeds))
        launch = program.launch(rows, list(map(_layout, numbers)), direction)
        buffers: list[Any] = [*numbers, None, trail.state, *seeds, None, None, *shapes]
        gradients = _call(launch, buffers)
        return [_like(inputs[k], gradient, k) for k, gradient in zip(wanted, gradients)]


def _numbers(inputs: Sequence[Array]) -> list[Array]:
    """As the kernels read them. Inside one node, JAX can hold 64 bits whatever the user's mode."""
    angles = [
        each[..., 0] if each.shape[-1] == 1 else each.astype(np.float64).sum(-1) for each in inputs[:FIRST_OPERAND]
    ]
    operands = inputs[FIRST_OPERAND:]
    return angles + [each if jnp.issubdtype(each.dtype, jnp.inexact) else each.astype(np.int64) for each in operands]


def _like(array: Array, gradient: Array, place: int) -> Array:
    if place < FIRST_OPERAND:
        return jnp.broadcast_to(gradient[..., None].astype(array.dtype), array.shape)
    return gradient if len(gradient) == len(array) else gradient.sum(0, keepdims=True)


def _layout(array: Array) -> Layout:
    return Layout(array.dtype.name, array.shape)


def _call(launch: Launch, buffers: Sequence[Array | Shape | None]) -> list[Array]:
    """Each of the launch's buffers is an operand, the shape of a result, or absent. No operand follows a result."""
    present = [k for k, buffer in enumerate(buffers) if buffer is not None]
    places = dict(zip(present, itertools.count()))
    order, size = xla.order_for(launch, [places.get(k) for k in range(len(buffers))])
    shapes = [buffer for buffer in buffers if isinstance(buffer, Shape)]
    scratch = Shape((-(-size // SCRATCH_LINE), SCRATCH_LINE), np.uint8)
    operands = [buffers[k] for k in present[: len(present) - len(shapes)]]
    tables = launch.table.view(np.uint32), order.view(np.uint32)  # JAX would narrow constants of 64 bits
    return list(jax.ffi.ffi_call("qdp_kernels", [*shapes, scratch])(*tables, *operands)[:-1])


class _Pending(NamedTuple):
    method: weakref.WeakMethod[Callable[..., None]]
    shapes: list[Shape]


_pending: dict[int, _Pending] = {}
_numbering = itertools.count()  # a script numbers alike each time that it runs, so the persistent cache can hit


def in_python(method: Callable[..., None], arrays: Sequence[Array]) -> Array:
    """A float32 zero, once the method has seen the arrays and not raised. Compiled code must keep its object alive."""
    number = next(_numbering)
    shapes = [Shape(array.shape, array.dtype) for array in arrays]
    _pending[number] = _Pending(weakref.WeakMethod(method, partial(_pending.pop, number)), shapes)
    return jax.ffi.ffi_call("qdp_python", Shape((), np.float32))(np.uint32(number), *arrays)


def _call_by_number(operands: Sequence[int], results: Sequence[int]) -> None:
    pending = _pending.get(ctypes.c_uint32.from_address(operands[0]).value)
    if pending is None or (method := pending.method()) is None:  # the jitted function was dropped while it ran
        raise ValueError("A circuit's value is not finite or out of range. Call it without jax.jit to learn which.")
    arrays = [
        np.frombuffer(ctypes.string_at(address, each.size * each.dtype.itemsize), each.dtype).reshape(each.shape)
        for address, each in zip(operands[1:], pending.shapes)
    ]
    method(*arrays)
    ctypes.c_float.from_address(results[0]).value = 0
