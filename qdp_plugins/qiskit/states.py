"""A bound circuit's state."""

from typing import Any

import torch
from qiskit.circuit import Operation, QuantumCircuit
from qiskit.quantum_info import Statevector

from qdp_plugins.program.measurements import State
from qdp_plugins.qiskit.primitive import double_settings
from qdp_plugins.qiskit.translation.circuit import Scanned, Values
from qdp_plugins.simulation import simulate


def statevector(circuit: QuantumCircuit | Operation, *, dtype: Any = None, device: Any = None) -> Statevector:
    """What `Statevector(circuit)` gives, global phase included, computed in the core.

    Args:
        circuit: a bound circuit without measurements, or one gate.
        dtype: the precision of the computation, complex128 by default. A Statevector always holds complex128.
        device: by default a GPU, if there is one.

    Raises:
        ValueError: for an unbound parameter, a value that is not finite, or a state that cannot fit in memory.
        QiskitError: for an instruction that is not unitary.
    """
    if isinstance(circuit, Operation):
        gate, circuit = circuit, QuantumCircuit(circuit.num_qubits, circuit.num_clbits)
        circuit.append(gate, circuit.qubits, circuit.clbits)
    scanned, settings = Scanned(circuit, keeps_phase=True), double_settings(dtype, device)
    scanned.require_unitary()
    if scanned.parameters:
        raise ValueError(
            f"These parameters are unbound: {scanned.listed(scanned.others(()))}. "
            "Call assign_parameters() first, or pass the circuit and a batch of values to qdp_plugins.encode."
        )
    state = simulate(*scanned.call(State(tuple(range(scanned.num_qubits))), Values.none()), settings)[0][0]
    if settings.dtype is torch.complex64:  # Statevector refuses to sample from a norm that is off by 1e-7
        state = state.to(torch.complex128)
        state /= state.norm()
    return Statevector(state.numpy(force=True))
