"""Recurrent layers: the short causal convolution and the gated delta rule."""

from ctypes import pointer
from typing import Literal

from . import _abi as abi
from ._call import Call, Operand
from ._errors import Error, Status
from ._library import lib
from ._scalars import choice, flag, needs, single
from ._streams import Stream
from ._tracing import maker, op
from ._view import Tensor, View, as_views, structs_of


def _pointing_to(struct: type[abi.Struct], views: dict[str, View], **fields: object) -> abi.Struct:
    pointers = {name: pointer(part) for name, part in structs_of(views).items()}
    return abi.sized(struct, **pointers, **fields)


class StateBatch(Operand):
    """The tokens and slots of each request. Its tensors are kept alive, and read anew by each op.

    A request starts from the state in its `start_slots`, or from zeros if that is negative. Its
    last state goes to `final_slots`, and the one after each token to `kept_slots`, unless negative.
    Request b has the tokens from query_starts[b] up to the next, or by default an equal share.
    """

    @maker
    def __init__(
        self,
        start_slots: Tensor,
        final_slots: Tensor,
        *,
        query_starts: Tensor | None = None,
        kept_slots: Tensor | None = None,
    ) -> None:
        slots = {"start_slots": start_slots, "final_slots": final_slots}
        self._views = as_views(slots, query_starts=query_starts, kept_slots=kept_slots)
        self._struct = _pointing_to(abi.nbk_state_batch, self._views)


class Conv(Operand):
    """One layer's convolution and its pool of states, used in place and kept alive.

    `weight` is [channels, width], `states` [slots, channels, width - 1] and `bias` [channels].
    """

    _struct: abi.nbk_conv

    @maker
    def __init__(
        self,
        weight: Tensor,
        states: Tensor,
        *,
        bias: Tensor | None = None,
        activation: Literal["none", "silu"] = "none",
    ) -> None:
        self._views = as_views({"weight": weight, "states": states}, bias=bias)
        code = choice("activation", activation, "NBK_ACTIVATION")
        self._struct = _pointing_to(abi.nbk_conv, self._views, activation=code)


@op("out", "conv.states")
def causal_conv(
    out: Tensor,
    x: Tensor,
    conv: Conv,
    batch: StateBatch,
    /,
    *,
    device_status: Tensor | None = None,
    stream: Stream | None = None,
    overlap: bool = False,
) -> None:
    """Convolves each channel of x, [tokens, channels], along the tokens of each request."""
    call = Call(stream, overlap)
    call.run(
        lib.nbk_causal_conv,
        call.view("out", out, written=True),
        call.view("x", x),
        call.operand("conv", conv, Conv, written=("states",)),
        call.operand("batch", batch, StateBatch),
        device_status=device_status,
    )


@op("out", "states", "conv.states")
def delta_rule(
    out: Tensor,
    states: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    a: Tensor,
    b: Tensor,
    batch: StateBatch,
    /,
    *,
    a_log: Tensor | None = None,
    dt_bias: Tensor | None = None,
    scale: float | None = None,
    conv: Conv | None = None,
    norm: Tensor | None = None,
    z: Tensor | None = None,
    activation: Literal["silu", "sigmoid"] | None = None,
    epsilon: float | None = None,
    constant_states: bool = False,
    device_status: Tensor | None = None,
    stream: Stream | None = None,
    overlap: bool = False,
) -> None:
    """The gated delta rule, over f32 `states` of [slots, V heads, V, K].

    q and k are [tokens, K heads, K], before their L2 norm. v and out are [tokens, V heads, V].
    beta is sigmoid(b), of [tokens, V heads]. a has that shape, or for KDA [tokens, V heads, K]. The
    log of the decay is -exp(a_log) * softplus(a + dt_bias), or without `a_log` a itself.

    `conv` first convolves q, k and v. `norm`, `z`, `activation` and `epsilon` together make
    out an RMS norm of each head times activation(z). `constant_states` promises that no kernel in
    flight writes the states that the call starts from.
    """
    call = Call(stream, overlap)
    if scale is not None and single("scale", scale) == 0:  # C takes it for the default.
        raise Error(Status.INVALID, "scale is 0, and must be positive")
    gated_norm = {"norm": norm, "z": z, "activation": activation, "epsilon": epsilon}
    if given := [name for name, value in gated_norm.items() if value is not None]:
        for name, value in gated_norm.items():
            needs(given[0], name, value)
    views = [call.view("out", out, written=True), call.view("states", states, written=True)]
    views += [call.view(name, x) for name, x in zip("qkvab", (q, k, v, a, b), strict=True)]
    options = abi.sized(
        abi.nbk_delta_rule_options,
        flags=flag("constant_states", constant_states, abi.NBK_DELTA_CONSTANT_STATES),
        a_log=call.optional("a_log", a_log),
        dt_bias=call.optional("dt_bias", dt_bias),
        norm=call.optional("norm", norm),
        z=call.optional("z", z),
        activation=0 if activation is None else choice("activation", activation, "NBK_ACTIVATION"),
        epsilon=0 if epsilon is None else single("epsilon", epsilon),
        scale=0 if scale is None else single("scale", scale),
    )
    if conv is not None:
        call.operand("conv", conv, Conv, written=("states",))
        options.conv = pointer(conv._struct)
    requests = call.operand("batch", batch, StateBatch)
    call.run(lib.nbk_delta_rule, *views, requests, options, device_status=device_status)
