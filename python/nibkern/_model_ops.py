"""The small ops around a model's matmuls."""

from . import _abi as abi
from ._call import Call
from ._errors import Error, Status
from ._library import lib
from ._matmul import Activation
from ._quantize import Quantized
from ._scalars import choice, flag, single
from ._streams import Stream
from ._tracing import op
from ._view import Tensor
from ._weight import Weight


def _scale(scale: float | None) -> float:
    if scale is None:
        return 0
    if (factor := single("scale", scale)) == 0:  # Which C takes for none.
        raise Error(Status.INVALID, "scale is 0, and must be another number or None")
    return factor


def _output(call: Call, out: Tensor | Quantized) -> object:
    if isinstance(out, Quantized):
        return call.operand("out", out, Quantized, ("codes", "scales"))
    return call.view("out", out, written=True)


@op("out")
def embed(
    out: Tensor,
    table: Weight,
    ids: Tensor,
    /,
    *,
    scale: float | None = None,
    device_status: Tensor | None = None,
    stream: Stream | None = None,
    overlap: bool = False,
) -> None:
    """out[i] = table[ids[i]] * scale. An id outside the table is a fault."""
    call = Call(stream, overlap)
    target, matrix = call.view("out", out, written=True), call.operand("table", table, Weight)
    if table.batch is not None:
        raise Error(Status.INVALID, f"table has shape {list(table._shape)}, and must be [N, K]")
    call.run(
        lib.nbk_embed,
        target,
        matrix,
        call.view("ids", ids),
        abi.sized(abi.nbk_embed_options, scale=_scale(scale)),
        device_status=device_status,
    )


@op("out", "sum")
def rms_norm(
    out: Tensor | Quantized,
    x: Tensor,
    weight: Tensor | None,
    epsilon: float,
    /,
    *,
    residual: Tensor | None = None,
    sum: Tensor | None = None,
    subtract_mean: bool = False,
    weight_plus_one: bool = False,
    bias: Tensor | None = None,
    before_residual: bool = False,
    scale: float | None = None,
    stream: Stream | None = None,
    overlap: bool = False,
) -> None:
    """out = s * weight / sqrt(mean(s^2) + epsilon) along the last axis.

    s is x + residual, and goes to `sum`. With `subtract_mean` and a `bias` it is a layer norm.
    With `before_residual`, s is x, and the residual is added to the result. `scale` comes last.
    `out` may be a Quantized of f8_e4m3, with f32 scales for each row or each 128 columns of one.
    """
    flags = flag("subtract_mean", subtract_mean, abi.NBK_NORM_SUBTRACT_MEAN)
    flags |= flag("weight_plus_one", weight_plus_one, abi.NBK_NORM_WEIGHT_PLUS_ONE)
    flags |= flag("before_residual", before_residual, abi.NBK_NORM_BEFORE_RESIDUAL)
    call = Call(stream, overlap)
    call.run(
        lib.nbk_rms_norm_quantized if isinstance(out, Quantized) else lib.nbk_rms_norm,
        _output(call, out),
        call.view("x", x),
        call.optional("weight", weight),
        single("epsilon", epsilon),
        abi.sized(
            abi.nbk_rms_norm_options,
            flags=flags,
            residual=call.optional("residual", residual),
            sum=call.optional("sum", sum, written=True),
            bias=call.optional("bias", bias),
            scale=_scale(scale),
        ),
    )


@op("out")
def gate(
    out: Tensor | Quantized,
    gate: Tensor,
    up: Tensor,
    activation: Activation,
    /,
    *,
    limit: float | None = None,
    stream: Stream | None = None,
    overlap: bool = False,
) -> None:
    """out = activation(gate) * up, all [rows, columns]. `limit` is as in matmul.

    `out` may be a Quantized, as in rms_norm.
    """
    call = Call(stream, overlap)
    call.run(
        lib.nbk_gate_quantized if isinstance(out, Quantized) else lib.nbk_gate,
        _output(call, out),
        call.view("gate", gate),
        call.view("up", up),
        choice("activation", activation, "NBK_ACTIVATION"),
        abi.sized(abi.nbk_gate_options, limit=0 if limit is None else single("limit", limit)),
    )


@op("out")
def ordered_sum(
    out: Tensor,
    terms: Tensor,
    /,
    *,
    residual: Tensor | None = None,
    stream: Stream | None = None,
    overlap: bool = False,
) -> None:
    """out = terms[0] + terms[1] + ... + residual, added in f32 in that order and rounded once.

    `terms` is [count, rows, columns], and the others [rows, columns]. `out` may be the residual.
    """
    call = Call(stream, overlap)
    call.run(
        lib.nbk_ordered_sum,
        call.view("out", out, written=True),
        call.view("terms", terms),
        abi.sized(abi.nbk_ordered_sum_options, residual=call.optional("residual", residual)),
    )
