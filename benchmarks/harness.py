"""What every suite shares: a case, its rivals, and one way to time them."""

import math
import statistics
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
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


@dataclass
class Failure:
    work: str
    size: str
    rival: str
    reason: str
    is_ours: bool  # our error or a mismatch, as opposed to a peer that is absent or cannot run the case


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


def peak_mib(call: Callable[[], Any]) -> float | None:
    if not ON_GPU:
        return None
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    call()
    return (torch.cuda.max_memory_allocated() - before) / 2**20


def difference(expected: list[np.ndarray], result: Any) -> float:
    """The largest in any part, relative to that part's largest entry."""
    pairs = zip(expected, leading(result))
    sizes = [np.abs(ours[: len(theirs)] - theirs).max() / max(np.abs(theirs).max(), 1e-30) for ours, theirs in pairs]
    return float(np.max(sizes))


def measure(case: Case, seconds: float, deadline: float = math.inf) -> Iterator[Row | Failure]:
    """A row or a failure for each rival. None starts after the deadline, which is in `time.monotonic`."""
    try:
        first_ms, result = timed(case.ours)
        expected = leading(result)
        del result
        ours = case.work, case.size, first_ms, median_ms(case.ours, seconds), peak_mib(case.ours)
    except Exception as error:
        traceback.print_exc()
        yield Failure(case.work, case.size, "", f"{type(error).__name__}: {error}", is_ours=True)
        return

    def against(rival: Rival) -> Row | Failure:
        failure = partial(Failure, case.work, case.size, rival.name)
        if time.monotonic() > deadline:
            return failure("out of time", is_ours=False)
        try:
            if rival.needs and find_spec(rival.needs) is None:
                return failure(f"{rival.needs} is not installed", is_ours=False)
            call = rival.setup()
            rival_first_ms, result = timed(call)
            if rival.compare and not (size := difference(expected, result)) <= case.tolerance:
                return failure(f"the results differ by {size:.1e}", is_ours=True)
            del result
            return Row(*ours, rival.name, rival_first_ms, rival.scale * median_ms(call, seconds), rival.target)
        except Exception as error:
            return failure(f"{type(error).__name__}: {error}", is_ours=False)

    yield from map(against, case.rivals)
