"""Refuses bad values. Good ones cost one small read-back, since a bad value shows in its row's result."""

from collections.abc import Callable

import torch
from torch import Tensor

from qdp_plugins.encodings import check_features
from qdp_plugins.layers import Fourier
from qdp_plugins.pennylane.translation.description import Description
from qdp_plugins.pennylane.translation.rules import AMPLITUDES, Role
from qdp_plugins.planning.planner import Plan
from qdp_plugins.runtime.arrays import as_tensor, has_nan
from qdp_plugins.runtime.circuit import Outcome


def checker(gates: Description, plan: Plan) -> Callable[[Outcome], None]:
    """Returns a function that raises a ValueError for an outcome that bad values went into."""
    # Amplitudes are loaded as given. A bad one shows only in a number that all of its row went into.
    loads = [value for role, value in zip(gates.roles, gates.values) if role is AMPLITUDES] if plan.loads else []
    is_mixed = plan.words or any(isinstance(s, Fourier) and len(s.qubits) == plan.num_qubits for s in plan.steps)
    if not is_mixed or gates.structure.postselects:
        for amplitudes in map(as_tensor, loads):
            if _is_suspect(amplitudes.detach().sum(-1)):
                _check_amplitudes(amplitudes)
        loads = []

    def check(outcome: Outcome) -> None:
        results = outcome.states if outcome.expectations is None else outcome.expectations
        assert results is not None
        first = results.detach()[:, 0]
        if _is_suspect(first) if loads else has_nan(first):
            _check_values(gates)
            if has_nan(first) and not gates.structure.postselects:
                raise ValueError("An angle computed from the features is not finite. Rescale the features.")

    return check


def _is_suspect(numbers: Tensor) -> bool:
    """Whether any is zero, infinite or NaN."""
    return has_nan(numbers / numbers)


def _check_values(description: Description) -> None:
    """Raises a ValueError that names the first bad row, if any value is bad."""
    columns = []
    for role, value in zip(description.roles, description.values):
        tensor = as_tensor(value)
        if role.encoding is not None:
            check_features(tensor.reshape(-1, role.encoding.width), role.encoding)
        elif role == AMPLITUDES:
            _check_amplitudes(tensor)
        elif tensor.ndim > role.rank:
            columns.append(tensor.reshape(len(tensor), -1).cpu())
        else:
            _check_shared(tensor, role)
    if columns:
        check_features(torch.cat(columns, 1))


def _check_amplitudes(amplitudes: Tensor) -> None:
    rows = torch.func.debug_unwrap(amplitudes).detach()
    rows = rows.reshape(-1, rows.shape[-1])
    bad = ~rows.isfinite().all(1) | (rows == 0).all(1)
    if bad.any():
        raise ValueError(
            f"Amplitudes must be finite and not all zero, but row {int(bad.byte().argmax())} is zero, or holds NaN or "
            "infinity. Drop the row, or add a constant feature."
        )


def _check_shared(tensor: Tensor, role: Role) -> None:
    entries = torch.func.debug_unwrap(tensor).detach().flatten()
    if not entries.isfinite().all():
        raise ValueError(
            f"Features and weights must be finite, but a gate's {'matrix' if role.operand else 'parameter'} has "
            f"{entries[~entries.isfinite()][0].item()}. Fill or drop such features, or lower the learning rate."
        )
