"""nibkern.transformers under torch.compile and torch.export."""

import pytest
import torch
import transformers

import nibkern.transformers as nkt
from hf_support import EXPERTS, STRICT, assert_generate_alike, assert_same_logits, batch, pair

pytestmark = STRICT


# Each adds a stage to the one before, so the first that fails names it. The last is the default.
@pytest.mark.parametrize(
    ("device", "backend", "mode"),
    [
        ("cpu", "aot_eager", None),
        pytest.param("cuda:0", "aot_eager", None, marks=pytest.mark.gpu),
        pytest.param("cuda:0", "inductor", None, marks=pytest.mark.gpu),
        pytest.param("cuda:0", "inductor", "reduce-overhead", marks=pytest.mark.gpu),
    ],
)
def test_compiled_decoding(device, backend, mode):
    with torch.device(device):  # A user's program has no default device as it generates.
        (model, stock), inputs = pair("mixtral", num_hidden_layers=1, **EXPERTS), batch("left")
    config = transformers.CompileConfig(fullgraph=True, backend=backend, mode=mode)
    config._compile_all_devices = True
    options = {"cache_implementation": "static", "compile_config": config}
    torch.compiler.reset()
    assert_generate_alike(model, stock, inputs, **options)
    assert hasattr(model, "_compiled_call")


def whole(model):
    torch.compiler.reset()
    return torch.compile(model, fullgraph=True, backend="eager")


def test_an_export_takes_any_length_and_packed_sequences(device):
    model, stock = pair("llama", num_hidden_layers=1)

    def inputs(length, period):
        ids, positions = torch.randint(48, (2, length)), torch.arange(length).repeat(2, 1) % period
        return {"input_ids": ids, "position_ids": positions, "use_cache": False}

    tokens = {1: torch.export.Dim.DYNAMIC}
    shapes = {"input_ids": tokens, "position_ids": tokens, "use_cache": None}
    program = torch.export.export(model, (), inputs(10, 10), dynamic_shapes=shapes)
    assert "nibkern.attention" in str(program.graph)
    module = program.module()
    for each in inputs(10, 10), inputs(70, 45):
        assert_same_logits(module(**each).logits, stock(**each).logits)


def test_a_graph_takes_a_window_over_padding(device):
    model, stock = pair("mistral", num_hidden_layers=1, sliding_window=4)
    compiled = whole(model)
    for inputs in map(batch, ("both", "gaps")):
        got, real = compiled(**inputs, use_cache=False).logits, inputs["attention_mask"].bool()
        assert got.isfinite().all()
        assert_same_logits(got[real], stock(**inputs).logits[real])


def test_a_graph_falls_back_without_a_break():
    (model, stock), ids = (
        pair("llama", num_hidden_layers=1, head_dim=12),
        batch("none")["input_ids"],
    )
    with pytest.warns(nkt.FallbackWarning, match="heads have 12 elements"):
        assert_same_logits(whole(model)(ids, use_cache=False).logits, stock(ids).logits)
