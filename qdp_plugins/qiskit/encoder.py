"""A user's Qiskit circuit as an encoding."""

from collections.abc import Mapping
from typing import Any

from qiskit.circuit import ParameterVector, QuantumCircuit
from torch import Tensor

from qdp_plugins.encodings.options import one_of
from qdp_plugins.program.measurements import State
from qdp_plugins.qiskit.translation.circuit import Scanned, Values
from qdp_plugins.qiskit.translation.columns import Roles
from qdp_plugins.runtime.arrays import as_floats, as_tensor
from qdp_plugins.runtime.circuit import Circuit
from qdp_plugins.simulation import Settings, as_circuit


def bind_circuit(
    circuit: QuantumCircuit,
    features: Tensor,
    num_qubits: int | None,
    bit_order: str | None,
    *,
    inputs: Any = None,
    weights: Any = None,
    **options: Any,
) -> Circuit:
    """The circuit's states for [rows, width] features, differentiable in the features and the weights.

    Args:
        inputs: the parameter of each column. By default, those of `circuit.parameters` that `weights` does not name.
        weights: values for the other parameters, in the order of `circuit.parameters`, or a mapping from them.
    """
    if options:
        raise ValueError(f"A Qiskit circuit has no option {next(iter(options))!r}. Its options are: inputs, weights.")
    if num_qubits not in (None, circuit.num_qubits):
        raise ValueError(f"The circuit has {circuit.num_qubits} qubits, got num_qubits={num_qubits}. Leave it out.")
    big_endian = bit_order is not None and one_of("bit_order", bit_order, ("little", "big")) == "big"
    scanned = Scanned(circuit, keeps_phase=True, reverse=big_endian)
    scanned.require_unitary()
    call = scanned.call(State(tuple(range(scanned.num_qubits))), read_values(scanned, features, inputs, weights))
    # The caller finds a bad row by its state. But under a control, a bad matrix would not reach all of that.
    settings = Settings(validate=any(isinstance(payload, QuantumCircuit) for payload in scanned.scan.payloads))
    return as_circuit(*call, len(features), features.device, settings)


def read_values(scanned: Scanned, features: Tensor, inputs: Any, weights: Any) -> Values:
    named = None
    if isinstance(weights, Mapping):
        named, weights = _spread(weights)
    roles = assign_roles(scanned, inputs, named, ("inputs", "weights"))
    features = real_values(features, "Features")
    if features.shape[1] != len(roles.per_row):
        raise ValueError(
            f"The circuit takes {len(roles.per_row)} features per row ({scanned.listed(roles.per_row)}), got "
            f"{features.shape[1]}. Name the columns' parameters with inputs=, and give the others with weights=."
        )
    shared = features.new_empty(0) if weights is None else real_values(weights, "Weights").flatten()
    if len(shared) != len(roles.shared):
        raise ValueError(
            f"Beside its inputs the circuit has {len(roles.shared)} parameters ({scanned.listed(roles.shared)}), but "
            f"weights has {len(shared)} values. Give one for each, and name the inputs with inputs=."
        )
    return Values(roles, features, shared.to(features.device))


def assign_roles(scanned: Scanned, inputs: Any, weights: Any, names: tuple[str, str]) -> Roles:
    """A list that is left out gets the remaining parameters. If both are, all parameters are inputs."""
    shared = None if weights is None else scanned.places(weights, names[1])
    per_row = scanned.others(shared or ()) if inputs is None else scanned.places(inputs, names[0])
    shared = scanned.others(per_row) if shared is None else shared
    if both := sorted({*per_row} & {*shared}):
        raise ValueError(f"Both {names[0]} and {names[1]} have {scanned.listed(both)}. List each parameter once.")
    if unbound := scanned.others(per_row + shared):
        raise ValueError(f"These parameters are unbound: {scanned.listed(unbound)}. Add them to {' or '.join(names)}.")
    return Roles(per_row, shared)


def real_values(values: Any, name: str) -> Tensor:
    tensor = as_floats(as_tensor(values, name))
    if not isinstance(values, Tensor):  # the caller could overwrite an array before the backward pass reads it
        tensor = tensor.clone()
    if tensor.is_complex():
        raise ValueError(f"{name} of a Qiskit circuit must be real, got complex ones. Give each part a parameter.")
    return tensor


def _spread(mapping: Mapping[Any, Any]) -> tuple[list[Any], list[Any]]:
    """The parameters and their values, with each ParameterVector's taken one by one."""
    parameters: list[Any] = []
    values: list[Any] = []
    for key, value in mapping.items():
        keys = list(key) if isinstance(key, ParameterVector | tuple) else [key]
        numbers = as_tensor(value, "Weights").flatten()
        if len(numbers) != len(keys):
            raise ValueError(f"weights must give {len(keys)} values for '{key}', got {len(numbers)}.")
        parameters += keys
        values += numbers.unbind()
    return parameters, values
