"""A kernel's bounds and diagonal hold only for unit states, and a user's circuit can make others."""

import torch
from torch import Tensor

from qdp_plugins.runtime.arrays import plain_rows
from qdp_plugins.runtime.circuit import Circuit

TOLERANCE = 1e-5  # lets through what was normalised in single precision


def require_unit_states(circuit: Circuit) -> None:
    for load in circuit.plan.loads:
        if load.kind == "as-is":
            _require_orthonormal(circuit.operands[load.operand][..., None], "amplitudes whose norm is not 1")
    for operand in circuit.plan.matrices:
        _require_orthonormal(circuit.operands[operand], "a matrix that is not unitary")


def _require_orthonormal(columns: Tensor, fault: str) -> None:
    columns = columns.detach().to(torch.complex128)
    gaps = columns.mH @ columns - torch.eye(columns.shape[2], device=columns.device)
    bad = (plain_rows(gaps.flatten(1)).abs() > TOLERANCE).any(1)
    if bad.any():
        raise ValueError(
            f"A kernel needs states of norm 1, but for row {int(bad.byte().argmax())} the circuit has {fault}. "
            "Normalise its amplitudes, and use unitary gates only."
        )
