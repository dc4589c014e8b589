"""Bad arguments are named, and nothing is rounded or wrapped on its way to C."""

import inspect
import pickle
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import nibkern as nk
from calls import BUILDERS, prepare
from producer import Described
from support import halves, ints, nans, refused


def test_the_librarys_message_and_status_survive_pickling():
    with pytest.raises(nk.Error) as caught:
        nk.cast(nans(2), nans(3))
    error = pickle.loads(pickle.dumps(caught.value))
    assert error.status is nk.Status.INVALID
    assert str(error) == "nbk_cast: out has shape [2] and in has [3]; they must be equal"


def test_each_thread_gets_its_own_message():
    def fail(count):
        for _ in range(200):
            with refused(f"in has [{count}]"):
                nk.cast(np.zeros(1), np.zeros(count))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(fail, range(2, 6)))


def attend(**options):
    cache, table = nk.Cache(halves(1, 1, 1, 8)), nk.PageTable(ints([0]), ints(1))
    nk.attention(nans(1, 1, 8), halves(1, 1, 8), cache, cache, table, **options)


BAD_VALUES = {
    "seed is -1": lambda: nk.fill_bits(nans(1), seed=-1),
    f"offset is {2**64}": lambda: nk.fill_bits(nans(1), offset=2**64),
    f"first_index is {2**63}": lambda: nk.fill_bits(nans(1), first_index=2**63),
    "one for each of 2 axes": lambda: nk.fill_bits(nans(1, 1), index_strides=[1]),
    f"max is {2**63}": lambda: nk.fill_integers(np.zeros(1, "i8"), 0, 2**63),
    "low is -1": lambda: nk.fill_integers(np.zeros(1, "u8"), -1, -1),
    "a double cannot hold": lambda: nk.fill_constant(np.zeros(1, "i8"), 2**53 + 1),
    f"high is {2**1024}": lambda: nk.fill_uniform(nans(1), 0, 2**1024),
    "one for each of 1 axes": lambda: nk.Quantized(ints(1), nans(1), group=(1, 32)),
    f"group is {2**64}": lambda: nk.Cache(nans(1), group=2**64),
    f"axis is {2**32}": lambda: nk.View(nans(1)).slice(2**32, 0, 1),
    f"axes[0] is {2**32}": lambda: nk.View(nans(1)).permute([2**32]),
    f"rows is {2**64}": lambda: nk.argmax_workspace(2**64, 1),
    f"window is {2**64 + 1}": lambda: attend(window=2**64 + 1),
    "window is 0": lambda: attend(window=0),
    "scale is 0": lambda: attend(scale=0.0),
    "scale is 1e-60": lambda: attend(scale=1e-60),
    "soft_cap is 1e+60": lambda: attend(soft_cap=1e60),
    "one of none, silu": lambda: nk.gate(nans(1, 1), nans(1, 1), nans(1, 1), "relu"),
    "device is 'cuda'": lambda: nk.warm_up("cuda"),
    f"index is {2**32}": lambda: nk.warm_up(f"cuda:{2**32}"),
    "nothing is on a GPU": lambda: attend(stream=2),
    "stream is -1": lambda: attend(stream=-1),
    "device_status is f32 [1]": lambda: attend(device_status=nans(1)),
    "device_status is i32 [0]": lambda: attend(device_status=ints()),
    "one aligned": lambda: attend(device_status=nk.View(np.zeros(5, "u1")[1:], "i32")),
    "workspace must be contiguous": lambda: attend(workspace=nans(8)[::2]),
    "workspace is on cuda:0, and the op runs on cpu": lambda: attend(workspace=empty_on_gpu(0)),
    "both cuda:0 and cuda:1": lambda: nk.cast(empty_on_gpu(0), empty_on_gpu(1)),
}

BAD_TYPES = {
    "x is of type list": lambda: nk.cast(nans(1), [1.0]),
    "x is of type PyCapsule": lambda: nk.cast(nans(1), nans(1).__dlpack__()),
    "codes is of type NoneType": lambda: nk.Quantized(None),
    "must be a nibkern.Weight": lambda: nk.matmul(nans(1), halves(1), halves(1, 1)),
    "must be a nibkern.Quantized": lambda: nk.quantize(nans(1), nans(1)),
    "must be a nibkern.Cache": lambda: nk.cache_copy_pages(nans(1), nans(1), ints(0), ints(0)),
    "seed is of type float": lambda: nk.fill_bits(nans(1), seed=1.5),
    "value is of type str": lambda: nk.fill_constant(nans(1), "1"),
    "group is of type int": lambda: nk.Quantized(ints(1), nans(1), group=32),
    "norm needs epsilon": lambda: prepare("matmul")[1](epsilon=None),
    "lse_base_2 needs lse": lambda: attend(lse_base_2=True),
    "group needs scales": lambda: nk.Quantized(ints(1), group=[1]),
    "group_index needs scales": lambda: nk.Quantized(ints(1), group_index=ints(0)),
    "group is of type set": lambda: nk.Quantized(ints([1]), nans(1, 1), group={1, 128}),
    "value is of type complex64": lambda: nk.fill_constant(nans(1), np.complex64(1j)),
    "value is of type str_": lambda: nk.fill_constant(nans(1), np.str_("1")),
    "stream is of type str": lambda: attend(stream="default"),
}


