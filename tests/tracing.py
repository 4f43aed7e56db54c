"""`torch.jit.trace`, which the newest releases of torch no longer have."""

import pytest
import torch


def jit_trace(model, example):
    if not hasattr(torch.jit, "trace"):
        pytest.skip("this release of torch has no jit.trace")
    return torch.jit.trace(model, example)
