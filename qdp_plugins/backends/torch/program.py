"""Each layer of a stage as whole-tensor operations. Autograd can follow every forward pass here."""

import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from qdp_plugins.backends import Needs, Numbers, Outcome, Program, Sums, Trail
from qdp_plugins.backends.loading import Writers
from qdp_plugins.backends.series import Matrix, Measuring, Series, present, series_for
from qdp_plugins.backends.torch.angles import Angles
from qdp_plugins.backends.torch.gates import Gates
from qdp_plugins.backends.torch.parities import Gather, Parities
from qdp_plugins.backends.torch.paulis import Paulis
from qdp_plugins.layers import Affine, Dense, Term, qubits_of
from qdp_plugins.planning.fused import Block, Chain
from qdp_plugins.planning.planner import Plan, without_joint_gates

TEMPORARIES = 4  # the most states that one layer takes as it runs


def program_for(plan: Plan, dtype: torch.dtype, device: torch.device, tile_qubits: int) -> Series:
    n, row_bytes = plan.num_qubits, dtype.itemsize << plan.num_qubits

    def for_block(block: Block) -> Iterator[Program]:
        for part in without_joint_gates(block):
            if isinstance(part, Dense):
                yield Matrix(part, row_bytes)
                continue
            for k, stage in enumerate(part.stages):
                if part.fresh and k == 0:
                    yield _Product({q: stage.chains.get(q, ()) for q in range(n)}, n, dtype, device)
                elif stage.chains:
                    yield _Local(stage.chains, n, dtype, device)
                if stage.hadamards:
                    yield _Hadamards(stage.hadamards, n, dtype)
                if stage.terms:
                    yield _Phase(stage.terms, n, dtype, device)
                if stage.permutation:
                    yield _Permute(stage.permutation, n, dtype, device)
        if block.words:
            yield Measuring(Paulis(block.words, n, device), row_bytes, TEMPORARIES)

    return series_for(plan, dtype, Writers(), for_block)


class _Unitary(Program):
    def __init__(self, num_qubits: int, dtype: torch.dtype) -> None:
        self.num_qubits, self.dtype = num_qubits, dtype

    def needs(self, rows: int, backward: bool) -> Needs:
        return {"a layer's temporaries": TEMPORARIES * rows * self.dtype.itemsize << self.num_qubits}


def _halves(state: Tensor, qubit: int) -> Sequence[Tensor]:
    """The amplitudes where the qubit is 0, and where it is 1: each [rows, the bits above, the bits below]."""
    return state.reshape(len(state), -1, 2, 1 << qubit).unbind(2)


def _joined(zero: Tensor, one: Tensor) -> Tensor:
    return torch.stack([zero, one], 2).reshape(len(zero), -1)


class _Local(_Unitary):
    def __init__(self, chains: dict[int, Chain], num_qubits: int, dtype: torch.dtype, device: torch.device) -> None:
        super().__init__(num_qubits, dtype)
        self.qubits, self.gates = list(chains), Gates(list(chains.values()), device)

    def _apply(self, column: Tensor, state: Tensor) -> Tensor:
        for qubit, (p, q) in zip(self.qubits, column.to(self.dtype).permute(2, 0, 1)[..., None, None]):
            zero, one = _halves(state, qubit)
            state = _joined(p * zero - q.conj() * one, q * zero + p.conj() * one)
        return state

    def forward(self, numbers: Numbers, state: Tensor | None, keep: bool) -> Outcome:
        return Outcome(self._apply(self.gates.prepare(numbers).column, present(state)), None)

    def backward(self, numbers: Numbers, trail: Trail, sums: Sums, carry: bool) -> None:
        prepared = self.gates.prepare(numbers)
        p, q = prepared.column
        if self.gates.halves.are_wanted(sums.values):
            torques = torch.stack([_torque(trail, qubit) for qubit in self.qubits], 2).double()
            self.gates.deposit(torques.sum_to_size(3, *p.shape), prepared, numbers, sums.values)
        if carry:
            undo = torch.stack([p.conj(), -q])
            trail.state = self._apply(undo, present(trail.state))
            trail.cotangent = self._apply(undo, present(trail.cotangent))


