"""A circuit as a torch layer."""

import copy
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from qiskit.circuit import Parameter, QuantumCircuit
from qiskit.quantum_info import SparseObservable
from torch import Tensor

from qdp_plugins.encodings.options import count
from qdp_plugins.program.measurements import Probabilities
from qdp_plugins.qiskit.encoder import assign_roles, real_values
from qdp_plugins.qiskit.readout.outcomes import own_qubits
from qdp_plugins.qiskit.readout.outputs import Frequencies, MeanValues
from qdp_plugins.qiskit.translation.circuit import Scanned, Values
from qdp_plugins.qiskit.translation.noise import Noise, require_noise_model
from qdp_plugins.qiskit.translation.observables import WholeObservables, as_observable
from qdp_plugins.replay import Replayer, Subject, Watcher
from qdp_plugins.runtime import memory
from qdp_plugins.runtime.target import CPU, resolve_target
from qdp_plugins.simulation import Settings
from qdp_plugins.stored import Reopens

if TYPE_CHECKING:
    from qiskit_aer.noise import NoiseModel

_DERIVED = {
    "_circuit",
    "_observables",
    "_outputs",
    "_program",
    "_qubits",
    "_replayer",
    "_roles",
}  # here or in release 0.1.0


class QdpModule(Reopens, torch.nn.Module):
    """Replaces TorchConnector around an EstimatorQNN or a SamplerQNN. Data and gradients stay on the device.

    It maps [..., inputs] to [..., observables]. Without observables it gives probabilities: of the measured qubits
    in the order of their classical bits, or else of all that the circuit had before any transpiling.

    Args:
        circuit: it is copied, so later changes to it do not reach the module.
        input_params: the parameter of each input column. By default, all that `weight_params` leaves.
        weight_params: the parameter of each entry of `weight`. By default, all that `input_params` leaves.
        observables: one, or a list.
        interpret: maps each outcome to an index into `output_shape`, where the probabilities are then added up.
        noise_model: Aer's. It is copied too.
        shots: makes each output an estimate, drawn by torch's generator. Its gradient stays exact.
        initial_weights: by default, uniform between -1 and 1.
        validate: False skips the read-back that finds bad rows. Their results then hold NaN.
        device: of the weights.
        dtype: of the weights. States are complex64 if both they and the input are in single precision or less.
    """

    shots: int | None = None

    def __init__(
        self,
        circuit: QuantumCircuit,
        input_params: Sequence[Parameter] | None = None,
        weight_params: Sequence[Parameter] | None = None,
        observables: Any = None,
        *,
        interpret: Callable[[int], int | tuple[int, ...]] | None = None,
        output_shape: int | tuple[int, ...] | None = None,
        noise_model: "NoiseModel | None" = None,
        shots: int | None = None,
        initial_weights: Any = None,
        validate: bool = True,
        device: Any = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        require_noise_model(noise_model)
        if (interpret is None) != (output_shape is None) or (interpret is not None and observables is not None):
            raise ValueError("interpret and output_shape go together, and take the place of observables.")
        self.validate, self.shots = validate, None if shots is None else count("shots", shots, least=1)
        circuit, noise_model = copy.deepcopy(circuit), copy.deepcopy(noise_model)
        self._set_up(circuit, input_params, weight_params, observables, noise_model, interpret, output_shape)
        self.weight = torch.nn.Parameter(torch.empty(self.num_weights, device=device, dtype=dtype))
        self.weight.requires_grad_(self.num_weights > 0)  # DistributedDataParallel waits for every gradient
        if initial_weights is None:
            self.reset_parameters()
        elif (given := real_values(initial_weights, "Weights").detach().flatten()).shape == self.weight.shape:
            self.weight.detach().copy_(given)
        else:
            raise ValueError(f"initial_weights must have {self.num_weights} values, got {len(given)}.")

    @classmethod
    def from_qnn(cls, qnn: Any, initial_weights: Any = None, **options: Any) -> Self:
        """What `TorchConnector(qnn, initial_weights)` computes, under the noise model of the network's primitive.

        The options are the constructor's. Without `shots`, outputs are exact whatever the primitive's own shots.
        """
        from qdp_plugins.qiskit.networks import network_arguments

        return cls(initial_weights=initial_weights, **network_arguments(qnn, options))

    def _set_up(
        self,
        circuit: QuantumCircuit,
        input_params: Any,
        weight_params: Any,
        observables: Any,
        noise_model: "NoiseModel | None" = None,
        interpret: Callable[[int], Any] | None = None,
        output_shape: Any = None,
    ) -> None:
        self._circuit = scanned = Scanned(circuit, None if noise_model is None else Noise(noise_model))
        if any(step.kind == "while" for step in scanned.scan.steps):
            raise ValueError("A 'while_loop' has no exact result, and so no gradient. Unroll it, or use QdpSampler.")
        self._roles = assign_roles(scanned, input_params, weight_params, ("input_params", "weight_params"))
        self.num_inputs, self.num_weights = map(len, self._roles)
        self._outputs: MeanValues | Frequencies
        if observables is not None:
            listed = WholeObservables.coerce(observables).sparse_observables_array().ravel()
            if not len(listed):
                raise ValueError("observables is empty. Give at least one, or None for probabilities.")
            observables = [as_observable(observable, scanned.num_qubits) for observable in listed]
            self._outputs = MeanValues(scanned, observables)
        elif interpret is None:
            self._outputs = Frequencies(scanned, _outcomes(circuit, scanned, once=True), None, None)
        else:
            measurement = _outcomes(circuit, scanned, once=False)
            output_shape = tuple(count("output_shape", size, least=1) for size in np.ravel(output_shape).tolist())
            indices = _interpreted(interpret, len(measurement.qubits + measurement.bits), output_shape)
            classes, interpret = np.ravel_multi_index(tuple(indices.T), output_shape), indices.__getitem__
            self._outputs = Frequencies(scanned, measurement, classes, output_shape)
        inputs, weights = ([scanned.parameters[k] for k in places] for places in self._roles)
        self._arguments = circuit, inputs, weights, observables, noise_model, interpret, output_shape
        self._replayer = Replayer(_Evaluation(self))

    def reset_parameters(self) -> None:
        torch.nn.init.uniform_(self.weight, -1, 1)

    def forward(self, x: Any = None) -> Tensor:
        """The result is on the input's device. A circuit without inputs needs none."""
        if not isinstance(x, Tensor):
            x = self.weight.new_empty(0) if x is None else real_values(x, "Inputs")
        return self._replayer(x, self.weight)

    def _evaluate(self, x: Tensor, weight: Tensor) -> Tensor:
        x, weight = real_values(x, "Inputs"), real_values(weight, "Weights")
        if x.shape[-1:] != (self.num_inputs,):
            raise ValueError(
                f"The last axis of the input must have {self.num_inputs} values "
                f"({self._circuit.listed(self._roles.per_row)}), got shape {list(x.shape)}."
            )
        target = resolve_target(x, weight, device=None if weight.is_cpu else weight.device)
        rows = x.reshape(math.prod(x.shape[:-1]), self.num_inputs)
        values = Values(self._roles, rows.to(target.device), weight.to(target.device))
        results = self._outputs(values, Settings(target.dtype, target.device, self.validate), self.shots)
        return results.to(x.device, target.dtype.to_real()).reshape(*x.shape[:-1], *self._outputs.shape)

    def extra_repr(self) -> str:
        outputs = f"observables={self._outputs.shape[0]}" if isinstance(self._outputs, MeanValues) else "probabilities"
        sizes = f"qubits={self._circuit.num_qubits}, inputs={self.num_inputs}, weights={self.num_weights}"
        return f"{sizes}, {outputs}" + (f", shots={self.shots}" if self.shots else "")

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *others: Any) -> None:
        """TorchConnector saves its weights twice, the second time as `_weights`."""
        if (twin := state_dict.pop(f"{prefix}_weights", None)) is not None:
            state_dict.setdefault(f"{prefix}weight", twin)
        super()._load_from_state_dict(state_dict, prefix, *others)

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in super().__getstate__().items() if key not in _DERIVED}

    def __setstate__(self, state: dict[str, Any]) -> None:
        arguments = state.get("_arguments") or _old_arguments(state)
        super().__setstate__({key: value for key, value in state.items() if key not in _DERIVED})
        self._set_up(*arguments)


