import zlib
from collections import defaultdict

import pytest
import torch

CASES_SAMPLED = 12 if torch.cuda.is_available() else 2  # of each test that a test_*_sample.py borrows


@pytest.fixture
def on_triton(monkeypatch):
    pytest.importorskip("triton")
    monkeypatch.setenv("QDP_BACKEND", "triton")


def pytest_collection_modifyitems(items):
    """The interpreter is too slow for every case, so the same few are drawn each time."""
    cases = defaultdict(list)
    for item in items:
        if item.path.name.endswith("_sample.py"):
            cases[item.path, item.originalname].append(item)
    for some in cases.values():
        for item in sorted(some, key=lambda item: zlib.crc32(item.name.encode()))[CASES_SAMPLED:]:
            items.remove(item)
