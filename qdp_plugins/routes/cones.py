"""The route through light cones: runs their launches, and multiplies the parts of each measurement."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial, reduce
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from qdp_plugins.backends.axes import from_last
from qdp_plugins.backends.constants import constant
from qdp_plugins.backends.tensors import squares
from qdp_plugins.routes.chunks import in_chunks
from qdp_plugins.routes.launches import Launch
from qdp_plugins.routes.parts import Part, Parts
from qdp_plugins.routes.query import Answers
from qdp_plugins.runtime import memory
from qdp_plugins.runtime.circuit import Numbers
from qdp_plugins.runtime.target import Target


class Place(NamedTuple):
    """Where a part is measured."""

    launch: int
    member: int
    position: int  # among the launch's measurements of that field


class ConeRoute:
    def __init__(self, parts: Parts, launches: Sequence[Launch], places: Mapping[Part, Place]) -> None:
        self.query, self.scaled_by = parts.query._replace(layers=()), parts.scaled_by
        self.launches, self.places = launches, places
        self.marginals, self.reduced = parts.marginals, parts.reduced

        # The launches' expectations lie side by side in one table. Words with equally many parts are read together.
        counts = [len(launch.shape.measurements.words) for launch in launches]
        starts = np.cumsum([0, *(launch.members * count for launch, count in zip(launches, counts))])
        by_length: defaultdict[int, dict[int, list[int]]] = defaultdict(dict)
        for word, factors in enumerate(parts.words):
            found = map(places.__getitem__, factors)
            by_length[len(factors)][word] = [starts[k] + member * counts[k] + at for k, member, at in found]
        self.factors = [np.array(list(words.values()), np.int64).T for words in by_length.values()]
        self.order = np.argsort([word for words in by_length.values() for word in words])

        self.entries = int(starts[-1]) + sum(factors.size for factors in self.factors)
        self.entries += sum(1 << len(qubits) for qubits in self.query.marginals)
        self.entries += sum(1 << 2 * len(qubits) for qubits in self.query.reduced)

    def run(self, numbers: Numbers, target: Target) -> Answers:
        result_bytes = 2 * target.dtype.itemsize * self.entries
        what = f"The result for {numbers.rows:,} rows"
        memory.require(numbers.rows * result_bytes, target.device, what, "Pass fewer rows, or measure fewer qubits.")
        row_bytes = result_bytes + sum(launch.row_bytes(numbers) for launch in self.launches)
        return Answers.of(self.query, in_chunks(partial(self._run, target=target), numbers, row_bytes, target.device))

    def _run(self, numbers: Numbers, target: Target) -> list[Tensor]:
        answers = [launch.run(numbers, target) for launch in self.launches]
        one = torch.ones(numbers.rows, 1, dtype=target.dtype.to_real(), device=target.device)
        results = [self._expectations(answers, one)] if self.query.words else []
        marginals = [[tensor.unbind(1) for tensor in each.marginals] for each in answers]
        for qubits, parts in zip(self.query.marginals, self.marginals):
            results.append(self._joint(qubits, parts, marginals) if parts else one)
        reduced = [[tensor.unbind(1) for tensor in each.reduced] for each in answers]
        for qubits, parts in zip(self.query.reduced, self.reduced):
            results.append(self._joint(qubits, parts, reduced) if parts else one[:, None].to(target.dtype))
        if not self.scaled_by:
            return results
        norms = (squares(numbers.operands[k].to(target.device, target.dtype)).sum(1) for k in self.scaled_by)
        scale = reduce(torch.mul, norms)
        return [result * scale.view(-1, *[1] * (result.ndim - 1)) for result in results]

    def _expectations(self, answers: Sequence[Answers], one: Tensor) -> Tensor:
        device = one.device
        table = torch.cat([one[:, :0], *(a.expectations.flatten(1) for a in answers if a.expectations is not None)], 1)
        products = [
            product(table.T[constant(factors, None, device)]).T if len(factors) else one.expand(-1, factors.shape[1])
            for factors in self.factors
        ]
        return torch.cat(products, 1).index_select(1, constant(self.order, None, device))

    def _joint(
        self, qubits: Sequence[int], parts: Sequence[Part], found: Sequence[Sequence[Sequence[Tensor]]]
    ) -> Tensor:
        """A marginal or a reduced state, from those of its parts."""
        places = map(self.places.__getitem__, parts)
        joint = reduce(_kron, (found[launch][position][member] for launch, member, position in places))
        bits = [qubits.index(qubit) for part in parts for qubit in part.measurement]
        if bits == sorted(bits):
            return joint
        bits += [len(bits) + bit for bit in bits] if joint.ndim == 3 else []
        return from_last(joint.flatten(1)[:, None], tuple(bits)).view(joint.shape)


def product(factors: Tensor) -> Tensor:
    """Along the first axis. By halves, since the gradient of `prod` divides by factors that may be 0."""
    while len(factors) > 1:
        low, high, *odd = factors.split(len(factors) // 2)
        factors = torch.cat([low * high, *odd]) if odd else low * high
    return factors[0]


def _kron(low: Tensor, high: Tensor) -> Tensor:
    """Of each row's vectors, or of its matrices."""
    if low.ndim == 2:
        return (high[:, :, None] * low[:, None]).flatten(1)
    return (high[:, :, None, :, None] * low[:, None, :, None]).flatten(3).flatten(1, 2)
