"""Reads qiskit-machine-learning's networks, for `QdpModule.from_qnn`."""

from typing import Any

import numpy as np
from qiskit.circuit import ClassicalRegister
from qiskit.primitives import StatevectorEstimator, StatevectorSampler
from qiskit_machine_learning.neural_networks import EstimatorQNN, SamplerQNN
from qiskit_machine_learning.primitives import QMLEstimator, QMLSampler

from qdp_plugins.qiskit.primitive import Primitive
from qdp_plugins.qiskit.readout.outcomes import Readout, own_qubits, register_values
from qdp_plugins.qiskit.translation.circuit import Scanned
from qdp_plugins.qiskit.translation.noise import noise_model_of


def network_arguments(qnn: EstimatorQNN | SamplerQNN, options: dict[str, Any]) -> dict[str, Any]:
    """Those of a QdpModule that computes what the network does. The options come first."""
    if not isinstance(qnn, EstimatorQNN | SamplerQNN):
        raise TypeError(f"from_qnn takes an EstimatorQNN or a SamplerQNN, got {type(qnn).__name__}.")
    arguments = {"circuit": qnn.circuit, "input_params": qnn.input_params, "weight_params": qnn.weight_params}
    if "noise_model" not in options:
        arguments["noise_model"] = _noise_model(qnn.estimator if isinstance(qnn, EstimatorQNN) else qnn.sampler)
    if isinstance(qnn, EstimatorQNN):
        return arguments | {"observables": list(qnn.observables)} | options

    circuit = arguments["circuit"] = qnn.circuit.copy()
    if not circuit.clbits:
        qubits = own_qubits(circuit)
        circuit.add_register(register := ClassicalRegister(len(qubits), "meas"))
        circuit.measure(qubits, register)
    readout, interpret = Readout(circuit, Scanned(circuit)), options.pop("interpret", qnn.interpret)
    places = np.argsort(np.argsort(readout.bits)).tolist()  # the module's outcomes follow the classical bits
    numbers = register_values(len(places), [None if k is None else places[k] for k in readout.network_sources])
    return arguments | {"interpret": lambda k: interpret(numbers[k]), "output_shape": qnn.output_shape} | options


def _noise_model(primitive: Any) -> Any:
    if isinstance(primitive, Primitive):
        return primitive.noise_model
    if isinstance(primitive, StatevectorEstimator | StatevectorSampler | QMLEstimator | QMLSampler):
        return None
    if (backend := getattr(primitive, "_backend", None)) is None:  # Aer's primitives and Qiskit's keep it there
        raise TypeError(f"Cannot tell the noise of a {type(primitive).__name__}. Pass noise_model=, or None for none.")
    given = getattr(primitive.options, "run_options", None) or {}
    return given["noise_model"] if "noise_model" in given else noise_model_of(backend)
