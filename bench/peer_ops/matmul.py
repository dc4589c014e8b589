"""The matmuls of cuBLAS and PyTorch."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch

from peer_ops.timing import BF16, COLD_BYTES, E4M3, F16, Result, attempt, time_calls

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
    "matmul/int4/m64/28672x4096",
    *(f"other/matmul/f16/m1/{512 << i}x{512 << i}" for i in range(6)),
    *(f"other/matmul/bf16/m{tokens}/28672x4096" for tokens in (1, 64, 128, 256, 512)),
]


def matmul_us(peer: MatmulPeer, tokens: int, rows: int, columns: int) -> float:
    sets = math.ceil(COLD_BYTES / (rows * columns * peer.bytes_per_weight))
    x = torch.randn(tokens, columns, dtype=peer.x_format, device="cuda")
    call, x, sample = peer.prepare(x, sets, rows)
    us, got = time_calls(call, sets)
    wanted = x.double() @ sample.double().mT
    error = (got[..., SAMPLED_ROWS] - wanted).abs().max() / wanted.std()
    if not (got.isfinite().all() and error < 0.05):
        raise RuntimeError("it gave a wrong result")
    return us


def measure(name: str) -> list[Result]:
    weights, tokens, shape = name.split("/")[-3:]
    rows, columns = map(int, shape.split("x"))
    peer = MATMUL_PEERS[weights]
    return [attempt(peer.name, lambda: matmul_us(peer, int(tokens[1:]), rows, columns))]
