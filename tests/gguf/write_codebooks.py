#!/usr/bin/env python3
"""Writes cpp/io/gguf_codebooks.c from the codebooks in the gguf package."""

from importlib.metadata import version
from pathlib import Path

import numpy as np
from gguf import quants

NAMES = ("IQ1_S", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S")
ENTRIES_IN_A_LINE = 12
OUT = Path(__file__).resolve().parents[2] / "cpp/io/gguf_codebooks.c"
HEAD = f"""\
// Written by tests/gguf/write_codebooks.py. The vectors are part of ggml's IQ formats, and come
// from the gguf package {version("gguf")} (llama.cpp, MIT licence).
#include "cpp/io/gguf_codebooks.h"
"""


def definition(name: str) -> str:
    kind = getattr(quants, name)
    kind.init_grid()
    vectors = kind.grid.reshape(kind.grid_shape)
    ranks = np.searchsorted(kind.grid_map, vectors)
    shifts = np.arange(0, 16, 16 // vectors.shape[1])
    entries = [f"0x{entry:04X}," for entry in (ranks << shifts).sum(axis=1)]
    starts = range(0, len(entries), ENTRIES_IN_A_LINE)
    lines = "".join(f"    {' '.join(entries[i : i + ENTRIES_IN_A_LINE])}\n" for i in starts)
    return f"\nconst uint16_t nbk_gguf_codebook_{name.lower()}[{len(entries)}] = {{\n{lines}}};\n"


if __name__ == "__main__":
    OUT.write_text(HEAD + "".join(map(definition, NAMES)))
