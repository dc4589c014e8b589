"""Matrices made ready for matmul and embed."""

import math
from typing import Any

from . import _abi as abi
from ._batch import stacked, stacked_like, stacked_quantized
from ._call import Call, Operand, struct_of
from ._cast import Overflow
from ._described import made
from ._label import changed_label, label_text, labelled_shape, read_label
from ._layout import shape_of
from ._library import check, lib, query_bytes
from ._quantize import Quantized, dequantize_options, described_for_packing, read_for_packing
from ._scalars import flag, parse_device
from ._streams import Stream
from ._tracing import maker, op, query
from ._view import Tensor, as_view


class Weight(Operand):
    """An [N, K] matrix, used in place and kept alive: f16, bf16, f32, or quantized to 8 bits.

    Other quantized matrices are refused as UNSUPPORTED, and need weight_pack. [B, N, K] makes a
    batch of B matrices for matmul; its first two axes must merge without a copy.
    """

    _shape: tuple[int, ...]
    _struct: abi.nbk_weight

    @maker
    def __init__(self, matrix: Tensor | Quantized) -> None:
        self._struct = abi.nbk_weight()
        if isinstance(matrix, Quantized):
            self._views = matrix._views
            source = struct_of("matrix", matrix, Quantized)
            self._shape = shape_of(source.codes)
            check(lib.nbk_weight_init_quantized(self._struct, _as_matrix(source)))
        else:
            self._views = {"matrix": as_view("matrix", matrix)}
            view = self._views["matrix"]._struct
            self._shape = shape_of(view)
            view = stacked("matrix", view) if view.rank == 3 else view
            check(lib.nbk_weight_init(self._struct, view))

    @staticmethod
    def attach(buffer: Tensor, label: str) -> "Weight":
        """A packed weight again, from its `label` and a copy of its `buffer`.

        Another build of nibkern, or another kind of card or memory, is refused.
        """
        weight = object.__new__(Weight)
        weight._attach(buffer, label)
        return weight

    @maker
    def _attach(self, buffer: Tensor, label: str) -> None:
        self._shape, struct = read_label(label, abi.nbk_weight_label)
        self._struct, self._views = abi.nbk_weight(), {"buffer": as_view("buffer", buffer)}
        check(lib.nbk_weight_attach(self._struct, self._views["buffer"]._struct, struct))
        extents = math.prod(self._shape[:-1]), self._shape[-1]
        if len(self._shape) not in (2, 3) or extents != (self._struct.rows, self._struct.columns):
            raise changed_label()

    def _missing(self, name: str) -> Any:
        if name != "_shape":
            return super()._missing(name)
        label = self.label
        return labelled_shape(label) if label else _shape_of(self._arguments()["matrix"])

    @property
    def buffer(self) -> Any:
        """The tensor that holds a packed weight, or None for one in place."""
        return self._arguments().get("buffer")

    @property
    def label(self) -> str | None:
        """All else that `attach` needs, or None for a weight in place."""
        return self._arguments().get("label")

    @property
    def batch(self) -> int | None:
        """B, or None for a single matrix."""
        return self._shape[0] if len(self._shape) == 3 else None

    @property
    def rows(self) -> int:
        """N."""
        return self._shape[-2]

    @property
    def columns(self) -> int:
        """K."""
        return self._shape[-1]


@query
def _shape_of(matrix: Tensor | Quantized) -> tuple[int, ...]:
    return shape_of(described_for_packing("matrix", matrix).codes)


def _as_matrix(source: abi.nbk_quantized) -> abi.nbk_quantized:
    return stacked_quantized("matrix", source) if source.codes.rank == 3 else source


def _pack_options(many_rows: bool) -> abi.nbk_weight_pack_options:
    return abi.sized(
        abi.nbk_weight_pack_options, flags=flag("many_rows", many_rows, abi.NBK_PACK_MANY_ROWS)
    )


@query
def weight_packed_size(
    matrix: Tensor | Quantized, device: object, /, *, many_rows: bool = False
) -> int:
    """The bytes of the buffer for packing `matrix` on a device, which is named as for warm_up."""
    source, options = _as_matrix(described_for_packing("matrix", matrix)), _pack_options(many_rows)
    return query_bytes(lib.nbk_weight_packed_size, source, parse_device(device), options)


@query
def _packed_label(matrix: Tensor | Quantized, device: object, many_rows: bool) -> str:
    source, label = described_for_packing("matrix", matrix), abi.nbk_weight_label()
    where, options = parse_device(device), _pack_options(many_rows)
    check(lib.nbk_weight_packed_label(label, _as_matrix(source), where, options))
    return label_text(shape_of(source.codes), label)


def _traced_weight(buffer: Any, matrix: Tensor | Quantized, /, **options: Any) -> Weight:
    label = _packed_label(matrix, buffer.device, options.get("many_rows", False))
    return Weight.attach(buffer, label)


@op("buffer", result=_traced_weight)
def weight_pack(
    buffer: Tensor,
    matrix: Tensor | Quantized,
    /,
    *,
    many_rows: bool = False,
    device_status: Tensor | None = None,
    stream: Stream | None = None,
    overlap: bool = False,
) -> Weight:
    """Copies `matrix` into a contiguous u8 buffer. The result keeps only the buffer alive.

    [B, N, K] makes a batch, as for Weight. An f32 matrix cannot be packed: give it to Weight.
    """
    call = Call(stream, overlap)
    struct, label = abi.nbk_weight(), abi.nbk_weight_label()
    target = call.view("buffer", buffer, written=True)
    source = read_for_packing(call, "matrix", matrix)
    call.run(
        lib.nbk_weight_pack,
        struct,
        target,
        _as_matrix(source),
        _pack_options(many_rows),
        device_status=device_status,
    )
    check(lib.nbk_weight_get_label(label, struct, target))
    weight: Weight = made("Weight.attach", (buffer, label_text(shape_of(source.codes), label)), {})
    return weight


@op("out")
def weight_dequantize(
    out: Tensor,
    weight: Weight,
    /,
    *,
    overflow: Overflow = "default",
    device_status: Tensor | None = None,
    stream: Stream | None = None,
    overlap: bool = False,
) -> None:
    """out = the values of the matrix that `weight` was made from."""
    call = Call(stream, overlap)
    target, matrix = call.view("out", out, written=True), call.operand("weight", weight, Weight)
    call.run(
        lib.nbk_weight_dequantize,
        target if weight.batch is None else stacked_like("out", target, weight._shape),
        matrix,
        dequantize_options(overflow),
        device_status=device_status,
    )
