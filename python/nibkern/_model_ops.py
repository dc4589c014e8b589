"""The small ops around a model's matmuls."""

from . import _abi as abi
from ._call import Call
from ._errors import Error, Status
from ._library import lib
from ._matmul import Activation
from ._scalars import choice, single
from ._streams import Stream
from ._tracing import eager
from ._view import Tensor
from ._weight import Weight


@eager
def embed(
    out: Tensor,
    table: Weight,
    ids: Tensor,
    /,
    *,
    device_status: Tensor | None = None,
    stream: Stream | None = None,
    overlap: bool = False,
) -> None:
    """out[i] = table[ids[i]]. An id outside the table is a fault."""
    call = Call(stream, overlap)
    target, matrix = call.view("out", out, written=True), call.operand("table", table, Weight)
    if table.batch is not None:
        raise Error(Status.INVALID, f"table has shape {list(table._shape)}, and must be [N, K]")
    call.run(
        lib.nbk_embed,
        target,
        matrix,
        call.view("ids", ids),
        None,
        device_status=device_status,
    )


@eager
def rms_norm(
    out: Tensor,
    x: Tensor,
    weight: Tensor,
    epsilon: float,
    /,
    *,
    residual: Tensor | None = None,
    sum: Tensor | None = None,
    stream: Stream | None = None,
    overlap: bool = False,
) -> None:
    """out = s * weight / sqrt(mean(s^2) + epsilon) by row. s is x + residual, and goes to `sum`."""
    call = Call(stream, overlap)
    call.run(
        lib.nbk_rms_norm,
        call.view("out", out, written=True),
        call.view("x", x),
        call.view("weight", weight),
        single("epsilon", epsilon),
        abi.sized(
            abi.nbk_rms_norm_options,
            residual=call.optional("residual", residual),
            sum=call.optional("sum", sum, written=True),
        ),
    )


@eager
def gate(
    out: Tensor,
    gate: Tensor,
    up: Tensor,
    activation: Activation,
    /,
    *,
    limit: float | None = None,
    stream: Stream | None = None,
    overlap: bool = False,
) -> None:
    """out = activation(gate) * up, all [rows, columns]. `limit` is as in matmul."""
    call = Call(stream, overlap)
    call.run(
        lib.nbk_gate,
        call.view("out", out, written=True),
        call.view("gate", gate),
        call.view("up", up),
        choice("activation", activation, "NBK_ACTIVATION"),
        abi.sized(abi.nbk_gate_options, limit=0 if limit is None else single("limit", limit)),
    )
