"""Checks each result, times us beside the peers, and prints the ratios as a Markdown table.

A suite is any module here with a `cases()` that yields `harness.Case`. A failure gets a line, and the run goes on.
"""

import argparse
import dataclasses
import json
import math
import os
import platform
import sys
import time
import traceback
import warnings
from collections.abc import Iterator
from importlib import import_module, metadata
from pathlib import Path

import torch

from benchmarks.harness import ON_GPU, Failure, Row, measure, median_ms

FIRST = ("training", "encode", "gram", "primitives")  # the suites that matter most, should time run out
PACKAGES = ("torch", "triton", "numba", "pennylane", "qiskit", "qiskit-aer", "qumat-qdp", "tensorcircuit-ng", "jax")


def find_suites() -> list[str]:
    """From the modules' text, since one may need a library that is absent."""
    names = {file.stem for file in Path(__file__).parent.glob("*.py") if "\ndef cases(" in file.read_text("utf-8")}
    return [*(name for name in FIRST if name in names), *sorted(names - set(FIRST))]


def environment() -> str:
    installed = {dist.name.lower().replace("_", "-"): dist.version for dist in metadata.distributions()}
    hardware = torch.cuda.get_device_name() if ON_GPU else f"{os.cpu_count()} {platform.machine()} cores, no GPU"
    return "; ".join([hardware, *(f"{name} {installed[name]}" for name in PACKAGES if name in installed)])


def line(row: Row | Failure) -> str:
    if isinstance(row, Failure):
        reason = " ".join(row.reason.split()).replace("|", "\\|")[:200]
        return (
            f"| {row.work} | {row.size} | | | {row.rival} | {'FAILED' if row.is_ours else 'no result'}: {reason} | | |"
        )
    verdict = "" if row.target is None else f"{row.target:g} {'met' if row.ratio >= row.target else 'MISSED'}"
    ours = f"{row.ours_ms:.3g}" + ("" if row.peak_mib is None else f" ({row.peak_mib:.0f} MiB)")
    times = f"{row.first_ms:.3g} | {ours} | {row.rival} | {row.rival_ms:.4g}"
    return f"| {row.work} | {row.size} | {times} | {row.ratio:.3g} | {verdict} |"


def run_suite(suite: str, arguments: argparse.Namespace, deadline: float) -> Iterator[Row | Failure]:
    try:
        for case in import_module(f"benchmarks.{suite}").cases():
            if time.monotonic() > deadline:
                yield Failure(suite, "", "", f"out of time from '{case.work} {case.size}' on", is_ours=False)
                return
            if arguments.only in f"{case.work} {case.size}":
                case.rivals = [r for r in case.rivals if not any(text in r.name for text in arguments.skip)]
                yield from measure(case, arguments.seconds, deadline)
    except Exception as error:
        traceback.print_exc()
        yield Failure(suite, "", "", f"the suite ended on {type(error).__name__}: {error}", is_ours=True)


def main() -> int:
    suites = find_suites()
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(suites)} (default: all)")
    parser.add_argument("--list", action="store_true", help="print the suites' names, the most important first")
    parser.add_argument("--only", default="", help="run the cases whose 'work size' contains this text")
    parser.add_argument("--skip", action="append", default=[], help="leave out rivals whose name contains this text")
    parser.add_argument("--seconds", type=float, default=0.3, help="time spent repeating each call")
    parser.add_argument("--limit", type=float, default=math.inf, help="seconds after which nothing more is started")
    parser.add_argument("--json", type=Path, help="also write the rows here")
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(suites):
        parser.error(f"unknown suite {unknown.pop()!r}")
    if arguments.list:
        print(*suites, sep="\n")
        return 0
    warnings.simplefilter("ignore")

    deadline, setting = time.monotonic() + arguments.limit, environment()
    median_ms(torch.ones(1 << 20).sin, seconds=1)  # torch's threads take a moment to spread over the cores
    print(f"{setting}\n")
    print("| Work | Size | First call, ms | Ours, ms | Against | Its ms | Ratio | Target |\n" + "|---" * 8 + "|")
    rows, failures = [], []
    for suite in arguments.suites or suites:
        for row in run_suite(suite, arguments, deadline):
            print(line(row), flush=True)
            (failures if isinstance(row, Failure) else rows).append(dataclasses.asdict(row))
            if arguments.json:
                results = {"environment": setting, "rows": rows, "failures": failures}
                arguments.json.write_text(json.dumps(results, indent=1))
    return int(any(failure["is_ours"] for failure in failures))


if __name__ == "__main__":
    sys.exit(main())
