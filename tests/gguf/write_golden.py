#!/usr/bin/env python3
"""Writes the GGUF files of tests/golden that //tests/gguf reads.

Values come from the gguf package, and ggml's C functions must give the same bits.
"""

import argparse
import ctypes
from pathlib import Path

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type

GOLDEN = Path(__file__).resolve().parents[1] / "golden"
COLUMNS = 256
RANDOM_ELEMENTS = 1 << 19  # So many that every entry of a codebook turns up.

# Where a block's f16 units lie, if that is not at byte 0 alone.
UNITS = {
    Type.Q4_1: (0, 2),
    Type.Q5_1: (0, 2),
    Type.Q2_K: (80, 82),
    Type.Q3_K: (108,),
    Type.Q4_K: (0, 2),
    Type.Q5_K: (0, 2),
    Type.Q6_K: (208,),
    Type.TQ1_0: (52,),
    Type.TQ2_0: (64,),
}
# A row for each. Four are ordinary, three are zero or tiny, and three are huge or not finite.
HALVES = (0x2123, 0x1C01, 0x9FFF, 0xA2AB, 0x0000, 0x8000, 0x0001, 0x7BFF, 0xFC00, 0x7E00)
EXPONENTS = (120, 121, 122, 123, 0, 1, 2, 253, 254, 255)
UE4M3 = (0x21, 0x1F, 0x2A, 0xA5, 0x00, 0x7F, 0x01, 0x7E, 0x80, 0xFF)

BLOCK_TYPES = [
    kind
    for kind in Type
    if gguf.GGML_QUANT_SIZES[kind][0] > 1 and kind not in (Type.Q8_1, Type.Q8_K)
]


def random_bytes(kind, rows, seed):
    """As tests/support/random.h, one byte from each number."""
    shape = gguf.quant_shape_to_byte_shape((rows, COLUMNS), kind)
    steps = np.arange(1, np.prod(shape) + 1, dtype=np.uint64)
    mixed = np.uint64(seed) + steps * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ mixed >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ mixed >> 27) * np.uint64(0x94D049BB133111EB)
    return (mixed ^ mixed >> 31).astype(np.uint8).reshape(shape)


def edge_rows(kind):
    rows = random_bytes(kind, len(HALVES), 1000 + kind)
    for row, half, exponent, ue4m3 in zip(rows, HALVES, EXPONENTS, UE4M3, strict=True):
        blocks = row.reshape(-1, gguf.GGML_QUANT_SIZES[kind][1])
        if kind == Type.MXFP4:
            blocks[:, 0] = exponent
        elif kind == Type.NVFP4:
            blocks[:, :4] = ue4m3
        elif kind == Type.IQ1_M:
            for i in range(4):
                blocks[:, 49 + 2 * i] = blocks[:, 49 + 2 * i] & 15 | (half >> 4 * i & 15) << 4
        else:
            for at in UNITS.get(kind, (0,)):
                blocks[:, at : at + 2] = half & 255, half >> 8
    return rows


def bits(values):
    return np.where(np.isnan(values), np.uint32(0x7FC00000), values.view(np.uint32))


def dequantize(ggml, blocks, kind):
    values = np.empty(gguf.quant_shape_from_byte_shape(blocks.shape, kind), np.float32)
    name = kind.name.lower().replace("_k", "_K")
    getattr(ggml, f"dequantize_row_{name}")(
        blocks.ctypes, values.ctypes, ctypes.c_int64(values.size)
    )
    if kind != Type.Q1_0:  # The package has only its size.
        with np.errstate(all="ignore"):
            np.testing.assert_array_equal(bits(gguf.dequantize(blocks, kind)), bits(values))
    return values


def checksum(values):
    weights = 2 * np.arange(values.size, dtype=np.uint64) + 1
    return int((bits(values).ravel() * weights).sum())


def finish(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_types(ggml):
    writer = gguf.GGUFWriter(GOLDEN / "types.gguf", "test")
    for kind in BLOCK_TYPES:
        rows = edge_rows(kind)
        writer.add_tensor(kind.name, rows, raw_dtype=kind)
        writer.add_tensor(f"{kind.name}.values", dequantize(ggml, rows, kind))
        many = random_bytes(kind, RANDOM_ELEMENTS // COLUMNS, kind)
        writer.add_uint64(f"{kind.name}.checksum", checksum(dequantize(ggml, many, kind)))
    finish(writer)


def write_split():
    """Three parts. The first has only keys, and a weight's scale is in another part."""
    writer = gguf.GGUFWriter(
        GOLDEN / "split.gguf", "test", split_max_tensors=2, small_first_shard=True
    )
    writer.add_tensor("norm.weight", np.float32([1, 2, 3]))
    writer.add_tensor("a.weight", edge_rows(Type.NVFP4)[:2], raw_dtype=Type.NVFP4)
    writer.add_tensor("a.scale", np.float32([2**-12]))
    writer.add_tensor("b.weight", edge_rows(Type.Q5_0)[:2], raw_dtype=Type.Q5_0)
    finish(writer)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ggml", help="the path of llama.cpp's libggml-base.so")
    write_types(ctypes.CDLL(parser.parse_args().ggml))
    write_split()
