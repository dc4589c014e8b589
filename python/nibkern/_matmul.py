"""The matmul."""

from ctypes import pointer
from typing import Literal

from . import _abi as abi
from ._call import Call, struct_of
from ._library import lib, query_bytes
from ._scalars import choice, flag, integer, needs, single
from ._streams import Stream
from ._tracing import eager
from ._view import Tensor, as_view
from ._weight import Weight

Activation = Literal["none", "silu", "gelu", "gelu_tanh"]


@eager
def matmul(
    out: Tensor,
    x: Tensor,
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
    constant_weights: bool = False,
    workspace: Tensor | None = None,
    device_status: Tensor | None = None,
    stream: Stream | None = None,
    overlap: bool = False,
) -> None:
    """out = activation(x @ weight.T + bias) * (x @ up.T + up_bias) + residual.

    x is [M, K] or [K], of f16 or bf16. With `norm` and `epsilon`, x first goes through rms_norm.
    `constant_weights` promises that no work in flight writes the weights or the norm.
    """
    call = Call(stream, overlap)
    if norm is not None:
        needs("norm", "epsilon", epsilon)
    target, source = call.view("out", out, written=True), call.view("x", x)
    matrix = call.operand("weight", weight, Weight)
    options = abi.sized(
        abi.nbk_matmul_options,
        flags=flag("constant_weights", constant_weights, abi.NBK_MATMUL_CONSTANT_WEIGHTS),
        bias=call.optional("bias", bias),
        residual=call.optional("residual", residual),
        up_bias=call.optional("up_bias", up_bias),
        norm=call.optional("norm", norm),
        epsilon=0 if epsilon is None else single("epsilon", epsilon),
        activation=choice("activation", activation, "NBK_ACTIVATION"),
    )
    if up is not None:
        call.operand("up", up, Weight)
        options.up = pointer(up._struct)
    call.run(
        lib.nbk_matmul,
        target,
        source,
        matrix,
        options,
        device_status=device_status,
        workspace=workspace,
        workspace_bytes=lambda: query_bytes(
            lib.nbk_matmul_workspace, source.shape[0] if source.rank == 2 else 1, matrix, options
        ),
    )


@eager
def matmul_workspace(
    rows: int, weight: Weight, /, *, up: Weight | None = None, norm: Tensor | None = None
) -> int:
    """The bytes of `workspace` for any matmul of up to `rows` rows of x."""
    matrix = struct_of("weight", weight, Weight)
    options = abi.sized(abi.nbk_matmul_options)
    if up is not None:
        options.up = pointer(struct_of("up", up, Weight))
    if norm is not None:
        options.norm = pointer(as_view("norm", norm)._struct)
    return query_bytes(lib.nbk_matmul_workspace, integer("rows", rows), matrix, options)
