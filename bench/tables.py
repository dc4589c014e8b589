#!/usr/bin/env python3
"""Prints a Markdown table of nibkern and each case's best peer, from their --json output."""

import argparse
import json
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Comparison:
    device: str
    us: float
    peer: str
    peer_us: float

    @property
    def speedup(self) -> float:
        return self.peer_us / self.us


def read_rows(path: Path, *keys: str) -> list[dict[str, Any]]:
    try:
        lines = path.read_text("utf-8-sig").splitlines()
        rows = [json.loads(line) for line in lines if line.strip()]
    except (OSError, ValueError) as error:
        sys.exit(f"{path}: cannot read one JSON object from each line: {error}")
    if not all(isinstance(row, dict) and row.keys() >= set(keys) for row in rows):
        sys.exit(f"{path}: each line must be an object with {', '.join(keys)}")
    return rows


def compare(ours: Path, peers: Path, prefixes: tuple[str, ...]) -> dict[str, Comparison]:
    """The cases that have a time in both files, in the order of ours."""
    peer_rows = read_rows(peers, "case", "device", "peer")
    comparisons = {}
    for row in read_rows(ours, "case", "device", "us"):
        case = row["case"]
        if not case.startswith(prefixes):
            continue
        rivals = [rival for rival in peer_rows if rival["case"] == case]
        for rival in rivals:
            if rival["device"] != row["device"]:
                sys.exit(f"{case}: nibkern ran on {row['device']}, a peer on {rival['device']}")
            if "us" not in rival:
                print(f"{case}: no time for {rival['peer']}: {rival['error']}", file=sys.stderr)
        if timed := [(rival["us"], rival["peer"]) for rival in rivals if "us" in rival]:
            peer_us, peer = min(timed)
            comparisons[case] = Comparison(row["device"], row["us"], peer, peer_us)
    return comparisons


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("ours", "peers"):
        parser.add_argument(name, type=Path)
    parser.add_argument("prefixes", nargs="*", metavar="PREFIX", default=[""])
    arguments = parser.parse_args()
    comparisons = compare(arguments.ours, arguments.peers, tuple(arguments.prefixes))
    for prefix in arguments.prefixes:
        if not any(case.startswith(prefix) for case in comparisons):
            parser.error(f'no case that starts with "{prefix}" has a time in both files')
    print("| Case | nibkern | Best peer | Peer's time | Speed over the peer |")
    print("|---|---|---|---|---|")
    for case, row in comparisons.items():
        print(f"| `{case}` | {row.us:,.1f} | {row.peer} | {row.peer_us:,.1f} | {row.speedup:.2f} |")


if __name__ == "__main__":
    main()
