"""A bound circuit's state."""

from typing import Any

import torch
from qiskit.circuit import Operation, QuantumCircuit
from qiskit.quantum_info import Statevector

from qdp_plugins.bridges.torch.execution import compute_states
from qdp_plugins.qiskit.translation.layout import Roles
from qdp_plugins.qiskit.translation.program import Program
from qdp_plugins.runtime.arrays import has_nan
from qdp_plugins.runtime.target import resolve_target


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
    program, target = Program(circuit), resolve_target(dtype=dtype, device=device)
    program.require_no_measurement()
    if program.parameters:
        raise ValueError(
            f"These parameters are unbound: {program.listed(program.others(()))}. "
            "Call assign_parameters() first, or pass the circuit and a batch of values to qdp_plugins.encode."
        )
    nothing = torch.empty(1, 0, dtype=torch.float64, device=target.device)
    values = Roles((), ()), nothing, nothing[0]
    state = compute_states(program.bind(*values), target)[0]
    if has_nan(state):
        program.explain(*values, 0)
    if target.dtype is torch.complex64:  # Statevector refuses to sample from a norm that is off by 1e-7
        state = state.cpu().to(torch.complex128)
        state /= state.norm()
    return Statevector(state.numpy(force=True))
