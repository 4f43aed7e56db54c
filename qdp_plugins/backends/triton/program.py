"""A block as Triton launches: one for a product state, else one for the gates and one per sweep."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, view_as_real

from qdp_plugins.backends import Trail, Values
from qdp_plugins.backends.tensors import table
from qdp_plugins.backends.triton.kernels import sweep as kernels
from qdp_plugins.backends.triton.kernels.angles import PER_ROW, SHARED
from qdp_plugins.backends.triton.kernels.gates import build_gates, pull_gates
from qdp_plugins.backends.triton.kernels.product import product
from qdp_plugins.backends.triton.launch import blocks, compiling, launch, two_programs_resident, warps
from qdp_plugins.backends.triton.schedule import Gates, Hadamards, Terms, Work, choose_tiling, schedule
from qdp_plugins.backends.triton.tables import SweepTable, bits_of, chain_words
from qdp_plugins.layers import Angle, Term, qubits_of
from qdp_plugins.planning.fused import Block, Chain, is_per_row

GATES_PER_PROGRAM = 64


class _Sweeps(NamedTuple):
    table: Tensor
    lookups: Tensor
    records: list[tuple[int, bool]]  # where each sweep is, and whether it moves amplitudes between tiles


class Program:
    def __init__(self, block: Block, dtype: torch.dtype, device: torch.device, tile_qubits: int) -> None:
        self.block, self.dtype, self.real, self.device = block, dtype, dtype.to_real(), device
        self.num_qubits = n = block.num_qubits
        self.tiling = tiling = choose_tiling(n, dtype, tile_qubits)
        self.outer = max(0, n - tiling.tile)
        self.options = {
            "SIZES": tiling.sizes,
            "WIDE": n > tiling.tile,
            "num_warps": warps(tiling.threads, device),
            **two_programs_resident(device),
        }
        # Unused pointers get one of these, so that each kernel keeps one signature.
        self.no_reals = table([0], np.float32 if dtype is torch.complex64 else np.float64, device)
        self.no_sums = table([0], np.float64, device)

        first = block.stages[0]
        self.start = [first.chains.get(q, ()) for q in range(n)] if block.fresh and first.chains else []
        chains = {(0, q): chain for q, chain in enumerate(self.start)}
        chains |= {(k, q): chain for k, stage in enumerate(block.stages) for q, chain in stage.chains.items()}
        order = sorted(chains, key=lambda place: is_per_row(chains[place]))
        self.numbers = {place: number for number, place in enumerate(order)}  # by stage and qubit
        self.chains: list[Chain] = [chains[place] for place in order]
        self.own = sum(map(is_per_row, self.chains))
        self.common = len(order) - self.own
        self.is_product = block.is_product and bool(self.start)

    def _work(self, forward: bool) -> Iterator[Work]:
        """In the circuit's order."""
        for k, stage in enumerate(self.block.stages):
            opens = self.block.fresh and k == 0
            if stage.chains and not (opens and forward):
                yield Gates({qubit: self.numbers[k, qubit] for qubit in stage.chains}, undo=not opens)
            if stage.hadamards and not opens:
                yield Hadamards(dict.fromkeys(qubits_of(stage.hadamards), 0))
            if stage.terms:
                yield Terms(stage.terms)
            if stage.permutation:
                yield stage.permutation.inverse() if forward else stage.permutation
        if self.block.parities:
            yield Terms(tuple(Term(mask, Angle.at(k)) for k, mask in enumerate(self.block.parities)), measured=True)

    def _sweeps(self, work: list[Work], *start: Any) -> _Sweeps:
        written, sweeps = SweepTable(self.num_qubits, self.tiling), schedule(work, self.num_qubits, self.tiling)
        records = [(written.add(s, *(start if k == 0 else ())), s.source is not None) for k, s in enumerate(sweeps)]
        return _Sweeps(
            table(written.words, np.int64, self.device), table(written.lookups, np.int16, self.device), records
        )

    @cached_property
    def _forward_sweeps(self) -> _Sweeps:
        work, hadamards = list(self._work(forward=True)), self.block.stages[0].hadamards
        if not self.block.fresh:
            return self._sweeps(work)
        if self.start:
            return self._sweeps(work, kernels.PRODUCT.value, [self.numbers[0, q] for q in range(self.num_qubits)])
        return self._sweeps(work, kernels.UNIFORM.value, [~hadamards, bits_of(0.5 ** (hadamards.bit_count() / 2))])

    @cached_property
    def _backward_sweeps(self) -> _Sweeps:
        return self._sweeps(list(self._work(forward=False))[::-1])

    @cached_property
    def _chain_table(self) -> tuple[Tensor, int, int, int]:
        words, depth = chain_words(self.chains)
        return table(words, np.int64, self.device), len(self.chains), self.common, depth

    @cached_property
    def _product_launch(self) -> tuple[tuple[Tensor, int, int], dict[str, int]]:
        """One warp to a program, so that the factors travel by shuffles: 4 amplitudes a thread, written 32 times."""
        n, (words, depth) = self.num_qubits, chain_words(self.start)
        low = min(n, 7, self.tiling.tile - 2 if self.outer else n)
        high = min(n - low, 5, self.tiling.tile - low if self.outer else n)
        lanes = max(2, 1 << (n - 1).bit_length())
        options = {"R": 1 if high else 128 >> low, "Q": lanes, "LOW": low, "HIGH": high, "num_warps": 1}
        return (table(words, np.int64, self.device), n, depth), options

    def _pointers(self, values: Values) -> tuple[Tensor, int, int, Tensor]:
        """The per-row values with their strides, and the shared ones."""
        _, per_row, shared = values
        shared = None if shared is None else shared.contiguous()
        if per_row is None:
            shared = self.no_reals if shared is None else shared
            return shared, 0, 0, shared
        return per_row, per_row.stride(0), per_row.stride(1), per_row if shared is None else shared

    def _new_states(self, rows: int) -> Tensor:
        return torch.empty((rows, 1 << self.num_qubits), dtype=self.dtype, device=self.device)

    def _on_gates(self, kernel: Any, rows: int, *arguments: Any) -> None:
        entries = self.common + rows * self.own if rows else 0
        programs, options = blocks(entries, GATES_PER_PROGRAM), {"num_warps": warps(GATES_PER_PROGRAM, self.device)}
        launch(kernel, programs, self.device, *self._chain_table, entries, *arguments, GATES_PER_PROGRAM, **options)

    def _gates(self, rows: int, pointers: tuple[Any, ...]) -> Tensor:
        if not self.chains:
            return self.no_reals
        gates = torch.empty(4 * (self.common + rows * self.own), dtype=self.real, device=self.device)
        self._on_gates(build_gates, rows, *pointers, gates)
        return gates

    def _sweep(self, kernel: Any, sweeps: _Sweeps, at: int, rows: int, gates: Tensor, *arguments: Any) -> None:
        leading = sweeps.table, sweeps.lookups, at, self.num_qubits, gates, self.common, self.own
        launch(kernel, rows << self.outer, self.device, *leading, *arguments, **self.options)

    def warm_up(self, values: Values) -> None:
        """A step on no rows. The backward sweep takes longer to compile than all the rest, so it gets a thread."""
        none, states = values.take(slice(0)), self._new_states(0)
        pointers = self._pointers(none)
        with compiling() as meanwhile:
            gates = self._gates(0, pointers)
            meanwhile(
                lambda: self.backward(none, gates, Trail(states, None, None), None, Values(0, None, None), carry=False)
            )
            self.forward(none, states, keep=True)
            if self.chains:
                self._on_gates(pull_gates, 0, *pointers, self.no_sums, self.no_sums, 0, self.no_sums, 0)

    def forward(self, values: Values, state: Tensor | None, keep: bool) -> tuple[Tensor | None, Tensor | None, Any]:
        rows, pointers = values.rows, self._pointers(values)
        if self.is_product:
            state, (chains, options) = self._new_states(rows), self._product_launch
            programs = blocks(rows, options["R"]) << self.num_qubits - options["LOW"] - options["HIGH"]
            launch(product, programs, self.device, *chains, rows, *pointers, view_as_real(state), **options)
            return state, None, None

        gates, sweeps, words = self._gates(rows, pointers), self._forward_sweeps, len(self.block.parities)
        parities = self.no_sums if self.outer else self.no_reals  # tiles add their shares in float64
        if words:
            parities = parities.new_zeros((rows, words))
        for k, (at, moves) in enumerate(sweeps.records):
            store = keep or k + 1 < len(sweeps.records)
            source = self.no_reals if state is None else view_as_real(state)
            if store and (k == 0 or moves):
                state = self._new_states(rows)
            target = self.no_reals if state is None else view_as_real(state)
            self._sweep(
                kernels.forward_sweep, sweeps, at, rows, gates, *pointers, source, target, int(store), parities, words
            )
            del source
        return state if keep else None, parities.to(self.real) if words else None, gates

    def backward(
        self, values: Values, tables: Any, pair: Trail, weights: Tensor | None, sums: Values, carry: bool
    ) -> None:
        rows, pointers, sweeps = values.rows, self._pointers(values), self._backward_sweeps
        gates = self._gates(rows, pointers) if tables is None else tables
        torques = self.no_sums.new_zeros(len(gates)) if self.chains else self.no_sums
        seed = (self.no_reals, 0) if weights is None else (weights.contiguous(), weights.shape[1])
        wanted = PER_ROW.value * (sums.per_row is not None) + SHARED.value * (sums.shared is not None)
        row_sums = (self.no_sums, 0) if sums.per_row is None else (sums.per_row, sums.per_row.shape[1])
        totals = torques, *row_sums, self.no_sums if sums.shared is None else sums.shared, wanted
        for k, (at, moves) in enumerate(sweeps.records):
            store = carry or k + 1 < len(sweeps.records)
            sources = *self._reals(pair), int(pair.cotangent is not None)
            if store and (k == 0 or moves):
                pair.state, pair.cotangent = self._new_states(rows), self._new_states(rows)
            states = *sources, *self._reals(pair), int(store)
            self._sweep(kernels.backward_sweep, sweeps, at, rows, gates, *pointers, *states, *seed, *totals)
            del sources, states
        if self.chains and wanted:
            self._on_gates(pull_gates, rows, *pointers, *totals)

    @staticmethod
    def _reals(pair: Trail) -> tuple[Tensor, Tensor]:
        state = view_as_real(pair.state)
        return state, state if pair.cotangent is None else view_as_real(pair.cotangent)
