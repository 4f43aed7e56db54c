"""A torch function as a JAX primitive. It serves grad, jit, vmap, forward mode, and all their compositions."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch
from jax import Array
from jax import ShapeDtypeStruct as Shape
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from torch import Tensor

from qdp_plugins.bridges.derivatives import Function, Mapped, Pullback, Pushforward
from qdp_plugins.bridges.jax import callbacks, shards

Axes = Sequence[int | None]  # the mapped axis of each array, if it has one


class Node:
    """One call of a torch function. Its rules go through torch, and subclasses replace those that they do faster."""

    def __init__(self, function: Function, shapes: Sequence[Shape]) -> None:
        self.function, self.shapes = function, list(shapes)

    def __call__(self, *arrays: Array) -> list[Array]:
        return _primitive.bind(*shards.varying_alike(arrays), node=self)

    def __repr__(self) -> str:
        return type(self).__name__

    def compute(self, *tensors: Tensor) -> Sequence[Tensor]:
        """The results, when nothing follows them."""
        return self.function(*tensors)

    def compiled(self, platform: str, *arrays: Array) -> Sequence[Array]:
        """What takes its place under jit."""
        return callbacks.staged(self.compute, self.shapes, platform, arrays)

    def jvp(self, arrays: Sequence[Array], tangents: dict[int, Array]) -> tuple[Sequence[Array], Sequence[Any]]:
        """The results and their tangents, given the tangents that are not zero."""
        slope = Slope(Pushforward(self.function, len(arrays), tuple(tangents)), self.shapes)
        return self(*arrays), slope(*arrays, *tangents.values())

    def transposed(self, arrays: Sequence[Any], linear: tuple[int, ...], cotangents: Sequence[Array]) -> list[Array]:
        """The function is linear in some arrays, given as their shapes. So its pullback at zero is its transpose."""
        inputs = [jnp.zeros(array.shape, array.dtype) if k in linear else array for k, array in enumerate(arrays)]
        pullback = Node(Pullback(self.function, len(inputs), linear), [arrays[k] for k in linear])
        return pullback(*inputs, *cotangents)

    def mapped(self, arrays: Sequence[Array], axes: Axes, size: int) -> tuple[Sequence[Array], Axes]:
        """The results under vmap, and their axes."""
        shapes = [Shape((size, *each.shape), each.dtype) for each in self.shapes]
        return Node(Mapped(self.function, tuple(axes)), shapes)(*arrays), [0] * len(shapes)


class Slope(Node):
    """A Pushforward. Its transpose is reverse mode, which takes one backward pass."""

    function: Pushforward

    def transposed(self, arrays: Sequence[Any], linear: tuple[int, ...], cotangents: Sequence[Array]) -> list[Array]:
        arity = self.function.arity
        if linear[0] < arity:
            return super().transposed(arrays, linear, cotangents)
        wanted = tuple(self.function.active[k - arity] for k in linear)
        return self.pullback(wanted, [arrays[k] for k in linear])(*arrays[:arity], *cotangents)

    def pullback(self, wanted: tuple[int, ...], shapes: Sequence[Shape]) -> Node:
        return Node(Pullback(self.function.function, self.function.arity, wanted), shapes)


def jax_dtype(dtype: torch.dtype) -> np.dtype:
    """Narrowed, unless JAX's 64-bit mode is on."""
    return jax.dtypes.canonicalize_dtype(str(dtype).removeprefix("torch."))


def has_64_bits() -> bool:
    return jax_dtype(torch.float64) == np.float64


def shape_of(array: Any) -> Shape:
    return Shape(array.shape, array.dtype)


def _lower(platform: str, context: Any, *operands: Any, node: Node) -> Any:
    context.module_context.add_keepalive(node)
    return mlir.lower_fun(partial(node.compiled, platform), multiple_results=True)(context, *operands)


def _jvp(arrays: Sequence[Array], tangents: Sequence[Any], *, node: Node) -> tuple[Sequence[Array], Sequence[Any]]:
    return node.jvp(arrays, {k: tangent for k, tangent in enumerate(tangents) if not isinstance(tangent, ad.Zero)})


def _transpose(cotangents: Sequence[Any], *arrays: Any, node: Node) -> list[Array | None]:
    linear = tuple(k for k, array in enumerate(arrays) if ad.is_undefined_primal(array))
    known = [shape_of(array.aval) if k in linear else array for k, array in enumerate(arrays)]
    gradients = dict(zip(linear, node.transposed(known, linear, list(map(ad.instantiate_zeros, cotangents)))))
    return [gradients.get(k) for k in range(len(arrays))]


def _vmap(arrays: Sequence[Array], axes: Axes, *, node: Node) -> Any:
    return node.mapped(arrays, axes, next(array.shape[axis] for array, axis in zip(arrays, axes) if axis is not None))


_primitive = Primitive("qdp")
_primitive.multiple_results = True
_primitive.def_impl(lambda *arrays, node: callbacks.at_once(node.compute, node.shapes, arrays))
_primitive.def_abstract_eval(lambda *arrays, node: [shards.result_type(each, arrays[0]) for each in node.shapes])
mlir.register_lowering(_primitive, partial(_lower, "other"))
for _platform in ("cpu", "gpu"):
    mlir.register_lowering(_primitive, partial(_lower, _platform), _platform)
ad.primitive_jvps[_primitive] = _jvp
ad.primitive_transposes[_primitive] = _transpose
batching.primitive_batchers[_primitive] = _vmap
