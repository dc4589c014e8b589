#!/usr/bin/env python3
"""Checks `nibkern quantize` on a tiny random model of each of transformers' families with experts.

Each is saved as transformers does by default, and again with its experts stacked. No router may
change; transformers must load the output whole, with the values that `nibkern convert` gives; and
it must load what `convert` makes of that. It needs compressed-tensors.
"""

import argparse
import contextlib
import io
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
import transformers
from transformers.models.auto import modeling_auto
from transformers.models.auto.configuration_auto import model_type_to_module_name

CLASSES = {
    **modeling_auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES,
    **modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
    **modeling_auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES,
}
# transformers raises an error on these in compressed-tensors' layout, because it splits, joins or
# reads a dense layer's `weight` itself. Their routers are still checked.
UNLOADABLE = [
    "bailing_hybrid",
    "diffusion_gemma",
    "ergo",
    "inkling2_loop_text",
    "inkling2_text",
    "inkling_mm_model",
    "kimi_linear",
    "lara_mini",
    "minimax_m3_vl",
    "param2moe",
    "sarvam_moe",
    "step3p7",
    "switch_transformers",
]
LAYERS = 2
# The first pattern that matches a key of a config gives its value.
SIZES = {
    r"(moe_)?(num|n)_(local_|routed_)?experts": 4,
    r"num_experts_per_tok(en)?|top_k_experts|moe_k|moe_top_?k|zero_expert_num": 2,
    r"n_group|topk_group|num_expert_group|(moe_)?(n|num)_shared_experts|o_groups": 1,
    r"(first_k_dense_replace|num_dense_layers|moe_layer_start_index|pad_token_id)": 0,
    r"(num_(hidden_|decoder_)?|n_|encoder_|decoder_)layers|depth": LAYERS,
    r"moe_layer_end_index": LAYERS - 1,
    r"(en|de)coder_sparse_step|expert_layer_period": 1,
    r"expert_layer_offset|num_nextn_predict_layers": 0,
    r"(out_)?hidden_size|d_model|embed_dim": 128,
    r".*(intermediate_size.*|ffn_hidden_size|ffn_dim|expert_dim)|d_ff": 96,
    r".*_rank|.*head_dim|d_kv|kv_channels": 32,
    r".*(attention_heads|key_value_heads|key_heads|value_heads)|num_heads|index_n_heads": 4,
    r".*vocab_size.*": 160,
}
# What a family's default config lacks, or needs beside those sizes.
SETTINGS = {
    "dbrx": {"attn_config": {"kv_n_heads": 4, "rope_theta": 1e4, "clip_qkv": 8.0}, "n_heads": 4},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"]},
    "jamba": {"mamba_dt_rank": 32},
    "llama4_text": {"moe_layers": [0, 1]},
    "nemotron_h": {"layers_block_type": ["attention", "moe"]},
    "zaya": {"num_experts_per_tok": 1},
}


def shrunk(config):
    values = {}
    layers = getattr(config, "num_hidden_layers", None)
    for key, value in config.to_dict().items():
        size = next((size for pattern, size in SIZES.items() if re.fullmatch(pattern, key)), None)
        if isinstance(vars(config).get(key), transformers.PreTrainedConfig):
            values[key] = shrunk(getattr(config, key))
        elif isinstance(value, list) and len(value) == layers:
            values[key] = [value[0], value[-1]]
        elif size is not None:
            values[key] = [size] * len(value) if isinstance(value, list) else size
        elif key.endswith("_token_id"):
            values[key] = 1
        elif key == "enable_moe_block":
            values[key] = True
        elif key == "model_type":
            values[key] = value
    return values | SETTINGS.get(config.model_type, {})


def build(family):
    values = shrunk(transformers.AutoConfig.for_model(family))
    config = transformers.AutoConfig.for_model(**{**values, "model_type": family})
    make = getattr(transformers, CLASSES[family])
    with torch.device("meta"):
        if sum(weight.numel() for weight in make(config).parameters()) > 30e6:
            raise ValueError("it is still large")
    model = make(config).to(torch.bfloat16)
    if not routers(model):
        raise ValueError("it has no router")
    for weight in model.parameters():
        weight.data.normal_(std=0.05)
    return model


