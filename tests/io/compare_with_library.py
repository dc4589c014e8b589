#!/usr/bin/env python3
"""The tool must accept the files that the safetensors library does, and write ones it reads."""

import json
import random
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

# fmt: off
BITS = {
    "BOOL": 8, "U8": 8, "I8": 8, "U16": 16, "I16": 16, "U32": 32, "I32": 32, "U64": 64, "I64": 64,
    "C64": 64, "F16": 16, "BF16": 16, "F32": 32, "F64": 64, "F8_E4M3": 8, "F8_E5M2": 8,
    "F8_E4M3FNUZ": 8, "F8_E5M2FNUZ": 8, "F8_E8M0": 8, "F6_E2M3": 6, "F6_E3M2": 6, "F4": 4,
}
# fmt: on
NAMES = ["w", "", "a.b/c d", "caf\u00e9", "\U0001f600", 'q"\\\n', "nul\0", "dtype", "x" * 3000]
SHAPES = [[], [0], [4], [2, 0, 2**40], [3, 4], [1] * 12 + [8]]
EDITS = [b"", b" ", b"\n", b"0", b"1", b"-", b",", b'"', b"\\", b"{", b"}", b"]", b"null", b"\0"]


def random_file(rng):
    header, end = {}, 0
    for name in rng.sample(NAMES, rng.randint(0, 4)):
        dtype, shape = rng.choice(list(BITS)), rng.choice(SHAPES)
        size = int(np.prod(shape)) * BITS[dtype] // 8
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [end, end + size]}
        if rng.random() < 0.2:
            header[name]["extra"] = rng.choice([None, 1e300, 2**70, {"a\0": []}])
        end += size
    if rng.random() < 0.6:
        header["__metadata__"] = rng.choice([None, {}, {name: name for name in NAMES}])
    items = rng.sample(list(header.items()), len(header))
    text = json.dumps(dict(items), indent=rng.choice([None, 2]), ensure_ascii=rng.random() < 0.5)
    encoded = (" " * rng.randint(0, 1) + text + " " * rng.randint(0, 3)).encode()
    if rng.random() < 0.4:
        at = rng.randrange(len(encoded))
        encoded = encoded[:at] + rng.choice(EDITS) + encoded[at + rng.randint(0, 1) :]
    return struct.pack("<Q", len(encoded)) + encoded + rng.randbytes(end)


def convert(tool, source, target):
    """Random tensors are no model, and their values need not fit in f32."""
    options = ["--to", "f32", "--as-stored", "--lossy", "--force"]
    return subprocess.run([tool, "convert", source, target, *options], capture_output=True)


def metadata(path):
    with safetensors.safe_open(path, "numpy") as file:
        return file.metadata()


def check_random_files(tool, source, target):
    rng = random.Random(1)
    accepted = 0
    for _ in range(600):
        data = random_file(rng)
        source.write_bytes(data)
        result = convert(tool, source, target)
        assert result.returncode in (0, 1), (data, result)
        try:
            before = dict(safetensors.deserialize(data))
        except safetensors.SafetensorError:
            assert result.returncode == 1, data
            continue
        accepted += 1
        assert result.returncode == 0, (data, result.stderr)
        after = dict(safetensors.deserialize(target.read_bytes()))
        assert after.keys() == before.keys() and metadata(target) == metadata(source), data
        for name, tensor in before.items():
            is_float = tensor["dtype"][0] == "F" or tensor["dtype"] == "BF16"
            converted = {**tensor, "dtype": "F32", "data": after[name]["data"]}
            assert after[name] == (converted if is_float else tensor), (data, name)
    assert accepted > 200, accepted
    return accepted


def check_values(tool, source, target):
    rng = np.random.default_rng(1)
    tensors = {str(t): rng.standard_normal((33, 7)).astype(t) for t in (np.float16, np.float64)}
    safetensors.numpy.save_file(tensors, source)
    assert convert(tool, source, target).returncode == 0
    converted = safetensors.numpy.load_file(target)
    for name, tensor in tensors.items():
        assert converted[name].tobytes() == tensor.astype(np.float32).tobytes(), name


def main():
    with tempfile.TemporaryDirectory() as folder:
        arguments = (sys.argv[1], Path(folder, "in"), Path(folder, "out"))
        check_values(*arguments)
        accepted = check_random_files(*arguments)
    print(f"safetensors {safetensors.__version__}: all {accepted} files that it accepts convert")


if __name__ == "__main__":
    main()
