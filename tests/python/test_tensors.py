"""Tensors of each library: their formats, layouts, writability and lifetime."""

import gc
import sys
import weakref

import jax
import numpy as np
import pytest
import torch

import nibkern as nk
from producer import Described, Foreign, Legacy
from support import ints, nans, refused, values_of

UNSUPPORTED = nk.Status.UNSUPPORTED
FLOATS = {
    "float32": "f32",
    "float16": "f16",
    "bfloat16": "bf16",
    "float8_e4m3fn": "f8_e4m3",
    "float8_e5m2": "f8_e5m2",
    "float8_e4m3fnuz": "f8_e4m3fnuz",
    "float8_e5m2fnuz": "f8_e5m2fnuz",
    "float8_e8m0fnu": "f8_e8m0",
}
WIDE = {f"{kind}{bits}": f"{kind[0]}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)}
WIDE["float64"] = "f64"
routes = pytest.mark.parametrize("route", [lambda x: x, Foreign, Legacy], ids=["own", "1.x", "0.x"])


@routes
@pytest.mark.parametrize(("name", "dtype"), (FLOATS | WIDE).items())
def test_torch_formats(route, name, dtype):
    view = nk.View(route(torch.tensor([1.0, 4, 64]).to(getattr(torch, name))))
    assert (view.dtype, view.device, values_of(view).tolist()) == (dtype, "cpu", [1, 4, 64])


@routes
def test_pairs_of_fp4_double_the_last_axis(route):
    pairs = torch.tensor([[0x21, 0xF7], [0, 0x43]], dtype=torch.uint8).view(torch.float4_e2m1fn_x2)
    assert values_of(nk.View(route(pairs))).tolist() == [[0.5, 1, 6, -6], [0, 0, 1.5, 2]]
    with refused("last axis is not contiguous"):
        nk.View(route(pairs.T))


@pytest.mark.parametrize("name", [*FLOATS, "float4_e2m1fn", "int32"])
def test_jax_formats(name):
    array = jax.device_put(
        np.array([1, 4, 2]).astype(getattr(jax.numpy, name)), jax.devices("cpu")[0]
    )
    assert values_of(nk.View(array)).tolist() == [1, 4, 2]


@routes
def test_numpy_layouts_are_used_in_place(route):
    x, whole = np.arange(24.0).reshape(2, 3, 4), np.zeros((4, 6), np.float16)
    nk.cast(route(whole[::-1, ::2]), route(x[1].T))
    assert (whole[::-1, ::2] == x[1].T).all() and not whole[:, 1::2].any()
    nk.cast(route(scalar := np.zeros((), np.int8)), route(np.array(True)))
    assert scalar == 1
    assert nk.View(route(np.empty((0, 3)))).shape == (0, 3)


def test_byte_offset_and_null_strides():
    tensor = Described(np.arange(8, dtype=np.float32).tobytes(), (2, 3), byte_offset=8)
    assert values_of(nk.View(tensor)).tolist() == [[2, 3, 4], [5, 6, 7]]


@pytest.mark.parametrize(("kind", "name"), [(1, "cpu"), (2, "cuda:3"), (3, "pinned")])
def test_devices(kind, name):
    assert nk.View(Described(b"", (0,), device=(kind, 3))).device == name


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"major": 2}, "x is DLPack 2.x"),
        ({"flags": 2}, "x was exported as a copy"),
        ({"flags": 4, "dtype": (17, 4, 1)}, "x pads its sub-byte elements"),
        ({"dtype": (5, 64, 1)}, "x has DLPack type code 5"),
        ({"dtype": (2, 32, 0)}, "0 lanes"),
        ({"device": (10, 0)}, "x has DLPack device type 10"),
    ],
)
def test_unknown_capsules(options, text):
    with refused(text, UNSUPPORTED):
        nk.cast(nans(1), Described(bytes(8), (1,), **options))


def test_tensors_that_are_not_plain_memory():
    for tensor, text in [
        (torch.empty(1, device="meta"), "x is on meta"),
        (torch.ones(1).to_sparse(), "x is not a strided tensor"),
        (torch.ones(1, dtype=torch.complex64), "x is torch.complex64"),
        (torch.ones(1, dtype=torch.complex64).conj().imag, "x is lazily negated"),
        (np.ones(1, ">f4"), "x cannot be exported"),
    ]:
        with refused(text, UNSUPPORTED):
            nk.cast(nans(1), tensor)
    for tensor in np.ones([1] * 9), torch.ones([1] * 9):
        with refused("x has rank 9", nk.Status.TOO_LARGE):
            nk.cast(nans(1), tensor)
    with pytest.raises(TypeError, match="not a wrapper"):
        nk.View(torch._subclasses.FakeTensorMode().from_tensor(nans(1)))


