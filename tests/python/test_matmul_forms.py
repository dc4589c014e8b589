"""The matmul with fp8 activations, over a batch, and with f32 weights."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import nibkern as nk
from support import assert_close, halves, ints, nans, nibbles, refused

FP8 = torch.float8_e4m3fn
UNSUPPORTED = nk.Status.UNSUPPORTED
homes = pytest.mark.parametrize("is_packed", [False, True], ids=["in_place", "packed"])


def make_weight(matrix, is_packed, device):
    if not is_packed:
        return nk.Weight(matrix)
    buffer = torch.empty(nk.weight_packed_size(matrix, device), dtype=torch.uint8)
    return nk.weight_pack(buffer, matrix)


def scaled(shape, group, dtype=FP8):
    """A random quantized tensor, and its values as PyTorch computes them."""
    sizes = [size or extent for size, extent in zip(group, shape, strict=True)]
    codes = (torch.randn(shape) * 16).to(dtype)
    scales = (torch.rand([-(-n // size) for n, size in zip(shape, sizes, strict=True)]) + 0.5) / 64
    spread = scales.double()
    for axis, size in enumerate(sizes):
        spread = spread.repeat_interleave(size, axis).narrow(axis, 0, shape[axis])
    return nk.Quantized(codes, scales, group=group), codes.double() * spread


def fp8_bound(x, matrix, device):
    """The fp8 tensor cores keep fewer bits of a sum than f32 does."""
    return x.abs() @ matrix.abs().T * 2.0 ** (-18 if device == "cpu" else -11)


def assert_within(got, want, bound):
    assert got.shape == want.shape
    assert ((got.double() - want).abs() / bound).max() <= 1


@homes
@pytest.mark.parametrize("x_group", [(0, 0), (1, 0), (1, 128)], ids=str)
@pytest.mark.parametrize("group", [(0, 0), (1, 0), (128, 128)], ids=str)
def test_fp8(device, is_packed, x_group, group):
    (x, x_values), (matrix, values) = scaled((70, 400), x_group), scaled((200, 400), group)
    nk.matmul(out := nans(70, 200), x, make_weight(matrix, is_packed, device))
    assert_within(out, x_values @ values.T, fp8_bound(x_values, values, device))


@pytest.mark.parametrize("dtype", [torch.half, torch.bfloat16])
def test_fp8_of_one_row_from_quantize(device, dtype):
    codes, scales = torch.empty(256, dtype=FP8), nans(2)
    nk.quantize(x := nk.Quantized(codes, scales, group=[128]), halves(256))
    x_values = codes.double() * scales.repeat_interleave(128)
    matrix, values = scaled((24, 256), (1, 0))
    nk.matmul(out := nans(24), x, nk.Weight(matrix))
    assert_within(out, x_values @ values.T, fp8_bound(x_values, values, device))
    nk.matmul(narrow := nans(24, dtype=dtype), x, nk.Weight(matrix))
    assert narrow.equal(out.to(dtype))


def test_fp8_with_every_option(device):
    x, x_values = scaled((5, 256), (1, 128))
    (first, first_values), (up, up_values) = scaled((24, 256), (1, 0)), scaled((24, 256), (1, 0))
    bias, up_bias, residual = halves(24), halves(24), halves(5, 24)
    options = {"bias": bias, "up_bias": up_bias, "residual": residual, "activation": "silu"}
    nk.matmul(out := nans(5, 24), x, nk.Weight(first), up=nk.Weight(up), **options)
    left, right = F.silu(x_values @ first_values.T + bias), x_values @ up_values.T + up_bias
    left_bound = 1.1 * fp8_bound(x_values, first_values, device)  # SiLU's steepest slope.
    right_bound = fp8_bound(x_values, up_values, device)
    bound = left_bound * (right.abs() + right_bound) + right_bound * left.abs()
    assert_within(out, left * right + residual, bound)


def test_fp8_refusals(device):
    x, weight = scaled((4, 256), (1, 0))[0], nk.Weight(scaled((16, 256), (1, 0))[0])
    out = nans(4, 16)
    for text, source, matrix in [
        ("weight is f16, and must be f8_e4m3", x, nk.Weight(halves(16, 256))),
        ("x is i8, and must be f8_e4m3", scaled((4, 256), (1, 0), torch.int8)[0], weight),
        ("x has a scale for each 64 columns", scaled((4, 256), (1, 64))[0], weight),
        ("x has a scale for each 2 rows", scaled((4, 256), (2, 0))[0], weight),
        ("weight has a scale for each 32 columns", x, nk.Weight(scaled((16, 256), (1, 32))[0])),
        ("weight is a batch", x, nk.Weight(scaled((1, 16, 256), (1, 1, 0))[0])),
    ]:
        with refused(text, UNSUPPORTED):
            nk.matmul(out, source, matrix)
    with refused("normalise x first", UNSUPPORTED):
        nk.matmul(out, x, weight, norm=halves(256), epsilon=1e-5)
    with refused("x has shape [4, 128], and must have [4, 256]"):
        nk.matmul(out, scaled((4, 128), (1, 0))[0], weight)
    assert out.isnan().all()


@homes
@pytest.mark.parametrize(("batch", "rows"), [(1, 5), (3, 1), (3, 70), (3, 0)])
def test_batch(device, is_packed, batch, rows):
    matrices, x = halves(batch, 48, 136), halves(rows, batch, 136).transpose(0, 1)
    weight = make_weight(matrices, is_packed, device)
    assert (weight.batch, weight.rows, weight.columns) == (batch, 48, 136)
    nk.matmul(out := nans(rows, batch, 48).transpose(0, 1), x, weight)
    if rows:
        assert_close(out, x.double() @ matrices.double().mT, bits=16)
    nk.weight_dequantize(unpacked := nans(batch, 48, 136), weight)
    assert unpacked.equal(matrices.float())


def test_batch_with_every_option(device):
    x, norm, residual = halves(3, 5, 64), halves(64), halves(3, 5, 32)
    first, up = halves(2, 3, 32, 64) / 8
    bias, up_bias = halves(2, 3, 32)
    nk.rms_norm((h := torch.empty_like(x)).view(15, 64), x.view(15, 64), norm, 0.5)
    left = F.silu(h.double() @ first.double().mT + bias[:, None])
    want = left * (h.double() @ up.double().mT + up_bias[:, None]) + residual
    weight, options = nk.Weight(first), {"up": nk.Weight(up), "norm": norm}
    exact = torch.empty(nk.matmul_workspace(5, weight, **options), dtype=torch.uint8)
    options |= {"bias": bias, "up_bias": up_bias, "residual": residual, "activation": "silu"}
    for workspace in None, exact:
        nk.matmul(out := nans(3, 5, 32), x, weight, epsilon=0.5, workspace=workspace, **options)
        assert_close(out, want, bits=16)


@homes
@pytest.mark.parametrize(
    "group", [(0, 0, 0), (1, 0, 0), (2, 0, 0), (1, 1, 0), (1, 16, 128), (1, 128, 128)], ids=str
)
def test_quantized_batch(device, is_packed, group):
    (matrices, values), x = scaled((3, 48, 256), group), halves(3, 5, 256)
    nk.matmul(out := nans(3, 5, 48), x, make_weight(matrices, is_packed, device))
    assert_close(out, x.double() @ values.mT, bits=16)


def test_int4_batch_with_zero_points(device):
    parts = {"group": (1, 1, 32), "zero_points": nans(3, 16, 4)}
    matrices = nk.Quantized(nibbles(3, 16, 128, dtype="u4"), nans(3, 16, 4), **parts)
    nk.quantize(matrices, torch.randn(3, 16, 128))
    nk.dequantize(values := nans(3, 16, 128), matrices)
    nk.matmul(out := nans(3, 5, 16), x := halves(3, 5, 128), make_weight(matrices, True, device))
    assert_close(out, x.double() @ values.double().mT, bits=16)


def test_a_batch_is_used_in_place(device):
    matrices, x = nans(2, 16, 80, dtype=torch.half)[..., :64], halves(2, 3, 64)
    weight = nk.Weight(matrices)
    matrices.normal_()
    nk.matmul(out := nans(2, 3, 16), x, weight)
    assert_close(out, x.double() @ matrices.double().mT, bits=16)


@homes
def test_leading_axes_are_never_a_batch(device, is_packed):
    weight = make_weight(halves(32, 64), is_packed, device)
    assert weight.batch is None
    for batch, columns in (2, 16), (2, 32), (1, 32):  # C would take the first and the last.
        with refused(f"x has shape [{batch}, 3, 64], and must be [M, K] or [K]; reshape it"):
            nk.matmul(nans(batch, 3, columns), halves(batch, 3, 64), weight)


def test_calls_that_do_not_fit_the_batch(device):
    weight, x, out = nk.Weight(halves(2, 32, 64)), halves(2, 3, 64), nans(2, 3, 32)
    for source, target in (x[0], nans(3, 64)), (halves(4, 3, 64), nans(4, 3, 16)):
        with refused("must be [2, M, 64], for a weight of [2, 32, 64]"):
            nk.matmul(target, source, weight)
    for shape in [32], [64], [32, 2]:
        with refused(f"bias has shape {shape}, and must have [2, 32]"):
            nk.matmul(out, x, weight, bias=halves(*shape))
    for shape in [64, 64], [4, 16, 64]:
        with refused(f"weight has shape [2, 32, 64] and up {shape}"):
            nk.matmul(out, x, weight, up=nk.Weight(halves(*shape)))
    with refused("out [2, 3, 64]"):
        nk.matmul(nans(2, 3, 64), x, weight)
    with refused("24 rows, which must be a multiple of 16", UNSUPPORTED):
        nk.matmul(nans(2, 3, 24), x, nk.Weight(halves(2, 24, 64)))
    with refused("out has shape [4, 16, 64], and must have [2, 32, 64]"):
        nk.weight_dequantize(nans(4, 16, 64), weight)
    with refused("table has shape [2, 32, 64], and must be [N, K]"):
        nk.embed(nans(1, 64), weight, ints(0))
    assert out.isnan().all()


@homes
def test_tensors_that_make_no_batch(device, is_packed):
    for matrices in halves(2, 32, 64)[:, :16], halves(2, 64, 16).mT:
        with refused("first two axes cannot be merged without a copy"):
            make_weight(matrices, is_packed, device)
    for group in (1, 32, 0), (0, 1, 0):
        with refused(f"groups of {list(group)}; in a batch", UNSUPPORTED):
            make_weight(scaled((2, 48, 64), group)[0], is_packed, device)
    swapped = nk.Quantized(torch.zeros(2, 16, 64, dtype=FP8), nans(16, 2, 1), group=(1, 1, 0))
    with refused("matrix.scales has shape [16, 2, 1], and must have [2, 16, 1]"):
        make_weight(swapped, is_packed, device)


@pytest.mark.parametrize("dtype", [torch.half, torch.bfloat16])
@pytest.mark.parametrize("shape", [(10, 200), (3, 16, 200)], ids=str)
def test_f32_weight(device, dtype, shape):
    matrix, x = nans(*shape), torch.randn(*shape[:-2], 7, 200).to(dtype)
    weight = nk.Weight(matrix)
    matrix.normal_()
    nk.matmul(out := nans(*shape[:-2], 7, shape[-2]), x, weight)
    assert_close(out, x.double() @ matrix.double().mT, bits=16)  # Rounded weights would keep 12.


def test_f32_weight_in_other_ops(device):
    weight = nk.Weight(matrix := torch.randn(10, 40))
    nk.weight_dequantize(out := nans(10, 40), weight)
    assert out.equal(matrix)
    nk.embed(out := nans(2, 40), weight, ints(7, 0))
    assert out.equal(matrix[[7, 0]])


def test_f32_refusals(device):
    matrix = torch.randn(16, 64)
    with pytest.raises(nk.Error, match="nbk_weight_packed_size.*f32 matrix is used in place"):
        nk.weight_packed_size(matrix, device)
    with pytest.raises(nk.Error, match="nbk_weight_pack.*f32 matrix is used in place"):
        nk.weight_pack(torch.empty(1 << 16, dtype=torch.uint8), matrix)
    with refused("x is f32", UNSUPPORTED):
        nk.matmul(nans(16), matrix[0], nk.Weight(matrix))


def test_a_batch_of_numpy_arrays():
    random = np.random.default_rng(0)
    matrices, x = random.normal(size=(2, 16, 40)).astype("f4"), random.normal(size=(2, 3, 40))
    nk.matmul(out := np.zeros((2, 3, 16), "f4"), x := x.astype("f2"), nk.Weight(matrices))
    np.testing.assert_allclose(out, x.astype("f8") @ matrices.swapaxes(1, 2), rtol=0, atol=1e-4)
