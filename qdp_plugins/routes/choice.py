"""Which route is the cheapest for a query. No search may take much longer than the run that it could shorten."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Literal

import torch

from qdp_plugins.layers import Layer
from qdp_plugins.passes.actions import Action, to_actions
from qdp_plugins.routes import costs
from qdp_plugins.routes.contraction import Overlaps, plan_overlaps
from qdp_plugins.routes.contraction.nodes import MOST_INDICES
from qdp_plugins.routes.grouping import WORD_GATES, Batch, Group, as_route, batched, joined, merged
from qdp_plugins.routes.parts import Parts
from qdp_plugins.routes.query import Query, Route, Simulator
from qdp_plugins.routes.states import STATE_VECTORS
from qdp_plugins.runtime import memory
from qdp_plugins.runtime.target import default_device

NARROW_BITS = 8  # a state this small is never cut up, however many rows there are
GAIN = 2  # how much cheaper than one state a route must seem, since the costs are rough
STATE_BYTES = 16  # for each amplitude, at the least: a state in single precision, and one to write to

forced: Literal["states", "cones", "contraction"] | None = None  # for tests and benchmarks


def choose_route(
    query: Query, rows: int = 16, device: torch.device | None = None, simulator: Simulator = STATE_VECTORS
) -> Route | None:
    """The cheapest exact route for about this many rows, or None if that is one state. Any route runs any rows.

    Raises:
        TooLargeError: if no route can hold the circuit.
    """
    if forced == "states" or (query.num_qubits * simulator.bits_per_qubit <= NARROW_BITS and not forced):
        return None
    device = device or default_device()
    workload = costs.Workload(max(1, rows), device.type == "cuda", simulator.bits_per_qubit)
    if workload.state(query.num_qubits, 1) < costs.CUT and not forced:
        return None
    parts = Parts(query)
    widest = widest_state(query.num_qubits, simulator.bits_per_qubit, device)
    search = _Search(parts, workload, simulator, widest)
    groups = [Group(cone, some) for cone, some in parts.in_cone.items()]
    _require_results(query)

    whole = workload.state(query.num_qubits, len(parts.light_cones.actions) + WORD_GATES * len(query.operators))
    # The cones that hold a gate that is not unitary carry its change of norm, which must not reach the other parts.
    scaled = [group for group in groups if parts.light_cones.changes_norm(group.cone)]
    batches = search.cheapest(scaled) + search.cheapest(
        [g for g in groups if not parts.light_cones.changes_norm(g.cone)]
    )
    if query.num_qubits <= widest and GAIN * _cost(batches) > costs.LAUNCH + whole and not forced:
        return None
    return as_route(parts, batches)


def choose_overlaps(
    num_qubits: int, bra: Sequence[Layer], ket: Sequence[Layer], rows: int, device: torch.device
) -> Overlaps | None:
    """A contraction for the overlaps of `rows` states with as many others, or None if state vectors are cheaper.

    Raises:
        TooLargeError: if neither can hold the circuits.
    """
    if forced in ("states", "cones") or (num_qubits <= NARROW_BITS and not forced):
        return None
    workload = costs.Workload(max(1, rows), device.type == "cuda")
    kets = to_actions(ket)
    bras = kets if bra is ket else to_actions(bra)
    widest = widest_state(num_qubits, 1, device)
    if forced or num_qubits > widest:
        if (overlaps := plan_overlaps(num_qubits, bras, kets, workload)) is None:
            raise _too_large(
                f"An overlap needs all {num_qubits} qubits at once, where at most {widest} fit in memory",
                "Use fewer layers or sparser entanglement, or the projected kernel, which needs only light cones",
            )
        return overlaps
    on_states = workload.state(num_qubits, len(bras) + len(kets) + costs.OVERLAP_GATES * rows)
    if not worth_contracting(kets, num_qubits, on_states, num_qubits):
        return None
    overlaps = plan_overlaps(num_qubits, bras, kets, workload, min(num_qubits, MOST_INDICES))
    return overlaps if overlaps and GAIN * overlaps.cost(workload) < on_states else None


def widest_state(num_qubits: int, bits_per_qubit: int, device: torch.device) -> int:
    """The most of these qubits that one row's state can have."""
    bits = num_qubits * bits_per_qubit
    if bits <= memory.MAX_QUBITS and memory.fits(STATE_BYTES << bits, device):
        return num_qubits
    room = STATE_BYTES << memory.MAX_QUBITS if device.type == "meta" else memory.available(device)
    return min(memory.MAX_QUBITS, (room // STATE_BYTES).bit_length() - 1) // bits_per_qubit


def worth_contracting(actions: Sequence[Action], width: int, cost: float, bits: int) -> bool:
    """Whether to look for a contraction, where states of `bits` bits on `width` qubits would cost this much."""
    if cost > costs.HOPEFUL * len(actions):
        return True
    if cost < costs.SEARCH * len(actions):
        return False
    # A sweep along the qubits holds about two indices for each gate that crosses a cut.
    changes = [0] * (width + 1)
    for action in actions:
        if len(action.qubits) > 1:
            changes[min(action.qubits)] += 1
            changes[max(action.qubits)] -= 1
    return 2 * max(accumulate(changes)) < bits


class _Search:
    def __init__(self, parts: Parts, workload: costs.Workload, simulator: Simulator, widest: int) -> None:
        self.parts, self.workload, self.simulator, self.widest = parts, workload, simulator, widest
        self.depth = parts.light_cones.depth

    def cheapest(self, groups: Sequence[Group]) -> list[Batch]:
        if not groups:
            return []
        if forced:
            return self._apart(merged(groups, self.depth, self.workload, 0, self.widest)) or self._refuse(groups)
        on_states = merged(groups, self.depth, self.workload, 0, self.widest)
        estimate = sum(self.workload.state(cone.width, self.depth * cone.width) for cone, _ in on_states)
        together = self._in_one_network(groups, estimate) if len(on_states) > 1 else None
        if together and _cost(together) < min(estimate, costs.HOPEFUL * sum(batch.gates for batch in together)):
            return together
        options = [together, apart := self._apart(on_states)]
        if apart and len(apart) > 2 and 2 * costs.LAUNCH * len(apart) > _cost(apart):  # mostly launches: try fewer
            options.append(self._apart(merged(groups, self.depth, self.workload, costs.LAUNCH, self.widest)))
        return min(filter(None, options), key=_cost, default=None) or self._refuse(groups)

    def _in_one_network(self, groups: Sequence[Group], on_states: float) -> list[Batch] | None:
        """Cones that overlap have most of their contraction in common."""
        whole = joined(groups)
        widest = max(group.cone.width for group in groups)
        if widest <= self.widest and on_states < costs.SEARCH * self.depth * whole.cone.width:
            return None
        (batch,) = batched([whole], self.parts, self.workload, self.simulator)
        batch.cost = on_states
        return [batch] if self._contracts(batch, widest) else None

    def _apart(self, groups: Sequence[Group]) -> list[Batch] | None:
        """Each shape on states or by contraction. The widest goes first, to fail soon if it must."""
        batches: list[Batch] = []
        widest = max(groups, key=lambda group: group.cone.width)
        is_alone = widest.cone.width > self.widest
        for some in ([widest], [group for group in groups if group is not widest]) if is_alone else (groups,):
            for batch in batched(some, self.parts, self.workload, self.simulator):
                if not self._contracts(batch, batch.width) and batch.width > self.widest:
                    return None
                batches.append(batch)
        return batches

    def _contracts(self, batch: Batch, state_width: int) -> bool:
        if state_width > self.widest or forced == "contraction":
            return batch.contract(MOST_INDICES, always=True)
        bits = state_width * self.workload.bits_per_qubit
        if forced or not worth_contracting(batch.launch.actions, batch.width, batch.cost, bits):
            return False
        return batch.contract(min(bits, MOST_INDICES), always=False)

    def _refuse(self, groups: Sequence[Group]) -> list[Batch]:
        cone = max((group.cone for group in groups), key=lambda cone: cone.width)
        measured = self.parts.light_cones.measured_in(cone).bit_count()
        remedy = "Use fewer layers or sparser entanglement"
        if measured > 2:
            remedy = f"It is that of a measurement of {measured} qubits at once: use local observables, or fewer layers"
        noise = " under noise" if self.workload.bits_per_qubit > 1 else ""
        found = f"The widest light cone has {cone.width} of the {self.parts.query.num_qubits} qubits"
        raise _too_large(f"{found}, where at most {self.widest} fit in memory{noise}", remedy)


def _too_large(reason: str, remedy: str) -> memory.TooLargeError:
    return memory.TooLargeError(
        f"This circuit is too large to simulate exactly. {reason}, and it is too entangled to contract. {remedy}. "
        "Otherwise use an approximate simulator, such as one of matrix product states."
    )


def _cost(batches: Sequence[Batch]) -> float:
    return sum(batch.cost for batch in batches)


def _require_results(query: Query) -> None:
    bits = max([0, *map(len, query.marginals), *(2 * len(qubits) for qubits in query.reduced)])
    if bits > memory.MAX_QUBITS:
        raise memory.TooLargeError(
            f"A joint distribution or reduced state of this circuit has 2^{bits} entries, and at most "
            f"2^{memory.MAX_QUBITS} can be held. Measure fewer qubits together, or use local observables."
        )
