"""Runs a circuit: all rows at once, or in chunks when only the results fit."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from qdp_plugins.backends import Values
from qdp_plugins.backends.torch.gates import Gates
from qdp_plugins.bridges.torch.gradients import run
from qdp_plugins.bridges.torch.loading import initial_state
from qdp_plugins.bridges.torch.paulis import Overlaps
from qdp_plugins.layers import Dense, qubits_of
from qdp_plugins.planning.fused import Block
from qdp_plugins.planning.planner import Plan
from qdp_plugins.runtime import memory
from qdp_plugins.runtime.arrays import as_floats
from qdp_plugins.runtime.circuit import Circuit, Outcome
from qdp_plugins.runtime.target import Target
from qdp_plugins.runtime.transforms import in_transform, is_traced
from qdp_plugins.runtime.walk import Walk


def execute(circuit: Circuit, target: Target) -> Outcome:
    """Differentiable in all the circuit's tensors. A row with a bad value in it comes out as NaN."""
    _require_room(circuit, target, _copies(circuit.plan))
    return _execute(circuit, target)


def compute_states(circuit: Circuit, target: Target) -> Tensor:
    """[rows, 2^n]. Only the result has to fit."""
    copies = _copies(circuit.plan)
    if copies == 1:
        states = execute(circuit, target).states
        assert states is not None
        return states
    return measure_in_chunks(circuit, target, lambda outcome: [outcome.states], spare_copies=0)[0]


