"""Keeps ops out of traces. A tracer does not see a C call, so its graph would lack the op.

No library is imported here: one that is not loaded is not tracing. Neither PyTorch nor JAX has a
public query for most of this, so tests/python/test_tracing.py runs each tracer.
"""

import functools
import sys
import traceback
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, cast

from ._errors import Error, Status

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

_modules = sys.modules


def _torch_tracer(core: Any) -> str | None:
    if core._is_tracing():
        return "torch.jit.trace"
    # Graphs are built by the modes that have a key. Others, such as a FLOP counter, only watch.
    if core._dispatch_tls_is_dispatch_key_included(core.DispatchKey.PreDispatch) or (
        core._len_torch_dispatch_stack()
        and any(map(core._get_dispatch_mode, core._TorchDispatchModeKey.__members__.values()))
    ):
        return "make_fx, torch.export or a fake tensor mode"
    fx = _modules.get("torch.fx._symbolic_trace")
    return "torch.fx" if fx and fx._is_fx_tracing_flag and _is_called_by(fx.Tracer) else None


def _is_called_by(fx_tracer: Any) -> bool:
    """All threads share torch.fx's flag. make_fx sets it too, even within a custom operator."""
    callers = (frame.f_locals.get("self") for frame, _ in traceback.walk_stack(sys._getframe()))
    return any(
        isinstance(caller, fx_tracer) and not type(caller).__module__.endswith(".proxy_tensor")
        for caller in callers
    )


def refuse_tracing() -> None:
    """Whatever the op's arguments are: a graph would lack an op on NumPy arrays too."""
    torch, jax = _modules.get("torch._C"), _modules.get("jax._src.core")
    tracer = _torch_tracer(torch) if torch else None
    if jax and not jax.trace_state_clean():
        tracer = "jax.jit or another JAX transformation"
    if tracer:
        advice = "call it outside, or from a custom operator or a callback"
        raise Error(Status.UNSUPPORTED, f"{tracer} cannot record an op of nibkern; {advice}")


def eager(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """torch.compiler.disable, for a package that may be imported before PyTorch or without it."""
    disabled: Callable[Parameters, Result] | None = None

    @functools.wraps(function)
    def call(*arguments: Parameters.args, **options: Parameters.kwargs) -> Result:
        nonlocal disabled
        if disabled is None:
            if "torch._dynamo" not in _modules:
                return function(*arguments, **options)
            dynamo = _modules["torch._dynamo"]
            # Or Dynamo would compile this frame again for each op, up to its limit.
            dynamo.eval_frame.skip_code(cast(Any, call).__code__)
            disabled = dynamo.disable(function)
        return disabled(*arguments, **options)

    vars(call)["_torchdynamo_disable"] = True  # The caller's graph breaks at the call.
    return call
