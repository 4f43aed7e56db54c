"""Checks each result, times us beside the peers, and prints the ratios as a Markdown table."""

import argparse
import dataclasses
import json
import os
import platform
import warnings
from importlib import import_module, metadata
from pathlib import Path

import torch

from benchmarks.harness import ON_GPU, Row, measure, median_ms

SUITES = ("encode", "training", "primitives", "gram", "loader")  # modules whose `cases()` yields harness.Case
PACKAGES = ("torch", "triton", "pennylane", "qiskit", "qiskit-aer", "qumat-qdp", "tensorcircuit-ng", "jax")


def environment() -> str:
    installed = {dist.name.lower().replace("_", "-"): dist.version for dist in metadata.distributions()}
    hardware = torch.cuda.get_device_name() if ON_GPU else f"{os.cpu_count()} {platform.machine()} cores, no GPU"
    return "; ".join([hardware, *(f"{name} {installed[name]}" for name in PACKAGES if name in installed)])


def line(row: Row) -> str:
    verdict = "" if row.target is None else f"{row.target:g} {'met' if row.ratio >= row.target else 'MISSED'}"
    ours = f"{row.ours_ms:.3g}" + ("" if row.peak_mib is None else f" ({row.peak_mib:.0f} MiB)")
    cells = (
        row.work,
        row.size,
        f"{row.first_ms:.3g}",
        ours,
        row.rival,
        f"{row.rival_ms:.4g}",
        f"{row.ratio:.3g}",
        verdict,
    )
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(SUITES)} (default: all)")
    parser.add_argument("--only", default="", help="run the cases whose 'work size' contains this text")
    parser.add_argument("--skip", action="append", default=[], help="leave out rivals whose name contains this text")
    parser.add_argument("--seconds", type=float, default=0.3, help="time spent repeating each call")
    parser.add_argument("--json", type=Path, help="also write the rows here")
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(SUITES):
        parser.error(f"unknown suite {unknown.pop()!r}")
    warnings.simplefilter("ignore")

    median_ms(torch.ones(1 << 20).sin, seconds=1)  # torch's threads take a moment to spread over the cores
    print(f"{environment()}\n")
    print("| Work | Size | First call, ms | Ours, ms | Against | Its ms | Ratio | Target |\n" + "|---" * 8 + "|")
    rows = []
    for suite in arguments.suites or SUITES:
        for case in import_module(f"benchmarks.{suite}").cases():
            if arguments.only in f"{case.work} {case.size}":
                case.rivals = [r for r in case.rivals if not any(text in r.name for text in arguments.skip)]
                for row in measure(case, arguments.seconds):
                    print(line(row), flush=True)
                    rows.append(dataclasses.asdict(row))
                if arguments.json:
                    arguments.json.write_text(json.dumps({"environment": environment(), "rows": rows}, indent=1))


main()
