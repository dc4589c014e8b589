"""Linear layers with integer weights: GPTQ, AWQ and compressed-tensors."""

from typing import Any

import torch
from vllm.model_executor.kernels import linear as kernels
from vllm.platforms import current_platform
from vllm.scalar_type import scalar_types

import nibkern as nk

from ._linear import FLOATS, Plan, pack, product, release

# vLLM's symmetric codes have a bias of half their range. With the top bit flipped they are signed,
# which saves the zero points.
_FORMATS: dict[Any, tuple[Any, int]] = {
    scalar_types.uint4: ("u4", 0),
    scalar_types.uint8: ("u8", 0),
    scalar_types.uint4b8: ("i4", 0x88),
    scalar_types.uint8b128: ("i8", 0x80),
}


def _by_row(parameter: Any) -> torch.Tensor:
    return parameter.data if parameter.output_dim == 0 else parameter.data.t()


def _unpack_rows(words: torch.Tensor, bits: int) -> torch.Tensor:
    shifts = torch.arange(0, 32, bits, dtype=torch.int32, device=words.device)
    fields = words[:, None, :] >> shifts[None, :, None]
    return (fields & (2**bits - 1)).flatten(0, 1).to(torch.uint8)


class NibkernLinearKernel(kernels.MPLinearKernel):  # type: ignore[misc]
    @classmethod
    def get_min_capability(cls) -> int:
        return 80

    @classmethod
    def can_implement(cls, c: Any) -> tuple[bool, str | None]:
        if c.act_type not in FLOATS or c.out_type not in (None, c.act_type):
            return False, "the activations are not f16 or bf16"
        if c.weight_type not in _FORMATS or c.zero_points == c.weight_type.has_bias():
            return False, f"the codes are {c.weight_type}"
        if 0 <= c.group_size < 16:
            return False, "a group has fewer than 16 columns"
        is_shard = c.partition_weight_shape[0] != c.full_weight_shape[0]
        if getattr(c, "has_g_idx", False) and is_shard:
            return False, "act-order is split between ranks"
        return True, None

    def process_weights_after_loading(self, layer: Any) -> None:
        config = self.config
        (columns, rows), (dtype, flip) = config.partition_weight_shape, _FORMATS[config.weight_type]
        words, scales = (_by_row(getattr(layer, name)) for name in (self.w_q_name, self.w_s_name))
        codes = words.flatten().view(torch.uint8).view(rows, -1) ^ flip
        zero_points, order = None, getattr(self, "w_gidx_name", None)
        if config.zero_points:
            packed = _by_row(getattr(layer, self.w_zp_name))
            zero_points = _unpack_rows(packed, config.weight_type.size_bits)
        is_ordered = order and config.has_g_idx

        def part(some: slice) -> nk.Quantized:
            return nk.Quantized(
                nk.View(codes[some], dtype).slice(1, 0, columns),
                scales[some],
                group=(1, max(config.group_size, 0)),
                zero_points=None if zero_points is None else zero_points[some],
                group_index=getattr(layer, str(order)).data if is_ordered else None,
            )

        pack(layer, rows, codes.device, part)
        release(layer, self.w_q_name, self.w_s_name, self.w_zp_name, order)

    def apply_weights(
        self, layer: Any, x: torch.Tensor, bias: torch.Tensor | None = None
    ) -> torch.Tensor:
        return product(layer, x, bias)


def adopt(model: Any) -> None:
    for layer in model.modules():
        scheme = getattr(layer, "scheme", None) or getattr(layer, "quant_method", None)
        if isinstance(getattr(scheme, "kernel", None), NibkernLinearKernel):
            layer.nibkern = Plan()


def register() -> None:
    platform = current_platform._enum
    kernels.register_linear_kernel(NibkernLinearKernel, platform, "mp")
    # That puts it last, and vLLM takes the first that can serve a layer.
    candidates = kernels._POSSIBLE_KERNELS[platform]
    candidates.insert(0, candidates.pop())