def test_a_view_sees_bits_as_another_format():
    words = np.array([[0x76543210, 0], [0x3F80C000, 0]], np.int32)[:, :1]
    assert values_of(nk.View(words, "u4"))[0].tolist() == list(range(8))
    assert values_of(nk.View(words, "bf16"))[1].tolist() == [-2, 1]
    assert nk.View(words.view(np.uint8), "u32").strides == (2, 1)
    assert nk.View(np.zeros((2, 6), np.uint16)[:, ::2], "bf16").strides == (6, 2)
    assert nk.View(np.zeros((2, 3), np.uint8), "f6_e2m3").shape == (2, 4)
    pairs = nk.View(nk.View(words, "u4").slice(1, 3, 2), "u2")
    assert values_of(pairs)[0].tolist() == [3, 0, 0, 1]


def test_views_that_cannot_be():
    data = np.zeros((2, 4), np.uint8)
    for tensor, dtype, text in [
        (data.T, "u4", "last axis is not contiguous"),
        (data, "f6_e2m3", "multiples of 6 bits"),
        (data[:, :3], "f6_e2m3", "multiples of 6 bits"),
        (nk.View(data, "u4").slice(1, 1, 2), "u8", "starts at bit 4"),
        (data, "int4", "dtype is 'int4'"),
    ]:
        with refused(text):
            nk.View(tensor, dtype)


def test_slice_reshape_and_permute_write_through():
    data = np.zeros(3, np.uint8)
    nk.fill_constant(nk.View(data, "u4").slice(0, 1, 3), 15)
    assert data.tolist() == [0xF0, 0xFF, 0]
    view = nk.View(np.arange(6)).slice(0, 5, 6, -1).reshape((2, -1)).permute((1, 0))
    assert values_of(view).tolist() == [[5, 2], [4, 1], [3, 0]]
    assert repr(view) == "<nibkern.View i64 [3, 2] on cpu>"


def frozen(*shape, dtype=np.float32):
    array = np.ones(shape, dtype)
    array.flags.writeable = False
    return array


def test_read_only_tensors_are_only_read():
    for tensor in frozen(2), jax.device_put(np.ones(2, np.float32), jax.devices("cpu")[0]):
        assert values_of(nk.View(tensor)).tolist() == [1, 1]
        for out in tensor, nk.View(tensor, "u8").slice(0, 0, 1):
            with refused("read-only"):
                nk.fill_constant(out, 5)
        assert tensor.tolist() == [1, 1]


