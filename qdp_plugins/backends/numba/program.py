"""A block, with the Load before it if there is just one, as one call into the kernels each way."""

import math
from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from qdp_plugins.backends import FIRST_OPERAND, SHARED, Needs, Numbers, Outcome, Program, Sums, Trail
from qdp_plugins.backends.loading import Writers
from qdp_plugins.backends.numba.code import Array, Code
from qdp_plugins.backends.numba.kernels.work import lanes_of
from qdp_plugins.backends.numba.launch import SLAB_QUBITS, SPLIT_QUBITS, Launch
from qdp_plugins.backends.numba.phases import Backward, Forward, Job, code_for
from qdp_plugins.backends.numba.regions import Buffer
from qdp_plugins.backends.numba.threads import count as thread_count
from qdp_plugins.backends.series import series_for
from qdp_plugins.backends.tensors import empty
from qdp_plugins.layers import Affine, Dense, Load
from qdp_plugins.planning.checkpoints import most_held, retrace
from qdp_plugins.planning.fused import Block, Stage, is_lossy
from qdp_plugins.planning.planner import Plan
from qdp_plugins.planning.schedule import Sweep, Tiling, schedule

CPU = torch.device("cpu")
KEPT = 16  # tables for each program, of those fitted to a number of rows and of those not yet
WIDE_TILES = 10, 11, 12  # qubits. At 12, the lanes' tiles and their cotangents fill a second-level cache of 1 MiB.
LEAST_TILE = 8
MOST_LOSSY = 12  # matrices in a sweep, each of which takes a tile of its own in the backward pass
REALS = {"complex64": "float32", "complex128": "float64"}


class Layout(NamedTuple):
    """Of one of `Numbers.flat`, in any library."""

    dtype: str
    shape: tuple[int, ...]


def program_for(plan: Plan, dtype: torch.dtype, device: torch.device, tile_qubits: int) -> Program:
    nothing, load = Block(plan.num_qubits, (), fresh=False), plan.loads[0] if len(plan.loads) == 1 else None
    if plan.is_fused:
        block = plan.steps[0] if plan.steps else nothing
        assert isinstance(block, Block)
        return Fused(block, load, dtype, tile_qubits, is_whole=True)
    series = series_for(plan, dtype, Writers(), lambda block: [Fused(block, None, dtype, tile_qubits, is_whole=False)])
    if load is not None:
        series.parts[0] = Fused(nothing, load, dtype, tile_qubits, is_whole=False)
    return series


def _name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def layouts_of(tensors: Sequence[Tensor | None]) -> list[Layout | None]:
    return [None if tensor is None else Layout(_name(tensor.dtype), tensor.shape) for tensor in tensors]


def addresses(tensors: Sequence[Tensor | None]) -> list[int]:
    return [0 if tensor is None else tensor.data_ptr() for tensor in tensors]


def _remember(cache: dict, key: Hashable, value: object) -> None:
    if len(cache) >= KEPT:
        cache.clear()
    cache[key] = value


