"""A Phase layer as factors to multiply the state by."""

import math
from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise

import torch
from torch import Tensor

from qdp_plugins.backends import Values
from qdp_plugins.backends.torch.angles import Angles
from qdp_plugins.backends.torch.parities import WHOLE_QUBITS, Parities
from qdp_plugins.layers import Term, qubits_of
from qdp_plugins.layers.bits import pick_bits
from qdp_plugins.planning.fused import Stage


def with_even_global_phase(stages: Sequence[Stage]) -> Sequence[Stage]:
    """One stage holds the global phase. Shared out among the repeats of that stage, it leaves their factors equal."""
    others = [tuple(term for term in stage.terms if term.mask) for stage in stages]
    hosts = [k for k, stage in enumerate(stages) if len(stage.terms) > len(others[k])]
    if len(hosts) != 1 or not (repeated := others[hosts[0]]):
        return stages
    count = others.count(repeated)
    terms = (*repeated, *(Term(0, angle * (1 / count)) for mask, angle in stages[hosts[0]].terms if not mask))
    return [stage._replace(terms=terms) if own == repeated else stage for stage, own in zip(stages, others)]


class Phase:
    """The index splits into thirds. A term on at most two qubits misses one of them, so three tables of 2^(2n/3)
    sines and cosines usually stand in for one of 2^n."""

    def __init__(self, terms: Sequence[Term], num_qubits: int, device: torch.device) -> None:
        self.num_qubits, self.device = num_qubits, device
        edges = [num_qubits * k // 3 for k in (3, 2, 1, 0)]
        thirds = [(1 << top) - (1 << bottom) for top, bottom in pairwise(edges)]
        if num_qubits <= WHOLE_QUBITS or any(all(term.mask & third for third in thirds) for term in terms):
            thirds = [0, (1 << num_qubits) - 1]
        self.shape = [1 << third.bit_count() for third in thirds]
        missed = [next(k for k, third in enumerate(thirds) if not term.mask & third) for term in terms]
        self.terms: list[Term] = []
        self.tables: list[tuple[slice, Parities, list[int]]] = []
        for k in sorted(set(missed)):
            some, qubits = [t for t, m in zip(terms, missed) if m == k], qubits_of(sum(thirds) - thirds[k])
            parities = Parities([pick_bits(term.mask, qubits) for term in some], len(qubits), device)
            shape = [1 if j == k else size for j, size in enumerate(self.shape)]
            self.tables.append((slice(len(self.terms), len(self.terms) + len(some)), parities, shape))
            self.terms += some
        self.turns = Angles([term.angle * (-0.25 / math.pi) for term in self.terms], device)

    def factors(self, values: Values, dtype: torch.dtype) -> list[Tensor]:
        """Angles are summed and reduced to one turn in float64, and only then narrowed."""
        coefficients, factors = self.turns.evaluate(values), []
        for some, parities, shape in self.tables:
            turns = parities.spread(coefficients[:, some])
            angles = (turns - turns.round()).to(dtype.to_real()).view(-1, *shape) * math.tau
            factors.append(torch.complex(angles.cos(), angles.sin()))
        return factors

    def apply(self, factors: Sequence[Tensor], state: Tensor) -> Tensor:
        result = state.reshape(-1, *self.shape) * factors[0]
        for factor in factors[1:]:
            result *= factor
        return result.flatten(1)

    @cached_property
    def _parities(self) -> Parities:
        return Parities([term.mask for term in self.terms], self.num_qubits, self.device)

    def deposit(self, ket: Tensor, bra: Tensor, values: Values, sums: Values) -> None:
        """`bra` is the conjugate of the cotangent."""
        flow = (ket * bra).imag
        flow = flow if self.turns.split else flow.sum(0, keepdim=True, dtype=torch.float64)
        self.turns.deposit(self._parities.collect(flow) * -math.tau, values, sums)
