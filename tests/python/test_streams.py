"""Which stream an op runs on, what it waits for, and CUDA graphs."""

import types

import jax
import pytest
import torch

import nibkern as nk
from nibkern._call import Call
from producer import Described, Foreign
from support import halves, ints, nans, refused

PER_THREAD = 2


@pytest.mark.parametrize(
    ("stream", "told"),
    [
        (None, 1),
        (0, 1),
        (PER_THREAD, PER_THREAD),
        (types.SimpleNamespace(cuda_stream=PER_THREAD), PER_THREAD),
        (types.SimpleNamespace(ptr=PER_THREAD, wait_event=None), PER_THREAD),
        (types.SimpleNamespace(__cuda_stream__=lambda: (0, PER_THREAD)), PER_THREAD),
    ],
)
def test_producers_are_told_the_ops_stream(stream, told):
    # An empty op launches nothing, so this needs no GPU.
    out, x = (Described(b"", (0,), device=(2, 0)) for _ in range(2))
    nk.cast(out, nk.View(x), stream=stream)
    assert (out.streams, x.streams) == ([told], [None, told])


@pytest.fixture
def cuda():
    nk.warm_up("cuda:0")
    with torch.device("cuda:0"):
        yield
    torch.cuda.synchronize()


@pytest.fixture
def cupy(cuda):
    import cupy

    return cupy


def zeros():
    """Also loads the kernel of fill_, which would otherwise wait for every stream."""
    out = torch.empty(4).fill_(0)
    torch.cuda._sleep(1)
    torch.cuda.synchronize()
    return out


def fill_late(tensor, value):
    """On the current stream. An op that does not wait for this reads the old value."""
    torch.cuda._sleep(200_000_000)
    tensor.fill_(value)


@pytest.mark.gpu
def test_torchs_current_stream_is_followed_without_blocking(cuda):
    x, out, early, side = zeros(), zeros(), zeros(), torch.cuda.Stream()
    with torch.cuda.stream(side):
        fill_late(x, 7)
        nk.cast(out, x)
    nk.cast(early, x)
    assert not side.query()
    torch.cuda.synchronize()
    assert out.tolist() == [7] * 4 and early.tolist() == [0] * 4


@pytest.mark.gpu
@pytest.mark.parametrize("route", [lambda x: x, nk.View, Foreign], ids=["own", "view", "foreign"])
def test_an_explicit_stream_waits_for_the_current_one(cuda, route):
    x, out, side = zeros(), zeros(), torch.cuda.Stream()
    operands = route(out), route(x)
    with torch.cuda.stream(torch.cuda.Stream()):
        fill_late(x, 7)
        nk.cast(*operands, stream=side)
    assert not side.query()
    side.synchronize()
    assert out.tolist() == [7] * 4


@pytest.mark.gpu
def test_cupys_current_stream_is_followed(cupy):
    x, out, side = zeros(), zeros(), cupy.cuda.Stream(non_blocking=True)
    arrays = cupy.from_dlpack(out), cupy.from_dlpack(x)
    with torch.cuda.stream(torch.cuda.ExternalStream(side.ptr)):
        fill_late(x, 7)
    with side:
        nk.cast(*arrays)
    assert out.tolist() == [0] * 4
    side.synchronize()
    assert out.tolist() == [7] * 4


@pytest.mark.gpu
@pytest.mark.parametrize("route", [lambda x: x, nk.View], ids=["own", "view"])
def test_torchs_stream_waits_for_cupys(cupy, route):
    x, out, side = zeros(), zeros(), cupy.cuda.Stream(non_blocking=True)
    array = route(cupy.from_dlpack(x))
    with torch.cuda.stream(torch.cuda.ExternalStream(side.ptr)):
        fill_late(x, 7)
    with side, torch.cuda.stream(torch.cuda.Stream()):
        nk.cast(out, array)
        assert out.tolist() == [7] * 4


@pytest.mark.gpu
@pytest.mark.parametrize("explicit", [False, True])
def test_cupy_gets_a_workspace(cupy, explicit):
    logits, stream = torch.randn(2, 150000), cupy.cuda.Stream(non_blocking=True)
    out = cupy.full(2, -1)
    torch.cuda.synchronize()
    assert nk.argmax_workspace(2, 150000) > 0
    nk.argmax(out, cupy.from_dlpack(logits), stream=stream if explicit else None)
    stream.synchronize()
    assert out.tolist() == logits.argmax(1).tolist()


@pytest.mark.gpu
def test_only_pytorch_gets_a_matmuls_optional_workspace(cupy, monkeypatch):
    x, matrix = (torch.randn(rows, 8192, dtype=torch.half) for rows in (64, 4096))
    ours, theirs = nans(64, 4096), nans(64, 4096)
    weight, sizes, run = nk.Weight(matrix), [], Call._run_with_memory
    monkeypatch.setattr(Call, "_run_with_memory", lambda *a: (sizes.append(a[-1]), run(*a)))
    nk.matmul(ours, x, weight)
    torch.cuda.synchronize()
    nk.matmul(cupy.from_dlpack(theirs), cupy.from_dlpack(x), weight)
    torch.cuda.synchronize()
    assert sizes == [nk.matmul_workspace(64, weight)]
    assert torch.equal(ours, theirs)


