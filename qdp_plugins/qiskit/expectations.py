"""Expectation values, and their gradients, for chosen pairs of a row and an observable."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from qiskit.quantum_info import SparseObservable
from torch import Tensor

from qdp_plugins.core.execution import measure_in_chunks
from qdp_plugins.core.target import Target
from qdp_plugins.qiskit.observables import Observables
from qdp_plugins.qiskit.program import Program, Values

MOST_WASTE = 64  # a run measures all its terms on all its rows: at most this many times what the pairs need


class Pairs(NamedTuple):
    rows: np.ndarray
    observables: np.ndarray


class Run(NamedTuple):
    pairs: Any  # which of them it serves
    rows: np.ndarray
    values: Values
    results: Tensor  # one for each of its pairs


def runs(
    program: Program,
    values: np.ndarray,
    observables: Sequence[SparseObservable],
    pairs: Pairs,
    target: Target,
    name_row: Callable[[int], Any],
    wanted: Sequence[int] = (),
) -> Iterator[Run]:
    """Simulates each row once. The results are differentiable in the `wanted` parameters' per-row values."""
    sizes = np.array([len(observable) for observable in observables])
    pending = [np.arange(len(pairs.rows))] if len(pairs.rows) else []
    while pending:
        some = pending.pop()
        rows, row_places = np.unique(pairs.rows[some], return_inverse=True)
        chosen, places = np.unique(pairs.observables[some], return_inverse=True)
        if len(rows) * sizes[chosen].sum() > MOST_WASTE * sizes[pairs.observables[some]].sum():
            early = row_places < len(rows) // 2
            pending += [some[~early], some[early]]
            continue
        measured = Observables([observables[k] for k in chosen], program.measured.values())
        split = program.split(values[rows], target.device, wanted)
        split.per_row.requires_grad_(bool(wanted))
        circuit = program.bind(*split, measured.words, wanted=wanted)
        (table,) = measure_in_chunks(circuit, target, measured.measure)
        results = table.flatten()[torch.from_numpy(row_places * len(chosen) + places).to(target.device)]
        if (bad := results.isnan()).any():
            row = row_places[bad.numpy(force=True)].min()
            program.explain(*split, row, name_row(rows[row]))
        yield Run(some, rows, split, results)
