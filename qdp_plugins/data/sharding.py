"""Which rows a rank reads, and in which batches.

A rank's rows depend on neither the seed nor the epoch. So ranks need not agree on those, and never communicate.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np


class Share(NamedTuple):
    """A part, or those of its `size` rows whose number times `stride`, modulo `size`, lies in `span`."""

    part: int
    span: range | None = None
    size: int = 0
    stride: int = 1

    @property
    def is_first(self) -> bool:
        """True for exactly one of the ranks that read this part."""
        return self.span is None or self.span.start == 0

    def select(self, seen: int, count: int) -> slice | np.ndarray:
        """Its rows among the `count` that follow the part's first `seen`."""
        if self.span is None:
            return slice(None)
        places = (seen * self.stride % self.size + np.arange(count) * self.stride) % self.size
        return np.flatnonzero((self.span.start <= places) & (places < self.span.stop))


def rank_rows(total: int, rank: int, world_size: int) -> range:
    return range(-(-total * rank // world_size), -(-total * (rank + 1) // world_size))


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
