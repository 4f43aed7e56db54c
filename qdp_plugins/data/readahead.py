"""Generators that run ahead of their consumer, each in a thread that ends with it."""

import threading
from collections import deque
from collections.abc import Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from itertools import count, islice, repeat
from typing import Generic, TypeVar

T = TypeVar("T")


class Ahead(Generic[T]):
    """Starts at once, keeps `depth` items ready, and raises the generator's error where its item would have come."""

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
        # The garbage collector may close a forgotten loop from one of that loop's own threads. Waiting there would
        # never end. Those threads have names that extend this one, and they finish by themselves.
        can_wait = not threading.current_thread().name.startswith(self._name)
        self._pool.shutdown(wait=can_wait, cancel_futures=True)
        self._ready.clear()
        if can_wait:
            self._items.close()


def in_turn(
    generators: Iterable[Generator[T, None, None]], threads: int, depth: int, name: str
) -> Generator[tuple[int, T], None, None]:
    """Each generator's number and items, in order, while the next few generators already run."""
    running: deque[Ahead[T]] = deque()
    waiting = iter(generators)
    try:
        for number in count():
            running.extend(Ahead(items, depth, name) for items in islice(waiting, threads - len(running)))
            if not running:
                return
            yield from zip(repeat(number), running[0])
            running.popleft().close()
    finally:
        for ahead in running:
            ahead.close()
