#!/usr/bin/env python3
"""Draws the README's chart from the --json output of bench and of peers.py."""

import argparse
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from tables import compare

LABELS = {
    "matmul/int4/m1/28672x4096": "int4, 1 row, 28672 by 4096",
    "matmul/int4/m1/4096x14336": "int4, 1 row, 4096 by 14336",
    "matmul/int4/m16/28672x4096": "int4, 16 rows, 28672 by 4096",
    "matmul/int4/m16/4096x14336": "int4, 16 rows, 4096 by 14336",
    "matmul/int4/m64/28672x4096": "int4, 64 rows, 28672 by 4096",
    "matmul/int4/m64/4096x14336": "int4, 64 rows, 4096 by 14336",
    "matmul/int4/m4096/28672x4096": "int4, 4,096 rows, 28672 by 4096",
    "matmul/int4/m4096/4096x14336": "int4, 4,096 rows, 4096 by 14336",
    "matmul/bf16/m1/4096x4096": "bf16, 1 row, 4096 by 4096",
    "matmul/bf16/m4096/28672x4096": "bf16, 4,096 rows, 28672 by 4096",
    "matmul/f8-f8/m16/28672x4096": "fp8, 16 rows, 28672 by 4096",
    "matmul/f8-f8/m4096/28672x4096": "fp8, 4,096 rows, 28672 by 4096",
}
FASTER, SLOWER = "#2f6f9f", "#c8642d"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("ours", "peers", "chart"):
        parser.add_argument(name, type=Path)
    arguments = parser.parse_args()
    comparisons = compare(arguments.ours, arguments.peers, tuple(LABELS))
    if missing := [case for case in LABELS if case not in comparisons]:
        parser.error(f"both files must have a time for {', '.join(missing)}")
    rows = [comparisons[case] for case in LABELS]

    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "nibkern"})
    figure = Figure(figsize=(8, 4.6), layout="constrained")
    axes = figure.subplots()
    ratios = [row.speedup for row in rows]
    colors = [FASTER if ratio >= 1 else SLOWER for ratio in ratios]
    axes.barh(list(LABELS.values()), ratios, color=colors)
    for place, row in enumerate(rows):  # Right of the line at 1, which would cross a loss's note.
        note = f"{row.speedup:.2f}, {row.peer}"
        axes.annotate(
            note, (max(row.speedup, 1), place), (8, 0), textcoords="offset points", va="center"
        )
    axes.axvline(1, color="black", linewidth=0.8)
    caption = f"The matmul's speed over the best peer, on an {rows[0].device}"
    axes.set(xlim=(0, 1.45 * max(1, *ratios)), xlabel=caption)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(arguments.chart, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
