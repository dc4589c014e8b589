"""The matmul's cases and the peers of each, with the calls of cuBLAS and PyTorch."""

import importlib.util
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import torch

from peer_ops.humming_matmul import prepare_humming
from peer_ops.timing import BF16, COLD_BYTES, E4M3, F16, Result, attempt, time_calls
from peer_ops.vllm_matmul import prepare_cutlass, prepare_machete, prepare_marlin
from peer_ops.weights import SAMPLED_ROWS, F8Operands, Int4Scheme, PreparedMatmul

INT4_GROUP = 128
INT4, INT4_G32 = Int4Scheme(INT4_GROUP, False), Int4Scheme(32, True)
# As in the benchmark, a larger output counts among a set's bytes.
MOST_CACHED_TOKENS = 256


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


def prepare_f8_rows(x: torch.Tensor, sets: int, rows: int) -> PreparedMatmul:
    f8 = F8Operands(x, sets, rows)

    def call(i: int) -> torch.Tensor:
        return torch._scaled_mm(
            f8.x, f8.codes[i].t(), f8.x_scales, f8.scales[i].t(), out_dtype=BF16
        )

    return f8.with_call(call)


def prepare_int8(x: torch.Tensor, sets: int, rows: int) -> PreparedMatmul:
    codes = x.new_empty(sets, rows, x.shape[1], dtype=torch.int8).random_(-128, 128)
    scales = x.new_empty(sets, rows).uniform_(2**-9, 2**-7)
    sample = codes[:, SAMPLED_ROWS].float() * scales[:, SAMPLED_ROWS, None]
    return lambda i: torch._weight_int8pack_mm(x, codes[i], scales[i]), x, sample


def prepare_int4(x: torch.Tensor, sets: int, rows: int) -> PreparedMatmul:
    """A value is (code - 8) * scale + offset, and the high nibble comes first."""
    pairs = x.new_empty(sets, rows, x.shape[1] // 2, dtype=torch.uint8).random_(0, 256)
    packed = [torch._convert_weight_to_int4pack(matrix, 8) for matrix in pairs]
    params = x.new_zeros(sets, x.shape[1] // INT4_GROUP, rows, 2)
    params[..., 0].uniform_(2**-9, 2**-7)
    some = pairs[:, SAMPLED_ROWS]
    levels = torch.stack((some >> 4, some & 15), dim=3).flatten(2).float() - 8
    scales = params[:, :, SAMPLED_ROWS, 0].mT.repeat_interleave(INT4_GROUP, dim=2)

    def call(i: int) -> torch.Tensor:
        return torch._weight_int4pack_mm(x, packed[i], INT4_GROUP, params[i])

    return call, x, levels * scales


@dataclass(frozen=True)
class MatmulPeer:
    name: str
    prepare: Callable[[torch.Tensor, int, int], PreparedMatmul]
    module: str = "torch"
    most_tokens: float = math.inf


@dataclass(frozen=True)
class WeightFormat:
    bytes_per_weight: float
    peers: list[MatmulPeer]
    x_format: torch.dtype = BF16


FORMATS = {
    "bf16": WeightFormat(2, [MatmulPeer("cuBLAS", prepare_linear)]),
    "f16": WeightFormat(2, [MatmulPeer("cuBLAS", prepare_linear)], F16),
    "f8_e4m3": WeightFormat(1, [MatmulPeer("cuBLASLt", prepare_f8)]),
    "f8-f8": WeightFormat(
        1,
        [
            MatmulPeer("CUTLASS", prepare_cutlass, "vllm"),
            MatmulPeer("PyTorch scaled_mm", prepare_f8_rows),
        ],
    ),
    "int8": WeightFormat(1, [MatmulPeer("PyTorch int8pack", prepare_int8)]),
    "int4": WeightFormat(
        INT4.bytes_per_weight,
        [
            MatmulPeer("Marlin", partial(prepare_marlin, INT4), "vllm"),
            MatmulPeer("Machete", partial(prepare_machete, INT4), "vllm"),
            MatmulPeer("Humming", partial(prepare_humming, INT4), "humming"),
            # Its time grows with every 16 tokens, and is ten times the others' at 64.
            MatmulPeer("PyTorch tinygemm", prepare_int4, most_tokens=64),
        ],
    ),
    # Machete has no groups of 32, and tinygemm no integer zero points.
    "int4-g32": WeightFormat(
        INT4_G32.bytes_per_weight,
        [
            MatmulPeer("Marlin", partial(prepare_marlin, INT4_G32), "vllm"),
            MatmulPeer("Humming", partial(prepare_humming, INT4_G32), "humming"),
        ],
    ),
}

# A name ends with <weights>/m<M>/<N>x<K>, which is all that defines the case.
CASES = [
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
    *(
        f"matmul/int4/m{tokens}/{shape}"
        for shape in ("4096x4096", "28672x4096", "4096x14336")
        for tokens in (32, 64, 128, 256, 1024, 4096)
    ),
    "matmul/bf16/m256/28672x4096",
    "matmul/bf16/m1024/4096x4096",
    "matmul/bf16/m4096/28672x4096",
    *(f"matmul/f8-f8/m{tokens}/28672x4096" for tokens in (16, 256, 4096)),
    "matmul/int4-g32/m1/4096x14336",
    "matmul/int4-g32/m1/11008x2048",
    "matmul/int4-g32/m1024/4096x14336",
    *(f"other/matmul/f16/m1/{512 << i}x{512 << i}" for i in range(6)),
    *(f"other/matmul/bf16/m{tokens}/28672x4096" for tokens in (1, 64, 128, 256, 512)),
]


def matmul_us(
    peer: MatmulPeer, weights: WeightFormat, tokens: int, rows: int, columns: int
) -> float:
    out_bytes = 2 * tokens * rows if tokens > MOST_CACHED_TOKENS else 0
    sets = math.ceil(COLD_BYTES / (rows * columns * weights.bytes_per_weight + out_bytes))
    x = torch.randn(tokens, columns, dtype=weights.x_format, device="cuda")
    call, x, sample = peer.prepare(x, sets, rows)
    us, got = time_calls(call, sets)
    wanted = x.double() @ sample.double().mT
    error = (got[..., SAMPLED_ROWS] - wanted).abs().max() / wanted.std()
    if not (got.isfinite().all() and error < 0.05):
        raise RuntimeError(f"it gave a wrong result, off by {error:.2g} standard deviations")
    return us


def measure(name: str) -> Iterator[Result]:
    format_name, m, shape = name.split("/")[-3:]
    weights, tokens = FORMATS[format_name], int(m[1:])
    rows, columns = map(int, shape.split("x"))
    for peer in weights.peers:
        if importlib.util.find_spec(peer.module) is None:
            yield Result(peer.name, None, f"{peer.module} is not installed", is_absent=True)
        elif tokens <= peer.most_tokens:
            yield attempt(peer.name, partial(matmul_us, peer, weights, tokens, rows, columns))
