"""Packed weights and stacks in modules, and attached to copies of their buffers."""

import copy
import gc
import pickle
import re
import weakref
from pathlib import Path

import pytest
import torch

import nibkern as nk
from decoder import Decoder, packed, stacked
from nibkern.pytorch import PackedStack, PackedWeight
from support import assert_close, halves, ints, refused


def values_in(weight, *shape):
    nk.weight_dequantize(out := torch.empty(shape, dtype=torch.half), weight)
    return out


def moved(model):
    model = copy.deepcopy(model)
    home = model.v.device
    return model.to("cpu")._apply(torch.clone).to(home, torch.half)


def loaded(model):
    other = Decoder(seed=4)
    other(halves(2, 32), ints(0, 1))
    other.load_state_dict(copy.deepcopy(model.state_dict()), assign=True)
    return other


@pytest.mark.parametrize(
    "clone", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model)), moved, loaded]
)
def test_a_copy_of_a_module_needs_nothing_of_the_original(device, clone):
    model, inputs = Decoder(seed=3).half(), (halves(3, 32), ints(0, 1, 2))
    want = model(*inputs)
    other = clone(model)
    for buffer in model.buffers():
        buffer.zero_()
    assert want.isfinite().all() and torch.equal(other(*inputs), want)


def test_a_module_follows_its_buffer_and_lets_the_old_one_go():
    first, second = halves(16, 16), halves(16, 16)
    weight = PackedWeight(packed(first))
    assert torch.equal(values_in(weight, 16, 16), first)
    weight.packed.data = packed(second).buffer
    assert torch.equal(values_in(weight, 16, 16), second)
    old = weakref.ref(weight.packed)
    weight._apply(torch.clone)
    gc.collect()
    assert old() is None and torch.equal(values_in(weight, 16, 16), second)


def test_layers_of_one_shape_share_a_graph(dynamo):
    @torch.compile(backend="eager", fullgraph=True)
    def run(weight):
        return values_in(weight, weight.rows, weight.columns)

    run(PackedWeight(packed(halves(8, 16))))
    with torch.compiler.set_stance("fail_on_recompile"):
        for matrix in halves(8, 8, 16):
            assert torch.equal(run(PackedWeight(packed(matrix))), matrix)


def test_a_batch_is_attached(device):
    weight = packed(matrices := halves(2, 16, 8))
    again = nk.Weight.attach(weight.buffer.clone(), weight.label)
    assert again.batch == 2 and torch.equal(values_in(again, 2, 16, 8), matrices)


def test_anything_else_is_refused(device):
    weight, stack = packed(halves(16, 16)), stacked(halves(2, 16, 16))
    for kind, operand, other in (nk.Weight, weight, stack), (nk.Stack, stack, weight):
        buffer, label = operand.buffer, operand.label
        for damaged in "", "3" + label, label[:-8], label.partition(":")[2], "16:" + label:
            with refused("label was changed"):
                kind.attach(buffer, damaged)
        with refused("label is that of a"):
            kind.attach(other.buffer, other.label)
        with refused("the label needs"):
            kind.attach(buffer[:100], label)
        with refused("aligned alike"):
            kind.attach(torch.cat([buffer[:1], buffer])[1:], label)
        with pytest.raises(TypeError, match="label is of type bytes"):
            kind.attach(buffer, label.encode())
    with refused("used in place"):
        PackedWeight(nk.Weight(halves(16, 16)))
    with pytest.raises(TypeError, match="must be a nibkern.Stack"):
        PackedStack(weight)


@pytest.mark.gpu
@pytest.mark.parametrize(("home", "away"), [("cpu", "cuda:0"), ("cuda:0", "cpu")])
def test_a_weight_works_only_on_its_own_back_end(home, away):
    with torch.device(home):
        weight = PackedWeight(packed(matrix := halves(16, 16)))
        with torch.device(away), refused("move it back", nk.Status.UNSUPPORTED):
            values_in(weight.to(away), 16, 16)
        assert torch.equal(values_in(weight.to(home), 16, 16), matrix)


def test_the_manuals_code_runs(device, dynamo):
    root = Path(__file__).resolve().parents[2]
    linear, reader = re.findall(
        r"```python\n(.*?)```", (root / "docs/pytorch.md").read_text(), re.S
    )
    code = (linear + reader).replace('"cuda:0"', repr(device))
    code = code.replace("fullgraph=True", "fullgraph=True, backend='aot_eager'")
    code = code.replace('"folder"', repr(str(root / "tests/checkpoints/awq")))
    exec(code, names := {})
    assert_close(names["y"], names["x"].double() @ names["matrix"].double().T, bits=7)
    assert [layer.weight.rows for layer in names["layers"].values()]
