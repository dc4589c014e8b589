"""What a function does under a tracer, which cannot see a C call.

Under PyTorch's compilers an op is recorded as an operator. Any other tracer is refused, because its
graph would lack the op. No library is imported here: one that is not loaded is not tracing. Neither
PyTorch nor JAX has a public query for most of this, so the tests run each tracer.
"""

import functools
import sys
import traceback
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

from ._errors import Error, Status

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")
Function = Callable[Parameters, Result]
Arguments = tuple[Any, ...]
Options = dict[str, Any]

_modules = sys.modules
_RECORDER = "torch.compile, torch.export, make_fx or a fake tensor mode"


def _tracer() -> str | None:
    """The one that is running this thread's code. Dynamo reads code instead."""
    jax = _modules.get("jax._src.core")
    if jax and not jax.trace_state_clean():
        return "jax.jit or another JAX transformation"
    core = _modules.get("torch._C")
    if not core:
        return None
    if core._is_tracing():
        return "torch.jit.trace"
    # Graphs are built by the modes that have a key. Others, such as a FLOP counter, only watch.
    if core._dispatch_tls_is_dispatch_key_included(core.DispatchKey.PreDispatch) or (
        core._len_torch_dispatch_stack()
        and any(map(core._get_dispatch_mode, core._TorchDispatchModeKey.__members__.values()))
    ):
        return _RECORDER
    fx = _modules.get("torch.fx._symbolic_trace")
    return "torch.fx" if fx and _has_flag(fx) and _is_called_by(fx.Tracer) else None


def _has_flag(fx: Any) -> bool:
    """PyTorch 2.14 has a function for it. Its public query logs a warning."""
    query = vars(fx).get("_get_is_fx_tracing")
    return bool(query() if query else fx._is_fx_tracing_flag)


def _is_called_by(fx_tracer: Any) -> bool:
    """All threads share torch.fx's flag. make_fx sets it too, even within a custom operator."""
    callers = (frame.f_locals.get("self") for frame, _ in traceback.walk_stack(sys._getframe()))
    return any(
        isinstance(caller, fx_tracer) and not type(caller).__module__.endswith(".proxy_tensor")
        for caller in callers
    )


class Entry:
    """A function of the package. This kind has no place in a graph, and just runs."""

    def __init__(self, function: Callable[..., Any]) -> None:
        code = function.__code__
        self.function = function
        self.name = function.__qualname__.removesuffix(".__init__").replace("._", ".")
        self.positional = code.co_varnames[: code.co_argcount]

    def run(self, arguments: Arguments, options: Options) -> Any:
        return self.function(*arguments, **options)

    def trace(self, arguments: Arguments, options: Options) -> tuple[str | None, Any]:
        """Under PyTorch's compilers: why the call cannot be in their graph, or its result."""
        return "its result depends on memory; call it outside", None

    def refuse(self, tracer: str, reason: str) -> None:
        """Raises if running the function would make the tracer's graph wrong."""


class Op(Entry):
    """`writes` names arguments, or their parts as in "rope.q_out", from the call's keywords."""

    def __init__(
        self,
        function: Callable[..., Any],
        writes: Callable[[Options], Sequence[str]],
        result: Callable[..., Any] | None,
    ) -> None:
        super().__init__(function)
        self.writes, self.result = writes, result

    def trace(self, arguments: Arguments, options: Options) -> tuple[str | None, Any]:
        from ._operators import record

        if reason := record(self, arguments, options):
            return reason, None
        return None, self.result(*arguments, **options) if self.result else None

    def refuse(self, tracer: str, reason: str) -> None:
        raise Error(Status.UNSUPPORTED, f"{tracer} cannot record nibkern's {self.name}: {reason}")


class Query(Entry):
    """It reads formats, shapes and groups only, so a trace can have its answer as a constant."""

    def trace(self, arguments: Arguments, options: Options) -> tuple[str | None, Any]:
        from ._operators import ask

        return ask(self, arguments, options)