def _torque(trail: Trail, qubit: int) -> Tensor:
    """[3, rows]: Im <cotangent|X, Y, Z|state> on the qubit."""
    kets, bras = _halves(present(trail.state), qubit), _halves(present(trail.cotangent), qubit)
    (stay, down), (up, rest) = ([(bra.conj() * ket).sum((1, 2)) for ket in kets] for bra in bras)
    return torch.stack([(up + down).imag, (up - down).real, (stay - rest).imag])


class _Product(_Local):
    """A gate on every qubit of |0...0>."""

    def forward(self, numbers: Numbers, state: Tensor | None, keep: bool) -> Outcome:
        state, *higher = self.gates.prepare(numbers).column.to(self.dtype).permute(2, 1, 0)
        for factor in higher:
            state = (factor[:, :, None] * state[:, None, :]).reshape(len(state), -1)
        return Outcome(state.expand(numbers.rows, -1).contiguous(), None)


class _Hadamards(_Unitary):
    def __init__(self, mask: int, num_qubits: int, dtype: torch.dtype) -> None:
        super().__init__(num_qubits, dtype)
        self.qubits = qubits_of(mask)

    def _apply(self, state: Tensor) -> Tensor:
        for qubit in self.qubits:
            zero, one = _halves(state, qubit)
            state = _joined(zero + one, zero - one)
        return state * 0.5 ** (len(self.qubits) / 2)  # one scale at the end rounds less than one for each gate

    def forward(self, numbers: Numbers, state: Tensor | None, keep: bool) -> Outcome:
        return Outcome(self._apply(present(state)), None)

    def backward(self, numbers: Numbers, trail: Trail, sums: Sums, carry: bool) -> None:
        trail.state = self._apply(present(trail.state))
        trail.cotangent = self._apply(present(trail.cotangent))


class _Phase(_Unitary):
    def __init__(self, terms: Sequence[Term], num_qubits: int, dtype: torch.dtype, device: torch.device) -> None:
        super().__init__(num_qubits, dtype)
        self.parities = Parities([term.mask for term in terms], num_qubits, device)
        self.turns = Angles([term.angle * (-0.25 / math.pi) for term in terms], device)

    def _factor(self, numbers: Numbers) -> Tensor:
        """Angles are summed and reduced to one turn in float64, and only then narrowed."""
        turns = self.parities.spread(self.turns.evaluate(numbers))
        turns = (turns - turns.round()).to(self.dtype.to_real()) * math.tau
        return torch.complex(turns.cos(), turns.sin())

    def forward(self, numbers: Numbers, state: Tensor | None, keep: bool) -> Outcome:
        return Outcome(present(state) * self._factor(numbers), None)

    def backward(self, numbers: Numbers, trail: Trail, sums: Sums, carry: bool) -> None:
        if self.turns.are_wanted(sums.values):
            flow = (present(trail.state) * present(trail.cotangent).conj()).imag
            flow = flow if self.turns.split else flow.sum(0, keepdim=True, dtype=torch.float64)
            self.turns.deposit(self.parities.collect(flow) * -math.tau, numbers, sums.values)
        undo = self._factor(numbers).conj_physical()
        trail.state = present(trail.state) * undo
        trail.cotangent = present(trail.cotangent) * undo


class _Permute(_Unitary):
    def __init__(self, destination: Affine, num_qubits: int, dtype: torch.dtype, device: torch.device) -> None:
        super().__init__(num_qubits, dtype)
        self.move, self.undo = Gather(destination.inverse(), device), Gather(destination, device)

    def forward(self, numbers: Numbers, state: Tensor | None, keep: bool) -> Outcome:
        return Outcome(self.move(present(state)), None)

    def backward(self, numbers: Numbers, trail: Trail, sums: Sums, carry: bool) -> None:
        trail.state = self.undo(present(trail.state))
        trail.cotangent = self.undo(present(trail.cotangent))
