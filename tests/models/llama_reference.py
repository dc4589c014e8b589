"""transformers on the weights and cache that the example engine should have. It uses no nibkern."""

import json
import math
import sys
from collections.abc import Iterable
from functools import partial
from pathlib import Path

import torch
import transformers
from safetensors.torch import load_file
from torch.nn.attention import SDPBackend, sdpa_kernel

WEIGHTS = ["stored", "fp8", "int8", "int4"]
CACHES = ["bf16", "f16", "fp8", "int8", "int4"]
INT4_GROUP = 32

Tensors = dict[str, torch.Tensor]


def scale_for(span: torch.Tensor, steps: float, dtype: torch.dtype) -> torch.Tensor:
    # On a GPU, PyTorch divides by a plain number through its reciprocal, which moves ties.
    scale = span / torch.full_like(span, steps)
    return scale.to(dtype).float().clamp(min=torch.finfo(torch.float32).tiny)


def round_rows_to_8_bits(rows: torch.Tensor, scheme: str, scale_dtype: torch.dtype) -> torch.Tensor:
    scale = scale_for(
        rows.abs().amax(-1, keepdim=True), 448 if scheme == "fp8" else 127, scale_dtype
    )
    if scheme == "fp8":
        return (rows / scale).clamp(-448, 448).to(torch.float8_e4m3fn).float() * scale
    return (rows / scale).round().clamp(-128, 127) * scale


def round_rows_to_4_bits(rows: torch.Tensor, scale_dtype: torch.dtype, whole: bool) -> torch.Tensor:
    """With a zero point, which is a whole number or else an f16."""
    low = rows.amin(-1, keepdim=True).clamp(max=0)
    scale = scale_for(rows.amax(-1, keepdim=True).clamp(min=0) - low, 15, scale_dtype)
    zero = (-low / scale).clamp(max=15)
    zero = zero.round() if whole else zero.half().float()
    return ((rows / scale + zero).round().clamp(0, 15) - zero) * scale


def round_weight(weight: torch.Tensor, scheme: str, activations: torch.dtype) -> torch.Tensor:
    if scheme != "int4":
        return round_rows_to_8_bits(weight, scheme, torch.float32)
    columns = weight.shape[1]
    groups = torch.nn.functional.pad(weight, (0, -columns % INT4_GROUP))
    groups = groups.unflatten(1, (-1, INT4_GROUP))
    return round_rows_to_4_bits(groups, activations, True).flatten(1)[:, :columns].contiguous()


def round_heads(heads: torch.Tensor, cache: str, activations: torch.dtype) -> torch.Tensor:
    # Rounding to 16 bits is part of the error under test, so the reference leaves it out.
    if cache in ("bf16", "f16"):
        return heads
    values = heads.float()
    if cache != "int4":
        return round_rows_to_8_bits(values, cache, activations).to(heads.dtype)
    return round_rows_to_4_bits(values, activations, False).to(heads.dtype)


def rotate(heads: torch.Tensor) -> torch.Tensor:
    """By Hadamard blocks of up to 64, in f32. It is its own inverse."""
    size = math.gcd(heads.shape[-1], 64)
    matrix = torch.ones(1, 1, device=heads.device)
    while len(matrix) < size:
        matrix = torch.kron(matrix.new_tensor([[1, 1], [1, -1]]), matrix)
    return (heads.float().unflatten(-1, (-1, size)) @ matrix / size**0.5).flatten(-2)


def attend(cache: str, activations: torch.dtype, module, query, key, value, *others, **options):
    formats = cache.split(",")
    if formats[0] == "int4":
        key = rotate(round_heads(rotate(key), "int4", activations)).to(key.dtype)
    else:
        key = round_heads(key, formats[0], activations)
    value = round_heads(value, formats[-1], activations)
    # Of the other kernels, one does f32 on tensor cores and one takes seconds to start.
    with sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.MATH]):
        sdpa = transformers.AttentionInterface()["sdpa"]
        return sdpa(module, query, key, value, *others, **options)


def unpack(words: torch.Tensor, bits: int) -> torch.Tensor:
    """The unsigned codes in rows of 32-bit words, lowest bits first."""
    shifts = torch.arange(0, 32, bits, dtype=torch.int32, device=words.device)
    return (words[..., None] >> shifts & (1 << bits) - 1).flatten(-2)


def take_gptq(tensors: Tensors, layer: str, config: dict) -> torch.Tensor:
    codes, zeros, scales, groups = (
        tensors.pop(f"{layer}.{part}") for part in ("qweight", "qzeros", "scales", "g_idx")
    )
    is_first_version = config.get("checkpoint_format", "gptq") == "gptq"
    zeros = unpack(zeros, config["bits"]) + int(is_first_version)
    return (unpack(codes.T, config["bits"]) - zeros[groups].T) * scales[groups].T.float()


