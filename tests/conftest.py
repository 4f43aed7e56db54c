"""Tests run on a GPU where there is one. Elsewhere the Triton kernels run in Triton's interpreter."""

import os

import pytest
import torch

from qdp_plugins import caches
from qdp_plugins.routes import choice
from qdp_plugins.runtime import target

ON_GPU = torch.cuda.is_available()
if not ON_GPU:
    if os.environ.get("QDP_REQUIRE_GPU"):
        raise RuntimeError("QDP_REQUIRE_GPU is set, but torch sees no GPU.")
    # The interpreter is slow, so only tests that take the `backend` fixture use it.
    os.environ.update(TRITON_INTERPRET="1", QDP_BACKEND="numba")
if "PYTEST_XDIST_WORKER" in os.environ:
    torch.set_num_threads(1)


@pytest.fixture(params=["numba", "torch", "triton"])
def backend(request, monkeypatch):
    """Runs the test once on each backend."""
    pytest.importorskip(request.param)
    if request.param == "numba":
        monkeypatch.setattr(target, "_has_gpu", lambda: False)
    monkeypatch.setenv("QDP_BACKEND", request.param)
    return request.param


@pytest.fixture
def small_tiles(monkeypatch):
    """Five qubits to a tile, so that six take the paths of wide states."""
    monkeypatch.setattr(target, "TILE_QUBITS", 5)


@pytest.fixture
def device():
    return target.default_device()


@pytest.fixture
def force(monkeypatch):
    """Call it with "states", "cones" or "contraction" to take that route, whatever it costs."""

    def choose(route):
        monkeypatch.setattr(choice, "forced", route)
        caches.empty_caches()

    yield choose
    caches.empty_caches()
