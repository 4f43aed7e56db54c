"""What only matters on a GPU, checked with stand-ins."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.distributed as dist

from qdp_plugins.backends.torch import gram
from qdp_plugins.gram_matrices import ranks
from qdp_plugins.gram_matrices.matrix import COPIES
from qdp_plugins.gram_matrices.tiles import band_height
from qdp_plugins.runtime import memory, readings

GPU = torch.device("cuda", 0)


def test_tiles_leave_the_allocator_room(monkeypatch):
    free = 23 << 30
    monkeypatch.setattr(memory, "fits", lambda size, device: size <= free)
    row_bytes = COPIES * 8 << 20
    assert free / 4 < 2 * band_height((2500, 2500), row_bytes, 0, GPU) * row_bytes <= free / 2
    assert band_height((5, 5), free // 3, 0, GPU) == 1  # what barely fits is still tried


@pytest.fixture
def third_of_four(monkeypatch):
    """A rank that `mp.spawn` has started, on NCCL."""
    for name, value in {"is_available": True, "device_count": 4, "current_device": 0}.items():
        monkeypatch.setattr(torch.cuda, name, lambda value=value: value)
    answers = {"is_initialized": True, "get_rank": 2, "get_world_size": 4, "get_backend_config": "cuda:nccl"}
    for name, value in answers.items():
        monkeypatch.setattr(dist, name, lambda *group, value=value: value)
    monkeypatch.setattr(dist, "ProcessGroup", SimpleNamespace)
    monkeypatch.delenv("LOCAL_RANK", raising=False)


@pytest.mark.parametrize(
    ("device", "bound", "index"),
    [("cuda:3", None, 3), (None, None, 2), ("cpu", None, 2), ("gpu", None, 2), (None, torch.device("cuda", 1), 1)],
)
def test_a_rank_communicates_on_its_own_gpu(third_of_four, device, bound, index):
    assert ranks.Ranks(SimpleNamespace(bound_device_id=bound), device).wire == torch.device("cuda", index)


def test_a_failed_transfer_quotes_its_cause(monkeypatch):
    def fail(*arguments):
        raise RuntimeError("CUDA error: an illegal memory access")

    monkeypatch.setattr(dist, "all_gather_object", fail)
    pair = ranks.Ranks()
    pair.size, pair.group, pair.wire = 2, None, torch.device("cpu")
    with pytest.raises(ranks.RankError, match="illegal memory access"):
        pair.exchange()


def test_double_precision_is_one_product(monkeypatch):
    monkeypatch.setattr(torch.Tensor, "addmm_", None)
    assert gram.state_gram(torch.empty(3, 4096, dtype=torch.complex128, device="meta"), None, True).shape == (3, 3)


def test_wide_rows_are_sampled_in_pieces(monkeypatch):
    weights = torch.rand(3, 256, generator=torch.Generator().manual_seed(0)) * (torch.arange(256) % 7 < 2)
    whole = readings.draw_outcomes(weights, 2000, np.random.default_rng(1))
    monkeypatch.setattr(readings, "SCAN_BLOCK", 4)
    assert torch.equal(readings.draw_outcomes(weights, 2000, np.random.default_rng(1)), whole)
    assert (whole % 7 < 2).all()
