"""The least that shows whether Triton works on a GPU."""

import triton
import triton.language as tl


@triton.jit
def count(total: tl.tensor):
    tl.atomic_add(total, 1.0, sem="relaxed")
