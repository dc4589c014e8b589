"""vLLM 0.36's experts on Triton, on gpt-oss's Triton kernels and on Marlin.

Their steps are joined in Python, so these import vllm, and need the packages that it imports.
"""

import importlib.metadata
import json
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from peer_ops.experts import E8M0_BIAS, Experts, PreparedExperts, Routings, Stack
from peer_ops.vllm_matmul import marlin_codes, transpose_blocks


def activation_of(experts: Experts) -> Any:
    from vllm.model_executor.layers.fused_moe.activation import MoEActivation

    return MoEActivation.SWIGLUOAI if experts.model.is_gpt_oss else MoEActivation.SILU


def h200_tuning(experts: Experts, tokens: int) -> dict[str, int]:
    """vLLM has no such table for an H100, where this one may still beat its defaults."""
    name = f"E={experts.model.experts},N={experts.model.width},device_name=NVIDIA_H200.json"
    folder = "vllm/model_executor/layers/fused_moe/configs"
    table = importlib.metadata.distribution("vllm").locate_file(f"{folder}/{name}")
    return {**json.loads(table.read_text())[str(tokens)], "SPLIT_K": 1}


def prepare_triton(is_tuned: bool, experts: Experts, routings: Routings) -> PreparedExperts:
    """For bf16."""
    from vllm.model_executor.layers.fused_moe import override_config
    from vllm.model_executor.layers.fused_moe.fused_moe import fused_experts

    tuning = h200_tuning(experts, len(routings.x)) if is_tuned else None
    copies = [(experts.up.codes.clone(), experts.down.codes.clone()) for _ in range(experts.copies)]

    def call(i: int) -> Tensor:
        stacks = copies[i % experts.copies]
        with override_config(tuning):
            return fused_experts(routings.x, *stacks, routings.weights[i], routings.ids[i])

    return call


@lru_cache(maxsize=1)
def gpt_oss_copies(experts: Experts) -> list[tuple[Any, Any, Any]]:
    from vllm.model_executor.layers.fused_moe.config import mxfp4_w4a16_moe_quant_config
    from vllm.model_executor.layers.quantization.utils.mxfp4_utils import _swizzle_mxfp4
    from vllm.utils.import_utils import import_triton_kernels

    import_triton_kernels()
    from triton_kernels.matmul_ogs import FlexCtx, PrecisionConfig

    def swizzle(stack: Stack) -> tuple[Any, Any]:
        codes, flex, scales = _swizzle_mxfp4(stack.packed_codes(), stack.scales.clone())
        return codes, PrecisionConfig(weight_scale=scales, flex_ctx=FlexCtx(rhs_data=flex))

    pairs = [(swizzle(experts.up), swizzle(experts.down)) for _ in range(experts.copies)]
    return [(up[0], down[0], mxfp4_w4a16_moe_quant_config(up[1], down[1])) for up, down in pairs]


def prepare_gpt_oss_triton(experts: Experts, routings: Routings) -> PreparedExperts:
    """It starts from the logits, so its time includes a top-k."""
    from vllm.model_executor.layers.fused_moe.experts.gpt_oss_triton_kernels_moe import (
        triton_kernel_moe_forward,
    )

    copies, choices = gpt_oss_copies(experts), experts.model.choices

    def call(i: int) -> Tensor:
        up, down, scales = copies[i % experts.copies]
        return triton_kernel_moe_forward(
            routings.x, up, down, routings.logits[i], choices, True, quant_config=scales
        )

    return call


def marlin_stack(stack: Stack, rows: int, columns: int) -> tuple[Tensor, Tensor]:
    """Codes and scales, padded to that size."""
    more_rows, more_columns = rows - stack.codes.shape[1], columns - stack.codes.shape[2]
    padded = pad(stack.codes, (0, more_columns, 0, more_rows))
    codes = torch.stack([marlin_codes(matrix) for matrix in padded])
    if stack.scheme == "int4":
        return codes, transpose_blocks(stack.scales.mT, 8, 8)
    scales = pad(stack.scales, (0, more_columns // 32, 0, more_rows), value=E8M0_BIAS - 7)
    scales = transpose_blocks(transpose_blocks(scales.mT, 8, 8), 2, 2)
    return codes, scales.view(torch.float8_e8m0fnu)


@lru_cache(maxsize=1)
def marlin_copies(experts: Experts, hidden: int, width: int) -> list[list[Tensor]]:
    parts = *marlin_stack(experts.up, 2 * width, hidden), *marlin_stack(experts.down, hidden, width)
    return [[part.clone() for part in parts] for _ in range(experts.copies)]


def prepare_marlin(experts: Experts, routings: Routings) -> PreparedExperts:
    """As vLLM does, it pads gpt-oss to 3072 by 2944."""
    from vllm import _custom_ops as ops
    from vllm.model_executor.layers.fused_moe.experts.marlin_moe import fused_marlin_moe
    from vllm.scalar_type import scalar_types

    model = experts.model
    x = pad(routings.x, (0, -model.hidden % 256))
    copies = marlin_copies(experts, x.shape[1], model.width + -model.width % 128)
    code_type = scalar_types.uint4b8 if experts.up.scheme == "int4" else scalar_types.float4_e2m1f
    processors = torch.cuda.get_device_properties(x.device).multi_processor_count

    def add_choices(outputs: Tensor, out: Tensor, *_: object) -> Tensor:
        ops.moe_sum(outputs, out)
        return out

    options = {
        "activation": activation_of(experts),
        "workspace": x.new_zeros(4 * processors, dtype=torch.int32),
        "moe_sum": add_choices,
    }

    def call(i: int) -> Tensor:
        up, up_scales, down, down_scales = copies[i % experts.copies]
        stacks = up, down, None, None, up_scales, down_scales
        routing = routings.weights[i], routings.ids[i]
        return fused_marlin_moe(x, *stacks, *routing, code_type.id, **options)

    return call