class _Evaluation(Subject):
    def __init__(self, module: QdpModule) -> None:
        self.module = module

    def __call__(self, inputs: Tensor, *weights: Tensor) -> Tensor:
        return self.module._evaluate(inputs, *weights)

    def look_into(self, item: Any, watcher: Watcher) -> bool:
        """The rest of the module is private, and never changes."""
        watcher.watch_attributes(self.module, "shots", "validate")
        return True


def _outcomes(circuit: QuantumCircuit, scanned: Scanned, once: bool) -> Probabilities:
    """With `once`, a qubit whose final measurement is written to several bits gives only the first."""
    scan = scanned.scan
    if not scan.written:
        return Probabilities(own_qubits(circuit))
    bits = sorted(scan.written)
    if once and scan.finally_measured():
        bits = sorted({scan.measured.get(bit, -1 - bit): bit for bit in reversed(bits)}.values())
    return Probabilities((), tuple(bits))


def _interpreted(interpret: Callable[[int], Any], num_bits: int, shape: tuple[int, ...]) -> np.ndarray:
    """[outcomes, axes of the shape]."""
    what = f"Interpreting the outcomes of {num_bits} bits"
    memory.require(256 << min(num_bits, 64), CPU, what, "Measure fewer qubits.")
    indices = [np.ravel(interpret(outcome)) for outcome in range(1 << num_bits)]
    for outcome, index in enumerate(indices):
        if len(index) != len(shape) or index.dtype.kind not in "biu" or not ((index >= 0) & (index < shape)).all():
            raise ValueError(
                f"interpret must give an index into output_shape {list(shape)}, got {index.tolist()} for the outcome "
                f"{outcome}."
            )
    return np.array(indices, np.int64)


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
