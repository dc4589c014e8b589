"""The paged KV cache."""

from collections.abc import Sequence
from ctypes import c_int64, pointer

from . import _abi as abi
from ._call import Call, Operand, require
from ._library import lib
from ._scalars import flag, integer, needs, per_axis, single
from ._streams import Stream
from ._tracing import maker, op
from ._view import Tensor, as_views, structs_of


class Cache(Operand):
    """One side of a cache, K or V, used in place and kept alive.

    `data` is [pages, page size, heads, head size]. Quantized data has `scales`: one, one for each
    head, or [pages, page size, heads, groups], where `group` elements of a head share one.

    For K alone: with `hadamard`, quantized heads are stored rotated, which spreads their outliers.
    `tail` is [pages, page size, heads, count] of bf16: a head's elements after its f8_e4m3 `data`.
    """

    @maker
    def __init__(
        self,
        data: Tensor,
        scales: Tensor | None = None,
        *,
        group: int = 0,
        zero_points: Tensor | None = None,
        hadamard: bool = False,
        tail: Tensor | None = None,
    ) -> None:
        self._views = as_views({"data": data}, scales=scales, zero_points=zero_points, tail=tail)
        parts = structs_of(self._views)
        flags = flag("hadamard", hadamard, abi.NBK_CACHE_HADAMARD)
        self._struct = abi.sized(abi.nbk_cache, flags=flags, group=integer("group", group), **parts)
        # Per-tensor and per-head scales are only read.
        self._written = {name for name, part in parts.items() if name != "scales" or part.rank > 1}

    def _never_written(self, part: str) -> bool:
        scales = self._arguments().get(part) if part == "scales" else None
        return scales is not None and len(scales.shape) <= 1


class PageTable(Operand):
    """The pages of each request. Its tensors are kept alive, and read anew by each op.

    Dense: `pages` is [batch, max pages], and `lengths` counts each request's tokens.
    CSR: `pages` is flat, `indptr` is [batch + 1], and `lengths` counts those in each last page.
    """

    @maker
    def __init__(self, pages: Tensor, lengths: Tensor, *, indptr: Tensor | None = None) -> None:
        self._views = as_views({"pages": pages, "lengths": lengths}, indptr=indptr)
        self._struct = abi.sized(abi.nbk_page_table, **structs_of(self._views))


class Rope(Operand):
    """A rotation for cache_append to apply to k, and for it or rope_apply to apply to q.

    `positions` is [tokens], and names rows of `cos` and `sin`: [positions, rotary size / 2].
    The rotation starts at element `offset` of a head. If that is positive and the rotation ends k's
    head, as in MLA, q may have another head size, and is rotated at its end too.

    For multimodal positions, of [3, tokens], `sections` says how many pairs follow each of the
    three: one section after another (Qwen2-VL), or with `interleaved_sections` in turn (Qwen3.5).
    """

    _struct: abi.nbk_rope

    @maker
    def __init__(
        self,
        positions: Tensor,
        cos: Tensor,
        sin: Tensor,
        *,
        q: Tensor | None = None,
        q_out: Tensor | None = None,
        interleaved: bool = False,
        offset: int = 0,
        sections: Sequence[int] | None = None,
        interleaved_sections: bool = False,
    ) -> None:
        self._views = as_views({"positions": positions, "cos": cos, "sin": sin}, q=q, q_out=q_out)
        flags = flag("interleaved", interleaved, abi.NBK_ROPE_INTERLEAVED)
        flags |= flag(
            "interleaved_sections", interleaved_sections, abi.NBK_ROPE_INTERLEAVED_SECTIONS
        )
        counts = () if sections is None else per_axis("sections", sections, 3)
        self._struct = abi.sized(
            abi.nbk_rope,
            flags=flags,
            offset=integer("offset", offset),
            sections=(c_int64 * 3)(*counts),
            **structs_of(self._views),
        )


def written_cache(call: Call, name: str, cache: Cache) -> object:
    require(name, cache, Cache)
    return call.operand(name, cache, Cache, cache._written)


def _shared_flags(weight_plus_one: bool, constant_indices: bool) -> int:
    flags = flag("weight_plus_one", weight_plus_one, abi.NBK_APPEND_WEIGHT_PLUS_ONE)
    return flags | flag("constant_indices", constant_indices, abi.NBK_APPEND_CONSTANT_INDICES)


