"""A layer's experts, packed for moe."""

from typing import Any, Literal

from . import _abi as abi
from ._call import Call, Operand
from ._label import changed_label, label_text, labelled_shape, read_label
from ._library import check, lib, query_bytes
from ._quantize import Quantized, described_for_packing, read_for_packing
from ._scalars import choice, integer, parse_device
from ._streams import Stream
from ._tracing import maker, op, query
from ._view import Tensor, as_view

StackPart = Literal["whole", "gate", "up", "joined", "interleaved"]


def _options(part: StackPart) -> abi.nbk_stack_options:
    return abi.sized(abi.nbk_stack_options, part=choice("part", part, "NBK_STACK"))


class Stack(Operand):
    """Room for `experts` matrices of [N, K], or pairs of a gate and an up, for stack_pack to fill.

    `buffer` is contiguous u8 of stack_size bytes, and is kept alive. `like` and `part` are those
    of any one call of stack_pack. With any part but "whole", the stack is gated.
    """

    _struct: abi.nbk_stack

    def __init__(
        self,
        buffer: Tensor,
        experts: int,
        like: Tensor | Quantized,
        /,
        *,
        part: StackPart = "whole",
    ) -> None:
        self._attach(buffer, _new_label(buffer, experts, like, part))

    @staticmethod
    def attach(buffer: Tensor, label: str) -> "Stack":
        """A stack again, from its `label` and a copy of its `buffer`, as for a Weight."""
        stack = object.__new__(Stack)
        stack._attach(buffer, label)
        return stack

    @maker
    def _attach(self, buffer: Tensor, label: str) -> None:
        shape, struct = read_label(label, abi.nbk_stack_label)
        self._struct, self._views = abi.nbk_stack(), {"buffer": as_view("buffer", buffer)}
        check(lib.nbk_stack_attach(self._struct, self._views["buffer"]._struct, struct))
        if shape != _shape_of(self._struct):
            raise changed_label()

    @property
    def buffer(self) -> Any:
        """The tensor that holds the stack."""
        return self._arguments()["buffer"]

    @property
    def label(self) -> str:
        """All else that `attach` needs."""
        label: str = self._arguments()["label"]
        return label

    @property
    def experts(self) -> int:
        """E."""
        return labelled_shape(self.label)[0]

    @property
    def rows(self) -> int:
        """N, of one matrix."""
        return labelled_shape(self.label)[1]

    @property
    def columns(self) -> int:
        """K."""
        return labelled_shape(self.label)[2]


def _shape_of(stack: abi.nbk_stack) -> tuple[int, int, int]:
    return stack.experts, stack.rows, stack.columns


@query
def _new_label(buffer: Tensor, experts: int, like: Tensor | Quantized, part: StackPart) -> str:
    stack, label, target = abi.nbk_stack(), abi.nbk_stack_label(), as_view("buffer", buffer)._struct
    source, count = described_for_packing("like", like), integer("experts", experts)
    check(lib.nbk_stack_init(stack, target, count, source, _options(part)))
    check(lib.nbk_stack_get_label(label, stack, target))
    return label_text(_shape_of(stack), label)


@query
def stack_size(
    experts: int, like: Tensor | Quantized, device: object, /, *, part: StackPart = "whole"
) -> int:
    """The bytes of the buffer for a Stack on a device, which is named as for warm_up."""
    source, count = described_for_packing("like", like), integer("experts", experts)
    return query_bytes(lib.nbk_stack_size, count, source, parse_device(device), _options(part))


@op("stack")
def stack_pack(
    stack: Stack,
    first: int,
    matrices: Tensor | Quantized,
    /,
    *,
    part: StackPart = "whole",
    device_status: Tensor | None = None,
    stream: Stream | None = None,
    overlap: bool = False,
) -> None:
    """Copies [rows, K] to expert `first`, or [n, rows, K] to n experts from there on.

    "joined" rows are the gate's and then up's, and "interleaved" ones alternate, the gate's first.
    """
    call = Call(stream, overlap)
    call.run(
        lib.nbk_stack_pack,
        call.operand("stack", stack, Stack, written=["buffer"]),
        integer("first", first),
        read_for_packing(call, "matrices", matrices),
        _options(part),
        device_status=device_status,
    )
