"""Tensors without their numbers, and the trees that contracting them two at a time makes."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from itertools import chain

from qdp_plugins.routes import costs

MOST_INDICES = 24  # of a tensor: 256 MiB for each row, and with the rows as many axes as a CUDA kernel takes

# Which of the two axes of rows a tensor has. Only a kernel matrix uses the second.
SHARED, ROWS, OTHER_ROWS, PAIRS = 0, 1, 2, 3


@dataclass(eq=False, slots=True)
class Node:
    """A [2, ..., 2, other rows or 1, rows or 1] tensor: given, or else the contraction of its two parts."""

    indices: tuple[int, ...]
    rows: int = SHARED
    parts: tuple["Node", ...] = ()
    depth: int = 0


def join(a: Node, b: Node, kept: Collection[int]) -> Node:
    """Sums over the indices that are not kept. The others come in the order in which a matrix product leaves them."""
    common = [index for index in a.indices if index in b.indices]
    own = (index for index in a.indices + b.indices if index not in common)
    indices = (*(index for index in common if index in kept), *own)
    return Node(indices, a.rows | b.rows, (a, b), 1 + max(a.depth, b.depth))


def work(node: Node, workload: costs.Workload) -> float:
    """The time that its own contraction takes, apart from the call."""
    a, b = node.parts
    entries = (a.rows == node.rows) << len(a.indices)  # a part without some of the rows stays in cache
    entries += ((b.rows == node.rows) << len(b.indices)) + (1 << len(node.indices))
    entry = costs.PAIR_ENTRY if node.rows == PAIRS else costs.ENTRY
    for_each_row = costs.PRODUCT * (1 << len({*a.indices, *b.indices})) + entry * entries
    return workload.arithmetic(for_each_row) * workload.rows ** (node.rows.bit_count() - 1)


def in_order(results: Iterable[Node], given: Collection[Node] = ()) -> list[Node]:
    """The contractions that lead to the results, each after its parts. The deeper goes first, so few wait."""
    ordered: dict[Node, None] = {}
    stack = [(node, False) for node in results]
    while stack:
        node, is_ready = stack.pop()
        if is_ready:
            ordered[node] = None
        elif node.parts and node not in ordered and node not in given:
            a, b = node.parts
            first, second = (a, b) if a.depth >= b.depth else (b, a)
            stack += [(node, True), (second, False), (first, False)]
    return list(ordered)


class Holders:
    """Counts the tensors that hold each index while a network is contracted, and so knows when to sum over it."""

    def __init__(self, nodes: Iterable[Node], outer: Iterable[int] = ()) -> None:
        self.counts = Counter(chain(outer, *(node.indices for node in nodes)))

    def size_of_join(self, a: Node, b: Node) -> int:
        """In indices."""
        size = len(a.indices) + len(b.indices)
        for index in b.indices:
            if index in a.indices:
                size -= 2 if self.counts[index] == 2 else 1
        return size

    def join(self, a: Node, b: Node) -> Node:
        common = [index for index in b.indices if index in a.indices]
        for index in common:
            self.counts[index] -= 1
        return join(a, b, [index for index in common if self.counts[index] > 1])
