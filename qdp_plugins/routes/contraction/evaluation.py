"""Computes trees of contractions in ordinary torch operations, which autograd differentiates to any order."""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache, reduce
from typing import NamedTuple

import torch
from torch import Tensor

from qdp_plugins.routes import costs
from qdp_plugins.routes.contraction.nodes import PAIRS, Node, in_order, work

STACKED_INDICES = 8  # contractions over at most this many share a call with their like
STACKED_ENTRIES = 1 << 13  # unless one has this many products for its rows, and the copy would cost more than a call
FEWEST_LANES, MANY_LANES = 16, 256  # rows that make elementwise arithmetic vectorise, and that pay for more calls
MOST_ELEMENTWISE = 12  # indices


class Pattern(NamedTuple):
    """A contraction, with its indices numbered from 0: the result's first, then those that are summed over."""

    a: tuple[int, ...]
    b: tuple[int, ...]
    kept: int
    summed: int


class _Call(NamedTuple):
    """Contractions of one pattern that do not depend on each other. Tensors go by their places in a list."""

    pattern: Pattern
    a: list[int]
    b: list[int]
    results: list[int]
    spent: list[int]  # needed by no later call


class Evaluation:
    """How to get from some tensors to others."""

    def __init__(self, given: Sequence[Node], results: Sequence[Node]) -> None:
        joins = in_order(results, set(given))
        self.nodes = [*given, *joins]
        self.joins = joins
        places = {node: place for place, node in enumerate(self.nodes)}
        self.results = [places[node] for node in results]
        self.calls = _calls(joins, places)
        needed = set(self.results)
        for call in reversed(self.calls):
            call.spent.extend({*call.a, *call.b} - needed)
            needed.update(call.spent)
        self.most_indices = max((len(node.indices) for node in self.nodes), default=0)

    def cost(self, workload: costs.Workload) -> float:
        calls = costs.JOIN * len(self.calls) + costs.STACKED_JOIN * len(self.joins)
        return calls + sum(work(node, workload) for node in self.joins)

    def entries(self, rows: int, all_kept: bool) -> int:
        """The most entries at a time in the results that have these axes of rows, for one row or pair of rows."""
        sizes = [(node.rows == rows) << len(node.indices) for node in self.nodes]
        live = peak = sum(sizes[: len(sizes) - len(self.joins)])
        for call in self.calls:
            live += sum(sizes[place] for place in call.results)
            copies = sum(sizes[place] for place in call.a + call.b)
            peak = max(peak, live + copies)
            live += copies if all_kept else -sum(sizes[place] for place in call.spent)
        return peak

    def run(self, given: Sequence[Tensor]) -> list[Tensor]:
        tensors = dict(enumerate(given))
        for pattern, a, b, results, spent in self.calls:
            lanes = max(tensors[a[0]].shape[-2:].numel(), tensors[b[0]].shape[-2:].numel())
            if len(results) > 2 and lanes << pattern.kept + pattern.summed <= STACKED_ENTRIES:
                stacks = (torch.stack([tensors[place] for place in side]) for side in (a, b))
                tensors.update(zip(results, contract(_stacked(pattern), *stacks).unbind()))
            else:
                for first, second, result in zip(a, b, results):
                    tensors[result] = contract(pattern, tensors[first], tensors[second])
            for place in spent:
                del tensors[place]
        return [tensors[place] for place in self.results]


def contract(pattern: Pattern, a: Tensor, b: Tensor) -> Tensor:
    if not _is_elementwise(pattern, a, b):
        return torch.einsum(_equation(pattern), a, b)
    a, b = (tensor if _has_lanes(tensor) else tensor.contiguous() for tensor in (a, b))
    (x, y), *others = zip(_summands(a, pattern.a, pattern), _summands(b, pattern.b, pattern))
    return reduce(lambda total, pair: total.addcmul(*pair), others, x * y)


def _is_elementwise(pattern: Pattern, a: Tensor, b: Tensor) -> bool:
    """A short sum is up to 3x quicker along many rows than as matrix products, but its gradient is not."""
    width = max(a.shape[-1], b.shape[-1])
    if width < FEWEST_LANES or pattern.kept + pattern.summed > MOST_ELEMENTWISE:
        return False
    if width * max(a.shape[-2], b.shape[-2]) >= MANY_LANES and not (a.requires_grad or b.requires_grad):
        return pattern.summed <= 3
    return pattern.summed <= 1 and _has_lanes(a) and _has_lanes(b)


