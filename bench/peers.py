#!/usr/bin/env python3
"""Times PyTorch and cuBLAS on the benchmark's GPU cases and by its method."""

import argparse
import json
import math
import statistics
import sys
from collections.abc import Callable
from dataclasses import dataclass

import torch

COLD_BYTES = 400_000_000
FEWEST_CALLS = 8
REPEATS = 15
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

F32, F16, BF16, E4M3 = torch.float32, torch.float16, torch.bfloat16, torch.float8_e4m3fn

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

MatmulCall = Callable[[int], torch.Tensor]
# The call on a set, the x that it uses, and the sampled rows of every set's weights.
PreparedMatmul = tuple[MatmulCall, torch.Tensor, torch.Tensor]
INT4_GROUP = 128
SAMPLED_ROWS = slice(None, None, 509)


def prepare_linear(x: torch.Tensor, sets: int, rows: int) -> PreparedMatmul:
    weights = x.new_empty(sets, rows, x.shape[1]).normal_(0, 0.02)
    return lambda i: torch.nn.functional.linear(x, weights[i]), x, weights[:, SAMPLED_ROWS]


def prepare_f8(x: torch.Tensor, sets: int, rows: int) -> PreparedMatmul:
    """x is fp8 too. Scales are per tensor, for which PyTorch always calls cuBLASLt."""
    weights = x.new_empty(sets, rows, x.shape[1]).normal_(0, 64).clamp_(-448, 448).to(E4M3)
    x = x.to(E4M3)
    one, scale = (torch.tensor(value, device=x.device) for value in (1.0, 2.0**-8))

    def call(i: int) -> torch.Tensor:
        return torch._scaled_mm(x, weights[i].t(), one, scale, out_dtype=BF16)

    return call, x, weights[:, SAMPLED_ROWS].float() * scale


def prepare_int8(x: torch.Tensor, sets: int, rows: int) -> PreparedMatmul:
    codes = x.new_empty(sets, rows, x.shape[1], dtype=torch.int8).random_(-128, 128)
    scales = x.new_empty(sets, rows).uniform_(2**-9, 2**-7)
    sample = codes[:, SAMPLED_ROWS].float() * scales[:, SAMPLED_ROWS, None]
    return lambda i: torch._weight_int8pack_mm(x, codes[i], scales[i]), x, sample


