"""From logits to tokens."""

from . import _abi as abi
from ._call import Call
from ._library import lib, query_bytes
from ._scalars import integer
from ._streams import Stream
from ._tracing import eager, op
from ._view import Tensor


@op("out")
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


@op("out")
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
    min_p: Tensor | None = None,
    device_status: Tensor | None = None,
    stream: Stream | None = None,
    overlap: bool = False,
) -> None:
    """Draws a token for each row of logits, after min-p, top-k and top-p. Settings are [rows]."""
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
            min_p=call.optional("min_p", min_p),
        ),
        device_status=device_status,
    )


@op("out")
def adjust_logits(
    out: Tensor,
    logits: Tensor,
    /,
    *,
    slots: Tensor | None = None,
    history: Tensor | None = None,
    lengths: Tensor | None = None,
    prompt_lengths: Tensor | None = None,
    repetition: Tensor | None = None,
    frequency: Tensor | None = None,
    presence: Tensor | None = None,
    bias_tokens: Tensor | None = None,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    device_status: Tensor | None = None,
    stream: Stream | None = None,
    overlap: bool = False,
) -> None:
    """Applies a sparse bias, then penalties from each request's history, then a grammar's bit mask.

    `slots`, `lengths` and `mask` go by row, and the others by slot. `out` may be `logits`.
    """
    call = Call(stream, overlap)
    call.run(
        lib.nbk_adjust_logits,
        call.view("out", out, written=True),
        call.view("logits", logits),
        abi.sized(
            abi.nbk_adjust_logits_options,
            slots=call.optional("slots", slots),
            history=call.optional("history", history),
            lengths=call.optional("lengths", lengths),
            prompt_lengths=call.optional("prompt_lengths", prompt_lengths),
            repetition=call.optional("repetition", repetition),
            frequency=call.optional("frequency", frequency),
            presence=call.optional("presence", presence),
            bias_tokens=call.optional("bias_tokens", bias_tokens),
            bias=call.optional("bias", bias),
            mask=call.optional("mask", mask),
        ),
        device_status=device_status,
    )


@op("out", "top_tokens", "top_logprobs")
def logprobs(
    out: Tensor,
    logits: Tensor,
    tokens: Tensor,
    /,
    *,
    temperature: Tensor | None = None,
    top_tokens: Tensor | None = None,
    top_logprobs: Tensor | None = None,
    device_status: Tensor | None = None,
    stream: Stream | None = None,
    overlap: bool = False,
) -> None:
    """out[i] = log_softmax(logits[i])[tokens[i]]. The two [rows, n] outputs get the likeliest."""
    call = Call(stream, overlap)
    call.run(
        lib.nbk_logprobs,
        call.view("out", out, written=True),
        call.view("logits", logits),
        call.view("tokens", tokens),
        abi.sized(
            abi.nbk_logprobs_options,
            temperature=call.optional("temperature", temperature),
            top_tokens=call.optional("top_tokens", top_tokens, written=True),
            top_logprobs=call.optional("top_logprobs", top_logprobs, written=True),
        ),
        device_status=device_status,
    )


@op("out", "counts")
def verify_drafts(
    out: Tensor,
    counts: Tensor,
    logits: Tensor,
    drafts: Tensor,
    query_starts: Tensor,
    seeds: Tensor,
    positions: Tensor,
    /,
    *,
    temperature: Tensor | None = None,
    top_k: Tensor | None = None,
    top_p: Tensor | None = None,
    min_p: Tensor | None = None,
    draft_probs: Tensor | None = None,
    draft_logits: Tensor | None = None,
    device_status: Tensor | None = None,
    stream: Stream | None = None,
    overlap: bool = False,
) -> None:
    """Request b gains the counts[b] tokens of `out` from query_starts[b] on.

    drafts[i] is the token proposed for row i's choice, or -1. With no `draft_probs` or
    `draft_logits`, the tokens are those of `sample`.
    """
    call = Call(stream, overlap)
    call.run(
        lib.nbk_verify_drafts,
        call.view("out", out, written=True),
        call.view("counts", counts, written=True),
        call.view("logits", logits),
        call.view("drafts", drafts),
        call.view("query_starts", query_starts),
        call.view("seeds", seeds),
        call.view("positions", positions),
        abi.sized(
            abi.nbk_verify_drafts_options,
            temperature=call.optional("temperature", temperature),
            top_k=call.optional("top_k", top_k),
            top_p=call.optional("top_p", top_p),
            min_p=call.optional("min_p", min_p),
            draft_probs=call.optional("draft_probs", draft_probs),
            draft_logits=call.optional("draft_logits", draft_logits),
        ),
        device_status=device_status,
    )
