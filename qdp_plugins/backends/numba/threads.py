"""Shares a call's parts among threads that sleep when idle. The kernels release the GIL.

Each thread takes parts as it gets to them, and the caller's is one of the threads. So where the cores are busy and the
others never get to run, the call takes as long as with one thread.
"""

import contextlib
import os
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import torch

WORTHWHILE = 120e-6  # seconds of work in a round, below which waking a thread costs as much as it gains
SHORTEST_CALL, LONGEST_CALL = 50e-6, 0.02  # into the kernels. Between two, Python can be interrupted.

Run = Callable[[int, int, int, int], int]  # from a worker, a round, and the first and the end part

count = torch.get_num_threads


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), "qdp")


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_pool.cache_clear)  # a child has none of its parent's threads


def share_out(run: Run, rounds: int, parts: int, seconds: float, workers: int) -> bool:
    """Runs all the parts, a round at a time. Returns whether any found a bad row."""
    each = seconds / (max(1, rounds - 2) * parts)
    step = max(1, min(max(int(SHORTEST_CALL / each), parts // (4 * workers)), int(LONGEST_CALL / each)))
    found = run(0, 0, 0, parts)
    for number in range(1, rounds - 1):
        found |= _share_round(run, number, [(k, min(k + step, parts)) for k in range(0, parts, step)][::-1], workers)
    return bool(found | run(0, rounds - 1, 0, parts))


def _share_round(run: Run, number: int, left: list[tuple[int, int]], workers: int) -> int:
    working = [threading.Lock() for _ in range(min(workers, len(left)))]

    def work(worker: int) -> int:
        found = 0
        with working[worker]:
            while True:
                try:
                    first, end = left.pop()
                except IndexError:
                    return found
                found |= run(worker, number, first, end)

    helpers = []
    try:
        with contextlib.suppress(RuntimeError):  # the interpreter is shutting down, or can start no more threads
            for worker in range(1, len(working)):
                helpers.append(_pool().submit(work, worker))
        found = work(0)
    finally:  # also after Ctrl-C, since the others must be done before the caller frees what they write to
        left.clear()
        _wait_for(working)
    return found | sum(helper.result() for helper in helpers if not helper.cancel())


def _wait_for(locks: list[threading.Lock]) -> None:
    try:
        for lock in locks:
            with lock:
                pass
    except KeyboardInterrupt:
        _wait_for(locks)
        raise
