"""Running a plan, as a pure pair of functions: forward for the results, and backward for the gradients.

Neither keeps anything of a call, and neither is seen by autograd. The bridges wrap them for torch, JAX and autograd.
Both take numbers as `prepared` gives them, and at least one row.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from qdp_plugins.backends import Needs, Numbers, Outcome, Program, Sums, Trail
from qdp_plugins.planning.planner import Plan
from qdp_plugins.runtime import memory
from qdp_plugins.runtime.arrays import as_floats
from qdp_plugins.runtime.target import Target

MOST_COPIES = 256  # of the states. If even so many take little memory, no estimate is worth its time.
REMEDY = "Use fewer rows or qubits at a time, or single precision."


def prepared(plan: Plan, numbers: Numbers, target: Target) -> Numbers:
    """On the target's device, in single or double precision, and matrices in the target's dtype. Differentiable."""

    def moved(tensor: Tensor) -> Tensor:
        return as_floats(tensor if tensor.device == target.device else tensor.to(target.device))

    operands = list(numbers.operands)
    for load in plan.loads:
        data = operands[load.operand]
        is_exact = load.kind == "index" and data.dtype is torch.int64
        operands[load.operand] = data.to(target.device) if is_exact else moved(data)
    for k in plan.matrices:
        operands[k] = as_floats(operands[k].to(target.device, target.dtype))
    per_row = None if numbers.per_row is None else moved(numbers.per_row)
    return Numbers(numbers.rows, per_row, None if numbers.shared is None else moved(numbers.shared), tuple(operands))


def forward(plan: Plan, numbers: Numbers, target: Target, keep: bool = False) -> Outcome:
    """[rows, 2^n] states in the target's dtype, and [rows, words] expectations in its real one.

    There are states if the plan asks for them, or with `keep`, for `backward`. A row with a bad value comes out as NaN.
    """
    program = program_for(plan, target)
    if keep:
        program.warm_up(numbers)
    return program.forward(numbers, None, keep or plan.states)


def backward(plan: Plan, numbers: Numbers, target: Target, wanted: Sequence[bool], trail: Trail) -> list[Tensor | None]:
    """For each of `numbers.flat` that is wanted, a gradient of its shape and dtype, in torch's convention.

    The trail holds the results' gradients, at least one of them, and the final state if the caller kept it.
    It is used up, so that its memory can serve the walk back.
    """
    if MOST_COPIES * numbers.rows * target.dtype.itemsize << plan.num_qubits >= memory.SMALL:
        size = sum(program_for(plan, target).needs(numbers.rows, backward=True).values())
        memory.require(size, target.device, f"The gradient of {numbers.rows:,} x {plan.num_qubits} qubits", REMEDY)
    if trail.cotangent is not None:
        trail.cotangent = trail.cotangent.resolve_conj().resolve_neg().contiguous()
    if trail.weights is not None:
        trail.weights = trail.weights.resolve_neg()
    sums = Sums(numbers, wanted)
    program_for(plan, target).backward(numbers, trail, sums, carry=False)
    return [_like(tensor, each) if want else None for tensor, each, want in zip(numbers.flat, sums.gradients, wanted)]


def _like(tensor: Tensor | None, gradient: Tensor | None) -> Tensor:
    assert tensor is not None
    if gradient is None:
        return torch.zeros(tensor.shape, dtype=tensor.dtype, device=tensor.device)
    return gradient if gradient.dtype is tensor.dtype else gradient.to(tensor.dtype)


def program_for(plan: Plan, target: Target) -> Program:
    if (program := plan.derived.get(target)) is None:
        program = plan.derived[target] = target.backend.program_for(
            plan, target.dtype, target.device, target.tile_qubits
        )
    return program


def needs(plan: Plan, rows: int, target: Target, backward: bool = False) -> Needs:
    """The memory of a forward pass at its peak, or of a forward and a backward pass."""
    states, expectations = rows * target.dtype.itemsize << plan.num_qubits, rows * len(plan.words) * 8
    results = {"the final states": states, "the expectations": expectations}
    if MOST_COPIES * states < memory.SMALL or not memory.fits(states // max(rows, 1), target.device):
        return results  # too little to matter, or so much that no program should be built
    if backward:
        results["the results' gradients"] = plan.states * states + expectations
        results["the loaded amplitudes' gradient"] = bool(plan.loads) * states
    return results | program_for(plan, target).needs(rows, backward)
