"""The two checks: of the caller's data, and of the installation."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from qdp_plugins.api.crosscheck.compare import Candidate, compare
from qdp_plugins.api.crosscheck.recipes import RECIPES
from qdp_plugins.api.crosscheck.references import Job, frameworks_for, widened
from qdp_plugins.api.crosscheck.report import Comparison, Report
from qdp_plugins.api.encode import encode_on
from qdp_plugins.encodings import CATALOGUE, as_rows, count_qubits
from qdp_plugins.runtime.arrays import as_tensor
from qdp_plugins.runtime.target import BACKENDS, TILE_QUBITS, default_device, obstacle, resolve_target


@torch.no_grad()
def crosscheck(x: Any, encoding: Any, num_qubits: int | None = None, *, states: Any = None, **options: Any) -> Report:
    """Runs each row's gates on `default.qubit` and on Qiskit's `Statevector`, and compares the states.

    Args:
        x, encoding, num_qubits, **options: as for `encode`.
        states: someone else's [rows, 2**n] states to judge, in place of ours. Their dtype sets the bound, unless
            `dtype` is given.

    Raises:
        ValueError: for what `encode` refuses, and for no rows at all.
        ModuleNotFoundError: if neither framework is installed.
    """
    frameworks = frameworks_for(encoding)
    dtype, device, bit_order, _ = (options.pop(key, None) for key in ("dtype", "device", "bit_order", "validate"))
    options = _reusable(options)
    features, _ = as_rows(as_tensor(x), encoding, num_qubits)
    if len(features) == 0:
        raise ValueError("A cross-check needs at least one row, got none. Pass some of your data.")
    target = resolve_target(features, dtype=dtype, device=device)
    ours = encode_on(target, features, encoding, num_qubits, bit_order, True, options)
    candidate = Candidate(ours, target.backend_name, target.dtype)
    if states is not None:
        given = as_tensor(states, "States")
        given = given[None] if given.ndim == 1 and len(features) == 1 else given
        candidate = Candidate(given, "given", resolve_target(given, dtype=dtype).dtype)
    job = Job(encoding, ours.shape[1].bit_length() - 1, bit_order, options, ours.new_empty(0, dtype=features.dtype))
    return Report(tuple(compare(job, widened(features), frameworks, [candidate])))


def _reusable(value: Any) -> Any:
    """Options are read once for each row, which would exhaust an iterator."""
    if isinstance(value, Mapping):
        return {key: _reusable(item) for key, item in value.items()}
    return list(value) if isinstance(value, Iterator) else value


def check_catalogue() -> Report:
    """Every encoding on seeded data, in both precisions, on each backend and framework that can run here."""
    device = default_device()
    backends = [name for name in BACKENDS if obstacle(name, device) is None]
    targets = [
        resolve_target(dtype=dtype, device=device, backend=backend)
        for backend in backends
        for dtype in (torch.complex64, torch.complex128)
    ]
    comparisons: list[Comparison] = []
    for name in CATALOGUE:
        frameworks = frameworks_for(name)
        for n in (5, TILE_QUBITS + 2) if device.type == "cuda" else (5,):  # wide states take other kernels
            features, options = _sample(name, n), dict(RECIPES[name].checked_with)
            candidates = [
                Candidate(encode_on(t, features, name, n, None, False, options), t.backend_name, t.dtype)
                for t in targets
            ]
            comparisons += compare(Job(name, n, None, options), widened(features), frameworks, candidates)
    return Report(tuple(comparisons))


def _sample(name: str, num_qubits: int, rows: int = 3) -> Tensor:
    random = np.random.default_rng(0)
    if RECIPES[name].takes == "indices":
        return torch.from_numpy(random.integers(1 << num_qubits, size=(rows, 1)))
    # Amplitudes get some padding. For angles, the catalogue's own rule says how many go with these qubits.
    widths = [3 << num_qubits - 2] if RECIPES[name].takes == "amplitudes" else range(num_qubits, 1 << num_qubits)
    width = next(width for width in widths if _fits(name, width, num_qubits))
    return torch.from_numpy(random.uniform(-np.pi, np.pi, (rows, width)))


def _fits(name: str, width: int, num_qubits: int) -> bool:
    try:
        return count_qubits(name, width) == num_qubits
    except ValueError:
        return False
