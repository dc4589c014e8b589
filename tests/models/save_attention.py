#!/usr/bin/env python3
"""Saves a model's Q, K and V on a text, with PyTorch's attention on them, for check_attention.

Q and K are taken after RoPE, and all three are rounded to bf16. The queries are a prefill chunk in
the middle of the text, and its last tokens. The result is plain causal attention, computed in f32.
"""

import argparse
import math
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from transformers import AttentionInterface, AutoModel, AutoTokenizer
from transformers.integrations.sdpa_attention import sdpa_attention_forward

CHUNK_TOKENS, LAST_TOKENS = 64, 8
# In the public domain, and part of Debian and Ubuntu.
DEFAULT_TEXT = Path("/usr/share/common-licenses/CC0-1.0")


def layer_tensors(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, positions: torch.Tensor
) -> dict[str, torch.Tensor]:
    """From [1, heads, tokens, head size] to [tokens, heads, head size]."""
    q, k, v = q[:, :, positions].bfloat16(), k.bfloat16(), v.bfloat16()
    is_seen = torch.arange(k.shape[2]) <= positions[:, None]
    out = torch.nn.functional.scaled_dot_product_attention(
        q.float(), k.float(), v.float(), is_seen, enable_gqa=True
    )
    named = {"q": q, "k": k, "v": v, "out": out}
    return {name: tensor[0].transpose(0, 1).contiguous() for name, tensor in named.items()}


def record(model_name: str, ids: torch.Tensor, layers: list[int] | None) -> dict[str, torch.Tensor]:
    length = ids.shape[1]
    middle = length // 2
    positions = torch.tensor(
        [*range(middle - CHUNK_TOKENS, middle), *range(length - LAST_TOKENS, length)]
    )
    tensors = {"positions": positions.int()}

    def attend(
        module: Any, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, *rest: Any, **options: Any
    ) -> Any:
        if layers is None or module.layer_idx in layers:
            # A model's own softmax scale goes into Q.
            factor = options["scaling"] * math.sqrt(q.shape[3]) if options.get("scaling") else 1
            for name, tensor in layer_tensors(q * factor, k, v, positions).items():
                tensors[f"layers.{module.layer_idx}.{name}"] = tensor
        return sdpa_attention_forward(module, q, k, v, *rest, **options)

    AttentionInterface.register("sdpa", attend)
    model = AutoModel.from_pretrained(model_name, dtype=torch.float32, attn_implementation="sdpa")
    with torch.inference_mode():
        model(ids, use_cache=False)
    return tensors


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a Hugging Face model's name or folder")
    parser.add_argument("output", type=Path, help="the .safetensors file to write")
    parser.add_argument("--text", type=Path, default=DEFAULT_TEXT, help="default: %(default)s")
    parser.add_argument("--tokens", type=int, default=2048, help="at most; default: %(default)s")
    parser.add_argument("--layers", type=int, nargs="+", metavar="N", help="default: all")
    arguments = parser.parse_args()
    if not arguments.text.is_file():
        parser.error(f"{arguments.text} is not a file; give one with --text")
    text = " ".join(arguments.text.read_text(encoding="utf-8").split())
    tokenizer = AutoTokenizer.from_pretrained(arguments.model)
    ids = tokenizer(text, return_tensors="pt").input_ids[:, : max(arguments.tokens, 0)]
    if ids.shape[1] < 2 * CHUNK_TOKENS:
        parser.error(f"there are {ids.shape[1]} tokens, and {2 * CHUNK_TOKENS} are needed")
    tensors = record(arguments.model, ids, arguments.layers)
    for layer in arguments.layers or [0]:
        if f"layers.{layer}.q" not in tensors:
            parser.error(f"the model has no layer {layer} that calls PyTorch's attention")
    save_file(tensors, arguments.output)
    print(f"{arguments.output}: {ids.shape[1]} tokens, {arguments.output.stat().st_size:,} bytes")


if __name__ == "__main__":
    main()
