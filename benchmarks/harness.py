"""What every suite shares: a case, its rivals, and one way to time them."""

import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch

ON_GPU = torch.cuda.is_available()
DEVICE = torch.device("cuda" if ON_GPU else "cpu")


@dataclass
class Rival:
    """A peer or a hardware limit. `setup` runs untimed, and returns the call to time."""

    name: str
    setup: Callable[[], Callable[[], Any]]
    target: float | None = None  # the least that (its time / our time) should be
    scale: float = 1.0  # for a peer that is timed on part of the rows: all rows / those rows
    compare: bool = True  # whether it returns our result, or the first rows of it
    needs: str | None = None  # a module without which it is left out


@dataclass
class Case:
    """Calls return an array or a tensor, rows first, or a tuple of them."""

    work: str
    size: str
    ours: Callable[[], Any]
    rivals: Sequence[Rival]
    tolerance: float = 1e-4


@dataclass
class Row:
    work: str
    size: str
    first_ms: float
    ours_ms: float
    peak_mib: float | None  # on a GPU
    rival: str
    rival_first_ms: float
    rival_ms: float
    target: float | None

    @property
    def ratio(self) -> float:
        return self.rival_ms / self.ours_ms


def timed(call: Callable[[], Any]) -> tuple[float, Any]:
    """Wall-clock milliseconds, with the GPU idle before and after."""
    if ON_GPU:
        torch.cuda.synchronize()
    start = time.perf_counter()
    result = call()
    if ON_GPU:
        torch.cuda.synchronize()
    return 1e3 * (time.perf_counter() - start), result


def median_ms(call: Callable[[], Any], seconds: float) -> float:
    times = [timed(call)[0]]
    while sum(times) < 1e3 * seconds or (len(times) < 3 and sum(times) < 4e3 * seconds):
        times.append(timed(call)[0])
    return statistics.median(times)


def leading(result: Any) -> list[np.ndarray]:
    """The first million entries of each part, on the host."""
    parts = result if isinstance(result, tuple) else (result,)
    flat = [part.detach().flatten()[: 1 << 20].cpu() if torch.is_tensor(part) else np.ravel(part) for part in parts]
    return [np.array(np.asarray(part)[: 1 << 20]) for part in flat]


def measure(case: Case, seconds: float) -> Iterator[Row]:
    first_ms, result = timed(case.ours)
    expected = leading(result)
    del result
    peak_mib = None
    if ON_GPU:
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        case.ours()
        peak_mib = (torch.cuda.max_memory_allocated() - before) / 2**20
    ours_ms = median_ms(case.ours, seconds)
    for rival in case.rivals:
        if rival.needs and find_spec(rival.needs) is None:
            continue
        try:
            call = rival.setup()
            rival_first_ms, result = timed(call)
        except Exception as error:  # a peer that cannot run a case must not cost the rest of the run
            print(f"| {case.work} | {case.size} | | | {rival.name} | failed: {type(error).__name__} | | |", flush=True)
            continue
        for ours, theirs in zip(expected, leading(result) if rival.compare else ()):
            error_size = np.abs(ours[: len(theirs)] - theirs).max() / max(np.abs(theirs).max(), 1e-30)
            if not error_size <= case.tolerance:
                raise AssertionError(f"{case.work} {case.size}: we differ from {rival.name} by {error_size:.1e}")
        del result
        rival_ms = rival.scale * median_ms(call, seconds)
        yield Row(case.work, case.size, first_ms, ours_ms, peak_mib, rival.name, rival_first_ms, rival_ms, rival.target)
