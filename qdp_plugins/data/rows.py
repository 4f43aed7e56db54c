"""Clean rows on the host: how a stream of them is regrouped and shuffled, and which of them a rank reads."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from operator import itemgetter, methodcaller
from typing import NamedTuple

import numpy as np

ROWS_PER_FILE = 1 << 40
STEPS = 8  # a shuffle swaps at most one part in this many of its pool at a time


class Rows(NamedTuple):
    features: np.ndarray  # [rows, width]
    labels: np.ndarray | None  # [rows] or [rows, width]
    origins: np.ndarray  # [rows]: the file's number * ROWS_PER_FILE + the row's number in it

    @property
    def size(self) -> int:
        return len(self.origins)

    def take(self, which: slice | np.ndarray) -> "Rows":
        """A view of a slice, or a copy of the rows with these numbers."""
        taken = itemgetter(which) if isinstance(which, slice) else methodcaller("take", which, 0)
        return Rows(taken(self.features), None if self.labels is None else taken(self.labels), taken(self.origins))


def joined(runs: Sequence[Rows], empty: Callable[..., np.ndarray] = np.empty) -> Rows:
    """A copy, whose features are in C order and in memory from `empty`."""
    features, labels, origins = zip(*runs)
    out = empty((sum(map(len, features)), features[0].shape[1]), features[0].dtype)
    np.concatenate(features, out=out)
    return Rows(out, None if labels[0] is None else np.concatenate(labels), np.concatenate(origins))


def in_blocks(runs: Iterable[Rows], size: int) -> Iterator[list[Rows]]:
    """The same rows, in lists of views that add up to `size` rows."""
    held, room = list[Rows](), size
    for run in runs:
        while run.size >= room:
            yield [*held, run.take(slice(room))]
            held, room, run = [], size, run.take(slice(room, None))
        if run.size:
            held.append(run)
            room -= run.size
    if held:
        yield held


def shuffled(runs: Iterable[Rows], capacity: int, random: np.random.Generator) -> Iterator[Rows]:
    """Fills a pool, whose rows then leave at random to make room. Rows that all fit are shuffled uniformly."""
    step = -(-capacity // STEPS)
    blocks = in_blocks(runs, step)
    first = list(chain.from_iterable(islice(blocks, -(-capacity // step))))
    if not first:
        return
    pool, first = joined(first), []
    for block in blocks:
        for run in block:
            slots = random.choice(pool.size, run.size, replace=False)
            yield pool.take(slots)
            for held, new in zip(pool, run):
                if held is not None:
                    held[slots] = new
    order = random.permutation(pool.size)
    yield from (pool.take(order[start : start + step]) for start in range(0, pool.size, step))


class Share(NamedTuple):
    """A part, or those of its `size` rows whose number times `stride`, modulo `size`, lies in `span`."""

    part: int
    span: range | None = None
    size: int = 0
    stride: int = 1

    def select(self, seen: int, count: int) -> slice | np.ndarray:
        """Its rows among the `count` that follow the part's first `seen`."""
        if self.span is None:
            return slice(None)
        places = (seen * self.stride % self.size + np.arange(count) * self.stride) % self.size
        return np.flatnonzero((self.span.start <= places) & (places < self.span.stop))


def shares(sizes: Sequence[int], mine: range, scatter: bool) -> Iterator[Share]:
    """Without `scatter` a rank gets consecutive rows. With it, a sorted file still gives each rank a fair mix."""
    start, total = 0, sum(sizes)
    stride = _scattering(len(sizes)) if scatter else 1
    for part in (k * stride % len(sizes) for k in range(len(sizes))):
        size = sizes[part]
        span = range(max(mine.start - start, 0), min(mine.stop - start, size))
        if size == 0 and min(start, total - 1) in mine:
            yield Share(part)  # every row of it was skipped, which one rank should count
        elif span:
            yield Share(part, None if len(span) == size else span, size, _scattering(size) if scatter else 1)
        start += size


def batch_sizes(rows: int, batch_size: int, is_short: bool) -> list[int]:
    """A rank that would end a step before the others halves its last batch."""
    sizes = [batch_size] * (rows // batch_size) + [rows % batch_size] * bool(rows % batch_size)
    return [*sizes[:-1], (sizes[-1] + 1) // 2, sizes[-1] // 2] if is_short else sizes


def _scattering(size: int) -> int:
    """A stride that visits all of range(size), and by the golden ratio spreads any run of steps evenly."""
    return next(stride for stride in range(max(1, round(size * 0.618034)), size + 2) if math.gcd(stride, size) == 1)
