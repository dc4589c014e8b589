"""nibkern in PyTorch's modules. Importing this imports PyTorch and registers the operators.

torch.compile and torch.export register them by themselves. A process that loads an exported program
must import this first, and so must one that gives an operand to torch.export as an input.
"""

import math
from collections.abc import Callable
from typing import Any

import torch

from ._call import Operand, require
from ._cast import cast
from ._described import Recipe, made
from ._errors import Error, Status
from ._formats import BITS
from ._label import labelled_shape
from ._operators import register_inputs
from ._quantize import Quantized
from ._scalars import wrong_type
from ._stack import Stack
from ._torch import DTYPES
from ._view import View
from ._weight import Weight

__all__ = ["PackedStack", "PackedWeight", "copy_to"]

register_inputs()


class _Packed(torch.nn.Module):  # type: ignore[misc]
    """An operand that attaches itself to whichever tensor is now its buffer."""

    def __init__(self, operand: Weight | Stack, kind: type[Operand]) -> None:
        super().__init__()
        require(kind.__name__.lower(), operand, kind)
        if operand.label is None:
            advice = "keep its matrix in the module, and make the Weight in forward"
            raise Error(Status.INVALID, f"weight is used in place, not packed; {advice}")
        if not isinstance(operand.buffer, torch.Tensor):
            raise wrong_type("its buffer", operand.buffer, "a tensor of PyTorch")
        self.register_buffer("packed", operand.buffer)
        self._maker = f"{kind.__name__}.attach"
        self._set_label(operand.label)

    def _set_label(self, label: str) -> None:
        self._label, self._shape = label, labelled_shape(label)
        self._attached: tuple[int, Any] | None = None

    def _operand(self) -> Any:
        buffer, attached = self._buffers["packed"], self._attached
        if not attached or attached[1].buffer is not buffer or attached[0] != buffer.data_ptr():
            operand = made(*self._recipe)
            self._attached = attached = buffer.data_ptr(), operand
        return attached[1]

    @property
    def _recipe(self) -> Recipe:
        return self._maker, (self.packed, self._label), {}

    @property
    def _struct(self) -> Any:
        return self._operand()._struct

    @property
    def _views(self) -> Any:
        return self._operand()._views

    def _apply(self, fn: Callable[..., Any], recurse: bool = True) -> Any:
        self._attached = None  # It would keep the old buffer alive.
        return super()._apply(fn, recurse)

    def get_extra_state(self) -> torch.Tensor:
        """The label goes with the bytes, so those of another build or card are refused."""
        return torch.tensor(list(self._label.encode()), dtype=torch.uint8, device="cpu")

    def set_extra_state(self, state: torch.Tensor) -> None:
        self._set_label(bytes(state.tolist()).decode())

    def extra_repr(self) -> str:
        return str(list(self._shape))


class PackedWeight(_Packed, Weight):  # type: ignore[misc, override]
    """A packed Weight as a module, whose buffer follows `.to()`. Ops take it as a Weight."""

    def __init__(self, weight: Weight) -> None:
        super().__init__(weight, Weight)


class PackedStack(_Packed, Stack):  # type: ignore[misc, override]
    """A Stack as a module, whose buffer follows `.to()`. Ops take it as a Stack."""

    def __init__(self, stack: Stack) -> None:
        super().__init__(stack, Stack)


_TORCH_DTYPES = {
    ours: getattr(torch, theirs)
    for theirs, ours in DTYPES.items()
    if theirs != "bool" and BITS[ours] >= 8 and hasattr(torch, theirs)
}


def _copy_view(view: View, device: Any) -> Any:
    # In the order of its memory: a transposed copy would be many times slower.
    order = sorted(range(len(view.shape)), key=lambda axis: -abs(view.strides[axis]))
    back = [order.index(axis) for axis in range(len(order))]
    source = view.permute(order)
    home = "cpu" if view.device == "pinned" else view.device
    if (dtype := _TORCH_DTYPES.get(view.dtype)) is not None:
        cast(tensor := torch.empty(source.shape, dtype=dtype, device=home), source)
        return tensor.to(device).permute(back)
    count = math.prod(view.shape)

    def described(memory: torch.Tensor) -> View:
        return View(memory, view.dtype).slice(0, 0, count).reshape(source.shape)

    # Eight elements of any format are whole bytes.
    memory = torch.zeros(-(-count // 8) * BITS[view.dtype], dtype=torch.uint8, device=home)
    cast(described(memory), source)
    return described(memory.to(device)).permute(back)


def copy_to(value: View | Quantized, device: Any) -> Any:
    """Copies what Model.load gives into PyTorch's memory on a device, bit for bit.

    A View becomes a tensor, or a View of one if PyTorch lacks its format. So does each part.
    """
    if not isinstance(value, Quantized):
        return _copy_view(View(value), device)
    parts = {name: _copy_view(view, device) for name, view in value._views.items()}
    return Quantized(**value.arguments | parts)
