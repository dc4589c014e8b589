"""Builds an nbk_view, and sees one's memory as another format."""

import math
import struct
from collections.abc import Sequence

from ._abi import NBK_MAX_RANK, nbk_view
from ._errors import Error, Status
from ._formats import BITS, IDS, NAMES, Dtype
from ._scalars import integers

# One for each rank. Packing is several times faster than setting ctypes fields one by one.
_PACKERS = [
    struct.Struct("Qq4i" + f"{rank}q{8 * (NBK_MAX_RANK - rank)}x" * 2)
    for rank in range(NBK_MAX_RANK + 1)
]


def check_rank(name: str, rank: int) -> None:
    if not 0 <= rank <= NBK_MAX_RANK:
        raise Error(Status.TOO_LARGE, f"{name} has rank {rank}; the range is 0 to {NBK_MAX_RANK}")


def make_view(
    data: int, dtype: Dtype, kind: int, index: int, shape: Sequence[int], strides: Sequence[int]
) -> nbk_view:
    rank = len(shape)
    packed = _PACKERS[rank].pack(data, 0, IDS[dtype], kind, index, rank, *shape, *strides)
    return nbk_view.from_buffer_copy(packed)


def overwrite_view(
    view: nbk_view,
    data: int,
    dtype: Dtype,
    kind: int,
    index: int,
    shape: Sequence[int],
    strides: Sequence[int],
) -> None:
    rank = len(shape)
    _PACKERS[rank].pack_into(view, 0, data, 0, IDS[dtype], kind, index, rank, *shape, *strides)


def shape_of(view: nbk_view) -> tuple[int, ...]:
    return tuple(view.shape[: view.rank])


def strides_of(view: nbk_view) -> tuple[int, ...]:
    return tuple(view.strides[: view.rank])


def contiguous_strides(shape: Sequence[int]) -> list[int]:
    return [math.prod(shape[axis + 1 :]) if all(shape) else 0 for axis in range(len(shape))]


def byte_bounds(shape: Sequence[int], strides: Sequence[int], size: int) -> tuple[int, int]:
    """Where a tensor's bytes start and end, counted from its first element, which it must have."""
    low, high = 0, 1
    for extent, stride in zip(shape, strides, strict=True):
        if stride < 0:
            low += (extent - 1) * stride
        else:
            high += (extent - 1) * stride
    return low * size, high * size


def reinterpret(name: str, view: nbk_view, dtype: Dtype, old_bits: int | None = None) -> nbk_view:
    """The same bits as `dtype`. If the sizes differ, the last axis grows or shrinks."""
    old_bits, bits = old_bits or BITS[NAMES[view.dtype]], BITS[dtype]
    shape, strides = list(shape_of(view)), list(strides_of(view))

    def refuse(reason: str) -> Error:
        layout = f"shape {list(shape_of(view))} and strides {list(strides_of(view))}"
        return Error(Status.INVALID, f"{name}, of {layout}, cannot be seen as {dtype}: {reason}")

    if bits != old_bits:
        if not shape:
            shape, strides = [1], [1]
        # A stride that is never followed may be anything.
        steps = [s * old_bits * (n > 1 and all(shape)) for n, s in zip(shape, strides, strict=True)]
        if shape[-1] > 1 and all(shape) and strides[-1] != 1:
            raise refuse("its last axis is not contiguous")
        if shape[-1] * old_bits % bits or any(step % bits for step in steps[:-1]):
            raise refuse(f"its rows and their distances must be multiples of {bits} bits")
        shape = integers("shape", [*shape[:-1], shape[-1] * old_bits // bits])
        strides = integers("strides", [*(step // bits for step in steps[:-1]), 1])
    first_byte, first_bit = divmod(view.offset * old_bits, 8)
    if first_bit % bits:
        raise refuse(f"it starts at bit {first_bit} of a byte")
    data = view.data + first_byte if view.data else 0
    result = make_view(data, dtype, view.device.kind, view.device.index, shape, strides)
    result.offset = first_bit // bits
    return result
