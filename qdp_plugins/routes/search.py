"""The cheapest way to run some cones. No search may take much longer than the run that it could shorten."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Literal, NamedTuple

from qdp_plugins.passes.actions import Action
from qdp_plugins.routes import costs
from qdp_plugins.routes.contraction import has_thick_patch, plan_contraction
from qdp_plugins.routes.contraction.nodes import MOST_INDICES
from qdp_plugins.routes.grouping import Batch, Group, batched, joined, merged
from qdp_plugins.routes.parts import Parts
from qdp_plugins.routes.query import Simulator

Forced = Literal["states", "cones", "contraction"]


class Room(NamedTuple):
    """What one row may take."""

    qubits: int  # of a state
    nbytes: int


class Search(NamedTuple):
    parts: Parts
    workload: costs.Workload
    simulator: Simulator
    room: Room
    forced: Forced | None

    def on_states(self, groups: Sequence[Group], launch: float = 0) -> list[Group]:
        return merged(groups, self.parts.light_cones.depth, self.workload, launch, self.room.qubits)

    def cheapest(self, groups: Sequence[Group]) -> list[Batch] | None:
        """None if nothing can hold them."""
        depth, on_states = self.parts.light_cones.depth, self.on_states(groups)
        budget = costs.LONGEST * self.workload.rows
        widest = max((group.cone for group in groups), key=lambda cone: cone.width)
        is_wide = widest.width > self.room.qubits
        if is_wide and has_thick_patch(self.parts.light_cones.inside(widest), self.workload, MOST_INDICES):
            return None
        if self.forced:
            return self._apart(on_states, budget)
        estimate = sum(self.workload.state(cone.width, depth * cone.width) for cone, _ in on_states)
        if together := len(on_states) > 1 and self._in_one_network(groups, estimate):
            budget = together.cost
            if together.cost < min(estimate, costs.HOPEFUL * together.gates):
                return [together]
        options = [[together] if together else None, apart := self._apart(on_states, budget)]
        if apart and len(apart) > 2 and 2 * costs.LAUNCH * len(apart) > total_cost(apart):  # mostly launches
            options.append(self._apart(self.on_states(groups, costs.LAUNCH), budget))
        return min(filter(None, options), key=total_cost, default=None)

    def _in_one_network(self, groups: Sequence[Group], on_states: float) -> Batch | None:
        """Cones that overlap have most of their contraction in common."""
        whole = joined(groups)
        widest = max(group.cone.width for group in groups)
        if widest <= self.room.qubits and on_states < costs.SEARCH * self.parts.light_cones.depth * whole.cone.width:
            return None
        (batch,) = batched([whole], self.parts, self.workload, self.simulator)
        batch.cost = on_states
        return batch if self._contracts(batch, widest) else None

    def _apart(self, groups: Sequence[Group], budget: float) -> list[Batch] | None:
        """Each shape on states or by contraction. A trial of the widest shows whether the rest are in reach."""
        widest = max(groups, key=lambda group: group.cone.width)
        if widest.cone.width > self.room.qubits:
            (trial,) = batched([widest], self.parts, self.workload, self.simulator)
            share = widest.cone.width / sum(cone.width for cone, _ in groups if cone.width > self.room.qubits)
            if not self._contracts(trial, trial.width) or trial.cost > share * budget:
                return None
            if len(groups) == 1:
                return [trial]
        batches = batched(groups, self.parts, self.workload, self.simulator)
        is_held = (self._contracts(batch, batch.width) or batch.width <= self.room.qubits for batch in batches)
        return batches if all(is_held) else None

    def _contracts(self, batch: Batch, state_width: int) -> bool:
        """Switches the batch to contraction, if that beats states of this width."""
        launch, bits = batch.launch, state_width * self.workload.bits_per_qubit
        must = state_width > self.room.qubits or self.forced == "contraction"
        if not must and (self.forced or not worth_contracting(launch.actions, batch.width, batch.cost, bits)):
            return False
        limit = MOST_INDICES if must else min(bits, MOST_INDICES)
        route = plan_contraction(launch.shape.measurements, launch.actions, batch.workload, limit, self.room.nbytes)
        if route is None:
            return False
        cost = costs.LAUNCH + route.cost(batch.workload)
        if cost > (costs.LONGEST * self.workload.rows if must else batch.cost):
            return False
        launch.route, batch.cost = route, cost
        return True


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


def total_cost(batches: Sequence[Batch]) -> float:
    return sum(batch.cost for batch in batches)
