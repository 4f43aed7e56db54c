"""What a caller may say about a run."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from qdp_plugins.bridges.frameworks import Array, find_precision
from qdp_plugins.program import Program
from qdp_plugins.runtime.target import CPU, Target, resolve_target


class Settings(NamedTuple):
    dtype: torch.dtype | None = None  # by default it follows the values
    device: torch.device | None = None  # by default the values' GPU, else any GPU, else the CPU
    validate: bool = True  # False skips the read-back that finds bad values, whose rows then hold NaN
    name_row: Callable[[int], object] = int  # what messages call a row

    def precision(self, program: Program, values: Sequence[Array]) -> torch.dtype:
        if self.dtype is not None:
            return self.dtype
        gates = [value for each, value in zip(program.inputs, values) if not each.is_observed]
        return find_precision(gates, values if len(gates) < len(values) else ())

    def target(self, dtype: torch.dtype, home: torch.device) -> Target:
        return resolve_target(dtype=dtype, device=self.device or (home if home.type in ("cuda", "meta") else None))


def home_of(values: Sequence[Array]) -> torch.device:
    """Where results go: to the device of the tensors."""
    return next((value.device for value in values if isinstance(value, Tensor) and not value.is_cpu), CPU)
