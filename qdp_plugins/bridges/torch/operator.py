"""A run as one node of a graph: `torch.ops.qdp.run`, with rules for its shapes and its gradient.

The node names its job by a text that spells the job out, so a saved graph runs in any process that has imported us.
Calls outside a graph never come here, since the dispatcher costs as much as a small circuit.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import compress
from typing import Any

import torch
from torch import Tensor

from qdp_plugins.bridges.torch.spelling import read, spell
from qdp_plugins.torch_modes import above_dispatcher, in_forward_mode


class Job(ABC):
    """A frozen dataclass that holds no tensor."""

    num_kept = 0  # tensors that follow the results, only for `gradients` to read

    @abstractmethod
    def results(self, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
        """Differentiable, and the same for the same tensors."""

    @abstractmethod
    def blank(self, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
        """Empty tensors like those from `forward`. The rows may be symbolic."""

    def forward(self, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
        """The results, then what is kept."""
        with above_dispatcher(), torch.no_grad():
            return self.results(tensors)

    def gradients(
        self, tensors: Sequence[Tensor], kept: Sequence[Tensor], seeds: Sequence[Tensor], wanted: Sequence[bool]
    ) -> Sequence[Tensor]:
        """Of the wanted tensors, given those of the results."""
        with torch.inference_mode(False), above_dispatcher(), torch.enable_grad():
            leaves = [tensor.detach().requires_grad_(want) for tensor, want in zip(tensors, wanted)]
            return _pulled_back(self, leaves, seeds, wanted, again=False)


def as_node(job: Job, tensors: Sequence[Tensor]) -> list[Tensor]:
    """`job.results(tensors)`, which a tracer sees as one operator."""
    outputs = _run(spell(job), list(tensors))
    return outputs[: len(outputs) - job.num_kept]


@torch.library.custom_op("qdp::run", mutates_args=())
def _run(job: str, tensors: list[Tensor]) -> list[Tensor]:
    if in_forward_mode():  # torch would drop the tangents without a word
        raise RuntimeError("A traced or exported circuit has no forward mode. Use reverse mode, or the model itself.")
    return _fresh(read(job).forward(tensors))


@torch.library.custom_op("qdp::gradients", mutates_args=())
def _gradients(
    job: str, tensors: list[Tensor], kept: list[Tensor], seeds: list[Tensor], wanted: list[bool]
) -> list[Tensor]:
    return _fresh(read(job).gradients(tensors, kept, seeds, wanted))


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
            with above_dispatcher():
                tensor = tensor.detach().clone(memory_format=torch.contiguous_format)
        fresh[id(tensor.untyped_storage())] = tensor
    return list(fresh.values())


@_run.register_fake
def _(job: str, tensors: list[Tensor]) -> list[Tensor]:
    return list(read(job).blank(tensors))


@_gradients.register_fake
def _(job: str, tensors: list[Tensor], kept: list[Tensor], seeds: list[Tensor], wanted: list[bool]) -> list[Tensor]:
    return [tensor.new_empty(tensor.shape) for tensor in compress(tensors, wanted)]


def _remember(ctx: Any, inputs: tuple[str, list[Tensor]], output: list[Tensor]) -> None:
    ctx.job, tensors = inputs
    ctx.num_results = len(output) - read(ctx.job).num_kept
    ctx.mark_non_differentiable(*output[ctx.num_results :])
    ctx.set_materialize_grads(ctx.num_results > 1)
    ctx.save_for_backward(*tensors, *output[ctx.num_results :])


def _backward(ctx: Any, seeds: list[Tensor]) -> tuple[None, list[Tensor | None]]:
    saved, wanted, seeds = list(ctx.saved_tensors), list(ctx.needs_input_grad[1]), seeds[: ctx.num_results]
    tensors, kept = saved[: len(wanted)], saved[len(wanted) :]
    if seeds[0] is None:
        return None, [None] * len(wanted)
    if torch.is_grad_enabled():  # for a second derivative. The views keep a tensor that came twice apart.
        found = _pulled_back(read(ctx.job), [tensor.view_as(tensor) for tensor in tensors], seeds, wanted, again=True)
    else:
        found = _gradients(ctx.job, tensors, kept, seeds, wanted)
    gradients = iter(found)
    return None, [next(gradients) if want else None for want in wanted]


_run.register_autograd(_backward, setup_context=_remember)
