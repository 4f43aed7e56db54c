"""The derivative of every class of outcomes in every wanted parameter."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from qdp_plugins.qiskit.readout.outcomes import Readout, outcome_probabilities
from qdp_plugins.qiskit.translation.program import first_nan_row
from qdp_plugins.runtime import memory
from qdp_plugins.runtime.arrays import has_nan
from qdp_plugins.runtime.target import Target

FORWARD_COST = 6  # of a pass for one parameter, counted in adjoint passes
AMPLITUDES_AT_ONCE = {False: 1 << 22, True: 1 << 17}  # a pass by parameter keeps a state for every layer
BYTES_PER_ENTRY = 80  # once it is in a dict


def probability_jacobian(
    readout: Readout,
    values: np.ndarray,
    wanted: Sequence[int],
    classes: np.ndarray,
    target: Target,
    name_row: Callable[[int], Any],
) -> np.ndarray:
    """[rows, wanted, classes]. Each row runs once per class, or once per parameter if that is cheaper."""
    program, count = readout.program, int(classes.max()) + 1
    what = f"The gradient of {count:,} outcomes in {len(wanted)} parameters for {len(values):,} rows"
    size = BYTES_PER_ENTRY * len(values) * len(wanted) * count
    memory.require(size, torch.device("cpu"), what, "Pass interpret=, or measure fewer qubits.")
    by_parameter = FORWARD_COST * len(wanted) < count
    passes, width = (len(wanted), count) if by_parameter else (count, len(wanted))
    result = np.zeros((len(values) * passes, width))
    owners = torch.from_numpy(classes).to(target.device)
    step = max(1, AMPLITUDES_AT_ONCE[by_parameter] >> len(program.needed(readout.qubits)))
    for start in range(0, len(result) if wanted else 0, step):
        rows, turns = np.divmod(np.arange(start, min(start + step, len(result))), passes)
        split = program.split(values[rows], target.device, wanted)
        leaf = split.per_row.requires_grad_()
        weights = outcome_probabilities(program, split, target, readout.qubits, wanted)
        if has_nan(weights):
            row = first_nan_row(weights)
            program.explain(*split, row, name_row(rows[row]))
        sums = weights.new_zeros(len(rows), count).index_add(1, owners, weights)
        columns = np.searchsorted(split.roles.per_row, wanted)
        if sums.requires_grad and by_parameter:  # a vector-Jacobian product is linear in the vector
            vector = torch.zeros_like(sums, requires_grad=True)
            product = _gradient(sums, leaf, vector, create_graph=True)
            found = _gradient(product, vector, _one_hot(columns[turns], leaf))
            result[start : start + step] = found.numpy(force=True)
        elif sums.requires_grad:
            result[start : start + step] = _gradient(sums, leaf, _one_hot(turns, sums)).numpy(force=True)[:, columns]
    by_row = result.reshape(len(values), passes, width)
    return by_row if by_parameter else by_row.swapaxes(1, 2)


def _gradient(output: Tensor, leaf: Tensor, vector: Tensor, create_graph: bool = False) -> Tensor:
    return torch.autograd.grad(output, leaf, vector, create_graph=create_graph, materialize_grads=True)[0]


def _one_hot(columns: np.ndarray, like: Tensor) -> Tensor:
    return torch.zeros_like(like).scatter_(1, torch.from_numpy(columns[:, None]).to(like.device), 1)
