"""The cache's Hadamard rotation, the append's norms, and MLA's rows."""

import pytest
import torch

import nibkern as nk
from support import assert_close, halves, ints, nans, nibbles, refused


def gathered(cache, page, shape):
    nk.cache_gather(out := nans(1, *shape), cache, nk.PageTable(ints(page)[None], ints(shape[0])))
    return out[0]


def sylvester(size):
    matrix = torch.ones(1, 1, dtype=torch.double)
    while len(matrix) < size:
        matrix = torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]).double(), matrix)
    return matrix / size**0.5


@pytest.mark.parametrize(("head_size", "block"), [(24, 8), (80, 16), (96, 32), (128, 64)])
def test_hadamard_stores_the_product_and_gather_undoes_it(device, head_size, block):
    codes, scales = torch.zeros(1, 8, 2, head_size, dtype=torch.int8), nans(1, 8, 2, 1)
    cache, k = nk.Cache(codes, scales, hadamard=True), halves(8, 2, head_size)
    nk.cache_append(cache, None, k, None, torch.arange(8))
    matrix = torch.block_diag(*[sylvester(block)] * (head_size // block))
    stored = codes[0].double() * scales[0]
    assert ((stored - k.double() @ matrix).abs() <= scales[0] * 0.501).all()
    assert_close(gathered(cache, 0, k.shape), stored @ matrix, bits=20)


def test_hadamard_halves_the_error_of_four_bits_with_an_outlier(device):
    k, errors = halves(8, 2, 64), []
    k[..., 5] = 40
    for hadamard in False, True:
        codes, scales, zeros = nibbles(1, 8, 2, 64, dtype="u4"), nans(1, 8, 2, 1), nans(1, 8, 2, 1)
        cache = nk.Cache(codes, scales, zero_points=zeros, hadamard=hadamard)
        nk.cache_append(cache, None, k, None, torch.arange(8))
        errors.append((gathered(cache, 0, k.shape) - k).norm())
    assert errors[1] < errors[0] / 2


def fp8_rows(pool):
    data, scales = pool[..., :512].view(torch.float8_e4m3fn), pool[..., 512:528].view(torch.float32)
    return nk.Cache(data, scales, group=128, tail=pool[..., 528:].view(torch.bfloat16))


@pytest.mark.parametrize("q_size", [576, 192, 64])
@pytest.mark.parametrize("is_fp8", [False, True])
def test_mla_rows(device, is_fp8, q_size):
    angles, positions = torch.randn(9, 32), ints(7, 2, 0)
    cos, sin = angles.cos(), angles.sin()

    def rotated(x):
        out, first, second = x.float(), x[..., -64::2].float(), x[..., -63::2].float()
        out[..., -64::2] = first * cos[positions, None] - second * sin[positions, None]
        out[..., -63::2] = second * cos[positions, None] + first * sin[positions, None]
        return out.bfloat16()

    pool = torch.zeros(2, 4, 1, 656 if is_fp8 else 1152, dtype=torch.uint8)
    cache = fp8_rows(pool) if is_fp8 else nk.Cache(pool.view(torch.bfloat16))
    k, q = halves(3, 1, 576).bfloat16(), halves(3, 16, q_size).bfloat16()
    q_out, wanted = torch.zeros_like(q), rotated(k).float()
    rope = nk.Rope(positions, cos, sin, q=q, q_out=q_out, interleaved=True, offset=512)
    nk.cache_append(cache, None, k, None, ints(0, 1, 2), rope=rope)
    nk.cache_copy_pages(cache, cache, ints(1), ints(0))
    if is_fp8:
        tiles = wanted[..., :512].unflatten(2, (4, 128))
        # By a tensor, since on a GPU PyTorch multiplies by a number's reciprocal.
        scales = tiles.abs().amax(3, keepdim=True) / torch.tensor([448.0])
        wanted[..., :512] = ((tiles / scales).to(torch.float8_e4m3fn).float() * scales).flatten(2)
    assert q_out.equal(rotated(q)) and gathered(cache, 1, k.shape).equal(wanted)


@pytest.mark.parametrize("head_size", [64, 128, 20])
def test_norms_come_before_the_rotation(device, head_size):
    angles, positions = torch.randn(9, head_size // 2), ints(7, 2, 0)
    cos, sin = angles.cos(), angles.sin()

    def wanted(x, weight):
        normed = torch.rms_norm(x.double(), [head_size], weight.double(), eps=0.25)
        first, second = normed.chunk(2, dim=2)
        turned = torch.complex(first, second) * torch.complex(cos, sin)[positions, None]
        return torch.cat([turned.real, turned.imag], dim=2)

    k, q = halves(3, 2, head_size), halves(3, 4, head_size)
    q_norm, k_norm = torch.randn(head_size), halves(head_size)
    data, q_out = k.new_zeros(1, 3, 2, head_size), torch.zeros_like(q)
    options = {"q_norm": q_norm, "k_norm": k_norm, "epsilon": 0.25}
    rope = nk.Rope(positions, cos, sin, q=q, q_out=q_out)
    nk.cache_append(nk.Cache(data), None, k, None, ints(0, 1, 2), rope=rope, **options)
    # Two roundings to f16's 11 bits.
    assert_close(q_out, wanted(q, q_norm), bits=9)
    assert_close(data[0], wanted(k, k_norm), bits=9)


def test_refusals():
    cache, k = fp8_rows(torch.zeros(2, 4, 1, 656, dtype=torch.uint8)), halves(1, 1, 576)
    with refused("v_cache and v must be given together"):
        nk.cache_append(cache, None, k, k, ints(0))
    with refused("v_cache has a tail", nk.Status.UNSUPPORTED):
        nk.cache_append(cache, cache, k, k, ints(0))
    with refused("no rope->q"):
        nk.cache_append(cache, None, k, None, ints(0), q_norm=nans(576), epsilon=0)
    with refused("rope->offset is 513"):
        rope = nk.Rope(ints(0), nans(1, 32), nans(1, 32), offset=513)
        nk.cache_append(cache, None, k, None, ints(0), rope=rope)
