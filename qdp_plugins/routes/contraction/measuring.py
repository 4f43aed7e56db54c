"""Measurements from the network of <state|state>.

Each measured qubit has a probe between the bra and the ket: an identity, which a measurement replaces with a Pauli
matrix or with open indices. The network is contracted once. A measurement then repeats only the contractions from its
probes up to where they meet, and closes that with all the rest of the network: the environment. So one observable on
each of n qubits costs about three contractions, and not n.
"""

import heapq
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from qdp_plugins.layers import Dense, Layer, Word, qubits_of
from qdp_plugins.passes.actions import Action
from qdp_plugins.passes.doubling import doubled
from qdp_plugins.routes.chunks import in_chunks
from qdp_plugins.routes.contraction.evaluation import Evaluation
from qdp_plugins.routes.contraction.kets import PAULIS, Ket, fixed_tensor, layer_tensor
from qdp_plugins.routes.contraction.nodes import ROWS, Node, in_order, join
from qdp_plugins.routes.contraction.orders import along_couplings, best_tree, patches
from qdp_plugins.routes.costs import Workload
from qdp_plugins.routes.query import Answers, Query
from qdp_plugins.runtime.circuit import Numbers
from qdp_plugins.runtime.target import Target
from qdp_plugins.runtime.transforms import is_traced

# By name, with the bra's index before the ket's. On a qubit measured only in the Z basis the two are one index.
PROBES = {
    "one": np.ones(()),
    **{f"diagonal {name}": np.diag(PAULIS[name]) for name in "IZ"},
    "diagonal outcome": np.eye(2),
    **PAULIS,
    "outcome": np.einsum("ob,ok->obk", np.eye(2), np.eye(2)),
    "entry": np.einsum("rk,cb->rcbk", np.eye(2), np.eye(2)),
}


class _Probe(NamedTuple):
    name: str
    open_indices: tuple[int, ...] = ()


class ContractionRoute:
    def __init__(self, query: Query, sandwich: "_Sandwich", evaluation: Evaluation) -> None:
        self.query, self.evaluation = query, evaluation
        self.ket, self.channels, self.probes = sandwich.ket, sandwich.channels, list(sandwich.names.values())
        parts = self.ket.evaluation, evaluation
        self._entries = {kept: sum(part.entries(ROWS, kept) for part in parts) for kept in (False, True)}

    def cost(self, workload: Workload) -> float:
        return self.ket.evaluation.cost(workload) + self.evaluation.cost(workload)

    def row_bytes(self, traced: bool) -> int:
        return torch.complex128.itemsize * self._entries[traced]

    def run(self, numbers: Numbers, target: Target) -> Answers:
        row_bytes = self.row_bytes(is_traced(*numbers.tensors))
        largest = torch.complex128.itemsize << self.evaluation.most_indices
        run = partial(self._run, target=target)
        return Answers.of(self.query, in_chunks(run, numbers, row_bytes, target.device, largest))

    def _run(self, numbers: Numbers, target: Target) -> list[Tensor]:
        sites = self.ket.evaluate(numbers, target)
        probes = {name: fixed_tensor(PROBES[name], target.device) for name in set(self.probes)}
        sites += [site.conj() for site in sites]
        sites += [layer_tensor(channel, node, numbers, target) for node, channel in self.channels.items()]
        results = self.evaluation.run([*sites, *map(probes.__getitem__, self.probes)])

        def rows_first(tensor: Tensor, *shape: int) -> Tensor:
            return tensor.reshape(*shape, tensor.shape[-1]).movedim(-1, 0).expand(numbers.rows, *shape)

        query, real, words = self.query, target.dtype.to_real(), len(self.query.words)
        answers = [rows_first(torch.stack(results[:words]), words).real.to(real)] if words else []
        for qubits, result in zip(query.marginals, results[words:]):
            chances = rows_first(result, 1 << len(qubits)).real
            answers.append((chances - chances.detach().clamp(max=0)).to(real))  # rounding may have left one below 0
        for qubits, result in zip(query.reduced, results[words + len(query.marginals) :]):
            answers.append(rows_first(result, 1 << len(qubits), 1 << len(qubits)).to(target.dtype))
        return answers


