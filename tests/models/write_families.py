"""Writes tests/models/families: small random models, and what transformers computes from them.

A router's near tie may fall either way in 16 bits, and the two results are far apart. So each text
is chosen, token by token, to have no near tie, and then no step needs an exception from the bound.
"""

import argparse
import json
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers
from check_llama import random_model
from llama_reference import Tensors, read_dequantized, read_tensors, round_weight
from safetensors.torch import save_file
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

LENGTH = 40
STEPS = 24  # The last tokens, whose logits are kept.
LEAST_GAP = 0.3  # Between the logits of the last expert that is chosen and the next.
FP8_BLOCK = (16, 32)

TINY: dict[str, Any] = {
    "vocab_size": 48,
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
}
MIXTRAL = TINY | {"model_type": "mixtral", "num_local_experts": 4}
QWEN3 = TINY | {"model_type": "qwen3", "tie_word_embeddings": True, "attention_bias": True}
QWEN3_MOE = TINY | {
    "model_type": "qwen3_moe",
    "intermediate_size": 64,
    "moe_intermediate_size": 32,
    "num_experts": 6,
    "num_experts_per_tok": 3,
}
GPT_OSS = TINY | {
    "model_type": "gpt_oss",
    "num_local_experts": 4,
    "num_experts_per_tok": 2,
    "sliding_window": 8,
}
ONE_EXPERT_LAYER = {"num_hidden_layers": 4, "decoder_sparse_step": 2, "mlp_only_layers": [3]}


