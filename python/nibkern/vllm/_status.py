"""The status word of the ops that read indices or logits.

vLLM warms up with invented lengths, and a graph's padding rows may hold NaN. Without a status word
either would be a fault, and stop the engine.
"""

import functools

import torch


@functools.cache
def status_word(device: torch.device) -> torch.Tensor:
    """Call it first while the model loads: a graph's capture must not allocate or clear it."""
    return torch.zeros(1, dtype=torch.int32, device=device)
