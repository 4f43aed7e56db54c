"""A pytest plugin for runs against the clock: `pytest -p benchmarks.timed_tests --limit SECONDS`.

Each failure is printed as it happens, no test starts after the limit, and parallel workers compile a kernel only once.
"""

import fcntl
import time
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import pytest

STARTED = time.monotonic()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--limit", type=float, required=True, help="seconds after which no test starts")


def pytest_runtest_teardown(item: pytest.Item) -> None:
    if time.monotonic() - STARTED > item.config.getoption("--limit"):
        item.session.shouldstop = "out of time"


def pytest_runtest_logreport(report: pytest.TestReport) -> None:
    if report.failed:
        print(f"\nFAILED {report.nodeid}\n{report.longreprtext}", flush=True)


@pytest.fixture(scope="session", autouse=True)
def compile_in_turn() -> None:
    """Workers that want the same kernel wait for the first, and then find it in Triton's cache."""
    if find_spec("triton") is None:
        return
    import triton

    compile_kernel = triton.compiler.compile

    def locked(source: Any, *arguments: Any, **options: Any) -> Any:
        folder = Path(triton.knobs.cache.dir, "locks")
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / source.hash()).open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            return compile_kernel(source, *arguments, **options)

    triton.compiler.compile = locked
