"""Measurements without shots."""

import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import pennylane as qml
from pennylane import measurements as mp
from pennylane.exceptions import DeviceError
from pennylane.tape import QuantumScript
from pennylane.typing import Result

from qdp_plugins.bridges.frameworks import Array
from qdp_plugins.caches import plan_cache
from qdp_plugins.pennylane.jobs import Context, Job, precision, unstacked
from qdp_plugins.pennylane.translation.matrices import is_followed
from qdp_plugins.pennylane.translation.observables import Tree, build_observable, scan_observable
from qdp_plugins.pennylane.translation.scan import Scan, outcome_table
from qdp_plugins.pennylane.translation.steps import Builder, Step, Wires, wires_of
from qdp_plugins.pennylane.wires import NO_WIRE, listed_wires, program_wires
from qdp_plugins.program import Program
from qdp_plugins.program import measurements as core

KINDS: dict[type, type] = {
    mp.ExpectationMP: core.Expectations,
    mp.VarianceMP: core.Variance,
    mp.ProbabilityMP: core.Probabilities,
    mp.StateMP: core.State,
    mp.DensityMatrixMP: core.ReducedState,
    mp.PurityMP: core.Purity,
    mp.VnEntropyMP: core.Entropy,
    mp.MutualInfoMP: core.MutualInformation,
}


class Request(NamedTuple):
    """The structure of one measurement."""

    kind: type  # of the core's
    wires: Wires
    observable: Tree | None = None
    basis: tuple[Step, ...] = ()
    options: tuple[tuple[str, Hashable], ...] = ()  # its other fields


def exact_job(tape: QuantumScript, context: Context) -> Job:
    scan = Scan(tape.operations)
    count = len(scan.values)
    requests = tuple([_request(measurement, scan, tape, context) for measurement in tape.measurements])
    program = find_program(tuple(scan.steps), requests, context.wires)

    def finish(arrays: Sequence[Array]) -> Result:
        others, means = iter(arrays), iter(())
        if arrays and isinstance(program.measurements[-1], core.Expectations):
            means = iter(unstacked(arrays[-1], -1))
        results = [
            next(means) if request.kind is core.Expectations else _finished(measurement, request, next(others))
            for measurement, request in zip(tape.measurements, requests)
        ]
        return results[0] if len(results) == 1 else tuple(results)

    return Job(program, scan.values, count, precision(tape.operations, scan, count, context), finish)


def _request(measurement: mp.MeasurementProcess, scan: Scan, tape: QuantumScript, context: Context) -> Request:
    kind, obs = KINDS.get(type(measurement)), measurement.obs
    if obs is not None and kind in (core.Expectations, core.Variance):
        return Request(kind, obs.wires.labels, scan_observable(obs, scan))
    if not isinstance(measurement, mp.StateMeasurement):
        raise DeviceError(f"Measurement {measurement} not accepted for analytic simulation on qdp.gpu.")
    if measurement.mv is not None:
        return Request(core.Probabilities, (), options=(("bits", scan.bits_of(measurement.mv)[::-1]),))
    wires = (measurement.wires.labels if kind else ()) or listed_wires(tape, context.wires, measurement)
    gates = measurement.diagonalizing_gates() if obs is not None else []
    if any(isinstance(gate, qml.QubitUnitary) for gate in gates) and is_followed(*obs.data):
        raise DeviceError(f"qdp.gpu cannot differentiate the eigenbasis of {obs.name}. Detach it, or use qml.expval.")
    basis = tuple(scan.add(gates, []))
    if kind is None or kind is core.State:
        if scan.is_noisy and gates:
            raise DeviceError(f"Measurement {measurement} of a noisy circuit is not supported with qdp.gpu.")
        return Request(core.ReducedState if scan.is_noisy else core.State, wires or (NO_WIRE,), None, basis)
    if kind in (core.Entropy, core.MutualInformation):
        split = (("split", len(measurement.raw_wires[1])),) if kind is core.MutualInformation else ()
        return Request(kind, wires, options=(("unit", math.log(measurement.log_base or math.e)), *split))
    return Request(core.Probabilities if kind in (core.Expectations, core.Variance) else kind, wires, None, basis)


@plan_cache
def find_program(steps: tuple[Step, ...], requests: tuple[Request, ...], device: Wires | None) -> Program:
    """All the expectations make one measurement, which comes last."""
    builder = Builder(program_wires([*wires_of(steps), *(wire for each in requests for wire in each.wires)], device))
    operations, measurements, means = builder.operations(steps), [], []
    for kind, wires, observable, basis, options in requests:
        if observable is None:
            rotation = {"basis": builder.operations(basis)} if basis else {}
            measurements.append(kind(builder.qubits(wires)[::-1], **dict(options), **rotation))
        elif kind is core.Variance:
            measurements.append(core.Variance(build_observable(observable, builder)))
        else:
            means.append(build_observable(observable, builder))
    measurements += [core.Expectations(tuple(means))] if means else []
    return Program(len(builder.qubit), operations, tuple(measurements), builder.inputs.declared())


def _finished(measurement: mp.MeasurementProcess, request: Request, result: Array) -> Array:
    kind = KINDS.get(type(measurement))
    if request.wires == (NO_WIRE,):
        return result[..., :1]
    if kind is None:  # the user's own
        process = measurement.process_state if request.kind is core.State else measurement.process_density_matrix
        return process(result, qml.wires.Wires(request.wires))
    if request.kind is not core.Probabilities or kind is core.Probabilities:
        return result
    # A statistic of a value that is given for each outcome, such as a function of mid-circuit measurements.
    table = measurement.eigvals() if measurement.mv is None else 1.0 * outcome_table(measurement.mv)
    table = qml.math.cast_like(qml.math.convert_like(table, result), result)
    mean = qml.math.sum(result * table, axis=-1)
    return mean if kind is core.Expectations else qml.math.sum(result * table**2, axis=-1) - mean**2
