"""PauliEvolutionGate. Qiskit's simulators take its exact exponential, not the product formula that defines it."""

from collections.abc import Callable, Sequence

import numpy as np
from qiskit.circuit.library import PauliEvolutionGate
from qiskit.quantum_info import SparseObservable, SparsePauliOp
from scipy.linalg import hadamard

from qdp_plugins.layers import Angle, Dense, Layer, Phase, Term
from qdp_plugins.layers.gates import pauli_rotation, relabel
from qdp_plugins.qiskit.translation.matrices import require_matrices
from qdp_plugins.qiskit.translation.observables import in_paulis

Terms = tuple[tuple[str, tuple[int, ...], float], ...]  # letters, their qubits, and a coefficient


def hamiltonian_terms(gate: PauliEvolutionGate) -> Terms:
    parts = gate.operator if isinstance(gate.operator, list) else [gate.operator]
    terms = (term for part in parts for term in in_paulis(SparseObservable(part)).to_sparse_list())
    return tuple((letters, tuple(qubits), coefficient.real) for letters, qubits, coefficient in terms)


def evolution_layers(
    terms: Terms, time: Angle, qubits: Sequence[int], keep: Callable[[np.ndarray], int]
) -> list[Layer]:
    """exp(-i time H). `keep` stores a constant matrix and returns its operand's number."""
    hamiltonian = SparsePauliOp.from_sparse_list(terms, len(qubits))
    x, z = hamiltonian.paulis.x.astype(int), hamiltonian.paulis.z.astype(int)
    if not x.any() or not any(((x @ z_row + z @ x_row) & 1).any() for x_row, z_row in zip(x, z)):  # all commute
        layers = [layer for letters, on, size in terms for layer in pauli_rotation(letters, on, time * (2 * size))]
    else:  # a diagonal between two changes of basis, so that the time stays an angle
        require_matrices("PauliEvolution", len(qubits), 2)
        energies, vectors = np.linalg.eigh(hamiltonian.to_matrix())
        sizes = hadamard(len(energies)) @ energies * (2 / len(energies))
        diagonal = Phase(tuple(Term(mask, time * size) for mask, size in enumerate(sizes.tolist())))
        targets, operand = tuple(range(len(qubits))), keep(vectors)
        layers = [Dense(targets, operand, adjoint=True), diagonal, Dense(targets, operand)]
    return relabel(layers, qubits.__getitem__)
