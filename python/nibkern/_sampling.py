"""From logits to tokens."""

from . import _abi as abi
from ._call import Call
from ._library import lib, query_bytes
from ._scalars import integer
from ._streams import Stream
from ._tracing import eager
from ._view import Tensor


@eager
def argmax(
    out: Tensor,
    logits: Tensor,
    /,
    *,
    device_status: Tensor | None = None,
    workspace: Tensor | None = None,
    stream: Stream | None = None,
    overlap: bool = False,
) -> None:
    """out[i] is the lowest index of the greatest logit in row i. A NaN is a fault."""
    call = Call(stream, overlap)
    target, source = call.view("out", out, written=True), call.view("logits", logits)
    call.run(
        lib.nbk_argmax,
        target,
        source,
        None,
        device_status=device_status,
        workspace=workspace,
        workspace_bytes=lambda: query_bytes(lib.nbk_argmax_workspace, *source.shape[:2], None),
    )


@eager
def argmax_workspace(rows: int, vocabulary: int, /) -> int:
    """The bytes of `workspace` for any argmax of up to that size."""
    size = integer("rows", rows), integer("vocabulary", vocabulary)
    return query_bytes(lib.nbk_argmax_workspace, *size, None)


@eager
def sample(
    out: Tensor,
    logits: Tensor,
    seeds: Tensor,
    positions: Tensor,
    /,
    *,
    temperature: Tensor | None = None,
    top_k: Tensor | None = None,
    top_p: Tensor | None = None,
    device_status: Tensor | None = None,
    stream: Stream | None = None,
    overlap: bool = False,
) -> None:
    """Draws a token for each row of logits, after top-k and then top-p. Each setting is [rows]."""
    call = Call(stream, overlap)
    call.run(
        lib.nbk_sample,
        call.view("out", out, written=True),
        call.view("logits", logits),
        call.view("seeds", seeds),
        call.view("positions", positions),
        abi.sized(
            abi.nbk_sample_options,
            temperature=call.optional("temperature", temperature),
            top_k=call.optional("top_k", top_k),
            top_p=call.optional("top_p", top_p),
        ),
        device_status=device_status,
    )
