"""Attention to a paged cache, and the merge of its results."""

from collections.abc import Callable
from ctypes import pointer
from typing import TypeVar

from . import _abi as abi
from ._cache import Cache, PageTable
from ._call import Call, struct_of
from ._errors import Error, Status
from ._library import lib, query_bytes
from ._scalars import flag, integer, needs, single
from ._streams import Stream
from ._tracing import eager, op
from ._view import Tensor, as_view

Number = TypeVar("Number", int, float)


def _zero_if_absent(
    name: str, value: Number | None, convert: Callable[[str, Number], Number]
) -> Number:
    if value is None:
        return 0
    number = convert(name, value)
    if number == 0:  # The library would take it for an absent option.
        raise Error(Status.INVALID, f"{name} is 0; to leave it out, pass None")
    return number


def _causal_flag(causal: bool) -> int:
    return 0 if flag("causal", causal, 1) else abi.NBK_ATTENTION_NOT_CAUSAL


def attention_options(
    call: Call,
    *,
    query_starts: Tensor | None,
    sinks: Tensor | None,
    slopes: Tensor | None,
    mask: Tensor | None,
    gate: Tensor | None,
    lse: Tensor | None,
    window: int | None,
    max_length: int | None,
    scale: float | None,
    soft_cap: float | None,
    lse_base_2: bool,
    causal: bool,
    constant_table: bool,
) -> abi.nbk_attention_options:
    if base_2 := flag("lse_base_2", lse_base_2, abi.NBK_ATTENTION_LSE_BASE_2):
        needs("lse_base_2", "lse", lse)
    return abi.sized(
        abi.nbk_attention_options,
        flags=base_2
        | _causal_flag(causal)
        | flag("constant_table", constant_table, abi.NBK_ATTENTION_CONSTANT_TABLE),
        query_starts=call.optional("query_starts", query_starts),
        sinks=call.optional("sinks", sinks),
        slopes=call.optional("slopes", slopes),
        mask=call.optional("mask", mask),
        gate=call.optional("gate", gate),
        lse=call.optional("lse", lse, written=True),
        window=_zero_if_absent("window", window, integer),
        max_length=_zero_if_absent("max_length", max_length, integer),
        scale=_zero_if_absent("scale", scale, single),
        soft_cap=_zero_if_absent("soft_cap", soft_cap, single),
    )


@op("out", "lse")
def attention(
    out: Tensor,
    q: Tensor,
    k_cache: Cache,
    v_cache: Cache,
    table: PageTable,
    /,
    *,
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
    workspace: Tensor | None = None,
    device_status: Tensor | None = None,
    stream: Stream | None = None,
    overlap: bool = False,
) -> None:
    """Attention of new tokens to a cache that already holds them.

    q and out are [tokens, query heads, head size]. Without `query_starts`, the requests have
    equally many tokens. `lse` is an output. `constant_table` promises that no kernel in flight
    writes the table or `query_starts`.

    `mask` is [tokens, words] of i32 or u32: bit j % 32 of word j // 32 says whether a query sees
    new token j of its request. With `causal=False`, a `window` reaches both ways. A `workspace` of
    any size gives the same bits. `out` is multiplied by the sigmoid of `gate`, which has its shape.
    """
    call = Call(stream, overlap)
    target = call.view("out", out, written=True)
    inputs = (
        call.view("q", q),
        call.operand("k_cache", k_cache, Cache),
        call.operand("v_cache", v_cache, Cache),
        call.operand("table", table, PageTable),
        attention_options(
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
        ),
    )
    call.run(
        lib.nbk_attention,
        target,
        *inputs,
        device_status=device_status,
        workspace=workspace,
        workspace_bytes=lambda: query_bytes(lib.nbk_attention_workspace, *inputs),
    )


@eager
def attention_workspace(
    q: Tensor,
    k_cache: Cache,
    v_cache: Cache,
    table: PageTable,
    /,
    *,
    query_starts: Tensor | None = None,
    mask: Tensor | None = None,
    window: int | None = None,
    max_length: int | None = None,
    causal: bool = True,
) -> int:
    """The bytes of `workspace` that give full speed to this call, or to a smaller one."""
    caches = struct_of("k_cache", k_cache, Cache), struct_of("v_cache", v_cache, Cache)
    options = abi.sized(
        abi.nbk_attention_options,
        flags=_causal_flag(causal),
        window=_zero_if_absent("window", window, integer),
        max_length=_zero_if_absent("max_length", max_length, integer),
    )
    if query_starts is not None:
        options.query_starts = pointer(as_view("query_starts", query_starts)._struct)
    if mask is not None:
        options.mask = pointer(as_view("mask", mask)._struct)
    inputs = as_view("q", q)._struct, *caches, struct_of("table", table, PageTable)
    return query_bytes(lib.nbk_attention_workspace, *inputs, options)


@op("out", "lse")
def attention_merge(
    out: Tensor,
    parts: Tensor,
    part_lses: Tensor,
    /,
    *,
    lse: Tensor | None = None,
    lse_base_2: bool = False,
    stream: Stream | None = None,
    overlap: bool = False,
) -> None:
    """Merges results of attention over separate tokens, stacked along a new first axis."""
    call = Call(stream, overlap)
    call.run(
        lib.nbk_attention_merge,
        call.view("out", out, written=True),
        call.view("parts", parts),
        call.view("part_lses", part_lses),
        abi.sized(
            abi.nbk_attention_merge_options,
            flags=flag("lse_base_2", lse_base_2, abi.NBK_ATTENTION_LSE_BASE_2),
            lse=call.optional("lse", lse, written=True),
        ),
    )
