"""An op that a tracer cannot record runs outside the graph, or raises. It is never dropped."""

from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.flop_counter import FlopCounterMode

import nibkern as nk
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
LEARNED = torch.ones(1, requires_grad=True)
pytestmark = pytest.mark.filterwarnings("ignore:`torch.jit.")


def unrecorded():
    return refused("cannot record nibkern's fill_constant", nk.Status.UNSUPPORTED)


@pytest.mark.parametrize(
    ("tracer", "route"),
    [(tracer, torch.Tensor.numpy) for tracer in TRACERS]
    + [(tracer, nk.View) for tracer in ("jit.trace", "fx", "jax.jit", "jax.scan")],
)
def test_tracers_are_refused(tracer, route):
    target = route(out := torch.zeros(1))
    module = Module(lambda: nk.fill_constant(target, 2))
    with unrecorded():
        TRACERS[tracer](module)
    assert out.item() == 0
    module.call()
    assert out.item() == 2


def test_compile_runs_other_libraries_tensors_between_its_graphs(dynamo):
    matrix, held = np.ones((16, 16), np.float16), np.zeros(16, np.float32)
    view, weight = nk.View(held), nk.Weight(matrix)

    @torch.compile(backend="aot_eager")
    def step(x, value):
        out = torch.zeros(16)
        nk.matmul(out, x * 2, weight)
        nk.fill_constant(view, value)
        return out + 1

    for x, value in (1, 100), (3, 200):
        assert step(torch.full((16,), x).half(), value).unique().tolist() == [32 * x + 1]
        assert held.tolist() == [value] * 16


@pytest.mark.parametrize(
    ("reason", "call"),
    [
        ("out.tensor is neither a tensor of PyTorch", lambda x, view: nk.fill_constant(view, 2)),
        ("leave `stream` out", lambda x, view: nk.fill_constant(x, 2, stream=0)),
        ("requires a gradient", lambda x, view: nk.fill_constant(x * LEARNED, 2)),
    ],
)
def test_a_whole_graph_says_what_it_cannot_hold(dynamo, reason, call):
    view, x = nk.View(np.zeros(1)), torch.ones(1)
    with pytest.raises(torch._dynamo.exc.Unsupported, match=reason):
        torch.compile(call, backend="eager", fullgraph=True)(x, view)
    with refused(reason, nk.Status.UNSUPPORTED):
        make_fx(lambda x: call(x, view))(x)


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
