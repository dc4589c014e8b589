"""The small models that write_families.py writes, and the forms in which they are stored."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from llama_reference import Tensors

Config = dict[str, Any]

FP8_BLOCK = (16, 32)

TINY: Config = {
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
DEEPSEEK = TINY | {
    "num_key_value_heads": 4,
    "first_k_dense_replace": 1,
    "n_routed_experts": 6,
    "n_group": 3,
    "topk_group": 2,
    "num_experts_per_tok": 3,
    "moe_intermediate_size": 16,
    "kv_lora_rank": 32,
    "qk_rope_head_dim": 8,
    "head_dim": 8,
    "qk_nope_head_dim": 8,
    "v_head_dim": 16,
    "max_position_embeddings": 128,
    "rope_parameters": {
        "rope_type": "yarn",
        "rope_theta": 100.0,
        "factor": 4.0,
        "original_max_position_embeddings": 32,
        "mscale": 0.3,
        "mscale_all_dim": 1.0,
    },
}
DEEPSEEK_V2 = DEEPSEEK | {
    "model_type": "deepseek_v2",
    "q_lora_rank": None,
    "attention_bias": True,
    "topk_method": "group_limited_greedy",
    "routed_scaling_factor": 1.5,
}
DEEPSEEK_V3 = DEEPSEEK | {"model_type": "deepseek_v3", "q_lora_rank": 32}
WHOLE_BLOCKS = {
    "intermediate_size": 64,
    "v_head_dim": 32,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "moe_intermediate_size": 32,
    "kv_lora_rank": 64,
    "qk_nope_head_dim": 16,
    "qk_rope_head_dim": 16,
    "head_dim": 16,
}
GEMMA = TINY | {"sliding_window": 8, "layer_types": ["sliding_attention", "full_attention"]}
VISION = {"hidden_size": 4, "intermediate_size": 4, "num_hidden_layers": 1, "patch_size": 2}
GEMMA3 = {
    "model_type": "gemma3",
    "text_config": GEMMA | {"query_pre_attn_scalar": 24},
    "vision_config": VISION | {"num_attention_heads": 1, "image_size": 4, "vision_use_head": False},
    "mm_tokens_per_image": 4,
}
GEMMA4_TEXT = GEMMA | {
    "model_type": "gemma4_text",
    "hidden_size_per_layer_input": 0,
    "global_head_dim": 32,
    "final_logit_softcapping": 3.0,
}
GEMMA4_MOE = {
    "model_type": "gemma4",
    "text_config": GEMMA4_TEXT
    | {
        "attention_k_eq_v": True,
        "num_global_key_value_heads": 1,
        "enable_moe_block": True,
        "num_experts": 4,
        "top_k_experts": 2,
        "moe_intermediate_size": 16,
    },
    "vision_config": VISION
    | {"num_attention_heads": 1, "num_key_value_heads": 1, "head_dim": 4}
    | {"position_embedding_size": 4},
}
QWEN3_5_TEXT = TINY | {
    "layer_types": ["linear_attention", "full_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 16,
    "rope_parameters": {"rope_theta": 100.0, "partial_rotary_factor": 0.5},
}
QWEN3_5 = QWEN3_5_TEXT | {
    "model_type": "qwen3_5_text",
    "tie_word_embeddings": True,
    "layer_types": ["full_attention", "linear_attention"],
    "linear_num_key_heads": 4,
    "linear_key_head_dim": 16,
}
QWEN3_5_MOE = {
    "model_type": "qwen3_5_moe",
    "text_config": QWEN3_5_TEXT
    | {
        "num_experts": 4,
        "num_experts_per_tok": 2,
        "moe_intermediate_size": 32,
        "shared_expert_intermediate_size": 32,
    },
    "vision_config": VISION
    | {"depth": 1, "num_heads": 1, "out_hidden_size": 32, "num_position_embeddings": 4},
}


def is_projection(name: str) -> bool:
    """Whether it is one of the matrices of a text model's layers, other than a router."""
    module = name.removesuffix(".weight").rpartition(".")[2]
    is_other = any(word in name for word in ("router", "vision", "visual", "mtp.", "eh_proj"))
    return (
        not is_other
        and not module.endswith("bias")
        and ("proj" in module or module in ("w1", "w2", "w3"))
    )


def to_fp8(tensors: Tensors, config: Config, plain: tuple[str, ...] = ()) -> None:
    """In the layout of transformers' FP8Linear and FP8Experts."""
    rows, columns = FP8_BLOCK
    for name in [n for n in tensors if is_projection(n) and not any(word in n for word in plain)]:
        height = tensors[name].shape[-2]
        padded = torch.nn.functional.pad(tensors[name].float(), (0, 0, 0, -height % rows))
        blocks = padded.unflatten(-1, (-1, columns)).unflatten(-3, (-1, rows))
        scales = blocks.abs().amax((-3, -1), keepdim=True) / 448
        codes = (blocks / scales).to(torch.float8_e4m3fn).reshape(padded.shape)
        tensors[name] = codes[..., :height, :].contiguous()
        tensors[f"{name}_scale_inv"] = scales.squeeze(-1).squeeze(-2)
    config["quantization_config"] = {
        "quant_method": "fp8",
        "activation_scheme": "dynamic",
        "weight_block_size": FP8_BLOCK,
    }


