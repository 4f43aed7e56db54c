"""Measurements with shots, drawn where the states are. Those that fit one basis share their draws."""

import math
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

from qdp_plugins.backends.constants import constant
from qdp_plugins.bridges.frameworks import Array, find_framework, to_host
from qdp_plugins.pennylane.exact import Request, find_program
from qdp_plugins.pennylane.jobs import Context, Job, precision
from qdp_plugins.pennylane.shadows import SHADOWS, shadow
from qdp_plugins.pennylane.translation.factors import Factor, on_host, products_of
from qdp_plugins.pennylane.translation.scan import Scan, outcome_table
from qdp_plugins.pennylane.translation.steps import Wires
from qdp_plugins.pennylane.wires import listed_wires
from qdp_plugins.program.measurements import Probabilities
from qdp_plugins.runtime import memory
from qdp_plugins.runtime.arrays import as_tensor
from qdp_plugins.runtime.target import CPU
from qdp_plugins.simulation.settings import home_of

STATISTICS = (mp.ExpectationMP, mp.VarianceMP, mp.ProbabilityMP)
BUILT_IN = (*STATISTICS, mp.SampleMP, mp.CountsMP)
WIDE, SHARED_WHEN_WIDE = (
    24,
    8,
)  # in a circuit of more wires, statistics share draws of only so many, to keep cones narrow


@dataclass
class Draw:
    """One list of shots. The first of its wires is the highest bit of an outcome."""

    letters: dict[Hashable, Hashable] = field(default_factory=dict)  # the basis of each wire
    gates: list[Operator] = field(default_factory=list)
    bits: dict[int, None] = field(default_factory=dict)


class Term(NamedTuple):
    draw: int
    factors: Sequence[Factor]


class Shots(NamedTuple):
    """What was drawn for a Draw."""

    wires: Wires
    outcomes: Tensor  # [rows, shots], or without the rows
    bits: dict[int, Tensor]  # likewise

    def index(self, wires: Wires) -> Tensor:
        """The outcomes on these wires, the first of them as the highest bit."""
        return self.outcomes if wires == self.wires else _spelled(self.table(wires))

    def table(self, wires: Wires) -> Tensor:
        """[rows, shots, wires] bits."""
        shifts = np.array([len(self.wires) - 1 - self.wires.index(wire) for wire in wires], np.int64)
        return (self.outcomes[..., None] >> constant(shifts, None, self.outcomes.device)).bitwise_and_(1)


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
        return own or listed_wires(self.tape, self.context.wires)

    def _products(self, measurement: mp.MeasurementProcess) -> Iterator[Sequence[Factor]]:
        if isinstance(measurement, SHADOWS):
            return
        if not isinstance(measurement, mp.SampleMeasurement):
            raise DeviceError(f"Measurement {measurement} not accepted with finite shots on qdp.gpu.")
        if measurement.mv is not None:
            yield []
        elif measurement.obs is None:
            eigenvalues = measurement.eigvals()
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
        wires = self._wires(measurement) if outcome is None and not (kind in STATISTICS[:2] and measurement.obs) else ()
        if kind not in BUILT_IN:
            return measurement.process_samples(shots.table(wires).cpu().numpy(), qml.wires.Wires(wires))
        bits = None if outcome is None else torch.stack([shots.bits[k] for k in self.scan.bits_of(outcome)], -1).long()
        if kind is mp.ProbabilityMP or isinstance(outcome, list) or (factors and factors[0].eigenvalues is None):
            if kind is mp.SampleMP:
                return _typed(shots.table(wires) if bits is None else bits, measurement, dtype)
            if kind is mp.CountsMP:
                return _bit_counts(shots.table(wires) if bits is None else bits, measurement.all_outcomes)
            index, width = (shots.index(wires), len(wires)) if bits is None else (_spelled(bits), bits.shape[-1])
            size = 16 * math.prod(index.shape[:-1]) << width
            memory.require(size, index.device, f"The probabilities of {width} bits", "Use qml.counts.")
            tally = index.new_zeros(*index.shape[:-1], 1 << width).scatter_add_(-1, index, torch.ones_like(index))
            return tally.to(dtype) / index.shape[-1]
        if bits is None:
            tables = [constant(factor.eigenvalues, None, shots.outcomes.device) for factor in factors]
            values = reduce(torch.mul, [table.take(shots.index(each.wires)) for table, each in zip(tables, factors)])
        else:
            values = as_tensor(outcome.processing_fn(*bits.movedim(-1, 0).cpu().numpy())).to(bits.device)
        if kind is mp.SampleMP:
            return _typed(values, measurement, dtype)
        if kind is mp.CountsMP:
            possible = np.empty(0)
            if measurement.all_outcomes:
                possible = reduce(np.kron, [f.eigenvalues for f in factors]) if factors else outcome_table(outcome)
            return _counts(values.cpu().numpy() * 1.0, (possible * 1.0).tolist())
        mean = values.double().mean(-1, keepdim=True)
        return (mean[..., 0] if kind is mp.ExpectationMP else (values * 1.0 - mean).square().mean(-1)).to(dtype)


def _spelled(bits: Tensor) -> Tensor:
    return (bits << constant(np.arange(bits.shape[-1])[::-1].copy(), None, bits.device)).sum(-1)


def _typed(values: Tensor, measurement: mp.SampleMP, dtype: torch.dtype) -> Tensor:
    default = dtype if values.is_floating_point() else values.dtype
    return values.to(default if measurement._dtype is None else as_tensor(np.empty(0, measurement._dtype)).dtype)


def _counts(values: np.ndarray, possible: Sequence[Hashable]) -> Result:
    if values.ndim == 2:
        return [_counts(row, possible) for row in values]
    return dict.fromkeys(possible, 0) | dict(zip(*(part.tolist() for part in np.unique(values, return_counts=True))))


def _bit_counts(bits: Tensor, all_outcomes: bool) -> Result:
    width = bits.shape[-1]
    memory.require(all_outcomes * 200 << width, CPU, f"Listing all outcomes of {width} bits", "Drop all_outcomes.")
    words = (bits.to(torch.int32) + ord("0")).contiguous().cpu().numpy().view(f"U{width}")[..., 0]
    return _counts(words, [f"{index:0{width}b}" for index in range(1 << width)] if all_outcomes else ())


def _stacked(rows: Sequence[Result]) -> Result:
    if isinstance(rows[0], dict):
        return list(rows)
    if len({row.shape for row in rows}) > 1:
        raise ValueError("Postselection leaves each row its own number of shots. Use postselect_mode='fill-shots'.")
    return qml.math.stack(rows)
