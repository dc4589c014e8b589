#!/usr/bin/env python3
"""Records what a release of the tool writes, and the values that it reads back from that.

Run it once, with the release's own binary. A released folder is never written again, so the cases
are only the kinds of output that the latest release added. Earlier ones are in this file's history.
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

import torch
from safetensors.torch import save_file

HERE = Path(__file__).parent
# An output's name, and its command without OUT. IN is a model of main, or an earlier output.
CASES = {
    "int4_zero_points": "quantize dense --scheme int4",
    "int4_zero_points_rows": "quantize dense --scheme int4 --group-size row",
    "int4_zero_points_of_f32": "quantize dense_f32 --scheme int4",
    "int4_shards": "quantize dense --scheme int4 --shard-size 200",
    "experts_int4": "quantize qwen3_moe --scheme int4",
    "experts_numbered_fp8": "quantize mixtral --scheme fp8",
    "experts_copied": "quantize gemma4_text --scheme int8",
    "folder_of_f16": "convert int4_zero_points --to f16",
    "folder_of_f4_e2m1": "convert dense --to f4_e2m1 --lossy",
    "folder_as_stored": "convert int4_zero_points --to f16 --as-stored",
    "folder_of_gguf": "convert tiny.gguf --to f16 --lossy",
    "shards_of_f8_e4m3": "convert dense --to f8_e4m3 --shard-size 200",
    "stacks_of_bf16": "convert llama4_int8 --to bf16",
}
EXPERTS = {
    "gate.weight": (2, 2),
    "experts.gate_up_proj": (2, 4, 32),
    "experts.down_proj": (2, 2, 32),
}


def write_model(folder, model_type, mlp, dtype=torch.bfloat16):
    shapes = {
        "model.embed_tokens.weight": (2, 4),
        "model.layers.0.input_layernorm.weight": (4,),
        "model.layers.0.self_attn.o_proj.weight": (10, 64),
        **{f"model.layers.0.mlp.{name}": shape for name, shape in mlp.items()},
    }
    tensors = {name: (3 * torch.randn(shape)).to(dtype) for name, shape in shapes.items()}
    tensors["model.layers.0.self_attn.o_proj.bias"] = torch.randn(10)  # Stays f32 beside 16 bits.
    folder.mkdir(parents=True)
    save_file({**tensors, "steps": torch.tensor([7])}, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps({"model_type": model_type}))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tool")
    parser.add_argument("version", help="such as 1.1")
    arguments = parser.parse_args()
    root = HERE / arguments.version
    outputs, values = root / "outputs", root / "values"

    def tool(*words):
        subprocess.run([arguments.tool, *words], check=True, stdout=subprocess.DEVNULL)

    torch.manual_seed(1)
    outputs.mkdir(parents=True)
    values.mkdir()
    with tempfile.TemporaryDirectory() as scratch:
        inputs = Path(scratch)
        write_model(inputs / "dense", "llama", {})
        write_model(inputs / "dense_f32", "llama", {}, torch.float32)
        for family in ("qwen3_moe", "mixtral", "gemma4_text", "llama4_text"):
            write_model(inputs / family, family, EXPERTS)
        tool("quantize", inputs / "llama4_text", inputs / "llama4_int8", "--scheme", "int8")
        (inputs / "tiny.gguf").symlink_to(HERE.resolve().parent / "golden/tiny.gguf")
        for name, case in CASES.items():
            command, source, *options = case.split()
            folder = outputs if source in CASES else inputs
            tool(command, folder / source, f"{outputs / name}/", *options)
            tool("convert", outputs / name, values / f"{name}.safetensors", "--to", "f32")


if __name__ == "__main__":
    main()