def empty_on_gpu(index):
    return Described(b"", (0,), device=(2, index))


@pytest.mark.parametrize("text", BAD_VALUES)
def test_bad_values(text):
    with refused(text):
        BAD_VALUES[text]()


@pytest.mark.parametrize("text", BAD_TYPES)
def test_bad_types(text):
    with pytest.raises(TypeError, match=re.escape(text)):
        BAD_TYPES[text]()


def test_a_norm_has_no_default_epsilon(device):
    out, zeros, weight = nans(16), torch.zeros(16).half(), nk.Weight(halves(16, 16))
    with pytest.raises(TypeError, match="norm needs epsilon"):
        nk.matmul(out, zeros, weight, norm=halves(16))
    nk.matmul(out, zeros, weight, norm=halves(16), epsilon=1e-5)
    assert out.tolist() == [0] * 16


def test_the_library_refuses_other_options_without_their_partners():
    codes, one = torch.ones(16, 16, dtype=torch.int8), torch.ones(1, 1)
    plain, angles = nk.Quantized(codes, one), torch.ones(1, 8)
    for text, call in [
        ("epsilon", lambda: prepare("matmul")[1](norm=None)),
        ("up_bias", lambda: prepare("matmul")[1](up=None)),
        ("residual", lambda: prepare("rms_norm")[1](residual=None)),
        ("tensor_scale", lambda: nk.Weight(nk.Quantized(codes, one, divides=True))),
        ("tensor.scale", lambda: nk.quantize(plain, halves(16, 16), supplied_tensor_scale=True)),
        ("group", lambda: gather_from(nk.Cache(halves(1, 16, 1, 16), group=8))),
        ("q_out", lambda: append_with(nk.Rope(ints(0), angles, angles, q=halves(1, 1, 16)))),
        ("q_out", lambda: append_with(nk.Rope(ints(0), angles, angles, q_out=halves(1, 1, 16)))),
    ]:
        with pytest.raises(nk.Error, match=text):
            call()


def gather_from(cache):
    nk.cache_gather(nans(1, 1, 1, 16), cache, nk.PageTable(ints([0]), ints(1)))


def append_with(rope):
    prepare("cache_append")[1](rope=rope)


CALLS = {name: lambda name=name, **options: prepare(name)[1](**options) for name in BUILDERS} | {
    "Cache": lambda **options: nk.Cache(nans(1), **options),
    "Quantized": lambda **options: nk.Quantized(ints(1), **options),
    "Rope": lambda **options: nk.Rope(ints(1), nans(1), nans(1), **options),
    "quantize_workspace": lambda **options: nk.quantize_workspace(CALLS["Quantized"](), **options),
    "weight_packed_size": lambda **options: nk.weight_packed_size(halves(1, 1), "cpu", **options),
}


def keywords(*annotations):
    return [
        (name, keyword)
        for name in CALLS
        if ":" not in name
        for keyword, parameter in inspect.signature(getattr(nk, name)).parameters.items()
        if parameter.kind is parameter.KEYWORD_ONLY and parameter.annotation in annotations
    ]


@pytest.mark.parametrize(("name", "keyword"), keywords(bool))
def test_a_flag_is_a_bool(name, keyword):
    for value in None, 0, 1, "false", np.array([True, False]):
        with pytest.raises(TypeError, match=f"{keyword} is of type .* True or False"):
            CALLS[name](**{keyword: value})


@pytest.mark.parametrize(("name", "keyword"), keywords(int, float, int | None, float | None))
def test_a_bool_is_no_number(name, keyword):
    for value in True, np.True_, torch.tensor(True):
        with pytest.raises(TypeError, match=f"{keyword} is of type"):
            CALLS[name](**{keyword: value})


def test_bools_of_other_libraries_are_flags():
    for value in np.False_, torch.tensor(False):
        with refused("needs causal attention", nk.Status.UNSUPPORTED):
            attend(causal=value, slopes=nans(1))


def test_scalars_of_other_libraries_are_numbers():
    nk.fill_integers(out := nans(1), np.int64(3), torch.tensor(3))
    assert out.item() == 3
    nk.fill_constant(out, np.float32(0.5))
    assert out.item() == 0.5
