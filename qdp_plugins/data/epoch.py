"""One pass over a dataset. Threads read its parts, one more gathers and sends blocks, and the caller takes those."""

import math
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, nullcontext
from copy import copy
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
import torch
from torch import Tensor

from qdp_plugins.data.dataset import Dataset
from qdp_plugins.data.rows import Rows, Share, batch_sizes, in_blocks, joined, shares, shuffled
from qdp_plugins.data.table import TEXT, Column, DataError, piece_rows
from qdp_plugins.runtime.arrays import as_tensor

READERS = min(max(2, (os.cpu_count() or 1) // 2), 6)  # parts decoded at once
MOST_BATCHES = 1024  # in a block, whose views are all made at once
PIECES_AHEAD = 5  # of each reader
MODERATE = 1e100  # no product of two such features overflows
T = TypeVar("T")


class Block(NamedTuple):
    """Some whole batches."""

    features: Tensor
    labels: Tensor | np.ndarray | None  # text stays on the host
    origins: np.ndarray
    sizes: list[int]
    is_sound: bool  # whether the host has shown that a named encoding gives each row a state


@dataclass(eq=False)
class Epoch:
    dataset: Dataset
    batch_size: int
    ranks: tuple[int, int]  # this one's number, and how many there are
    workers: tuple[int, int]  # likewise
    random: np.random.Generator | None
    shuffle_buffer: int
    trusting: bool = False  # whether the features go unchecked, since their states will be

    def __post_init__(self) -> None:
        self.filled, self.skipped, self.stopped, self.name = 0, 0, threading.Event(), f"qdp-loader-{id(self):x}"
        self.shares = [Share(part) for part in range(len(self.dataset.parts))]
        self.short_at = None  # this rank's number of rows, if it would otherwise end a step before the others
        if self.ranks[1] > 1:  # a rank's rows depend on neither the seed nor the epoch, so ranks never communicate
            total, (rank, world_size) = sum(self.dataset.sizes), self.ranks
            mine = range(-(-total * rank // world_size), -(-total * (rank + 1) // world_size))
            self.shares = list(shares(self.dataset.sizes, mine, scatter=self.random is not None))
            if len(mine) % self.batch_size == 0 and len(mine) * world_size < total:
                self.short_at = len(mine)
        if self.random is not None:
            self.shares = [self.shares[k] for k in self.random.permutation(len(self.shares))]

    def blocks(self, device: torch.device, can_share: bool = False) -> Generator[Block]:
        """`can_share` says that the features stay with us, so that they may be views of a file or of the source."""
        with _ahead(self._sent(device, can_share), 2, self.name) as blocks, ExitStack() as ending:
            ending.callback(self.stopped.set)
            for block in blocks:
                for tensor in (block.features, block.labels):
                    if isinstance(tensor, Tensor) and tensor.is_cuda:  # its memory must outlast the caller's kernels
                        tensor.record_stream(torch.cuda.current_stream(device))
                yield block

    def _sent(self, device: torch.device, can_share: bool) -> Generator[Block]:
        """DataLoader's workers take turns at the batches, so their number changes neither batches nor order."""
        stream, step = torch.cuda.Stream(device) if device.type == "cuda" else None, 0
        has_angles = self.dataset.cleaner.encoding and not self.dataset.cleaner.encoding.loads_data
        with closing(self._runs()) as runs:
            for block, sizes in self._batched(runs):
                with torch.cuda.stream(stream) if stream is not None else nullcontext():  # also selects its GPU
                    if stream is None and can_share and len(block) == 1 and block[0].features.flags.c_contiguous:
                        rows = block[0]._replace(labels=copy(block[0].labels))
                    else:
                        rows = joined(block, np.empty if stream is None else _pinned)
                    if self.workers[1] > 1:
                        mine = np.arange(step, step := step + len(sizes)) % self.workers[1] == self.workers[0]
                        rows, sizes = rows.take(np.flatnonzero(mine.repeat(sizes))), np.array(sizes)[mine].tolist()
                    features, labels = _moved(rows.features, device), _moved(rows.labels, device)
                is_moderate = not has_angles or float(abs(rows.features).max(initial=0)) < MODERATE
                if stream is not None:
                    stream.synchronize()
                if sizes:
                    yield Block(features, labels, rows.origins, sizes, is_moderate and not self.trusting)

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
            raise DataError(self.dataset.if_empty)

    def _runs(self) -> Generator[Rows]:
        reads = [partial(self.dataset.read, share.part, self.trusting) for share in self.shares]
        seen = [0] * len(self.shares)
        # Remote file systems that are not asynchronous, such as FTP, may have one connection for all their files.
        readers = READERS if all(file.is_local or file.system.async_impl for file in self.dataset.files) else 1
        with closing(_in_turn(reads, readers, f"{self.name}-reader")) as pieces:
            for k, (rows, filled, skipped) in pieces:
                if self.stopped.is_set():
                    return
                share = self.shares[k]
                if share.span is None or share.span.start == 0:  # one of the ranks that read a part counts for it
                    self.filled, self.skipped = self.filled + filled, self.skipped + skipped
                yield rows.take(share.select(seen[k], rows.size))
                seen[k] += rows.size


def _pinned(shape: tuple[int, int], dtype: np.dtype) -> np.ndarray:
    memory = torch.empty(math.prod(shape) * dtype.itemsize, dtype=torch.uint8, device="cpu", pin_memory=True)
    return memory.numpy().view(dtype).reshape(shape)


def _moved(array: np.ndarray | None, device: torch.device) -> Any:
    stays = array is None or array.dtype == TEXT
    return array if stays else as_tensor(array).to(device, non_blocking=device.type == "cuda")


@contextmanager
def _ahead(items: Generator[T], depth: int, name: str) -> Iterator[Iterator[T]]:
    """Starts at once, keeps `depth` items ready, and raises the generator's error where its item would have come."""
    pool, is_exiting = ThreadPoolExecutor(1, thread_name_prefix=name), sys.is_finalizing
    ready = deque(pool.submit(next, items, None) for _ in range(depth))

    def taken() -> Iterator[T]:
        while ready[0].result() is not None:
            ready.append(pool.submit(next, items, None))
            yield cast(T, ready.popleft().result())

    try:
        yield taken()
    finally:
        if not is_exiting():  # by then the threads have ended, and modules may be gone
            # The garbage collector may close a forgotten loop from one of that loop's own threads. Waiting there would
            # never end. Those threads have names that extend this one, and they finish by themselves.
            can_wait = not threading.current_thread().name.startswith(name)
            pool.shutdown(wait=can_wait, cancel_futures=True)
            ready.clear()
            if can_wait:
                items.close()


def _in_turn(reads: Sequence[Callable[[], Iterable[T]]], threads: int, name: str) -> Generator[tuple[int, T]]:
    """(k, item) for the items of each `reads[k]()`, in order. The threads take turns at the reads."""

    def lane(first: int) -> Generator[list[T]]:
        for read in reads[first::threads]:
            yield from ([item] for item in read())
            yield []  # the end of this read's items

    with ExitStack() as stack:
        lanes = [stack.enter_context(_ahead(lane(k), PIECES_AHEAD, name)) for k in range(min(threads, len(reads)))]
        for k in range(len(reads)):
            while items := next(lanes[k % threads]):
                yield k, items.pop()
