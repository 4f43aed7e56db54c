"""Clean rows on the host, and the two ways to regroup a stream of them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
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

        def taken(array: np.ndarray) -> np.ndarray:
            return array[which] if isinstance(which, slice) else array.take(which, 0)

        return Rows(taken(self.features), None if self.labels is None else taken(self.labels), taken(self.origins))


def joined(runs: Sequence[Rows], empty: Callable[..., np.ndarray] = np.empty) -> Rows:
    """A copy, whose features are in C order and in memory from `empty`."""
    features, labels, origins = zip(*runs)
    out = empty((sum(map(len, features)), features[0].shape[1]), features[0].dtype)
    np.concatenate(features, out=out)
    return Rows(out, None if labels[0] is None else np.concatenate(labels), np.concatenate(origins))


def in_blocks(runs: Iterable[Rows], size: int) -> Iterator[list[Rows]]:
    """The same rows, in lists of views that add up to `size` rows."""
    held: list[Rows] = []
    room = size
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
    pool = joined(first)
    del first
    for block in blocks:
        for run in block:
            slots = random.choice(pool.size, run.size, replace=False)
            yield pool.take(slots)
            for held, new in zip(pool, run):
                if held is not None:
                    held[slots] = new
    order = random.permutation(pool.size)
    yield from (pool.take(order[start : start + step]) for start in range(0, pool.size, step))
