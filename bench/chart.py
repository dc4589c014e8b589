"""The chart of speed over the best peer, with a dot for each case that has a peer on its card."""

import math
import re
from html import escape
from statistics import median

from results import Results, card_name

# A case belongs to the first row that matches its name.
GROUPS = {
    "Whole decode steps": r"step/",
    "Matmul, decode: 1 to 32 rows": r"matmul/.*/m(1|16|32)/",
    "Matmul, 64 to 256 rows": r"matmul/.*/m(64|128|256)/",
    "Matmul, prompts": r"matmul/",
    "Experts, decode: 1 to 64 tokens": r"moe/.*/t(1|16|64)$",
    "Experts, prompts": r"moe/",
    "Attention, decode: bf16 cache": r"attention/bf16/(?!.*/q\d)",
    "Attention, decode: quantized cache": r"attention/(?!.*/q\d)",
    "Attention, 4 to 8 query tokens": r"attention/.*/q[4-8]$",
    "Attention, prompts": r"attention/",
    "MLA, decode": r"mla/",
    "Casts, fills and quantization": r"(cast|fill|quantize|dequantize)/",
    "Other ops": r"(?!other/)",
}
FASTER, SLOWER, INK, FAINT = "#2f6f9f", "#c8642d", "#222", "#666"
WIDTH, LEFT, RIGHT, TOP, PITCH = 880, 390, 780, 62, 40
TICKS = (0.5, 0.7, 1, 1.4, 2)


def x_of(speedup: float) -> float:
    """On a log scale, so that a loss is as long as the same gain."""
    share = math.log(speedup / TICKS[0]) / math.log(TICKS[-1] / TICKS[0])
    return round(LEFT + (RIGHT - LEFT) * min(max(share, 0), 1), 1)


def text(x: float, y: float, words: str, size: int, color: str, anchor: str = "start") -> str:
    style = f'font-size="{size}" fill="{color}" text-anchor="{anchor}"'
    return f'<text x="{x}" y="{y}" {style}>{escape(words)}</text>'


def dot(speedup: float, y: float) -> str:
    x = x_of(speedup)
    style = f'fill="{FASTER if speedup >= 1 else SLOWER}" fill-opacity="0.65"'
    if TICKS[0] <= speedup <= TICKS[-1]:
        return f'<circle cx="{x}" cy="{y}" r="5" {style}/>'
    return f'<path d="M{x} {y - 6}v12l{11 if speedup > 1 else -11} -6z" {style}/>'


def draw_row(results: Results, label: str, cases: set[str], y: int) -> list[str]:
    """For the card with the most comparisons. Empty if none has any."""

    def speedups_on(device: str) -> dict[str, float]:
        return {case: ratio for case in sorted(cases) if (ratio := results.speedup(case, device))}

    device = max(results.devices(cases), key=lambda it: len(speedups_on(it)), default="")
    if not (speedups := speedups_on(device)):
        return []
    peers = {row["peer"] for case in speedups if (row := results.best_peer(case, device))}
    names = ", ".join(sorted({re.sub("^PyTorch .*", "PyTorch", peer) for peer in peers}))
    ratios = sorted(speedups.values())
    return [
        f'<path d="M{LEFT} {y}H{RIGHT}" stroke="#eee"/>',
        text(12, y - 2, label, 14, INK),
        text(12, y + 13, f"{card_name(device)}: {names}", 10, FAINT),
        *(dot(ratio, y + 5 * (i % 3 - 1)) for i, ratio in enumerate(ratios)),
        text(WIDTH - 12, y + 5, f"{median(ratios):.2f}×", 13, INK, "end"),
    ]


def draw(results: Results) -> str:
    rows: list[str] = []
    left, bottom = set(results.cases), TOP
    for label, pattern in GROUPS.items():
        cases = {case for case in left if re.match(pattern, case)}
        left -= cases
        if row := draw_row(results, label, cases, bottom + PITCH // 2):
            rows += row
            bottom += PITCH
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{bottom + 30}" '
        'font-family="DejaVu Sans, Helvetica, Arial, sans-serif">',
        '<rect width="100%" height="100%" fill="white"/>',
        text(12, 26, "nibkern's speed over the best peer on the same model of card", 16, INK),
        text(12, TOP - 14, "A dot is a benchmark case. An arrow is off the scale.", 11, FAINT),
        text(x_of(1) - 10, TOP - 8, "slower", 13, SLOWER, "end"),
        text(x_of(1) + 10, TOP - 8, "faster", 13, FASTER),
        text(WIDTH - 12, TOP - 8, "median", 13, FAINT, "end"),
    ]
    for tick in TICKS:
        color = INK if tick == 1 else "#ddd"
        parts.append(f'<path d="M{x_of(tick)} {TOP}V{bottom}" stroke="{color}"/>')
        parts.append(text(x_of(tick), bottom + 18, f"{tick}×", 13, INK, "middle"))
    return "\n".join([*parts, *rows, "</svg>\n"])
