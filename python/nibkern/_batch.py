"""A batch of matrices as C takes it: [B, N, ...] seen as [B * N, ...]."""

from . import _abi as abi
from ._errors import Error, Status
from ._layout import shape_of, strides_of
from ._library import lib
from ._scalars import integer


def stacked(name: str, view: abi.nbk_view) -> abi.nbk_view:
    batch, rows, *rest = shape = shape_of(view)
    result, extents = abi.nbk_view(), [integer(f"{name}'s B * N", batch * rows), *rest]
    if lib.nbk_view_reshape(result, view, len(extents), abi.Extents(*extents)) != Status.OK:
        raise Error(
            Status.INVALID,
            f"{name} has shape {list(shape)} and strides {list(strides_of(view))}, so its first "
            "two axes cannot be merged without a copy; make it contiguous",
        )
    return result


def stacked_like(name: str, view: abi.nbk_view, shape: tuple[int, ...]) -> abi.nbk_view:
    """For a view that must have `shape`, which C cannot check once the axes are merged."""
    if shape_of(view) != shape:
        message = f"{name} has shape {list(shape_of(view))}, and must have {list(shape)}"
        raise Error(Status.INVALID, f"{message}, for this batch")
    return stacked(name, view)


def stacked_quantized(name: str, source: abi.nbk_quantized) -> abi.nbk_quantized:
    result = abi.nbk_quantized.from_buffer_copy(source)
    result.codes = stacked(name, source.codes)
    shape, group = shape_of(source.codes), source.group[:3]
    if min(group) < 0:
        raise Error(Status.INVALID, f"{name} has groups of {group}, which must not be negative")
    sizes = [max(1, min(size or extent, extent)) for size, extent in zip(group, shape, strict=True)]
    if sizes[1] < shape[1] and shape[0] > 1 and (sizes[0] > 1 or shape[1] % sizes[1]):
        raise Error(
            Status.UNSUPPORTED,
            f"{name} has shape {list(shape)} and groups of {group}; in a batch, a group must be "
            "whole matrices, or rows of one matrix in a number that divides N",
        )
    result.group = abi.Extents(sizes[0] * sizes[1], group[2])
    counts = [-(-extent // size) for size, extent in zip(sizes, shape, strict=True)]
    for part in "scales", "zero_points", "offsets":
        view = getattr(source, part)
        if view.dtype:
            wanted = (*counts[:2], view.shape[2] if source.group_index.dtype else counts[2])
            setattr(result, part, stacked_like(f"{name}.{part}", view, wanted))
    return result
