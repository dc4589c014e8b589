"""The checkpoint reader, against the values that each format's own package gives."""

import copy
import gc
import pickle
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

import nibkern as nk
from nibkern.pytorch import copy_to
from support import refused, values_of

TESTS = Path(__file__).resolve().parents[1]
FOLDERS = sorted(path.parent for path in TESTS.glob("checkpoints/*/expected.safetensors"))


def values(loaded, shape):
    if isinstance(loaded, nk.Quantized):
        nk.dequantize(out := torch.empty(shape), loaded)
        return out.cpu()
    return values_of(nk.View(loaded)).cpu()


def assert_equal(got, want):
    torch.testing.assert_close(got, want.float().cpu(), rtol=1e-6, atol=0, equal_nan=True)


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_quantized_folders(device, folder):
    model, expected = nk.Model(folder), load_file(folder / "expected.safetensors")
    assert expected
    for name, want in expected.items():
        assert model[name].shape == want.shape
        assert_equal(values(copy_to(model.load(name), device), want.shape), want)


def test_gguf_blocks():
    model = nk.Model(TESTS / "golden/types.gguf")
    names = [name for name in model if f"{name}.values" in model]
    assert len(names) > 20 and model["Q4_K"][1:3] == ("Q4_K", None)
    for name in names:
        want = copy_to(model.load(f"{name}.values", 0, 2), "cpu")
        assert_equal(values(model.load(name, 0, 2), want.shape), want)


def test_plain_tensors(device, tmp_path):
    matrix = torch.randn(5, 3, device="cpu").bfloat16()
    stored = {"matrix": matrix, "scalar": matrix[0, 0].float(), "empty": matrix[:0].long()}
    save_file(stored, path := tmp_path / "model.safetensors", {"made by": "a test"})
    model = nk.Model(str(path))
    assert model.metadata == {"made by": "a test"} and list(model) == sorted(stored)
    assert model["matrix"] == nk.ModelEntry((5, 3), "BF16", "bf16", 30)
    for name, want in stored.items():
        got = copy_to(model.load(name), device)
        model.evict(name)
        assert got.dtype == want.dtype and torch.equal(got, want.to(device))
    assert torch.equal(copy_to(model.load("matrix", 2), "cpu"), matrix[2:])


@pytest.mark.parametrize("copied", [lambda model: model, copy.copy, copy.deepcopy])
def test_the_files_stay_mapped_while_a_copy_or_a_weight_is_alive(tmp_path, copied):
    def is_mapped():
        gc.collect()
        return str(tmp_path) in Path("/proc/self/maps").read_text()

    shutil.copytree(TESTS / "checkpoints/ct_fp8", folder := tmp_path / "model")
    name, want = next(iter(load_file(TESTS / "checkpoints/ct_fp8/expected.safetensors").items()))
    model = copied(nk.Model(folder))
    assert is_mapped()
    weight = copy.copy(model.load(name))
    del model
    assert is_mapped()
    assert_equal(values(weight, want.shape), want)
    del weight
    assert not is_mapped()


def test_refusals(tmp_path):
    with refused("missing", nk.Status.IO_FAILURE):
        nk.Model(tmp_path / "missing")
    (path := tmp_path / "model.safetensors").write_bytes(b"not a model")
    with refused("model.safetensors", nk.Status.TOO_LARGE):
        nk.Model(path)
    with refused("has a NUL"):
        nk.Model("a\0b")
    model = nk.Model(TESTS / "checkpoints/awq", as_stored=True)
    name = next(name for name in model if name.endswith("qweight"))
    with pytest.raises(KeyError, match="absent"):
        model.load("absent")
    with refused("nbk_model_load"):
        model.load(name, 0, model[name].shape[0] + 1)
    with pytest.raises(TypeError, match="Model cannot be pickled"):
        pickle.dumps(model)
    for copier in copy.copy, copy.deepcopy, pickle.dumps:
        with pytest.raises(TypeError, match="no tensor to copy"):
            copier(model.load(name))
    with refused("read-only"):
        nk.fill_constant(model.load(name), 0)
