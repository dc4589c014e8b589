"""Turns transformers' description of a mask into lengths and pages, once for all layers."""

from typing import Any, NoReturn

import torch
from transformers import masking_utils

from ._common import unsupported

READ_BY_MODEL = "this model's own code reads its attention mask; give nibkern attention=False"


class Mask:
    """The tokens that each request's queries see, or the `obstacle` to saying so."""

    ndim = 4  # So that transformers does not take it for a padding mask.

    def __init__(self, description: dict[str, Any]) -> None:
        self.description = description  # The arguments of transformers' sdpa_mask.
        self.obstacle: str | None = None
        self.causal = True
        self.window: int | None = None
        self.lengths: torch.Tensor | None = None  # [batch], or None for all the keys.
        self.key_order: torch.Tensor | None = None  # [batch, keys], or None if those seen lead.
        self.query_order: torch.Tensor | None = None  # [batch * queries], with the padding last.
        self.query_starts: torch.Tensor | None = None
        self.bits: torch.Tensor | None = None  # The op's `mask`, which then says it all.

    def dense(self) -> torch.Tensor:
        """[batch, 1, queries, keys] of bool."""
        return masking_utils.sdpa_mask(**self.description, allow_is_causal_skip=False)

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"the mask has no {name}: {READ_BY_MODEL}")

    def _refuse(self, *_: object) -> NoReturn:
        raise unsupported(READ_BY_MODEL)

    __getitem__ = __setitem__ = __neg__ = __invert__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = _refuse
    __and__ = __rand__ = __or__ = __ror__ = _refuse

    @classmethod
    def __torch_function__(cls, *_: object, **_named: object) -> NoReturn:
        raise unsupported(READ_BY_MODEL)


def _surely(condition: torch.Tensor) -> bool:
    """Whether a short cut applies. A compiled graph cannot ask, and takes the general way."""
    return not torch.compiler.is_compiling() and bool(condition.all())


def _set_first(flags: torch.Tensor) -> torch.Tensor:
    return (~flags).to(torch.uint8).argsort(stable=True)


def _select_keys(mask: Mask, seen: torch.Tensor) -> None:
    mask.lengths = seen.sum(1)
    if not _surely(seen[:, 1:] <= seen[:, :-1]):
        mask.key_order = _set_first(seen)


def _select_queries(mask: Mask, real: torch.Tensor) -> None:
    if not _surely(real):
        mask.query_order = _set_first(real.flatten())
        mask.query_starts = torch.nn.functional.pad(real.sum(1).cumsum(0), (1, 0))


def _slides(mask: Mask) -> bool:
    return mask.window is not None and mask.window < mask.description["kv_length"]


def _has_gaps(seen: torch.Tensor) -> bool:
    runs = seen[:, 0] + (seen[:, 1:] > seen[:, :-1]).sum(1)
    return bool((runs > 1).any())


def _find_pattern(mask: Mask, queries: Any, real: Any, seen: Any, config: Any) -> bool:
    """An overlay may change nothing, as Gemma's on a text, or be only the model's window."""
    keys, dense = torch.arange(seen.shape[1], device=seen.device), mask.dense()[:, 0]
    for window in dict.fromkeys((mask.window, getattr(config, "sliding_window", None) or None)):
        pattern = keys <= queries[:, None]
        if window is not None:
            pattern &= keys > queries[:, None] - window
        if not ((dense != (pattern & seen[:, None])) & real[..., None]).any():
            mask.window = window
            return True
    return False


def _spell_out(mask: Mask) -> None:
    """A graph cannot look for a pattern. The op takes any mask over a request's new tokens."""
    keys = mask.description["kv_length"]
    if keys != mask.description["q_length"]:
        mask.obstacle = "a graph cannot look at its mask for an overlay, or for gaps in a window"
        return
    words = keys // 32 + 2  # Never 1, for which PyTorch would make a graph of its own.
    seen = torch.nn.functional.pad(mask.dense()[:, 0], (0, words * 32 - keys))
    places = torch.arange(32, dtype=torch.int32, device=seen.device)
    mask.bits = (seen.reshape(-1, words, 32).int() << places).sum(2, dtype=torch.int32)
    mask.causal, mask.window = True, None


def make_mask(
    *,
    batch_size: int,
    q_length: int,
    kv_length: int,
    q_offset: int | torch.Tensor = 0,
    kv_offset: int = 0,
    mask_function: Any = masking_utils.causal_mask_function,
    attention_mask: torch.Tensor | Mask | None = None,
    local_size: int | None = None,
    allow_is_causal_skip: bool = True,
    allow_is_bidirectional_skip: bool = False,
    use_vmap: bool = False,
    device: Any = "cpu",
    config: Any = None,
    **_: Any,
) -> Mask:
    """The function for transformers' AttentionMaskInterface."""
    if isinstance(attention_mask, Mask):  # generate made it ahead, for a static cache.
        return attention_mask
    mask = Mask(
        {
            "batch_size": batch_size,
            "q_length": q_length,
            "kv_length": kv_length,
            "q_offset": q_offset + 0,  # A static cache goes on to change its tensor.
            "kv_offset": kv_offset,
            "mask_function": mask_function,
            "attention_mask": attention_mask,
            "use_vmap": use_vmap,
            "device": device,
        }
    )
    is_whole = mask_function is masking_utils.bidirectional_mask_function
    if is_whole or q_length == 1:  # A request's queries all see the same keys, whichever they are.
        mask.causal = not is_whole
        if not is_whole or attention_mask is not None:
            _select_keys(mask, Mask(mask.description | {"q_length": 1}).dense()[:, 0, 0])
        return mask

    queries = torch.arange(q_length, device=device) + (q_offset - kv_offset)
    seen = (torch.arange(kv_length, device=device) <= queries[-1]).expand(batch_size, -1)
    if attention_mask is not None:
        padding = masking_utils.prepare_padding_mask(attention_mask, kv_length, kv_offset)
        seen = seen & padding[:, kv_offset : kv_offset + kv_length]
    real = seen[:, queries.clamp(max=kv_length - 1)]
    # The two "skip" arguments say that nothing was laid over the basic pattern.
    is_basic, mask.window = allow_is_causal_skip, local_size
    if local_size is not None and local_size == getattr(config, "attention_chunk_size", None):
        is_basic, mask.window = False, None
    elif local_size is not None and allow_is_bidirectional_skip:
        is_basic, mask.causal, mask.window = True, False, local_size + 1

    depends_on_values = not is_basic or (attention_mask is not None and _slides(mask))
    if depends_on_values and torch.compiler.is_compiling():
        _spell_out(mask)
    elif not is_basic and not _find_pattern(mask, queries, real, seen, config):
        mask.obstacle = "its mask has packed sequences, chunks, spans or another overlay"
    elif attention_mask is None:
        mask.lengths = seen.sum(1)
    elif _slides(mask) and _has_gaps(seen):
        mask.obstacle = "its sliding window counts padding that lies between tokens"
    else:
        _select_keys(mask, seen)
        _select_queries(mask, real)
    return mask
