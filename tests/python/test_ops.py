"""Each op and each option reaches the library. Its arithmetic is the C tests' subject."""

import pytest
import torch

import nibkern as nk
from support import (
    ACTIVATIONS,
    assert_close,
    gated,
    halves,
    ints,
    nans,
    nibbles,
    refused,
    values_of,
)


def test_version():
    assert ".".join(map(str, nk.version())) == nk.__version__
    assert all(name.startswith(("sm_", "compute_")) for name in nk.cuda_architectures())


def test_warm_up(device):
    nk.warm_up(torch.empty(1).device)
    with refused("nbk_warm_up", nk.Status.UNAVAILABLE):
        nk.warm_up("cuda:999")


def test_cast(device):
    x, out = torch.tensor([1e6, -2.75]), nans(2, dtype=torch.half)
    nk.cast(out, x, overlap=True)
    assert out.tolist() == [torch.inf, -2.75]
    nk.cast(out, x, overflow="saturate")
    assert out.tolist() == [65504, -2.75]
    nk.cast(whole := ints(0, 0), x, rounding="toward_zero")
    assert whole.tolist() == [1000000, -2]


def test_fill_constant(device):
    nk.fill_constant(out := nans(3), 2.5)
    assert out.tolist() == [2.5] * 3


def test_fill_bits_is_philox(device):
    nk.fill_bits(out := ints(0, 0))
    assert out.tolist() == [0x6627E8D5, 0xE169C58D - 2**32]


def test_distributions(device):
    out = nans(20000)
    nk.fill_uniform(out, 2, 5)
    assert 2 <= out.min() < 2.01 and 4.99 < out.max() < 5
    nk.fill_normal(out, 3, 0.5)
    assert abs(out.mean() - 3) < 0.02 and abs(out.std() - 0.5) < 0.02
    nk.fill_integers(out, -1, 2)
    assert out.unique().tolist() == [-1, 0, 1, 2]


@pytest.mark.parametrize(("dtype", "value"), [(torch.uint64, 2**64 - 1), (torch.int64, -(2**63))])
def test_fill_integers_reaches_the_ends_of_64_bits(device, dtype, value):
    nk.fill_integers(out := torch.empty(1, dtype=dtype), value, value)
    assert out.tolist() == [value]


@pytest.mark.parametrize(
    ("fill", "arguments"),
    [
        (nk.fill_bits, ()),
        (nk.fill_uniform, (0, 9e8)),
        (nk.fill_integers, (0, 999)),
        (nk.fill_normal, (0, 1e6)),
    ],
)
def test_fill_options(device, fill, arguments):
    def draw(*shape, **options):
        fill(out := torch.zeros(shape, dtype=torch.int32), *arguments, **options)
        return out

    seed = 2**64 - 1
    whole = draw(4, 6, seed=seed, offset=12)
    assert not whole.equal(draw(4, 6, seed=seed >> 32, offset=12))
    assert not whole.equal(draw(4, 6, seed=seed))
    assert whole.equal(draw(4, 6, seed=seed, offset=4, device_offset=torch.tensor([8])))
    assert whole[1:, 2:].equal(
        draw(3, 4, seed=seed, offset=12, first_index=8, index_strides=[6, 1])
    )


def dequantized(quantized, *shape, **options):
    nk.dequantize(out := nans(*shape), quantized, **options)
    return out


def test_quantize_by_group_with_zero_points(device):
    x, codes, scales, zeros = torch.randn(3, 64), nibbles(3, 64, dtype="u4"), nans(3, 2), nans(3, 2)
    quantized = nk.Quantized(codes, scales, group=(1, 32), zero_points=zeros)
    nk.quantize(quantized, x)
    step = scales.repeat_interleave(32, 1)
    values = (values_of(codes) - zeros.repeat_interleave(32, 1)) * step
    assert dequantized(quantized, 3, 64).equal(values)
    assert ((values - x).abs() <= step * 0.501).all()


def test_quantize_rules(device):
    x, codes, scale = torch.tensor([255.0, -10.0]), torch.zeros(2, dtype=torch.int8), nans(1)
    quantized = nk.Quantized(codes, scale)
    nk.quantize(quantized, x, rule="full_range")
    assert scale.item() == 2
    scale.fill_(5)
    nk.quantize(quantized, x, rule="supplied")
    assert codes.tolist() == [51, -2]
    quantized = nk.Quantized(codes, scale, tensor_scale=torch.tensor(0.5))
    nk.quantize(quantized, torch.tensor([127.0, 0]), supplied_tensor_scale=True)
    assert scale.item() == 2


def test_dequantize_every_part(device):
    quantized = nk.Quantized(
        nk.View(torch.tensor([0xF0, 0x7F], dtype=torch.uint8), "u4"),
        torch.tensor([2.0, 8.0]),
        group=[2],
        offsets=torch.tensor([10.0, 20.0]),
        tensor_scale=torch.tensor(2.0),
        divides=True,
        group_index=ints(1, 0, 1, 0),
        table=torch.tensor(nk.NF4_LEVELS),
    )
    assert dequantized(quantized, 4).tolist() == [16, 11, 24, 10]


