"""Linear layers. transformers has no registry for them, so a module changes its class."""

from typing import Any

import torch

from .._matmul import matmul
from .._quantize import Quantized
from .._weight import Weight, weight_dequantize, weight_pack, weight_packed_size
from ._common import HALVES, fall_back, inference, require_home
from ._unsaved import UnsavedWeight


def _product(x: torch.Tensor, weight: Weight, bias: torch.Tensor | None, rows: int) -> torch.Tensor:
    out = x.new_empty(*x.shape[:-1], rows)
    matmul(out.view(-1, rows), x.reshape(-1, x.shape[-1]), weight, bias=bias)
    return out


class Linear(torch.nn.Linear):  # type: ignore[misc]
    """Uses its parameter in place, so it can still be tied, moved and saved."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        weight, bias = self.weight, self.bias
        if x.dtype not in HALVES or x.dtype != weight.dtype:
            fall_back("a linear layer", f"its input is {x.dtype} and its weight {weight.dtype}")
            return super().forward(x)
        rows = weight.shape[0]
        return inference(lambda: _product(x, Weight(weight), bias, rows), x, weight, bias)


class QuantizedLinear(torch.nn.Module):  # type: ignore[misc]
    """Made from a torch.nn.Linear by `pack_linear`."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        require_home(self.home, x)
        return inference(lambda: _product(x, self.matrix, self.bias, self.out_features), x)

    @property
    def weight(self) -> torch.Tensor:
        """For the few models whose own code reads it."""
        fall_back("a quantized layer", "its weight is read, and is dequantized each time")
        out = self.matrix.packed.new_empty(self.out_features, self.in_features, dtype=self.dtype)
        weight_dequantize(out, self.matrix)
        return out


def _become(module: Any, kind: type) -> None:
    module.__class__ = kind
    if "_old_forward" in vars(module):  # accelerate's hook has bound the former class's.
        module._old_forward = kind.forward.__get__(module)  # type: ignore[attr-defined]


def _obstacle(module: Any) -> str | None:
    if type(module) is not torch.nn.Linear:
        return f"it is a {type(module).__name__}"
    if "forward" in vars(module) and "_old_forward" not in vars(module):
        return "its forward was replaced"
    if type(module.weight) is not torch.nn.Parameter:
        return f"its weight is a {type(module.weight).__name__}"
    return None if module.weight.dtype in HALVES else f"it is {module.weight.dtype}"


def convert_linear_layers(model: Any) -> dict[str, list[str]]:
    """Returns the names of those that are left, by the reason."""
    left: dict[str, list[str]] = {}
    for name, module in model.named_modules():
        if isinstance(module, torch.nn.Linear) and not isinstance(module, Linear):
            if why := _obstacle(module):
                left.setdefault(why, []).append(name)
            else:
                _become(module, Linear)
    return left


def pack_linear(module: Any, matrix: Quantized, device: torch.device, dtype: torch.dtype) -> None:
    """For a torch.nn.Linear with no weight."""
    buffer = torch.empty(weight_packed_size(matrix, device), dtype=torch.uint8, device=device)
    module.matrix = UnsavedWeight(weight_pack(buffer, matrix))
    module.home, module.dtype = device.type, dtype
    _become(module, QuantizedLinear)
