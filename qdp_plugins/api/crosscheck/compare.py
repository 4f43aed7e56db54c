"""Measures candidates' distance from the frameworks' states, holding one reference state at a time."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from qdp_plugins.api.crosscheck.diagnosis import likely_causes
from qdp_plugins.api.crosscheck.references import Job, reference, widened
from qdp_plugins.api.crosscheck.report import Comparison
from qdp_plugins.runtime import memory

ROWS_DIAGNOSED = 4
SIMULATOR_COPIES = 6  # of one state, at a simulator's peak


class Candidate(NamedTuple):
    states: Tensor
    backend: str
    dtype: torch.dtype  # the precision that it is held to


def compare(
    job: Job, features: np.ndarray, frameworks: Sequence[str], candidates: Sequence[Candidate]
) -> Iterator[Comparison]:
    what = f"A reference simulation of {job.num_qubits} qubits"
    memory.require(SIMULATOR_COPIES * 16 << job.num_qubits, torch.device("cpu"), what, "Check fewer qubits.")
    shape = [len(features), 1 << job.num_qubits]
    for framework in frameworks:
        errors, bounds = np.full((2, len(candidates), len(features)), [[[np.inf]], [[0.0]]])
        shaped = [k for k, candidate in enumerate(candidates) if list(candidate.states.shape) == shape]
        for row, values in enumerate(features if shaped else ()):
            expected = reference(framework, job, values)
            for k in shaped:
                errors[k, row] = expected.distance(widened(candidates[k].states[row]))
                bounds[k, row] = expected.bound(candidates[k].dtype)
        for k, (states, backend, dtype) in enumerate(candidates):
            if k in shaped:
                bad = np.flatnonzero(errors[k] > bounds[k])
                worst = bad[np.argsort(-errors[k, bad])[:ROWS_DIAGNOSED]]
                causes = likely_causes(framework, job, [(features[row], widened(states[row])) for row in worst], dtype)
            else:
                causes = (f"shape {list(states.shape)} in place of {shape}",)
            precision = str(dtype).removeprefix("torch.")
            yield Comparison(job.label, job.num_qubits, framework, backend, precision, errors[k], bounds[k], causes)
