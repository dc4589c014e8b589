"""append_attention gives the bits of its two ops, with each keyword and under a compiler."""

import pytest
import torch

import nibkern as nk
from support import halves, ints, nans


def step(is_one_call, pool, qkv, angles, append, attention, in_place=True):
    """Two requests get two tokens each. Returns out, the lse and the rotated q."""
    q, k, v = qkv.split([4, 2, 2], dim=1)
    rotated = q if in_place else torch.zeros_like(q)
    out, lse = q.new_zeros(q.shape), q.new_zeros(4, 4, dtype=torch.float32)
    indices = torch.tensor([[1, 2, 6, 7], [17, 18, 30, 31]], device=q.device)
    caches = nk.Cache(pool[0]), nk.Cache(pool[1])
    table = nk.PageTable(indices[1].view(2, 2) // 8, indices[0, 1::2] + 1)
    append = {"rope": nk.Rope(indices[0], angles[0], angles[1], q=q, q_out=rotated), **append}
    if is_one_call:
        options = {"lse": lse, **append, **attention}
        nk.append_attention(out, *caches, k, v, indices[1], rotated, table, **options)
    else:
        nk.cache_append(*caches, k, v, indices[1], **append)
        nk.attention(out, rotated, *caches, table, lse=lse, **attention)
    return out, lse, rotated


def state():
    torch.manual_seed(1)
    return halves(2, 4, 8, 2, 64), halves(4, 8, 64), torch.randn(2, 8, 32)


def results(function, *arguments):
    pool, qkv, angles = state()
    return [*function(pool, qkv, angles, *arguments), pool, qkv]


def one_call(*arguments):
    return step(True, *arguments)


def two_calls(*arguments):
    return step(False, *arguments)


def test_each_keyword_reaches_its_part(device):
    norm = {"k_norm": halves(64), "epsilon": 0.5}
    appends = [norm, norm | {"q_norm": halves(64)}, norm | {"weight_plus_one": True}]
    appends += [{"v_norm": True, "epsilon": 0.5}]
    attentions = [{"query_starts": ints(0, 1, 4)}, {"sinks": halves(4)}, {"slopes": halves(4)}]
    attentions += [{"mask": ints([1], [2], [1], [2])}, {"gate": halves(4, 4, 64)}, {"window": 2}]
    attentions += [{"scale": 0.01}, {"soft_cap": 0.5}, {"lse_base_2": True}, {"causal": False}]
    plain = results(one_call, {}, {})
    for options in [(each, {}) for each in appends] + [({}, each) for each in attentions]:
        got = results(one_call, *options)
        assert all(map(torch.equal, got, results(two_calls, *options))), options
        assert not all(map(torch.equal, got, plain)), options
    promises = dict.fromkeys(["constant_indices", "constant_table", "constant_cache"], True)
    assert all(map(torch.equal, results(one_call, {}, promises), plain))
    results(one_call, {}, {"max_length": 4, "device_status": (status := ints(0))})
    assert status.item() == nk.Fault.INDEX


def test_v_may_be_a_part_of_k(device):
    rows, q, k = halves(1, 8, 1, 64), halves(1, 4, 64), halves(1, 1, 64)
    caches, table = (nk.Cache(rows), nk.Cache(rows[..., :32])), nk.PageTable(ints([0]), ints(3))
    nk.append_attention(got := nans(1, 4, 32), *caches, k, None, ints(2), q, table)
    nk.attention(want := nans(1, 4, 32), q, *caches, table)
    assert rows[0, 2].equal(k[0]) and got.equal(want)


@pytest.mark.parametrize("in_place", [False, True])
def test_a_compiled_call_attends_with_the_rotated_queries(device, dynamo, in_place):
    compiled = torch.compile(one_call, backend="aot_eager", fullgraph=True)
    got, want = (results(function, {}, {}, in_place) for function in (compiled, two_calls))
    assert all(map(torch.equal, got, want))
