"""Generators that run ahead of their consumer, each in a thread that ends with it."""

import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from typing import Generic, TypeVar

T = TypeVar("T")


class Ahead(Generic[T]):
    """Starts at once, keeps `depth` items ready, and raises the generator's error where its item would have come."""

    _is_exiting = staticmethod(sys.is_finalizing)  # by then the threads have ended, and modules may be gone

    def __init__(self, items: Generator[T, None, None], depth: int, name: str) -> None:
        self._items, self._name = items, name
        self._pool = ThreadPoolExecutor(1, thread_name_prefix=name)
        self._ready = deque(self._pool.submit(next, items, None) for _ in range(depth))

    def __iter__(self) -> "Ahead[T]":
        return self

    def __next__(self) -> T:
        if (item := self._ready.popleft().result()) is None:
            raise StopIteration
        self._ready.append(self._pool.submit(next, self._items, None))
        return item

    def close(self) -> None:
        if self._is_exiting():
            return
        # The garbage collector may close a forgotten loop from one of that loop's own threads. Waiting there would
        # never end. Those threads have names that extend this one, and they finish by themselves.
        can_wait = not threading.current_thread().name.startswith(self._name)
        self._pool.shutdown(wait=can_wait, cancel_futures=True)
        self._ready.clear()
        if can_wait:
            self._items.close()


def in_turn(
    read: Callable[[int], Iterable[T]], numbers: Sequence[int], threads: int, depth: int, name: str
) -> Generator[tuple[int, T], None, None]:
    """(k, item) for the items of each `read(numbers[k])`, in order. The threads take turns at the numbers."""

    def lane(first: int) -> Generator[list[T], None, None]:
        for number in numbers[first::threads]:
            yield from ([item] for item in read(number))
            yield []  # the end of this number's items

    with ExitStack() as stack:
        lanes = [stack.enter_context(closing(Ahead(lane(k), depth, name))) for k in range(min(threads, len(numbers)))]
        for k in range(len(numbers)):
            while items := next(lanes[k % threads]):
                yield k, items.pop()