def _has_lanes(tensor: Tensor) -> bool:
    """Whether the rows are innermost in memory. A matrix product leaves them outermost."""
    return tensor.shape[-1] == 1 or tensor.stride(-1) <= 1


def _summands(tensor: Tensor, indices: tuple[int, ...], pattern: Pattern) -> Sequence[Tensor]:
    """A view for each value of the summed indices, with an axis for each index of the result."""
    new_axes, order = _alignment(indices, pattern.kept, pattern.summed)
    views: Sequence[Tensor] = [tensor.view(new_axes + tensor.shape).permute(order)]
    for _ in range(pattern.summed):
        views = [half for view in views for half in view.unbind()]
    return views


@lru_cache(maxsize=4096)
def _alignment(indices: tuple[int, ...], kept: int, summed: int) -> tuple[torch.Size, list[int]]:
    axes = [*(index for index in range(kept) if index not in indices), *indices]
    order = [axes.index(index) for index in [*range(kept, kept + summed), *range(kept)]]
    return torch.Size([1] * (len(axes) - len(indices))), [*order, -2, -1]


@lru_cache(maxsize=4096)
def _equation(pattern: Pattern) -> str:
    letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWX"
    a, b, kept = ("".join(letters[index] for index in side) for side in (pattern.a, pattern.b, range(pattern.kept)))
    return f"{a}YZ,{b}YZ->{kept}YZ"


@lru_cache(maxsize=4096)
def _stacked(pattern: Pattern) -> Pattern:
    """With one more index in front of all three tensors."""
    a, b = ((0, *(index + 1 for index in side)) for side in (pattern.a, pattern.b))
    return Pattern(a, b, pattern.kept + 1, pattern.summed)


def _calls(joins: Sequence[Node], places: dict[Node, int]) -> list[_Call]:
    patterns = {node: _pattern(node) for node in joins}
    alone = {n for n, pattern in patterns.items() if n.rows == PAIRS or pattern.kept + pattern.summed > STACKED_INDICES}
    turns = _turns(joins, alone)
    calls: dict[tuple[int, Pattern, int, int, Node | None], _Call] = {}
    for node in sorted(joins, key=turns.__getitem__):
        a, b = node.parts
        if (key := (turns[node], patterns[node], a.rows, b.rows, node if node in alone else None)) not in calls:
            calls[key] = _Call(patterns[node], [], [], [], [])
        calls[key].a.append(places[a])
        calls[key].b.append(places[b])
        calls[key].results.append(places[node])
    return list(calls.values())


def _pattern(node: Node) -> Pattern:
    a, b = node.parts
    numbers = {index: k for k, index in enumerate(dict.fromkeys(node.indices + a.indices))}
    first, second = (tuple(map(numbers.__getitem__, side.indices)) for side in (a, b))
    return Pattern(first, second, len(node.indices), len(numbers) - len(node.indices))


def _turns(joins: Sequence[Node], alone: set[Node]) -> dict[Node, int]:
    """When each contraction runs. Those that run `alone` keep their order, so that few of their results are alive.

    The others run as early as they can, or as late if they are nearer to the end. That brings together the like ones
    of all the qubits, before a sweep and after it.
    """
    turns: defaultdict[Node, int] = defaultdict(int)
    last_alone = 0
    for node in joins:
        turns[node] = 1 + max(turns[node.parts[0]], turns[node.parts[1]], last_alone if node in alone else 0)
        last_alone = turns[node] if node in alone else last_alone
    end = max(turns.values(), default=0)
    latest: defaultdict[Node, int] = defaultdict(lambda: end)
    to_go: defaultdict[Node, int] = defaultdict(int)  # the longest way to a result
    for node in reversed(joins):
        if node not in alone and to_go[node] < turns[node]:
            turns[node] = latest[node]
        for part in node.parts:
            latest[part], to_go[part] = min(latest[part], turns[node] - 1), max(to_go[part], to_go[node] + 1)
    return turns
