"""Generators that run ahead of their consumer, each in a thread that ends with it."""

import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import TypeVar, cast

T = TypeVar("T")
ITEMS_AHEAD = 5  # of each thread


@contextmanager
def ahead(items: Generator[T], depth: int, name: str) -> Iterator[Iterator[T]]:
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


def in_turn(reads: Sequence[Callable[[], Iterable[T]]], threads: int, name: str) -> Generator[tuple[int, T]]:
    """(k, item) for the items of each `reads[k]()`, in order. The threads take turns at the reads."""

    def lane(first: int) -> Generator[list[T]]:
        for read in reads[first::threads]:
            yield from ([item] for item in read())
            yield []  # the end of this read's items

    with ExitStack() as stack:
        lanes = [stack.enter_context(ahead(lane(k), ITEMS_AHEAD, name)) for k in range(min(threads, len(reads)))]
        for k in range(len(reads)):
            while items := next(lanes[k % threads]):
                yield k, items.pop()
