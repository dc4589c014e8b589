"""Puts a whole model on nibkern."""

import copy
import os
from pathlib import Path
from typing import Any

import torch
import transformers

from .._runtime import warm_up
from ._common import HALVES, NAME, fall_back, listed, require_half, unsupported
from ._experts import find_form, is_experts, is_packed, matrix_names, pack_experts
from ._linear import convert_linear_layers
from ._quantizer import require_resident

_SCHEME_KEYS = "quantization_config", "compression_config"
_SCHEME_FILES = "quantize_config.json", "quant_config.json", "hf_quant_config.json"
_HUB_OPTIONS = (
    "cache_dir",
    "code_revision",
    "force_download",
    "local_files_only",
    "proxies",
    "revision",
    "subfolder",
    "token",
    "trust_remote_code",
)


def _matrices_obstacle(module: Any) -> str | None:
    for name in matrix_names(module):
        matrices = getattr(module, name)
        if type(matrices) is not torch.nn.Parameter or matrices.dtype not in HALVES:
            return f"{name} is a {type(matrices).__name__} of {matrices.dtype}"
    return None


def _convert_experts(model: Any) -> None:
    layers = {name: module for name, module in model.named_modules() if is_experts(module)}
    left: dict[str, list[str]] = {}
    for name, module in layers.items():
        if is_packed(module):
            continue
        if why := _matrices_obstacle(module):
            left.setdefault(why, []).append(name)
        elif form := find_form(module):
            require_resident(model)
            pack_experts(module, form, module.down_proj.device, {})
        else:
            left.setdefault("nibkern lacks its activation", []).append(name)
    for why, names in left.items():
        fall_back(listed(names), why)

    older = [
        name
        for name, module in model.named_modules()
        if "Experts" in type(module).__name__ and name not in layers and module._parameters
    ]
    if older:
        fall_back(listed(older), "it does not use transformers' ExpertsInterface")


def _copy_configs(model: Any) -> None:
    """A model keeps the very config that it was made from, which others may have too."""
    copies: dict[int, Any] = {}  # So that a part's config stays the one within its parent's.
    for module in model.modules():
        for name, value in vars(module).items():
            if isinstance(value, transformers.PreTrainedConfig):
                vars(module)[name] = copy.deepcopy(value, copies)


def _convert_attention(model: Any) -> None:
    parts = [part for part in model.modules() if isinstance(part, transformers.PreTrainedModel)]
    # Layers are not told of it, and transformers refuses to set it later.
    if any(part.config.output_attentions for part in parts):
        fall_back(f"the attention of {type(model).__name__}", "its config has output_attentions")
        return
    _copy_configs(model)
    model.set_attn_implementation(NAME)
    if left := [type(part).__name__ for part in parts if part.config._attn_implementation != NAME]:
        fall_back(f"the attention of {left[0]}", "it does not use the AttentionInterface")


def apply(model: Any, *, attention: bool = True, linear: bool = True, experts: bool = True) -> Any:
    """Makes a loaded model of f16 or bf16 run those layers on nibkern, and returns it.

    Experts are packed for the device that they are on, and their parameters are freed. Whatever
    nibkern cannot take stays with transformers, and a FallbackWarning names it.
    """
    if not isinstance(model, transformers.PreTrainedModel):
        raise TypeError(f"model is a {type(model).__name__}, and must be a PreTrainedModel")
    require_half(model.dtype)
    if experts:
        _convert_experts(model)
    if linear:
        for why, names in convert_linear_layers(model).items():
            fall_back(listed(names), why)
    if attention:
        _convert_attention(model)
    # generate captures CUDA graphs by itself for a static cache.
    for device in {parameter.device for parameter in model.parameters() if parameter.is_cuda}:
        warm_up(device)
    return model


def from_pretrained(
    name: str | os.PathLike[str],
    model_class: Any = transformers.AutoModelForCausalLM,
    *,
    attention: bool = True,
    linear: bool = True,
    experts: bool = True,
    **options: Any,
) -> Any:
    """`model_class.from_pretrained(name, **options)` and `apply`, for quantized folders too.

    Their weights are packed as they are stored, for the devices of `device_map`.
    """
    for option in "quantization_config", "gguf_file":
        if options.get(option) is not None:
            raise unsupported(f"{option} is not taken; load the model yourself, and call apply")
    hub = {key: options[key] for key in _HUB_OPTIONS if key in options}
    if isinstance(given := options.pop("config", None), transformers.PreTrainedConfig):
        config = copy.deepcopy(given)
    else:
        # The model's class resolves a dtype of "auto".
        late = {key: options.pop(key) for key in ("dtype", "torch_dtype") if key in options}
        config, rest = transformers.AutoConfig.from_pretrained(
            given or name, return_unused_kwargs=True, **options
        )
        options = {key: rest[key] for key in options if key in rest} | hub | late

    configs = config, config.get_text_config(decoder=True)
    folder = Path(name, hub.get("subfolder", ""))
    has_key = any(getattr(part, key, None) for part in configs for key in _SCHEME_KEYS)
    if has_key or any((folder / file).exists() for file in _SCHEME_FILES):
        for part in configs:
            part.quantization_config = {"quant_method": NAME}
    result = model_class.from_pretrained(name, config=config, **options)
    model = result[0] if options.get("output_loading_info") else result
    apply(model, attention=attention, linear=linear, experts=experts)
    return result
