"""Linear layers and output heads.

The operator here returns its result, unlike torch.ops.nibkern.matmul. So Dynamo reads a few lines
for each layer, and Inductor has no write to put back in place.
"""

from collections.abc import Callable
from typing import Any

import torch
from vllm.model_executor.layers import linear
from vllm.model_executor.layers.vocab_parallel_embedding import (
    ParallelLMHead,
    UnquantizedEmbeddingMethod,
    VocabParallelEmbedding,
)
from vllm.utils.torch_utils import direct_register_custom_op

import nibkern as nk

from .._prepared import PreparedCalls, place_of
from ._frozen import forbid_saving, refuse_update
from ._report import Report

FLOATS = (torch.float16, torch.bfloat16)
_FORWARDS = [
    kind.forward
    for kind in (linear.ReplicatedLinear, linear.ColumnParallelLinear, linear.RowParallelLinear)
]
# Up to here `many_rows` gains far more at 64 requests than it loses at one.
_MANY_ROWS_LIMIT = 4096
_calls = PreparedCalls()


def _matmul(
    x: torch.Tensor,
    rows: int,
    weight: torch.Tensor,
    label: str,
    up: torch.Tensor | None,
    bias: torch.Tensor | None,
    norm: torch.Tensor | None,
    epsilon: float,
    residual: torch.Tensor | None,
    overlap: bool,
) -> torch.Tensor:
    out = x.new_empty(x.shape[0], rows)
    bias, up_bias = (bias, None) if up is None or bias is None else bias.chunk(2)
    tensors = {"bias": bias, "up_bias": up_bias, "norm": norm, "residual": residual}

    def call() -> None:
        options: dict[str, Any] = {"overlap": overlap, "constant_weights": overlap, **tensors}
        if up is not None:
            options |= {"up": nk.Weight.attach(up, label), "activation": "silu"}
        if norm is not None:
            options["epsilon"] = epsilon
        nk.matmul(
            out, x, nk.Weight.attach(weight, label) if label else nk.Weight(weight), **options
        )

    key = place_of(weight), None if up is None else up.data_ptr(), label, epsilon, overlap
    _calls.run(key, {"out": out, "x": x, **tensors}, call)
    return out


direct_register_custom_op(
    "nibkern_matmul", _matmul, fake_impl=lambda x, rows, *_: x.new_empty(x.shape[0], rows)
)


class Plan:
    """How a layer runs: its attribute `nibkern`. A fused decoder layer changes the defaults."""

    def __init__(self) -> None:
        self.pack = False  # A plain matrix stays in place, because a model's code may read it.
        self.gated = False  # The rows are a gate's and then an up's, and the result is SwiGLU.
        self.overlap = False  # Only where the work before the op is known to be a kernel.
        self.label = ""
        self.rows = 0


def product(
    layer: Any,
    x: torch.Tensor,
    bias: torch.Tensor | None,
    *,
    norm: Any = None,
    residual: torch.Tensor | None = None,
) -> torch.Tensor:
    plan = layer.nibkern
    out = torch.ops.vllm.nibkern_matmul(
        x if x.dim() == 2 else x.reshape(-1, x.shape[-1]),
        plan.rows if plan.label else layer.weight.shape[0],
        layer.nibkern_weight if plan.label else layer.weight,
        plan.label,
        layer.nibkern_up if plan.gated else None,
        bias,
        None if norm is None else norm.weight,
        0.0 if norm is None else norm.variance_epsilon,
        residual,
        plan.overlap,
    )
    return out if x.dim() == 2 else out.view(*x.shape[:-1], out.shape[1])


def release(layer: Any, *names: str | None) -> None:
    """Frees parameters that were packed. Empty ones stay, since vLLM looks up their device."""
    forbid_saving(layer)
    for name in names:
        if name and (old := getattr(layer, name, None)) is not None:
            setattr(layer, name, torch.nn.Parameter(old.data.new_empty(0), requires_grad=False))


def pack(layer: Any, rows: int, device: Any, part: Callable[[slice], Any]) -> None:
    """`part` gives some rows of the layer's matrix."""
    plan = layer.nibkern
    if plan.label:
        refuse_update()
    names = ("nibkern_weight", "nibkern_up") if plan.gated else ("nibkern_weight",)
    plan.rows = rows // len(names)
    many_rows = plan.rows <= _MANY_ROWS_LIMIT
    for index, name in enumerate(names):
        matrix = part(slice(index * plan.rows, (index + 1) * plan.rows))
        size = nk.weight_packed_size(matrix, device, many_rows=many_rows)
        buffer = torch.empty(size, dtype=torch.uint8, device=device)
        plan.label = nk.weight_pack(buffer, matrix, many_rows=many_rows).label
        layer.register_buffer(name, buffer, persistent=False)


class _Plain:
    def process_weights_after_loading(self, layer: Any) -> None:
        if layer.nibkern.pack:
            matrix = layer.weight.data
            pack(layer, len(matrix), matrix.device, matrix.__getitem__)
            release(layer, "weight")

    def apply(self, layer: Any, x: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
        return product(layer, x, bias)


class NibkernLinearMethod(_Plain, linear.UnquantizedLinearMethod):  # type: ignore[misc]
    pass


class NibkernEmbeddingMethod(_Plain, UnquantizedEmbeddingMethod):  # type: ignore[misc]
    """Some models use their embedding as the head."""


_METHODS = {
    linear.UnquantizedLinearMethod: NibkernLinearMethod,
    UnquantizedEmbeddingMethod: NibkernEmbeddingMethod,
}


def _adopt(layer: Any) -> str | None:
    if isinstance(layer, linear.LinearBase) and type(layer).forward not in _FORWARDS:
        return f"{type(layer).__name__} has its own code"
    if hasattr(layer, "nibkern"):  # Its quantized kernel is nibkern's.
        return None
    if (method := _METHODS.get(type(layer.quant_method))) is None:
        scheme = getattr(layer, "scheme", None) or layer.quant_method
        kernel = getattr(scheme, "kernel", scheme)
        return f"they use {type(kernel).__name__}"
    if layer.weight.dtype not in FLOATS or layer.weight.dim() != 2:
        return "the weight is not a matrix of f16 or bf16"
    layer.quant_method, layer.nibkern = method(), Plan()
    return None


def adopt(model: Any, report: Report) -> None:
    for layer in model.modules():
        if isinstance(layer, linear.LinearBase):
            report.add("linear layers", _adopt(layer))
        elif isinstance(layer, ParallelLMHead):
            report.add("output heads", _adopt(layer))
        elif isinstance(layer, VocabParallelEmbedding):
            _adopt(layer)
        elif getattr(layer, "head_dtype", None) == torch.float32:
            report.add("logits", "head_dtype is float32")
