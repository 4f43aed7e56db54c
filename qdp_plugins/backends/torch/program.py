"""A block as a list of whole-tensor operations, forward and adjoint."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from qdp_plugins.backends import Pair, Values
from qdp_plugins.backends.tensors import empty, squares
from qdp_plugins.backends.torch import local
from qdp_plugins.backends.torch.chunks import row_slices
from qdp_plugins.backends.torch.gates import Gates, Prepared
from qdp_plugins.backends.torch.local import Group
from qdp_plugins.backends.torch.parities import Gather, Parities
from qdp_plugins.backends.torch.phase import Phase, with_even_global_phase
from qdp_plugins.planning.fused import Block, Chain, Stage, is_per_row


class _Bank:
    """Groups of gates that are all shared or all per-row, so that one call builds all their matrices."""

    def __init__(self, cells: Sequence[Sequence[Chain]], device: torch.device) -> None:
        self.width = max(map(len, cells))  # smaller groups are padded above, with identities
        self.gates = Gates([(*cell, *[()] * self.width)[k] for cell in cells for k in range(self.width)], device)

    def matrices(self, prepared: Prepared, dtype: torch.dtype) -> Sequence[Tensor]:
        column = prepared.column.to(dtype).unflatten(2, (-1, self.width))
        return local.kronecker(local.gate_matrices(column).unbind(2)).unbind(1)


class _Rotate(NamedTuple):
    group: Group
    per_row: bool  # names the bank
    cell: int
    is_real: bool


class _Hadamard(NamedTuple):
    group: Group
    matrix: Tensor


class _Permute(NamedTuple):
    forward: Gather
    backward: Gather


class _Tables(NamedTuple):
    start: Prepared | None
    prepared: dict[bool, Prepared]
    matrices: dict[bool, Sequence[Tensor]]

    def matrix(self, op: _Rotate) -> Tensor:
        size = 1 << op.group.width
        matrix = self.matrices[op.per_row][op.cell]
        return matrix if matrix.shape[1] == size else matrix[:, :size, :size]


class Program:
    def __init__(self, block: Block, dtype: torch.dtype, device: torch.device, tile_qubits: int) -> None:
        self.block, self.dtype, self.device = block, dtype, device
        self.num_qubits = n = block.num_qubits
        self.groups = local.groups_of(n)
        self.parities = Parities(block.parities, n, device) if block.parities else None
        first = block.stages[0]
        uniform = first.hadamards == (1 << n) - 1
        self.start = Gates([first.chains.get(q, ()) for q in range(n)], device) if block.fresh and not uniform else None
        self.ops: list[_Rotate | _Hadamard | Phase | _Permute] = []
        cells: dict[bool, list[list[Chain]]] = {False: [], True: []}
        built: dict[Any, Any] = {}  # repeated layers share their tables
        for k, stage in enumerate(with_even_global_phase(block.stages)):
            if not (block.fresh and k == 0 and (uniform or stage.chains)):
                self._add_local(stage, cells)
            if stage.terms:
                if stage.terms not in built:
                    built[stage.terms] = Phase(stage.terms, n, device)
                self.ops.append(built[stage.terms])
            if moves := stage.permutation:
                if moves not in built:
                    built[moves] = _Permute(Gather(moves.inverse(), device), Gather(moves, device))
                self.ops.append(built[moves])
        self.banks = {per_row: _Bank(some, device) for per_row, some in cells.items() if some}

    def _add_local(self, stage: Stage, cells: dict[bool, list[list[Chain]]]) -> None:
        for group in self.groups:
            chains = [stage.chains.get(qubit, ()) for qubit in range(group.low, group.low + group.width)]
            if any(chains):
                per_row = any(map(is_per_row, chains))
                is_real = all(spin.axis == (0, 1, 0) for chain in chains for spin in chain)
                self.ops.append(_Rotate(group, per_row, len(cells[per_row]), is_real))
                cells[per_row].append(chains)
            elif stage.hadamards >> group.low & (1 << group.width) - 1:
                self.ops.append(
                    _Hadamard(group, local.hadamard_matrix(stage.hadamards, group, self.dtype, self.device))
                )

    def _tables(self, values: Values) -> _Tables:
        prepared = {per_row: bank.gates.prepare(values) for per_row, bank in self.banks.items()}
        matrices = {per_row: bank.matrices(prepared[per_row], self.dtype) for per_row, bank in self.banks.items()}
        return _Tables(self.start.prepare(values) if self.start else None, prepared, matrices)

    def warm_up(self, values: Values) -> None:
        """Nothing here is compiled."""

    def forward(self, values: Values, state: Tensor | None, keep: bool) -> tuple[Tensor | None, Tensor | None, Any]:
        slices = row_slices(values.rows, self.num_qubits, self.device)
        if len(slices) == 1:
            return self.evolve(values, state)
        if self.start is not None and not self.ops and self.parities is None:
            return self._write_product(values, self.start), None, None
        states = empty(values.rows, 1 << self.num_qubits, self.dtype, self.device) if keep else None
        parities = []
        for rows in slices:
            part, measured, _ = self.evolve(values.take(rows), None if state is None else state[rows])
            if states is not None:
                states[rows] = part
            if measured is not None:
                parities.append(measured)
        return states, torch.cat(parities) if parities else None, None

    def _write_product(self, values: Values, start: Gates) -> Tensor:
        """Only tables of half the width are temporary, so many more rows go at once."""
        states = empty(values.rows, 1 << self.num_qubits, self.dtype, self.device)
        for rows in row_slices(values.rows, self.num_qubits // 2 + 1, self.device):
            some = values.take(rows)
            local.product_state(start.prepare(some).column.to(self.dtype).expand(-1, some.rows, -1), states[rows])
        return states

    def evolve(self, values: Values, state: Tensor | None) -> tuple[Tensor, Tensor | None, _Tables]:
        """All the rows at once, in operations that autograd can follow."""
        tables, size = self._tables(values), 1 << self.num_qubits
        if tables.start is not None:
            state = local.product_state(tables.start.column.to(self.dtype))
        elif state is None:
            state = torch.full((1, size), size**-0.5, dtype=self.dtype, device=self.device)
        phase: Phase | None = None
        factors: list[Tensor] = []
        for op in self.ops:  # the state has one row until the first per-row operation
            match op:
                case _Rotate(group, per_row):
                    state = state.expand(values.rows, -1) if per_row else state
                    state = local.apply(tables.matrix(op), state, group, op.is_real)
                case _Hadamard(group, matrix):
                    state = local.apply(matrix, state, group, is_real=True)
                case _Permute(gather):
                    state = gather(state)
                case Phase():
                    phase, factors = op, factors if op is phase else op.factors(values, self.dtype)
                    state = op.apply(factors, state)
        if len(state) != values.rows:
            state = state.expand(values.rows, -1).contiguous()
        elif not self.ops and not self.block.fresh:
            state = state.clone()
        if self.parities is None:
            return state, None, tables
        return state, self.parities.collect(squares(state)).to(self.dtype.to_real()), tables

    def backward(
        self, values: Values, tables: Any, pair: Pair, weights: Tensor | None, sums: Values, carry: bool
    ) -> None:
        slices = row_slices(values.rows, self.num_qubits, self.device)
        if len(slices) == 1:
            self._undo(values, tables or self._tables(values), pair, weights, sums, carry)
            return
        carried = [empty(values.rows, 1 << self.num_qubits, self.dtype, self.device) for _ in range(2 * carry)]
        for rows in slices:
            some = values.take(rows)
            part = Pair(pair.state[rows], None if pair.cotangent is None else pair.cotangent[rows])
            own_weights = None if weights is None else weights[rows]
            self._undo(some, self._tables(some), part, own_weights, sums.take(rows), carry)
            for whole, tensor in zip(carried, (part.state, part.cotangent)):
                whole[rows] = tensor
        pair.state, pair.cotangent = carried or (None, None)

    def _undo(
        self, values: Values, tables: _Tables, pair: Pair, weights: Tensor | None, sums: Values, carry: bool
    ) -> None:
        """The cotangent travels conjugated, as `bra`, since a batched product would copy it to conjugate it."""
        ket, bra = pair.state, pair.cotangent
        pair.state = pair.cotangent = None
        if weights is not None and self.parities is not None:
            slope = self.parities.spread(2 * weights.double()).to(weights.dtype)
            bra = ket * slope if bra is None else torch.addcmul(bra, ket, slope)
        bra = bra.conj_physical()
        # Made beforehand: small tensors kept between the states' blocks would stop malloc from reusing those.
        outer = {
            per_row: ket.new_zeros(len(cells[0]), len(cells), *cells[0].shape[1:])
            for per_row, cells in tables.matrices.items()
            if self.banks[per_row].gates.halves.are_wanted(sums)
        }
        for op in reversed(self.ops):
            match op:
                case _Rotate(group, per_row):
                    matrix = tables.matrix(op).mT
                    if per_row in outer:
                        size = 1 << group.width
                        outer[per_row][:, op.cell, :size, :size] = local.outer_sums(ket, bra, group, len(matrix))
                    ket = local.apply(matrix.conj_physical(), ket, group, op.is_real)
                    bra = local.apply(matrix, bra, group, op.is_real)
                case _Hadamard(group, matrix):
                    ket = local.apply(matrix, ket, group, is_real=True)
                    bra = local.apply(matrix, bra, group, is_real=True)
                case _Permute(_, gather):
                    ket = gather(ket)
                    bra = gather(bra)
                case Phase():
                    if op.turns.are_wanted(sums):
                        op.deposit(ket, bra, values, sums)
                    factors = op.factors(values, self.dtype)
                    ket = op.apply([factor.conj_physical() for factor in factors], ket)
                    bra = op.apply(factors, bra)
        for per_row, some in outer.items():
            torque = local.torques(some).flatten(1, 2).permute(2, 0, 1).double()
            self.banks[per_row].gates.deposit(torque, tables.prepared[per_row], values, sums)
        if self.start is not None and tables.start is not None and self.start.halves.are_wanted(sums):
            rows = tables.start.column.shape[1]
            torque = torch.cat([local.torques(local.outer_sums(ket, bra, g, rows)) for g in self.groups], 1)
            self.start.deposit(torque.permute(2, 0, 1).double(), tables.start, values, sums)
        if carry:
            pair.state, pair.cotangent = ket, bra.conj_physical()
