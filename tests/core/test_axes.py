import random

import pytest
import torch

from qdp_plugins.backends.axes import from_last, to_last


@pytest.mark.parametrize("seed", range(6))
def test_qubits_in_any_order_reach_the_last_axis_and_return(seed):
    """With more scattered qubits than one copy on a GPU has axes."""
    n = 18
    qubits = tuple(random.Random(seed).sample(range(n), n - seed)) if seed else tuple(reversed(range(n)))
    indices = torch.arange(2 << n).view(2, -1)
    grouped = to_last(indices, qubits)
    picked = sum((grouped >> qubit & 1) << k for k, qubit in enumerate(qubits))
    assert torch.equal(picked, torch.arange(1 << len(qubits)).expand_as(grouped))
    assert torch.equal(from_last(grouped, qubits), indices)
