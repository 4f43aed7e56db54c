"""Gates that only Qiskit can turn into a matrix."""

from contextlib import suppress
from typing import Any

import numpy as np
import torch
from qiskit.circuit import QuantumCircuit
from qiskit.quantum_info import Operator
from torch import Tensor

from qdp_plugins.program.matrices import classify
from qdp_plugins.qiskit.state_prep import QdpStatePrep, is_unbound
from qdp_plugins.qiskit.translation.scan import Scan
from qdp_plugins.qiskit.translation.steps import Site
from qdp_plugins.runtime import memory


def require_matrices(name: str, num_qubits: int, count: int = 1) -> None:
    what = f"The matrix of '{name}' on {num_qubits} qubits" + (f", for {count:,} rows," if count > 1 else "")
    size = 16 * (count + 3) << 2 * min(num_qubits, memory.MAX_QUBITS)  # building one takes a few more
    memory.require(size, torch.device("cpu"), what, "Bind or decompose the gate first.")


def matrix_of(operation: Any) -> np.ndarray:
    require_matrices(operation.name, operation.num_qubits)
    return np.array(Operator(operation).data)


def read_matrix(scan: Scan, gate: Any, site: Site) -> None:
    if any(map(is_unbound, gate.params)):
        holder = QuantumCircuit(len(site.qubits), name=gate.name)
        holder.append(gate, holder.qubits)
        scan.payloads.append(holder)
        return scan.add("row by row", site.qubits, site.context, list(holder.parameters), gate.name)
    kind, values = classify(matrix := matrix_of(gate))
    if kind == "phased_u":
        return scan.add(kind, site.qubits, site.context, values)
    scan.payloads.append(matrix)
    return scan.add("matrix", site.qubits, site.context, detail=kind == "unitary")


def matrices_by_row(holder: QuantumCircuit, values: Tensor) -> Tensor:
    """[..., 2^k, 2^k], from [..., parameters] of a circuit of one gate. Each distinct row is bound on the host."""
    if values.ndim == 1:
        return matrices_by_row(holder, values[None])[0]
    require_matrices(holder.name, holder.num_qubits, 2 * len(values))
    distinct, places = np.unique(values.numpy(force=True), axis=0, return_inverse=True)
    size = 1 << holder.num_qubits
    matrices = np.full((len(distinct), size, size), np.nan, complex)
    refusals = [ValueError] if isinstance(holder.data[0].operation, QdpStatePrep) else []
    for matrix, row in zip(matrices, distinct):
        if np.isfinite(row).all():
            with suppress(*refusals):  # a bad row stays NaN, as everywhere else
                matrix[:] = matrix_of(holder.assign_parameters(row))
    return torch.from_numpy(matrices[places.ravel()])
