"""Registers each op with PyTorch. It is imported by nibkern.pytorch, or by the first trace.

The operators share one schema, and one kernel that makes the op's arguments again and calls it. An
op returns nothing, so they share their fake implementation too.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch._subclasses.functional_tensor import FunctionalTensorMode
from torch.fx.experimental.symbolic_shapes import guard_scalar
from torch.utils import _pytree as pytree

from ._described import Described, deferred, made
from ._errors import Error, Status
from ._functional import as_bases, from_bases, sharing_a_storage
from ._layout import make_view, reinterpret
from ._scalars import parse_device
from ._spelling import Speller, read_call
from ._torch import DTYPES
from ._tracing import MAKERS, OPS, QUERIES, Arguments, Op, Options, Query, constant
from ._view import fixed_view

_SCHEMA = "(Tensor(a!)[] w, Tensor[] r, SymInt[] n, str call, SymInt[] places) -> ()"
_library = torch.library.Library("nibkern", "DEF")


def _define(name: str, schema: str, kernel: Callable[..., None], fake: Callable[..., None]) -> Any:
    # With exact strides, a compiler cannot give a tensor a layout that the op refuses.
    _library.define(
        name + schema, tags=(torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides)
    )
    _library.impl(name, kernel, "CompositeExplicitAutograd")
    _library.impl(name, torch.library.fallthrough_kernel, "Autograd")
    torch.library.register_fake(f"nibkern::{name}", fake, lib=_library)
    return getattr(torch.ops.nibkern, name).default


_TOUCH = _define("touch", "(Tensor(a!) tensor) -> ()", lambda _: None, lambda _: None)


def _functionalize(mode: Any, operator: Any, types: Any, arguments: Any, options: Any) -> Any:
    written, r, n, call, places = arguments
    if not places:
        written, places = as_bases(written)
    for tensor in list(sharing_a_storage(written)):
        mode.__torch_dispatch__(_TOUCH, types, (tensor,), {})
    return mode.__torch_dispatch__(operator, types, (written, r, n, call, places), options)


def _fake(w: list[Any], *_: object) -> None:
    from ._offsets import watch_offsets  # It imports Dynamo, which eager programs do without.

    watch_offsets(w)


def _register(op: Op) -> Any:
    def kernel(w: list[Any], r: list[Any], n: list[int], call: str, places: list[int]) -> None:
        written = list(from_bases(w, places)) if places else w
        arguments, options = read_call(call, {"w": written, "r": r, "n": n}, made)
        op.function(*arguments, **options)

    operator = _define(op.name, _SCHEMA, torch._disable_dynamo(kernel), _fake)
    torch.library.register_torch_dispatch(
        operator, FunctionalTensorMode, _functionalize, lib=_library
    )
    return operator


_OPERATORS = {name: _register(op) for name, op in OPS.items()}


def record(op: Op, arguments: Arguments, options: Options) -> str | None:
    """Calls the operator, or says why it cannot."""
    if options.get("stream") is not None:
        return "a graph chooses its own stream; leave `stream` out"
    speller = Speller(op.writes(options))
    call = speller.call(op.positional, arguments, options)
    if speller.obstacle is None:
        _OPERATORS[op.name](speller.written, speller.read, speller.integers, call, [])
    return speller.obstacle


class _StaticSpeller(Speller):
    """Fixes every integer at its present value, for which PyTorch then guards the graph."""

    def integer(self, path: str, number: Any) -> str:
        return str(int(guard_scalar(number)))


class _LayoutSpeller(_StaticSpeller):
    def tensor(self, path: str, tensor: torch.Tensor, written: bool) -> str:
        layout = str(tensor.dtype), tensor.device, tuple(tensor.shape), tensor.stride()
        return f"StandIn({self.value(path, layout, False)})"


def _stand_in(name: str, arguments: Arguments, options: Options) -> Any:
    """In place of each tensor, a view of an aligned address that nothing reads."""
    if name != "StandIn":
        return made(name, arguments, options)
    torch_name, device, shape, strides = arguments[0]
    if (dtype := DTYPES.get(torch_name := torch_name.removeprefix("torch."))) is None:
        raise Error(Status.UNSUPPORTED, f"torch.{torch_name} is not a format of nibkern")
    where = parse_device(device)
    view = make_view(4096, dtype, where.kind, where.index, shape, strides)
    return fixed_view(reinterpret("tensor", view, dtype, 8) if dtype == "f4_e2m1" else view, None)


@constant
def _answer(name: str, call: str) -> Any:
    arguments, options = read_call(call, {}, _stand_in)
    return QUERIES[name].function(*arguments, **options)


def ask(query: Query, arguments: Arguments, options: Options) -> tuple[str | None, Any]:
    speller = _LayoutSpeller()
    call = speller.call(query.positional, arguments, options)
    return (speller.obstacle, None) if speller.obstacle else (None, _answer(query.name, call))


def _flatten(operand: Described) -> tuple[list[Any], str]:
    speller = _StaticSpeller()
    text = speller.value(type(operand).__name__, operand, False)
    if speller.obstacle:
        raise Error(Status.UNSUPPORTED, speller.obstacle)
    return speller.read, text


def _flatten_with_keys(operand: Described) -> tuple[list[Any], str]:
    tensors, text = _flatten(operand)
    return [(pytree.SequenceKey(i), tensor) for i, tensor in enumerate(tensors)], text


def _unflatten(tensors: Any, text: str) -> Any:
    return read_call(text, {"r": list(tensors)}, deferred)[0][0]


@functools.cache
def register_inputs() -> None:
    """torch.export takes only trees of tensors as inputs."""
    for name in {name.partition(".")[0] for name in MAKERS}:
        pytree.register_pytree_node(
            Described.classes[name],
            _flatten,
            _unflatten,
            serialized_type_name=f"nibkern.{name}",
            flatten_with_keys_fn=_flatten_with_keys,
        )
