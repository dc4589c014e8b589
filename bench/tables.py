#!/usr/bin/env python3
"""Merges runs into bench/results.jsonl, and rewrites the docs' tables and chart from that file.

A table follows a marker with an entry for each column:

    <!-- figures: -; moe/{}; moe/{} speedup; moe/{} by Marlin -->

"-" is a column of text, which stays. Any other entry is a case, and then what to show of it: its
time by default, or plain (without PDL), read or copy (the share of that bandwidth), gb_per_s, peer,
peer_us, speedup, or "by" a peer. {} is the row's first `code`. If the row has a <!-- comment -->,
then {} or {0}, {1} are that comment's words. "other/" may be left out where no case has the shorter
name. A table shows one card: that with the most figures for it, or of equals the latest.
"""

import argparse
import json
import re
import sys
from pathlib import Path

from chart import draw
from results import Results, card_name, read_rows

ROOT = Path(__file__).resolve().parent.parent
RESULTS = ROOT / "bench/results.jsonl"
CHART = ROOT / "docs/speed.svg"
TABLE = re.compile(r"^(<!-- figures: (.*) -->\n)((?:\|.*\n)*)", re.MULTILINE)
FIELDS = {
    "": "us",
    "plain": "us_without_overlap",
    "read": "read_share",
    "copy": "ceiling_share",
    "gb_per_s": "gb_per_s",
    "peer": "peer",
    "peer_us": "us",
}


def figure(results: Results, case: str, what: str, device: str) -> str:
    if what == "speedup":
        speedup = results.speedup(case, device)
        return f"{speedup:.2f}" if speedup else ""
    if what.startswith("by "):
        row, field = results.find(case, device, what.removeprefix("by ")), "us"
    elif what in FIELDS:
        find = results.best_peer if what.startswith("peer") else results.find
        row, field = find(case, device), FIELDS[what]
    else:
        raise ValueError(f'"{what}" is not a kind of figure')
    if not row or field not in row:
        return ""
    if field == "peer":
        return str(row[field])
    if field.endswith("share"):
        return f"{row[field]:.0%}"
    return f"{row[field]:,.{0 if re.match('(other/)?(step|prompt)/', case) else 1}f}"


def cells_of(line: str) -> list[str]:
    return [cell.strip() for cell in line.strip()[1:-1].split("|")]


def wanted_in(line: str, entries: list[str], cases: set[str]) -> dict[int, tuple[str, str]]:
    """The case, and what to show of it, for each of a row's columns of figures."""
    key = re.search("<!-- (.*?) -->", line) or re.search("`(.*?)`", line)
    if not key or len(cells_of(line)) != len(entries):
        raise ValueError(f"this row needs a case and {len(entries)} cells: {line}")
    wanted = {}
    for column, entry in enumerate(entries):
        if entry != "-":
            case, _, what = entry.format(*key[1].split()).partition(" ")
            wanted[column] = (case if case in cases else f"other/{case}", what)
    return wanted


def fill(table: re.Match[str], results: Results, shown: set[tuple[str, str]]) -> str:
    """Adds the cases and the card to `shown`."""
    header, rule, *lines = table[3].splitlines()
    rows = [wanted_in(line, table[2].split("; "), results.cases) for line in lines]
    wanted = [cell for row in rows for cell in row.values()]
    cases = {case for case, _ in wanted}
    device = max(
        results.devices(cases),
        key=lambda device: sum(bool(figure(results, *cell, device)) for cell in wanted),
        default="",
    )
    shown.update((case, device) for case in cases)
    filled = [re.sub(r"( \([^()|]*\))? \|", f" ({card_name(device)}) |", header, count=1), rule]
    for line, row in zip(lines, rows, strict=True):
        if not results.devices({case for case, _ in row.values()}):
            raise ValueError(f"no run has a figure for this row: {line}")
        cells = cells_of(line)
        for column, cell in row.items():
            cells[column] = figure(results, *cell, device)
        filled.append("|" + "".join(f" {cell} |" if cell else " |" for cell in cells))
    return table[1] + "\n".join(filled) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("runs", nargs="*", type=Path, help="--json output of bench or peers.py")
    parser.add_argument("--check", action="store_true", help="fail if a file would change")
    arguments = parser.parse_args()
    new = [row for run in arguments.runs for row in read_rows(run)]
    results = Results(read_rows(RESULTS) + new)

    texts = {RESULTS: "".join(json.dumps(row) + "\n" for row in results.rows), CHART: draw(results)}
    shown: set[tuple[str, str]] = set()
    for page in ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")):
        try:
            texts[page] = TABLE.sub(lambda it: fill(it, results, shown), page.read_text("utf-8"))
        except (ValueError, IndexError) as error:
            sys.exit(f"{page}: a table does not fit its marker: {error}")
    for case, device in sorted({(row["case"], row["device"]) for row in new} - shown):
        print(f"{case}: no table shows it on {device}", file=sys.stderr)

    for path, text in texts.items():
        if path.exists() and path.read_text("utf-8") == text:
            continue
        if arguments.check:
            sys.exit(f"{path} differs from the results; run bench/tables.py")
        path.write_text(text, "utf-8")
        print(f"Wrote {path.relative_to(ROOT)}")


if __name__ == "__main__":
    main()
