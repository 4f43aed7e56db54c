"""Constants are uploaded once, and stay for as long as a stream or a graph may read them."""

import weakref
from contextlib import nullcontext

import numpy as np
import pytest
import torch
from torch._subclasses import FakeTensor, FakeTensorMode

from qdp_plugins.backends import constants, tensors
from qdp_plugins.backends.constants import constant

META = torch.device("meta")


def test_equal_contents_share_a_tensor():
    first = constant([1.0, 2.0], np.float32, META)
    assert constant(np.array([1, 2]), np.float32, META) is first
    others = [([1.0, 3.0], np.float32), ([[1.0, 2.0]], np.float32), ([1.0, 2.0], np.float64)]
    assert all(constant(*other, META) is not first for other in others)
    assert constant([0], np.int32, META).dtype != constant([0], np.float32, META).dtype


def test_the_cache_is_bounded(monkeypatch):
    monkeypatch.setattr(constants, "ENTRIES_KEPT", 4)
    monkeypatch.setattr(constants, "BYTES_KEPT", 1000)
    used, dropped = constant([-1], None, META), weakref.ref(constant([-2], None, META))
    for k in range(10):
        constant([k] * 50, np.int64, META)
        assert constant([-1], None, META) is used
    assert dropped() is None and sum(each.nbytes for each in constants._kept.values()) <= 1000


def test_nothing_of_a_mode_is_kept():
    with FakeTensorMode():
        assert isinstance(constant([11.0], None, META), FakeTensor)
        assert type(tensors.table([1], np.int64, META)) is torch.Tensor
    with torch.inference_mode():
        constant([12.0], None, META)
    torch.func.grad(lambda x: (x * constant([13.0], None, META)).sum())(torch.ones(1, device=META))
    for value in (11.0, 12.0, 13.0):
        kept = constant([value], None, META)
        assert type(kept) is torch.Tensor and not kept.is_inference()
        assert not torch._C._functorch.is_functorch_wrapped_tensor(kept)


@pytest.mark.parametrize(("stream", "capturing"), [(0, False), (7, False), (7, True)])
def test_tables_outlive_their_readers(monkeypatch, stream, capturing):
    class Table(list):
        record_stream = list.append

    monkeypatch.setattr(torch._C, "_cuda_getCurrentRawStream", lambda index: stream, raising=False)
    monkeypatch.setattr(torch.cuda, "device", nullcontext)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda: stream)
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: capturing)
    monkeypatch.setattr(tensors, "_captured", {})
    table = Table()
    tensors.in_use(torch.device("cuda", 0), table)
    assert table == ([7] if stream and not capturing else [])
    alive = weakref.ref(table)
    del table
    assert (alive() is not None) == capturing
