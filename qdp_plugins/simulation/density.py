"""Answers a query from a density matrix, which the kernels run as a state of twice the qubits."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from qdp_plugins.backends.axes import to_last
from qdp_plugins.backends.constants import constant
from qdp_plugins.bridges.torch.execution import measure_in_chunks
from qdp_plugins.layers import Word
from qdp_plugins.passes.doubling import doubled
from qdp_plugins.planning.planner import make_plan
from qdp_plugins.routes.query import Answers, Query
from qdp_plugins.runtime import memory
from qdp_plugins.runtime.circuit import Circuit, Numbers, Outcome
from qdp_plugins.runtime.target import Target

MOST_QUBITS = memory.MAX_QUBITS // 2


class DensityRoute:
    def __init__(self, query: Query) -> None:
        n, self.query = query.num_qubits, query
        if n > MOST_QUBITS:
            raise memory.TooLargeError(
                f"A density matrix of {n} qubits needs at least 2^{2 * n - 27} GiB of memory. Use shots, which draw "
                "trajectories of one state each, or measure observables that fewer qubits can affect."
            )
        layers, self.operands = doubled(n, query.layers)
        self.plan = make_plan(2 * n, layers)

    def run(self, numbers: Numbers, target: Target) -> Answers:
        operands = [each for k in self.operands for each in (numbers.operands[k], numbers.operands[k].conj())]
        circuit = Circuit(self.plan, numbers.rows, numbers.per_row, numbers.shared, tuple(operands))
        return Answers.of(self.query, measure_in_chunks(circuit, target, self._read))

    def _read(self, outcome: Outcome) -> list[Tensor]:
        entries, query, size = outcome.states, self.query, 1 << self.query.num_qubits
        assert entries is not None
        results = [_expectations(entries, query.words, size)] if query.words else []
        results += [to_last(entries[:, :: size + 1].real, qubits).sum(1) for qubits in query.marginals]
        return results + [_partial_trace(entries, qubits, query.num_qubits) for qubits in query.reduced]


def _expectations(entries: Tensor, words: Sequence[Word], size: int) -> Tensor:
    """tr(P rho) reads one entry of each row of rho. As many words go at once as would read the whole matrix."""
    parts, index = [], np.arange(size)
    for start in range(0, len(words), size):
        x, z = np.array(words[start : start + size]).T[:, :, None]
        signs = 1j ** (np.bitwise_count(x & z) % 4) * (1 - 2.0 * (np.bitwise_count(index & z) % 2))
        picked = entries[:, constant(index + size * (index ^ x), None, entries.device)]
        parts.append((picked * constant(signs, None, entries.device).to(entries.dtype)).real.sum(2))
    return torch.cat(parts, 1)


def _partial_trace(entries: Tensor, qubits: tuple[int, ...], num_qubits: int) -> Tensor:
    size, rest = 1 << len(qubits), 1 << num_qubits - len(qubits)
    grouped = to_last(entries, (*(qubit + num_qubits for qubit in qubits), *qubits))  # [rows, others, row, column]
    return grouped[:, :: rest + 1].sum(1).unflatten(1, (size, size))
