"""The prepared calls of vLLM's plugin. A repeat must give the bits of an ordinary call."""

import gc
import weakref

import pytest
import torch

import nibkern as nk
from nibkern._prepared import PreparedCalls

TOKENS = 3, 40, 1, 17


def halves(*shape):
    return torch.randn(*shape).bfloat16()


def assert_repeats(make, written, op):
    """`make` gives the tensors for a number of tokens, and `op` calls one op on them."""
    calls, conversions = PreparedCalls(), []
    for tokens in TOKENS:
        tensors = make(tokens)
        wanted = tensors | {name: torch.zeros_like(tensors[name]) for name in written}
        op(wanted)
        calls.run("key", tensors, lambda tensors=tensors: conversions.append(op(tensors)))
        for name in written:
            assert wanted[name].any() and torch.equal(tensors[name], wanted[name])
    assert len(conversions) == 1


def test_matmul(device):
    weight = nk.Weight(halves(48, 64))

    def make(tokens):
        x = halves(tokens, 64 + 8 * tokens)[:, -64:]
        parts = {"norm": halves(64), "bias": halves(48), "residual": halves(tokens, 48)}
        return {"out": halves(tokens, 48), "x": x, **parts}

    def op(t):
        options = {name: t[name] for name in ("norm", "bias", "residual")}
        nk.matmul(t["out"], t["x"], weight, epsilon=1e-5, **options)

    assert_repeats(make, ["out"], op)


def test_attention_takes_a_new_table(device):
    caches = [nk.Cache(halves(8, 16, 1, 64)) for _ in "kv"]

    def make(tokens):
        return {
            "out": halves(tokens, 2, 64),
            "q": halves(tokens, 2, 64),
            "table.pages": torch.randint(8, (2, 4 + tokens), dtype=torch.int32),
            "table.lengths": torch.tensor([tokens, 16 * (4 + tokens)], dtype=torch.int32),
            "query_starts": torch.tensor([0, tokens - 1, tokens], dtype=torch.int32),
        }

    def op(t):
        table = nk.PageTable(t["table.pages"], t["table.lengths"])
        nk.attention(t["out"], t["q"], *caches, table, query_starts=t["query_starts"])

    assert_repeats(make, ["out"], op)


def test_the_workspace_grows_with_the_tokens(device):
    stacks = []
    for experts, part in (halves(4, 64, 32), "joined"), (halves(4, 32, 32), "whole"):
        buffer = torch.empty(nk.stack_size(4, experts, device, part=part), dtype=torch.uint8)
        stacks.append(nk.Stack(buffer, 4, experts, part=part))
        nk.stack_pack(stacks[-1], 0, experts, part=part)

    def make(tokens):
        chosen = {"ids": torch.randint(4, (tokens, 1)).int(), "weights": torch.rand(tokens, 1)}
        return {"out": halves(tokens, 32), "x": halves(tokens, 32), **chosen}

    assert_repeats(make, ["out"], lambda t: nk.moe(*t.values(), *stacks, activation="silu"))

    def with_logits(tokens):
        tensors = make(tokens) | {"logits": torch.randn(tokens, 4)}
        return {name: tensors[name] for name in ("out", "ids", "weights", "logits", "x")}

    written = ["out", "ids", "weights"]
    assert_repeats(with_logits, written, lambda t: nk.routed_moe(*t.values(), *stacks))


def norm(calls, x, weight=None, out=None):
    out = torch.empty_like(x) if out is None else out
    calls.run(0, {"out": out, "x": x, "weight": weight}, lambda: nk.rms_norm(out, x, weight, 0.0))
    return out


def test_an_absent_tensor_makes_another_call(device):
    calls, x, weight = PreparedCalls(), torch.ones(2, 8), torch.full((8,), 3.0)
    assert [norm(calls, x, w)[0, 0].item() for w in (None, weight) * 2] == [1, 3, 1, 3]


def test_a_repeat_is_checked_and_may_fail(device):
    calls, x = PreparedCalls(), torch.ones(2, 8)
    norm(calls, x)
    with pytest.raises(nk.Error, match="shape"):
        norm(calls, x, out=torch.empty(3, 8))
    assert torch.equal(norm(calls, 2 * x), x)


def test_no_tensor_is_kept_alive(device):
    calls, pool = PreparedCalls(), halves(2, 16, 1, 64)
    out, pages, lengths = halves(1, 1, 64), torch.zeros(1, 1).int(), torch.ones(1).int()
    storages = [weakref.ref(tensor.untyped_storage()) for tensor in (pool, out, pages, lengths)]
    operands = [out, halves(1, 1, 64), nk.Cache(pool), nk.Cache(pool), nk.PageTable(pages, lengths)]
    calls.run(0, {"out": out}, lambda: nk.attention(*operands))
    assert all(storage() is not None for storage in storages)
    del pool, out, pages, lengths
    operands.clear()
    gc.collect()
    assert all(storage() is None for storage in storages)


@pytest.mark.gpu
def test_a_repeat_runs_on_the_current_stream():
    calls, x, graph = PreparedCalls(), torch.ones(2, 8, device="cuda"), torch.cuda.CUDAGraph()
    nk.warm_up(x.device)
    norm(calls, x)
    with torch.cuda.graph(graph):
        out = norm(calls, x)
    x.fill_(-2)
    graph.replay()
    assert torch.equal(out, x / 2)
