"""Quantized tensors, and conversion to and from them."""

from collections.abc import Sequence
from typing import Any, Literal

from . import _abi as abi
from ._call import Call, Operand, struct_of
from ._cast import Overflow
from ._library import lib, query_bytes
from ._scalars import choice, flag, per_axis
from ._streams import Stream
from ._tracing import Options, eager, maker, op
from ._view import Tensor, as_view, as_views, structs_of

ScaleRule = Literal["default", "supplied", "round_up", "full_range"]


class Quantized(Operand):
    """Codes, and the tensors that turn them into numbers. It keeps them all alive.

        level = table[code], or the code
        scale = scales[group] * tensor_scale, or / tensor_scale with `divides`
        value = (level - zero_points[group]) * scale + offsets[group]

    `group` says how many indices of each axis share a scale, and 0 is the whole axis. For [N, K],
    (1, 0) is per row and (1, 128) per group. By default there is one group.
    """

    _struct: abi.nbk_quantized

    @maker
    def __init__(
        self,
        codes: Tensor,
        scales: Tensor | None = None,
        *,
        group: Sequence[int] | None = None,
        zero_points: Tensor | None = None,
        offsets: Tensor | None = None,
        tensor_scale: Tensor | None = None,
        divides: bool = False,
        group_index: Tensor | None = None,
        table: Tensor | None = None,
    ) -> None:
        self._views = as_views(
            {"codes": codes},
            scales=scales,
            zero_points=zero_points,
            offsets=offsets,
            tensor_scale=tensor_scale,
            group_index=group_index,
            table=table,
        )
        if self._views.keys().isdisjoint(("scales", "zero_points", "offsets")):
            for name, value in ("group", group), ("group_index", group_index):
                if value is not None:
                    raise TypeError(f"{name} needs scales, zero_points or offsets")
        rank = self._views["codes"]._struct.rank
        self._struct = abi.sized(
            abi.nbk_quantized,
            flags=flag("divides", divides, abi.NBK_QUANTIZED_DIVIDES),
            group=abi.Extents(*(() if group is None else per_axis("group", group, rank))),
            **structs_of(self._views),
        )

    @property
    def arguments(self) -> dict[str, Any]:
        """The tensors and options that it was made from, by their names."""
        return self._arguments()


def described_for_packing(name: str, tensor: Tensor | Quantized) -> abi.nbk_quantized:
    """A plain tensor is codes and nothing else. This is for a function that is no op."""
    if isinstance(tensor, Quantized):
        struct_of(name, tensor, Quantized)
        return tensor._struct
    return abi.sized(abi.nbk_quantized, codes=as_view(name, tensor)._struct)


def read_for_packing(call: Call, name: str, tensor: Tensor | Quantized) -> abi.nbk_quantized:
    """The same for an op's input."""
    if isinstance(tensor, Quantized):
        call.operand(name, tensor, Quantized)
        return tensor._struct
    return abi.sized(abi.nbk_quantized, codes=call.view(name, tensor))


def _quantize_options(rule: ScaleRule, supplied_tensor_scale: bool) -> abi.nbk_quantize_options:
    return abi.sized(
        abi.nbk_quantize_options,
        flags=flag(
            "supplied_tensor_scale", supplied_tensor_scale, abi.NBK_QUANTIZE_SUPPLIED_TENSOR_SCALE
        ),
        rule=choice("rule", rule, "NBK_SCALE"),
    )


def dequantize_options(overflow: Overflow) -> abi.nbk_dequantize_options:
    rule = choice("overflow", overflow, "NBK_OVERFLOW")
    return abi.sized(abi.nbk_dequantize_options, overflow=rule)


def _chosen_parts(rule: str, supplied_tensor_scale: bool) -> list[str]:
    if rule == "supplied":
        return []
    return ["scales", "zero_points"] + ([] if supplied_tensor_scale else ["tensor_scale"])


def _computed_parts(options: Options) -> list[str]:
    rule, supplied = options.get("rule", "default"), options.get("supplied_tensor_scale", False)
    return [f"out.{part}" for part in _chosen_parts(rule, supplied)]


@op("out.codes", also=_computed_parts)
def quantize(
    out: Quantized,
    x: Tensor,
    /,
    *,
    rule: ScaleRule = "default",
    supplied_tensor_scale: bool = False,
    workspace: Tensor | None = None,
    device_status: Tensor | None = None,
    stream: Stream | None = None,
    overlap: bool = False,
) -> None:
    """Computes out's codes from x, and its scales and zero points unless they are supplied."""
    call = Call(stream, overlap)
    options = _quantize_options(rule, supplied_tensor_scale)
    written = ["codes", *_chosen_parts(rule, supplied_tensor_scale)]
    target = call.operand("out", out, Quantized, written)
    call.run(
        lib.nbk_quantize,
        target,
        call.view("x", x),
        options,
        device_status=device_status,
        workspace=workspace,
        workspace_bytes=lambda: query_bytes(lib.nbk_quantize_workspace, target, options),
    )


@eager
def quantize_workspace(
    out: Quantized, /, *, rule: ScaleRule = "default", supplied_tensor_scale: bool = False
) -> int:
    """The bytes of `workspace` that quantize needs."""
    options = _quantize_options(rule, supplied_tensor_scale)
    return query_bytes(lib.nbk_quantize_workspace, struct_of("out", out, Quantized), options)


@op("out")
def dequantize(
    out: Tensor,
    x: Quantized,
    /,
    *,
    overflow: Overflow = "default",
    device_status: Tensor | None = None,
    stream: Stream | None = None,
    overlap: bool = False,
) -> None:
    """out = the values of x. By default they saturate."""
    call = Call(stream, overlap)
    call.run(
        lib.nbk_dequantize,
        call.view("out", out, written=True),
        call.operand("x", x, Quantized),
        dequantize_options(overflow),
        device_status=device_status,
    )
