"""What follows from the types and shapes of a call's values, worked out once for all the calls that share them."""

from collections.abc import Hashable, Sequence
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from qdp_plugins.bridges.frameworks import Array, Framework, find_framework
from qdp_plugins.caches import plan_cache
from qdp_plugins.program import Program
from qdp_plugins.simulation.packing import Layout, find_layout
from qdp_plugins.simulation.settings import Settings, home_of


class Signature(NamedTuple):
    layout: Layout
    framework: Framework
    batch: int | None  # the rows, if any value is a batch
    home: torch.device  # where results go
    precision: torch.dtype  # unless the settings name one
    has_numpy_arrays: bool
    is_tidy: bool  # whether every tensor is of real floats, and at home
    calls: dict[Hashable, Any]  # those made of it so far


def find_signature(program: Program, values: Sequence[Array]) -> Signature:
    """This runs on every call."""
    kinds = [
        (value.shape, value.dtype, value.device, value.layout)
        if isinstance(value, Tensor)
        else (type(value), getattr(value, "shape", None), getattr(value, "dtype", None))
        for value in values
    ]
    firsts = map({}.setdefault, map(id, values), count())  # type: ignore[arg-type]
    found = _place_for(program, (*kinds, *firsts))
    if not found:
        found.append(_signature(program, values))
    return found[0]


@plan_cache
def _place_for(program: Program, kinds: tuple[object, ...]) -> list[Signature]:
    """A list to fill, since the cache must not hold on to the values."""
    return []


def _signature(program: Program, values: Sequence[Array]) -> Signature:
    framework, layout, home = find_framework(values), find_layout(program, values), home_of(values)
    tensors = [value for value in values if isinstance(value, Tensor)]
    return Signature(
        layout,
        framework,
        layout.count_rows(values),
        home,
        Settings().precision(program, values),
        any(isinstance(value, np.ndarray) for value in values),
        all(
            tensor.is_floating_point() and tensor.layout is torch.strided and tensor.device == home
            for tensor in tensors
        ),
        {},
    )
