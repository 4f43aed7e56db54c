"""Exact results, in the framework of the values and differentiable there."""

from collections.abc import Sequence
from importlib import import_module

import numpy as np
import torch
from torch import Tensor

from qdp_plugins.bridges.frameworks import Array, find_framework, framework_of, to_host
from qdp_plugins.program import Program
from qdp_plugins.runtime import memory
from qdp_plugins.runtime.arrays import has_nan
from qdp_plugins.runtime.circuit import Circuit
from qdp_plugins.runtime.target import Target
from qdp_plugins.simulation.channels import with_extras
from qdp_plugins.simulation.diagnosis import check_results, check_values
from qdp_plugins.simulation.outcomes import spread_probabilities
from qdp_plugins.simulation.packing import detached_from_caller, find_layout
from qdp_plugins.simulation.preparation import Simulation, find_simulation, whole_plan
from qdp_plugins.simulation.settings import Settings, home_of

_DEFAULTS = Settings()


def simulate(program: Program, values: Sequence[Array], settings: Settings = _DEFAULTS) -> list[Array]:
    """One result for each measurement, with the rows first if any value is a batch.

    Raises:
        ValueError: for a bad value, or work that cannot fit in memory.
    """
    framework, layout = find_framework(values), find_layout(program, values)
    batch, home = layout.count_rows(values), home_of(values)
    target = settings.target(settings.precision(program, values), home)
    simulation = find_simulation(layout, batch or 1, target.device)
    shapes = simulation.shapes
    size = (batch or 1) * simulation.largest * target.dtype.to_real().itemsize
    memory.require(size, target.device, "The result", "Measure fewer qubits, or pass fewer rows at a time.")

    def results_for(values: Sequence[Array]) -> list[Tensor]:
        results = _run(simulation, values, 1 if batch is None else batch, target, settings)
        return [(result[0] if batch is None else result).to(home) for result in results]

    if framework == "numpy":
        return [to_host(result) for result in results_for(values)]
    values = detached_from_caller(values)
    if framework == "torch":
        return results_for(values)

    followed = [k for k, value in enumerate(values) if framework_of(value) == framework]
    constants = [None if framework_of(value) == framework else value for value in values]  # JAX keeps the function

    def function(*tensors: Tensor) -> Sequence[Tensor]:
        given = dict(zip(followed, tensors))
        return results_for([given.get(k, value) for k, value in enumerate(constants)])

    bridge, arrays = import_module(f"qdp_plugins.bridges.{framework}"), [values[k] for k in followed]
    if framework == "autograd":
        return bridge.call(function, arrays)
    rows, whole = () if batch is None else (batch,), np.dtype(f"c{target.dtype.itemsize}")
    like = [((*rows, *each.shape), whole if each.is_complex else np.finfo(whole).dtype) for each in shapes]
    return bridge.call(function, arrays, like)


def _run(
    simulation: Simulation, values: Sequence[Array], rows: int, target: Target, settings: Settings
) -> list[Tensor]:
    layout = simulation.layout
    packed = layout.pack(values, rows, target.device)
    may_overflow = settings.validate and check_values(layout, values, packed, settings.name_row)
    results = list(simulation.run(packed, target).results)
    for k, outcomes in simulation.outcomes.items():
        results[k] = spread_probabilities(results[k], outcomes, packed.numbers.operands)
    is_suspect = settings.validate and (may_overflow or simulation.readout.may_be_complex)
    if is_suspect and not simulation.postselects and any(map(has_nan, results)):
        check_results(results, settings.name_row)
    return results


def as_circuit(
    program: Program, values: Sequence[Array], rows: int, device: torch.device, settings: Settings = _DEFAULTS
) -> Circuit:
    """For callers that run the states themselves: all the program's qubits as they are, and none of its measurements.

    The values are NumPy's or torch's.
    """
    layout = find_layout(program, values)
    plan, extras = whole_plan(layout)
    packed = layout.pack(detached_from_caller(values), rows, device)
    if settings.validate:
        check_values(layout, values, packed, settings.name_row)
    return Circuit(plan, *with_extras(packed.numbers, extras, device))
