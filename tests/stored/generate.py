#!/usr/bin/env python3
"""Records what a release of the tool writes, and the values that it reads back from that.

Run it once, with the release's own binary. A released folder is never written again.
"""

import argparse
import shutil
import subprocess
from pathlib import Path

import torch
from safetensors.torch import save_file

HERE = Path(__file__).parent
TYPES = [
    "f64",
    "f32",
    "f16",
    "bf16",
    "f8_e4m3",
    "f8_e4m3fnuz",
    "f8_e5m2",
    "f8_e5m2fnuz",
    "f8_e8m0",
    "f6_e2m3",
    "f6_e3m2",
    "f4_e2m1",
    "i8",
    "i16",
    "i32",
    "i64",
    "u8",
    "u16",
    "u32",
    "u64",
]
SCHEMES = {
    "int4": ["int4"],
    "int4_groups_of_8": ["int4", "--group-size", "8"],
    "int4_rows": ["int4", "--group-size", "row"],
    "int8": ["int8"],
    "int8_groups_of_32": ["int8", "--group-size", "32"],
    "fp8": ["fp8"],
    "fp8_dynamic": ["fp8-dynamic"],
}


def write_model(folder, rows, width):
    shapes = {
        "model.embed_tokens.weight": (2, 4),
        "model.layers.0.input_layernorm.weight": (4,),
        "model.layers.0.mlp.up_proj.weight": (rows, width),
        "model.layers.0.mlp.up_proj.bias": (4,),
    }
    tensors = {name: (3 * torch.randn(shape)).bfloat16() for name, shape in shapes.items()}
    folder.mkdir(parents=True)
    save_file({**tensors, "steps": torch.tensor([7])}, folder / "model.safetensors")
    (folder / "config.json").write_text('{"model_type": "llama"}\n')
    return folder


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tool")
    parser.add_argument("version", help="such as 1.0")
    arguments = parser.parse_args()
    root = HERE / arguments.version
    outputs, values = root / "outputs", root / "values"

    def tool(*words):
        subprocess.run([arguments.tool, *words], check=True, stdout=subprocess.DEVNULL)

    def convert(source, name, to):
        tool("convert", source, outputs / f"{name}.safetensors", "--to", to)

    torch.manual_seed(1)
    small, wide = write_model(root / "small", 2, 8), write_model(root / "wide", 3, 64)
    outputs.mkdir()
    values.mkdir()
    for to in TYPES:
        convert(small, f"plain_to_{to}", to)
    for name, scheme in SCHEMES.items():
        tool("quantize", wide, outputs / name, "--scheme", *scheme)
    for to in ("f8_e4m3", "i8"):
        folder = outputs / f"folder_of_{to}"
        folder.mkdir()
        tool("convert", small, folder / "model.safetensors", "--to", to)
        shutil.copy(small / "config.json", folder)
    convert(outputs / "int4", "int4_to_f16", "f16")
    convert(outputs / "fp8", "fp8_to_f8_e4m3", "f8_e4m3")
    convert(outputs / "fp8/model.safetensors", "fp8_as_stored_to_f16", "f16")
    for output in outputs.iterdir():
        tool("convert", output, values / f"{output.stem}.safetensors", "--to", "f32")
    convert(outputs / "int4/model.safetensors", "../codes", "f32")
    shutil.rmtree(small)


if __name__ == "__main__":
    main()