def append_options(
    call: Call,
    rope: Rope | None,
    q_norm: Tensor | None,
    k_norm: Tensor | None,
    v_norm: bool,
    weight_plus_one: bool,
    epsilon: float | None,
    constant_indices: bool,
) -> abi.nbk_cache_append_options:
    if q_norm is not None or k_norm is not None:
        needs("k_norm" if q_norm is None else "q_norm", "epsilon", epsilon)
    if flags := flag("v_norm", v_norm, abi.NBK_APPEND_V_NORM):
        needs("v_norm", "epsilon", epsilon)
    options = abi.sized(
        abi.nbk_cache_append_options,
        flags=flags | _shared_flags(weight_plus_one, constant_indices),
        q_norm=call.optional("q_norm", q_norm),
        k_norm=call.optional("k_norm", k_norm),
        epsilon=0 if epsilon is None else single("epsilon", epsilon),
    )
    if rope is not None:
        call.operand("rope", rope, Rope, written=("q_out",))
        options.rope = pointer(rope._struct)
    return options


@op("k_cache", "v_cache", "rope.q_out")
def cache_append(
    k_cache: Cache,
    v_cache: Cache | None,
    k: Tensor,
    v: Tensor | None,
    slots: Tensor,
    /,
    *,
    rope: Rope | None = None,
    q_norm: Tensor | None = None,
    k_norm: Tensor | None = None,
    v_norm: bool = False,
    weight_plus_one: bool = False,
    epsilon: float | None = None,
    constant_indices: bool = False,
    device_status: Tensor | None = None,
    stream: Stream | None = None,
    overlap: bool = False,
) -> None:
    """Stores k and v, each [tokens, heads, head size], at `slots`. A negative slot is skipped.

    `v_cache` and `v` may both be None, as for MLA.
    `q_norm` and `k_norm`, each [head size], are the weights of an RMS norm of each head before the
    rotation. They need `epsilon`, and `q_norm` needs the rope's q. With `weight_plus_one` they
    count as 1 + w. A `k_norm` of [the rope's offset] covers only MLA's latent values. `v_norm`
    gives each head of v a norm with no weight.
    `constant_indices` promises that no kernel in flight writes the slots, or the rope's positions,
    cos or sin.
    """
    call = Call(stream, overlap)
    keys = written_cache(call, "k_cache", k_cache)
    values = None if v_cache is None else written_cache(call, "v_cache", v_cache)
    inputs = call.view("k", k), call.optional("v", v), call.view("slots", slots)
    options = append_options(
        call, rope, q_norm, k_norm, v_norm, weight_plus_one, epsilon, constant_indices
    )
    call.run(lib.nbk_cache_append, keys, values, *inputs, options, device_status=device_status)


@op("rope.q_out")
def rope_apply(
    rope: Rope,
    /,
    *,
    norm: Tensor | None = None,
    weight_plus_one: bool = False,
    epsilon: float | None = None,
    constant_indices: bool = False,
    device_status: Tensor | None = None,
    stream: Stream | None = None,
    overlap: bool = False,
) -> None:
    """What cache_append does to the rope's q, with no cache. A negative position is padding."""
    if norm is not None:
        needs("norm", "epsilon", epsilon)
    call = Call(stream, overlap)
    rotation = call.operand("rope", rope, Rope, written=("q_out",))
    options = abi.sized(
        abi.nbk_rope_apply_options,
        flags=_shared_flags(weight_plus_one, constant_indices),
        norm=call.optional("norm", norm),
        epsilon=0 if epsilon is None else single("epsilon", epsilon),
    )
    call.run(lib.nbk_rope_apply, rotation, options, device_status=device_status)


@op("out")
def cache_gather(
    out: Tensor,
    cache: Cache,
    table: PageTable,
    /,
    *,
    device_status: Tensor | None = None,
    stream: Stream | None = None,
    overlap: bool = False,
) -> None:
    """Reads requests into out, [batch, tokens, heads, head size], with zeros past their ends."""
    call = Call(stream, overlap)
    call.run(
        lib.nbk_cache_gather,
        call.view("out", out, written=True),
        call.operand("cache", cache, Cache),
        call.operand("table", table, PageTable),
        None,
        device_status=device_status,
    )


@op("out")
def cache_copy_pages(
    out: Cache,
    cache: Cache,
    out_pages: Tensor,
    in_pages: Tensor,
    /,
    *,
    device_status: Tensor | None = None,
    stream: Stream | None = None,
    overlap: bool = False,
) -> None:
    """Copies page in_pages[i] of `cache` to page out_pages[i] of `out`, which may be the same."""
    call = Call(stream, overlap)
    call.run(
        lib.nbk_cache_copy_pages,
        written_cache(call, "out", out),
        call.operand("cache", cache, Cache),
        call.view("out_pages", out_pages),
        call.view("in_pages", in_pages),
        None,
        device_status=device_status,
    )
