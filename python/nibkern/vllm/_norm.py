"""RMS norms."""

from typing import Any

import torch
from vllm.model_executor.layers.layernorm import GemmaRMSNorm, RMSNorm
from vllm.utils.torch_utils import direct_register_custom_op

import nibkern as nk

from .._prepared import PreparedCalls
from ._report import Report

_calls = PreparedCalls()


def _rms_norm(
    x: torch.Tensor,
    residual: torch.Tensor | None,
    weight: torch.Tensor | None,
    epsilon: float,
    plus_one: bool,
    overlap: bool,
) -> list[torch.Tensor]:
    results = _results(x, residual)
    out, total = results[0], None if residual is None else results[1]
    sums: dict[str, Any] = {"residual": residual, "sum": total}
    _calls.run(
        (epsilon, plus_one, overlap, x.device),
        {"out": out, "x": x, "weight": weight, **sums},
        lambda: nk.rms_norm(
            out, x, weight, epsilon, weight_plus_one=plus_one, overlap=overlap, **sums
        ),
    )
    return results


def _results(x: torch.Tensor, residual: torch.Tensor | None, *_: object) -> list[torch.Tensor]:
    return [like.new_empty(x.shape) for like in (x, residual) if like is not None]


direct_register_custom_op("nibkern_rms_norm", _rms_norm, fake_impl=_results)


class _Norm:
    plus_one = False
    overlap = False
    has_weight = True
    weight: torch.Tensor
    variance_epsilon: float

    def forward(self, x: torch.Tensor, residual: torch.Tensor | None = None) -> Any:
        weight = self.weight if self.has_weight else None
        results = torch.ops.vllm.nibkern_rms_norm(
            x, residual, weight, self.variance_epsilon, self.plus_one, self.overlap
        )
        return results[0] if residual is None else (results[0], results[1])


class NibkernRMSNorm(_Norm, RMSNorm):  # type: ignore[misc]
    pass


class NibkernGemmaRMSNorm(_Norm, GemmaRMSNorm):  # type: ignore[misc]
    plus_one = True


_CLASSES = {RMSNorm: NibkernRMSNorm, GemmaRMSNorm: NibkernGemmaRMSNorm}


def _obstacle(layer: Any) -> str | None:
    if type(layer) not in _CLASSES:
        return f"{type(layer).__name__} has its own code"
    return "it covers part of a row" if getattr(layer, "variance_size_override", None) else None


def adopt(model: Any, report: Report) -> None:
    for layer in model.modules():
        is_norm = "Norm" in type(layer).__name__ and not any(layer.children())
        if is_norm and report.add("norms", _obstacle(layer)):
            layer.__class__ = _CLASSES[type(layer)]
