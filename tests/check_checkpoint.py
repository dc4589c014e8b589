#!/usr/bin/env python3
"""Checks that `nibkern convert` gives PyTorch's bits on a real checkpoint, from bf16 and f16."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

TYPES = {
    "f32": torch.float32,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "f8_e4m3": torch.float8_e4m3fn,
    "f8_e5m2": torch.float8_e5m2,
}


def differing(got, expected):
    if got.dtype != expected.dtype or got.shape != expected.shape:
        return max(expected.numel(), 1)
    as_bytes = [t.reshape(-1).view(torch.uint8).view(-1, t.itemsize) for t in (got, expected)]
    return int((as_bytes[0] != as_bytes[1]).any(dim=1).sum())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", help="a .safetensors file")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--tool", nargs="+", default=["bazel-bin/tools/nibkern"])
    arguments = parser.parse_args()
    original = load_file(arguments.checkpoint)
    floats = {name: t for name, t in original.items() if t.is_floating_point()}
    wrong = 0
    with tempfile.TemporaryDirectory() as folder:
        source, result = Path(folder, "in.safetensors"), Path(folder, "out.safetensors")
        for source_type in ("bf16", "f16"):
            tensors = {name: t.to(TYPES[source_type]) for name, t in floats.items()}
            # The checkpoint itself, where it has this type already.
            as_is = all(t.dtype == TYPES[source_type] for t in floats.values())
            save_file(tensors, source)
            for target, dtype in TYPES.items():
                command = ["convert", arguments.checkpoint if as_is else source, result]
                command += ["--to", target, "--force", "--lossy", "--device", arguments.device]
                subprocess.run(arguments.tool + command, check=True, stdout=subprocess.DEVNULL)
                converted = load_file(result)
                differences = sum(
                    differing(converted[name], t.to(arguments.device).to(dtype).cpu())
                    for name, t in tensors.items()
                )
                elements = sum(t.numel() for t in tensors.values())
                print(f"{source_type} to {target}: {differences} of {elements} elements differ")
                wrong += differences
    sys.exit(1 if wrong or not floats else 0)


if __name__ == "__main__":
    main()
