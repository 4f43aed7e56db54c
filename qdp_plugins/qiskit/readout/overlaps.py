"""Kernels of noisy states. Each row is simulated once."""

from collections.abc import Sequence

import torch
from torch import Tensor

from qdp_plugins.layers import Word
from qdp_plugins.program.measurements import Expectations, PauliSum, ReducedState
from qdp_plugins.qiskit.translation.circuit import Scanned, Values
from qdp_plugins.simulation import Settings, simulate


def overlaps(circuit: Scanned, qubits: tuple[int, ...], sides: Sequence[Values], settings: Settings) -> Tensor:
    """tr(rho sigma), between the rows of the first side and of the last."""
    states = [simulate(*circuit.call(ReducedState(qubits), values), settings)[0] for values in sides]
    entries = [torch.view_as_real(each.resolve_conj()).flatten(1).double() for each in states]
    return (entries[0] @ entries[-1].T).clamp(0, 1)


def projected_distances(
    circuit: Scanned, qubits: tuple[int, ...], sides: Sequence[Values], settings: Settings
) -> Tensor:
    """The squared distances of the one-qubit states, added up over the qubits."""
    words = [Word(x << qubit, z << qubit) for qubit in qubits for x, z in ((1, 0), (1, 1), (0, 1))]
    measurement = Expectations(tuple(PauliSum((word,)) for word in words))
    vectors = [simulate(*circuit.call(measurement, values), settings)[0].double() for values in sides]
    return torch.cdist(vectors[0], vectors[-1], compute_mode="donot_use_mm_for_euclid_dist").square() / 2