def test_every_output_is_checked():
    x, half, one = np.ones((1, 16), np.float32), np.ones((1, 1, 16), np.float16), ints(0)
    codes, pages = np.ones((1, 16), np.int8), np.ones((1, 1, 1, 16), np.int8)
    locked, weight = frozen(1, 16), nk.Weight(half[0])
    cache, locked_cache = nk.Cache(half[None].copy()), nk.Cache(frozen(1, 1, 1, 16, dtype="f2"))
    table, quantized = nk.PageTable(one[None], one), nk.Quantized(codes, frozen(1, 1))
    rope = nk.Rope(one, x[:, :8], x[:, :8], q=half, q_out=frozen(1, 1, 16, dtype="f2"))
    per_token = nk.Cache(pages, frozen(1, 1, 1, 1))
    with_tensor_scale = nk.Quantized(codes, nans(1, 1), tensor_scale=frozen(1))
    with_zero_points = nk.Quantized(codes, nans(1, 1), zero_points=frozen(1, 1))
    for name, call in [
        ("out", lambda: nk.cast(locked, x)),
        ("out", lambda: nk.fill_bits(locked)),
        ("out", lambda: nk.fill_uniform(locked, 0, 1)),
        ("out", lambda: nk.fill_integers(locked, 0, 1)),
        ("out", lambda: nk.fill_normal(locked, 0, 1)),
        ("out.codes", lambda: nk.quantize(nk.Quantized(frozen(1, 16, dtype="i1"), nans(1, 1)), x)),
        ("out.scales", lambda: nk.quantize(quantized, x)),
        ("out.zero_points", lambda: nk.quantize(with_zero_points, x)),
        ("out.tensor_scale", lambda: nk.quantize(with_tensor_scale, x)),
        ("out", lambda: nk.dequantize(locked, quantized)),
        ("buffer", lambda: nk.weight_pack(frozen(9999, dtype="u1"), quantized)),
        ("out", lambda: nk.weight_dequantize(locked, weight)),
        ("out", lambda: nk.matmul(locked, x, weight)),
        ("workspace", lambda: nk.matmul(nans(1, 1), half[0], weight, workspace=locked)),
        ("k_cache.data", lambda: nk.cache_append(locked_cache, cache, half, half, one)),
        ("v_cache.scales", lambda: nk.cache_append(cache, per_token, half, half, one)),
        ("rope.q_out", lambda: nk.cache_append(cache, cache, half, half, one, rope=rope)),
        ("out", lambda: nk.cache_gather(locked, cache, table)),
        ("out.data", lambda: nk.cache_copy_pages(locked_cache, cache, one, one)),
        ("out", lambda: nk.attention(locked, half, cache, cache, table)),
        ("lse", lambda: nk.attention(x, half, cache, cache, table, lse=locked)),
        ("out", lambda: nk.attention_merge(locked, x, x)),
        ("lse", lambda: nk.attention_merge(x, x, x, lse=locked)),
        ("out", lambda: nk.embed(locked, weight, one)),
        ("device_status", lambda: nk.embed(x, weight, one, device_status=frozen(1, dtype="i4"))),
        ("out", lambda: nk.rms_norm(locked, x, x[0], 0)),
        ("sum", lambda: nk.rms_norm(x, x, x[0], 0, residual=x, sum=locked)),
        ("out", lambda: nk.gate(locked, x, x, "silu")),
        ("out", lambda: nk.argmax(locked, x)),
        ("out", lambda: nk.sample(locked, x, one, one)),
    ]:
        with refused(f"{name} is written, but it is read-only"):
            call()
    nk.quantize(quantized, x * 3, rule="supplied")
    nk.quantize(with_tensor_scale, x, supplied_tensor_scale=True)
    nk.cache_append(nk.Cache(pages, frozen(1)), cache, half * 7, half, one)
    assert (codes == 127).all() and (pages == 7).all()


def test_parameters_are_read_and_written_only_without_autograd(device):
    parameter = torch.nn.Parameter(torch.ones(2))
    assert values_of(nk.View(parameter)).tolist() == [1, 1]
    with refused("out is written, but it requires a gradient"):
        nk.fill_constant(parameter, 3)
    with torch.no_grad():
        nk.fill_constant(parameter, 3)
    assert parameter.tolist() == [3, 3]


@pytest.mark.parametrize(
    "borrow",
    [
        lambda array: nk.View(array, "u4").reshape([-1]),
        lambda array: nk.Weight(array),
        lambda array: nk.Weight(nk.Quantized(np.ones((16, 16), "i1"), array[:1, :1])),
        lambda array: nk.Cache(array[None, None]),
        lambda array: nk.PageTable(array, array),
        lambda array: nk.Rope(array, array, array),
    ],
)
def test_memory_lives_exactly_as_long_as_its_borrower(borrow):
    array = np.ones((16, 16), np.float16)
    alive, borrower = weakref.ref(array), borrow(array)
    del array
    gc.collect(0)
    assert alive() is not None
    del borrower
    assert alive() is None


def test_a_packed_weight_keeps_only_its_buffer():
    codes = np.ones((16, 16), np.int8)
    quantized = nk.Quantized(codes, np.ones((1, 1), np.float32))
    buffer = np.empty(nk.weight_packed_size(quantized, "cpu"), np.uint8)
    weight = nk.weight_pack(buffer, quantized)
    alive = weakref.ref(codes), weakref.ref(buffer)
    del codes, quantized, buffer
    assert alive[0]() is None and alive[1]() is not None and weight.rows == 16


def test_a_view_keeps_the_memory_that_a_graph_may_have_captured():
    array = np.ones(4, np.float16)
    module = torch.nn.ParameterList([torch.from_numpy(array)])
    alive, view = weakref.ref(array), nk.View(module[0])
    del array
    module.float()
    assert alive() is not None and view.shape == (4,)
    del view
    assert alive() is None


@routes
def test_no_capsule_leaks(route):
    # Each of NumPy's capsules holds a reference to its array until the deleter runs.
    out, x, unknown = np.zeros(4), np.ones(4), np.ones(4, np.complex64)
    before = [sys.getrefcount(array) for array in (out, x, unknown)]
    nk.cast(route(out), route(x))
    for bad in x[:2], unknown, None:
        with pytest.raises((nk.Error, TypeError)):
            nk.cast(route(out), bad if bad is None else route(bad))
    gc.collect(0)
    assert [sys.getrefcount(array) for array in (out, x, unknown)] == before
