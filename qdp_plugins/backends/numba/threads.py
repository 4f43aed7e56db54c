"""Shares a call's parts among threads that sleep when idle. The kernels release the GIL.

Each thread takes parts as it gets to them, and the caller's is one of the threads. So where the cores are busy and the
others never get to run, the call takes as long as with one thread.
"""

import os
import sys
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cache

import torch

WORTHWHILE = 120e-6  # seconds of work in a round, below which waking a thread costs as much as it gains
SHORTEST_CALL, LONGEST_CALL = 50e-6, 0.02  # into the kernels. Between two, Python can be interrupted.

count = torch.get_num_threads


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), "qdp")


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_pool.cache_clear)  # a child has none of its parent's threads


def share_out(run: Callable[[int, int, int, int], int], rounds: int, parts: int, seconds: float, workers: int) -> bool:
    """`run(worker, round, first part, end part)` for all of them, a round at a time. Returns whether any said True."""
    each = seconds / (max(1, rounds - 2) * parts)
    step = max(1, min(max(int(SHORTEST_CALL / each), parts // (4 * workers)), int(LONGEST_CALL / each)))
    found = run(0, 0, 0, parts)
    for number in range(1, rounds - 1):
        found |= _share_round(run, number, [(k, min(k + step, parts)) for k in range(0, parts, step)][::-1], workers)
    return bool(found | run(0, rounds - 1, 0, parts))


def _share_round(
    run: Callable[[int, int, int, int], int], number: int, left: list[tuple[int, int]], workers: int
) -> int:
    def work(worker: int) -> int:
        found = 0
        while True:
            try:
                first, end = left.pop()
            except IndexError:
                return found
            found |= run(worker, number, first, end)

    helpers = []
    try:
        for worker in range(1, min(workers, len(left))):
            helpers.append(_pool().submit(work, worker))
    except RuntimeError:  # the interpreter is shutting down, or can start no more threads
        pass
    try:
        found = work(0)
    finally:  # also after Ctrl-C, since the helpers must be done before the caller frees what they write to
        left.clear()
        results = _wait([helper for helper in helpers if not helper.cancel()])
    return found | any(results)


def _wait(helpers: list[Future[int]]) -> list[int]:
    try:
        return [helper.result() for helper in helpers]
    except BaseException:
        wait(helpers)
        raise
