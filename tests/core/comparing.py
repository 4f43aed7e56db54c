"""Ours beside the reference, in values and gradients."""

import torch
from torch.testing import assert_close

from qdp_plugins.bridges.torch.execution import execute
from qdp_plugins.planning.planner import make_plan
from qdp_plugins.runtime.circuit import Circuit
from qdp_plugins.runtime.target import resolve_target
from tests.core.reference import expectations, random_circuit, random_words, simulate

MODES = ["state", "z", "paulis", "everything"]


def both_ways(seed, n, rows, length, mode, dtype=torch.complex128, **options):
    """A random circuit as two functions of its tensors, ours and the reference, and those tensors."""
    layers, tensors = random_circuit(seed, n, rows, length, **options)
    words = [] if mode == "state" else random_words(seed, n, diagonal=mode == "z")
    plan = make_plan(n, layers, words, states=mode in ("state", "everything"))

    def flat(states, values):
        parts = [torch.view_as_real(states).flatten(1)] if plan.states else []
        return torch.cat([*parts, *([values] if words else [])], 1).cpu().double()

    def ours(per_row, shared, *operands):
        return flat(*execute(Circuit(plan, rows, per_row, shared, operands), resolve_target(dtype=dtype)))

    def theirs(per_row, shared, *operands):
        states = simulate(n, layers, rows, per_row, shared, operands)
        return flat(states, words and expectations(states, words))

    return ours, theirs, tensors


def gradients(function, tensors):
    leaves = [tensor.clone().requires_grad_() for tensor in tensors]
    result = function(*leaves)
    weights = torch.randn(result.shape, dtype=result.dtype, generator=torch.Generator().manual_seed(1))
    loss = (result * weights).sum() + 0 * leaves[0].sum()
    return result, torch.autograd.grad(loss, leaves, materialize_grads=True)


def assert_same(ours, theirs, tensors, tolerance=1e-11):
    assert_close(gradients(ours, tensors), gradients(theirs, tensors), rtol=tolerance, atol=tolerance)
