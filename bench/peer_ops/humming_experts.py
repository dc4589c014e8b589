"""Humming 0.1.20's experts, in the steps of vLLM 0.36's HummingIndexedExperts."""

import json
from functools import lru_cache
from typing import Any

from torch import Tensor

from peer_ops.experts import Experts, PreparedExperts, Routings, Stack
from peer_ops.humming_matmul import COMPUTE, as_table, tuning_for
from peer_ops.timing import BF16
from peer_ops.vllm_experts import activation_of

SCHEMES: dict[str, dict[str, Any]] = {
    "int4": {"dtype": "int4", "group_size": 128, "has_zero_point": False},
    "mxfp4": {"quant_method": "mxfp4"},
}


def make_layer(stack: Stack) -> Any:
    from humming.layer import HummingLayer

    experts, rows, columns = stack.codes.shape
    layer = HummingLayer(
        shape_n=rows,
        shape_k=columns,
        weight_config=dict(SCHEMES[stack.scheme]),
        num_experts=experts,
        pad_n_to_multiple=256,
        pad_k_to_multiple=128,
        torch_dtype=BF16,
    ).cuda()
    for part, values in (layer.weight, stack.packed_codes()), (layer.weight_scale, stack.scales):
        part.data = values.view(part.dtype).reshape(part.shape).clone()
    layer.transform()
    return layer


@lru_cache(maxsize=1)
def humming_copies(experts: Experts) -> list[tuple[Any, Any]]:
    return [(make_layer(experts.up), make_layer(experts.down)) for _ in range(experts.copies)]


def prepare_humming(experts: Experts, routings: Routings) -> PreparedExperts:
    from humming.forward import may_process_input
    from vllm.model_executor.layers.fused_moe.moe_align_block_size import moe_align_block_size
    from vllm.model_executor.layers.fused_moe.moe_fused_mul_sum import moe_fused_mul_sum
    from vllm.model_executor.layers.quantization.utils.humming.activation import (
        get_humming_activation,
    )

    model, x, copies = experts.model, routings.x, humming_copies(experts)
    pairs = len(x) * model.choices
    tunings = [tuning_for(layer, "indexed", pairs) for layer in copies[0]]
    activation = get_humming_activation(activation_of(experts), None)
    compute = json.dumps({**COMPUTE, "gemm_type": "indexed"})
    both, hidden, outputs = (
        x.new_empty(pairs, columns) for columns in (2 * model.width, model.width, model.hidden)
    )
    out = x.new_empty(routings.sets, *x.shape)

    def call(i: int) -> Tensor:
        up, down = copies[i % experts.copies]
        # The two matmuls share a sort if their blocks have as many rows.
        sorts = {
            rows: moe_align_block_size(
                routings.ids[i], rows, model.experts, ignore_invalid_experts=True
            )
            for rows in {tuning["block_shape"][0] for tuning in tunings}
        }

        def options(tuning: dict[str, Any]) -> dict[str, Any]:
            sorted_ids, expert_ids, padded = sorts[tuning["block_shape"][0]]
            return {
                "sorted_ids": sorted_ids,
                "expert_ids": expert_ids,
                "num_tokens_padded": padded,
                "valid_shape_m": pairs,
                "compute_config": compute,
                "tuning_config": as_table(tuning),
            }

        up(x, outputs=both, top_k=model.choices, **options(tunings[0]))
        gated = may_process_input(down.humming_config, inputs=both, outputs=hidden, **activation)[0]
        down(gated, outputs=outputs, top_k=1, **options(tunings[1]))
        moe_fused_mul_sum(
            inputs=outputs.unflatten(0, (len(x), model.choices)),
            topk_weights=routings.weights[i],
            topk_ids=routings.ids[i],
            expert_map=None,
            outputs=out[i],
        )
        return out[i]

    return call
