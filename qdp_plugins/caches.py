"""Caches of circuit structures and their plans, bounded in entries and in the gates that those hold."""

import threading
from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeVar

PLANS_KEPT = 256  # in each cache
GATES_KEPT = 1 << 18  # in all of them; a gate costs about 1 KiB
LONGEST_KEPT = 4  # a working set of this many plans always stays, however long they are

Built = TypeVar("Built")

_caches: list[Any] = []
_lock = threading.Lock()
_gates = _longest = 0  # planned since the caches were last emptied


def plan_cache(build: Callable[..., Built]) -> Callable[..., Built]:
    """`lru_cache`, for anything whose size follows a circuit's."""
    _caches.append(cached := lru_cache(PLANS_KEPT, typed=True)(build))
    return cached


def count_plan(gates: int) -> None:
    """Later caches are keyed by what earlier ones hold, so past the bound they all start afresh together."""
    global _gates, _longest
    with _lock:
        if _gates + gates > max(GATES_KEPT, LONGEST_KEPT * max(_longest, gates)):
            empty_caches()
        _gates, _longest = _gates + gates, max(_longest, gates)


def empty_caches() -> None:
    global _gates, _longest
    _gates = _longest = 0
    for cache in _caches:
        cache.cache_clear()
