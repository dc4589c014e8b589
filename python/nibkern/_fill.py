"""Constant and random fills. docs/fill.md defines each value."""

from collections.abc import Sequence

from . import _abi as abi
from ._call import Call
from ._formats import IDS
from ._library import lib
from ._scalars import INT64, UINT64, double, integer, per_axis
from ._streams import Stream
from ._tracing import op
from ._view import Tensor


def _options(
    call: Call,
    out: abi.nbk_view,
    seed: int,
    offset: int,
    device_offset: Tensor | None,
    first_index: int,
    index_strides: Sequence[int] | None,
) -> abi.nbk_fill_options:
    options = abi.sized(
        abi.nbk_fill_options,
        seed=integer("seed", seed, UINT64),
        offset=integer("offset", offset, UINT64),
        device_offset=call.optional("device_offset", device_offset),
        first_index=integer("first_index", first_index),
    )
    if index_strides is not None:
        options.index_strides = abi.Extents(*per_axis("index_strides", index_strides, out.rank))
    return options


@op("out")
def fill_constant(
    out: Tensor, value: float, /, *, stream: Stream | None = None, overlap: bool = False
) -> None:
    """Every element is `value`. For an integer that a double cannot hold, use fill_integers."""
    call = Call(stream, overlap)
    call.run(lib.nbk_fill_constant, call.view("out", out, written=True), double("value", value))


@op("out")
def fill_bits(
    out: Tensor,
    /,
    *,
    seed: int = 0,
    offset: int = 0,
    device_offset: Tensor | None = None,
    first_index: int = 0,
    index_strides: Sequence[int] | None = None,
    stream: Stream | None = None,
    overlap: bool = False,
) -> None:
    """Random bits."""
    call = Call(stream, overlap)
    view = call.view("out", out, written=True)
    options = _options(call, view, seed, offset, device_offset, first_index, index_strides)
    call.run(lib.nbk_fill_bits, view, options)


@op("out")
def fill_uniform(
    out: Tensor,
    low: float,
    high: float,
    /,
    *,
    seed: int = 0,
    offset: int = 0,
    device_offset: Tensor | None = None,
    first_index: int = 0,
    index_strides: Sequence[int] | None = None,
    stream: Stream | None = None,
    overlap: bool = False,
) -> None:
    """Uniform in [low, high)."""
    call = Call(stream, overlap)
    view = call.view("out", out, written=True)
    options = _options(call, view, seed, offset, device_offset, first_index, index_strides)
    call.run(lib.nbk_fill_uniform, view, double("low", low), double("high", high), options)


@op("out")
def fill_integers(
    out: Tensor,
    low: int,
    max: int,
    /,
    *,
    seed: int = 0,
    offset: int = 0,
    device_offset: Tensor | None = None,
    first_index: int = 0,
    index_strides: Sequence[int] | None = None,
    stream: Stream | None = None,
    overlap: bool = False,
) -> None:
    """The integers from `low` to `max`, both included."""
    call = Call(stream, overlap)
    view = call.view("out", out, written=True)
    options = _options(call, view, seed, offset, device_offset, first_index, index_strides)
    # The library reads the bits of a u64's bounds as unsigned.
    limits = UINT64 if view.dtype == IDS["u64"] else INT64
    bounds = integer("low", low, limits), integer("max", max, limits)
    call.run(lib.nbk_fill_integers, view, *bounds, options)


@op("out")
def fill_normal(
    out: Tensor,
    mean: float,
    deviation: float,
    /,
    *,
    seed: int = 0,
    offset: int = 0,
    device_offset: Tensor | None = None,
    first_index: int = 0,
    index_strides: Sequence[int] | None = None,
    stream: Stream | None = None,
    overlap: bool = False,
) -> None:
    """Normally distributed, and saturated."""
    call = Call(stream, overlap)
    view = call.view("out", out, written=True)
    options = _options(call, view, seed, offset, device_offset, first_index, index_strides)
    parameters = double("mean", mean), double("deviation", deviation)
    call.run(lib.nbk_fill_normal, view, *parameters, options)