class Maker(Entry):
    """Initializes a Described, which keeps the call. Under a tracer it only keeps it."""

    def run(self, arguments: Arguments, options: Options) -> None:
        self.function(*arguments, **options)
        self.trace(arguments, options)

    def trace(self, arguments: Arguments, options: Options) -> tuple[None, None]:
        arguments[0]._recipe = self.name, arguments[1:], options
        return None, None


OPS: dict[str, Op] = {}
QUERIES: dict[str, Query] = {}
MAKERS: dict[str, Maker] = {}
_entries: list[Entry] = []


def _dispatch(entry: Entry, arguments: Arguments, options: Options) -> Any:
    if tracer := _tracer():
        reason: str | None = "call it outside, or from a callback"
        if tracer is _RECORDER:
            reason, result = entry.trace(arguments, options)
        if reason is None:
            return result
        entry.refuse(tracer, reason)
    return entry.run(arguments, options)


_outside_dynamo: Callable[[Entry, Arguments, Options], Any] = _dispatch
_torch: Any = None  # Once Dynamo is loaded.


def constant(function: Function[Parameters, Result]) -> Function[Parameters, Result]:
    """torch.compiler.assume_constant_result: Dynamo runs the function instead of reading it."""
    vars(function)["_dynamo_marked_constant"] = True
    return function


@constant
def _meet_dynamo() -> bool:
    """Whether it is loaded. Dynamo must not read sys.modules: as it copies that, it may import."""
    global _outside_dynamo, _torch
    if _torch is None and (dynamo := _modules.get("torch._dynamo")):
        # All functions share the wrapper's code, which Dynamo would compile again for each.
        for code in _WRAPPER_CODE, _meet_dynamo.__code__:
            dynamo.eval_frame.skip_code(code)
        _outside_dynamo = dynamo.disable(_dispatch)
        _torch = _modules["torch"]
    return _torch is not None


def _wrap(wrapped: Entry) -> Any:
    index = len(_entries)  # In a constructor's closure, Dynamo can read only constants.
    _entries.append(wrapped)

    @functools.wraps(wrapped.function)
    def call(*arguments: Any, **options: Any) -> Any:
        entry = _entries[index]
        if _meet_dynamo() and _torch.compiler.is_dynamo_compiling():
            reason, result = entry.trace(arguments, options)
            if reason is None:
                return result
            _torch._dynamo.graph_break(msg=f"nibkern's {entry.name}: {reason}")
        return _outside_dynamo(entry, arguments, options)

    return call


_WRAPPER_CODE = _wrap(Entry(_tracer)).__code__


def _listed(table: dict[str, Any], entry: Entry) -> Any:
    table[entry.name] = entry
    return _wrap(entry)


def op(
    *written: str,
    also: Callable[[Options], Sequence[str]] | None = None,
    result: Callable[..., Any] | None = None,
) -> Callable[[Function[Parameters, Result]], Function[Parameters, Result]]:
    """Makes a function an op, and with PyTorch the operator torch.ops.nibkern.<name>.

    It writes its status word, its workspace, the `written` arguments, and those that `also` finds
    from its keywords. `result` takes its arguments, and gives its result under a tracer.
    """
    always = ("device_status", "workspace", *written)

    def writes(options: Options) -> Sequence[str]:
        return (*always, *also(options)) if also else always

    return lambda function: _listed(OPS, Op(function, writes, result))


def query(function: Function[Parameters, Result]) -> Function[Parameters, Result]:
    wrapped: Function[Parameters, Result] = _listed(QUERIES, Query(function))
    return wrapped


def maker(function: Function[Parameters, None]) -> Function[Parameters, None]:
    wrapped: Function[Parameters, None] = _listed(MAKERS, Maker(function))
    return wrapped


def eager(function: Function[Parameters, Result]) -> Function[Parameters, Result]:
    """For a function that Dynamo must not read. The caller's graph breaks at the call."""
    wrapped: Function[Parameters, Result] = _wrap(Entry(function))
    return wrapped
