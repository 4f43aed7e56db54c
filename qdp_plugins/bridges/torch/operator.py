"""A run as one node of a graph: `torch.ops.qdp.run`, with rules for its shapes and its gradient.

The node names its job by a text that spells the job out, so a saved graph runs in any process that has imported us.
Calls outside a graph never come here, since the dispatcher costs as much as a small circuit.
"""

from collections.abc import Sequence
from itertools import compress
from typing import Any, Protocol

import torch
from torch import Tensor

from qdp_plugins.bridges.torch.spelling import read, spell
from qdp_plugins.torch_modes import above_dispatcher, in_forward_mode


class Job(Protocol):
    """A frozen dataclass that holds no tensor."""

    def results(self, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
        """Differentiable, and the same for the same tensors."""

    def blank_results(self, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
        """Empty tensors like the results. The rows may be symbolic."""


def as_node(job: Job, tensors: Sequence[Tensor]) -> list[Tensor]:
    """`job.results(tensors)`, which a tracer sees as one operator."""
    return _run(spell(job), list(tensors))


@torch.library.custom_op("qdp::run", mutates_args=())
def _run(job: str, tensors: list[Tensor]) -> list[Tensor]:
    if in_forward_mode():  # torch would drop the tangents without a word
        raise RuntimeError("A traced or exported circuit has no forward mode. Use reverse mode, or the model itself.")
    with above_dispatcher(), torch.no_grad():
        return _fresh(read(job).results(tensors))


@torch.library.custom_op("qdp::gradients", mutates_args=())
def _gradients(job: str, tensors: list[Tensor], seeds: list[Tensor], wanted: list[bool]) -> list[Tensor]:
    with above_dispatcher(), torch.enable_grad():
        leaves = [tensor.detach().requires_grad_(want) for tensor, want in zip(tensors, wanted)]
        return _fresh(_pulled_back(read(job), leaves, seeds, wanted, again=False))


def _pulled_back(
    job: Job, tensors: Sequence[Tensor], seeds: Sequence[Tensor], wanted: Sequence[bool], again: bool
) -> Sequence[Tensor]:
    results, inputs = job.results(tensors), list(compress(tensors, wanted))
    followed = [result.requires_grad for result in results]
    outputs, seeds = list(compress(results, followed)), list(compress(seeds, followed))
    if not outputs:
        return list(map(torch.zeros_like, inputs))
    return torch.autograd.grad(outputs, inputs, seeds, create_graph=again, materialize_grads=True)


def _fresh(tensors: Sequence[Tensor]) -> list[Tensor]:
    """As the shape rules promise them: contiguous, and each with memory of its own."""
    fresh: dict[int, Tensor] = {}
    for tensor in tensors:
        is_plain = tensor.is_contiguous() and not (tensor.storage_offset() or tensor.is_conj() or tensor.is_neg())
        if not is_plain or id(tensor.untyped_storage()) in fresh:
            tensor = tensor.clone(memory_format=torch.contiguous_format)
        fresh[id(tensor.untyped_storage())] = tensor
    return list(fresh.values())


@_run.register_fake
def _(job: str, tensors: list[Tensor]) -> list[Tensor]:
    return list(read(job).blank_results(tensors))


@_gradients.register_fake
def _(job: str, tensors: list[Tensor], seeds: list[Tensor], wanted: list[bool]) -> list[Tensor]:
    return [tensor.new_empty(tensor.shape) for tensor in compress(tensors, wanted)]


def _remember(ctx: Any, inputs: tuple[str, list[Tensor]], output: list[Tensor]) -> None:
    ctx.job = inputs[0]
    ctx.save_for_backward(*inputs[1])


def _backward(ctx: Any, seeds: list[Tensor]) -> tuple[None, list[Tensor | None]]:
    tensors, wanted = list(ctx.saved_tensors), list(ctx.needs_input_grad[1])
    if torch.is_grad_enabled():  # for a second derivative. The views keep a tensor that came twice apart.
        found = _pulled_back(read(ctx.job), [tensor.view_as(tensor) for tensor in tensors], seeds, wanted, again=True)
    else:
        found = _gradients(ctx.job, tensors, seeds, wanted)
    gradients = iter(found)
    return None, [next(gradients) if want else None for want in wanted]


_run.register_autograd(_backward, setup_context=_remember)