def take_compressed(tensors: Tensors, layer: str, config: dict) -> torch.Tensor:
    """Only the schemes that `nibkern quantize` writes."""
    scales = tensors.pop(f"{layer}.weight_scale").float()
    if f"{layer}.weight" in tensors:
        levels = tensors.pop(f"{layer}.weight").float()
    else:
        (scheme,) = config["config_groups"].values()
        bits = scheme["weights"]["num_bits"]
        columns = int(tensors.pop(f"{layer}.weight_shape")[1])
        levels = unpack(tensors.pop(f"{layer}.weight_packed"), bits)[:, :columns]
        if (zeros := tensors.pop(f"{layer}.weight_zero_point", None)) is None:
            levels = levels - (1 << bits - 1)
        else:
            zeros = unpack(zeros.T, bits).T[: len(levels)]
            levels = levels - zeros.repeat_interleave(columns // zeros.shape[1], dim=1)
    return levels * scales.repeat_interleave(levels.shape[1] // scales.shape[1], dim=1)


def read_tensors(folder: Path, device: str = "cpu") -> Tensors:
    files = sorted(folder.glob("*.safetensors"))
    return {name: tensor for file in files for name, tensor in load_file(file, device).items()}


def read_dequantized(folder: Path, device: str) -> Tensors:
    tensors = read_tensors(folder, device)
    config = json.loads((folder / "config.json").read_text()).get("quantization_config")
    readers = {"qweight": take_gptq, "weight_scale": take_compressed}
    for name in list(tensors):
        layer, _, part = name.rpartition(".")
        if part in readers:
            tensors[f"{layer}.weight"] = readers[part](tensors, layer, config)
    return tensors


def read_gguf(path: Path, names: Iterable[str], config: transformers.PreTrainedConfig) -> Tensors:
    """The weights of a model without experts, as the gguf package dequantizes them."""
    import gguf  # Nothing else here needs it.

    reader = gguf.GGUFReader(path)
    stored = {tensor.name: tensor for tensor in reader.tensors}
    renamer = gguf.get_tensor_name_map(gguf.MODEL_ARCH.QWEN3, config.num_hidden_layers)
    is_permuted = reader.fields["general.architecture"].contents() == "llama"
    tensors = {}
    for name in names:
        tensor = stored[renamer.get_name(name, try_suffixes=(".weight", ".bias"))]
        values = torch.tensor(gguf.dequantize(tensor.data, tensor.tensor_type))
        if is_permuted and name.split(".")[-2] in ("q_proj", "k_proj"):
            values = (
                values.unflatten(0, (-1, config.head_dim // 2, 2)).transpose(1, 2).flatten(0, 2)
            )
        tensors[name] = values
    return tensors


class Reference:
    def __init__(self, folder: Path, device: str, gguf_file: Path | None = None) -> None:
        config = transformers.AutoConfig.from_pretrained(folder)
        if hasattr(config, "quantization_config"):
            del config.quantization_config
        self.activations = torch.float16 if config.dtype == torch.float16 else torch.bfloat16
        self.device = device
        with torch.device(device):
            self.model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32)
        self.model.eval()
        if gguf_file:
            values = read_gguf(gguf_file, dict(self.model.named_parameters()), config)
            self.tensors = {name: tensor.to(device) for name, tensor in values.items()}
        else:
            self.tensors = read_dequantized(folder, device)
        if unread := self.tensors.keys() - self.model.state_dict().keys():
            sys.exit(f"{folder}: the reference cannot read {min(unread)}")
        for name, buffer in self.model.named_buffers():
            buffer.copy_(self.tensors.get(name, buffer))
        torch.set_float32_matmul_precision("highest")
        torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False

    def use_weights(self, scheme: str) -> None:
        """In f32, as the engine's --weights would round them."""
        tied = self.model.config.tie_word_embeddings
        for name, parameter in self.model.named_parameters():
            weight = self.tensors[name].float()
            is_kept = "kv_b_proj" in name or ("embed_tokens" in name and not tied)
            if scheme != "stored" and weight.dim() == 2 and not is_kept:
                is_head = "layers" not in name
                codes = "int8" if is_head and scheme == "int4" else scheme
                weight = round_weight(weight, codes, self.activations)
            parameter.data = weight

    def round_to_bf16(self) -> None:
        # Module.to would round RoPE's frequencies too, which loading in bf16 does not.
        for parameter in self.model.parameters():
            parameter.data = parameter.data.bfloat16()

    @torch.no_grad()
    def logits(self, tokens: list[int], count: int, cache: str) -> torch.Tensor:
        """Those after each of the last `count` tokens."""
        name = f"{cache.replace(',', '_')}_cache"
        transformers.AttentionInterface.register(name, partial(attend, cache, self.activations))
        masks = transformers.AttentionMaskInterface
        masks.register(name, masks()["sdpa"])
        self.model.set_attn_implementation(name)
        ids = torch.tensor([tokens], device=self.device)
        return self.model(ids, logits_to_keep=count, use_cache=False).logits[0].float()
