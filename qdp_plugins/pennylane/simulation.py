"""Runs one preprocessed tape: describe it, compute the states in the core, read them, and hand the results back."""

from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
import torch
from pennylane.math import Interface
from pennylane.ops import MidMeasure
from pennylane.queuing import AnnotatedQueue
from pennylane.tape import QuantumScript
from pennylane.wires import Wires as PennyLaneWires
from torch import Tensor

from qdp_plugins.bridges.torch.execution import compute_states, measure_in_chunks
from qdp_plugins.layers import Word
from qdp_plugins.pennylane.interfaces import (
    find_framework,
    find_precision,
    followed,
    framework_of,
    to_host,
    to_interface,
)
from qdp_plugins.pennylane.readout.exact import Readout, find_readout, request
from qdp_plugins.pennylane.readout.sampling import Sampler
from qdp_plugins.pennylane.trajectories import Trajectories
from qdp_plugins.pennylane.translation.binding import batch_size, bind
from qdp_plugins.pennylane.translation.description import Description, Wires, describe
from qdp_plugins.pennylane.validation import checker
from qdp_plugins.pennylane.wires import wire_order
from qdp_plugins.runtime import memory
from qdp_plugins.runtime.arrays import has_nan
from qdp_plugins.runtime.circuit import Outcome
from qdp_plugins.runtime.readings import probabilities
from qdp_plugins.runtime.target import Target, resolve_target

CPU = torch.device("cpu")
IMPOSSIBLE = {torch.complex64: 1e-12, torch.complex128: 1e-16}  # a postselected probability that is only rounding
AMPLITUDES_AT_ONCE = 1 << 22  # when each shot has a state of its own


class Settings(NamedTuple):
    wires: Wires | None
    dtype: torch.dtype | None
    device: torch.device | None
    validate: bool
    rng: np.random.Generator
    interface: Interface = Interface.NUMPY  # for the results, where the tape has no framework's tensors
    fill_shots: bool = False  # whether postselection keeps the number of shots


def simulate(tape: QuantumScript, settings: Settings) -> Any:
    if not tape.shots:
        return _exact(tape, settings)
    return (_by_shot if any(isinstance(op, MidMeasure) for op in tape.operations) else _sampled)(tape, settings)


class _Run:
    """One tape's gates, with their numbers as torch tensors or plain arrays."""

    def __init__(self, gates: Description, wires: Wires, dtype: torch.dtype, settings: Settings) -> None:
        self.gates, self.wires, self.validate = gates, wires, settings.validate
        self.batch = batch_size(gates)
        self.rows = 1 if self.batch is None else self.batch
        devices = {value.device for value in gates.values if isinstance(value, Tensor)}
        self.home = next((device for device in devices if device.type != "cpu"), CPU)  # where results go
        device = settings.device or (self.home if self.home.type in ("cuda", "meta") else None)
        self.target: Target = resolve_target(dtype=dtype, device=device)
        self.kept: Tensor | None = None  # each row's probability of passing postselection

    def measure(
        self, read: Callable[[Any], Sequence[Tensor]], words: tuple[Word, ...], states: bool, spare_copies: int
    ) -> Sequence[Tensor]:
        last = self._postselected() if self.gates.structure.postselects else self.gates
        circuit = bind(last, self.wires, self.rows, self.target.device, words, states)
        check = checker(self.gates, circuit.plan) if self.validate else None

        def checked(outcome: Outcome) -> Sequence[Tensor]:
            if check is not None:
                check(outcome)
            return read(outcome)

        return measure_in_chunks(circuit, self.target, checked, spare_copies)

    def _postselected(self) -> Description:
        """Runs up to the last postselection, and returns what is left. An impossible outcome gives NaN."""
        gates, *later = self.gates.segments()
        for segment in later:
            states = compute_states(bind(gates, self.wires, self.rows, self.target.device), self.target)
            chance = probabilities(states).sum(1, keepdim=True)
            chance = torch.where(chance > IMPOSSIBLE[self.target.dtype], chance, torch.nan)
            self.kept = chance if self.kept is None else self.kept * chance
            gates = segment.starting_from(states * chance.rsqrt(), self.wires)
        return gates


def _exact(tape: QuantumScript, settings: Settings) -> Any:
    with AnnotatedQueue():  # keeps the operators that are made here out of any circuit being recorded
        gates = describe(tape.operations)
        values = list(gates.values)
        requests = tuple([request(measurement, values) for measurement in tape.measurements])
    framework, values = followed(values)
    measured = tuple([wires for _, wires, _ in requests])
    readout = find_readout(requests, *wire_order(gates.structure.wires, measured, settings.wires))
    dtype = settings.dtype or find_precision(tape.operations, values[len(gates.roles) :])

    structure, roles, _ = gates  # JAX keeps the function below, which must not hold on to traced values

    def results_for(values: Sequence[Any]) -> Sequence[Tensor]:
        return _read_exactly(_Run(Description(structure, roles, values), readout.wires, dtype, settings), readout)

    if framework is Interface.TORCH:
        results = list(results_for(values))
    elif framework is Interface.NUMPY:
        results = [to_interface(result, settings.interface) for result in results_for(values)]
    else:
        results = _through(framework, results_for, values, readout, batch_size(gates), dtype)
    for k in readout.unfinished:
        results[k] = tape.measurements[k].process_state(results[k], PennyLaneWires(readout.wires))
    return results[0] if len(results) == 1 else tuple(results)


