"""In which order to contract a network: a sweep along the qubits for chains and rings, or opt_einsum's for trees."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import groupby, islice
from typing import Any

from opt_einsum.paths import ssa_greedy_optimize

from qdp_plugins.passes.actions import Action
from qdp_plugins.routes import costs
from qdp_plugins.routes.contraction.nodes import PAIRS, Holders, Node, in_order, join, work

NEIGHBOURS_TRIED = 3  # on each index, when small tensors are absorbed
PATCH_QUBITS, PATCH_ACTIONS = 48, 5000  # of the first part of a large circuit to be tried alone


def absorbed(nodes: Sequence[Node], outer: Iterable[int]) -> list[Node]:
    """The same network after the contractions that make no tensor larger. The outer indices stay."""
    holders = Holders(nodes, outer)
    remaining: dict[Node, None] = {}
    on: defaultdict[int, dict[Node, None]] = defaultdict(dict)  # the remaining nodes on each index, oldest first

    def partner(node: Node) -> Node | None:
        for index in node.indices:
            for other in islice(reversed(on[index]), NEIGHBOURS_TRIED):
                if holders.size_of_join(other, node) <= max(len(other.indices), len(node.indices)):
                    return other
        return None

    for node in nodes:
        while (other := partner(node)) is not None:
            for index in other.indices:
                del on[index][other]
            del remaining[other]
            node = holders.join(other, node)
        remaining[node] = None
        for index in node.indices:
            on[index][node] = None
    return list(remaining)


def best_tree(
    nodes: Sequence[Node], qubits: Mapping[int, int], line: Sequence[int], limit: int, workload: costs.Workload
) -> Node | None:
    """The quickest way found to contract a closed network with no tensor of more than `limit` indices.

    `qubits` gives the qubit of each index that has one, and `line` is an order of the qubits to try beside their own.
    """
    searches: list[Callable[[], Node | None]] = [partial(_swept, nodes, qubits, sorted(line), limit, workload)]
    if list(line) != sorted(line):
        searches.append(partial(_swept, nodes, qubits, line, limit, workload))
    searches.append(partial(_greedy, nodes, limit))
    best, least = None, float("inf")
    for search in searches:
        if (tree := search()) is not None and (cost := sum(work(n, workload) for n in in_order([tree]))) < least:
            best, least = tree, cost
        if least < costs.SEARCH * len(nodes):  # another search would take longer than it could save
            break
    return best


def along_couplings(actions: Iterable[Action]) -> list[int]:
    """The qubits, breadth first from one with few neighbours. That lays out a chain however it is numbered."""
    neighbours: defaultdict[int, set[int]] = defaultdict(set)
    for qubits in {action.qubits for action in actions}:
        for first, second in zip(qubits, qubits[1:] + qubits[-1:]):
            neighbours[first].add(second)
            neighbours[second].add(first)
    line: list[int] = []
    seen: set[int] = set()
    for start in sorted(neighbours, key=lambda qubit: (len(neighbours[qubit] - {qubit}), qubit)):
        reached = [] if start in seen else [start]
        seen.add(start)
        for qubit in reached:
            reached += sorted(neighbours[qubit] - seen)
            seen |= neighbours[qubit]
        line += reached
    return line


def patches(actions: Sequence[Action]) -> Iterator[list[Action]]:
    """Growing parts of a large circuit. If one is too thick then so is the whole, which is far slower to find out."""
    qubits, count = PATCH_QUBITS, PATCH_ACTIONS
    line = along_couplings(actions) if len(actions) > count else []
    while len(actions) > count:
        near = set(line[:qubits])
        yield list(islice((action for action in actions if action.qubits and near.issuperset(action.qubits)), count))
        qubits, count = 3 * qubits, 6 * count


def _swept(
    nodes: Sequence[Node], qubits: Mapping[int, int], line: Sequence[int], limit: int, workload: costs.Workload
) -> Node | None:
    """One boundary tensor takes in the others, qubit by qubit. Small ones join each other first where that pays."""
    positions = {qubit: position for position, qubit in enumerate(line)}

    def column(node: Node) -> int:
        return max((positions[qubits[index]] for index in node.indices if index in qubits), default=-1)

    holders = Holders(nodes)
    boundary: Node | None = None
    for _, members in groupby(sorted(nodes, key=column), key=column):
        waiting = list(members)
        boundary = boundary or waiting.pop(0)
        while waiting:
            node = min(waiting, key=partial(holders.size_of_join, boundary))
            waiting.remove(node)
            boundary = holders.join(boundary, node)
            if len(boundary.indices) > limit:
                return None
            boundary = _regrouped(boundary, workload)
    return boundary


def _regrouped(node: Node, workload: costs.Workload) -> Node:
    """(a b) c as a (b c), if that is quicker. The small contraction will share its call with those of other qubits."""
    inner, c = node.parts
    if not inner.parts:
        return node
    a, b = inner.parts
    small = join(b, c, {*a.indices, *node.indices})
    other = join(a, small, node.indices)
    saved = 0 if small.rows == PAIRS else costs.JOIN - costs.STACKED_JOIN
    change = work(small, workload) + work(other, workload) - work(inner, workload) - work(node, workload)
    return other if len(small.indices) <= max(len(inner.indices), 6) and change < saved else node


def _greedy(nodes: Sequence[Node], limit: int) -> Node | None:
    if _has_dense_core(nodes, limit):  # the search is slowest on just these
        return None
    holders, trees = Holders(nodes), list(nodes)
    indices: list[Any] = [frozenset(node.indices) for node in nodes]
    sizes: dict[Any, int] = dict.fromkeys(holders.counts, 2)
    for first, second in ssa_greedy_optimize(indices, frozenset(), sizes):
        trees.append(holders.join(trees[first], trees[second]))
        if len(trees[-1].indices) > limit:
            return None
    return trees[-1]


def _has_dense_core(nodes: Sequence[Node], limit: int) -> bool:
    """Whether each of some indices shares tensors with more than `limit` of the others. Then no order can succeed."""
    neighbours: defaultdict[int, set[int]] = defaultdict(set)
    for node in nodes:
        for index in node.indices:
            neighbours[index].update(node.indices)
    loose = [index for index, near in neighbours.items() if len(near) <= limit + 1]
    for index in loose:
        for other in neighbours.pop(index) - {index}:
            neighbours[other].remove(index)
            if len(neighbours[other]) == limit + 1:
                loose.append(other)
    return bool(neighbours)
