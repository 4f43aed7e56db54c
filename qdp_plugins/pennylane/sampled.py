"""Measurements with shots, drawn where the states are. Those that fit one basis share their draws."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import reduce
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import pennylane as qml
import torch
from pennylane import measurements as mp
from pennylane.exceptions import DeviceError
from pennylane.operation import Operator
from pennylane.tape import QuantumScript
from pennylane.typing import Result
from torch import Tensor

from qdp_plugins.bridges.frameworks import Array, find_framework, to_host
from qdp_plugins.pennylane.exact import Request, find_program
from qdp_plugins.pennylane.jobs import Context, Job, precision
from qdp_plugins.pennylane.shadows import SHADOWS, shadow
from qdp_plugins.pennylane.shots import Shots, frequencies, from_bits, from_values
from qdp_plugins.pennylane.translation.factors import Factor, on_host, products_of
from qdp_plugins.pennylane.translation.scan import Scan, outcome_table
from qdp_plugins.pennylane.translation.steps import Wires
from qdp_plugins.pennylane.wires import listed_wires
from qdp_plugins.program.measurements import Probabilities
from qdp_plugins.runtime.arrays import as_tensor
from qdp_plugins.simulation.settings import home_of

STATISTICS = (mp.ExpectationMP, mp.VarianceMP, mp.ProbabilityMP)
BUILT_IN = (*STATISTICS, mp.SampleMP, mp.CountsMP)
# In a circuit of more than WIDE wires, statistics share draws of only a few, so that their light cones stay narrow.
WIDE, SHARED_WHEN_WIDE = 24, 8


@dataclass
class Draw:
    """One list of shots. The first of its wires is the highest bit of an outcome."""

    letters: dict[Hashable, Hashable] = field(default_factory=dict)  # the basis of each wire
    gates: list[Operator] = field(default_factory=list)
    bits: dict[int, None] = field(default_factory=dict)


class Term(NamedTuple):
    draw: int
    factors: Sequence[Factor]


def sampled_job(tape: QuantumScript, context: Context) -> Job:
    scan = Scan(tape.operations)
    count, sampler = len(scan.values), Sampler(tape, scan, context)
    requests = tuple(
        Request(
            Probabilities, tuple(draw.letters), None, tuple(scan.add(draw.gates, [])), (("bits", tuple(draw.bits)),)
        )
        for draw in sampler.draws
    )
    program = find_program(tuple(scan.steps), requests, context.wires)
    dtype, home = precision(tape.operations, scan, count, context), home_of(scan.values)
    export = (lambda tensor: tensor.to(home)) if find_framework(scan.values) == "torch" else to_host

    def finish(arrays: Sequence[Tensor]) -> Result:
        nested = [sampler.results(arrays, part, dtype.to_real(), export) for part in _parts(tape)]
        nested = [results[0] if len(results) == 1 else results for results in nested]
        return tuple(nested) if tape.shots.has_partitioned_shots else nested[0]

    return Job(program, scan.values, count, dtype, finish, tape.shots.total_shots)


def _parts(tape: QuantumScript) -> Iterator[slice]:
    edges = [0, *accumulate(tape.shots)]
    return map(slice, edges, edges[1:])


class Sampler:
    def __init__(self, tape: QuantumScript, scan: Scan, context: Context) -> None:
        self.tape, self.scan, self.context = tape, scan, context
        self.draws: list[Draw] = []
        self._is_wide = len({wire for step in scan.steps for wire in step[1]}) > WIDE
        self.terms = [[self._join(m, factors) for factors in self._products(m)] for m in tape.measurements]

    def _wires(self, measurement: mp.MeasurementProcess) -> Wires:
        own = measurement.wires.labels if type(measurement) in BUILT_IN else ()
        return own or listed_wires(self.tape, self.context.wires, measurement)

    def _products(self, measurement: mp.MeasurementProcess) -> Iterator[Sequence[Factor]]:
        if isinstance(measurement, SHADOWS):
            return
        if not isinstance(measurement, mp.SampleMeasurement):
            raise DeviceError(f"Measurement {measurement} not accepted with finite shots on qdp.gpu.")
        if measurement.mv is not None:
            yield []
        elif measurement.obs is None or (type(measurement) is mp.ProbabilityMP and not measurement.wires):
            eigenvalues = measurement.eigvals() if measurement.obs is None else None
            yield [Factor(self._wires(measurement), None if eigenvalues is None else on_host(eigenvalues))]
        elif type(measurement) in BUILT_IN:
            yield from products_of(measurement.obs, split=type(measurement) is mp.ExpectationMP)
        else:
            rest = tuple(wire for wire in self._wires(measurement) if wire not in measurement.wires)
            yield [*next(products_of(measurement.obs, split=False)), Factor(rest)]

    def _join(self, measurement: mp.MeasurementProcess, factors: Sequence[Factor]) -> Term:
        """The first draw whose basis agrees with the factors, extended to their wires."""
        wanted = {wire: factor.basis for factor in factors for wire in factor.wires}
        is_capped = self._is_wide and type(measurement) in STATISTICS

        def fits(draw: Draw) -> bool:
            agrees = all(draw.letters.get(wire, own) == own for wire, own in wanted.items())
            return agrees and not (is_capped and len(draw.letters | wanted) > SHARED_WHEN_WIDE)

        places = range(max(0, len(self.draws) - 4) if is_capped else 0, len(self.draws))
        place = next((k for k in places if fits(self.draws[k])), len(self.draws))
        self.draws += [Draw()] * (place == len(self.draws))
        draw = self.draws[place]
        draw.gates += [gate for factor in factors for gate in factor.gates if factor.wires[0] not in draw.letters]
        draw.letters |= wanted
        draw.bits |= dict.fromkeys(() if measurement.mv is None else self.scan.bits_of(measurement.mv))
        return Term(place, factors)

    def results(
        self, arrays: Sequence[Tensor], part: slice, dtype: torch.dtype, export: Callable[[Tensor], Array]
    ) -> tuple[Result, ...]:
        """For one entry of the shot vector."""
        kept = arrays[-1][..., part] if len(arrays) % 2 else None
        if kept is not None and kept.ndim == 2:  # each row has its own number of shots
            rows = [self.results([array[k] for array in arrays], part, dtype, export) for k in range(len(kept))]
            return tuple(map(_stacked, zip(*rows)))
        drawn = []
        for draw, outcomes, bits in zip(self.draws, arrays[::2], arrays[1::2]):
            outcomes, bits = outcomes[..., part], bits[..., part, :]
            outcomes, bits = (outcomes, bits) if kept is None else (outcomes[kept], bits[kept])
            drawn.append(Shots(tuple(draw.letters), outcomes, dict(zip(draw.bits, bits.unbind(-1)))))
        results = []
        for measurement, terms in zip(self.tape.measurements, self.terms):
            if isinstance(measurement, SHADOWS):
                result = as_tensor(shadow(measurement, self.tape, self.scan, part.stop - part.start, self.context))
            else:
                first, *rest = (self._result(measurement, factors, drawn[k], dtype) for k, factors in terms)
                result = sum(rest, first)
            results.append(export(result) if isinstance(result, Tensor) else result)
        return tuple(results)

    def _result(
        self, measurement: mp.MeasurementProcess, factors: Sequence[Factor], shots: Shots, dtype: torch.dtype
    ) -> Result:
        kind, outcome = type(measurement), measurement.mv
        lists_all = kind is mp.CountsMP and measurement.all_outcomes
        if kind not in BUILT_IN:
            wires = self._wires(measurement)
            return measurement.process_samples(shots.table(wires).cpu().numpy(), qml.wires.Wires(wires))
        if outcome is not None:
            bits = torch.stack([shots.bits[k] for k in self.scan.bits_of(outcome)], -1).long()
            if kind is mp.ProbabilityMP or isinstance(outcome, list):
                return from_bits(measurement, bits, dtype)
            values = as_tensor(outcome.processing_fn(*bits.movedim(-1, 0).cpu().numpy())).to(bits.device)
            return from_values(measurement, values, outcome_table(outcome) if lists_all else np.empty(0), dtype)
        if kind is mp.ProbabilityMP:
            wires = self._wires(measurement)
            return frequencies(shots.on(wires), len(wires), dtype)
        if factors[0].eigenvalues is None:
            return from_bits(measurement, shots.table(factors[0].wires), dtype)
        tables: list[Array] = [factor.eigenvalues for factor in factors] if lists_all else [np.empty(0)]
        return from_values(measurement, shots.eigenvalues(factors), reduce(np.kron, tables), dtype)


def _stacked(rows: Sequence[Result]) -> Result:
    if isinstance(rows[0], dict):
        return list(rows)
    if len({row.shape for row in rows}) > 1:
        raise ValueError("Postselection leaves each row its own number of shots. Use postselect_mode='fill-shots'.")
    return qml.math.stack(rows)
