"""Under PyTorch's compilers each op is an operator, and gives the bits of the eager call."""

import inspect
import shutil
import subprocess
import sys
import warnings

import pytest
import torch
from torch._dynamo.testing import AotEagerAndRecordGraphs, CompileCounterWithBackend
from torch.fx.experimental.proxy_tensor import make_fx

import nibkern as nk
import nibkern.pytorch
from calls import BUILDERS, prepare
from decoder import Decoder
from support import halves, ints, refused

SCRATCH = ("workspace", "buffer", "stack.buffer")


@pytest.fixture(params=["aot_eager", pytest.param("inductor", marks=pytest.mark.gpu)])
def backend(request, device):
    """Inductor is slow, so it runs with the GPU's tests, on the CPU too."""
    if request.param == "inductor" and device == "cpu" and not shutil.which("g++"):
        pytest.skip("Inductor needs g++ on the CPU")
    return request.param


def whole(function, backend="aot_eager", **options):
    return torch.compile(function, backend=backend, fullgraph=True, **options)


def same(got, want):
    return torch.equal(got.flatten().view(torch.uint8), want.flatten().view(torch.uint8))


def only_operator(call):
    graph = make_fx(lambda: call() and None)()
    (node,) = [node for node in graph.graph.nodes if node.op == "call_function"]
    return node.target, [getattr(graph, tensor.target) for tensor in node.args[0]]


def test_every_op_is_an_operator():
    functions = {name: f for name in nk.__all__ if inspect.isfunction(f := getattr(nk, name))}
    ops = {name for name, f in functions.items() if "overlap" in inspect.signature(f).parameters}
    assert len(ops) > 25 and ops == {name.partition(":")[0] for name in BUILDERS}
    assert [name for name in ops if not hasattr(torch.ops.nibkern, name)] == []


@pytest.mark.parametrize("op", BUILDERS)
def test_an_operator_declares_what_its_op_writes(op):
    tensors, call = prepare(op)
    operator, written = only_operator(call)
    assert operator is getattr(torch.ops.nibkern, op.partition(":")[0]).default
    assert {name for name in tensors if any(tensors[name] is x for x in written)} == tensors.written


def test_supplied_scales_are_only_read():
    codes, scale, x = torch.zeros(1, 16, 1, 16, dtype=torch.int8), torch.ones(1), halves(1, 1, 16)
    slots, cache, target = ints(0), nk.Cache(codes, scale), nk.Quantized(codes[0, 0], scale[None])
    for call in (
        lambda: nk.cache_append(cache, None, x, None, slots),
        lambda row=x[0]: nk.quantize(target, row, rule="supplied"),
    ):
        assert [tensor.dtype for tensor in only_operator(call)[1]] == [torch.int8]


def random_calls():
    def randomize(tensor):
        if tensor.is_floating_point():
            tensor.copy_(torch.rand(tensor.shape) / 2 + 0.25)
        return tensor

    torch.manual_seed(1)
    return {op: prepare(op, randomize) for op in BUILDERS}


def test_one_graph_runs_every_op(device, dynamo, backend):
    eager, compiled = random_calls(), random_calls()
    calls = [call for _, call in compiled.values()]

    def run():
        for call in calls:
            call()

    whole(run, backend)()
    for op, (tensors, call) in eager.items():
        call()
        for name in tensors:
            assert name.endswith(SCRATCH) or same(compiled[op][0][name], tensors[name]), (op, name)


def steps(model, function, counts=(5, 3, 2, 7)):
    """One request, in chunks."""
    torch.manual_seed(2)
    start, results = 0, []
    for count in counts:
        positions = torch.arange(start, start := start + count, dtype=torch.int32)
        results.append(function(halves(count, 32), positions).clone())
    return torch.cat([result.flatten() for result in [*results, model.kv]])


def decoders():
    return [Decoder(seed=3), Decoder(seed=3)]


def test_a_layer_compiles_once_for_any_tokens(device, dynamo, backend):
    eager, model = decoders()
    counter = CompileCounterWithBackend(backend)
    assert same(steps(model, whole(model, counter, dynamic=True)), steps(eager, eager))
    assert counter.frame_count == 1


