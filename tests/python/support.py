import contextlib
import re

import pytest
import torch
import torch.nn.functional as F

import nibkern as nk

ACTIVATIONS = {
    "none": lambda x: x,
    "silu": F.silu,
    "gelu": F.gelu,
    "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"),
    "relu2": lambda x: F.relu(x).square(),
    "swiglu_oai": lambda x: x * torch.sigmoid(1.702 * x),
    "sigmoid": torch.sigmoid,
}


def gated(
    activation: str, gate: torch.Tensor, up: torch.Tensor, limit: float | None = None
) -> torch.Tensor:
    is_oai = activation == "swiglu_oai"
    limit = limit or (7 if is_oai else torch.inf)
    return ACTIVATIONS[activation](gate.clamp(max=limit)) * (up.clamp(-limit, limit) + is_oai)


@contextlib.contextmanager
def refused(text, status=nk.Status.INVALID):
    with pytest.raises(nk.Error, match=re.escape(text)) as caught:
        yield
    assert caught.value.status is status


def halves(*shape):
    return torch.randn(shape).half()


def nans(*shape, dtype=torch.float32):
    return torch.full(shape, torch.nan, dtype=dtype)


def ints(*values):
    return torch.tensor(values, dtype=torch.int32)


def nibbles(*shape, dtype):
    return nk.View(torch.zeros(*shape[:-1], shape[-1] // 2, dtype=torch.uint8), dtype)


def values_of(view):
    out = torch.full(view.shape, torch.nan, device=view.device)
    nk.cast(out, view)
    return out


def assert_close(got, want, bits):
    """Equal to `bits` bits of the largest value. Sums in f32 keep 16, and f16 steps keep 9."""
    want = want.double()
    bound = float(want.abs().max()) * 2.0**-bits
    torch.testing.assert_close(got.double(), want, rtol=0, atol=bound)
