"""Names the fewest common mistakes that would turn the right states into the ones at hand."""

from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from itertools import combinations

import numpy as np
import torch

from qdp_plugins.api.crosscheck.references import Job, Reference, reference, reversed_bits

Sample = tuple[np.ndarray, np.ndarray]  # a row's features, and the state that was given for them

# Each takes the given state and the right one, and undoes one mistake.
REPAIRS: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "bit order": lambda given, right: reversed_bits(given),
    "conjugation": lambda given, right: given.conj(),
    "global phase": lambda given, right: given * np.exp(1j * np.angle(np.vdot(given, right))),
    "normalisation": lambda given, right: given / np.linalg.norm(given),
}
SCALES = {"half angle": 0.5, "double angle": 2.0, "negated angle": -1.0}
SINGLE_PER_RADIAN = 2e-7  # what angles lose when they are computed in float32
HALF_ROUNDING = 1e-2
MOST_ROUNDING = 0.1  # beyond this, "precision" would explain any mistake


def likely_causes(framework: str, job: Job, samples: Sequence[Sample], dtype: torch.dtype) -> tuple[str, ...]:
    """Empty if no combination explains all the samples."""
    if not samples:
        return ()
    if not all(np.isfinite(given).all() for _, given in samples):
        return ("NaN or infinity",)
    repairs = [names for count in range(len(REPAIRS) + 1) for names in combinations(REPAIRS, count)]
    variants = list(_variants(framework, job, [row for row, _ in samples]))
    theories = [(scale, rights, names) for scale, rights in variants for names in repairs]
    rounded = []
    for scale, rights, names in sorted(theories, key=lambda theory: len(theory[0]) + len(theory[2])):
        fits = [(_error(given, right, names), given, right) for (_, given), right in zip(samples, rights)]
        if all(error <= right.bound(dtype) for error, _, right in fits):
            return *scale, *names
        if all(error <= _rounding(given, right) for error, given, right in fits):
            rounded.append((*scale, *names, "precision"))
    return rounded[0] if rounded else ()


def _variants(framework: str, job: Job, rows: list[np.ndarray]) -> Iterator[tuple[tuple[str, ...], list[Reference]]]:
    """The right states, then those of scaled features and of scaled gate angles."""
    yield (), [reference(framework, job, row) for row in rows]
    if job.takes != "angles":
        return
    for name, scale in SCALES.items():
        try:
            yield (name,), [reference(framework, job, scale * row) for row in rows]
        except Exception:  # a user's circuit or data map may have no answer for such features
            continue
        if job.name is not None:
            yield (name,), [reference(framework, job._replace(angle_scale=scale), row) for row in rows]


def _error(given: np.ndarray, right: Reference, repairs: Sequence[str]) -> float:
    with np.errstate(all="ignore"):
        return right.distance(reduce(lambda state, name: REPAIRS[name](state, right.state), repairs, given))


def _rounding(given: np.ndarray, right: Reference) -> float:
    """The error that too narrow a type would explain."""
    parts = torch.view_as_real(torch.from_numpy(given.astype(np.complex128)))
    is_half = any(torch.equal(parts.to(half).double(), parts) for half in (torch.float16, torch.bfloat16))
    return min(right.bound(torch.complex64, SINGLE_PER_RADIAN) + is_half * HALF_ROUNDING, MOST_ROUNDING)