@pytest.mark.parametrize("strict", [False, True])
def test_a_layer_is_exported(device, dynamo, strict):
    eager, model = decoders()
    tokens = {0: torch.export.Dim("tokens")}
    inputs = halves(4, 32), ints(0, 1, 2, 3)
    program = torch.export.export(model, inputs, dynamic_shapes=[tokens, tokens], strict=strict)
    # Decomposing makes the graph functional, so a write that was not declared would be lost.
    module = (program if strict else program.run_decompositions({})).module()
    assert same(steps(module, module), steps(eager, eager))


@pytest.mark.parametrize("axis", [0, 1])
def test_caches_from_outside_share_a_tensor(device, dynamo, backend, axis):
    def append(keys, values, x, slots):
        nk.cache_append(keys, values, x, x * 2, slots)

    got, want = torch.zeros(2, 2, 16, 1, 32).half(), torch.zeros(2, 2, 16, 1, 32).half()
    compiled = whole(append, backend)
    for slots in ints(0, 1), ints(2, 17, 18):
        x = halves(len(slots), 1, 32)
        compiled(*[nk.Cache(got.select(axis, side)) for side in (0, 1)], x, slots)
        append(*[nk.Cache(want.select(axis, side)) for side in (0, 1)], x, slots)
    assert same(got, want)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize(("axis", "graphs"), [(0, 1), (1, 2)])
def test_views_from_outside_move_within_a_pool(device, dynamo, backend, mode, axis, graphs):
    def append(keys, values, x, slots):
        nk.cache_append(nk.Cache(keys), nk.Cache(values), x, x * 2, slots)

    with mode():
        got, want = (torch.zeros(3, 2, 2, 16, 1, 32).half() for _ in range(2))
        compiled = whole(append, counter := CompileCounterWithBackend(backend))
        for layer in 1, 2, 1:
            x, slots = halves(2, 1, 32), ints(0, 17)
            compiled(*got[layer].unbind(axis), x, slots)
            append(*want[layer].unbind(axis), x, slots)
            assert same(got, want)
    assert counter.frame_count == graphs


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_slices_of_an_input_that_is_part_of_a_pool(device, dynamo, backend, mode):
    def append(kv, x, slots):
        nk.cache_append(nk.Cache(kv[0]), nk.Cache(kv[1]), x, x * 2, slots)
        nk.fill_constant(kv[1:, :, 8:], 3)

    with mode():
        got, want = (torch.zeros(3, 2, 1, 16, 1, 32).half() for _ in range(2))
        compiled = whole(append, backend)
        for layer in 1, 2, 0:
            x, slots = halves(2, 1, 32), ints(0, 1)
            compiled(got[layer], x, slots)
            append(want[layer], x, slots)
            assert same(got, want)


def test_inputs_that_share_a_storage_are_written_apart(dynamo):
    """Inductor gives wrong results otherwise, and is too slow to run here."""

    def append(keys, values, x, slots):
        nk.cache_append(nk.Cache(keys), nk.Cache(values), x, x, slots)

    def touches(function, *caches):
        whole(function, backend := AotEagerAndRecordGraphs())(*caches, halves(1, 1, 32), ints(0))
        return backend.fw_graphs[0].code.count("nibkern.touch")

    kv = torch.zeros(2, 1, 16, 1, 32).half()
    assert touches(append, kv[0], kv[1]) == 1
    assert touches(lambda kv, x, slots: append(kv[0], kv[1], x, slots), kv) == 0


class Gather(torch.nn.Module):
    def forward(self, cache, table, weight):
        rows = torch.empty(1, 2, 1, 16, dtype=torch.half)
        nk.cache_gather(rows, cache, table)
        nk.matmul(out := torch.empty(2, weight.rows), rows[0, :, 0], weight)
        return out


@pytest.mark.parametrize("strict", [False, True])
def test_operands_are_inputs_of_an_export(dynamo, strict):
    def inputs(page):
        table = nk.PageTable(ints([page]), ints(2))
        return nk.Cache(halves(2, 16, 1, 16)), table, nk.Weight(halves(8, 16))

    module, others = torch.export.export(Gather(), inputs(0), strict=strict).module(), inputs(1)
    assert same(module(*others), Gather()(*others))


