"""The mixture of experts."""

from . import _abi as abi
from ._call import Call, struct_of
from ._library import lib, query_bytes
from ._matmul import Activation
from ._route import RouteScore, ids_unless_given, route_arguments
from ._scalars import INT32, choice, integer, needs, single
from ._stack import Stack
from ._streams import Stream
from ._tracing import eager, op
from ._view import Tensor


def _options(
    call: Call,
    *,
    gate_bias: Tensor | None,
    up_bias: Tensor | None,
    down_bias: Tensor | None,
    residual: Tensor | None,
    norm: Tensor | None,
    epsilon: float | None,
    activation: Activation,
    limit: float | None,
    shared_experts: int,
    shared_gate: Tensor | None,
    first_expert: int,
    all_experts: int | None,
) -> abi.nbk_moe_options:
    if norm is not None:
        needs("norm", "epsilon", epsilon)
    return abi.sized(
        abi.nbk_moe_options,
        gate_bias=call.optional("gate_bias", gate_bias),
        up_bias=call.optional("up_bias", up_bias),
        down_bias=call.optional("down_bias", down_bias),
        residual=call.optional("residual", residual),
        norm=call.optional("norm", norm),
        shared_gate=call.optional("shared_gate", shared_gate),
        epsilon=0 if epsilon is None else single("epsilon", epsilon),
        limit=0 if limit is None else single("limit", limit),
        activation=choice("activation", activation, "NBK_ACTIVATION"),
        shared_experts=integer("shared_experts", shared_experts, INT32),
        first_expert=integer("first_expert", first_expert, INT32),
        all_experts=0 if all_experts is None else integer("all_experts", all_experts, INT32),
    )


def _workspace_bytes(
    x: abi.nbk_view,
    ids: abi.nbk_view | None,
    stacks: tuple[object, object],
    options: abi.nbk_moe_options,
) -> int:
    # The op refuses views of another rank, whatever its workspace is.
    tokens = x.shape[0] if x.rank == 2 else 0
    choices = ids.shape[1] if ids and ids.rank == 2 else 0
    return query_bytes(lib.nbk_moe_workspace, tokens, choices, *stacks, options)


@op("out")
def moe(
    out: Tensor,
    x: Tensor,
    ids: Tensor | None,
    weights: Tensor | None,
    up: Stack,
    down: Stack,
    /,
    *,
    gate_bias: Tensor | None = None,
    up_bias: Tensor | None = None,
    down_bias: Tensor | None = None,
    residual: Tensor | None = None,
    norm: Tensor | None = None,
    epsilon: float | None = None,
    activation: Activation = "none",
    limit: float | None = None,
    shared_experts: int = 0,
    shared_gate: Tensor | None = None,
    first_expert: int = 0,
    all_experts: int | None = None,
    workspace: Tensor | None = None,
    device_status: Tensor | None = None,
    stream: Stream | None = None,
    overlap: bool = False,
) -> None:
    """out[t] = the sum over j of weights[t, j] * expert[ids[t, j]](x[t]), plus residual[t].

    x is [T, K], out [T, N], ids and weights [T, k] or both None, and a bias has a row for each
    expert. An expert is a matmul by `up`, with its norm, activation and limit, then one by `down`.

    Every token takes the stacks' last `shared_experts`, weighted by sigmoid(shared_gate[t]) if that
    is given. The others have the ids from `first_expert` on, out of `all_experts`. Negative ids and
    those of other ranks are skipped, and any other id is a fault.
    """
    call = Call(stream, overlap)
    target, source = call.view("out", out, written=True), call.view("x", x)
    chosen = None if ids is None else call.view("ids", ids)
    shares = call.optional("weights", weights)
    stacks = call.operand("up", up, Stack), call.operand("down", down, Stack)
    options = _options(
        call,
        gate_bias=gate_bias,
        up_bias=up_bias,
        down_bias=down_bias,
        residual=residual,
        norm=norm,
        epsilon=epsilon,
        activation=activation,
        limit=limit,
        shared_experts=shared_experts,
        shared_gate=shared_gate,
        first_expert=first_expert,
        all_experts=all_experts,
    )
    call.run(
        lib.nbk_moe,
        target,
        source,
        chosen,
        shares,
        *stacks,
        options,
        device_status=device_status,
        workspace=workspace,
        workspace_bytes=lambda: _workspace_bytes(source, chosen, stacks, options),
        cpu_needs_workspace=True,
    )


@op("out", "weights", also=ids_unless_given)
def routed_moe(
    out: Tensor,
    ids: Tensor,
    weights: Tensor,
    logits: Tensor,
    x: Tensor,
    up: Stack,
    down: Stack,
    /,
    *,
    score: RouteScore = "softmax",
    renormalize: bool = False,
    scale: float = 1,
    selection_bias: Tensor | None = None,
    expert_scales: Tensor | None = None,
    groups: int = 0,
    kept_groups: int = 0,
    group_best_two: bool = False,
    given_ids: bool = False,
    gate_bias: Tensor | None = None,
    up_bias: Tensor | None = None,
    down_bias: Tensor | None = None,
    residual: Tensor | None = None,
    norm: Tensor | None = None,
    epsilon: float | None = None,
    activation: Activation = "none",
    limit: float | None = None,
    shared_experts: int = 0,
    shared_gate: Tensor | None = None,
    first_expert: int = 0,
    all_experts: int | None = None,
    workspace: Tensor | None = None,
    device_status: Tensor | None = None,
    stream: Stream | None = None,
    overlap: bool = False,
) -> None:
    """`route` and then `moe`, with the keywords of both, the same bits, and moe's workspace.

    For one token on a GPU it is one kernel fewer. `ids` and `weights` are still written.
    """
    call = Call(stream, overlap)
    target, source = call.view("out", out, written=True), call.view("x", x)
    chosen, shares, scores, route_options = route_arguments(
        call,
        ids,
        weights,
        logits,
        score=score,
        renormalize=renormalize,
        scale=scale,
        selection_bias=selection_bias,
        expert_scales=expert_scales,
        groups=groups,
        kept_groups=kept_groups,
        group_best_two=group_best_two,
        given_ids=given_ids,
    )
    stacks = call.operand("up", up, Stack), call.operand("down", down, Stack)
    options = _options(
        call,
        gate_bias=gate_bias,
        up_bias=up_bias,
        down_bias=down_bias,
        residual=residual,
        norm=norm,
        epsilon=epsilon,
        activation=activation,
        limit=limit,
        shared_experts=shared_experts,
        shared_gate=shared_gate,
        first_expert=first_expert,
        all_experts=all_experts,
    )
    call.run(
        lib.nbk_routed_moe,
        target,
        chosen,
        shares,
        scores,
        source,
        *stacks,
        route_options,
        options,
        device_status=device_status,
        workspace=workspace,
        workspace_bytes=lambda: _workspace_bytes(source, chosen, stacks, options),
        cpu_needs_workspace=True,
    )


@eager
def moe_workspace(
    tokens: int, choices: int, up: Stack, down: Stack, /, *, shared_experts: int = 0
) -> int:
    """The bytes of `workspace` for any moe of up to that many tokens, and choices for each."""
    size = integer("tokens", tokens), integer("choices", choices)
    stacks = struct_of("up", up, Stack), struct_of("down", down, Stack)
    shared = integer("shared_experts", shared_experts, INT32)
    options = abi.sized(abi.nbk_moe_options, shared_experts=shared)
    return query_bytes(lib.nbk_moe_workspace, *size, *stacks, options)
