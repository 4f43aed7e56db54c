"""Seeded features that fit each encoding."""

import numpy as np
import torch

from qdp_plugins.encodings import CATALOGUE

NAMES = list(CATALOGUE)
SMOOTH = [name for name in NAMES if name != "basis"]
ANGLES = [name for name in SMOOTH if name != "amplitude"]
DTYPES = [torch.complex64, torch.complex128]


def width_of(name, n):
    return {"amplitude": 2**n - (n > 1), "iqp": n * (n + 1) // 2}.get(name, n)


def sample(name, n=3, rows=2, scale=np.pi, seed=0):
    """[rows, width] float64 for n qubits. For 'basis' these are bits."""
    random = np.random.default_rng([seed, n])
    if name == "basis":
        return random.integers(2, size=(rows, n)).astype(float)
    return random.uniform(-scale, scale, (rows, width_of(name, n)))


def distance(states, expected):
    """The largest 2-norm error of any state."""
    states, expected = (torch.as_tensor(s).detach().cpu().to(torch.complex128) for s in (states, expected))
    assert states.shape == expected.shape
    return float(torch.linalg.vector_norm(states - expected, dim=-1).max())
