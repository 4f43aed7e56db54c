"""Frames put each gate's partners in one thread, and the gathers between them do not fight over banks."""

import random

import pytest
import torch

from qdp_plugins.layers import Angle, Flip, Permute, gates
from qdp_plugins.planning.planner import make_plan

pytest.importorskip("triton")

from qdp_plugins.backends.triton import frames, legs, tables


def ways(origins, shape):
    """How many lanes read from the busiest bank."""
    banks = [origins(lane) % (1 << shape.lanes) for lane in range(1 << shape.lanes)]
    return max(map(banks.count, banks))


@pytest.mark.parametrize("dtype", [torch.complex64, torch.complex128])
@pytest.mark.parametrize("n", [8, 10, 12, 17])
def test_gathers_are_nearly_free_of_bank_conflicts(monkeypatch, n, dtype):
    rng, shape, seen, gather = random.Random(n), frames.choose_shape(n, dtype, 12), [], tables.Tables.gather

    def watched(self, origins, sides):
        seen.append(ways(origins, shape))
        return gather(self, origins, sides)

    monkeypatch.setattr(tables.Tables, "gather", watched)
    layers = []
    for _ in range(12):
        qubits = rng.sample(range(n), rng.randint(1, n))
        layers.append(gates.rotations("Y", qubits, map(Angle.at, qubits)))
        layers.append(Permute(tuple(Flip(*rng.sample(range(n), 2)) for _ in range(rng.randint(0, n)))))
    (block,) = make_plan(n, layers).steps
    list(legs.legs(block, shape))
    assert len(seen) > 20 and sum(seen) / len(seen) < 1.3
