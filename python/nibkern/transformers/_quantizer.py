"""Loads a checkpoint's quantized weights with nibkern's reader. transformers loads the others."""

import logging
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from transformers.quantizers import HfQuantizer
from transformers.utils.quantization_config import QuantizationConfigMixin

from .._model import Model
from .._quantize import dequantize
from .._stack import StackPart
from ..pytorch import copy_to
from ._common import NAME, fall_back, listed, require_half, unsupported
from ._experts import Piece, find_form, is_experts, matrix_names, pack_experts
from ._linear import pack_linear
from ._placement import Renamer, Source, place

_ROOM = "room_for_packing"


class NibkernConfig(QuantizationConfigMixin):  # type: ignore[misc]
    """It has no settings: the reader takes the scheme from the checkpoint's folder."""

    def __init__(self, **_: Any) -> None:
        self.quant_method = NAME


def require_resident(model: Any) -> None:
    homes = set(getattr(model, "hf_device_map", {}).values())
    if "disk" in homes or ("cpu" in homes and len(homes) > 1):
        raise unsupported("device_map offloads layers, which packed weights cannot follow")


class NibkernQuantizer(HfQuantizer):  # type: ignore[misc]
    """The class for transformers' registry of quantizers."""

    requires_calibration = True  # It takes only weights that are stored quantized.
    is_trainable = False
    is_compileable = True

    def is_serializable(self, *_: Any, **_named: Any) -> bool:
        return False

    def update_dtype(self, dtype: torch.dtype) -> torch.dtype:
        require_half(dtype)
        return dtype

    def _process_model_before_weight_loading(
        self, model: Any, checkpoint_files: list[str], **_: Any
    ) -> None:
        folder, rename = Path(checkpoint_files[0]).parent, Renamer(model)
        self._checkpoint = checkpoint = Model(folder)
        placed = place(model, checkpoint, rename)
        ignored = set(model._keys_to_ignore_on_load_unexpected or ())
        spare = [rename(source.name)[0] for source in placed.pop("", [])]
        if spare := [name for name in spare if not any(re.search(p, name) for p in ignored)]:
            logging.getLogger(NAME).warning("the model has no place for %s", listed(spare))

        # Codes and scales have no parameter. A pattern serves all layers and experts.
        for name in Model(folder, as_stored=True):
            if name not in checkpoint or checkpoint[name].dtype is None:
                ignored.add("^" + re.sub(r"\d+", r"\\d+", re.escape(rename(name)[0])) + "$")
        model._keys_to_ignore_on_load_unexpected = ignored

        self._sources: dict[str, dict[str, list[Source]]] = {}
        for target, sources in placed.items():
            if target in model.all_tied_weights_keys.values():
                raise unsupported(f"{target} is quantized, and another parameter is tied to it")
            model.all_tied_weights_keys.pop(target, None)
            path, _dot, name = target.rpartition(".")
            self._sources.setdefault(path, {})[name] = sources
        for path, matrices in self._sources.items():
            self._make_room(model.get_submodule(path), matrices)
        self._plain = dict(model.named_parameters())

    def _make_room(self, module: Any, matrices: dict[str, list[Source]]) -> None:
        """Hides the parameters from the loader. A buffer of their size gets them a device."""
        size = 0
        for name, sources in matrices.items():
            # The model's initialisation still wants to find a tensor.
            setattr(module, name, module._parameters.pop(name).detach())
            size += sum(self._checkpoint[source.name].bytes for source in sources)
        room = torch.empty(size, dtype=torch.uint8, device="meta")
        module.register_buffer(_ROOM, room, persistent=False)

    def _process_model_after_weight_loading(self, model: Any, **_: Any) -> Any:
        require_resident(model)
        self._finish_plain(model)
        dequantized = []
        for path, matrices in self._sources.items():
            module = model.get_submodule(path)
            device = getattr(module, _ROOM).device
            delattr(module, _ROOM)
            if is_experts(module):
                self._load_experts(path, module, matrices, device)
                continue
            for name, (source,) in matrices.items():
                empty, matrix = vars(module).pop(name), self._load(source, device)
                if type(module) is torch.nn.Linear:
                    pack_linear(module, matrix, device, empty.dtype)
                else:
                    dequantize(values := torch.empty_like(empty, device=device), matrix)
                    setattr(module, name, torch.nn.Parameter(values))
                    dequantized.append(f"{path}.{name}")
        if dequantized:
            fall_back(listed(dequantized), "it is in no plain linear layer, so it is dequantized")
        del self._checkpoint, self._sources, self._plain
        return model

    def _finish_plain(self, model: Any) -> None:
        """Under a quantizer, transformers checks no shape and converts no renamed weight."""
        exceptions = model._get_dtype_plan(model.config.dtype)
        for name, empty in self._plain.items():
            parameter = model.get_parameter(name)
            if parameter.shape != empty.shape:
                shapes = f"{list(parameter.shape)}, and the model needs {list(empty.shape)}"
                raise unsupported(f"{name} has shape {shapes}")
            kept = (dtype for pattern, dtype in exceptions.items() if re.search(pattern, name))
            parameter.data = parameter.data.to(next(kept, empty.dtype))

    def _load(self, source: Source, device: torch.device) -> Any:
        matrix = copy_to(self._checkpoint.load(source.name), device)
        self._checkpoint.evict(source.name)
        return matrix

    def _load_experts(
        self, path: str, module: Any, matrices: dict[str, list[Source]], device: torch.device
    ) -> None:
        # transformers' class for gpt-oss in MXFP4 reads this key, and its plain class does not.
        if module.config.model_type == "gpt_oss":
            module.limit = getattr(module.config, "swiglu_limit", module.limit)
        if (form := find_form(module)) is None:
            raise unsupported(f"{path} is quantized, and has an activation that nibkern lacks")

        def pieces(name: str, whole: StackPart) -> Iterator[Piece]:
            for source in matrices[name]:
                part = whole if source.part == "whole" else source.part
                yield source.expert or 0, part, self._load(source, device)

        up, down = matrix_names(module)
        both = {up: pieces(up, form.part), down: pieces(down, "whole")}
        pack_experts(module, form, device, {name: both[name] for name in matrices})