def test_dequantize_overflow(device):
    quantized = nk.Quantized(torch.full((1, 16), 100, dtype=torch.int8), torch.tensor([[1e4]]))
    out = nans(1, 16, dtype=torch.half)
    for op, source in (nk.dequantize, quantized), (nk.weight_dequantize, nk.Weight(quantized)):
        op(out, source)
        assert (out == 65504).all()
        op(out, source, overflow="nonfinite")
        assert out.isinf().all()


def test_quantize_workspace(device):
    x, scale = torch.randn(300, 1000), nans(1, 1)
    quantized = nk.Quantized(torch.zeros(300, 1000, dtype=torch.int8), scale)
    size = nk.quantize_workspace(quantized)
    assert size > 0
    for workspace in None, torch.empty(size, dtype=torch.uint8):
        nk.quantize(quantized, x, workspace=workspace)
        assert_close(scale[0, 0], x.abs().max() / 127, bits=22)
        scale.zero_()


def test_packed_weight(device):
    quantized = nk.Quantized(nibbles(24, 128, dtype="i4"), nans(24, 4), group=(1, 32))
    nk.quantize(quantized, torch.randn(24, 128))
    with refused("nbk_weight_init_quantized", nk.Status.UNSUPPORTED):
        nk.Weight(quantized)
    buffer = torch.empty(nk.weight_packed_size(quantized, device), dtype=torch.uint8)
    weight, matrix = nk.weight_pack(buffer, quantized), dequantized(quantized, 24, 128)
    assert (weight.rows, weight.columns) == (24, 128)
    nk.weight_dequantize(unpacked := nans(24, 128), weight)
    assert unpacked.equal(matrix)
    nk.matmul(out := nans(24), x := halves(128), weight)
    assert_close(out, matrix.double() @ x.double(), bits=16)


def test_packed_halves(device):
    matrix = halves(24, 136)
    size = nk.weight_packed_size(matrix, device, many_rows=True)
    weight = nk.weight_pack(torch.empty(size, dtype=torch.uint8), matrix, many_rows=True)
    nk.matmul(out := nans(24), x := halves(136), weight)
    assert_close(out, matrix.double() @ x.double(), bits=16)


def normalised(x, weight, epsilon):
    return x.double() * weight.double() * (x.double().square().mean(-1, True) + epsilon).rsqrt()


@pytest.mark.parametrize("limit", [None, 0.5])
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_matmul_every_option(device, activation, limit):
    x, first, up, norm = halves(5, 64), halves(24, 64) / 8, halves(24, 64) / 8, halves(64)
    bias, up_bias, residual = halves(24), halves(24), halves(5, 24)
    nk.rms_norm(h := torch.empty_like(x), x, norm, 0.5)
    h = h.double()
    want = gated(activation, h @ first.double().T + bias, h @ up.double().T + up_bias, limit)
    weight, options = nk.Weight(first), {"up": nk.Weight(up), "norm": norm}
    exact = torch.empty(nk.matmul_workspace(5, weight, **options), dtype=torch.uint8)
    options |= {"bias": bias, "up_bias": up_bias, "residual": residual, "activation": activation}
    for more in {}, {"workspace": exact, "constant_weights": True}:
        nk.matmul(out := nans(5, 24), x, weight, epsilon=0.5, limit=limit, **options, **more)
        assert_close(out, want + residual, bits=16)


def test_embed_reports_a_bad_id(device):
    table, out, status = halves(10, 16), nans(2, 16), ints(0)
    nk.embed(out, nk.Weight(table), ints(7, 10), device_status=status)
    assert out[0].equal(table[7].float()) and not out[1].any()
    assert status.item() == nk.Fault.INDEX


def test_rms_norm(device):
    x, residual, weight = torch.randn(3, 40), torch.randn(3, 40), torch.randn(40)
    nk.rms_norm(out := nans(3, 40), x, weight, 0.25, residual=residual, sum=(total := nans(3, 40)))
    assert total.equal(x + residual)
    assert_close(out, normalised(total, weight, 0.25), bits=16)


@pytest.mark.parametrize("limit", [None, 0.5, torch.inf])
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_gate(device, activation, limit):
    gate, up = (5 * torch.randn(3, 80)).chunk(2, dim=1)
    nk.gate(out := nans(3, 40), gate, up, activation, limit=limit)
    assert_close(out, gated(activation, gate.double(), up.double(), limit), bits=16)


def test_argmax(device):
    logits = torch.randn(2, 150000)
    for workspace in None, torch.empty(nk.argmax_workspace(2, 150000), dtype=torch.uint8):
        nk.argmax(out := ints(-1, -1), logits, workspace=workspace)
        assert out.tolist() == logits.argmax(1).tolist()


def test_sample(device):
    logits, seeds = torch.tensor([0.1, 0.4, 0.2, 0.3]).log().expand(500, 4), torch.arange(500)

    def draw(position=0, **settings):
        settings = {name: torch.tensor(value).expand(500) for name, value in settings.items()}
        out, positions = torch.full((500,), -1), torch.full((500,), position)
        nk.sample(out, logits, seeds, positions, **settings)
        return out.tolist()

    assert set(draw()) == {0, 1, 2, 3} and draw() == draw() != draw(position=1)
    assert set(draw(temperature=0.0)) == {1}
    assert set(draw(top_k=2)) == {1, 3}
    assert set(draw(top_p=0.8)) == {1, 2, 3}
    assert set(draw(min_p=0.6)) == {1, 3}
