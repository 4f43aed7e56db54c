"""Turns `python -m benchmarks --json FILE` into a table against each case's fastest peer, and a plot of the same.

python -m benchmarks.report FILE... PLOT
"""

import json
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt

Row = dict[str, Any]
# A rival with one of these in its name is no peer.
LIMITS = ("plain fill", "do-nothing device", "torch.fft", "alone", "the slower of those", "our states", "limit")


def is_limit(row: Row) -> bool:
    return any(name in row["rival"] for name in LIMITS)


def ratio(row: Row) -> float:
    return row["rival_ms"] / row["ours_ms"]


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}" if value >= 10 else f"{value:.2g}"


def verdict(row: Row) -> str:
    target = (
        "" if row["target"] is None else f" ({row['target']:g}{'' if ratio(row) >= row['target'] else ', **missed**'})"
    )
    return f"{row['rival']} {figure(ratio(row))}x{target}"


def plot(fastest: dict[str, list[float]], title: str, path: Path) -> None:
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "qdp", "font.size": 9})
    _, axes = plt.subplots(figsize=(8, 1 + 0.22 * len(fastest)), layout="constrained")
    for work, ratios in fastest.items():
        axes.scatter(ratios, [work] * len(ratios), s=18, c=["tab:blue" if r >= 1 else "tab:red" for r in ratios])
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", xlabel="The fastest peer's time / ours (a dot for each size)", title=title)
    axes.set_ylim(len(fastest), -1)
    axes.grid(alpha=0.25)
    plt.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)


def main(results: list[str], picture: str) -> None:
    runs = [json.loads(Path(file).read_text()) for file in results]
    cases: dict[tuple[str, str], list[Row]] = defaultdict(list)
    for row in (row for run in runs for row in run["rows"]):
        cases[row["work"], row["size"]].append(row)
    fastest: dict[str, list[float]] = defaultdict(list)
    print("| Work | Size | Ours, ms | Times faster than (target) |\n|---|---|---|---|")
    for (work, size), rows in cases.items():
        verdicts = "; ".join(map(verdict, sorted(rows, key=is_limit)))
        print(f"| {work} | {size} | {figure(rows[0]['ours_ms'])} | {verdicts} |")
        if peers := [ratio(row) for row in rows if not is_limit(row)]:
            fastest[work.split(", ")[0]].append(min(peers))
    plot(fastest, runs[0]["environment"].split(";")[0], Path(picture))


if __name__ == "__main__":
    main(sys.argv[1:-1], sys.argv[-1])
