"""How the layers refuse work, or leave it to transformers."""

import warnings
from collections.abc import Callable
from typing import Any

import torch

from .._errors import Error, Status
from .._tracing import constant

NAME = "nibkern"
HALVES = torch.float16, torch.bfloat16


class FallbackWarning(UserWarning):
    """A part of the model runs in transformers. A filter of "error" makes that a refusal."""


@constant  # Dynamo cannot put a warning in a graph, so it warns as it traces.
def fall_back(what: str, why: str) -> None:
    warnings.warn(f"nibkern leaves {what} to transformers: {why}", FallbackWarning, stacklevel=2)


def unsupported(message: str) -> Error:
    return Error(Status.UNSUPPORTED, message)


def listed(names: list[str]) -> str:
    return names[0] + (f" and {len(names) - 1} more" if names[1:] else "")


def require_half(dtype: torch.dtype) -> None:
    if dtype not in HALVES:
        raise unsupported(f"the model is {dtype}; load it with dtype=torch.bfloat16 or float16")


def require_home(home: str, x: torch.Tensor) -> None:
    if x.device.type != home:
        advice = f"load the model with device_map='{x.device}', and do not move it afterwards"
        raise unsupported(f"weights packed for {home} cannot run on {x.device}; {advice}")


class _NoGradient(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(_context: Any, compute: Callable[[], torch.Tensor], *_inputs: Any) -> torch.Tensor:
        return compute()

    @staticmethod
    def backward(_context: Any, *_gradients: Any) -> None:
        raise unsupported("nibkern has no gradients; train a model that is not on nibkern")


def inference(compute: Callable[[], torch.Tensor], *inputs: torch.Tensor | None) -> torch.Tensor:
    """Makes a backward pass raise. Autograd sees no op, so it would give partial gradients."""
    if torch.is_grad_enabled() and any(x is not None and x.requires_grad for x in inputs):
        return _NoGradient.apply(compute, *inputs)
    return compute()
