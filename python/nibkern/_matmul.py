"""The matmul."""

from ctypes import pointer
from typing import Literal

from . import _abi as abi
from ._batch import stacked_like
from ._call import Call, struct_of
from ._errors import Error, Status
from ._layout import shape_of
from ._library import lib, query_bytes
from ._quantize import Quantized
from ._scalars import choice, flag, integer, needs, single
from ._streams import Stream
from ._tracing import eager, op
from ._view import Tensor, as_view
from ._weight import Weight

Activation = Literal[
    "none", "silu", "gelu", "gelu_tanh", "relu2", "swiglu_oai", "sigmoid", "soft_cap"
]


def _check_x(x: abi.nbk_view, is_quantized: bool, weight: Weight) -> None:
    """C takes any x of rank 3 for a batch. Here the weight says, so leading axes never are one."""
    if weight.batch is None:
        if x.rank in (1, 2):
            return
        wanted = "[M, K] or [K]; reshape it, or for a batch make the weight from [B, N, K]"
    elif is_quantized:
        raise Error(
            Status.UNSUPPORTED, "weight is a batch, so x must be f16 or bf16, not quantized"
        )
    elif x.rank == 3 and x.shape[0] == weight.batch:
        return
    else:
        wanted = f"[{weight.batch}, M, {weight.columns}], for a weight of {list(weight._shape)}"
    raise Error(Status.INVALID, f"x has shape {list(shape_of(x))}, and must be {wanted}")


def _rows(x: abi.nbk_view) -> int:
    rows: int = x.shape[x.rank - 2] if x.rank > 1 else 1
    return rows


def _check_up(up: Weight, weight: Weight) -> None:
    if up._shape != weight._shape:
        shapes = f"weight has shape {list(weight._shape)} and up {list(up._shape)}"
        raise Error(Status.INVALID, f"{shapes}; they must be equal")


def _bias(call: Call, name: str, bias: Tensor | None, weight: Weight) -> object:
    if bias is None or weight.batch is None:
        return call.optional(name, bias)
    return pointer(stacked_like(name, call.view(name, bias), weight._shape[:2]))


@op("out")
def matmul(
    out: Tensor,
    x: Tensor | Quantized,
    weight: Weight,
    /,
    *,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    up: Weight | None = None,
    up_bias: Tensor | None = None,
    norm: Tensor | None = None,
    epsilon: float | None = None,
    activation: Activation = "none",
    limit: float | None = None,
    constant_weights: bool = False,
    workspace: Tensor | None = None,
    device_status: Tensor | None = None,
    stream: Stream | None = None,
    overlap: bool = False,
) -> None:
    """out = activation(x @ weight.T + bias) * (x @ up.T + up_bias) + residual.

    x is [M, K] or [K], of f16 or bf16. With `norm` and `epsilon`, x first goes through rms_norm.
    `limit` caps the gate, and both signs of up. By default only swiglu_oai has one, of 7.
    soft_cap takes no up, and gives limit * tanh(g / limit).
    `constant_weights` promises that no work in flight writes the weights or the norm.

    x may be a Quantized of f8_e4m3 if the weight is one too; there is then no `norm`.
    With a weight made from [B, N, K], x is [B, M, K], out [B, M, N] and a bias [B, N].
    """
    call = Call(stream, overlap)
    if norm is not None:
        needs("norm", "epsilon", epsilon)
    target = call.view("out", out, written=True)
    if isinstance(x, Quantized):
        function, source = lib.nbk_matmul_quantized, call.operand("x", x, Quantized)
        elements = x._struct.codes
    else:
        function = lib.nbk_matmul
        source = elements = call.view("x", x)
    matrix = call.operand("weight", weight, Weight)
    _check_x(elements, isinstance(x, Quantized), weight)
    options = abi.sized(
        abi.nbk_matmul_options,
        flags=flag("constant_weights", constant_weights, abi.NBK_MATMUL_CONSTANT_WEIGHTS),
        bias=_bias(call, "bias", bias, weight),
        residual=call.optional("residual", residual),
        up_bias=_bias(call, "up_bias", up_bias, weight),
        norm=call.optional("norm", norm),
        epsilon=0 if epsilon is None else single("epsilon", epsilon),
        activation=choice("activation", activation, "NBK_ACTIVATION"),
        limit=0 if limit is None else single("limit", limit),
    )
    if up is not None:
        call.operand("up", up, Weight)
        _check_up(up, weight)
        options.up = pointer(up._struct)
    takes_optional = call.allocates_cheaply and not isinstance(x, Quantized)

    def workspace_bytes() -> int:
        # One row has no optional part, so it tells whether any is needed.
        if not takes_optional and query_bytes(lib.nbk_matmul_workspace, 1, matrix, options) == 0:
            return 0
        return query_bytes(lib.nbk_matmul_workspace, _rows(elements), matrix, options)

    call.run(
        function,
        target,
        source,
        matrix,
        options,
        device_status=device_status,
        workspace=workspace,
        workspace_bytes=workspace_bytes,
    )


@eager
def matmul_workspace(
    rows: int, weight: Weight, /, *, up: Weight | None = None, norm: Tensor | None = None
) -> int:
    """The bytes of `workspace` for any matmul of up to `rows` rows of x: M, in a batch too."""
    matrix = struct_of("weight", weight, Weight)
    options = abi.sized(abi.nbk_matmul_options)
    if up is not None:
        options.up = pointer(struct_of("up", up, Weight))
        _check_up(up, weight)
    if norm is not None:
        options.norm = pointer(as_view("norm", norm)._struct)
    return query_bytes(lib.nbk_matmul_workspace, integer("rows", rows), matrix, options)
