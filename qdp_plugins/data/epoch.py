"""One pass over a dataset. Threads read its parts, one more gathers and sends blocks, and the caller takes those."""

import os
import threading
from collections.abc import Generator, Iterator
from contextlib import closing

import numpy as np

from qdp_plugins.data.dataset import Dataset
from qdp_plugins.data.readahead import Ahead, in_turn
from qdp_plugins.data.rows import Rows, in_blocks, shuffled
from qdp_plugins.data.sharding import Share, batch_sizes, rank_rows, shares
from qdp_plugins.data.table import Column, piece_rows
from qdp_plugins.data.transfer import Block, Transfer

READERS = min(max(1, (os.cpu_count() or 1) // 2), 6)  # parts decoded at once
PIECES_AHEAD = 5
MOST_BATCHES = 1024  # in a block, whose views are all made at once
MODERATE = 1e100


class Epoch:
    def __init__(
        self,
        dataset: Dataset,
        batch_size: int,
        ranks: tuple[int, int],
        workers: tuple[int, int],
        random: np.random.Generator | None,
        shuffle_buffer: int,
    ) -> None:
        self.dataset, self.batch_size, self.random, self.shuffle_buffer = dataset, batch_size, random, shuffle_buffer
        self.worker, self.num_workers = workers
        self.filled = self.skipped = 0
        self.stopped = threading.Event()
        self.name = f"qdp-loader-{id(self):x}"
        self.shares = [Share(part) for part in range(len(dataset.parts))]
        self.short_at = None  # this rank's number of rows, if it would otherwise end a step before the others
        if ranks[1] > 1:
            total = sum(dataset.sizes)
            mine = rank_rows(total, *ranks)
            self.shares = list(shares(dataset.sizes, mine, scatter=random is not None))
            if len(mine) % batch_size == 0 and len(mine) * ranks[1] < total:
                self.short_at = len(mine)
        if random is not None:
            self.shares = [self.shares[k] for k in random.permutation(len(self.shares))]

    def blocks(self, transfer: Transfer) -> Generator[Block, None, None]:
        with closing(Ahead(self._sent(transfer), 2, self.name)) as blocks:
            try:
                for block in blocks:
                    block.claim()
                    yield block
            finally:
                self.stopped.set()

    def _sent(self, transfer: Transfer) -> Generator[Block, None, None]:
        """DataLoader's workers take turns at the batches, so their number changes neither batches nor order."""
        step = 0
        with closing(self._runs()) as runs:
            for block, sizes in self._batched(runs):
                rows = transfer.gather(block)
                if self.num_workers > 1:
                    mine = np.arange(step, step := step + len(sizes)) % self.num_workers == self.worker
                    rows, sizes = rows.take(np.flatnonzero(mine.repeat(sizes))), np.array(sizes)[mine].tolist()
                if sizes:
                    yield transfer.send(rows, sizes, self._is_moderate(rows.features))

    def _batched(self, runs: Iterator[Rows]) -> Iterator[tuple[list[Rows], list[int]]]:
        if self.random is not None:
            runs = shuffled(runs, self.shuffle_buffer, self.random)
        row = Column(None, self.dataset.cleaner.dtype, self.dataset.width)
        batches = min(-(-piece_rows([row], self.batch_size) // self.batch_size), MOST_BATCHES)
        seen = 0
        for block in in_blocks(runs, batches * self.batch_size):
            seen += (size := sum(run.size for run in block))
            yield block, batch_sizes(size, self.batch_size, seen == self.short_at)
        if self.short_at == 0:
            yield [self.dataset.no_rows()], [0]
        elif seen == 0 and self.shares:
            raise self.dataset.no_rows_error()

    def _runs(self) -> Generator[Rows, None, None]:
        parts = [share.part for share in self.shares]
        seen = [0] * len(self.shares)
        with closing(in_turn(self.dataset.read, parts, READERS, PIECES_AHEAD, f"{self.name}-reader")) as pieces:
            for k, (rows, filled, skipped) in pieces:
                if self.stopped.is_set():
                    return
                share = self.shares[k]
                if share.is_first:
                    self.filled, self.skipped = self.filled + filled, self.skipped + skipped
                yield rows.take(share.select(seen[k], rows.size))
                seen[k] += rows.size

    def _is_moderate(self, features: np.ndarray) -> bool:
        encoding = self.dataset.cleaner.encoding
        if encoding is None or encoding.loads_data or features.dtype != np.float64:
            return True
        return bool(features.min(initial=0) > -MODERATE and features.max(initial=0) < MODERATE)
