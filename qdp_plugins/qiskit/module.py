"""A circuit as a torch layer."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from qiskit.circuit import Parameter, QuantumCircuit
from qiskit.quantum_info import SparseObservable
from torch import Tensor

from qdp_plugins.qiskit.encoder import assign_roles, real_values
from qdp_plugins.qiskit.readout.expectations import Observables
from qdp_plugins.qiskit.readout.outcomes import outcome_probabilities
from qdp_plugins.qiskit.translation.observables import WholeObservables, as_observable
from qdp_plugins.qiskit.translation.program import Program, Values, first_nan_row
from qdp_plugins.runtime.arrays import has_nan
from qdp_plugins.runtime.target import resolve_target
from qdp_plugins.stored import Reopens


class QdpModule(Reopens, torch.nn.Module):
    """Replaces TorchConnector around an EstimatorQNN or a SamplerQNN. Data and gradients stay on the device.

    It maps [..., inputs] to [..., observables]. Without observables it gives probabilities: of the measured qubits
    in the order of their classical bits, or else of all that the circuit had before any transpiling.

    Args:
        circuit: it is copied, so later changes to it do not reach the module.
        input_params: the parameter of each input column. By default, all that `weight_params` leaves.
        weight_params: the parameter of each entry of `weight`. By default, all that `input_params` leaves.
        observables: one, or a list.
        initial_weights: by default, uniform between -1 and 1.
        validate: False skips the read-back that finds bad rows. Their results then hold NaN.
        device: of the weights.
        dtype: of the weights. States are complex64 if both they and the input are in single precision or less.
    """

    def __init__(
        self,
        circuit: QuantumCircuit,
        input_params: Sequence[Parameter] | None = None,
        weight_params: Sequence[Parameter] | None = None,
        observables: Any = None,
        *,
        initial_weights: Any = None,
        validate: bool = True,
        device: Any = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.validate = validate
        self._set_up(copy.deepcopy(circuit), input_params, weight_params, observables)
        self.weight = torch.nn.Parameter(torch.empty(self.num_weights, device=device, dtype=dtype))
        self.weight.requires_grad_(self.num_weights > 0)  # DistributedDataParallel waits for every gradient
        if initial_weights is None:
            self.reset_parameters()
        elif (given := real_values(initial_weights, "Weights").detach().flatten()).shape == self.weight.shape:
            self.weight.detach().copy_(given)
        else:
            raise ValueError(f"initial_weights must have {self.num_weights} values, got {len(given)}.")

    def _set_up(self, circuit: QuantumCircuit, input_params: Any, weight_params: Any, observables: Any) -> None:
        self._program = program = Program(circuit)
        self._roles = assign_roles(program, input_params, weight_params, ("input_params", "weight_params"))
        self.num_inputs, self.num_weights = map(len, self._roles)
        measured = dict.fromkeys(qubit for _, qubit in sorted(program.measured.items()))
        unmeasured = range(program.num_qubits) if circuit.layout is None else circuit.layout.final_index_layout()
        self._qubits = list(measured or unmeasured)
        self._observables = None
        if observables is not None:
            listed = WholeObservables.coerce(observables).sparse_observables_array().ravel()
            if not len(listed):
                raise ValueError("observables is empty. Give at least one, or None for probabilities.")
            observables = [as_observable(observable, program.num_qubits) for observable in listed]
            self._observables = Observables(observables, program.measured.values())
        inputs, weights = ([program.parameters[k] for k in places] for places in self._roles)
        self._arguments = circuit, inputs, weights, observables

    def reset_parameters(self) -> None:
        torch.nn.init.uniform_(self.weight, -1, 1)

    def forward(self, x: Any = None) -> Tensor:
        """The result is on the input's device. A circuit without inputs needs none."""
        weight = real_values(self.weight, "Weights")
        x = weight.new_empty(0) if x is None else real_values(x, "Inputs")
        if x.shape[-1:] != (self.num_inputs,):
            raise ValueError(
                f"The last axis of the input must have {self.num_inputs} values "
                f"({self._program.listed(self._roles.per_row)}), got shape {list(x.shape)}."
            )
        target = resolve_target(x, weight, device=None if weight.is_cpu else weight.device)
        rows = x.reshape(x.shape[:-1].numel(), self.num_inputs)
        values = Values(self._roles, rows.to(target.device), weight.to(target.device))
        if self._observables is None:
            results = outcome_probabilities(self._program, values, target, self._qubits)
        else:
            results = self._observables.expectations(self._program, values, target)
        if self.validate and has_nan(results):
            self._program.explain(*values, first_nan_row(results))
        return results.to(x.device, target.dtype.to_real()).reshape(*x.shape[:-1], results.shape[1])

    def extra_repr(self) -> str:
        outputs = "probabilities" if self._observables is None else f"observables={self._observables.count}"
        return f"qubits={self._program.num_qubits}, inputs={self.num_inputs}, weights={self.num_weights}, {outputs}"

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in super().__getstate__().items() if key not in _DERIVED}

    def __setstate__(self, state: dict[str, Any]) -> None:
        arguments = state.get("_arguments") or _old_arguments(state)
        super().__setstate__({key: value for key, value in state.items() if key not in _DERIVED})
        self._set_up(*arguments)


_DERIVED = {"_circuit", "_observables", "_program", "_qubits", "_roles"}


def _old_arguments(state: dict[str, Any]) -> tuple[Any, ...]:
    """From a module that release 0.1.0 saved. Its observables were Pauli words, as masks, and a table of terms."""
    circuit, old = state["_circuit"], state["_observables"]
    parameters, observables = list(circuit.parameters), None
    inputs, weights = ([parameters[k] for k in places] for places in state["_roles"])
    if old is not None:
        old = vars(old)
        terms: list[list[Any]] = [[] for _ in range(old["count"])]
        for word, owner, coefficient in zip(*(column for (column,) in old["_terms"])):
            x, z = old["words"][word]
            letters = ("IXZY"[(x >> k & 1) + 2 * (z >> k & 1)] for k in reversed(range(circuit.num_qubits)))
            terms[owner].append(("".join(letters), coefficient))
        observables = [SparseObservable.from_list(some) for some in terms]
    return circuit, inputs, weights, observables
