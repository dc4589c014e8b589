"""Writes the GGUF files of tests/models/families, and what transformers computes from them.

The gguf package names, quantizes and writes the tensors. transformers gets the dequantized values
before they are renamed, stacked or permuted, with the config that the file's keys stand for.
"""

import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import gguf
import torch
import transformers
from check_llama import LLAMA3_ROPE, random_model
from llama_reference import Tensors, read_tensors
from safetensors.torch import save_file
from write_families import MIXTRAL, QWEN3_MOE, TINY, expect

FOLDER = Path(__file__).parent / "families"
LINEAR = {"rope_type": "linear", "rope_theta": 500.0, "factor": 4.0}
YARN = LINEAR | {"rope_type": "yarn", "original_max_position_embeddings": 64}
TIED = {"tie_word_embeddings": True}
BIASES = {"attention_bias": True, "mlp_bias": True}
# llama.cpp takes its heads to fill the width.
QWEN2 = TINY | {"model_type": "qwen2", "hidden_size": 64, "rope_parameters": YARN}
SHORT_LLAMA3 = LLAMA3_ROPE | {"original_max_position_embeddings": 32}


class File(NamedTuple):
    architecture: str
    settings: dict[str, Any]
    # A matrix has the type of the first of these that is in its name.
    types: dict[str, str]
    parts: int = 1


MIXED = {"attn_q": "Q4_1", "attn_k": "Q5_1", "attn_v": "Q8_0", "1.ffn_up.": "Q5_0", "": "Q4_0"}
FILES = {
    "llama": File("llama", TINY | {"model_type": "llama", "rope_parameters": SHORT_LLAMA3}, MIXED),
    "llama_plain": File(
        "llama",
        TINY | TIED | BIASES | {"model_type": "llama", "rope_parameters": LINEAR},
        {"ffn_up": "BF16", "": "F16"},
    ),
    "mixtral": File("llama", MIXTRAL, {"ffn_down": "Q8_0", "": "Q4_1"}),
    "qwen2": File("qwen2", QWEN2, MIXED),
    "qwen3": File("qwen3", TINY | TIED | {"model_type": "qwen3"}, {"": "Q8_0"}, parts=2),
    "qwen3_moe": File(
        "qwen3moe", QWEN3_MOE | {"norm_topk_prob": True}, {"_exps": "MXFP4", "": "Q5_0"}
    ),
}


def add_keys(writer: gguf.GGUFWriter, config: transformers.PreTrainedConfig) -> None:
    writer.add_type("model")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config.vocab_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    if config.model_type != "qwen2":
        writer.add_key_length(config.head_dim)
        writer.add_value_length(config.head_dim)
    if writer.arch == "llama":
        writer.add_rope_dimension_count(config.head_dim)
    if hasattr(config, "num_experts_per_tok"):
        writer.add_expert_count(config.num_experts)
        writer.add_expert_used_count(config.num_experts_per_tok)
    if hasattr(config, "moe_intermediate_size"):
        writer.add_expert_feed_forward_length(config.moe_intermediate_size)


def add_rope(writer: gguf.GGUFWriter, model: transformers.PreTrainedModel) -> None:
    rope = model.config.rope_parameters
    writer.add_rope_freq_base(rope["rope_theta"])
    if rope["rope_type"] in ("linear", "yarn"):
        writer.add_rope_scaling_type(gguf.RopeScalingType(rope["rope_type"]))
        writer.add_rope_scaling_factor(rope["factor"])
    if rope["rope_type"] == "yarn":
        writer.add_rope_scaling_orig_ctx_len(rope["original_max_position_embeddings"])
    if rope["rope_type"] == "llama3":
        scaled = type(model.model.rotary_emb)(model.config).inv_freq
        plain = rope["rope_theta"] ** (-torch.arange(len(scaled)) / len(scaled))
        writer.add_tensor("rope_freqs.weight", (plain / scaled).numpy())


def add_tensor(
    writer: gguf.GGUFWriter, file: File, name: str, tensor: torch.Tensor
) -> torch.Tensor:
    """Returns the values that the file holds."""
    architecture = next(k for k, v in gguf.MODEL_ARCH_NAMES.items() if v == file.architecture)
    renamer = gguf.get_tensor_name_map(architecture, file.settings["num_hidden_layers"])
    stored = renamer.get_name(name, try_suffixes=(".weight", ".bias"))
    type_name = next(value for words, value in file.types.items() if words in stored)
    is_f32 = tensor.dim() == 1 or "ffn_gate_inp" in stored
    kind = gguf.GGMLQuantizationType["F32" if is_f32 else type_name]
    data = gguf.quantize(tensor.float().numpy(), kind)
    values = torch.tensor(gguf.dequantize(data, kind))
    if file.architecture == "llama" and stored.split(".")[-2] in ("attn_q", "attn_k"):
        halves = data.reshape(-1, 2, file.settings["head_dim"] // 2, *data.shape[1:])
        data = halves.swapaxes(1, 2).reshape(data.shape)
    writer.add_tensor(stored, data, raw_dtype=kind)
    return values


def add_tensors(writer: gguf.GGUFWriter, file: File, tensors: Tensors) -> None:
    for name, tensor in tensors.items():
        if name.endswith("experts.gate_up_proj"):
            names = [name.replace("gate_up_proj", f"{part}_proj.weight") for part in ("gate", "up")]
            halves = zip(names, tensor.chunk(2, 1), strict=True)
            tensors[name] = torch.cat([add_tensor(writer, file, *half) for half in halves], 1)
        else:
            suffix = ".weight" if name.endswith("experts.down_proj") else ""
            tensors[name] = add_tensor(writer, file, name + suffix, tensor)


def write(name: str, file: File, scratch: Path) -> None:
    model = random_model(file.settings, "cpu")
    model.save_pretrained(scratch, save_original_format=False)
    tensors = read_tensors(scratch)
    most = -(-len(tensors) // file.parts) if file.parts > 1 else 0
    writer = gguf.GGUFWriter(FOLDER / f"{name}.gguf", file.architecture, split_max_tensors=most)
    add_keys(writer, model.config)
    add_rope(writer, model)
    add_tensors(writer, file, tensors)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    save_file(tensors, scratch / "values")
    (scratch / "values").replace(scratch / "model.safetensors")
    last = writer.format_shard_names(FOLDER / f"{name}.gguf")[-1]
    expected = {f"stored.{key}": value.clone() for key, value in expect(scratch).items()}
    save_file(expected, f"{last}.safetensors")
    print(last, flush=True)


def main() -> None:
    transformers.logging.disable_progress_bar()
    torch.set_grad_enabled(False)
    for name, file in FILES.items():
        torch.manual_seed(0)
        with tempfile.TemporaryDirectory() as scratch:
            write(name, file, Path(scratch))


if __name__ == "__main__":
    main()