def _read_exactly(run: _Run, readout: Readout) -> Sequence[Tensor]:
    if readout.only_words:  # one tensor all the way, split by a single operation
        table = run.measure(lambda outcome: [outcome.expectations], readout.words, False, 0)[0].to(run.home)
        columns = table.T.flatten().unsafe_chunk(table.shape[1])  # unlike `unbind`'s, these allow `result += bias`
        return [column.squeeze(0) for column in columns] if run.batch is None else columns
    memory.require_width(len(run.wires))
    size = run.rows * readout.largest * run.target.dtype.to_real().itemsize
    memory.require(size, run.target.device, "The result", "Measure fewer wires, or pass fewer rows at a time.")

    def read(outcome: Outcome) -> list[Tensor]:
        return readout.read(outcome, run.gates.values, run.target)

    results = run.measure(read, readout.words, readout.states, readout.spare_copies)
    return [(result[0] if run.batch is None else result).to(run.home) for result in results]


def _through(
    framework: Interface,
    results_for: Callable[[Sequence[Any]], Sequence[Tensor]],
    values: Sequence[Any],
    readout: Readout,
    batch: int | None,
    dtype: torch.dtype,
) -> list[Any]:
    """Lets autograd or JAX follow the computation."""
    positions = [k for k, value in enumerate(values) if framework_of(value) is framework]
    constants = [None if framework_of(value) is framework else value for value in values]

    def function(*tensors: Tensor) -> Sequence[Tensor]:
        given = dict(zip(positions, tensors))
        return results_for([given.get(k, value) for k, value in enumerate(constants)])

    arrays = [values[k] for k in positions]
    if framework is Interface.AUTOGRAD:
        return import_module("qdp_plugins.pennylane.interfaces.autograd").call(function, arrays)
    rows, whole = () if batch is None else (batch,), np.dtype(f"c{dtype.itemsize}")
    shapes = [((*rows, *r.shape), whole if r.is_complex else np.finfo(whole).dtype) for r in readout.readers]
    return import_module("qdp_plugins.pennylane.interfaces.jax").call(function, arrays, shapes)


@torch.no_grad()
def _sampled(tape: QuantumScript, settings: Settings) -> Any:
    with AnnotatedQueue():
        gates = describe(tape.operations)
        sampler = _sampler(tape.measurements, gates.structure.wires, settings)
    run = _Run(gates, sampler.wires, settings.dtype or find_precision(tape.operations), settings)
    shots = list(tape.shots)
    size = 8 * sum(shots) * (4 + sampler.numbers_per_shot)  # of one row's draws
    memory.require(size, run.target.device, f"Drawing {sum(shots):,} shots", "Use fewer shots at a time.")
    spare_copies = 4 + size // (run.target.dtype.itemsize << len(run.wires))

    def read(outcome: Any) -> list[Tensor]:
        if run.kept is not None:
            shots[:] = _surviving(shots, run.kept, settings)
        return sampler.read(outcome.states, shots, run.target)

    export = (lambda tensor: tensor.to(run.home)) if find_framework(gates.values) is Interface.TORCH else to_host
    results = list(sampler.finish(run.measure(read, (), True, spare_copies), shots, run.batch is not None, export))
    count = len(tape.measurements)
    nested = [results[k] if count == 1 else tuple(results[k * count : (k + 1) * count]) for k in range(len(shots))]
    return tuple(nested) if tape.shots.has_partitioned_shots else nested[0]


@torch.no_grad()
def _by_shot(tape: QuantumScript, settings: Settings) -> tuple[Any, ...]:
    """Each shot's results, for a tape from `qml.dynamic_one_shot`. It lists the mid-circuit outcomes last."""
    with AnnotatedQueue():
        circuit = Trajectories(tape.operations)
        final = [measurement for measurement in tape.measurements if measurement.mv is None]
        sampler = _sampler(final, circuit.wires, settings)
    dtype = settings.dtype or find_precision(tape.operations)

    def evolve(gates: Description) -> Tensor:
        return _Run(gates, sampler.wires, dtype, settings).measure(lambda outcome: [outcome.states], (), True, 0)[0]

    total, step = tape.shots.total_shots, max(1, AMPLITUDES_AT_ONCE >> len(sampler.wires))
    results: list[Any] = []
    for start in range(0, total, step):
        states, outcomes = circuit.run(evolve, sampler.wires, min(step, total - start), settings.rng)
        drawn = sampler.read(states, [1], resolve_target(dtype=dtype, device=states.device))
        results += zip(*sampler.finish(drawn, [1], True, to_host), *outcomes.values())
    return tuple(results if len(tape.measurements) > 1 else [only for (only,) in results])


def _sampler(measurements: Sequence[Any], used: Wires, settings: Settings) -> Sampler:
    measured = tuple(measurement.wires.labels for measurement in measurements)
    return Sampler(measurements, *wire_order(used, measured, settings.wires), settings.rng)


def _surviving(shots: Sequence[int], kept: Tensor, settings: Settings) -> Sequence[int]:
    if settings.fill_shots:
        if has_nan(kept):
            raise RuntimeError("The postselected outcome has probability 0, so no shot can be filled.")
        return shots
    if len(kept) > 1:
        raise ValueError("Postselection leaves each row its own number of shots. Use postselect_mode='fill-shots'.")
    return settings.rng.binomial(shots, min(1.0, kept.nan_to_num().item())).tolist()
