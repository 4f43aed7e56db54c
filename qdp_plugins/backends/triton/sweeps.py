"""Launches a leg: one kernel that prepares its gates and factors, and one for each sweep."""

from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, view_as_real

from qdp_plugins.backends import FIRST_OPERAND, Needs, Numbers, Outcome, Program, Sums, Trail
from qdp_plugins.backends.constants import constant
from qdp_plugins.backends.series import present
from qdp_plugins.backends.tensors import in_use, table
from qdp_plugins.backends.triton.kernels import sweep as kernels
from qdp_plugins.backends.triton.kernels.angles import OPERANDS, PER_ROW, SHARED
from qdp_plugins.backends.triton.kernels.prepare import prepare, pull_gates
from qdp_plugins.backends.triton.launch import blocks, compiling, kernel_for, two_programs_resident, unused, warps
from qdp_plugins.backends.triton.legs import Leg, Pass
from qdp_plugins.backends.triton.tables import chain_words

PULLED_AT_ONCE = 64  # gates in a program
# Kinds of step that are compiled in together. Fewer kinds compile sooner, and leave more registers.
ALWAYS_COMPILED = kernels.GATHER, kernels.ROTATIONS, kernels.TABULATED, kernels.PARITIES, kernels.OPENING
FAMILIES = (kernels.PHASE, kernels.HADAMARDS, kernels.GATES), (kernels.EXCHANGE, kernels.WORDS), (kernels.MATRIX,)


def compiled_kinds(legs: Iterable[Leg]) -> int:
    """One set serves a whole block."""
    used = [leg.tables.kinds for leg in legs]
    masks = [sum(kind.value for kind in family) for family in FAMILIES]
    return sum(kind.value for kind in ALWAYS_COMPILED) + sum(mask for mask in masks if any(mask & k for k in used))


class ValuePointers(NamedTuple):
    """The kernels' arguments of these names. A kind of value that is absent borrows the other's tensor."""

    per_row: Tensor
    row_stride: int
    stride: int
    shared: Tensor

    @staticmethod
    def of(numbers: Numbers, absent: Tensor) -> "ValuePointers":
        per_row, shared = numbers.per_row, None if numbers.shared is None else numbers.shared.contiguous()
        if per_row is None:
            shared = absent if shared is None else shared
            return ValuePointers(shared, 0, 0, shared)
        row_stride, stride = per_row.stride()
        return ValuePointers(per_row, row_stride, stride, per_row if shared is None else shared)


class _Chains(NamedTuple):
    """The leading arguments of `prepare` and `pull_gates`."""

    table: Tensor
    chains_at: int
    chain_count: int
    common: int
    depth: int


class _Prepared(NamedTuple):
    """The arguments that both sweep kernels take between their step count and their values."""

    n: int
    prepared: Tensor
    gates_at: int
    common: int
    each: int


class _Matrices(NamedTuple):
    matrices: Tensor  # all of a leg's operands, end to end, as real numbers
    layout: Tensor  # each one's offset and row stride


class _Totals(NamedTuple):
    """Where the backward kernels add up gradients."""

    torques: Tensor
    row_sums: Tensor
    columns: int
    shared_sums: Tensor
    wanted: int


