"""Kernels of circuits with more qubits than a state vector should have."""

from collections.abc import Sequence
from functools import reduce
from operator import or_

import torch

from qdp_plugins.caches import plan_cache
from qdp_plugins.layers import Permute, Phase, Word, qubits_of
from qdp_plugins.layers.gates import relabel, support
from qdp_plugins.planning.planner import Plan, make_plan
from qdp_plugins.routes import Query, Route, choose_overlaps, choose_route
from qdp_plugins.routes.contraction import Overlaps
from qdp_plugins.routes.states import StateRoute
from qdp_plugins.runtime.circuit import Circuit


def without_idle_qubits(circuits: Sequence[Circuit]) -> list[Circuit]:
    """A qubit that no circuit touches changes no kernel."""
    plans = _compact(*(circuit.plan for circuit in circuits))
    return [circuit._replace(plan=plan) for circuit, plan in zip(circuits, plans)]


@plan_cache
def is_product(plan: Plan) -> bool:
    """Looks for an entangler first, since fusing a wide circuit that has them takes long."""
    for layer in plan.layers:
        if isinstance(layer, Permute) and any(flip.control is not None for flip in layer.flips):
            return False
        if isinstance(layer, Phase) and any(term.mask.bit_count() > 1 for term in layer.terms):
            return False
    return plan.is_product


def bloch_route(plan: Plan, rows: int, device: torch.device) -> Route:
    """For <X> of each qubit, then <Y>, then <Z>."""
    return _bloch_route(plan, _rounded(rows), device)


def contracted_overlaps(bra: Plan, ket: Plan, rows: int, device: torch.device) -> Overlaps | None:
    """None if state vectors are cheaper, for a square matrix of this many rows."""
    return _contracted_overlaps(bra, ket, _rounded(rows), device)


def _rounded(rows: int) -> int:
    """Down to a power of 4, so that few choices are made for one circuit."""
    return 1 << (max(1, rows).bit_length() - 1 & ~1)


@plan_cache
def _compact(*plans: Plan) -> Sequence[Plan]:
    active = qubits_of(reduce(or_, (support(layer) for plan in plans for layer in plan.layers), 0)) or [0]
    if len(active) == plans[0].num_qubits:
        return plans
    if len(plans) == 2 and plans[0] is plans[1]:
        return [_compact(plans[0])[0]] * 2
    own = {qubit: k for k, qubit in enumerate(active)}
    return [make_plan(len(active), relabel(plan.layers, own.__getitem__)) for plan in plans]


@plan_cache
def _bloch_route(plan: Plan, rows: int, device: torch.device) -> Route:
    words = tuple(Word(x << k, z << k) for x, z in ((1, 0), (1, 1), (0, 1)) for k in range(plan.num_qubits))
    query = Query(plan.num_qubits, plan.layers, words)
    return choose_route(query, rows, device) or StateRoute(query)


@plan_cache
def _contracted_overlaps(bra: Plan, ket: Plan, rows: int, device: torch.device) -> Overlaps | None:
    return choose_overlaps(ket.num_qubits, bra.layers, ket.layers, rows, device)
