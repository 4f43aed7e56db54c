"""The derivative of every class of outcomes in every wanted parameter."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from qdp_plugins.qiskit.readout.expectations import for_rows
from qdp_plugins.qiskit.readout.outcomes import Readout
from qdp_plugins.runtime import memory
from qdp_plugins.simulation import Settings

FORWARD_COST = 6  # of a pass for one parameter, counted in adjoint passes
AMPLITUDES_AT_ONCE = {False: 1 << 22, True: 1 << 17}  # a pass by parameter keeps a state for every layer
BYTES_PER_ENTRY = 80  # once it is in a dict


def probability_jacobian(
    readout: Readout, table: np.ndarray, wanted: Sequence[int], classes: np.ndarray, settings: Settings
) -> np.ndarray:
    """[rows, wanted, classes]. Each row runs once per class, or once per parameter if that is cheaper."""
    circuit, count = readout.circuit, int(classes.max()) + 1
    what = f"The gradient of {count:,} outcomes in {len(wanted)} parameters for {len(table):,} rows"
    size = BYTES_PER_ENTRY * len(table) * len(wanted) * count
    memory.require(size, torch.device("cpu"), what, "Pass interpret=, or measure fewer qubits.")
    by_parameter = FORWARD_COST * len(wanted) < count
    passes, width = (len(wanted), count) if by_parameter else (count, len(wanted))
    result = np.zeros((len(table) * passes, width))
    owners, step = torch.from_numpy(classes), max(1, AMPLITUDES_AT_ONCE[by_parameter] >> circuit.scan.state_bits())
    for start in range(0, len(result) if wanted else 0, step):
        rows, turns = np.divmod(np.arange(start, min(start + step, len(result))), passes)
        split = circuit.split(table[rows], wanted)
        leaf, weights = split.per_row, readout.probabilities(split, for_rows(settings, rows))
        sums = weights.new_zeros(len(rows), count).index_add(1, owners, weights)
        columns = np.searchsorted(split.roles.per_row, wanted)
        if sums.requires_grad and by_parameter:  # a vector-Jacobian product is linear in the vector
            vector = torch.zeros_like(sums, requires_grad=True)
            product = _gradient(sums, leaf, vector, create_graph=True)
            found = _gradient(product, vector, _one_hot(columns[turns], leaf))
            result[start : start + step] = found.numpy(force=True)
        elif sums.requires_grad:
            result[start : start + step] = _gradient(sums, leaf, _one_hot(turns, sums)).numpy(force=True)[:, columns]
    by_row = result.reshape(len(table), passes, width)
    return by_row if by_parameter else by_row.swapaxes(1, 2)


def _gradient(output: Tensor, leaf: Tensor, vector: Tensor, create_graph: bool = False) -> Tensor:
    return torch.autograd.grad(output, leaf, vector, create_graph=create_graph, materialize_grads=True)[0]


def _one_hot(columns: np.ndarray, like: Tensor) -> Tensor:
    return torch.zeros_like(like).scatter_(1, torch.from_numpy(columns[:, None]).to(like.device), 1)
