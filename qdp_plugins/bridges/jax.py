"""A torch function as a JAX primitive. It serves grad, jit, vmap, forward mode, and all their compositions."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from qdp_plugins.bridges.derivatives import Function, Mapped, Pullback, Pushforward, on_host

Shapes = tuple[tuple[tuple[int, ...], Any], ...]  # each result's shape and dtype

_primitive = Primitive("qdp")
_primitive.multiple_results = True


def call(function: Function, arrays: Sequence[Any], shapes: Shapes) -> list[Any]:
    shapes = tuple((shape, jax.dtypes.canonicalize_dtype(dtype)) for shape, dtype in shapes)
    return _primitive.bind(*arrays, function=function, shapes=shapes)


def _computed(*arrays: Any, function: Function, shapes: Shapes) -> list[np.ndarray]:
    return [np.asarray(result, dtype) for result, (_, dtype) in zip(on_host(function, arrays), shapes)]


def _compiled(*arrays: Any, function: Function, shapes: Shapes) -> Any:
    structs = [jax.ShapeDtypeStruct(*entry) for entry in shapes]
    return jax.pure_callback(partial(_computed, function=function, shapes=shapes), structs, *arrays)


def _jvp(arrays: Sequence[Any], tangents: Sequence[Any], *, function: Function, shapes: Shapes) -> Any:
    active = tuple(k for k, tangent in enumerate(tangents) if not isinstance(tangent, ad.Zero))
    pushforward = Pushforward(function, len(arrays), active)
    return call(function, arrays, shapes), call(pushforward, [*arrays, *(tangents[k] for k in active)], shapes)


def _transpose(cotangents: Sequence[Any], *arrays: Any, function: Function, shapes: Shapes) -> list[Any]:
    """The function is linear in the arrays that are not known, so its pullback at zero is its transpose."""
    linear = tuple(k for k, array in enumerate(arrays) if ad.is_undefined_primal(array))
    inputs = [jnp.zeros(a.aval.shape, a.aval.dtype) if k in linear else a for k, a in enumerate(arrays)]
    wanted = tuple((inputs[k].shape, inputs[k].dtype) for k in linear)
    pullback = Pullback(function, len(inputs), linear)
    if isinstance(function, Pushforward) and linear[0] >= function.arity:  # reverse mode: one fused backward pass
        active = tuple(function.active[k - function.arity] for k in linear)
        pullback, inputs = Pullback(function.function, function.arity, active), inputs[: function.arity]
    gradients = dict(zip(linear, call(pullback, [*inputs, *map(ad.instantiate_zeros, cotangents)], wanted)))
    return [gradients.get(k) for k in range(len(arrays))]


def _vmap(arrays: Sequence[Any], axes: Sequence[int | None], *, function: Function, shapes: Shapes) -> Any:
    size = next(array.shape[axis] for array, axis in zip(arrays, axes) if axis is not None)
    results = call(Mapped(function, tuple(axes)), arrays, tuple(((size, *shape), dtype) for shape, dtype in shapes))
    return results, [0] * len(results)


_primitive.def_impl(lambda *arrays, **settings: [jnp.asarray(result) for result in _computed(*arrays, **settings)])
_primitive.def_abstract_eval(lambda *arrays, function, shapes: [ShapedArray(*entry) for entry in shapes])
mlir.register_lowering(_primitive, mlir.lower_fun(_compiled, multiple_results=True))
ad.primitive_jvps[_primitive] = _jvp
ad.primitive_transposes[_primitive] = _transpose
batching.primitive_batchers[_primitive] = _vmap
