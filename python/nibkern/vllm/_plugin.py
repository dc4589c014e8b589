"""Hooks nibkern into vLLM's choice of kernels, its loading of a model and its compile cache."""

import functools
import hashlib
from pathlib import Path
from typing import Any

import torch
import vllm
from vllm import envs
from vllm.config import get_current_vllm_config
from vllm.model_executor.model_loader import base_loader

import nibkern as nk

from . import SETTING, _attention, _decoder, _experts, _frozen, _linear, _norm, _quantized
from ._report import Report, logger

# A fused layer stands in for a model's own code, so it is used only where that has been read.
_KNOWN_RELEASES = ("0.26",)
_RELEASE = ".".join(vllm.__version__.split(".")[:2])


@functools.cache
def _build_digest() -> str:
    """A compiled graph holds this plugin's code, and labels that only this library takes."""
    here, digest = Path(__file__).parent, hashlib.sha256()
    for path in (here.parent / "libnibkern.so.1", *sorted(here.glob("*.py"))):
        digest.update(path.read_bytes())
    return digest.hexdigest()


def _check(config: Any) -> None:
    offload = config.offload_config
    refused = {
        f"a model in {config.model_config.dtype} (use --dtype bfloat16 or float16)": (
            config.model_config.dtype not in _linear.FLOATS
        ),
        "LoRA": config.lora_config,
        "offloaded weights": offload.uva.cpu_offload_gb or offload.prefetch.offload_group_size,
        "updates of weights": config.weight_transfer_config,
    }
    if names := [name for name, asked in refused.items() if asked]:
        raise ValueError(f"nibkern cannot serve {' or '.join(names)}; unset {SETTING} for that")


def _initialize_model(original: Any, *, vllm_config: Any, **options: Any) -> Any:
    _check(vllm_config)
    nk.warm_up(torch.empty(0).device)  # vLLM has made the model's device the default.
    return original(vllm_config=vllm_config, **options)


def _process_weights(original: Any, model: Any, model_config: Any, device: Any) -> None:
    config, report = get_current_vllm_config(), Report()
    _attention.survey(model, report)
    _quantized.adopt(model)
    _linear.adopt(model, report)
    _experts.adopt(model, config, report)
    _norm.adopt(model, report)
    if _RELEASE not in _KNOWN_RELEASES:
        report.add("fusion", f"the plugin has not run with vLLM {_RELEASE}")
    else:
        _decoder.fuse(model, config, model_config, report)
    original(model, model_config, device)
    _frozen.forbid_updates(model)
    # From here on no kernel writes a weight, which is the promise of `constant_weights`.
    nk.synchronize(torch.empty(0, device=device).device)
    report.log()


@functools.cache
def install() -> None:
    if _RELEASE not in _KNOWN_RELEASES:
        known = " and ".join(_KNOWN_RELEASES)
        logger.warning("nibkern has run with vLLM %s, and this is %s", known, vllm.__version__)
    # vLLM hashes the value of each variable that it knows into the key of its compile cache.
    envs.environment_variables[SETTING] = _build_digest
    _attention.register()
    _quantized.register()
    # vLLM has no hook for a whole model between its loading and the repacking of its weights.
    for name, hook in (
        ("initialize_model", _initialize_model),
        ("process_weights_after_loading", _process_weights),
    ):
        setattr(base_loader, name, functools.partial(hook, getattr(base_loader, name)))
