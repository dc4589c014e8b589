#!/usr/bin/env python3
"""Checks the GGUF reader against the gguf package.

By default it takes random bytes of every tensor type. Given a model, it takes that model's tensors.
"""

import argparse
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import gguf
import numpy as np
from safetensors import safe_open

REFUSED = {"Q8_1", "Q8_K"}
ONLY_LISTED = {"I8", "I16", "I32", "I64", "F64", "Q1_0"}  # The package gives no values for these.
SHAPE = (3, 700, 1024)  # More than one of the tool's chunks.


def write(path, kind, blocks):
    writer = gguf.GGUFWriter(path, "test")
    writer.add_tensor("w", blocks, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def convert(tool, source, result):
    command = [tool, "convert", source, result, "--to", "f32", "--overflow", "nonfinite"]
    return subprocess.run(command, capture_output=True, text=True)


def difference(ours, blocks, kind):
    with np.errstate(all="ignore"):
        theirs = gguf.dequantize(blocks, kind)
    if ours.shape != theirs.shape:
        return f"the shape is {ours.shape}, not {theirs.shape}"
    same = (ours.view(np.uint32) == theirs.view(np.uint32)) | (np.isnan(ours) & np.isnan(theirs))
    return None if same.all() else f"{(~same).sum()} of {same.size} values differ"


def fault(tool, folder, kind):
    """What is wrong with this type, or None."""
    shape = gguf.quant_shape_to_byte_shape(SHAPE, kind)
    blocks = np.random.default_rng(int(kind)).integers(0, 256, shape, dtype=np.uint8)
    source, result = folder / "in.gguf", folder / f"{kind.name}.safetensors"
    write(source, kind, blocks)
    listing = subprocess.run([tool, "inspect", source], capture_output=True, text=True).stdout
    if f" {kind.name} " not in listing or str(list(SHAPE)) not in listing:
        return f"listed as {listing}"
    # The package gives Q8_1, which no model file holds, two f32 factors where ggml has two f16.
    if kind.name != "Q8_1" and f"bytes: {blocks.size}\n" not in listing:
        return f"{blocks.size} bytes listed as {listing}"
    if kind.name in ONLY_LISTED:
        return None
    converted = convert(tool, source, result)
    if kind.name in REFUSED:
        refused = converted.returncode == 1 and kind.name in converted.stderr
        return None if refused else "not refused by name"
    if converted.returncode != 0:
        return converted.stderr
    with safe_open(result, "np") as ours:
        return difference(ours.get_tensor("w"), blocks, kind)


def model_faults(tool, folder, parts):
    """Converts the model by the name of its last part. It must have no .scale tensors."""
    result = folder / "model.safetensors"
    converted = convert(tool, parts[-1], result)
    if converted.returncode != 0:
        return {"convert": converted.stderr}
    tensors = [tensor for part in parts for tensor in gguf.GGUFReader(part).tensors]
    counts = Counter(tensor.tensor_type for tensor in tensors)
    faults = {}
    with safe_open(result, "np") as ours:
        extra = set(ours.keys()) ^ {tensor.name for tensor in tensors}
        stale = [key for key in ours.metadata() if key.startswith("split.")]
        if extra or stale:
            return {"listing": f"one side lacks {[*extra, *stale]}"}
        for tensor in tensors:
            kind = tensor.tensor_type
            label = f"{counts[kind]} of {kind.name}"
            text = difference(ours.get_tensor(tensor.name), tensor.data, kind)
            faults[label] = f"{tensor.name}: {text}" if text else faults.get(label)
    return faults


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tool", default="bazel-bin/tools/nibkern")
    parser.add_argument("parts", nargs="*", help="a GGUF file, or all the parts of a split one")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if arguments.parts:
            faults = model_faults(arguments.tool, Path(folder), arguments.parts)
        else:
            kinds = gguf.GGMLQuantizationType
            faults = {kind.name: fault(arguments.tool, Path(folder), kind) for kind in kinds}
    for name, text in faults.items():
        print(f"{name}: {text or 'ok'}")
    sys.exit(1 if any(faults.values()) else 0)


if __name__ == "__main__":
    main()
