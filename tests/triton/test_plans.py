"""What the targets promise of launches and sweeps, counted without running anything."""

import pytest
import torch

from qdp_plugins.api.encode import encode_on
from qdp_plugins.runtime.target import resolve_target

triton = pytest.importorskip("triton")


@pytest.fixture
def launches(monkeypatch):
    names = []
    monkeypatch.setattr(
        triton.KernelInterface, "__getitem__", lambda kernel, grid: lambda *a, **k: names.append(kernel)
    )
    return names


def encode(name, width, n, **options):
    target = resolve_target(dtype=torch.complex64, device="cpu", backend="triton")
    encode_on(target, torch.ones(1, width), name, n, None, False, options)


@pytest.mark.parametrize("n", [8, 12])
@pytest.mark.parametrize("name", ["amplitude", "basis", "angle", "phase", "iqp-z", "iqp", "zz-feature-map"])
def test_a_narrow_encoding_is_one_launch(launches, name, n):
    encode(name, {"amplitude": 1 << n, "basis": 1, "iqp": n * (n + 1) // 2}.get(name, n), n)
    assert len(launches) == 1


@pytest.mark.parametrize("n", range(13, 21))
def test_a_hadamard_layer_takes_two_sweeps_at_most(launches, n):
    encode("iqp", n * (n + 1) // 2, n)
    assert len(launches) == 2
    launches.clear()
    encode("zz-feature-map", n, n, reps=4)  # the first layer is free, and neighbours share a sweep
    assert len(launches) == 4
