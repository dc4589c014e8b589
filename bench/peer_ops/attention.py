"""PyTorch's cuDNN and flash attention, on a cache that is contiguous instead of paged.

Each is timed with its own grouped-query support, and with a KV head's query heads folded into the
query length. The faster form is reported. Rearranging Q and the output is not timed.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from peer_ops.timing import BF16, COLD_BYTES, F16, Result, attempt, fastest, time_calls

# Of a row's norm. Rounding the weights and the result to bf16 costs 0.0023.
TOLERANCE = 0.01

Call = Callable[[int], torch.Tensor]


@dataclass(frozen=True)
class Shape:
    lengths: tuple[int, ...] = (4096,) * 16
    query_heads: int = 32
    heads: int = 8
    head_size: int = 128
    queries: int = 1
    dtype: torch.dtype = BF16

    @property
    def is_ragged(self) -> bool:
        return len(set(self.lengths)) > 1


CASES = {
    **{
        f"attention/bf16/b{batch}/s{length}": Shape((length,) * batch)
        for batch, length in ((1, 1024), (1, 8192), (1, 131072), (16, 4096), (64, 4096))
    },
    "attention/bf16/ragged": Shape((32768,) + (8192,) * 3 + (512,) * 60),
    **{f"other/attention/bf16/b16/s4096/d{size}": Shape(head_size=size) for size in (64, 96, 256)},
    **{f"other/attention/bf16/b16/s4096/ratio{r}": Shape(query_heads=8 * r) for r in (1, 7, 16)},
    **{f"attention/bf16/b16/s4096/q{count}": Shape(queries=count) for count in (4, 8)},
    "other/attention/bf16/b1/s32768/one_kv_head": Shape((32768,), query_heads=8, heads=1),
    "attention/bf16/b1/s4096/q512": Shape((4096,), queries=512),
    "other/attention/bf16/b256/s512": Shape((512,) * 256),
    "other/attention/f16/b16/s4096": Shape(dtype=F16),
}


class Problem:
    """Q is [sets, batch, heads, ratio, queries, head size].

    K and V are [sets, batch, heads, length, head size], or if ragged [sets, tokens, heads, head
    size].
    """

    def __init__(self, shape: Shape, device: str = "cuda") -> None:
        self.shape = shape
        self.ratio = shape.query_heads // shape.heads
        self.starts = [0, *itertools.accumulate(shape.lengths)]
        batch, tokens = len(shape.lengths), self.starts[-1]
        self.sets = math.ceil(COLD_BYTES / (4 * tokens * shape.heads * shape.head_size))
        rows = (tokens, shape.heads) if shape.is_ragged else (batch, shape.heads, shape.lengths[0])
        draw = partial(torch.randn, dtype=shape.dtype, device=device)
        self.q = draw((self.sets, batch, shape.heads, self.ratio, shape.queries, shape.head_size))
        self.k, self.v = draw((2, self.sets, *rows, shape.head_size))
        self.wanted = {i: self.reference(i) for i in {0, 1 % batch, batch - 1}}

    def mask(self, length: int) -> torch.Tensor:
        """Causal with the last query at the last token, as a term of the scores."""
        queries = self.shape.queries
        return self.q.new_full((queries, length), -math.inf).triu(length - queries + 1)

    def reference(self, request: int) -> torch.Tensor:
        """For the last set."""
        tokens = slice(*self.starts[request : request + 2])
        k, v = (
            (k_or_v[tokens].transpose(0, 1) if self.shape.is_ragged else k_or_v[request]).double()
            for k_or_v in (self.k[-1], self.v[-1])
        )
        q = self.q[-1, request].double() / math.sqrt(self.shape.head_size)
        scores = torch.einsum("hrqd,htd->hrqt", q, k) + self.mask(k.shape[1])
        return torch.einsum("hrqt,htd->hrqd", scores.softmax(3), v)

    def checked_us(self, call: Call) -> float:
        us, outs = time_calls(call, self.sets)
        got = outs.reshape(self.q.shape)[-1]
        errors = [(got[i] - w).norm(dim=3) / w.norm(dim=3) for i, w in self.wanted.items()]
        if not (outs.isfinite().all() and torch.stack(errors).max() < TOLERANCE):
            raise RuntimeError("it gave a wrong result")
        return us


def sdpa_us(problem: Problem, backend: SDPBackend, is_folded: bool) -> float:
    q = problem.q.flatten(3, 4) if is_folded else problem.q.flatten(2, 3)
    mask = None
    if problem.shape.queries > 1:
        mask = problem.mask(problem.shape.lengths[0]).repeat(problem.ratio if is_folded else 1, 1)

    def call(i: int) -> torch.Tensor:
        return torch.nn.functional.scaled_dot_product_attention(
            q[i], problem.k[i], problem.v[i], mask, enable_gqa=not is_folded
        )

    with sdpa_kernel(backend):
        return problem.checked_us(call)


def causal_flash_us(problem: Problem) -> float:
    """Flash takes no mask, but its own op aligns is_causal to the last token."""
    q = problem.q.flatten(2, 3)
    flash = torch.ops.aten._scaled_dot_product_flash_attention
    return problem.checked_us(lambda i: flash(q[i], problem.k[i], problem.v[i], 0.0, True)[0])


def varlen_flash_us(problem: Problem, is_folded: bool) -> float:
    """For one query token in each request."""
    batch, rows = len(problem.shape.lengths), problem.ratio if is_folded else 1
    q = problem.q.squeeze(4)
    q = q.transpose(2, 3).flatten(1, 2).contiguous() if is_folded else q.flatten(2, 3)
    q_starts = torch.arange(batch + 1, dtype=torch.int32, device=q.device) * rows
    k_starts = q_starts.new_tensor(problem.starts)
    settings = (q_starts, k_starts, rows, max(problem.shape.lengths), 0.0, False, False)
    flash = torch.ops.aten._flash_attention_forward

    def call(i: int) -> torch.Tensor:
        out: torch.Tensor = flash(q[i], problem.k[i], problem.v[i], *settings)[0]
        return out.unflatten(0, (batch, rows)).transpose(1, 2)

    return problem.checked_us(call)


def faster_form(peer: str, problem: Problem, time_us: Callable[[bool], float]) -> Result:
    results = [attempt(peer, partial(time_us, False), "grouped")]
    if problem.ratio > 1:
        results.append(attempt(peer, partial(time_us, True), "folded"))
    return fastest(results)


def measure(name: str) -> list[Result]:
    problem = Problem(CASES[name])
    if problem.shape.is_ragged:
        return [faster_form("flash varlen", problem, partial(varlen_flash_us, problem))]
    cudnn = faster_form("cuDNN", problem, partial(sdpa_us, problem, SDPBackend.CUDNN_ATTENTION))
    if problem.shape.queries > 1:
        return [cudnn, attempt("flash", partial(causal_flash_us, problem), "grouped")]
    flash = faster_form("flash", problem, partial(sdpa_us, problem, SDPBackend.FLASH_ATTENTION))
    return [cudnn, flash]
