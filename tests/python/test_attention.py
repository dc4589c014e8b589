"""The cache's ops and attention, with each of their options."""

import math

import pytest
import torch

import nibkern as nk
from support import assert_close, halves, ints, nans, nibbles


def new_cache():
    return nk.Cache(nans(4, 8, 2, 32, dtype=torch.half))


def gathered(cache, pages, length):
    table = nk.PageTable(ints(*pages)[None], ints(length))
    nk.cache_gather(out := nans(1, length, 2, 32), cache, table)
    return out[0]


def test_append_copy_and_gather(device):
    caches, k, v, status = (new_cache(), new_cache()), halves(3, 2, 32), halves(3, 2, 32), ints(0)
    nk.cache_append(*caches, k, v, ints(16, 17, 32), device_status=status)
    assert status.item() == nk.Fault.INDEX
    assert gathered(caches[0], [2], 2).equal(k[:2].float())
    nk.cache_copy_pages(other := new_cache(), caches[1], ints(1), ints(2))
    assert gathered(other, [1], 2).equal(v[:2].float())


def test_quantized_caches(device):
    scales, zeros = nans(4, 8, 2, 2), nans(4, 8, 2, 2)
    k_cache = nk.Cache(nibbles(4, 8, 2, 32, dtype="u4"), scales, group=16, zero_points=zeros)
    v_cache = nk.Cache(torch.empty(4, 8, 2, 32, dtype=torch.float8_e4m3fn), torch.tensor(0.5))
    k, v = halves(8, 2, 32), halves(8, 2, 32)
    nk.cache_append(k_cache, v_cache, k, v, torch.arange(8))
    assert (
        (gathered(k_cache, [0], 8) - k).abs() <= scales[0].repeat_interleave(16, 2) * 0.501
    ).all()
    assert gathered(v_cache, [0], 8).equal((v * 2).to(torch.float8_e4m3fn).float() / 2)


@pytest.mark.parametrize("interleaved", [False, True])
def test_rope(device, interleaved):
    angles, positions = torch.randn(9, 16), ints(7, 2)
    first = torch.arange(16) * (2 if interleaved else 1)
    second = first + (1 if interleaved else 16)

    def rotated(x):
        cos, sin = angles.cos()[positions, None], angles.sin()[positions, None]
        out = x.float()
        out[..., first] = x[..., first] * cos - x[..., second] * sin
        out[..., second] = x[..., second] * cos + x[..., first] * sin
        return out.half()

    k, q, q_out, k_cache = halves(2, 2, 32), halves(2, 4, 32), halves(2, 4, 32), new_cache()
    rope = nk.Rope(positions, angles.cos(), angles.sin(), q=q, q_out=q_out, interleaved=interleaved)
    nk.cache_append(k_cache, new_cache(), k, k, ints(0, 1), rope=rope, constant_indices=interleaved)
    assert q_out.equal(rotated(q)) and gathered(k_cache, [0], 2).half().equal(rotated(k))


def reference(q, k, v, *, scale=None, soft_cap=None, window=math.inf, causal=True, **more):
    k, v = (x.double().repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = torch.einsum("qhd,thd->qht", q.double(), k) * (scale or q.shape[2] ** -0.5)
    if soft_cap:
        scores = soft_cap * (scores / soft_cap).tanh()
    distance = torch.arange(len(k)) - torch.arange(len(k) - len(q), len(k))[:, None, None]
    if "slopes" in more:
        scores += more["slopes"][:, None] * distance
    hidden = distance > 0 if causal else distance >= window
    if "sees" in more:
        hidden[:, 0, -len(q) :] = ~more["sees"]
    scores = scores.masked_fill(hidden | (distance <= -window), -torch.inf)
    lse = scores.logsumexp(-1)
    if "sinks" in more:
        lse = lse.logaddexp(more["sinks"].double())
    return torch.einsum("qht,thd->qhd", (scores - lse[..., None]).exp(), v), lse


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"scale": 0.3, "soft_cap": 2.0},
        {"window": 5},
        {"causal": False},
        {"causal": False, "window": 2},
        {"sinks": [1.0, 2, 3, 4], "slopes": [0.1, 0.2, 0.3, 0.4]},
    ],
    ids=lambda options: "-".join(options),
)
def test_attention(device, options):
    options = {k: torch.tensor(v) if isinstance(v, list) else v for k, v in options.items()}
    k, v, q = halves(4, 8, 2, 32), halves(4, 8, 2, 32), halves(4, 4, 32)
    first = reference(q[:1], k[1, :6], v[1, :6], **options)
    second = reference(q[1:], *(x[[3, 0]].flatten(0, 1)[:13] for x in (k, v)), **options)
    dense = nk.PageTable(ints([1, -1], [3, 0]), ints(6, 13))
    csr = nk.PageTable(ints(1, 3, 0), ints(6, 5), indptr=ints(0, 1, 3))
    for table, flag in (dense, False), (csr, True):
        out, lse = nans(4, 4, 32), nans(4, 4)
        more = {"query_starts": ints(0, 1, 4), "lse": lse, "lse_base_2": flag}
        nk.attention(
            out, q, nk.Cache(k), nk.Cache(v), table, constant_table=flag, **more, **options
        )
        assert_close(out, torch.cat([first[0], second[0]]), bits=9)
        assert_close(lse * (math.log(2) if flag else 1), torch.cat([first[1], second[1]]), bits=9)


def one_page(length):
    return nk.PageTable(ints([0]), ints(length))


