"""A layer's experts, packed for moe."""

from typing import Literal

from . import _abi as abi
from ._call import Call, Operand
from ._library import check, lib, query_bytes
from ._quantize import Quantized, described_for_packing, read_for_packing
from ._scalars import choice, integer, parse_device
from ._streams import Stream
from ._tracing import eager
from ._view import Tensor, as_view

StackPart = Literal["whole", "gate", "up", "joined", "interleaved"]


def _options(part: StackPart) -> abi.nbk_stack_options:
    return abi.sized(abi.nbk_stack_options, part=choice("part", part, "NBK_STACK"))


class Stack(Operand):
    """Room for `experts` matrices of [N, K], or pairs of a gate and an up, for stack_pack to fill.

    `buffer` is contiguous u8 of stack_size bytes, and is kept alive. `like` and `part` are those
    of any one call of stack_pack. With any part but "whole", the stack is gated.
    """

    __slots__ = ()
    _struct: abi.nbk_stack

    @eager
    def __init__(
        self,
        buffer: Tensor,
        experts: int,
        like: Tensor | Quantized,
        /,
        *,
        part: StackPart = "whole",
    ) -> None:
        self._struct = abi.nbk_stack()
        self._views = {"buffer": as_view("buffer", buffer)}
        source = described_for_packing("like", like)
        target, count = self._views["buffer"]._struct, integer("experts", experts)
        check(lib.nbk_stack_init(self._struct, target, count, source, _options(part)))

    @property
    def experts(self) -> int:
        """E."""
        return int(self._struct.experts)

    @property
    def rows(self) -> int:
        """N, of one matrix."""
        return int(self._struct.rows)

    @property
    def columns(self) -> int:
        """K."""
        return int(self._struct.columns)


@eager
def stack_size(
    experts: int, like: Tensor | Quantized, device: object, /, *, part: StackPart = "whole"
) -> int:
    """The bytes of the buffer for a Stack on a device, which is named as for warm_up."""
    source, count = described_for_packing("like", like), integer("experts", experts)
    return query_bytes(lib.nbk_stack_size, count, source, parse_device(device), _options(part))


@eager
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
