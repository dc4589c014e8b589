"""FlashAttention 3 and FlashMLA on a paged cache, as vLLM 0.36 builds and calls them.

Both plan a batch in a kernel of their own. An engine runs that once for all layers, so it is not
timed. With an fp8 cache, FlashAttention 3 needs fp8 queries too.
"""

import importlib.util
from collections.abc import Iterator
from functools import partial

from torch import Tensor

from peer_ops.paged_problem import PagedProblem, PagedShape
from peer_ops.timing import BF16, E4M3, F32, Result, attempt, fastest
from peer_ops.vllm_library import load_ops

FLASH_ATTENTION, FLASH_MLA = "FlashAttention 3", "FlashMLA"
# vLLM fixes the most KV splits in a CUDA graph, which it uses for up to this many tokens.
GRAPH_SPLITS, MOST_GRAPH_QUERIES = 32, 512

IN_BOTH_FORMATS = {
    **{
        f"b{batch}/s{length}": ((length,) * batch, 1)
        for batch, length in ((1, 1024), (1, 8192), (1, 131072), (16, 4096), (64, 4096))
    },
    "ragged": ((32768,) + (8192,) * 3 + (512,) * 60, 1),
    **{f"b16/s4096/q{count}": ((4096,) * 16, count) for count in (4, 8)},
    "b1/s4096/q4096": ((4096,), 4096),
}
# DeepSeek's: a latent row of 512 with a RoPE part of 64, and the scale of its heads of 192.
mla_shape = partial(
    PagedShape, heads=1, head_size=576, latent_size=512, page_size=64, scale=192**-0.5
)
CASES = {
    **{
        f"attention/{format_name}/{name}": PagedShape(lengths, queries, dtype)
        for format_name, dtype in (("bf16", BF16), ("f8_e4m3", E4M3))
        for name, (lengths, queries) in IN_BOTH_FORMATS.items()
    },
    "attention/bf16/b1/s4096/q512": PagedShape((4096,), 512),
    "attention/bf16/b1/s16384/q16384": PagedShape((16384,), 16384),
    "attention/bf16/b1024/s128": PagedShape((128,) * 1024),
    **{
        f"mla/h{heads}/b{batch}/s{length}": mla_shape((length,) * batch, query_heads=heads)
        for batch, length in ((1, 8192), (64, 4096))
        for heads in (16, 128)
    },
}


def flash_attention_us(problem: PagedProblem, splits: int) -> float:
    """With 0 splits it chooses their count itself."""
    ops, shape = load_ops("vllm_flash_attn/_vllm_fa3_C"), problem.shape
    # For MLA its Q and K are the RoPE parts, and q_v multiplies the latent rows, which are V.
    latent = shape.latent_size
    q, k, v, q_v = (
        problem.q[..., latent:],
        problem.k[..., latent:],
        problem.v,
        problem.q[..., :latent],
    )
    common = {
        "cu_seqlens_q": problem.query_starts,
        "seqused_k": problem.lengths,
        "max_seqlen_q": shape.queries,
        "max_seqlen_k": max(shape.lengths),
        "is_causal": True,
        "window_size_left": -1,
        "window_size_right": -1,
        "num_splits": splits,
        "sm_margin": 0,
        **dict.fromkeys(("cu_seqlens_k", "cu_seqlens_k_new", "seqused_q", "leftpad_k", "pack_gqa")),
    }
    plan = ops.get_scheduler_metadata(
        batch_size=problem.batch,
        num_heads=shape.query_heads,
        num_heads_k=shape.heads,
        headdim=k.shape[4],
        headdim_v=v.shape[4],
        qkv_dtype=shape.dtype,
        page_size=shape.page_size,
        max_seqlen_k_new=0,
        has_softcap=False,
        **common,
    )
    ones = q.new_ones(1, dtype=F32).expand(problem.batch, shape.heads)
    options = {
        **common,
        "page_table": problem.table,
        "scheduler_metadata": plan,
        "softmax_scale": shape.scale,
        "softcap": 0.0,
        "is_rotary_interleaved": True,
        "cp_world_size": 1,
        "cp_rank": 0,
        **dict.fromkeys(("q_descale", "k_descale", "v_descale"), ones if q.dtype == E4M3 else None),
        **dict.fromkeys(("rotary_cos", "rotary_sin", "seqlens_rotary")),
        **dict.fromkeys(("k_new", "v_new", "kv_batch_idx", "s_aux", "cp_tot_seqused_k")),
    }

    def call(i: int) -> Tensor:
        ops.fwd(q[i], k[i], v[i], q_v=q_v[i] if latent else None, out=problem.out[i], **options)
        return problem.out[i]

    return problem.checked_us(call)


def flash_mla_us(problem: PagedProblem) -> float:
    decode, shape = load_ops("_flashmla_C").dense_decode_fwd, problem.shape
    q = problem.q.unflatten(1, (problem.batch, shape.queries))
    settings = shape.latent_size, problem.lengths, problem.table, shape.scale, shape.queries > 1
    # A call without a plan makes one, and returns it.
    _, _, *plan = decode(q[0], problem.k[0], *settings, None, None, None)
    return problem.checked_us(lambda i: decode(q[i], problem.k[i], *settings, *plan, None)[0])


def measure(name: str) -> Iterator[Result]:
    shape = CASES[name]
    if importlib.util.find_spec("vllm") is None:
        for peer in [FLASH_ATTENTION, FLASH_MLA] if shape.latent_size else [FLASH_ATTENTION]:
            yield Result(peer, None, "vllm is not installed", is_absent=True)
        return
    problem = PagedProblem(shape)
    forms = {"its own splits": 0}
    if shape.queries <= MOST_GRAPH_QUERIES:
        forms[f"up to {GRAPH_SPLITS} splits"] = GRAPH_SPLITS
    yield fastest(
        attempt(FLASH_ATTENTION, partial(flash_attention_us, problem, splits), form)
        for form, splits in forms.items()
    )
    if shape.latent_size:
        yield attempt(FLASH_MLA, partial(flash_mla_us, problem))