def to_mxfp4(tensors: Tensors, config: Config) -> None:
    """Random codes and scales, under the names that gpt-oss is published with."""
    for name in [name for name in tensors if tensors[name].dim() == 3]:
        stack = tensors.pop(name)
        groups = (len(stack), stack.shape[2], stack.shape[1] // 32)
        exponent = 127 + round(float((stack.float().std() / 3).log2()))
        tensors[f"{name}_blocks"] = torch.randint(256, (*groups, 16), dtype=torch.uint8)
        tensors[f"{name}_scales"] = torch.randint(exponent - 1, exponent + 2, groups).byte()
    config["quantization_config"] = {"quant_method": "mxfp4"}


def as_deepseek_v3(tensors: Tensors, config: Config) -> None:
    """With its own code, the keys that only that reads, and a part of its predictor's layer."""
    extra = f"model.layers.{config['num_hidden_layers']}"
    for name in ("eh_proj", "shared_head.head", "self_attn.o_proj"):
        tensors[f"{extra}.{name}.weight"] = torch.randn(FP8_BLOCK).bfloat16()
    to_fp8(tensors, config)
    config["quantization_config"]["fmt"] = "e4m3"
    config["rope_scaling"] = scaling = config.pop("rope_parameters")
    config["rope_theta"] = scaling.pop("rope_theta")
    scaling["type"] = scaling.pop("rope_type")
    del config["rope_interleave"], config["head_dim"], config["qk_head_dim"]
    config |= {"scoring_func": "sigmoid", "topk_method": "noaux_tc", "moe_layer_freq": 1}
    config["auto_map"] = {
        "AutoConfig": "configuration_deepseek.DeepseekV3Config",
        "AutoModelForCausalLM": "modeling_deepseek.DeepseekV3ForCausalLM",
    }


def as_gemma3(_tensors: Tensors, config: Config) -> None:
    """text_config has only what differs from the defaults, under transformers 4's keys."""
    kept = [*TINY, "model_type", "sliding_window", "query_pre_attn_scalar"]
    config["text_config"] = {key: config["text_config"][key] for key in kept} | {
        "sliding_window_pattern": 2,
        "rope_scaling": {"rope_type": "linear", "factor": 8.0},
    }
    del config["tie_word_embeddings"]


def as_gemma4(_tensors: Tensors, config: Config) -> None:
    """With the global layers' own keys, in place of per_layer_config."""
    text = config["text_config"]
    (own,) = text.pop("per_layer_config").values()
    text["global_head_dim"] = own["head_dim"]
    text["num_global_key_value_heads"] = own["num_key_value_heads"]
    text["use_bidirectional_attention"] = "vision"


def as_qwen3_5(tensors: Tensors, _config: Config) -> None:
    """With a part of its predictor, and some vectors in f32."""
    for name in ("mtp.fc", "mtp.layers.0.self_attn.o_proj"):
        tensors[f"{name}.weight"] = torch.randn(FP8_BLOCK).bfloat16()
    for name in tensors:
        if name.endswith(("A_log", "linear_attn.norm.weight")):
            tensors[name] = tensors[name].float()


def as_qwen3_5_fp8(tensors: Tensors, config: Config) -> None:
    """Its shared experts stay plain, as they do in many quantized checkpoints."""
    as_qwen3_5(tensors, config)
    to_fp8(tensors, config, plain=("in_proj_a", "in_proj_b", "shared_expert"))


class Family(NamedTuple):
    settings: Config
    # Beside "stored": values of the engine's --weights, "quantize-" and a scheme of the tool, and
    # "latent_fp8" for MLA's cache.
    runs: tuple[str, ...] = ()
    is_stacked: bool = True
    # Changes what transformers saved to the form in which such models are published.
    publish: Callable[[Tensors, Config], None] | None = None


FAMILIES = {
    "mixtral": Family(MIXTRAL, ("int4", "quantize-fp8"), is_stacked=False),
    "mixtral_stacked": Family(MIXTRAL | {"sliding_window": 8}, ("fp8", "quantize-int4")),
    "qwen3": Family(QWEN3, ("int4",)),
    "qwen3_moe": Family(QWEN3_MOE | ONE_EXPERT_LAYER, ("int8", "quantize-int4"), is_stacked=False),
    "qwen3_moe_fp8": Family(
        QWEN3_MOE | {"hidden_size": 64, "norm_topk_prob": True}, publish=to_fp8
    ),
    "gpt_oss": Family(GPT_OSS, ("int4", "fp8", "quantize-int8")),
    "gpt_oss_mxfp4": Family(
        GPT_OSS | {"hidden_size": 64, "intermediate_size": 96, "swiglu_limit": 2.5},
        publish=to_mxfp4,
    ),
    "deepseek_v2": Family(DEEPSEEK_V2, ("int4", "quantize-int8"), is_stacked=False),
    "deepseek_v3": Family(DEEPSEEK_V3 | {"rope_interleave": False}, ("fp8",)),
    "deepseek_v3_fp8": Family(
        DEEPSEEK_V3 | WHOLE_BLOCKS,
        is_stacked=False,
        publish=as_deepseek_v3,
    ),
    # A small error may flip a code of the cache, and so become too large for any router's margin.
    "deepseek_dense": Family(
        DEEPSEEK_V3 | {"first_k_dense_replace": 2, "kv_lora_rank": 64}, ("latent_fp8",)
    ),
    "gemma3": Family(GEMMA3, ("fp8", "quantize-int4"), is_stacked=False, publish=as_gemma3),
    "gemma4": Family(GEMMA4_TEXT, ("int4",)),
    "gemma4_moe": Family(GEMMA4_MOE, ("int8", "quantize-fp8"), publish=as_gemma4),
    "qwen3_5": Family(QWEN3_5, ("int4", "quantize-int8")),
    "qwen3_5_moe": Family(QWEN3_5_MOE, ("fp8", "quantize-int4"), publish=as_qwen3_5),
    "qwen3_5_moe_fp8": Family(QWEN3_5_MOE, is_stacked=False, publish=as_qwen3_5_fp8),
}
