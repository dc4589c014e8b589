#!/usr/bin/env python3
"""Checks that transformers loads what `nibkern convert` writes as the same model.

The inputs are tiny random models, stored as each scheme's exporter does. It needs only PyTorch and
transformers.
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

import torch
import transformers
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForCausalLM
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

SIZES = dict(
    vocab_size=96,
    hidden_size=64,
    intermediate_size=96,
    num_hidden_layers=2,
    num_attention_heads=4,
    num_key_value_heads=4,
    pad_token_id=0,
    bos_token_id=1,
    eos_token_id=2,
)
TOKENS = torch.arange(3, 19)[None]


def build(family, folder, dtype=torch.float32, **settings):
    config = AutoConfig.for_model(family, **SIZES, **settings, initializer_range=0.1)
    model = AutoModelForCausalLM.from_config(config, dtype=dtype).eval()
    model.save_pretrained(folder)
    return model, load_file(folder / "model.safetensors")


def store(folder, tensors, settings=None):
    """With no metadata, as many exporters write it."""
    tensors = {name: tensor.contiguous().clone() for name, tensor in tensors.items()}
    save_file(tensors, folder / "model.safetensors")
    if settings:
        config = json.loads((folder / "config.json").read_text())
        (folder / "config.json").write_text(json.dumps({**config, "quantization_config": settings}))


def layers_of(model):
    linear = ((n, m) for n, m in model.named_modules() if isinstance(m, torch.nn.Linear))
    return [(name, module) for name, module in linear if ".layers." in name]


def plain(folder):
    build("llama", folder, tie_word_embeddings=True)
    return AutoModelForCausalLM.from_pretrained(folder, dtype=torch.bfloat16), "bf16"


def router_bias_in_f32(folder):
    """In f16 these biases would be equal, and the router would choose other experts."""
    experts = dict(n_routed_experts=4, num_experts_per_tok=1, n_group=1, topk_group=1)
    attention = dict(q_lora_rank=16, kv_lora_rank=16, qk_rope_head_dim=8, qk_nope_head_dim=8)
    settings = dict(first_k_dense_replace=0, moe_intermediate_size=32, v_head_dim=8)
    _, tensors = build("deepseek_v3", folder, torch.bfloat16, **experts, **attention, **settings)
    for name in (name for name in tensors if name.endswith("e_score_correction_bias")):
        tensors[name] = 4096 + 0.25 * torch.arange(4.0)
    store(folder, tensors)
    return AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float16), "f16"


def gpt_oss(folder):
    model, tensors = build("gpt_oss", folder, num_local_experts=4, head_dim=16)
    for name in [name for name in tensors if name.endswith(("gate_up_proj", "down_proj"))]:
        experts, inputs, outputs = tensors.pop(name).shape
        blocks = torch.randint(256, (experts, outputs, inputs // 32, 16), dtype=torch.uint8)
        scales = torch.randint(119, 123, blocks.shape[:-1], dtype=torch.uint8)
        tensors |= {f"{name}_blocks": blocks, f"{name}_scales": scales}
        model.get_parameter(name).copy_(convert_moe_packed_tensors(blocks, scales))
    store(folder, tensors, {"quant_method": "mxfp4"})
    return model, "f32"


def pack_awq(codes):
    nibbles = codes.view(len(codes), -1, 8)[..., [0, 2, 4, 6, 1, 3, 5, 7]]
    return (nibbles << 4 * torch.arange(8)).sum(-1).int()


def awq_with_scaled_activations(folder):
    model, tensors = build("gpt_neox", folder)
    for name, layer in layers_of(model):
        outputs, inputs = tensors.pop(f"{name}.weight").shape
        codes, zeros = torch.randint(16, (inputs, outputs)), torch.randint(6, 10, (1, outputs))
        scales = (0.01 + 0.01 * torch.rand(1, outputs)).half()
        layer.weight.copy_(((codes - zeros) * scales.float()).T)
        parts = dict(qweight=pack_awq(codes), qzeros=pack_awq(zeros), scales=scales)
        tensors |= {f"{name}.{part}": value for part, value in parts.items()}
        if name.endswith("dense_4h_to_h"):
            factors = (0.25 + 2 * torch.rand(inputs)).half()
            tensors[name.replace("dense_4h_to_h", "act.scales")] = factors
            layer.register_forward_pre_hook(lambda _, x, factors=factors: x[0] / factors)
    store(folder, tensors, dict(quant_method="awq", bits=4, group_size=-1, version="gemm"))
    return model, "f32"


def to_fp8(weight):
    scale = weight.abs().max() / 448
    return (weight / scale).to(torch.float8_e4m3fn), scale


def modelopt_with_leftovers(folder):
    model, tensors = build("llama", folder)
    for name, layer in layers_of(model):
        codes, scale = to_fp8(layer.weight)
        layer.weight.copy_(codes.float() * scale)
        factors = 0.25 + 2 * torch.rand(layer.in_features)
        layer.register_forward_pre_hook(lambda _, x, factors=factors: x[0] * factors)
        parts = dict(weight=codes, weight_scale=scale, input_scale=scale, pre_quant_scale=factors)
        if name.endswith("k_proj"):
            parts["k_scale"] = scale
        tensors |= {f"{name}.{part}": value for part, value in parts.items()}
    store(folder, tensors)
    (folder / "hf_quant_config.json").write_text('{"quantization": {"quant_algo": "FP8"}}')
    return model, "f32"


def llama4_with_experts_apart(folder):
    settings = dict(num_local_experts=3, intermediate_size_mlp=96, head_dim=16)
    model, tensors = build("llama4_text", folder, **settings)
    for name in [name for name in tensors if ".experts." in name]:
        del tensors[name]
        experts, _, stack = name.rpartition(".")
        parts = ["gate_proj", "up_proj"] if stack == "gate_up_proj" else [stack]
        for number, expert in enumerate(model.get_parameter(name).data):
            for part, weight in zip(parts, expert.T.chunk(len(parts)), strict=True):
                codes, scale = to_fp8(weight)
                weight.copy_(codes.float() * scale)
                tensors[f"{experts}.{number}.{part}.weight"] = codes
                tensors[f"{experts}.{number}.{part}.weight_scale"] = scale
    store(folder, tensors, {"quant_method": "fp8"})
    return model, "f32"


CASES = [
    plain,
    router_bias_in_f32,
    gpt_oss,
    awq_with_scaled_activations,
    modelopt_with_leftovers,
    llama4_with_experts_apart,
]


@torch.no_grad()
def check(tool, case, scratch):
    reference, to = case(scratch / "in")
    command = ["convert", scratch / "in", f"{scratch}/out/", "--to", to, "--shard-size", "100KB"]
    subprocess.run([*tool, *command], check=True, stdout=subprocess.DEVNULL)
    assert (scratch / "out/model.safetensors.index.json").exists()
    assert (scratch / "out/generation_config.json").exists()
    model, report = AutoModelForCausalLM.from_pretrained(scratch / "out", output_loading_info=True)
    assert not any(report.values()), report
    assert model.dtype == reference.dtype and not hasattr(model.config, "quantization_config")
    got, expected = model(TOKENS).logits, reference(TOKENS).logits
    # Folding a scale moves one rounding to f32.
    torch.testing.assert_close(got, expected, rtol=0, atol=1e-4)
    print(f"{case.__name__}: logits within {(got - expected).abs().max():.1e}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tool", nargs="+", default=["bazel-bin/tools/nibkern"])
    arguments = parser.parse_args()
    transformers.logging.disable_progress_bar()
    torch.manual_seed(1)
    for case in CASES:
        with tempfile.TemporaryDirectory() as scratch:
            check(arguments.tool, case, Path(scratch))


if __name__ == "__main__":
    main()