class Sweeps(Program):
    def __init__(self, leg: Leg, kinds: int, dtype: torch.dtype, device: torch.device) -> None:
        self.leg, self.dtype, self.real, self.device = leg, dtype, dtype.to_real(), device
        tables, shape = leg.tables, leg.shape
        self.outer = max(0, leg.num_qubits - shape.tile)
        self.no_reals, self.no_sums = unused(self.real, device), unused(torch.float64, device)
        self.no_matrices = _Matrices(self.no_reals, unused(torch.int64, device))
        self.operands = list(tables.operands)

        self.common, self.each, self.diagonals = (
            len(tables.common.chains),
            len(tables.own.chains),
            len(tables.diagonals),
        )
        links, depth = chain_words(tables.common.chains + tables.own.chains)
        self.diagonals_at = len(tables.words)
        words = [*tables.words, *(word for diagonal in tables.diagonals for word in diagonal)]
        words += tables.common.are_rotations + tables.own.are_rotations
        self.table = table(words + links, np.int64, device)
        self.lookups = table(np.concatenate([*tables.lookups, [0]]), np.int16, device)
        self.chains = _Chains(self.table, len(words), self.common + self.each, self.common, depth)
        del leg.tables  # their Python lists weigh more than all the rest

        threads = warps(shape.threads, device)
        constants, options = (shape.sizes, self.outer > 0, kinds), two_programs_resident(device)
        self.forward_sweep = kernel_for(kernels.forward_sweep, constants, device, num_warps=threads, **options)
        self.backward_sweep = kernel_for(kernels.backward_sweep, constants, device, num_warps=threads, **options)
        self.prepare = kernel_for(prepare, (shape.sizes,), device, num_warps=threads)
        self.pull_gates = kernel_for(pull_gates, (PULLED_AT_ONCE,), device, num_warps=warps(PULLED_AT_ONCE, device))
        self.forward_passes = {keep: leg.forward_passes(keep) for keep in (False, True)}
        self.backward_passes: dict[tuple[int, bool, bool], list[Pass]] = {}
        self.is_warm = False

    def warm_up(self, numbers: Numbers) -> None:
        """A step on no rows. The backward sweep takes longer to compile than all the rest, so it gets a thread."""
        if self.is_warm:
            return
        values, none = ValuePointers.of(numbers, self.no_reals), self.no_reals
        totals, dtypes = _Totals(self.no_sums, self.no_sums, 0, self.no_sums, 0), self._dtypes(values)
        leading = self.table, self.lookups, 0, 0, *_Prepared(0, none, 0, 0, 0), *values, *self.no_matrices
        if not self.backward_sweep.is_compiled(dtypes):
            with compiling() as meanwhile:
                states = none, none, 0, none, none, 0, 0
                meanwhile(lambda: self.backward_sweep(0, dtypes, *leading, *states, none, 0, self.no_sums, *totals))
                self.forward_sweep(0, dtypes, *leading, none, none, 0, self.no_sums if self.outer else none, 0)
                self._prepare(0, values, self.no_sums)
                self.pull_gates(0, dtypes, *self.chains, 0, *values, *totals)
        self.is_warm = True

    def forward(self, numbers: Numbers, state: Tensor | None, keep: bool) -> Outcome:
        rows, words, values = numbers.rows, self.leg.words, ValuePointers.of(numbers, self.no_reals)
        in_use(self.device, self.table, self.lookups)
        given = *self._prepare(rows, values, self.no_sums), *values, *self._matrices(numbers)
        if self.outer:  # the tiles add up their shares
            results = self.no_sums.new_zeros((rows, words)) if words else self.no_sums
        else:
            results = self.no_reals.new_empty((rows, words)) if words else self.no_reals
        launch = partial(self.forward_sweep, rows << self.outer, self._dtypes(values), self.table, self.lookups)
        target, is_ours = self.no_reals if state is None else view_as_real(state), False
        for at, steps, store, _, moves in self.forward_passes[keep]:
            source = target
            if store and (moves or not is_ours):
                state, is_ours = self.new_states(rows), True
                target = view_as_real(state)
            launch(at, steps, *given, source, target, int(store), results, words)
            del source
        return Outcome(state if keep else None, results.to(self.real) if words else None)

    def backward(self, numbers: Numbers, trail: Trail, sums: Sums, carry: bool) -> None:
        weights, trail.weights = trail.weights, None
        row_sums, shared_sums = sums.values.per_row, sums.values.shared
        wanted = PER_ROW.value * (row_sums is not None) + SHARED.value * (shared_sums is not None)
        wanted += OPERANDS.value * any(sums.wanted[FIRST_OPERAND + operand] for operand in self.operands)
        if (request := (wanted, carry, weights is not None)) not in self.backward_passes:
            self.backward_passes[request] = self.leg.backward_passes(*request)
        if not (passes := self.backward_passes[request]):
            return

        rows, values = numbers.rows, ValuePointers.of(numbers, self.no_reals)
        in_use(self.device, self.table, self.lookups)
        entries, dtypes = self.common + rows * self.each, self._dtypes(values)
        torques = self.no_sums.new_empty(4 * entries) if entries else self.no_sums
        matrices = self._matrices(numbers)
        matrix_sums = self.no_sums.new_zeros(matrices.matrices.shape) if wanted & OPERANDS.value else self.no_sums
        totals = _Totals(
            torques,
            self.no_sums if row_sums is None else row_sums,
            0 if row_sums is None else row_sums.shape[1],
            self.no_sums if shared_sums is None else shared_sums,
            wanted,
        )
        before = *self._prepare(rows, values, torques), *values, *matrices
        seed = (self.no_reals, 0) if weights is None else (weights.to(self.real).contiguous(), self.leg.words)
        launch = partial(self.backward_sweep, rows << self.outer, dtypes, self.table, self.lookups)
        owns_state = owns_cotangent = False
        for at, steps, stores_state, stores_cotangent, moves in passes:
            sources = *_reals(trail), int(trail.cotangent is not None)
            if stores_state and (moves or not owns_state):
                trail.state, owns_state = self.new_states(rows), True
            if stores_cotangent and (moves or not owns_cotangent):
                trail.cotangent, owns_cotangent = self.new_states(rows), True
            targets = *_reals(trail), int(stores_state), int(stores_cotangent)
            launch(at, steps, *before, *sources, *targets, *seed, matrix_sums, *totals)
            del sources, targets
        if entries and wanted & ~OPERANDS.value:
            self.pull_gates(blocks(entries, PULLED_AT_ONCE), dtypes, *self.chains, entries, *values, *totals)
        if wanted & OPERANDS.value:
            self._add_matrix_gradients(matrix_sums, numbers, sums)

    def needs(self, rows: int, backward: bool) -> Needs:
        moves, copies = any(each.moves for each in self.leg.sweeps), 2 if backward else 1
        states = copies * (backward + moves) if self.outer or len(self.leg.sweeps) > 1 else 0
        gate_bytes = 4 * (self.real.itemsize + backward * torch.float64.itemsize)
        return {
            "states between sweeps": states * rows * self.dtype.itemsize << self.leg.num_qubits,
            "the rows' own gates": rows * self.each * gate_bytes,
        }

    def new_states(self, rows: int) -> Tensor:
        return torch.empty(rows, 1 << self.leg.num_qubits, dtype=self.dtype, device=self.device)

    def _dtypes(self, values: ValuePointers) -> tuple[torch.dtype, ...]:
        return self.real, values.per_row.dtype, values.shared.dtype

    def _prepare(self, rows: int, values: ValuePointers, torques: Tensor) -> _Prepared:
        """Also clears the torques, if there are any."""
        entries, gates_at = self.common + rows * self.each, 2 * self.diagonals << self.leg.shape.tile
        prepared = self.no_reals
        if self.chains.chain_count or self.diagonals:
            prepared = self.no_reals.new_empty(gates_at + 4 * entries + 1)
            programs = self.diagonals + blocks(entries, self.leg.shape.threads) if rows else 0
            diagonals, clear = (self.lookups, self.diagonals_at, self.diagonals), int(torques is not self.no_sums)
            self.prepare(
                programs, self._dtypes(values), *self.chains, entries, *values, *diagonals, prepared, torques, clear
            )
        return _Prepared(self.leg.num_qubits, prepared, gates_at, self.common, self.each)

    def _matrices(self, numbers: Numbers) -> _Matrices:
        if not self.operands:
            return self.no_matrices
        operands, layout, offset = [numbers.operands[operand] for operand in self.operands], [], 0
        for operand in operands:
            layout.append((offset, operand.shape[1] ** 2 if len(operand) > 1 else 0))
            offset += operand.numel()
        joined = torch.cat([operand.reshape(-1) for operand in operands])
        return _Matrices(view_as_real(joined), constant(layout, np.int64, self.device))

    def _add_matrix_gradients(self, matrix_sums: Tensor, numbers: Numbers, sums: Sums) -> None:
        sizes = [numbers.operands[operand].numel() for operand in self.operands]
        for operand, part in zip(self.operands, torch.view_as_complex(matrix_sums.to(self.real)).split(sizes)):
            if sums.wanted[FIRST_OPERAND + operand]:
                sums.add(FIRST_OPERAND + operand, part.view(numbers.operands[operand].shape))


def _reals(trail: Trail) -> tuple[Tensor, Tensor]:
    state = view_as_real(present(trail.state))
    return state, state if trail.cotangent is None else view_as_real(trail.cotangent)
