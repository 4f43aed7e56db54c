"""Exact gradients for qiskit-machine-learning's networks."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from qiskit.circuit import QuantumCircuit
from qiskit.providers import Options
from qiskit.quantum_info import SparseObservable
from qiskit.quantum_info.operators.base_operator import BaseOperator
from qiskit_machine_learning.gradients import (
    BaseEstimatorGradient,
    BaseSamplerGradient,
    EstimatorGradientResult,
    SamplerGradientResult,
)

from qdp_plugins.qiskit.encoder import real_values
from qdp_plugins.qiskit.estimator import QdpEstimator
from qdp_plugins.qiskit.primitive import Primitive
from qdp_plugins.qiskit.pubs import FinishedJob
from qdp_plugins.qiskit.readout.expectations import Pairs, runs
from qdp_plugins.qiskit.readout.jacobians import probability_jacobian
from qdp_plugins.qiskit.readout.outcomes import Readout, register_values
from qdp_plugins.qiskit.sampler import QdpSampler
from qdp_plugins.qiskit.translation.circuit import Scanned
from qdp_plugins.qiskit.translation.observables import as_observable
from qdp_plugins.runtime import memory
from qdp_plugins.simulation import Settings


class QdpEstimatorGradient(BaseEstimatorGradient):
    """Replaces the parameter-shift and reverse gradients: one forward and one adjoint pass serve all parameters.

    Args:
        estimator: a QdpEstimator, whose noise model, dtype and device are used.
        options: handed back with each result.
        pass_manager: never run, since this gradient builds no circuits.
    """

    def __init__(self, estimator: QdpEstimator | None = None, options: Any = None, pass_manager: Any = None) -> None:
        super().__init__(_own(estimator, QdpEstimator), options, pass_manager=pass_manager)

    def run(
        self, circuits: Any, observables: Any, parameter_values: Any, parameters: Any = None, **options: Any
    ) -> FinishedJob:
        """As the base class's, but it checks a circuit once, however many entries share it."""
        circuits = [circuits] if isinstance(circuits, QuantumCircuit) else circuits
        observables = [observables] if isinstance(observables, BaseOperator | SparseObservable) else observables
        return FinishedJob(self._run(circuits, observables, parameter_values, parameters, **options))

    def _run(
        self, circuits: Any, observables: Any, parameter_values: Any, parameters: Any, **options: Any
    ) -> EstimatorGradientResult:
        _require_one_each(circuits, observables=observables)
        observables = list(observables)  # all stay alive, so no id is used twice
        gradients: list[Any] = [None] * len(circuits)
        metadata: list[Any] = [None] * len(circuits)
        with torch.inference_mode(False), torch.enable_grad():  # TorchConnector calls from a backward pass
            for group in _groups(self._estimator, circuits, parameter_values, parameters):
                scanned, entries, wanted = group.scanned, group.entries, group.wanted
                distinct = {id(observables[k]): observables[k] for k in entries}
                place = {key: k for k, key in enumerate(distinct)}
                coerced = [as_observable(observable, scanned.num_qubits) for observable in distinct.values()]
                pairs = Pairs(np.arange(len(entries)), np.array([place[id(observables[k])] for k in entries]))
                found = np.zeros((len(entries), len(wanted)))
                for run in runs(scanned, group.table, coerced, pairs, group.settings, wanted):
                    if run.table.requires_grad:  # each row has one observable, so one sum gives all gradients
                        total = run.table.flatten()[torch.from_numpy(run.picks)].sum()
                        (grad,) = torch.autograd.grad(total, run.values.per_row, materialize_grads=True)
                        found[run.rows] = grad.numpy(force=True)[:, np.searchsorted(run.values.roles.per_row, wanted)]
                _require_defined(found, group)
                for k, gradient in zip(entries, found):
                    gradients[k], metadata[k] = gradient, {"parameters": group.parameters}
        return EstimatorGradientResult(gradients, metadata, self._get_local_options(options))

    def _get_local_options(self, options: Any) -> Options:
        return Options(**{**self._default_options, **options})


