"""Routing tokens to experts."""

from typing import Literal

from . import _abi as abi
from ._call import Call
from ._errors import Error, Status
from ._library import lib
from ._scalars import INT32, choice, flag, integer, single
from ._streams import Stream
from ._tracing import Options, op
from ._view import Tensor

RouteScore = Literal["softmax", "sigmoid", "sqrt_softplus"]


def ids_unless_given(options: Options) -> tuple[str, ...]:
    return () if options.get("given_ids") else ("ids",)


def route_arguments(
    call: Call,
    ids: Tensor,
    weights: Tensor,
    logits: Tensor,
    *,
    score: RouteScore,
    renormalize: bool,
    scale: float,
    selection_bias: Tensor | None,
    expert_scales: Tensor | None,
    groups: int,
    kept_groups: int,
    group_best_two: bool,
    given_ids: bool,
) -> tuple[abi.nbk_view, abi.nbk_view, abi.nbk_view, abi.nbk_route_options]:
    if single("scale", scale) == 0:  # C takes it for the default.
        raise Error(Status.INVALID, "scale is 0, which would make every weight 0")
    reads_ids = flag("given_ids", given_ids, abi.NBK_ROUTE_GIVEN_IDS)
    chosen = call.view("ids", ids, written=not reads_ids)
    shares, source = call.view("weights", weights, written=True), call.view("logits", logits)
    options = abi.sized(
        abi.nbk_route_options,
        flags=reads_ids
        | flag("renormalize", renormalize, abi.NBK_ROUTE_RENORMALIZE)
        | flag("group_best_two", group_best_two, abi.NBK_ROUTE_GROUP_BEST_TWO),
        selection_bias=call.optional("selection_bias", selection_bias),
        expert_scales=call.optional("expert_scales", expert_scales),
        score=choice("score", score, "NBK_ROUTE"),
        scale=single("scale", scale),
        groups=integer("groups", groups, INT32),
        kept_groups=integer("kept_groups", kept_groups, INT32),
    )
    return chosen, shares, source, options


@op("weights", also=ids_unless_given)
def route(
    ids: Tensor,
    weights: Tensor,
    logits: Tensor,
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
    device_status: Tensor | None = None,
    stream: Stream | None = None,
    overlap: bool = False,
) -> None:
    """Chooses the k experts with the highest score(logits) + selection_bias, best first.

    logits is [T, E], and ids and weights are [T, k]. A weight is its expert's score, over the sum
    of the chosen ones with `renormalize`, times `scale` and expert_scales[id].

    With `groups`, only experts of the `kept_groups` best may be chosen. A group scores as its best
    expert, or as the sum of its best two. With `given_ids`, `ids` is read instead of written.
    """
    call = Call(stream, overlap)
    arguments = route_arguments(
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
    call.run(lib.nbk_route, *arguments, device_status=device_status)
