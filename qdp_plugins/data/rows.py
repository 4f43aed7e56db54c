"""Clean rows on the host, and the two ways to regroup a stream of them."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

ROWS_PER_FILE = 1 << 40


class Rows(NamedTuple):
    features: np.ndarray  # [rows, width]
    labels: np.ndarray | None  # [rows] or [rows, width]
    origins: np.ndarray  # [rows]: the file's number * ROWS_PER_FILE + the row's number in it

    @property
    def size(self) -> int:
        return len(self.origins)

    def take(self, which: slice | np.ndarray) -> "Rows":
        return Rows(self.features[which], None if self.labels is None else self.labels[which], self.origins[which])


def joined(runs: Sequence[Rows]) -> Rows:
    """Always a copy, so that nothing handed out shares memory with a file or with the caller's array."""
    features, labels, origins = zip(*runs)
    shape = sum(map(len, features)), features[0].shape[1]
    features = np.concatenate(features, out=np.empty(shape, features[0].dtype))  # in C order, whatever they were in
    return Rows(features, None if labels[0] is None else np.concatenate(labels), np.concatenate(origins))


def in_blocks(runs: Iterable[Rows], size: int) -> Iterator[Rows]:
    """The same rows, `size` at a time."""
    held: list[Rows] = []
    room = size
    for run in runs:
        while run.size >= room:
            yield joined([*held, run.take(slice(room))])
            held, room, run = [], size, run.take(slice(room, None))
        held.append(run)
        room -= run.size
    if room < size:
        yield joined(held)


def shuffled(runs: Iterable[Rows], capacity: int, random: np.random.Generator) -> Iterator[Rows]:
    """Fills a pool, hands out a random half of it, and fills the gaps. Rows that all fit are shuffled uniformly."""
    half = (capacity + 1) // 2
    blocks = in_blocks(runs, half)
    if (pool := next(blocks, None)) is None:
        return
    for block in blocks:
        pool, order = joined([pool, block]), random.permutation(pool.size + block.size)
        del block
        if pool.size == 2 * half:
            yield pool.take(order[:half])
            pool = pool.take(order[half:])
    yield pool.take(random.permutation(pool.size))
