"""Turns `python -m benchmarks --json FILE` into two tables: each kind of work against its fastest peer, and every row.

python -m benchmarks.report FILE...
"""

import json
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

Row = dict[str, Any]
# A rival with one of these in its name is no peer.
LIMITS = ("plain fill", "do-nothing device", "torch.fft", "alone", "the slower of those", "our states", "limit")
OURS = "on qdp.gpu"  # another way to use our own device
# A case is of the first kind that has a phrase of its name.
KINDS = {
    "`QdpLayer` step": ("QdpLayer",),
    "Small models under `jax.jit`": ("jax.jit",),
    "One row, and optimisers' steps": ("Chemistry", "QAOA", "Parameter shift", "VQE", "Natural gradient"),
    "Noise": ("Noisy", "noise"),
    "Mid-circuit measurements": ("Mid-circuit", "dynamic"),
    "Wide circuits": ("linear ZZ map", "CNOT "),
    "Circuits never seen before": ("new circuit", "First call"),
    "Qiskit primitives and networks": ("estimator", "sampler", "statevector", "QNN", "QdpModule"),
    "Kernel matrices": ("Gram", "Kernel", "Alignment"),
    "`encode` of amplitudes and basis states": ("Encode amplitude", "Encode basis"),
    "`encode` of angles": ("Encode ",),
    "Loading files, and the commands": ("Loader", "qdp "),
    "Other calls and training steps through a QNode": ("",),
}


def is_limit(row: Row) -> bool:
    return any(name in row["rival"] for name in (*LIMITS, OURS))


def ratio(row: Row) -> float:
    return row["rival_ms"] / row["ours_ms"]


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}" if value >= 10 else f"{value:.2g}"


def verdict(row: Row) -> str:
    target = (
        "" if row["target"] is None else f" ({row['target']:g}{'' if ratio(row) >= row['target'] else ', **missed**'})"
    )
    return f"{row['rival']} {figure(ratio(row))}x{target}"


def print_summary(cases: list[list[Row]]) -> None:
    fastest: dict[str, list[Row]] = {kind: [] for kind in KINDS}
    for rows in cases:
        if peers := [row for row in rows if not is_limit(row)]:
            kind = next(kind for kind, phrases in KINDS.items() if any(text in rows[0]["work"] for text in phrases))
            fastest[kind].append(min(peers, key=ratio))
    print("| Work | Cases | Worst | Median | Best | The worst case, and its fastest peer |\n" + "|---" * 6 + "|")
    for kind, rows in fastest.items():
        if rows := sorted(rows, key=ratio):
            ratios = " | ".join(f"{figure(ratio(rows[k]))}x" for k in (0, (len(rows) - 1) // 2, -1))
            print(f"| {kind} | {len(rows)} | {ratios} | {rows[0]['work']}, {rows[0]['size']}: {rows[0]['rival']} |")


def main(files: list[str]) -> None:
    cases: dict[tuple[str, str], list[Row]] = defaultdict(list)
    for row in (row for file in files for row in json.loads(Path(file).read_text())["rows"]):
        cases[row["work"], row["size"]].append(row)
    print_summary(list(cases.values()))
    print("\n| Work | Size | Ours, ms | Times faster than (target) |\n|---|---|---|---|")
    for (work, size), rows in cases.items():
        verdicts = "; ".join(map(verdict, sorted(rows, key=is_limit)))
        print(f"| {work} | {size} | {figure(rows[0]['ours_ms'])} | {verdicts} |")


if __name__ == "__main__":
    main(sys.argv[1:])
