"""Humming 0.1.20's int4 matmul, tuned as vLLM tunes it. It compiles each kernel on first use."""

import json
from typing import Any

from torch import Tensor

from peer_ops.weights import Int4Matrix, Int4Scheme, PreparedMatmul, pack_nibbles

COMPUTE = {"use_batch_invariant": False, "use_f16_accum": False}


def make_layer(scheme: Int4Scheme, matrix: Int4Matrix) -> Any:
    from humming.layer import HummingLayer

    layer = HummingLayer(
        shape_n=matrix.codes.shape[0],
        shape_k=matrix.codes.shape[1],
        weight_config={
            "dtype": "int4",
            "group_size": scheme.group,
            "has_zero_point": scheme.has_zero_points,
        },
        pad_n_to_multiple=256,
        pad_k_to_multiple=128,
        torch_dtype=matrix.scales.dtype,
    ).cuda()
    layer.weight.data = pack_nibbles(matrix.codes)
    layer.weight_scale.data = matrix.scales.clone()
    if scheme.has_zero_points:
        layer.zero_point.data = pack_nibbles(matrix.zero_points.t()).t().contiguous()
    layer.transform()
    return layer


def tuning_for(layer: Any, gemm_type: str, tokens: int) -> dict[str, Any]:
    from humming.config import GemmType
    from humming.tune import get_heuristics_config

    table = get_heuristics_config(layer.humming_config, gemm_type=GemmType(gemm_type), **COMPUTE)
    return dict(next(entry for above, up_to, entry in table if above < tokens <= up_to))


def as_table(tuning: dict[str, Any]) -> str:
    """One entry of the heuristics' table, since Humming compiles every entry that it is given."""
    return json.dumps([[0, 1 << 30, tuning]])


def prepare_humming(scheme: Int4Scheme, x: Tensor, sets: int, rows: int) -> PreparedMatmul:
    from humming.forward import humming_forward

    matrix = Int4Matrix(scheme, x, rows)
    layer = make_layer(scheme, matrix)
    # The parameters have the names of humming_forward's arguments.
    weights = [
        {name: part.data.clone() for name, part in layer.named_parameters()} for _ in range(sets)
    ]
    options = {
        "locks": layer.locks,
        "compute_config": json.dumps({**COMPUTE, "gemm_type": "dense"}),
        "tuning_config": as_table(tuning_for(layer, "dense", x.shape[0])),
    }
    out = x.new_empty(sets, x.shape[0], rows)

    def call(i: int) -> Tensor:
        return humming_forward(layer.humming_config, x, outputs=out[i], **weights[i], **options)

    return call, x, matrix.sample()