def prepare_int4(x: torch.Tensor, sets: int, rows: int) -> PreparedMatmul:
    """A value is (code - 8) * scale + offset, and the high nibble comes first."""
    pairs = x.new_empty(sets, rows, x.shape[1] // 2, dtype=torch.uint8).random_(0, 256)
    packed = [torch._convert_weight_to_int4pack(matrix, 8) for matrix in pairs]
    factors = x.new_zeros(sets, x.shape[1] // INT4_GROUP, rows, 2)
    factors[..., 0].uniform_(2**-9, 2**-7)
    some = pairs[:, SAMPLED_ROWS]
    levels = torch.stack((some >> 4, some & 15), dim=3).flatten(2).float() - 8
    scales = factors[:, :, SAMPLED_ROWS, 0].mT.repeat_interleave(INT4_GROUP, dim=2)

    def call(i: int) -> torch.Tensor:
        return torch._weight_int4pack_mm(x, packed[i], INT4_GROUP, factors[i])

    return call, x, levels * scales


@dataclass(frozen=True)
class MatmulPeer:
    name: str
    prepare: Callable[[torch.Tensor, int, int], PreparedMatmul]
    bytes_per_weight: float
    x_format: torch.dtype = BF16


MATMUL_PEERS = {
    "bf16": MatmulPeer("cuBLAS", prepare_linear, 2),
    "f16": MatmulPeer("cuBLAS", prepare_linear, 2, F16),
    "f8_e4m3": MatmulPeer("cuBLASLt", prepare_f8, 1),
    "int8": MatmulPeer("PyTorch int8pack", prepare_int8, 1),
    "int4": MatmulPeer("PyTorch tinygemm", prepare_int4, 0.5 + 2 / INT4_GROUP),
}

# A name ends with <weights>/m<M>/<N>x<K>, which is all that defines the case.
MATMUL_CASES = [
    "matmul/bf16/m1/4096x4096",
    "matmul/bf16/m1/16384x16384",
    "matmul/bf16/m16/4096x4096",
    "matmul/int8/m1/4096x4096",
    "matmul/int8/m1/16384x16384",
    "matmul/f8_e4m3/m16/28672x4096",
    *(
        f"matmul/int4/m{tokens}/{shape}"
        for tokens in (1, 16)
        for shape in ("4096x4096", "28672x4096", "4096x14336", "16384x16384")
    ),
    "matmul/int4/m64/28672x4096",
    *(f"other/matmul/f16/m1/{512 << i}x{512 << i}" for i in range(6)),
    *(f"other/matmul/bf16/m{tokens}/28672x4096" for tokens in (1, 64, 128, 256, 512)),
]


def capture(run: Callable[[int], None], sets: int) -> tuple[torch.cuda.CUDAGraph, int]:
    """A graph that cycles through the sets, and the number of calls in it."""
    calls = math.ceil(FEWEST_CALLS / sets) * sets
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for call in range(calls):
            run(call % sets)
    return graph, calls


def replay_us(graph: torch.cuda.CUDAGraph, calls: int) -> float:
    marks = [torch.cuda.Event(enable_timing=True) for _ in range(REPEATS + 1)]
    for mark in marks:
        graph.replay()
        mark.record()
    torch.cuda.synchronize()
    times = [float(marks[i].elapsed_time(marks[i + 1])) for i in range(REPEATS)]
    return 1e3 * statistics.median(times) / calls


def median_us(
    case: Case, operation: Operation, sets: list[tuple[torch.Tensor, torch.Tensor]]
) -> float:
    for out, source in sets:
        operation(out, source)
        out.zero_()
    us = replay_us(*capture(lambda i: operation(*sets[i]), len(sets)))
    for out, source in sets:
        if not case.is_correct(out, source):
            sys.exit("peers: PyTorch gave a wrong result")
    return us


def matmul_us(peer: MatmulPeer, tokens: int, rows: int, columns: int) -> float:
    sets = math.ceil(COLD_BYTES / (rows * columns * peer.bytes_per_weight))
    x = torch.randn(tokens, columns, dtype=peer.x_format, device="cuda")
    call, x, sample = peer.prepare(x, sets, rows)
    # A first call makes handles and loads kernels, which a capture does not allow.
    outs = [call(0)] * sets

    def run(i: int) -> None:
        outs[i] = call(i)

    graph, calls = capture(run, sets)
    for out in outs:
        out.fill_(math.nan)
    us = replay_us(graph, calls)
    got = torch.stack(outs)
    wanted = x.double() @ sample.double().mT
    error = (got[..., SAMPLED_ROWS] - wanted).abs().max() / wanted.std()
    if not (got.isfinite().all() and error < 0.05):
        raise RuntimeError("it gave a wrong result")
    return us


def print_json(name: str, peer: str, **result: float | str) -> None:
    row = {"case": name, **result, "device": torch.cuda.get_device_name(), "peer": peer}
    print(json.dumps(row), flush=True)


def report_case(name: str, as_json: bool) -> None:
    case = CASES[name]
    sets = case.make_sets()
    # Past a few shapes of one function, PyTorch would quietly stop compiling it.
    torch.compiler.reset()
    eager = median_us(case, case.run, sets)
    compiled = median_us(case, torch.compile(case.run, dynamic=False, fullgraph=True), sets)
    if as_json:
        print_json(name, "PyTorch", us=round(eager, 2))
        print_json(name, "torch.compile", us=round(compiled, 2))
    else:
        print(f"{name:44} {eager:10.2f} {compiled:12.2f}", flush=True)


def report_matmul(name: str, as_json: bool) -> None:
    weights, tokens, shape = name.split("/")[-3:]
    rows, columns = map(int, shape.split("x"))
    peer = MATMUL_PEERS[weights]
    result: dict[str, float | str]
    try:
        us = matmul_us(peer, int(tokens[1:]), rows, columns)
        result, figure, note = {"us": round(us, 2)}, f"{us:.2f}", ""
    except Exception as error:  # Most are private ops, which a version or a card may lack.
        reason = str(error).partition("\n")[0]
        result, figure, note = {"error": reason}, "failed", f": {reason}"
    if as_json:
        print_json(name, peer.name, **result)
    else:
        print(f"{name:44} {figure:>10} {'':12}   {peer.name}{note}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefixes", nargs="*", metavar="PREFIX", default=[""])
    parser.add_argument("--json", action="store_true", help="print one object per line")
    arguments = parser.parse_args()
    names = [*CASES, *MATMUL_CASES]
    for prefix in arguments.prefixes:
        if not any(name.startswith(prefix) for name in names):
            parser.error(f'no case starts with "{prefix}"')
    if not torch.cuda.is_available():
        sys.exit("peers: PyTorch finds no GPU")
    if not arguments.json:
        device = torch.cuda.get_device_name()
        print(f"{device:44} {'eager us':>10} {'compiled us':>12}   PyTorch {torch.__version__}")
    for name in names:
        if name.startswith(tuple(arguments.prefixes)):
            report = report_case if name in CASES else report_matmul
            report(name, arguments.json)


if __name__ == "__main__":
    main()
