#!/usr/bin/env python3
"""Checks the GGUF reader against the gguf package, on random bytes of every tensor type."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import gguf
import numpy as np
from safetensors.numpy import load_file

LOADED = {"F32", "F16", "BF16", "Q8_0", "Q4_0", "Q4_K", "Q5_K", "Q6_K", "MXFP4"}
INTEGERS_AND_F64 = {"I8", "I16", "I32", "I64", "F64"}
SHAPE = (3, 700, 1024)  # More than one of the tool's chunks.


def write(path, kind, blocks):
    writer = gguf.GGUFWriter(path, "test")
    writer.add_tensor("w", blocks, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def fault(tool, folder, kind):
    """What is wrong with this type, or None."""
    shape = gguf.quant_shape_to_byte_shape(SHAPE, kind)
    blocks = np.random.default_rng(int(kind)).integers(0, 256, shape, dtype=np.uint8)
    source, result = folder / "in.gguf", folder / "out.safetensors"
    write(source, kind, blocks)
    listing = subprocess.run([tool, "inspect", source], capture_output=True, text=True).stdout
    if f" {kind.name} " not in listing or str(list(SHAPE)) not in listing:
        return f"listed as {listing}"
    # The package gives Q8_1, which no model file holds, two f32 factors where ggml has two f16.
    if kind.name != "Q8_1" and f"bytes: {blocks.size}\n" not in listing:
        return f"{blocks.size} bytes listed as {listing}"
    if kind.name in INTEGERS_AND_F64:
        return None
    command = [tool, "convert", source, result, "--to", "f32", "--overflow", "nonfinite"]
    converted = subprocess.run(command, capture_output=True, text=True)
    if kind.name not in LOADED:
        refused = converted.returncode == 1 and kind.name in converted.stderr
        return None if refused else "not refused by name"
    if converted.returncode != 0:
        return converted.stderr
    with np.errstate(all="ignore"):
        theirs = gguf.dequantize(blocks, kind)
    ours = load_file(result)["w"]
    same = (ours.view(np.uint32) == theirs.view(np.uint32)) | (np.isnan(ours) & np.isnan(theirs))
    return None if same.all() else f"{(~same).sum()} of {same.size} values differ"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tool", default="bazel-bin/tools/nibkern")
    tool = parser.parse_args().tool
    with tempfile.TemporaryDirectory() as folder:
        faults = {kind.name: fault(tool, Path(folder), kind) for kind in gguf.GGMLQuantizationType}
    for name, text in faults.items():
        print(f"{name}: {text or 'ok'}")
    sys.exit(1 if any(faults.values()) else 0)


if __name__ == "__main__":
    main()
