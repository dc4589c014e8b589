"""Marlin, Machete and CUTLASS's fp8 matmul, as vLLM 0.36 builds and calls them."""

from typing import Any

import torch
from torch import Tensor

from peer_ops.vllm_library import load_ops
from peer_ops.weights import (
    F8Operands,
    Int4Matrix,
    Int4Scheme,
    PreparedMatmul,
    copies,
    pack_nibbles,
)

# The ids of vllm.scalar_type.
UINT4, UINT4_BIAS_8 = 0x4000000000400, 0x4000000100400


def kernels() -> Any:
    return load_ops("_C_stable_libtorch", "_C")


def marlin_codes(codes: Tensor) -> Tensor:
    """Tiles of 64 rows by 16 columns, in the order of mma's fragments.

    vLLM's gptq_marlin_repack does this too, but from PTX that a CUDA 13.0 driver cannot compile.
    """
    rows, columns = codes.shape
    tiles = codes.view(rows // 64, 4, 2, 8, columns // 16, 2, 4, 2)
    return pack_nibbles(tiles.permute(4, 0, 3, 6, 1, 7, 2, 5).reshape(columns // 16, -1))


def transpose_blocks(matrix: Tensor, height: int, width: int) -> Tensor:
    """Takes each run of height * width elements as a block."""
    return matrix.reshape(-1, height, width).mT.reshape(matrix.shape)


def prepare_marlin(scheme: Int4Scheme, x: Tensor, sets: int, rows: int) -> PreparedMatmul:
    gemm, matrix = kernels().marlin_gemm, Int4Matrix(scheme, x, rows)
    tokens, columns = x.shape
    codes = copies(marlin_codes(matrix.codes), sets)
    scales = copies(transpose_blocks(matrix.scales.t(), 8, 8), sets)
    interleaved = transpose_blocks(transpose_blocks(matrix.zero_points.t(), 8, 8), 4, 2)
    zero_points = copies(pack_nibbles(interleaved), sets)
    code_type = UINT4 if scheme.has_zero_points else UINT4_BIAS_8
    processors = torch.cuda.get_device_properties(x.device).multi_processor_count
    locks = x.new_zeros(8 * processors, dtype=torch.int32)
    out = x.new_empty(sets, tokens, rows)
    flags = False, True, False  # No atomic adds, a reduction in f32, and integer zero points.

    def call(i: int) -> Tensor:
        weight = codes[i], None, scales[i], None, zero_points[i] if scheme.has_zero_points else None
        return gemm(x, out[i], *weight, locks, code_type, tokens, rows, columns, *flags)

    return call, x, matrix.sample()


def prepare_machete(scheme: Int4Scheme, x: Tensor, sets: int, rows: int) -> PreparedMatmul:
    """For symmetric groups of 64 or 128."""
    ops, matrix = kernels(), Int4Matrix(scheme, x, rows)
    packed = ops.machete_prepack_B(pack_nibbles(matrix.codes).t(), x.dtype, UINT4_BIAS_8, x.dtype)
    codes, scales = copies(packed, sets), copies(matrix.scales.t().contiguous(), sets)

    def call(i: int) -> Tensor:
        return ops.machete_mm(
            x, codes[i], UINT4_BIAS_8, None, scales[i], None, scheme.group, None, None, None
        )

    return call, x, matrix.sample()


def prepare_cutlass(x: Tensor, sets: int, rows: int) -> PreparedMatmul:
    scaled_mm, f8 = kernels().cutlass_scaled_mm, F8Operands(x, sets, rows)
    out = x.new_empty(sets, x.shape[0], rows)

    def call(i: int) -> Tensor:
        scaled_mm(out[i], f8.x, f8.codes[i].t(), f8.x_scales, f8.scales[i], None)
        return out[i]

    return f8.with_call(call)
