"""The ops that PyTorch writes element by element, timed eager and compiled."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch

from peer_ops.timing import BF16, COLD_BYTES, E4M3, F16, F32, Result, attempt, capture, replay_us

ROWS, COLUMNS = 16384, 4096

Operation = Callable[[torch.Tensor, torch.Tensor], None]


@dataclass(frozen=True)
class Cast:
    """The input is stored with `shape`; the output is contiguous in the order of `axes`."""

    source: torch.dtype
    target: torch.dtype
    shape: tuple[int, ...] = (1 << 28,)
    axes: tuple[int, ...] = (0,)
    offset: int = 0

    def make_sets(self) -> list[tuple[torch.Tensor, torch.Tensor]]:
        count = math.prod(self.shape)
        sets = []
        for _ in range(math.ceil(COLD_BYTES / (count * self.source.itemsize))):
            stored = torch.randn(count + self.offset, device="cuda").to(self.source)
            source = stored[self.offset :].view(self.shape).permute(self.axes)
            sets.append((torch.empty(source.shape, dtype=self.target, device="cuda"), source))
        return sets

    def run(self, out: torch.Tensor, source: torch.Tensor) -> None:
        out.copy_(source)

    def is_correct(self, out: torch.Tensor, source: torch.Tensor) -> bool:
        return bool(torch.equal(out.float(), source.to(out.dtype).float()))


@dataclass(frozen=True)
class Fill:
    """`draw` is torch.rand or the like. A fill has no input, so each set holds its output twice."""

    draw: Callable[..., torch.Tensor]
    target: torch.dtype
    deviation: float
    bounds: tuple[int, ...] = ()

    def make_sets(self) -> list[tuple[torch.Tensor, torch.Tensor]]:
        sets = math.ceil(COLD_BYTES / (self.target.itemsize << 28))
        outs = [torch.empty(1 << 28, dtype=self.target, device="cuda") for _ in range(sets)]
        return [(out, out) for out in outs]

    def run(self, out: torch.Tensor, _: torch.Tensor) -> None:
        self.draw(*self.bounds, out.shape, dtype=out.dtype, device=out.device, out=out)

    def is_correct(self, out: torch.Tensor, _: torch.Tensor) -> bool:
        return math.isclose(float(out.float().std()), self.deviation, rel_tol=0.01)


@dataclass
class Quantize:
    """bf16 to E4M3, with an f32 scale for each `group` columns. All sets share the scales."""

    group: int

    def make_sets(self) -> list[tuple[torch.Tensor, torch.Tensor]]:
        self.scales = torch.empty(ROWS, COLUMNS // self.group, 1, device="cuda")
        return Cast(BF16, E4M3, (ROWS, COLUMNS // self.group, self.group), (0, 1, 2)).make_sets()

    def run(self, out: torch.Tensor, source: torch.Tensor) -> None:
        scales = source.abs().amax(dim=2, keepdim=True).float() / 448
        self.scales.copy_(scales)
        out.copy_(source.float() / scales)

    def is_correct(self, out: torch.Tensor, source: torch.Tensor) -> bool:
        scales = source.abs().amax(dim=2, keepdim=True).float() / 448
        return bool(torch.allclose(out.float() * scales, source.float(), 0.07, 1e-4))


class Dequantize:
    """Packed int4 to bf16, with a scale for each 128 columns. All sets share the scales."""

    def make_sets(self) -> list[tuple[torch.Tensor, torch.Tensor]]:
        self.scales = torch.rand(ROWS, COLUMNS // 128, 1, dtype=BF16, device="cuda")
        groups = self.scales.shape[:2]
        return [
            (
                torch.empty(*groups, 128, dtype=BF16, device="cuda"),
                torch.randint(-128, 128, (*groups, 64), dtype=torch.int8, device="cuda"),
            )
            for _ in range(math.ceil(COLD_BYTES / (ROWS * COLUMNS / 2)))
        ]

    def run(self, out: torch.Tensor, source: torch.Tensor) -> None:
        codes = torch.stack((source << 4 >> 4, source >> 4), dim=3).flatten(2)
        out.copy_(codes * self.scales)

    def is_correct(self, out: torch.Tensor, source: torch.Tensor) -> bool:
        return bool(torch.equal(out[..., 1::2], (source >> 4) * self.scales))


@dataclass
class Append:
    """bf16 K and V to shuffled pages of E4M3, with one scale. Each set has its own cache."""

    tokens: int

    def make_sets(self) -> list[tuple[torch.Tensor, torch.Tensor]]:
        pages = math.ceil(self.tokens / 16)
        starts = torch.randperm(pages, device="cuda")[:, None] * 16
        self.slots = (starts + torch.arange(16, device="cuda")).flatten()[: self.tokens]
        self.scale = torch.tensor([0.011], device="cuda")
        sets = min(math.ceil(COLD_BYTES / (self.tokens * 4096)), 2048)
        caches = torch.zeros(sets, 2, pages * 16, 1024, dtype=torch.uint8, device="cuda")
        sources = torch.randn(sets, self.tokens, 2, 1024, dtype=BF16, device="cuda")
        return [(caches[i].clone(), sources[i].clone()) for i in range(sets)]

    def run(self, out: torch.Tensor, source: torch.Tensor) -> None:
        codes = (source / self.scale).clamp(-448, 448).to(E4M3)
        out[:, self.slots] = codes.view(torch.uint8).transpose(0, 1)

    def is_correct(self, out: torch.Tensor, source: torch.Tensor) -> bool:
        values = out[:, self.slots].view(E4M3).float().transpose(0, 1) * self.scale
        return bool(torch.allclose(values, source.float().clamp(-4.928, 4.928), 0.07, 1e-4))


Case = Cast | Fill | Quantize | Dequantize | Append

CASES: dict[str, Case] = {
    "cast/f16-f32": Cast(F16, F32),
    "cast/bf16-f32": Cast(BF16, F32),
    "cast/f32-bf16": Cast(F32, BF16),
    "cast/bf16-f16": Cast(BF16, F16),
    "cast/bf16-f8_e4m3": Cast(BF16, E4M3),
    "cast/f8_e4m3-bf16": Cast(E4M3, BF16),
    "cast/bf16-f32/small": Cast(BF16, F32, (1 << 22,)),
    "cast/bf16-f32/transposed": Cast(BF16, F32, (8192, 8192), (1, 0)),
    "cast/bf16-f32/permuted": Cast(BF16, F32, (8, 4096, 32, 128), (0, 2, 1, 3)),
    "cast/bf16-f32/offset": Cast(BF16, F32, (1 << 26,), offset=1),
    "fill/uniform/f32": Fill(torch.rand, F32, 12**-0.5),
    "fill/uniform/f16": Fill(torch.rand, F16, 12**-0.5),
    "fill/normal/bf16": Fill(torch.randn, BF16, 1),
    "fill/uniform/i8": Fill(torch.randint, torch.int8, 256 * 12**-0.5, (-128, 128)),
    "quantize/f8_e4m3/row": Quantize(COLUMNS),
    "quantize/f8_e4m3/g128": Quantize(128),
    "dequantize/int4/g128": Dequantize(),
    "append/f8_e4m3/t1": Append(1),
    "append/f8_e4m3/t16384": Append(16384),
}


def median_us(
    case: Case, operation: Operation, sets: list[tuple[torch.Tensor, torch.Tensor]]
) -> float:
    for out, source in sets:
        operation(out, source)
        out.zero_()
    is_small = len(sets) * sets[0][1].nbytes < COLD_BYTES / 2
    us = replay_us(*capture(lambda i: operation(*sets[i]), len(sets)), is_small)
    for out, source in sets:
        if not case.is_correct(out, source):
            raise RuntimeError("it gave a wrong result")
    return us


def measure(name: str) -> list[Result]:
    case = CASES[name]
    sets = case.make_sets()
    # Past a few shapes of one function, PyTorch would quietly stop compiling it.
    torch.compiler.reset()
    compiled = torch.compile(case.run, dynamic=False, fullgraph=True)
    return [
        attempt("PyTorch", lambda: median_us(case, case.run, sets)),
        attempt("torch.compile", lambda: median_us(case, compiled, sets)),
    ]
