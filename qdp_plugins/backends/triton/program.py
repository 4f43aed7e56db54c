"""A plan as a series of Triton programs."""

from collections.abc import Iterator

import torch

from qdp_plugins.backends import Program
from qdp_plugins.backends.loading import Writers
from qdp_plugins.backends.series import Matrix, Series, series_for
from qdp_plugins.backends.triton.dense import dense
from qdp_plugins.backends.triton.frames import choose_shape
from qdp_plugins.backends.triton.legs import Leg, legs
from qdp_plugins.backends.triton.load import normalise, one_hot
from qdp_plugins.backends.triton.product import ProductState
from qdp_plugins.backends.triton.sweeps import Sweeps, compiled_kinds
from qdp_plugins.planning.fused import Block
from qdp_plugins.planning.planner import Plan


def program_for(plan: Plan, dtype: torch.dtype, device: torch.device, tile_qubits: int) -> Series:
    shape, row_bytes = choose_shape(plan.num_qubits, dtype, tile_qubits), dtype.itemsize << plan.num_qubits

    def for_block(block: Block) -> Iterator[Program]:
        parts = list(legs(block, shape))
        kinds = compiled_kinds(part for part in parts if isinstance(part, Leg))
        for part in parts:
            if not isinstance(part, Leg):
                yield Matrix(part, row_bytes, dense)
            elif block.is_product and block.stages[0].chains:
                yield ProductState(block.stages[0].chains, Sweeps(part, kinds, dtype, device))
            else:
                yield Sweeps(part, kinds, dtype, device)

    return series_for(plan, dtype, Writers(normalise, one_hot, temporaries=0), for_block)
