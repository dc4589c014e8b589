"""Measured figures: the JSON lines of bench and of peers.py, one for each case, card and peer."""

import json
import math
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

Row = dict[str, Any]


def is_row(row: Any) -> bool:
    if not isinstance(row, dict) or not row.keys() >= {"case", "device"}:
        return False
    figure = row.get("us", row.get("gb_per_s"))
    return "error" in row or (isinstance(figure, int | float) and 0 < figure < math.inf)


def read_rows(path: Path) -> list[Row]:
    """The rows that have a figure. Each gets its share of the read bandwidth of its own run."""
    try:
        lines = path.read_text("utf-8-sig").splitlines()
    except (OSError, ValueError) as error:
        sys.exit(f"{path}: {error}")
    rows = []
    read_rates = {}
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            row = json.loads(line)
        except ValueError:
            row = None
        if not is_row(row):
            sys.exit(f"{path}:{number}: not a line of --json output, with case, device and us")
        if "error" in row:
            print(f"{row['case']}: no time for {row.get('peer')}: {row['error']}", file=sys.stderr)
        elif row["case"] == "ceiling/read":
            read_rates[row["device"]] = row["gb_per_s"]
        elif row["case"] != "ceiling/copy":
            if row["device"] in read_rates and "gb_per_s" in row:
                row["read_share"] = round(row["gb_per_s"] / read_rates[row["device"]], 3)
            rows.append(row)
    if not rows:
        sys.exit(f"{path}: no case has a time")
    return rows


def card_name(device: str) -> str:
    return "CPU" if device == "cpu" else device.removeprefix("NVIDIA ")


class Results:
    """A later row replaces an earlier one. Every look-up names one card."""

    def __init__(self, rows: Iterable[Row]) -> None:
        latest: dict[tuple[str, str, str], Row] = {}
        for row in rows:
            key = row["case"], row["device"], row.get("peer", "")
            latest.pop(key, None)
            latest[key] = row
        self.rows = list(latest.values())
        self.cases = {row["case"] for row in self.rows}

    def find(self, case: str, device: str, peer: str | None = None) -> Row | None:
        """nibkern's row, or that peer's."""
        return next((row for row in self.on(case, device) if row.get("peer") == peer), None)

    def best_peer(self, case: str, device: str) -> Row | None:
        peers = [row for row in self.on(case, device) if "peer" in row]
        return min(peers, key=lambda row: row["us"], default=None)

    def speedup(self, case: str, device: str) -> float | None:
        ours, peer = self.find(case, device), self.best_peer(case, device)
        return peer["us"] / ours["us"] if ours and peer else None

    def on(self, case: str, device: str) -> list[Row]:
        return [row for row in self.rows if row["case"] == case and row["device"] == device]

    def devices(self, cases: set[str]) -> list[str]:
        """Those that have run any of the cases, the most recent first."""
        rows = [row for row in reversed(self.rows) if row["case"] in cases]
        return list(dict.fromkeys(row["device"] for row in rows))
