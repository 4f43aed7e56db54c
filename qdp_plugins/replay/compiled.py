"""A replayed function under torch.compile. Importing this loads the compiler."""

from collections.abc import Sequence
from operator import index

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import has_static_value

from qdp_plugins.replay.replayer import SCENES, Replayer
from qdp_plugins.torch_modes import deferred_writes, in_transform

SOME_ROWS = 3  # to rehearse with, where the compiler leaves the rows open


def call_compiled(replayer: Replayer, arguments: Sequence[Tensor]) -> Tensor:
    """The compiler traces this. A function that cannot be replayed runs outside the graph."""
    ticket, tensors = replayer.present.ticket, [*arguments, *replayer.present.tensors]
    kinds = tuple([(_shape(t, k == 0), t.dtype, t.device, t.requires_grad) for k, t in enumerate(tensors)])
    if not in_transform() and _rehearse(ticket, kinds):
        return _in_graph(ticket, *tensors)
    return _outside(replayer, arguments)


def _shape(tensor: Tensor, has_rows: bool) -> tuple[int, ...]:
    """`index` ties the graph to a size. The first argument's leading axes are rows, and may stay open."""
    rows = tensor.shape[:-1] if has_rows else ()
    some = [index(size) if has_static_value(size) else SOME_ROWS for size in rows]
    return (*some, *[index(size) for size in tensor.shape[len(rows) :]])


@torch.compiler.assume_constant_result
def _rehearse(ticket: str, kinds: tuple[tuple[tuple[int, ...], torch.dtype, torch.device, bool], ...]) -> bool:
    """Whether the function can be replayed here."""
    if SCENES[ticket].surroundings.are_reached_by(deferred_writes()):
        return False
    like = [
        torch.empty(shape, dtype=dtype, device=device, requires_grad=trains) for shape, dtype, device, trains in kinds
    ]
    return not isinstance(SCENES[ticket].rehearse(like), str)


@torch.compiler.allow_in_graph
def _in_graph(ticket: str, *tensors: Tensor) -> Tensor:
    """The compiler takes the tensor operations that this makes, and reads none of its Python."""
    return SCENES[ticket].call(*tensors)


@torch.compiler.disable(
    reason="This circuit cannot be replayed (see the layer's `obstacle`), or the graph writes to what it reads."
)
def _outside(replayer: Replayer, arguments: Sequence[Tensor]) -> Tensor:
    return replayer(*arguments)