@pytest.mark.gpu
def test_jaxs_pending_work_is_waited_for(cuda):
    count = jax.jit(lambda x: jax.lax.fori_loop(0, 300, lambda _, x: x[::-1] + 1, x))
    start, out = jax.numpy.zeros(1 << 25), nans(1 << 25)
    count(start + 5).block_until_ready()
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        nk.cast(out, pending := count(start))
        assert (out == 300).all()
    with refused("a JAX array is read-only"):
        nk.fill_constant(pending, 0)


@pytest.mark.gpu
def test_pinned_memory(cuda):
    pinned, status = (x.cpu().pin_memory() for x in (nans(1, 16), ints(0)))
    weight = nk.Weight(halves(1, 16))
    assert nk.View(pinned).device == "pinned"
    nk.embed(pinned, weight, ints(1), device_status=status)
    torch.cuda.synchronize()
    assert not pinned.any() and status.item() == nk.Fault.INDEX
    with refused("unpinned host memory"):
        nk.cast(nans(1).cpu(), nans(1))
    with refused("device_status is on cpu, and the op runs on cuda:0"):
        nk.embed(pinned, weight, ints(1), device_status=ints(0).cpu())


@pytest.mark.gpu
def test_a_small_workspace_is_refused(cuda):
    workspace = torch.empty(nk.argmax_workspace(1, 150000) - 1, dtype=torch.uint8)
    with refused("this call needs"):
        nk.argmax(ints(0), nans(1, 150000), workspace=workspace)


@pytest.mark.gpu
def test_a_decode_step_replays_with_new_data(cuda):
    x, norm, weight = halves(1, 64), halves(64), nk.Weight(halves(192, 64) / 8)
    head = nk.Weight(halves(150000, 64))
    caches = [nk.Cache(halves(512, 16, 1, 64)) for _ in "kv"]
    slot, length = ints(8000), ints(8001)
    table = nk.PageTable(torch.arange(512)[None], length)

    def step():
        qkv, attended = nans(1, 3, 64, dtype=torch.half), nans(1, 1, 64, dtype=torch.half)
        logits, token = nans(1, 150000), torch.full((1,), -1)
        nk.matmul(qkv.view(1, -1), x, weight, norm=norm, epsilon=1e-5, overlap=True)
        nk.cache_append(*caches, qkv[:, 1:2], qkv[:, 2:], slot, overlap=True)
        nk.attention(attended, qkv[:, :1], *caches, table, overlap=True)
        nk.matmul(logits, attended[0], head, overlap=True)
        nk.argmax(token, logits, overlap=True)
        return logits, token

    def requests():
        return torch.cuda.memory_stats()["allocation.all.allocated"]

    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        before = requests()
        logits, token = step()
        assert requests() - before == 4 + 3  # The three workspaces are PyTorch's too.
    for position in 8000, 20, 5000:
        x.normal_(), slot.fill_(position), length.fill_(position + 1)
        graph.replay()
        assert logits.equal(step()[0]) and token.equal(logits.argmax(1))


@pytest.mark.gpu
def test_a_graph_can_fork_to_an_explicit_stream(cuda):
    logits, out, side = torch.randn(2, 150000), ints(0, 0), torch.cuda.Stream()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        side.wait_stream(torch.cuda.current_stream())
        nk.argmax(out, logits, stream=side)
        torch.cuda.current_stream().wait_stream(side)
    logits.normal_()
    graph.replay()
    assert out.tolist() == logits.argmax(1).tolist()


@pytest.mark.gpu
def test_a_graph_can_read_other_libraries(cupy):
    gate, up = cupy.full((1, 4), 2, "f4"), jax.numpy.full((1, 4), 3.0)
    out, up_view = nans(1, 4), nk.View(up)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        nk.gate(out, gate, up_view, "none")
        with refused("make a nibkern.View of it before the capture", nk.Status.UNSUPPORTED):
            nk.gate(out, gate, up, "none")
    gate.fill(5)
    graph.replay()
    assert out.tolist() == [[15] * 4]


@pytest.mark.gpu
def test_cupy_can_capture(cupy):
    logits, out, stream = (
        torch.randn(2, 150000),
        cupy.full(2, -1),
        cupy.cuda.Stream(non_blocking=True),
    )
    with stream:
        stream.begin_capture()
        nk.argmax(out, logits)
        graph = stream.end_capture()
    logits.normal_()
    torch.cuda.synchronize()
    graph.launch(stream)
    stream.synchronize()
    assert out.tolist() == logits.argmax(1).tolist()
