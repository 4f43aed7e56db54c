"""Rewrites a circuit that the CPU's kernels would run in several calls, since each of those would enter Python."""

from dataclasses import replace

from qdp_plugins.bridges.frameworks import Array
from qdp_plugins.bridges.jax.runs import execute
from qdp_plugins.caches import plan_cache
from qdp_plugins.layers import Fourier, Layer, Load
from qdp_plugins.layers.gates import fourier_layers
from qdp_plugins.planning.planner import Plan, make_plan
from qdp_plugins.runtime.circuit import Circuit
from qdp_plugins.runtime.target import Target

WIDEST = 14  # qubits. Beyond, a callback costs little beside the work, and a library's FFT gains more.


def fused(circuit: Circuit, target: Target) -> Circuit:
    """With one Load in place of several, and Fourier transforms as gates. Wide matrices stay as they are."""
    plan, operands = circuit.plan, circuit.operands
    if plan.is_fused or target.backend_name != "numba" or plan.num_qubits > WIDEST:
        return circuit
    if len(plan.loads) > 1:
        state, *others = (_loaded(load, circuit, target) for load in plan.loads)
        for other in others:  # the first is on the lowest bits
            state = (other[:, :, None] * state[:, None, :]).reshape(max(len(other), len(state)), -1)
        operands = (*operands, state)
    return circuit._replace(plan=_rewritten(plan, len(circuit.operands)), operands=operands)


def _loaded(load: Load, circuit: Circuit, target: Target) -> Array:
    """[rows or 1, 2^k]: the state of the Load's own qubits."""
    data, count = circuit.operands[load.operand], len(load.qubits)
    plan = make_plan(count, [replace(load, qubits=tuple(range(count)), operand=0)])
    return execute(Circuit(plan, len(data), None, circuit.shared, (data,)), target, spare_copies=0).states


@plan_cache
def _rewritten(plan: Plan, product: int) -> Plan:
    """`product` numbers the operand that holds the product of the loaded states, if there are several."""
    layers: list[Layer] = list(plan.loads)
    if len(layers) > 1:
        layers = [Load(tuple(qubit for load in plan.loads for qubit in load.qubits), product, "as-is")]
    for layer in plan.layers:
        layers += fourier_layers(layer) if isinstance(layer, Fourier) else [] if isinstance(layer, Load) else [layer]
    return make_plan(plan.num_qubits, layers, plan.words, plan.states)
