"""Causal attention's operands in shuffled, token-major pages, and the check of a result."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from peer_ops.timing import BF16, COLD_BYTES, E4M3, time_calls

# Of the norm of a token's output. Rounding the weights and the result to bf16 costs 0.0023, and
# fp8 attention rounds the weights to 4 bits.
TOLERANCES = {BF16: 0.01, E4M3: 2.0**-4}
SAMPLED_QUERIES = 32

Call = Callable[[int], Tensor]


@dataclass(frozen=True)
class PagedShape:
    lengths: tuple[int, ...]  # Whole pages.
    queries: int = 1
    dtype: torch.dtype = BF16  # Of the cache and of Q.
    query_heads: int = 32
    heads: int = 8
    head_size: int = 128
    page_size: int = 16
    scale: float = 128**-0.5
    latent_size: int = 0  # With MLA, V is this much of the start of K's row.


class PagedProblem:
    """Q is [sets, tokens, query heads, size], and K and V [sets, pages, page size, heads, size]."""

    def __init__(self, shape: PagedShape, device: str = "cuda") -> None:
        self.shape = shape
        self.batch = len(shape.lengths)
        counts = [length // shape.page_size for length in shape.lengths]
        cache = sum(counts), shape.page_size, shape.heads, shape.head_size
        sides = 1 if shape.latent_size else 2
        self.sets = math.ceil(COLD_BYTES / (sides * math.prod(cache) * shape.dtype.itemsize))

        def draw(*sizes: int) -> Tensor:
            return torch.randn(self.sets, *sizes, dtype=BF16, device=device).to(shape.dtype)

        self.q = draw(self.batch * shape.queries, shape.query_heads, shape.head_size)
        self.k = draw(*cache)
        self.v = self.k[..., : shape.latent_size] if shape.latent_size else draw(*cache)
        self.out = self.q.new_empty((*self.q.shape[:3], self.v.shape[4]), dtype=BF16)
        pages = torch.randperm(sum(counts), dtype=torch.int32, device=device).split(counts)
        self.table = torch.nn.utils.rnn.pad_sequence(list(pages), batch_first=True)
        self.lengths = self.table.new_tensor(shape.lengths)
        self.query_starts = self.table.new_tensor(range(self.batch + 1)) * shape.queries
        count = min(shape.queries, SAMPLED_QUERIES)
        self.sampled = torch.linspace(0, shape.queries - 1, count, device=device).long()
        self.wanted = {i: self.reference(i) for i in {0, 1 % self.batch, self.batch - 1}}

    def reference(self, request: int) -> Tensor:
        """For the request's sampled queries in the last set, as [queries, heads * size]."""
        shape, length = self.shape, self.shape.lengths[request]
        pages = self.table[request, : length // shape.page_size]
        k, v = (side[-1].to(BF16)[pages].flatten(0, 1).double() for side in (self.k, self.v))
        q = self.q[-1].to(BF16)[request * shape.queries + self.sampled].double() * shape.scale
        scores = torch.einsum("qhrd,thd->hrqt", q.unflatten(1, (shape.heads, -1)), k)
        positions = length - shape.queries + self.sampled
        scores.masked_fill_(torch.arange(length, device=k.device) > positions[:, None], -math.inf)
        return torch.einsum("hrqt,thd->qhrd", scores.softmax(3), v).flatten(1)

    def checked_us(self, call: Call) -> float:
        us, outs = time_calls(call, self.sets)
        got = outs[-1].reshape(self.batch, self.shape.queries, -1)[:, self.sampled]
        errors = [(got[i] - w).norm(dim=1) / w.norm(dim=1) for i, w in self.wanted.items()]
        error = torch.stack(errors).max()
        if not (outs.isfinite().all() and error < TOLERANCES[self.shape.dtype]):
            raise RuntimeError(f"it gave a wrong result, off by {error:.2g} of a token's norm")
        return us
