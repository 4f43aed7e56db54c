"""Which cones share a state, and which share a launch."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from qdp_plugins.passes.cones import Cone
from qdp_plugins.routes import costs
from qdp_plugins.routes.cones import ConeRoute, Place
from qdp_plugins.routes.launches import Filling, Launch, Shape, cut_out
from qdp_plugins.routes.parts import Part, Parts, as_query
from qdp_plugins.routes.query import Simulator


class Group(NamedTuple):
    """Parts that are measured on one state, or in one network."""

    cone: Cone
    parts: list[Part]


def first_groups(parts: Parts) -> list[Group]:
    """Cones that start from the same qubits, and reach the same, are nearly alike however they are run."""
    alike: defaultdict[tuple[int, int, bool], list[Group]] = defaultdict(list)
    cones = parts.light_cones
    for cone, some in parts.in_cone.items():
        alike[cones.measured_in(cone), cone.qubits, cones.changes_norm(cone)].append(Group(cone, some))
    return [joined(groups) for groups in alike.values()]


def joined(groups: Iterable[Group]) -> Group:
    cone, parts = Cone(0, 0), []
    for group in groups:
        cone |= group.cone
        parts += group.parts
    return Group(cone, parts)


def merged(groups: Iterable[Group], depth: float, workload: costs.Workload, launch: float, widest: int) -> list[Group]:
    """Along the qubits, each cone joins the last if one state is cheaper than two, of which one costs a `launch`."""

    def cost(cone: Cone) -> float:
        return workload.state(cone.width, depth * cone.width)

    runs: list[list[Group]] = []
    last = Cone(0, 0)
    for group in sorted(groups, key=lambda group: _span(group.cone.qubits)):
        both = last | group.cone
        if runs and both.width <= widest and cost(both) <= cost(last) + cost(group.cone) + launch:
            runs[-1].append(group)
            last = both
        else:
            runs.append([group])
            last = group.cone
    return [joined(run) for run in runs]


def _span(mask: int) -> tuple[int, int]:
    return (mask & -mask).bit_length(), mask.bit_length()


class Batch:
    """The groups of one shape, with their launch and what it costs. It runs on states until it is given a route."""

    def __init__(
        self, shape: Shape, members: dict[Filling, list[Group]], workload: costs.Workload, simulator: Simulator
    ) -> None:
        self.members = members  # groups that have even their numbers in common are run once
        self.launch = Launch(shape, list(members), simulator.prepare)
        self.workload = workload._replace(rows=workload.rows * len(members))
        self.width, self.gates = shape.measurements.num_qubits, len(shape.actions)
        readings = len(shape.measurements.operators)
        self.cost = costs.LAUNCH + self.workload.state(self.width, self.gates + costs.WORD_GATES * readings)


def batched(groups: Iterable[Group], parts: Parts, workload: costs.Workload, simulator: Simulator) -> list[Batch]:
    by_shape: defaultdict[Shape, dict[Filling, list[Group]]] = defaultdict(dict)
    for group in groups:
        shape, filling = cut_out(group.cone.qubits, parts.light_cones.inside(group.cone), as_query(group.parts))
        by_shape[shape].setdefault(filling, []).append(group)
    return [Batch(shape, members, workload, simulator) for shape, members in by_shape.items()]


def as_route(parts: Parts, batches: Sequence[Batch]) -> ConeRoute:
    places: dict[Part, Place] = {}
    for launch, batch in enumerate(batches):
        for member, groups in enumerate(batch.members.values()):
            for group in groups:
                seen: Counter[str] = Counter()
                for part in group.parts:
                    places[part] = Place(launch, member, seen[part.field])
                    seen[part.field] += 1
    return ConeRoute(parts, [batch.launch for batch in batches], places)
