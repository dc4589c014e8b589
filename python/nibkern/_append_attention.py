"""The cache's append and attention as one op."""

from collections.abc import Sequence

from . import _abi as abi
from ._attention import attention_options
from ._cache import Cache, PageTable, Rope, append_options, written_cache
from ._call import Call
from ._library import lib, query_bytes
from ._scalars import flag
from ._streams import Stream
from ._tracing import Options, op
from ._view import Tensor


def _rotated_queries(options: Options) -> Sequence[str]:
    """q is usually the rope's q_out. Were it only read, a compiler could give it the old values."""
    return () if options.get("rope") is None else ("q",)


@op("out", "lse", "k_cache", "v_cache", "rope.q_out", also=_rotated_queries)
def append_attention(
    out: Tensor,
    k_cache: Cache,
    v_cache: Cache,
    k: Tensor,
    v: Tensor | None,
    slots: Tensor,
    q: Tensor,
    table: PageTable,
    /,
    *,
    rope: Rope | None = None,
    q_norm: Tensor | None = None,
    k_norm: Tensor | None = None,
    v_norm: bool = False,
    weight_plus_one: bool = False,
    epsilon: float | None = None,
    constant_indices: bool = False,
    query_starts: Tensor | None = None,
    sinks: Tensor | None = None,
    slopes: Tensor | None = None,
    mask: Tensor | None = None,
    gate: Tensor | None = None,
    lse: Tensor | None = None,
    window: int | None = None,
    max_length: int | None = None,
    scale: float | None = None,
    soft_cap: float | None = None,
    lse_base_2: bool = False,
    causal: bool = True,
    constant_table: bool = False,
    constant_cache: bool = False,
    workspace: Tensor | None = None,
    device_status: Tensor | None = None,
    stream: Stream | None = None,
    overlap: bool = False,
) -> None:
    """cache_append and then attention, with the keywords of both and the same bits.

    To attend with the rotated queries, pass the rope's `q_out` as q. With `v` None, only K is
    stored, and `v_cache` is just read, as for MLA. `constant_cache` promises that no kernel in
    flight writes the cached tokens that the call reads, cos, sin, the norms' weights or the sinks.
    """
    call = Call(stream, overlap)
    target = call.view("out", out, written=True)
    keys = written_cache(call, "k_cache", k_cache)
    if v is None:
        values = call.operand("v_cache", v_cache, Cache)
    else:
        values = written_cache(call, "v_cache", v_cache)
    tokens = call.view("k", k), call.optional("v", v), call.view("slots", slots)
    queries = call.view("q", q, written=rope is not None)
    pages = call.operand("table", table, PageTable)
    append = append_options(
        call, rope, q_norm, k_norm, v_norm, weight_plus_one, epsilon, constant_indices
    )
    attention = attention_options(
        call,
        query_starts=query_starts,
        sinks=sinks,
        slopes=slopes,
        mask=mask,
        gate=gate,
        lse=lse,
        window=window,
        max_length=max_length,
        scale=scale,
        soft_cap=soft_cap,
        lse_base_2=lse_base_2,
        causal=causal,
        constant_table=constant_table,
    )
    attention.flags |= flag("constant_cache", constant_cache, abi.NBK_ATTENTION_CONSTANT_CACHE)
    inputs = queries, keys, values
    call.run(
        lib.nbk_append_attention,
        target,
        keys,
        values,
        *tokens,
        queries,
        pages,
        append,
        attention,
        device_status=device_status,
        workspace=workspace,
        workspace_bytes=lambda: query_bytes(lib.nbk_attention_workspace, *inputs, pages, attention),
    )
