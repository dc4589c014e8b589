"""Conversion between formats."""

from typing import Literal

from . import _abi as abi
from ._call import Call
from ._library import lib
from ._scalars import choice
from ._streams import Stream
from ._tracing import op
from ._view import Tensor

Overflow = Literal["default", "saturate", "nonfinite"]
Rounding = Literal["nearest_even", "toward_zero"]


@op("out")
def cast(
    out: Tensor,
    x: Tensor,
    /,
    *,
    overflow: Overflow = "default",
    rounding: Rounding = "nearest_even",
    stream: Stream | None = None,
    overlap: bool = False,
) -> None:
    """out = x, from any format and layout to any other, rounded once."""
    call = Call(stream, overlap)
    options = abi.sized(
        abi.nbk_cast_options,
        overflow=choice("overflow", overflow, "NBK_OVERFLOW"),
        rounding=choice("rounding", rounding, "NBK_ROUND"),
    )
    call.run(lib.nbk_cast, call.view("out", out, written=True), call.view("x", x), options)
