"""Runs a circuit: all rows at once, or in chunks when only the results fit."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from qdp_plugins.backends.torch.gates import Gates
from qdp_plugins.bridges.torch.gradients import run
from qdp_plugins.layers import qubits_of
from qdp_plugins.planning.fused import Block
from qdp_plugins.runtime import memory, pair
from qdp_plugins.runtime.circuit import Circuit, Outcome
from qdp_plugins.runtime.target import Target
from qdp_plugins.runtime.transforms import is_traced
from qdp_plugins.torch_modes import in_transform


def execute(circuit: Circuit, target: Target) -> Outcome:
    """Differentiable in all the circuit's tensors. A row with a bad value in it comes out as NaN."""
    memory.require_width(circuit.plan.num_qubits)
    _require_room(circuit, target, _size(circuit, circuit.rows, target))
    return _execute(circuit, target)


def compute_states(circuit: Circuit, target: Target) -> Tensor:
    """[rows, 2^n]. Only the result has to fit."""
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

    def size(rows: int) -> int:
        return _size(circuit, rows, target, traced, spare_copies * (1 + traced) * plan.states)

    if circuit.rows == 0 or memory.fits(size(circuit.rows), target.device):
        return measure(_execute(circuit, target))

    def measured(rows: slice) -> Sequence[Tensor]:
        return measure(_execute(circuit.take(rows), target, remember=False))

    def piece(rows: slice) -> Sequence[Tensor]:
        if traced and plan.states and not in_transform():
            return torch.utils.checkpoint.checkpoint(measured, rows, use_reentrant=False)
        return measured(rows)

    _require_room(circuit.take(slice(1)), target, size(1))
    first = piece(slice(1))
    total = (1 + traced) * circuit.rows * sum(part.nbytes for part in first)  # with its gradient
    what = f"The result for {circuit.rows:,} rows of {plan.num_qubits} qubits"
    memory.require(total + size(1), target.device, what, "Pass fewer rows at a time.")
    step, room = circuit.rows, (memory.available(target.device) - total) // 2
    while step > 1 and size(step) > room:
        step = step * 3 // 4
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
    factors = derived[key].prepare(pair.prepared(circuit.plan, circuit.numbers, target)).column.permute(1, 2, 0)
    if stage.hadamards:
        factors = factors.clone()
        factors[:, qubits_of(stage.hadamards)] = 0.5**0.5
    return factors.to(target.dtype).expand(circuit.rows, -1, -1)


def _execute(circuit: Circuit, target: Target, remember: bool = True) -> Outcome:
    if circuit.rows == 0:
        return _no_rows(circuit, target)
    return run(circuit.plan, pair.prepared(circuit.plan, circuit.numbers, target), target, remember)


def _no_rows(circuit: Circuit, target: Target) -> Outcome:
    """Empty results that still belong to the autograd graph."""
    plan = circuit.plan
    tie = sum(tensor.real[:0].sum().to(target.device) for tensor in circuit.tensors if tensor.requires_grad)
    states = torch.empty(0, 1 << plan.num_qubits, dtype=target.dtype, device=target.device) + tie
    expectations = torch.empty(0, len(plan.words), dtype=target.dtype.to_real(), device=target.device) + tie
    return Outcome(states if plan.states else None, expectations if plan.words else None)


def _size(circuit: Circuit, rows: int, target: Target, backward: bool = False, spare_copies: int = 0) -> int:
    spare = spare_copies * rows * target.dtype.itemsize << circuit.plan.num_qubits
    return spare + sum(pair.needs(circuit.plan, rows, target, backward).values())


def _require_room(circuit: Circuit, target: Target, size: int) -> None:
    if not memory.fits(size, target.device):
        precision = str(target.dtype).removeprefix("torch.")
        what = f"Computing {circuit.rows:,} x {circuit.plan.num_qubits} qubits in {precision}"
        memory.require(size, target.device, what, pair.REMEDY)