def routers(model):
    """By the code's own structure, which the tool cannot see."""
    names = set()
    for path, module in model.named_modules():
        beside_experts = hasattr(model.get_submodule(path.rpartition(".")[0]), "experts")
        is_gate = beside_experts and re.search(r"(\.|expert_)(gate|router)$", path)
        if is_gate or re.search(r"(Router|Gating)$", type(module).__name__):
            names |= {f"{path}.{name}" for name, _ in module.named_parameters()}
    return names


def load(model, folder):
    with contextlib.redirect_stderr(io.StringIO()):
        loaded, report = type(model).from_pretrained(folder, output_loading_info=True)
        if getattr(loaded, "hf_quantizer", None):
            loaded.hf_quantizer.compressor.decompress_model(loaded)
    if any(report.values()):
        raise AssertionError(f"{folder.name} did not load whole: {str(report)[:200]}")
    return loaded.state_dict()


def check(arguments, model, scratch):
    def tool(*words):
        result = subprocess.run([*arguments.tool, *words], capture_output=True, text=True)
        assert result.returncode == 0, result.stderr

    tool("quantize", scratch / "in", scratch / "quantized", "--scheme", *arguments.scheme.split())
    tool("convert", scratch / "quantized", f"{scratch}/plain/", "--to", "bf16")
    original, plain = model.state_dict(), load(model, scratch / "plain")
    changed = {
        name for name, weight in original.items() if not weight.equal(plain[name].bfloat16())
    }
    assert not changed & routers(model), f"routers changed: {sorted(changed & routers(model))}"
    for name in changed:
        error = (plain[name] - original[name]).float().norm() / original[name].float().norm()
        assert error < 0.15, f"{name} is {error:.0%} off"
    try:
        quantized = load(model, scratch / "quantized")
    except (AttributeError, RuntimeError, ValueError) as error:
        if model.config.model_type not in UNLOADABLE:
            raise
        return "refused by transformers", repr(error)[:80]
    for name, weight in plain.items():
        if name not in quantized and "llama4" in model.config.model_type:
            experts, _, stack = name.rpartition(".")
            parts = ["gate_proj", "up_proj"] if stack == "gate_up_proj" else [stack]
            apart = [[quantized[f"{experts}.{n}.{p}.weight"] for p in parts] for n in range(4)]
            quantized[name] = torch.stack([torch.cat(matrices).T for matrices in apart])
        assert weight.bfloat16().equal(quantized[name].bfloat16()), (
            f"{name} differs in transformers"
        )
    experts = any(re.search(r"\.experts\.", name) for name in changed)
    return "passed", f"experts {'quantized' if experts else 'copied'}"


def has_experts(family):
    module = model_type_to_module_name(family)
    source = Path(transformers.__file__).with_name("models") / module / f"configuration_{module}.py"
    return source.exists() and "experts" in source.read_text()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", help="model types; by default, all")
    parser.add_argument("--scheme", default="int4", help="with any options, as one argument")
    parser.add_argument("--tool", nargs="+", default=["bazel-bin/tools/nibkern"])
    arguments = parser.parse_args()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.manual_seed(1)
    results = {"passed": 0, "FAILED": 0, "refused by transformers": 0, "not checked": 0}
    for family in arguments.families or filter(has_experts, sorted(CLASSES)):
        for form in ("default", "stacked"):
            with tempfile.TemporaryDirectory() as folder:
                # Until transformers has read its own files back, a fault is not the tool's.
                result = "not checked"
                try:
                    model = build(family)
                    model.save_pretrained(
                        Path(folder, "in"), save_original_format=form == "default"
                    )
                    load(model, Path(folder, "in"))
                    result = "FAILED"
                    result, note = check(arguments, model, Path(folder))
                except Exception as error:
                    note = repr(error)[:300]
            results[result] += 1
            print(f"{family}, {form}: {result}: {note}", flush=True)
    print(", ".join(f"{count} {result}" for result, count in results.items()))
    sys.exit(1 if results["FAILED"] or not results["passed"] else 0)


if __name__ == "__main__":
    main()
