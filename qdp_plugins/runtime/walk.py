"""Walks a plan's steps: forward for the results, and back again for the gradients (the adjoint method)."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from qdp_plugins.backends import Pair, Program, Values
from qdp_plugins.backends import torch as torch_backend
from qdp_plugins.backends.axes import fourier
from qdp_plugins.backends.torch.dense import dense_gradient
from qdp_plugins.layers import Dense, Fourier
from qdp_plugins.planning.fused import Block
from qdp_plugins.planning.planner import Plan
from qdp_plugins.runtime import memory
from qdp_plugins.runtime.target import Target

# A walk's tensors, in this order: per-row values, shared values, the initial state, then the circuit's operands.
Inputs = Sequence[Any]
FIRST_OPERAND = 3


class Walk:
    """One call's way through a plan, and what its backward pass reuses."""

    def __init__(self, plan: Plan, rows: int, target: Target, remember: bool = False) -> None:
        self.plan, self.rows, self.target = plan, rows, target
        self.remember = remember
        self.state: Tensor | None = None  # the final state, unless it is an output
        self.tables: Any = None  # the last step's
        self.kept: dict[int, Tensor] = {}  # what went into each step that cannot be undone

    def _program(self, k: int, block: Block, values: Values) -> Program:
        key = k, self.target
        if key not in self.plan.derived:
            dtype, device, _, tile_qubits = self.target
            self.plan.derived[key] = self.target.backend.Program(block, dtype, device, tile_qubits)
            if self.remember:
                self.plan.derived[key].warm_up(values)
        return self.plan.derived[key]

    def forward(self, inputs: Inputs) -> tuple[Tensor | None, Tensor | None]:
        """The final state if the plan exposes it, and the expectations of its Z words."""
        state, parities = self._advance(inputs, self.remember)
        if self.plan.exposes_state:
            return state, parities
        self.state = state if self.remember else None
        return None, parities

    def _advance(self, inputs: Inputs, remember: bool) -> tuple[Any, Tensor | None]:
        values, state, parities, tables = Values(self.rows, *inputs[:2]), inputs[2], None, None
        for k, step in enumerate(self.plan.steps):
            if isinstance(step, Block):
                keep = remember or self.plan.exposes_state or not step.parities
                state, parities, tables = self._program(k, step, values).forward(values, state, keep)
            elif isinstance(step, Fourier):
                state = fourier(state, step.qubits, step.inverse)
            else:
                if remember and not step.unitary:
                    self.kept[k] = state
                state = self.target.backend.dense(state, _matrix(step, inputs), step)
        self.tables = tables if remember else None
        return state, parities

    def backward(
        self, inputs: Inputs, wanted: Sequence[bool], state: Any, cotangent: Tensor | None, weights: Tensor | None
    ) -> list[Tensor | None]:
        """Gradients of the wanted inputs, given those of the state (`cotangent`) and of the Z words (`weights`)."""
        steps = self.plan.steps
        self._require_room(carries=len(steps) > 1 or wanted[2])
        pair = Pair(self.state if state is None else state, cotangent)
        self.state = None  # handed over, so that its memory serves the walk back; a second pass computes it again
        if pair.state is None or (not self.kept and any(isinstance(s, Dense) and not s.unitary for s in steps)):
            pair.state = self._advance(inputs, remember=True)[0]

        values = Values(self.rows, *inputs[:2])
        sums = Values(self.rows, *(_zeros(tensor) if want else None for tensor, want in zip(inputs[:2], wanted)))
        grads: list[Any] = [sums.per_row, sums.shared] + [None] * (len(inputs) - 2)
        tables, self.tables = self.tables, None
        for k, step in reversed(list(enumerate(steps))):
            if isinstance(step, Block):
                program = self._program(k, step, values)
                program.backward(values, tables, pair, weights, sums, carry=k > 0 or wanted[2])
                tables = weights = None
            elif isinstance(step, Fourier):
                pair.apply(partial(fourier, qubits=step.qubits, inverse=not step.inverse))
            else:
                self._undo_dense(k, step, inputs, pair, grads if wanted[FIRST_OPERAND + step.operand] else None)
        grads[2] = pair.cotangent if wanted[2] else None
        return [None if grad is None else grad.to(tensor.dtype) for grad, tensor in zip(grads, inputs)]

    def _require_room(self, carries: bool) -> None:
        """A state that fitted may have left no room for its gradient."""
        n, (dtype, device, *_) = self.plan.num_qubits, self.target
        states = 2 * carries * self.rows + 3 * self.target.backend.scratch_states(n, self.rows, device) // 2
        if not memory.fits(size := states * dtype.itemsize << n, device):
            what = f"The gradient of {self.rows:,} x {n} qubits"
            memory.require(size, device, what, "Use fewer rows or qubits at a time, or single precision.")

    def _undo_dense(self, k: int, step: Dense, inputs: Inputs, pair: Pair, grads: list[Any] | None) -> None:
        undo, dense = _matrix(step, inputs).mH, self.target.backend.dense
        pair.state = dense(pair.state, undo, step) if step.unitary else self.kept.pop(k)
        if grads is not None:
            at = FIRST_OPERAND + step.operand
            grad = dense_gradient(pair.state, pair.cotangent, step, per_row=len(undo) > 1)
            grads[at] = (grad.mH if step.adjoint else grad) + (0 if grads[at] is None else grads[at])
        pair.cotangent = dense(pair.cotangent, undo, step)

    def plain_forward(self, inputs: Inputs) -> tuple[Tensor | None, Tensor | None]:
        """`forward` in ordinary torch operations, which autograd differentiates to any order."""
        values, state, parities = Values(self.rows, *inputs[:2]), inputs[2], None
        for step in self.plan.steps:
            if isinstance(step, Block):
                program = torch_backend.Program(step, self.target.dtype, self.target.device, self.target.tile_qubits)
                state, parities, _ = program.evolve(values, state)
            elif isinstance(step, Fourier):
                state = fourier(state, step.qubits, step.inverse)
            else:
                state = torch_backend.dense(state, _matrix(step, inputs), step)
        return state, parities


def _matrix(step: Dense, inputs: Inputs) -> Tensor:
    matrix = inputs[FIRST_OPERAND + step.operand]
    return matrix.mH if step.adjoint else matrix


def _zeros(like: Tensor) -> Tensor:
    return torch.zeros(like.shape, dtype=torch.float64, device=like.device)