def plan_contraction(
    query: Query, actions: Sequence[Action], workload: Workload, limit: int, row_bytes: int
) -> ContractionRoute | None:
    """For the query's measurements after these actions.

    None if a tensor would have more than `limit` indices, or one row would take more than `row_bytes`.
    """
    sizes = [*map(len, query.marginals), *(2 * len(qubits) for qubits in query.reduced)]
    if max(sizes, default=0) > limit or not all(Ket.can_hold(action, limit) for action in actions):
        return None
    # The environments keep about one of the largest tensors for each measured qubit.
    measured = max(1, (query.measured.x | query.measured.z).bit_count())
    for_patches = min(limit, (row_bytes // torch.complex128.itemsize // measured).bit_length())
    if has_thick_patch(actions, workload, for_patches):
        return None
    sandwich = _Sandwich(query, actions)
    if (root := sandwich.close(limit, workload)) is None:
        return None
    results = _Readings(sandwich, root).of(query)
    evaluation = Evaluation([*sandwich.sites, *sandwich.names], results)
    route = ContractionRoute(query, sandwich, evaluation)
    return route if evaluation.most_indices <= limit and route.row_bytes(traced=False) <= row_bytes else None


def has_thick_patch(actions: Sequence[Action], workload: Workload, limit: int) -> bool:
    """A quick sign that a large circuit cannot be contracted."""
    held = ([action for action in patch if Ket.can_hold(action, limit)] for patch in patches(actions))
    return any(_Sandwich(Query(0, ()), patch).close(limit, workload) is None for patch in held if patch)


class _Sandwich:
    """The ket, the bra, the channels and the probes. Where the bra's index is not the ket's own, i, it is ~i."""

    def __init__(self, query: Query, actions: Sequence[Action]) -> None:
        measured = query.measured
        self.line = list(dict.fromkeys([*along_couplings(actions), *qubits_of(measured.x | measured.z)]))
        self.ket = Ket(self.line, actions)
        ends = self.ket.ends
        common = {index for qubit, index in ends.items() if not measured.x >> qubit & 1}
        common -= self.ket.at_gaps  # a channel's tensor has an axis for each side
        bra = [Node(tuple(i if i in common else ~i for i in site.indices), site.rows) for site in self.ket.sites]
        self.channels: dict[Node, Layer] = {}
        for channel, *groups in self.ket.gaps:
            indices = tuple(index for group in groups for index in (*(~i for i in group), *group))
            (matrix,), _ = doubled(0, [channel])  # only its numbers of targets and controls are read
            assert isinstance(matrix, Dense)
            self.channels[Node(indices, ROWS)] = replace(matrix, operand=channel.operand)
        self.sites = [*self.ket.sites, *bra, *self.channels]
        self.names: dict[Node, str] = {}  # of the probes, and of what replaces them
        self.probes: dict[int, Node] = {}
        for qubit in (q for q, end in ends.items() if end not in common or measured.z >> q & 1):
            end = ends[qubit]
            self.probes[qubit] = self.leaf("diagonal I", (end,)) if end in common else self.leaf("I", (~end, end))

    def leaf(self, name: str, indices: tuple[int, ...]) -> Node:
        self.names[node := Node(indices)] = name
        return node

    def close(self, limit: int, workload: Workload) -> Node | None:
        qubits = self.ket.qubits | {~index: qubit for index, qubit in self.ket.qubits.items()}
        return best_tree([*self.sites, *self.probes.values()], qubits, self.line, limit, workload)


class _Readings:
    """Grows a contracted sandwich's tree by the contractions that measurements need. Like ones are made once."""

    def __init__(self, sandwich: _Sandwich, root: Node) -> None:
        self.sandwich, self.root = sandwich, root
        self.joins = in_order([root])
        self.parents = {part: position for position, node in enumerate(self.joins) for part in node.parts}
        self.environments = {root: sandwich.leaf("one", ())}
        self.replacements: dict[tuple[int, _Probe], Node] = {}
        self.variants: dict[tuple[Node, ...], Node] = {}
        self.first_open = 1 + max((index for site in sandwich.sites for index in site.indices), default=0)

    def of(self, query: Query) -> list[Node]:
        results = [
            self._read({q: _Probe(_letter(word, q)) for q in qubits_of(word.x | word.z)}) for word in query.words
        ]
        for qubits in query.marginals:
            results.append(self._read({q: _Probe("outcome", (self.first_open + 2 * q,)) for q in qubits}))
        for qubits in query.reduced:
            rows = {qubit: self.first_open + 2 * qubit for qubit in qubits}
            results.append(self._read({qubit: _Probe("entry", (row, row + 1)) for qubit, row in rows.items()}))
        return results

    def _read(self, probes: Mapping[int, _Probe]) -> Node:
        """Its indices are the probes' open ones: the first of each from the last qubit down, then the second."""
        changed = {self.sandwich.probes[qubit]: self._replacement(qubit, probe) for qubit, probe in probes.items()}
        above = sorted({self.parents[node] for node in changed})
        while len(changed) > 1:
            parent = self.joins[heapq.heappop(above)]
            parts = tuple(changed.pop(part, part) for part in parent.parts)
            if parts not in self.variants:
                self.variants[parts] = join(parts[0], parts[1], parent.indices)
            changed[parent] = self.variants[parts]
            if parent is not self.root and self.parents[parent] not in above:
                heapq.heappush(above, self.parents[parent])
        node, variant = changed.popitem() if changed else (self.root, self.root)
        result = join(self._environment(node), variant, ())
        by_position = zip(*(probe.open_indices for probe in reversed(list(probes.values()))))
        result.indices = tuple(index for indices in by_position for index in indices)
        return result

    def _replacement(self, qubit: int, probe: _Probe) -> Node:
        if (qubit, probe) not in self.replacements:
            indices = self.sandwich.probes[qubit].indices
            name = f"diagonal {probe.name}" if len(indices) == 1 else probe.name
            self.replacements[qubit, probe] = self.sandwich.leaf(name, probe.open_indices + indices)
        return self.replacements[qubit, probe]

    def _environment(self, node: Node) -> Node:
        """The contraction of everything but the node."""
        path = [node]
        while path[-1] not in self.environments:
            path.append(self.joins[self.parents[path[-1]]])
        for parent, child in zip(path[:0:-1], path[-2::-1]):
            sibling = parent.parts[parent.parts[0] is child]
            self.environments[child] = join(self.environments[parent], sibling, child.indices)
        return self.environments[node]


def _letter(word: Word, qubit: int) -> str:
    return "IXZY"[(word.x >> qubit & 1) + 2 * (word.z >> qubit & 1)]