def test_weights_are_packed_inside_and_outlive_the_graph(device, dynamo):
    def run(matrix, x):
        codes = nk.View(torch.empty(32, 16, dtype=torch.uint8), "i4")
        quantized = nk.Quantized(codes, torch.empty(32, 1), group=(1, codes.shape[1]))
        nk.quantize(quantized, matrix)
        size = nk.weight_packed_size(quantized, x.device)
        weight = nk.weight_pack(torch.empty(size, dtype=torch.uint8), quantized)
        nk.matmul(hidden := x.new_empty(len(x), weight.rows), x, weight)
        size = nk.stack_size(1, matrix, x.device)
        stack = nk.Stack(torch.empty(size, dtype=torch.uint8), 1, matrix)
        nk.stack_pack(stack, 0, matrix)
        out = torch.empty(len(x), stack.rows)
        nk.moe(out, hidden, None, None, stack, stack, shared_experts=1)
        return out, weight

    inputs = halves(32, 32), halves(3, 32)
    (got, weight), (want, reference) = whole(run)(*inputs), run(*inputs)
    nk.weight_dequantize(values := torch.empty(32, 32), weight)
    nk.weight_dequantize(expected := torch.empty(32, 32), reference)
    assert same(got, want) and same(values, expected) and weight.label == reference.label


def test_scalars_may_change_between_calls(dynamo):
    def noise(seed, deviation):
        nk.fill_normal(out := torch.empty(8), 0, deviation, seed=seed)
        nk.fill_constant(out[:1], -float("inf"))
        return out

    compiled = whole(noise, counter := CompileCounterWithBackend("aot_eager"))
    for seed in range(2, 8):
        assert same(compiled(seed, 1.0), noise(seed, 1.0))
    assert counter.frame_count == 2
    assert same(compiled(2**64 - 1, 0.5), noise(2**64 - 1, 0.5))


def test_a_bad_call_raises_when_the_graph_runs(dynamo):
    def run(x):
        nk.cast(out := torch.empty(3), x)
        return out

    with refused("nbk_cast"):
        whole(run)(torch.ones(2))


def test_a_new_process_compiles_its_first_call_and_loads_a_program(tmp_path):
    model, inputs = Decoder(seed=3), (halves(2, 32), ints(0, 1))
    torch.export.save(torch.export.export(model, inputs), path := tmp_path / "model.pt2")
    script = """if True:
        import nibkern, sys
        assert "torch" not in sys.modules
        import torch
        step = lambda x: nibkern.fill_constant(x, 2) or x + 1
        print(torch.compile(step, backend="eager", fullgraph=True)(torch.zeros(1)).item())
        program = torch.export.load(sys.argv[1])
        print(program.module()(*program.example_inputs[0]).tolist())
    """
    result = subprocess.run([sys.executable, "-c", script, path], capture_output=True, text=True)
    assert result.stdout == f"3.0\n{model(*inputs).tolist()}\n", result.stderr
    assert "_dynamo" not in result.stderr


@pytest.mark.gpu
@pytest.mark.parametrize("compiled", [False, True])
def test_a_layer_is_captured(dynamo, compiled):
    with torch.device("cuda:0"):
        nk.warm_up("cuda:0")
        eager, model = decoders()
        function = whole(model, "inductor") if compiled else model
        x, positions = halves(2, 32), ints(0, 1)
        function(x, positions)
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            out = function(x, positions)

        def replay(new_x, new_positions):
            x.copy_(new_x)
            positions.copy_(new_positions)
            graph.replay()
            return out

        assert same(steps(model, replay, [2] * 4), steps(eager, eager, [2] * 4))


@pytest.mark.gpu
def test_inductor_captures_a_layer(dynamo):
    with torch.device("cuda:0"), torch.no_grad():
        nk.warm_up("cuda:0")
        eager, model = decoders()
        counters = torch._dynamo.utils.counters["inductor"]
        skips = counters["cudagraph_skips"]
        # Inductor starts by capturing an empty graph of its own.
        warnings.filterwarnings("ignore", "The CUDA Graph is empty")
        function = torch.compile(model, fullgraph=True, mode="reduce-overhead")
        assert same(steps(model, function, [2] * 5), steps(eager, eager, [2] * 5))
        assert counters["cudagraph_skips"] == skips


def test_dynamo_never_reads_sys_modules(dynamo):
    """It would copy the whole dict, and fail whenever that imports another module."""
    x, out = halves(2, 32), torch.empty(2, 32)
    sources = [guard.name for guard in torch._dynamo.explain(lambda: nk.cast(out, x))().out_guards]
    assert any("nibkern" in source for source in sources)
    assert [source for source in sources if "._modules" in source or "sys.modules" in source] == []
