"""One row on Qiskit's `Statevector`."""

from collections.abc import Iterator, Mapping
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import CircuitInstruction, Parameter, library
from qiskit.quantum_info import Statevector

from qdp_plugins.api.crosscheck.recipes import mapped, plain_entanglement
from qdp_plugins.api.crosscheck.references import Job, Reference, widened
from qdp_plugins.runtime.arrays import as_tensor

FEATURE_MAPS = {
    "z-feature-map": library.z_feature_map,
    "zz-feature-map": library.zz_feature_map,
    "pauli-feature-map": library.pauli_feature_map,
}
NOT_MIXING = {"barrier", "cp", "cx", "cz", "p", "rz", "rzz", "s", "sdg", "x"}


def simulate(job: Job, row: np.ndarray) -> Reference:
    n = job.num_qubits
    if job.takes == "amplitudes":
        # StatePreparation's synthesis rounds small amplitudes away, so it cannot judge to 1e-12.
        return Reference(Statevector(library.Initialize(np.pad(row, (0, (1 << n) - len(row))), normalize=True)).data)
    circuit = QuantumCircuit(n)
    if job.name is None:
        circuit = _users_circuit(job, row)
    elif job.takes == "indices":
        label = "".join(str(int(bit)) for bit in row[::-1])
        circuit.prepare_state(label if len(row) > 1 else int(row[0]))
    elif job.name in FEATURE_MAPS and job.angle_scale == 1:
        circuit = _feature_map(job, row)
    else:
        for name, qubits, angles in job.gates(row):
            getattr(circuit, name)(*angles, *qubits)
    gates = list(_unrolled(circuit))
    radians = sum(abs(float(value)) for gate in gates for value in gate.params if isinstance(value, Real))
    return Reference(Statevector(circuit).data, radians, sum(gate.name not in NOT_MIXING for gate in gates))


def _feature_map(job: Job, row: np.ndarray) -> QuantumCircuit:
    options = dict(job.options)
    options["entanglement"] = partial(plain_entanglement, options.get("entanglement", "full"), job.num_qubits)
    if options.get("paulis") is not None:
        options["paulis"] = list(options["paulis"])
    if data_map := options.get("data_map_func"):  # on numbers, since Qiskit's symbols lack most of NumPy's functions
        options["data_map_func"] = lambda symbols: mapped(data_map, [row[symbol.index] for symbol in symbols])
    circuit = FEATURE_MAPS[job.encoding](job.num_qubits, **options)
    return circuit.assign_parameters([row[symbol.index] for symbol in circuit.parameters])


def _users_circuit(job: Job, row: np.ndarray) -> QuantumCircuit:
    circuit, inputs, weights = job.encoding, job.options.get("inputs"), job.options.get("weights")
    values: dict[str, float] = {}

    def assign(parameters: Any, numbers: Any) -> None:
        """To a parameter, a name or a list of either; or, for None, to those that have no value yet."""
        if parameters is None:
            parameters = [parameter for parameter in circuit.parameters if parameter.name not in values]
        names = map(_name, [parameters] if isinstance(parameters, Parameter | str) else parameters)
        values.update(zip(names, widened(as_tensor(numbers)).ravel().tolist(), strict=True))

    if isinstance(weights, Mapping):
        for parameters, numbers in weights.items():
            assign(parameters, numbers)
    assign(inputs, row)
    if weights is not None and not isinstance(weights, Mapping):
        assign(None, weights)
    return circuit.assign_parameters([values[parameter.name] for parameter in circuit.parameters])


def _name(parameter: Parameter | str) -> str:
    return parameter if isinstance(parameter, str) else parameter.name


def _unrolled(circuit: QuantumCircuit) -> Iterator[CircuitInstruction]:
    """The gates that `Statevector` applies."""
    for instruction in circuit.data:
        operation = instruction.operation
        if not hasattr(operation, "__array__") and getattr(operation, "definition", None) is not None:
            yield from _unrolled(operation.definition)
        else:
            yield instruction