def to_fp8(tensors: Tensors) -> dict[str, Any]:
    """In the layout of transformers' FP8Linear and FP8Experts."""
    rows, columns = FP8_BLOCK
    for name in [name for name in tensors if name.removesuffix(".weight").endswith("proj")]:
        blocks = tensors[name].float().unflatten(-1, (-1, columns)).unflatten(-3, (-1, rows))
        scales = blocks.abs().amax((-3, -1), keepdim=True) / 448
        tensors[name] = (blocks / scales).to(torch.float8_e4m3fn).reshape(tensors[name].shape)
        tensors[f"{name}_scale_inv"] = scales.squeeze(-1).squeeze(-2)
    return {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": FP8_BLOCK}


def to_mxfp4(tensors: Tensors) -> dict[str, Any]:
    """Random codes and scales, under the names that gpt-oss is published with."""
    for name in [name for name in tensors if tensors[name].dim() == 3]:
        stack = tensors.pop(name)
        groups = (len(stack), stack.shape[2], stack.shape[1] // 32)
        exponent = 127 + round(float((stack.float().std() / 3).log2()))
        tensors[f"{name}_blocks"] = torch.randint(256, (*groups, 16), dtype=torch.uint8)
        tensors[f"{name}_scales"] = torch.randint(exponent - 1, exponent + 2, groups).byte()
    return {"quant_method": "mxfp4"}


class Family(NamedTuple):
    settings: dict[str, Any]
    # Beside "stored": values of the engine's --weights, and "quantize-" and a scheme of the tool.
    runs: tuple[str, ...] = ()
    is_stacked: bool = True
    quantize: Callable[[Tensors], dict[str, Any]] | None = None


FAMILIES = {
    "mixtral": Family(MIXTRAL, ("int4", "quantize-fp8"), is_stacked=False),
    "mixtral_stacked": Family(MIXTRAL | {"sliding_window": 8}, ("fp8", "quantize-int4")),
    "qwen3": Family(QWEN3, ("int4",)),
    "qwen3_moe": Family(QWEN3_MOE | ONE_EXPERT_LAYER, ("int8", "quantize-int4"), is_stacked=False),
    "qwen3_moe_fp8": Family(
        QWEN3_MOE | {"hidden_size": 64, "norm_topk_prob": True}, quantize=to_fp8
    ),
    "gpt_oss": Family(GPT_OSS, ("int4", "fp8", "quantize-int8")),
    "gpt_oss_mxfp4": Family(
        GPT_OSS | {"hidden_size": 64, "intermediate_size": 96, "swiglu_limit": 2.5},
        quantize=to_mxfp4,
    ),
}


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
    if family.quantize:
        tensors = read_tensors(folder)
        config = json.loads((folder / "config.json").read_text())
        config["quantization_config"] = family.quantize(tensors)
        (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n")
        save_file(tensors, folder / "model.safetensors")


def read_values(folder: Path) -> Tensors:
    tensors = read_dequantized(folder, "cpu")
    for name in list(tensors):
        if (weight := name.removesuffix("_scale_inv")) != name:
            scales = tensors.pop(name).repeat_interleave(FP8_BLOCK[0], -2)
            tensors[weight] = tensors[weight].float() * scales.repeat_interleave(FP8_BLOCK[1], -1)
        elif (weight := name.removesuffix("_blocks")) != name:
            parts = tensors.pop(name), tensors.pop(f"{weight}_scales")
            tensors[weight] = convert_moe_packed_tensors(*parts, dtype=torch.float32)
    return {name: tensor.float() for name, tensor in tensors.items()}


def round_as_engine(tensors: Tensors, scheme: str, config: transformers.PreTrainedConfig) -> None:
    head = "model.embed_tokens.weight" if config.tie_word_embeddings else "lm_head.weight"
    for name, tensor in tensors.items():
        module = name.removesuffix(".weight").rpartition(".")[2]
        if name != head and not module.endswith(("proj", "w1", "w2", "w3")):
            continue
        codes = "int8" if name == head and scheme == "int4" else scheme
        is_transposed = tensor.dim() == 3 and config.model_type == "gpt_oss"
        rows = tensor.mT if is_transposed else tensor
        rows = round_weight(rows.flatten(0, -2), codes, torch.bfloat16).view(rows.shape)
        tensors[name] = (rows.mT if is_transposed else rows).contiguous()


class Model:
    """transformers, which also gives its routers' logits, by layer."""

    def __init__(self, folder: Path, dtype: torch.dtype) -> None:
        self.model, report = transformers.AutoModelForCausalLM.from_pretrained(
            folder, dtype=dtype, attn_implementation="eager", output_loading_info=True
        )
        assert not any(report.values()), report
        self.routers: dict[int, torch.Tensor] = {}
        for index, layer in enumerate(self.model.model.layers):
            if router := getattr(layer.mlp, "router", getattr(layer.mlp, "gate", None)):
                router.register_forward_hook(
                    lambda _module, _x, out, index=index: self.routers.update({index: out[0]})
                )
                # The class that runs MXFP4 reads this key, but the plain one always takes 7.
                if hasattr(self.model.config, "swiglu_limit"):
                    layer.mlp.experts.limit = self.model.config.swiglu_limit

    def logits(self, texts: torch.Tensor) -> torch.Tensor:
        return self.model(texts, use_cache=False).logits

    def gaps(self, texts: torch.Tensor) -> torch.Tensor:
        """Each token's smallest, over the layers."""
        self.logits(texts)
        gaps = torch.full(texts.shape, torch.inf)
        for logits in self.routers.values():
            best = logits.topk(self.model.config.num_experts_per_tok + 1).values
            gaps = gaps.minimum((best[:, -2] - best[:, -1]).view(texts.shape))
        return gaps


def choose_text(model: Model) -> torch.Tensor:
    tokens = torch.arange(model.model.config.vocab_size)[:, None]
    text = tokens[:1, :0]
    for _ in range(LENGTH):
        texts = torch.cat([text.expand(len(tokens), -1), tokens], 1)
        clear = texts[model.gaps(texts)[:, -1] >= LEAST_GAP]
        text = clear[torch.randint(len(clear), (1,))]
    return text


def expect(folder: Path) -> Tensors:
    exact, rounded = Model(folder, torch.float32), Model(folder, torch.bfloat16)
    text = choose_text(exact)
    config = exact.model.config
    shape = (STEPS, config.num_hidden_layers, getattr(config, "num_experts_per_tok", 0))
    results = {
        "tokens": text[0].int(),
        "logits": exact.logits(text)[0, -STEPS:],
        "bf16_logits": rounded.logits(text)[0, -STEPS:],
        "experts": torch.full(shape, -1, dtype=torch.int8),
    }
    for layer, logits in exact.routers.items():
        # Two logits that each have twice bf16 transformers' error cannot change places.
        assert 4 * (rounded.routers[layer] - logits).abs().max() < LEAST_GAP
        results["experts"][:, layer] = logits[-STEPS:].topk(shape[2]).indices
    return results


def expect_run(folder: Path, run: str, tool: Path) -> Tensors:
    config = transformers.AutoConfig.from_pretrained(folder)
    if hasattr(config, "quantization_config"):
        del config.quantization_config
    with tempfile.TemporaryDirectory() as scratch:
        if (scheme := run.removeprefix("quantize-")) != run:
            command = [tool, "quantize", folder, f"{scratch}/quantized", "--scheme", scheme]
            subprocess.run(command, check=True, capture_output=True)
            tensors = read_values(Path(scratch, "quantized"))
        else:
            tensors = read_values(folder)
            if run != "stored":
                round_as_engine(tensors, run, config)
        config.save_pretrained(scratch)
        save_file(tensors, f"{scratch}/model.safetensors")
        return {f"{run}.{name}": value.clone() for name, value in expect(Path(scratch)).items()}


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
