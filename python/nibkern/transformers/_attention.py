"""Attention on the K and V of transformers' own caches, which it reads in place."""

import sys
from typing import Any

import torch
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import bidirectional_mask_function, causal_mask_function

from .._attention import attention
from .._cache import Cache, PageTable
from ._common import HALVES, fall_back, inference, unsupported
from ._mask import READ_BY_MODEL, Mask, make_mask

_MAX_K_HEAD, _MAX_V_HEAD = 576, 512
_SERVED = {"scaling", "softcap", "s_aux", "is_causal"}
# Models pass on keywords that were meant for other layers, or that the mask already has.
_HARMLESS = {
    "cache_position",
    "deterministic",
    "labels",
    "logits_to_keep",
    "mm_token_type_ids",
    "num_items_in_batch",
    "output_hidden_states",
    "output_router_logits",
    "position_ids",
    "return_dict",
    "sliding_window",
    "token_type_ids",
    "use_cache",
}
# Sparse attention. transformers' plain attention would ignore these too.
_REFUSED = "indices", "block_indices"


def _is_set(value: object) -> bool:
    return value is not None and not (isinstance(value, bool | int | float) and value == 0)


def _obstacle(q: Any, k: Any, v: Any, mask: Any, options: dict[str, Any]) -> str | None:
    for name, value in options.items():
        if name not in _SERVED and name not in _HARMLESS and _is_set(value):
            return f"it has the option {name}"
    if q.dtype not in HALVES or k.dtype != q.dtype or v.dtype != q.dtype:
        return f"Q, K and V are {q.dtype}, {k.dtype} and {v.dtype}"
    k_size, v_size = k.shape[3], v.shape[3]
    if k_size % 8 or v_size % 8 or k_size > _MAX_K_HEAD or v_size > _MAX_V_HEAD:
        return f"its heads have {k_size} elements in K and {v_size} in V"
    if not isinstance(mask, Mask):
        return "its mask is a ready-made tensor"
    return mask.obstacle


def _implied_mask(module: Any, q: Any, k: Any, options: dict[str, Any]) -> Mask:
    """For a layer that asks for none, as in the encoders of images. The rule is that of SDPA."""
    causal = options.get("is_causal")
    causal = getattr(module, "is_causal", True) if causal is None else causal
    is_causal = causal and q.shape[2] > 1
    function = causal_mask_function if is_causal else bidirectional_mask_function
    sizes = {"batch_size": q.shape[0], "q_length": q.shape[2], "kv_length": k.shape[2]}
    mask = make_mask(**sizes, mask_function=function, device=q.device)
    if options.get("sliding_window") is not None:
        mask.obstacle = "it has a sliding_window and no mask"
    return mask


def _in_transformers(module: Any, q: Any, k: Any, v: Any, mask: Any, **options: Any) -> Any:
    if isinstance(mask, Mask):
        mask = mask.dense().to(q.device)
    if not any(_is_set(options.get(name)) for name in ("softcap", "s_aux", "output_attentions")):
        return sdpa_attention_forward(module, q, k, v, mask, **options)
    # SDPA would ignore those.
    eager = getattr(sys.modules[type(module).__module__], "eager_attention_forward", None)
    if eager is None:
        raise unsupported(f"{type(module).__name__} has no eager_attention_forward to fall back on")
    if mask.dtype == torch.bool:
        mask = q.new_zeros(mask.shape).masked_fill(~mask, torch.finfo(q.dtype).min)
    return eager(module, q, k, v, mask, **options)


def _request_pages(x: torch.Tensor) -> Cache:
    """[batch, heads, tokens, head size] with a page for each request."""
    return Cache((x if x.stride(3) == 1 else x.contiguous()).transpose(1, 2))


def _token_pages(x: torch.Tensor) -> Cache:
    """The same with a page for each token: token t of request b is page b * heads * tokens + t."""
    batch, heads, tokens, size = x.shape
    pages = (batch - 1) * heads * tokens + tokens
    return Cache(x.contiguous().as_strided((pages, 1, heads, size), (size, size, tokens * size, 1)))


def _attend(q: Any, k: Any, v: Any, mask: Mask, **options: Any) -> torch.Tensor:
    (batch, heads, queries, _), device = q.shape, q.device
    pages = torch.arange(batch, device=device)[:, None]
    if mask.key_order is None:
        caches = _request_pages(k), _request_pages(v)
    else:
        caches = _token_pages(k), _token_pages(v)
        pages = pages * (k.shape[1] * k.shape[2]) + mask.key_order.to(device)
    lengths = pages.new_full((batch,), k.shape[2]) if mask.lengths is None else mask.lengths
    table = PageTable(pages, lengths.to(device))
    options |= {"causal": mask.causal, "window": mask.window, "mask": mask.bits}

    out = q.new_empty(batch, queries, heads, v.shape[3])
    q, rows = q.transpose(1, 2).flatten(0, 1), out.flatten(0, 1)
    if mask.query_order is None or mask.query_starts is None:
        attention(rows, q, *caches, table, **options)
    else:
        order, packed = mask.query_order.to(device), torch.empty_like(rows)
        starts = mask.query_starts.to(device)
        attention(packed, q[order], *caches, table, query_starts=starts, **options)
        rows.index_copy_(0, order, packed)
    return out


def attention_forward(
    module: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: Any = None,
    **options: Any,
) -> Any:
    """The function for transformers' AttentionInterface."""
    for name in _REFUSED:
        if options.get(name) is not None:
            raise unsupported(f"attention has the option {name}; give nibkern attention=False")
    mask = _implied_mask(module, query, key, options) if attention_mask is None else attention_mask
    if isinstance(mask, Mask) and mask.description["kv_length"] != key.shape[2]:
        # Such a model would have extended a tensor. Only a mask that hides nothing fits any keys.
        hides_keys = mask.causal or mask.lengths is not None or mask.obstacle
        if hides_keys:
            raise unsupported(f"the mask is for another number of keys: {READ_BY_MODEL}")
    if why := _obstacle(query, key, value, mask, options):
        fall_back(f"a call of {type(module).__name__}", why)
        return _in_transformers(module, query, key, value, mask, **options)
    sinks = options.get("s_aux")
    ours = {"scale": options.get("scaling"), "soft_cap": options.get("softcap"), "sinks": sinks}
    out = inference(lambda: _attend(query, key, value, mask, **ours), query, key, value, sinks)
    return out, None