def measure_in_chunks(
    circuit: Circuit, target: Target, measure: Callable[[Any], Sequence[Tensor]], spare_copies: int = 2
) -> Sequence[Tensor]:
    """`measure(execute(circuit))`, for as many rows at a time as fit, forward and backward.

    `measure` takes an Outcome and returns tensors with the rows first. It may need `spare_copies` of the states, and
    it runs again in the backward pass of a chunked call.
    """
    plan = circuit.plan
    memory.require_width(plan.num_qubits)
    traced = is_traced(*circuit.tensors)
    copies = _copies(plan, traced) + spare_copies * plan.states
    if circuit.rows == 0 or memory.fits(_size(plan, circuit.rows, target, copies), target.device):
        return measure(_execute(circuit, target))

    def measured(rows: slice) -> Sequence[Tensor]:
        return measure(_execute(circuit.take(rows), target, remember=False))

    def piece(rows: slice) -> Sequence[Tensor]:
        if traced and plan.exposes_state and not in_transform():
            return torch.utils.checkpoint.checkpoint(measured, rows, use_reentrant=False)
        return measured(rows)

    _require_room(circuit.take(slice(1)), target, copies)
    first = piece(slice(1))
    total = (1 + traced) * circuit.rows * sum(part.nbytes for part in first)  # with its gradient
    what = f"The result for {circuit.rows:,} rows of {plan.num_qubits} qubits"
    memory.require(total + _size(plan, 1, target, copies), target.device, what, "Pass fewer rows at a time.")
    step = max(1, (memory.available(target.device) - total) // 2 // _size(plan, 1, target, copies))
    later = [slice(start, start + step) for start in range(1, circuit.rows, step)]
    if traced:  # the backward pass of an assignment would copy the whole gradient for each chunk
        return [torch.cat(parts) for parts in zip(first, *map(piece, later))]
    results = [part.new_empty(circuit.rows, *part.shape[1:]) for part in first]
    for rows in [slice(1), *later]:
        for result, part in zip(results, piece(rows) if rows.start else first):
            result[rows] = part
    return results


def product_factors(circuit: Circuit, target: Target) -> Tensor:
    """[rows, n, 2]: each qubit's own state, for a plan that `is_product`. Differentiable, and of any width."""
    (block,) = circuit.plan.steps
    assert isinstance(block, Block) and block.is_product
    stage = block.stages[0]
    derived, key = circuit.plan.derived, ("factors", target.device)
    if key not in derived:
        derived[key] = Gates([stage.chains.get(qubit, ()) for qubit in range(block.num_qubits)], target.device)
    factors = derived[key].prepare(Values(circuit.rows, *_values(circuit, target))).column.permute(1, 2, 0)
    if stage.hadamards:
        factors = factors.clone()
        factors[:, qubits_of(stage.hadamards)] = 0.5**0.5
    return factors.to(target.dtype).expand(circuit.rows, -1, -1)


def _execute(circuit: Circuit, target: Target, remember: bool = True) -> Outcome:
    plan, rows = circuit.plan, circuit.rows
    if rows == 0:
        return _no_rows(circuit, target)
    state = parities = None
    if plan.loads:
        state = initial_state(plan.loads, circuit.operands, plan.num_qubits, target)
        state = (state if len(state) == rows else state.expand(rows, -1)).resolve_conj().contiguous()
        if not plan.steps and plan.loads[0].kind == "as-is":
            state = state.clone()  # a result is never the caller's own tensor
    if plan.steps:
        inputs = (*_values(circuit, target), state, *_matrices(circuit, target))
        state, parities = run(Walk(plan, rows, target), inputs, remember)
    if plan.has_xy_words:
        parities = _all_expectations(plan, target, state, parities)
    return Outcome(state if plan.states else None, parities)


def _values(circuit: Circuit, target: Target) -> list[Tensor | None]:
    return [None if t is None else as_floats(t.to(target.device)) for t in (circuit.per_row, circuit.shared)]


def _matrices(circuit: Circuit, target: Target) -> list[Tensor | None]:
    if len(circuit.operands) == 0:
        return []
    used = {step.operand for step in circuit.plan.steps if isinstance(step, Dense)}
    return [t.to(target.device, target.dtype) if k in used else None for k, t in enumerate(circuit.operands)]


def _all_expectations(plan: Plan, target: Target, state: Any, parities: Tensor | None) -> Tensor:
    """Adds the words with X or Y in them to those that the last step measured, in the plan's order."""
    key = "paulis", target
    if key not in plan.derived:
        ranked = sorted(range(len(plan.words)), key=lambda k: bool(plan.words[k].x))
        words = [word for word in plan.words if word.x]
        order = sorted(range(len(ranked)), key=ranked.__getitem__)
        plan.derived[key] = target.backend.Paulis(words, plan.num_qubits, target.device), order
    paulis, order = plan.derived[key]
    others = Overlaps.apply(paulis, state, state)
    return others if parities is None else torch.cat([parities, others], 1)[:, order]


def _no_rows(circuit: Circuit, target: Target) -> Outcome:
    """Empty results that still belong to the autograd graph."""
    plan = circuit.plan
    tie = sum(tensor.real[:0].sum().to(target.device) for tensor in circuit.tensors if tensor.requires_grad)
    states = torch.empty(0, 1 << plan.num_qubits, dtype=target.dtype, device=target.device) + tie
    expectations = torch.empty(0, len(plan.words), dtype=target.dtype.to_real(), device=target.device) + tie
    return Outcome(states if plan.states else None, expectations if plan.words else None)


def _copies(plan: Plan, backward: bool = False) -> int:
    """How many states per row exist at the peak."""
    key = "copies", backward
    if key not in plan.derived:
        first = plan.steps[0] if len(plan.steps) == 1 and not plan.loads else None
        in_place = isinstance(first, Block) and not any(stage.permutation for stage in first.stages)
        written_once = not plan.steps and [load.qubits for load in plan.loads] == [tuple(range(plan.num_qubits))]
        kept = sum(isinstance(step, Dense) and not step.unitary for step in plan.steps)
        forward = 1 if in_place or written_once else 2 if first else 4
        plan.derived[key] = 4 + 3 * plan.exposes_state + 2 * bool(plan.loads) + kept if backward else forward
    return plan.derived[key]


def _size(plan: Plan, rows: int, target: Target, copies: int) -> int:
    scratch = target.backend.scratch_states(plan.num_qubits, rows, target.device)
    return (rows * copies + scratch) * target.dtype.itemsize << plan.num_qubits


def _require_room(circuit: Circuit, target: Target, copies: int) -> None:
    plan = circuit.plan
    memory.require_width(plan.num_qubits)
    size = _size(plan, circuit.rows, target, copies)
    if not memory.fits(size, target.device):
        what = f"Computing {circuit.rows:,} x {plan.num_qubits} qubits in {str(target.dtype).removeprefix('torch.')}"
        memory.require(size, target.device, what, "Use fewer rows or qubits at a time, or single precision.")
