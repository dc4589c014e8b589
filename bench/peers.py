#!/usr/bin/env python3
"""Times other libraries' kernels on the benchmark's GPU cases and by its method."""

import argparse
import json
import sys
from collections.abc import Callable, Iterable

import torch

from peer_ops import attention, elementwise, matmul, moe, step, vllm_attention
from peer_ops.timing import Result

# A case may be in several modules.
MEASURES: dict[str, list[Callable[[str], Iterable[Result]]]] = {}
for module in elementwise, matmul, moe, attention, vllm_attention, step:
    for case in module.CASES:
        MEASURES.setdefault(case, []).append(module.measure)


def as_json(name: str, result: Result) -> str:
    row: dict[str, float | str] = {"case": name}
    if result.us is not None:
        row["us"] = round(result.us, 2)
    if result.note:
        row["error" if result.us is None else "form"] = result.note
    return json.dumps({**row, "device": torch.cuda.get_device_name(), "peer": result.peer})


def as_text(name: str, result: Result) -> str:
    no_figure = "absent" if result.is_absent else "failed"
    figure = no_figure if result.us is None else f"{result.us:.2f}"
    return f"{name:48} {figure:>10}   {result.peer}{': ' if result.note else ''}{result.note}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefixes", nargs="*", metavar="PREFIX", default=[""])
    parser.add_argument("--json", action="store_true", help="print one object per line")
    arguments = parser.parse_args()
    for prefix in arguments.prefixes:
        if not any(name.startswith(prefix) for name in MEASURES):
            parser.error(f'no case starts with "{prefix}"')
    if not torch.cuda.is_available():
        sys.exit("peers: PyTorch finds no GPU")
    if not arguments.json:
        print(f"{torch.cuda.get_device_name():48} {'us':>10}   PyTorch {torch.__version__}")
    describe = as_json if arguments.json else as_text
    for name, measures in MEASURES.items():
        if name.startswith(tuple(arguments.prefixes)):
            for measure in measures:
                for result in measure(name):
                    print(describe(name, result), flush=True)


if __name__ == "__main__":
    main()
