"""Which route is the cheapest, and the refusal when there is none."""

from collections.abc import Sequence

import torch

from qdp_plugins.layers import Layer
from qdp_plugins.passes.actions import to_actions, without_swaps
from qdp_plugins.routes import costs
from qdp_plugins.routes.contraction import Overlaps, plan_overlaps
from qdp_plugins.routes.contraction.nodes import MOST_INDICES
from qdp_plugins.routes.grouping import Batch, Group, as_route, first_groups
from qdp_plugins.routes.parts import Parts
from qdp_plugins.routes.query import Query, Route, Simulator
from qdp_plugins.routes.search import Forced, Room, Search, total_cost, worth_contracting
from qdp_plugins.routes.states import STATE_VECTORS
from qdp_plugins.runtime import memory
from qdp_plugins.runtime.target import default_device

NARROW_BITS = 8  # a state this small is never cut up, however many rows there are
GAIN = 2  # how much cheaper than one state a route must seem, since the costs are rough
STATE_BYTES = 16  # for each amplitude, at the least: a state in single precision, and one to write to

forced: Forced | None = None  # for tests: the route to take, whatever it costs


def choose_route(
    query: Query, rows: int = 16, device: torch.device | None = None, simulator: Simulator = STATE_VECTORS
) -> Route | None:
    """The cheapest exact route for about this many rows, or None if that is one state. Any route runs any rows.

    Raises:
        TooLargeError: if no route can hold the circuit.
    """
    n, bits = query.num_qubits, query.num_qubits * simulator.bits_per_qubit
    if forced == "states" or (bits <= NARROW_BITS and not forced):
        return None
    device = device or default_device()
    workload = costs.Workload(max(1, rows), device.type == "cuda", simulator.bits_per_qubit)
    if workload.state(n, 1) < costs.CUT and not forced:
        return None
    _require_results(query, device)
    parts = Parts(query)
    search = Search(parts, workload, simulator, _room(bits, simulator.bits_per_qubit, device), forced)
    light_cones, groups = parts.light_cones, first_groups(parts)

    may_be_whole = n <= search.room.qubits and not forced
    whole = costs.LAUNCH + workload.state(n, len(light_cones.actions) + costs.WORD_GATES * len(query.operators))
    is_all_in_a_cone = any(group.cone.width == n for group in groups)
    if may_be_whole and is_all_in_a_cone and not worth_contracting(light_cones.actions, n, whole, bits):
        return None
    batches: list[Batch] = []
    # Cones with a gate that is not unitary carry its change of norm, which must not reach the other parts.
    for changes_norm in (False, True):
        if some := [group for group in groups if light_cones.changes_norm(group.cone) == changes_norm]:
            if (found := search.cheapest(some)) is None:
                raise _refusal(search, some)
            batches += found
    return None if may_be_whole and GAIN * total_cost(batches) > whole else as_route(parts, batches)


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
    kets, places = without_swaps(ket)
    bras, bra_places = (kets, places) if bra is ket else without_swaps(bra)
    if bra_places != places:  # else the swaps cancel in every overlap
        bras, kets = to_actions(bra), to_actions(ket)
    room = _room(num_qubits, 1, device)
    if forced or num_qubits > room.qubits:
        overlaps = plan_overlaps(num_qubits, bras, kets, workload)
        if overlaps is None or overlaps.cost(workload._replace(rows=1)) > costs.LONGEST:
            raise _too_large(
                f"An overlap's light cone has all {num_qubits} qubits, where at most {room.qubits} fit in memory",
                "Use fewer layers or sparser entanglement, or the projected kernel, whose observables are local",
            )
        return overlaps
    on_states = workload.state(num_qubits, len(bras) + len(kets) + costs.OVERLAP_GATES * rows)
    if not worth_contracting(kets, num_qubits, on_states, num_qubits):
        return None
    overlaps = plan_overlaps(num_qubits, bras, kets, workload, min(num_qubits, MOST_INDICES))
    return overlaps if overlaps and GAIN * overlaps.cost(workload) < on_states else None


def _room(bits: int, bits_per_qubit: int, device: torch.device) -> Room:
    """For a circuit whose state would have an index of this many bits. Small ones do not ask the system."""
    nbytes = max(memory.SMALL, STATE_BYTES << min(bits, memory.MAX_QUBITS))
    if not memory.fits(nbytes, device):
        nbytes = memory.available(device)
    return Room(((nbytes // STATE_BYTES).bit_length() - 1) // bits_per_qubit, nbytes)


def _require_results(query: Query, device: torch.device) -> None:
    bits = max([0, *map(len, query.marginals), *(2 * len(qubits) for qubits in query.reduced)])
    if bits > memory.MAX_QUBITS or not memory.fits(torch.float32.itemsize << bits, device):
        raise memory.TooLargeError(
            f"A joint distribution or reduced state of this circuit has 2^{bits} entries, which need at least "
            f"2^{bits - 28} GiB. Measure fewer qubits together, or use local observables."
        )


def _refusal(search: Search, groups: Sequence[Group]) -> memory.TooLargeError:
    cone = max((group.cone for group in groups), key=lambda cone: cone.width)
    measured = search.parts.light_cones.measured_in(cone).bit_count()
    remedy = "Use fewer layers or sparser entanglement"
    if measured > 2:
        remedy = f"It is that of a measurement of {measured} qubits at once: use local observables, or fewer layers"
    noise = " under noise" if search.workload.bits_per_qubit > 1 else ""
    found = f"The widest light cone has {cone.width} of the {search.parts.query.num_qubits} qubits"
    return _too_large(f"{found}, where at most {search.room.qubits} fit in memory{noise}", remedy)


def _too_large(reason: str, remedy: str) -> memory.TooLargeError:
    return memory.TooLargeError(
        f"This circuit is too large to simulate exactly. {reason}, and it is too entangled to contract. {remedy}. "
        "Otherwise use an approximate simulator, such as one of matrix product states."
    )
