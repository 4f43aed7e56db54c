"""Takes a program through the passes once, and chooses how it will run."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from qdp_plugins import routes
from qdp_plugins.bridges.libraries import library_of
from qdp_plugins.caches import plan_cache
from qdp_plugins.passes.deferral import Deferred, deferred
from qdp_plugins.passes.frames import without_frames
from qdp_plugins.passes.idle import without_idle_qubits
from qdp_plugins.passes.lowering import Lowered, Lowering, Noise
from qdp_plugins.planning.planner import Plan, make_plan
from qdp_plugins.program import Program
from qdp_plugins.program.measurements import Expectations, PauliSum, Probabilities, State
from qdp_plugins.program.operations import Channel, Constant, Dynamic, Postselect
from qdp_plugins.program.traversal import walk
from qdp_plugins.routes.choice import NARROW_BITS
from qdp_plugins.runtime.circuit import Numbers, Outcome
from qdp_plugins.runtime.target import Target
from qdp_plugins.simulation.channels import with_extras
from qdp_plugins.simulation.density import DensityRoute
from qdp_plugins.simulation.observables import Observed
from qdp_plugins.simulation.packing import Layout, Packed
from qdp_plugins.simulation.pure import Measured, PureFound, PureRun
from qdp_plugins.simulation.queried import QueriedRun, queries
from qdp_plugins.simulation.readout import Basis, Found, Readout

WIDEST_RECYCLED = 13  # past a density matrix this wide, a thin pure state has the better chance
_NO_NUMBERS = Numbers(1)

Finish = Callable[[Tensor], Tensor]  # from a result to what is kept of it


class ResultShape(NamedTuple):
    shape: tuple[int, ...]  # of one row
    is_complex: bool


class Static(NamedTuple):
    """A program with no idle qubit and nothing dynamic left in it."""

    deferred: Deferred
    is_noisy: bool
    postselects: bool

    @property
    def bits(self) -> int:
        """Of an index into its state or its density matrix."""
        return self.deferred.program.num_qubits << self.is_noisy


@plan_cache
def made_static(program: Program) -> Static:
    program = without_idle_qubits(program)
    kinds = set(map(type, walk(program.operations)))
    reads_bits = any(isinstance(wanted, Probabilities) and wanted.bits for wanted in program.measurements)
    if not reads_bits and not any(issubclass(kind, Dynamic) for kind in kinds):
        return Static(Deferred(program, {}), Channel in kinds, Postselect in kinds)
    pure, mixed = (_static(deferred(program, recycle)) for recycle in (False, True))
    is_narrower = mixed.bits + 2 < pure.bits and mixed.deferred.program.num_qubits <= WIDEST_RECYCLED
    return mixed if pure.is_noisy or is_narrower else pure


def _static(result: Deferred) -> Static:
    kinds = set(map(type, walk(result.program.operations)))
    return Static(result, Channel in kinds, Postselect in kinds)


class Simulation:
    """A program, ready for values of one layout. Any number of rows will run; about `rows` will run fastest."""

    def __init__(self, layout: Layout, rows: int, device: torch.device) -> None:
        self.layout, static = layout, made_static(layout.program)
        (program, self.outcomes), self.postselects = static.deferred, static.postselects
        n, measurements = program.num_qubits, program.measurements
        states = [wanted for wanted in measurements if isinstance(wanted, State)]
        if states and (static.is_noisy or any(len(wanted.qubits) < n for wanted in states)):
            raise ValueError(
                "These qubits have no state vector of their own: there is noise, a mid-circuit measurement or a reset, "
                "or the circuit uses other qubits too. Measure their density matrix."
            )

        self.lowering = lowering = Lowering(layout.slots, len(layout.operands))
        layers = lowering.lowered(without_frames(program.operations))
        bases = {m.basis: lowering.layers(m.basis) for m in measurements if isinstance(m, Probabilities | State)}

        self.way: PureRun | QueriedRun | None = None
        if static.is_noisy or not (states or static.postselects or static.bits <= NARROW_BITS):
            self.readout = Readout(measurements, n, whole_state=False)
            self.way = self._by_routes(static, layers, bases, rows, device)
        if self.way is None:
            self.readout = Readout(measurements, n, whole_state=True)
            self.way = PureRun(layers, bases, self.readout, len(layout.operands) + len(lowering.extras))  # type: ignore[arg-type]
        self.shapes = [ResultShape(reader.shape, reader.is_complex) for reader in self.readout.readers]
        for k, outcomes in self.outcomes.items():
            self.shapes[k] = ResultShape((1 << len(outcomes.records),), False)
        self.largest = max((math.prod(each.shape) << each.is_complex for each in self.shapes), default=0)  # in reals
        self.angle_plan = plan = self._angle_plan()
        table = plan and Expectations(tuple([PauliSum((word,)) for word in plan.words]))
        self.is_table = measurements == (table,)  # whether that plan's expectations are the one result as they stand
        self._coefficient_places = lru_cache(self._find_places)

    def _angle_plan(self) -> Plan | None:
        """The one plan of the whole run, if it reads only plain angles and `read` can do the rest."""
        way = self.way
        if not isinstance(way, PureRun) or way.first or any(way.bases) or self.lowering.extras or self.outcomes:
            return None
        return None if any(each.is_operand or each.encoding for each in self.layout.program.inputs) else way.plan

    def _by_routes(
        self,
        static: Static,
        layers: Sequence[Lowered],
        bases: Mapping[Basis, Sequence[Lowered]],
        rows: int,
        device: torch.device,
    ) -> QueriedRun | None:
        """None where one state vector is cheapest."""
        asked = queries(layers, bases, self.readout)
        if static.is_noisy:
            simulator = routes.Simulator(DensityRoute, bits_per_qubit=2)
            chosen = {
                basis: (None if static.postselects else routes.choose_route(query, rows, device, simulator))
                or DensityRoute(query)
                for basis, query in asked.items()
            }
            return QueriedRun(asked, chosen, static.postselects)
        found = {}
        for basis, query in asked.items():
            if (route := routes.choose_route(query, rows, device)) is None:
                return None  # one state then serves all the bases
            found[basis] = route
        return QueriedRun(asked, found, False) if found else None

    def run(self, packed: Packed, target: Target, finish: Finish | None = None, spare_states: int = 0) -> Measured:
        """The results have the rows first. `finish` sees each as soon as it is read, a chunk of rows at a time."""
        assert self.way is not None
        numbers, readers = with_extras(packed.numbers, self.lowering.extras, target.device), self.readout.readers
        observed = self._observed(packed.coefficients, numbers, target)

        def read(found: Found) -> list[Tensor]:
            results = (reader.read(found, observed) for reader in readers)
            return list(results if finish is None else map(finish, results))

        return self.way.run(numbers, target, read, spare_states)

    def read(self, outcome: Outcome, coefficients: Tensor | None, target: Target) -> list[Tensor]:
        """The results, from the outcome of the `angle_plan`."""
        found, observed = PureFound(outcome, {}, _NO_NUMBERS, target), self._observed(coefficients, _NO_NUMBERS, target)
        return [reader.read(found, observed) for reader in self.readout.readers]

    def _observed(self, packed: Tensor | None, numbers: Numbers, target: Target) -> Observed:
        library = library_of(numbers.shared)

        def coefficients(columns: Sequence[int]) -> Tensor:
            assert packed is not None
            whole, places = library.cast(packed, device=target.device), self._coefficient_places(tuple(columns))
            return whole if places is None else library.take(whole, places)

        return Observed(coefficients, numbers.operands, target, library)

    def _find_places(self, columns: tuple[int, ...]) -> np.ndarray | None:
        """Where these columns are among the packed coefficients. None if they are all of those, in order."""
        every = self.layout.coefficient_places
        places = [every[column] for column in columns]
        return None if places == list(range(max(every) + 1)) else np.array(places, np.int64)


_simulation = plan_cache(Simulation)


def find_simulation(layout: Layout, rows: int, device: torch.device) -> Simulation:
    """Narrow programs have one way to run, so for them new batch sizes plan nothing."""
    is_narrow = made_static(layout.program).bits <= NARROW_BITS
    return _simulation(layout, 1 if is_narrow else 4 ** (rows.bit_length() // 2), device)


@plan_cache
def whole_plan(layout: Layout) -> tuple[Plan, list[Constant | Noise]]:
    """The plan for a program's whole state, and the extra operands that it needs."""
    program, lowering = layout.program, Lowering(layout.slots, len(layout.operands))
    for operation in walk(program.operations):
        if isinstance(operation, Dynamic | Channel | Postselect):
            raise ValueError(f"An encoding must be unitary, but this one has a {type(operation).__name__}. Remove it.")
    return make_plan(program.num_qubits, lowering.layers(without_frames(program.operations))), list(lowering.extras)
