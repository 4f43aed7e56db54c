"""The shortest way from angles to their outcome and back: launches that are kept, and nothing but addresses."""

from functools import cache, partial

import torch
from torch import Tensor

from qdp_plugins.backends import Numbers, Outcome, Trail
from qdp_plugins.backends.numba.phases import Backward, Forward
from qdp_plugins.backends.numba.program import CPU, Fused, addresses, layouts_of
from qdp_plugins.backends.tensors import empty

Angles = tuple[Tensor | None, Tensor | None]


class Launches:
    """A `runtime.fitted.FittedPair`. The tensors must keep the sizes and dtypes that they have in `like`."""

    def __init__(self, program: Fused, like: Numbers, has_states: bool) -> None:
        rows, words, launch = (
            like.rows,
            len(program.block.words),
            partial(program.launch, like.rows, layouts_of(like.flat)),
        )
        self._forward = cache(lambda keep: launch(Forward(keep)))
        self._backward = cache(lambda *options: launch(Backward(*options)))
        self._new_table = partial(torch.empty, rows, words, dtype=program.real, device=CPU) if words else None
        self._new_states, self._has_states = partial(empty, rows, program.size, program.dtype, CPU), has_states

    def forward(self, angles: Angles, keep: bool) -> tuple[Outcome, bool]:
        keep = keep or self._has_states
        outcome = Outcome(self._new_states() if keep else None, self._new_table() if self._new_table else None)
        return outcome, not self._forward(keep)(addresses((*angles, None, *outcome)))

    def backward(self, angles: Angles, wanted: tuple[bool, bool], trail: Trail) -> Angles:
        per_row = torch.empty_like(angles[0]) if wanted[0] and angles[0] is not None else None
        shared = torch.empty_like(angles[1]) if wanted[1] and angles[1] is not None else None
        final, cotangent, weights = trail.state, trail.cotangent, trail.weights
        cotangent = None if cotangent is None else cotangent.resolve_conj().resolve_neg().contiguous()
        weights = None if weights is None else weights.resolve_neg().contiguous()
        launch = self._backward(wanted, final is not None, cotangent is not None, weights is not None)
        launch(addresses((*angles, None, final, cotangent, weights, None, None, per_row, shared)))
        return per_row, shared
