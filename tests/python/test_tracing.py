"""Under a tracer an op runs outside the graph, or raises. It is never dropped."""

import logging
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.flop_counter import FlopCounterMode

import nibkern as nk
from calls import BUILDERS, prepare
from support import nans, refused


class Module(torch.nn.Module):
    def __init__(self, call):
        super().__init__()
        self.call = call

    def forward(self, x):
        self.call()
        return x + 1


def in_fake_mode(module):
    with torch._subclasses.FakeTensorMode():
        module.call()


TRACERS = {
    "jit.trace": lambda module: torch.jit.trace(module, torch.ones(1)),
    "make_fx": lambda module: make_fx(module)(torch.ones(1)),
    "make_fx symbolic": lambda module: make_fx(module, tracing_mode="symbolic")(torch.ones(1)),
    "make_fx pre_dispatch": lambda module: make_fx(module, pre_dispatch=True)(torch.ones(1)),
    "export": lambda module: torch.export.export(module, (torch.ones(1),), strict=False),
    "fx": torch.fx.symbolic_trace,
    "fake": in_fake_mode,
    "jax.jit": lambda module: jax.jit(module.forward)(1.0),
    "jax.scan": lambda module: jax.lax.map(module.forward, np.ones(2)),
}
pytestmark = pytest.mark.filterwarnings("ignore:`torch.jit.:DeprecationWarning")


def unrecorded():
    return refused("cannot record an op of nibkern", nk.Status.UNSUPPORTED)


@pytest.mark.parametrize("tracer", TRACERS)
@pytest.mark.parametrize("route", [lambda x: x, nk.View, torch.Tensor.numpy])
def test_tracers_are_refused(tracer, route):
    target = route(out := torch.zeros(1))
    module = Module(lambda: nk.fill_constant(target, 2))
    with unrecorded():
        TRACERS[tracer](module)
    assert out.item() == 0
    module.call()
    assert out.item() == 2


@pytest.mark.parametrize("op", BUILDERS)
def test_every_op_refuses(device, op):
    module = Module(prepare(op, nk.View)[1])
    with unrecorded():
        TRACERS["make_fx"](module)


@pytest.fixture
def dynamo():
    """Fails on a warning, such as Dynamo's about a builtin or about compiling too often."""
    torch.compiler.reset()
    logger, records = logging.getLogger("torch._dynamo"), []
    logger.addHandler(handler := logging.Handler(logging.WARNING))
    handler.emit = records.append
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        yield
    logger.removeHandler(handler)
    assert not records


def test_compile_runs_ops_between_its_graphs(device, dynamo):
    matrix, held = torch.ones(16, 16).half(), nans(16)
    view = nk.View(held)

    @torch.compile(backend="aot_eager")
    def step(x, value):
        out = torch.zeros(16, device=device)
        nk.matmul(out, x * 2, nk.Weight(nk.View(matrix).permute([1, 0])))
        before = held.nan_to_num(0)
        nk.fill_constant(view, value)
        return out + held + before

    assert step(torch.ones(16).half(), 100).unique().tolist() == [132]
    assert step(torch.ones(16).half() * 3, 200).unique().tolist() == [396]


def test_compile_runs_every_op(dynamo):
    for op in BUILDERS:
        tensors, call = prepare(op)
        compiled = torch.compile(Module(call), backend="eager")
        for _ in range(2):
            before = {name: tensors[name]._version for name in tensors.written}
            compiled(torch.ones(1))
            assert all(tensors[name]._version > version for name, version in before.items())
        torch.compiler.reset()


def test_the_first_call_may_be_a_compiled_one():
    script = """if True:
        import nibkern, torch
        step = torch.compile(lambda x: nibkern.fill_constant(x, 2) or x + 1, backend="eager")
        print(step(torch.zeros(1)).item())
    """
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout == "3.0\n" and "_dynamo" not in result.stderr, result.stderr


def test_a_whole_graph_is_refused(dynamo):
    view = nk.View(nans(1))
    module = Module(lambda: nk.fill_constant(view, 2))
    with pytest.raises(torch._dynamo.exc.Unsupported, match="fill_constant"):
        torch.compile(module, backend="eager", fullgraph=True)(torch.ones(1))
    with pytest.raises(torch._dynamo.exc.Unsupported, match="fill_constant"):
        torch.export.export(module, (torch.ones(1),), strict=True)


def test_a_custom_operator_is_recorded(device):
    @torch.library.custom_op(f"nibkern_{device[:3]}::cast", mutates_args=["out"])
    def cast(out: torch.Tensor, x: torch.Tensor) -> None:
        nk.cast(out, x)

    def step(x):
        cast(out := torch.zeros_like(x), x)
        return out

    compiled = torch.compile(step, backend="aot_eager", fullgraph=True)
    for graph in make_fx(step)(torch.ones(1)), compiled:
        assert graph(torch.full((1,), 7.0)).item() == 7


def test_a_jax_callback_is_recorded():
    def cast(x):
        nk.cast(out := np.zeros(1, np.float32), np.array(x))
        return out

    step = jax.jit(lambda x: jax.pure_callback(cast, jax.ShapeDtypeStruct((1,), "f4"), x))
    assert [step(np.full(1, value)).item() for value in (3, 4)] == [3, 4]


def test_another_threads_tracer_does_not_count():
    out = nans(1)
    with ThreadPoolExecutor(1) as pool:
        for value, trace in enumerate(TRACERS.values()):
            trace(Module(lambda v=value: pool.submit(nk.fill_constant, out, v).result()))
            assert out.item() == value


@pytest.mark.parametrize(
    "mode",
    [
        lambda: torch.device("cpu"),
        lambda: torch.autocast("cpu"),
        lambda: torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]),
        lambda: FlopCounterMode(display=False),
        lambda: jax.named_scope("step"),
        jax.disable_jit,
    ],
)
def test_modes_that_build_no_graph(mode):
    out, weight, x = nans(16), nk.Weight(torch.ones(16, 16).half()), torch.ones(16).half()
    with mode():
        nk.matmul(out, x, weight)
    assert out.tolist() == [16] * 16
