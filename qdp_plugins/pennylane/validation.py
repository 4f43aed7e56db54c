"""Finds the bad value behind a result that came out as NaN. Good input never gets here."""

import torch
from torch import Tensor

from qdp_plugins.core.arrays import as_floats, as_tensor, has_nan
from qdp_plugins.encodings import check_features
from qdp_plugins.pennylane.translation.description import Description
from qdp_plugins.pennylane.translation.rules import AMPLITUDES, Role


def check_values(description: Description) -> None:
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


def check_amplitudes(description: Description) -> None:
    """Amplitudes are loaded as given, so a bad one need not show in the result."""
    for role, value in zip(description.roles, description.values):
        if role is AMPLITUDES:
            norms = torch.linalg.vector_norm(as_floats(as_tensor(value).detach()), dim=-1)
            if has_nan(norms / norms):
                _check_amplitudes(as_tensor(value))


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
