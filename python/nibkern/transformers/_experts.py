"""The experts of a layer. Its router and any shared expert stay the model's own modules."""

import copy
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch

from .._matmul import Activation
from .._model_ops import gate
from .._moe import moe
from .._stack import Stack, StackPart, stack_pack, stack_size
from ._common import NAME, inference, require_home, unsupported
from ._unsaved import UnsavedStack

_ACTIVATIONS: tuple[Activation, ...] = "silu", "gelu_tanh", "gelu", "relu2", "sigmoid", "none"

# The first expert, which rows of it, and [rows, K] or [experts, rows, K].
Piece = tuple[int, StackPart, Any]


class Form(NamedTuple):
    """What lies between an expert's two products."""

    part: StackPart
    activation: Activation
    limit: float | None


def is_experts(module: Any) -> bool:
    """Whether it goes through transformers' ExpertsInterface."""
    return all(hasattr(module, name) for name in ("has_gate", "has_bias", "is_transposed"))


def matrix_names(module: Any) -> tuple[str, str]:
    return "gate_up_proj" if module.has_gate else "up_proj", "down_proj"


def _gate_and_up(x: torch.Tensor, part: StackPart) -> tuple[torch.Tensor, torch.Tensor]:
    if part == "whole":
        return x, torch.ones_like(x)
    gates, ups = x.chunk(2, -1) if part == "joined" else (x[..., ::2], x[..., 1::2])
    return gates, ups


def find_form(module: Any) -> Form | None:
    """A model states its activation only as code, so this tries that on small and large values."""
    function = module._apply_gate if module.has_gate else module.act_fn
    if isinstance(own := getattr(module, "act_fn", None), torch.nn.Module) and own.state_dict():
        return None
    values = torch.logspace(-2, 4, 37, device="cpu", dtype=torch.float32)
    values = torch.cat([values, -values])
    x = torch.cartesian_prod(values, values).view(len(values), -1)
    want = function(x.clone())
    forms = [Form("whole", activation, None) for activation in _ACTIVATIONS]
    if module.has_gate:
        stated = getattr(module, "limit", getattr(module, "swiglu_limit", None))
        parts: tuple[StackPart, ...] = "joined", "interleaved"
        forms = [
            Form(part, activation, limit)
            for limit in (None, *([float(stated)] if stated else []))
            for part in parts
            for activation in (*_ACTIVATIONS, "swiglu_oai")
        ]
    for form in forms:
        gates, ups = _gate_and_up(x, form.part)
        got = torch.empty(gates.shape, dtype=x.dtype, device="cpu")
        gate(got, gates, ups, form.activation, limit=form.limit)
        # The two GELUs differ by up to 5e-4.
        bound = 1e-5 * (got.abs() + ups.abs() + 1)
        if got.shape == want.shape and ((got - want).abs() <= bound).all():
            return form
    return None


def _packed(experts: int, pieces: Iterable[Piece], device: torch.device) -> UnsavedStack:
    stack = None
    for first, part, matrices in pieces:
        if stack is None:
            size = stack_size(experts, matrices, device, part=part)
            buffer = torch.empty(size, dtype=torch.uint8, device=device)
            stack = Stack(buffer, experts, matrices, part=part)
        stack_pack(stack, first, matrices, part=part)
    assert stack is not None
    return UnsavedStack(stack)


def pack_experts(
    module: Any, form: Form, device: torch.device, quantized: dict[str, Iterable[Piece]]
) -> None:
    """Packs each matrix from its `quantized` pieces, or else from its parameter, which it frees."""
    names = matrix_names(module)
    parts: tuple[StackPart, ...] = form.part, "whole"
    stacks = []
    for name, part in zip(names, parts, strict=True):
        if (pieces := quantized.get(name)) is None:
            plain = getattr(module, name).detach()
            pieces = [(0, part, plain.mT if module.is_transposed else plain)]
        stacks.append(_packed(module.num_experts, pieces, device))
    for name in names:
        delattr(module, name)
    module.up_stack, module.down_stack = stacks
    module.form, module.home = form, device.type
    # The model's config also serves experts that are not packed, in this model or another.
    module.config = copy.copy(module.config)
    module.config._experts_implementation_internal = NAME


def is_packed(module: Any) -> bool:
    return "up_stack" in module._modules


def experts_forward(
    module: Any, hidden_states: torch.Tensor, *routing: torch.Tensor, **named: torch.Tensor
) -> torch.Tensor:
    """For transformers' ExpertsInterface. Models name the ids and weights as they like."""
    if not is_packed(module):
        raise unsupported(
            "the experts are not packed; give the model to nibkern.transformers.apply"
        )
    require_home(module.home, hidden_states)
    ids, weights = *routing, *named.values()
    if ids.is_floating_point():
        ids, weights = weights, ids
    part, activation, limit = module.form
    options = {"activation": activation, "limit": limit}
    if module.has_bias:
        options["down_bias"] = module.down_proj_bias
        if module.has_gate:
            options["gate_bias"], options["up_bias"] = _gate_and_up(module.gate_up_proj_bias, part)
        else:
            options["up_bias"] = module.up_proj_bias

    def compute() -> torch.Tensor:
        out = hidden_states.new_empty(hidden_states.shape)
        moe(out, hidden_states, ids, weights, module.up_stack, module.down_stack, **options)
        return out

    return inference(compute, hidden_states, weights)
