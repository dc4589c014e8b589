"""Writes tests/models/families: small random models, and what transformers computes from them.

A router's near tie may fall either way in 16 bits, and the two results are far apart. So each text
is chosen, token by token, to have no near tie, and then no step needs an exception from the bound.
"""

import argparse
import json
import shutil
import subprocess
import tempfile
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch
import transformers
from check_llama import random_model
from family_models import FAMILIES, FP8_BLOCK, Family, is_projection
from llama_reference import (
    Tensors,
    read_dequantized,
    read_tensors,
    round_rows_to_8_bits,
    round_weight,
)
from safetensors.torch import save_file
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

LENGTH = 40
STEPS = 24  # The last tokens, whose logits are kept.
LEAST_GAP = 0.3  # Between the logits of the last expert that is chosen and the next.


def write_model(folder: Path, family: Family) -> None:
    model = random_model(family.settings, "cpu")
    # gpt-oss's sinks must weigh, and its gates must reach their limit but not drown the rest.
    limit = family.settings.get("swiglu_limit", 7)
    gains = {"sinks": 5, "gate_up_proj_bias": 5 * limit, "down_proj": 4 / limit**2}
    if model.config.model_type == "gpt_oss":
        for name, parameter in model.named_parameters():
            parameter.data *= gains.get(name.rpartition(".")[2], 1)
    model.save_pretrained(folder, save_original_format=not family.is_stacked)
    (folder / "generation_config.json").unlink()
    if family.publish:
        tensors = read_tensors(folder)
        config = json.loads((folder / "config.json").read_text())
        family.publish(tensors, config)
        (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n")
        save_file(tensors, folder / "model.safetensors")


def read_values(folder: Path) -> Tensors:
    tensors = read_dequantized(folder, "cpu")
    for name in list(tensors):
        if (weight := name.removesuffix("_scale_inv")) != name:
            scales = tensors.pop(name).repeat_interleave(FP8_BLOCK[0], -2)
            scales = scales[..., : tensors[weight].shape[-2], :].repeat_interleave(FP8_BLOCK[1], -1)
            tensors[weight] = tensors[weight].float() * scales
        elif (weight := name.removesuffix("_blocks")) != name:
            parts = tensors.pop(name), tensors.pop(f"{weight}_scales")
            tensors[weight] = convert_moe_packed_tensors(*parts, dtype=torch.float32)
    return {name: tensor.float() for name, tensor in tensors.items()}


def round_as_engine(tensors: Tensors, scheme: str, config: transformers.PreTrainedConfig) -> None:
    head = "embed_tokens.weight" if config.tie_word_embeddings else "lm_head.weight"
    for name, tensor in tensors.items():
        if not name.endswith(head) and (not is_projection(name) or "kv_b_proj" in name):
            continue
        codes = "int8" if name.endswith(head) and scheme == "int4" else scheme
        is_transposed = tensor.dim() == 3 and config.model_type == "gpt_oss"
        rows = tensor.mT if is_transposed else tensor
        rows = round_weight(rows.flatten(0, -2), codes, torch.bfloat16).view(rows.shape)
        tensors[name] = (rows.mT if is_transposed else rows).contiguous()


def lead(scores: torch.Tensor, count: int) -> torch.Tensor:
    """Of the last of each row's `count` best, over the next."""
    best = scores.topk(count + 1).values
    return best[:, -2] - best[:, -1]


def margin(router: torch.nn.Module, logits: torch.Tensor, top_k: int) -> torch.Tensor:
    """How far two of a token's logits must move together, at the least, to change its experts."""
    if not getattr(router, "num_group", None):
        return lead(logits, top_k)
    bias = getattr(router, "e_score_correction_bias", None)
    # A sigmoid's slope is at most a quarter.
    scores = logits if bias is None else 4 * (logits.sigmoid() + bias)
    groups = scores.unflatten(-1, (router.num_group, -1))
    merits = groups.topk(1 if bias is None else 2).values.mean(-1)
    is_dropped = merits < merits.topk(router.topk_group).values[:, -1:]
    kept = groups.masked_fill(is_dropped[..., None], -torch.inf).flatten(-2)
    return lead(kept, top_k).minimum(lead(merits, router.topk_group))


class Routing(NamedTuple):
    logits: torch.Tensor
    experts: torch.Tensor
    margins: torch.Tensor


class Model:
    """transformers, which also gives what its routers did, by layer."""

    def __init__(self, folder: Path, dtype: torch.dtype, run: str) -> None:
        self.model, report = transformers.AutoModelForCausalLM.from_pretrained(
            folder, dtype=dtype, attn_implementation="eager", output_loading_info=True
        )
        self.config = self.model.config.get_text_config()
        # transformers expects DeepSeek's predictor only as layer 61.
        predictor = f"model.layers.{self.config.num_hidden_layers}."
        assert all(key.startswith(predictor) for key in report.pop("unexpected_keys"))
        assert not any(report.values()), report
        self.routings: dict[int, Routing] = {}
        for index, layer in enumerate(self.model.get_decoder().layers):
            router = getattr(layer.mlp, "router", getattr(layer.mlp, "gate", None))
            if router := getattr(layer, "router", router):
                router.register_forward_hook(partial(self.record, index))
                # The class that runs MXFP4 reads this key, but the plain one always takes 7.
                if hasattr(self.config, "swiglu_limit"):
                    layer.mlp.experts.limit = self.config.swiglu_limit
            if run == "latent_fp8":
                layer.self_attn.kv_a_layernorm.register_forward_hook(
                    lambda _norm, _x, out: round_rows_to_8_bits(
                        out.float(), "fp8", torch.float32
                    ).to(out.dtype)
                )

    def record(
        self, layer: int, router: torch.nn.Module, _x: object, out: tuple[torch.Tensor, ...]
    ) -> None:
        logits, _, experts = out
        # Gemma 4's router gives their softmax.
        if hasattr(router, "per_expert_scale"):
            logits = logits.log() - logits.log().mean(-1, keepdim=True)
        self.routings[layer] = Routing(logits, experts, margin(router, logits, experts.shape[1]))

    def logits(self, texts: torch.Tensor) -> torch.Tensor:
        return self.model(input_ids=texts, use_cache=False).logits

    def gaps(self, texts: torch.Tensor) -> torch.Tensor:
        """Each token's smallest, over the layers."""
        self.logits(texts)
        gaps = torch.full(texts.shape, torch.inf)
        for routing in self.routings.values():
            gaps = gaps.minimum(routing.margins.view(texts.shape))
        return gaps


def choose_text(model: Model) -> torch.Tensor:
    tokens = torch.arange(model.config.vocab_size)[:, None]
    text = tokens[:1, :0]
    for _ in range(LENGTH):
        texts = torch.cat([text.expand(len(tokens), -1), tokens], 1)
        clear = texts[model.gaps(texts)[:, -1] >= LEAST_GAP]
        text = clear[torch.randint(len(clear), (1,))]
    return text


def expect(folder: Path, run: str) -> Tensors:
    exact, rounded = Model(folder, torch.float32, run), Model(folder, torch.bfloat16, run)
    text = choose_text(exact)
    top_k = max((routing.experts.shape[1] for routing in exact.routings.values()), default=0)
    shape = (STEPS, exact.config.num_hidden_layers, top_k)
    results = {
        "tokens": text[0].int(),
        "logits": exact.logits(text)[0, -STEPS:],
        "bf16_logits": rounded.logits(text)[0, -STEPS:],
        "experts": torch.full(shape, -1, dtype=torch.int8),
    }
    for layer, routing in exact.routings.items():
        # Two logits that each have twice bf16 transformers' error cannot change places.
        assert 4 * (rounded.routings[layer].logits - routing.logits).abs().max() < LEAST_GAP
        results["experts"][:, layer] = routing.experts[-STEPS:]
    return results


def expect_run(folder: Path, run: str, tool: Path) -> Tensors:
    config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    vars(config).pop("auto_map", None)
    if hasattr(config, "quantization_config"):
        del config.quantization_config
    with tempfile.TemporaryDirectory() as scratch:
        if (scheme := run.removeprefix("quantize-")) != run:
            command = [tool, "quantize", folder, f"{scratch}/quantized", "--scheme", scheme]
            subprocess.run(command, check=True, capture_output=True)
            tensors = read_values(Path(scratch, "quantized"))
        else:
            tensors = read_values(folder)
            if run not in ("stored", "latent_fp8"):
                round_as_engine(tensors, run, config)
        config.save_pretrained(scratch)
        save_file(tensors, f"{scratch}/model.safetensors")
        results = expect(Path(scratch), run)
    return {f"{run}.{name}": value.clone() for name, value in results.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(FAMILIES)}")
    parser.add_argument("--tool", type=Path, default=Path("bazel-bin/tools/nibkern"))
    args = parser.parse_args()
    transformers.logging.disable_progress_bar()
    torch.set_grad_enabled(False)
    for name in args.names or FAMILIES:
        torch.manual_seed(0)
        folder = Path(__file__).parent / "families" / name
        shutil.rmtree(folder, ignore_errors=True)
        write_model(folder, FAMILIES[name])
        expected: Tensors = {}
        for run in ("stored", *FAMILIES[name].runs):
            expected |= expect_run(folder, run, args.tool)
        save_file(expected, folder.with_suffix(".safetensors"))
        print(folder, flush=True)


if __name__ == "__main__":
    main()