class Fused(Program):
    def __init__(self, block: Block, load: Load | None, dtype: torch.dtype, tile_qubits: int, is_whole: bool) -> None:
        self.block, self.load, self.tile_qubits, self.is_whole = block, load, tile_qubits, is_whole
        self.dtype, self.real, self.size = dtype, dtype.to_real(), 1 << block.num_qubits
        self.lossy = any(is_lossy(layer) for stage in block.stages for layer in stage.joint)
        self.is_idle = load is None and not block.stages  # it only measures the state that it is given
        self._jobs: dict[Tiling, Job] = {}
        self._codes: dict[Hashable, Code] = {}
        self._launches: dict[Hashable, Launch] = {}

    def _tiling(self, rows: int) -> Tiling:
        """Lanes hold rows where there are enough, and narrow ones. Else they also hold tiles of one row."""
        n, lanes = self.block.num_qubits, lanes_of(_name(self.real))
        contiguous = min(lanes.bit_length() - 2, self.tile_qubits - 4)
        spare = max(0, lanes.bit_length() - 1 - (rows - 1).bit_length())  # bits of the lanes that rows leave over
        if spare <= 1 and n <= self.tile_qubits - 2 * self.lossy and not self.block.is_product:
            return Tiling(n, contiguous, lossy=MOST_LOSSY)
        # The smallest tile that takes a layer of gates through the state in the fewest sweeps.
        wide = min(WIDE_TILES[: 1 if self.lossy else None], key=lambda size: -((size - n) // (size - contiguous)))
        tile = min(n, self.tile_qubits, LEAST_TILE if self.block.is_product else wide, max(n - spare, LEAST_TILE))
        return Tiling(tile, contiguous, lossy=MOST_LOSSY, rewrites=rows > 1 or n > LEAST_TILE)

    def _job(self, tiling: Tiling) -> Job:
        if tiling not in self._jobs:
            block, n = self.block, self.block.num_qubits
            if self.load and self.load.qubits != tuple(range(len(self.load.qubits))):
                order = *self.load.qubits, *(qubit for qubit in range(n) if qubit not in self.load.qubits)
                block = block._replace(stages=(Stage({}, 0, (), Affine(tuple(1 << q for q in order))), *block.stages))
            passes, readings = schedule(block, tiling)
            sweeps = tuple(each for each in passes if isinstance(each, Sweep))
            assert len(sweeps) == len(passes)
            self._jobs[tiling] = Job(n, self.load, not (block.fresh or self.load), sweeps, readings, len(block.words))
        return self._jobs[tiling]

    @cached_property
    def places(self) -> frozenset[int]:
        """Those of `Numbers.flat` that it may read."""
        joint = [layer for stage in self.block.stages for layer in stage.joint]
        operands = [FIRST_OPERAND + layer.operand for layer in [*joint, self.load] if isinstance(layer, Dense | Load)]
        return frozenset([*range(FIRST_OPERAND), *operands])

    def launch(self, rows: int, layouts: Sequence[Layout | None], direction: Forward | Backward) -> Launch:
        """Needs no tensors, so any library can make its calls with the result."""
        arrays = tuple(
            _array(layout, rows if place != SHARED else 0) if layout and place in self.places else None
            for place, layout in enumerate(layouts)
        )
        tiling = self._tiling(rows)
        if (code := self._codes.get(key := (tiling, arrays, direction))) is None:
            _remember(self._codes, key, code := code_for(self._job(tiling), _name(self.real), arrays, direction))
        n, buffers = (
            self.block.num_qubits,
            Buffer.WEIGHTS if isinstance(direction, Forward) else Buffer.GRADIENTS + len(arrays),
        )
        return Launch(code, n, n - tiling.tile, rows, len(arrays) + buffers)

    def launch_for(self, rows: int, tensors: Sequence[Tensor | None], direction: Forward | Backward) -> Launch:
        key = rows, direction, *[None if tensor is None else (tensor.dtype, tensor.shape) for tensor in tensors]
        if (launch := self._launches.get(key)) is None:
            _remember(self._launches, key, launch := self.launch(rows, layouts_of(tensors), direction))
        return launch

    def forward(self, numbers: Numbers, state: Tensor | None, keep: bool) -> Outcome:
        rows, words, writes = numbers.rows, len(self.block.words), keep and not self.is_idle
        tensors = [None if tensor is None else tensor.contiguous() for tensor in numbers.flat]
        states = empty(rows, self.size, self.dtype, CPU) if writes else None
        expectations = torch.empty(rows, words, dtype=self.real, device=CPU) if words else None
        self.launch_for(rows, tensors, _FORWARD[writes])(addresses([*tensors, state, states, expectations]))
        return Outcome(state if keep and self.is_idle else states, expectations)

    def backward(self, numbers: Numbers, trail: Trail, sums: Sums, carry: bool) -> None:
        rows, (state, cotangent, weights) = numbers.rows, (trail.state, trail.cotangent, trail.weights)
        tensors = [None if tensor is None else tensor.contiguous() for tensor in numbers.flat]
        start, final = (state, None) if self.lossy and not self.is_whole else (None, state)
        weights = None if weights is None else weights.contiguous()
        if self.is_idle and weights is None:
            return
        wanted = tuple([want and place in self.places for place, want in enumerate(sums.wanted)])
        direction = Backward(wanted, final is not None, cotangent is not None, weights is not None, carry)
        gradients = [torch.empty_like(t) if want and t is not None else None for t, want in zip(tensors, wanted)]
        loaded = FIRST_OPERAND + self.load.operand if self.load and self.load.kind != "index" else None
        if loaded is not None and (data := gradients[loaded]) is not None and len(data) < rows:
            gradients[loaded] = data.new_empty(rows, data.shape[1])
        if carry:
            trail.state = state if self.lossy or self.is_idle else empty(rows, self.size, self.dtype, CPU)
            trail.cotangent, trail.weights = empty(rows, self.size, self.dtype, CPU), None
        buffers = [*tensors, start, final, cotangent, weights, trail.state, trail.cotangent, *gradients]
        self.launch_for(rows, tensors, direction)(addresses(buffers))
        for place, (gradient, tensor) in enumerate(zip(gradients, tensors)):
            if gradient is not None and tensor is not None:
                sums.add(place, gradient.sum_to_size(tensor.shape) if place == loaded else gradient)

    def needs(self, rows: int, backward: bool) -> Needs:
        """A few rows at a time go through all the sweeps, so only those need room between them."""
        n, job = self.block.num_qubits, self._job(self._tiling(rows))
        slabs = 1 if n > SPLIT_QUBITS else thread_count()
        slab = min(rows, slabs << max(0, SLAB_QUBITS - n)) * self.size * self.dtype.itemsize
        moves = any(sweep.source for sweep in job.sweeps)
        if not backward:
            return {"the states between sweeps": moves * slab}
        held = most_held(retrace([sweep.is_lossy for sweep in job.sweeps], 0, job.room))
        between = (len(job.sweeps) + bool(job.readings) + bool(job.load) > 1) * (2 + 2 * moves)
        return {"a state and its gradient between sweeps": between * slab, "checkpoints": held * slab}


_FORWARD = {keep: Forward(keep) for keep in (False, True)}


def _array(layout: Layout, rows: int) -> Array:
    """With no rows, it is one vector."""
    dtype, shape = layout
    if rows and shape[0] not in (1, rows):
        raise ValueError(f"A circuit of {rows} rows got numbers of shape {list(shape)}.")
    width = math.prod(shape[1:] if rows else shape) << (dtype in REALS)
    return Array(REALS.get(dtype, dtype), width, by_row=rows > 1 and shape[0] == rows, is_complex=dtype in REALS)