def test_a_mask(device):
    k, v, q = halves(1, 9, 2, 32), halves(1, 9, 2, 32), halves(4, 4, 32)
    # A root with two children, the first of which also sees the last token.
    mask = ints([0b0001], [0b1011], [0b0101], [0b1101])
    sees = (mask >> torch.arange(4) & 1).bool()
    inputs = q, nk.Cache(k), nk.Cache(v), one_page(9)
    nk.attention(out := nans(4, 4, 32), *inputs, mask=mask)
    assert_close(out, reference(q, k[0], v[0], sees=sees)[0], bits=9)
    with pytest.raises(nk.Error, match="mask needs causal"):
        nk.attention_workspace(*inputs, mask=mask, causal=False)


def test_a_gate(device):
    k, v, q, gate = halves(1, 9, 2, 32), halves(1, 9, 2, 32), halves(4, 4, 32), halves(4, 4, 32)
    nk.attention(out := nans(4, 4, 32), q, nk.Cache(k), nk.Cache(v), one_page(9), gate=gate)
    assert_close(out, reference(q, k[0], v[0])[0] * gate.double().sigmoid(), bits=9)


def test_a_prefill_has_the_bits_of_decode_steps(device):
    k, v, q = nk.Cache(halves(1, 300, 2, 32)), nk.Cache(halves(1, 300, 2, 32)), halves(300, 4, 32)
    nk.attention(prefill := nans(300, 4, 32), q, k, v, one_page(300))
    steps = nk.PageTable(ints([0]).expand(300, 1), torch.arange(1, 301))
    nk.attention(decoded := nans(300, 4, 32), q, k, v, steps)
    assert prefill.equal(decoded)


def test_a_rotated_cache(device):
    k_cache = nk.Cache(torch.empty(1, 8, 2, 32, dtype=torch.int8), nans(1, 8, 2, 1), hadamard=True)
    k, v, q = halves(8, 2, 32), halves(8, 2, 32), halves(3, 4, 32)
    v_cache = nk.Cache(nans(1, 8, 2, 32, dtype=torch.half))
    nk.cache_append(k_cache, v_cache, k, v, torch.arange(8))
    nk.attention(out := nans(3, 4, 32), q, k_cache, v_cache, one_page(8))
    assert_close(out, reference(q, gathered(k_cache, [0], 8), v)[0], bits=8)


def test_mla_on_a_latent_row(device):
    rows, q = halves(1, 20, 1, 576), halves(1, 16, 576)
    caches = nk.Cache(rows), nk.Cache(rows[..., :512])
    nk.attention(out := nans(1, 16, 512), q, *caches, one_page(20), scale=0.07)
    assert_close(out, reference(q, rows[0], rows[0, ..., :512], scale=0.07)[0], bits=9)


def test_mla_on_vllms_fp8_row(device):
    rows, q = torch.empty(1, 20, 1, 656, dtype=torch.uint8), halves(1, 16, 576)
    codes = rows[..., :512].view(torch.float8_e4m3fn).copy_(torch.randn(1, 20, 1, 512))
    scales = rows[..., 512:528].view(torch.float32).uniform_(0.5, 1)
    tail = rows[..., 528:].view(torch.bfloat16).normal_()
    caches = nk.Cache(codes, scales, group=128, tail=tail), nk.Cache(codes, scales, group=128)
    nk.attention(out := nans(1, 16, 512), q, *caches, one_page(20))
    v = (codes.float() * scales.repeat_interleave(128, 3))[0]
    assert_close(out, reference(q, torch.cat([v, tail[0].float()], 2), v)[0], bits=6)


def test_a_request_past_max_length_is_reported(device):
    cache, table = nk.Cache(halves(1, 8, 2, 32)), nk.PageTable(ints([0]), ints(8))
    out, status = nans(1, 2, 32), ints(0)
    nk.attention(out, halves(1, 2, 32), cache, cache, table, max_length=7, device_status=status)
    assert status.item() == nk.Fault.INDEX and not out.any()


def test_a_long_request_gets_its_workspace(device):
    k, v, q = halves(512, 16, 2, 32), halves(512, 16, 2, 32), halves(1, 4, 32)
    inputs = q, nk.Cache(k), nk.Cache(v), nk.PageTable(torch.arange(512)[None], ints(8192))
    want, _ = reference(q, k.flatten(0, 1), v.flatten(0, 1), causal=False)
    size = nk.attention_workspace(*inputs, query_starts=ints(0, 1))
    assert (size > 0) == (device != "cpu")
    assert nk.attention_workspace(*inputs, max_length=16) == 0
    assert nk.attention_workspace(*inputs, window=16) == 0
    nk.attention(first := nans(1, 4, 32), *inputs)
    assert_close(first, want, bits=9)
    for given in size, size // 3, 0:
        workspace = torch.empty(given, dtype=torch.uint8)
        nk.attention(out := nans(1, 4, 32), *inputs, workspace=workspace)
        assert out.equal(first)


@pytest.mark.parametrize("base_2", [False, True])
def test_merge(device, base_2):
    parts, lses = torch.randn(3, 2, 4, 32), torch.randn(3, 2, 4)
    unit = math.log(2) if base_2 else 1
    out, lse = nans(2, 4, 32), nans(2, 4)
    nk.attention_merge(out, parts, lses / unit, lse=lse, lse_base_2=base_2)
    assert_close(out, (parts * lses.double().softmax(0)[..., None]).sum(0), bits=16)
    assert_close(lse * unit, lses.double().logsumexp(0), bits=16)