class QdpSamplerGradient(BaseSamplerGradient):
    """Replaces the parameter-shift gradient with exact derivatives of the outcomes' probabilities.

    Outcomes are the sampler's own. Where a transpiled circuit's physical qubits are measured into bits of their own
    numbers, as SamplerQNN does it, they follow the qubits that it had before.

    Args:
        sampler: a QdpSampler, whose noise model, dtype and device are used.
        options: handed back with each result.
        pass_manager: never run, since this gradient builds no circuits.
        interpret: the network's own. Outcomes that it maps to one class are then summed, and listed under the first
            of them. The network gets the same gradient, from one adjoint pass per class.
    """

    def __init__(
        self,
        sampler: QdpSampler | None = None,
        options: Any = None,
        pass_manager: Any = None,
        *,
        interpret: Callable[[int], Any] | None = None,
    ) -> None:
        super().__init__(_own(sampler, QdpSampler), options, pass_manager=pass_manager)
        self.interpret = interpret

    def run(self, circuits: Any, parameter_values: Any, parameters: Any = None, **options: Any) -> FinishedJob:
        """As the base class's, but it checks a circuit once, however many entries share it."""
        circuits = [circuits] if isinstance(circuits, QuantumCircuit) else circuits
        return FinishedJob(self._run(circuits, parameter_values, parameters, **options))

    def _run(self, circuits: Any, parameter_values: Any, parameters: Any, **options: Any) -> SamplerGradientResult:
        gradients: list[Any] = [None] * len(circuits)
        metadata: list[Any] = [None] * len(circuits)
        with torch.inference_mode(False), torch.enable_grad():
            for group in _groups(self._sampler, circuits, parameter_values, parameters):
                readout = Readout(group.circuit, group.scanned)
                if not readout.bits:
                    raise ValueError("A sampler's gradient needs a circuit with measurements. Call measure_all().")
                keys, classes = self._classes(readout)
                found = probability_jacobian(readout, group.table, group.wanted, classes, group.settings)
                _require_defined(found.sum(2), group)
                for k, jacobian in zip(group.entries, found):
                    gradients[k] = [dict(zip(keys, row)) for row in jacobian.tolist()]
                    metadata[k] = {"parameters": group.parameters}
        return SamplerGradientResult(gradients, metadata, self._get_local_options(options))

    def _classes(self, readout: Readout) -> tuple[list[int], np.ndarray]:
        """The key of each class, and the class of each outcome."""
        what = f"Listing the outcomes of {len(readout.bits)} bits"
        memory.require(256 << len(readout.bits), torch.device("cpu"), what, "Measure fewer qubits.")
        values = register_values(len(readout.bits), readout.network_sources)
        names = values if self.interpret is None else [tuple(np.ravel(self.interpret(value))) for value in values]
        keys: dict[Any, int] = {}
        for name, value in zip(names, values):
            keys.setdefault(name, value)
        place = {name: k for k, name in enumerate(keys)}
        return list(keys.values()), np.array([place[name] for name in names])

    def _get_local_options(self, options: Any) -> Options:
        return Options(**{**self._default_options, **options})


def _own(primitive: Any, kind: type) -> Any:
    """Another primitive may model noise in a way of its own, which this gradient would silently leave out."""
    if primitive is not None and not isinstance(primitive, kind):
        raise TypeError(f"This gradient takes a {kind.__name__} or None, got {type(primitive).__name__}.")
    return primitive or kind()


class _Group(NamedTuple):
    """The entries that share a circuit and a list of parameters."""

    circuit: QuantumCircuit
    scanned: Scanned
    settings: Settings
    entries: list[int]
    table: np.ndarray  # [entries, parameters]
    parameters: Any
    wanted: tuple[int, ...]


def _groups(primitive: Primitive, circuits: Sequence[QuantumCircuit], values: Any, parameters: Any) -> Iterator[_Group]:
    parameters = [None] * len(circuits) if parameters is None else list(parameters)
    _require_one_each(circuits, parameter_values=values, parameters=parameters)
    members = defaultdict(list)
    lists: dict[Any, int] = {}
    numbers: dict[int, int] = {}  # equal lists get one number, and each list object is read once
    for k, (circuit, chosen) in enumerate(zip(circuits, parameters)):
        if id(chosen) not in numbers:
            numbers[id(chosen)] = lists.setdefault(None if chosen is None else tuple(chosen), len(lists))
        members[id(circuit), numbers[id(chosen)]].append(k)
    for entries in members.values():
        circuit, chosen = circuits[entries[0]], parameters[entries[0]]
        scanned, chosen = primitive.scanned(circuit), circuit.parameters if chosen is None else chosen
        rows = values[entries] if isinstance(values, np.ndarray) else [values[k] for k in entries]
        table = real_values(rows, "Parameter values").double().numpy(force=True)
        if not scanned.parameters or table.shape[1:] != (len(scanned.parameters),):
            raise ValueError(
                f"A gradient needs a circuit with parameters, and a value for each. Circuit {entries[0]} has "
                f"{len(scanned.parameters)}, and got values of shape {list(table.shape[1:])}."
            )
        settings = primitive.settings(entries.__getitem__)
        yield _Group(circuit, scanned, settings, entries, table, chosen, scanned.places(chosen, "parameters"))


def _require_one_each(circuits: Sequence[QuantumCircuit], **lists: Any) -> None:
    for name, items in lists.items():
        if len(items) != len(circuits):
            raise ValueError(f"{name} must have one entry for each of the {len(circuits)} circuits, got {len(items)}.")


def _require_defined(gradients: np.ndarray, group: _Group) -> None:
    for row, column in np.argwhere(~np.isfinite(gradients))[:1]:
        raise ValueError(
            f"In row {group.entries[row]} an expression of '{group.scanned.parameters[group.wanted[column]]}' has no "
            "finite derivative. Move the value off that point, or leave the parameter out."
        )
