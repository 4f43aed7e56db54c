"""Exact results, in the framework of the values and differentiable there."""

from collections.abc import Sequence
from importlib import import_module

import torch
from torch import Tensor
from torch.overrides import handle_torch_function, has_torch_function_unary

from qdp_plugins.bridges.frameworks import Array, to_host
from qdp_plugins.program import Program
from qdp_plugins.runtime.circuit import Circuit
from qdp_plugins.simulation.call import find_call
from qdp_plugins.simulation.channels import with_extras
from qdp_plugins.simulation.diagnosis import check_values
from qdp_plugins.simulation.followed import Followed
from qdp_plugins.simulation.nodes import simulate_as_node
from qdp_plugins.simulation.packing import detached_from_caller, find_layout
from qdp_plugins.simulation.preparation import whole_plan
from qdp_plugins.simulation.settings import Settings
from qdp_plugins.torch_modes import in_graph, uncompiled, untraced

_DEFAULTS = Settings()


@uncompiled
def simulate(program: Program, values: Sequence[Array], settings: Settings = _DEFAULTS) -> list[Array]:
    """One result for each measurement, with the rows first if any value is a batch.

    A torch function mode sees it as one function, and a graph as one node.

    Raises:
        ValueError: for a bad value, or work that cannot fit in memory.
    """
    if has_torch_function_unary(None):  # true only under a mode
        return handle_torch_function(simulate, (), program, values, settings)
    if in_graph():
        if any(isinstance(value, Tensor) for value in values):
            return simulate_as_node(program, values, settings)
        with untraced():  # the results are constants of the graph
            return simulate(program, values, settings)

    call = find_call(program, values, settings)
    framework = call.signature.framework
    if framework == "numpy":
        return [to_host(result) for result in call.results(values)]
    if call.signature.has_numpy_arrays:
        values = detached_from_caller(values)
    if framework == "torch":
        return call.results(values)
    if framework == "jax":
        return import_module("qdp_plugins.simulation.traced").simulate_traced(call, values)
    followed = Followed(call, values)
    return import_module("qdp_plugins.bridges.autograd").call(followed, followed.arrays(values))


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
