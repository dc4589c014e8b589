"""Model folders in nibkern.transformers, against the logits recorded from stock transformers."""

import json
import os
import shutil
import subprocess

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

import nibkern as nk
import nibkern.transformers as nkt
from hf_support import FAMILIES, STRICT, assert_as_recorded, assert_same_logits, pair
from support import refused

pytestmark = STRICT
UNSUPPORTED = nk.Status.UNSUPPORTED
NAMES = sorted(path.name for path in FAMILIES.iterdir() if path.is_dir())
QUANTIZED = [
    (name, key.removesuffix(".tokens"))
    for name in NAMES
    for key in load_file(FAMILIES / f"{name}.safetensors")
    if key.startswith("quantize-") and key.endswith(".tokens")
]


def load(folder, dtype=torch.bfloat16):
    model, report = nkt.from_pretrained(
        folder, dtype=dtype, trust_remote_code=False, output_loading_info=True
    )
    # transformers expects DeepSeek's predictor only as layer 61.
    assert all(key.startswith("model.layers.2.") for key in report.pop("unexpected_keys"))
    assert not any(report.values())
    return model


def edit(folder, change):
    config = json.loads((folder / "config.json").read_text())
    tensors = {k: v.clone() for k, v in load_file(folder / "model.safetensors").items()}
    with torch.device("cpu"):
        change(config, tensors)
    (folder / "config.json").write_text(json.dumps(config))
    save_file(tensors, folder / "model.safetensors")
    return folder


@pytest.mark.parametrize("name", NAMES)
def test_families(device, name, caplog):
    assert_as_recorded(load(FAMILIES / name), name)
    assert ("no place for model.layers.2." in caplog.text) == (name == "deepseek_v3_fp8")


@pytest.mark.parametrize(("name", "run"), QUANTIZED)
def test_the_folders_of_nibkern_quantize(device, name, run, tmp_path):
    scheme = run.removeprefix("quantize-")
    command = [os.environ["NBK_TEST_TOOL"], "quantize", FAMILIES / name, tmp_path / "out"]
    subprocess.run([*command, "--scheme", scheme], check=True, capture_output=True)
    assert_as_recorded(model := load(tmp_path / "out"), name, run)
    with refused("not serializable", UNSUPPORTED):
        model.base_model.save_pretrained(tmp_path / "part")


def words(codes, order=range(8)):
    """Eight codes of the last axis in each."""
    shifts = 4 * torch.arange(8)
    return (codes.unflatten(-1, (-1, 8))[..., list(order)] << shifts).sum(-1).int()


def random_int4(method, config, tensors, values):
    """Replaces the projections, in groups of 16. GPTQ's are in act-order."""
    config["quantization_config"] = {"quant_method": method, "bits": 4, "group_size": 16}
    config["quantization_config"] |= {"desc_act": True, "sym": False} if method == "gptq" else {}
    for name in [name for name in tensors if name.endswith(("proj.weight", "head.weight"))]:
        (rows, columns), layer = tensors.pop(name).shape, name.removesuffix("weight")
        codes, zeros = (
            torch.randint(16, (columns, rows)),
            torch.randint(6, 10, (columns // 16, rows)),
        )
        scales = (0.03 + 0.02 * torch.rand(zeros.shape)).half()
        groups = (torch.randperm(columns) if method == "gptq" else torch.arange(columns)) // 16
        values[name] = ((codes - zeros[groups]) * scales[groups].float()).T.contiguous()
        if method == "gptq":
            parts = {"qweight": words(codes.T).T, "qzeros": words(zeros - 1), "g_idx": groups.int()}
        else:
            order = 0, 2, 4, 6, 1, 3, 5, 7
            parts = {"qweight": words(codes, order), "qzeros": words(zeros, order)}
        tensors |= {layer + key: x.contiguous() for key, x in (parts | {"scales": scales}).items()}


@pytest.mark.parametrize("method", ["gptq", "awq"])
def test_gptq_and_awq(device, method, tmp_path):
    _, stock = pair("llama", attention_bias=True)
    stock.save_pretrained(tmp_path)
    values = {}
    edit(tmp_path, lambda config, tensors: random_int4(method, config, tensors, values))
    assert not stock.load_state_dict(values, strict=False).unexpected_keys
    model, ids = load(tmp_path, torch.float16), torch.randint(48, (2, 9))
    assert_same_logits(model(ids).logits, stock(ids).logits)
    with pytest.warns(nkt.FallbackWarning, match="its weight is read"):
        assert torch.equal(model.lm_head.weight, stock.lm_head.weight.half())
    with refused("cannot run on meta; load the model with device_map", UNSUPPORTED):
        model.lm_head(torch.empty(32, device="meta"))


def test_a_quantized_embedding_is_dequantized(tmp_path):
    def change(_config, tensors):
        codes = (tensors[name].float() * 8).to(torch.float8_e4m3fn)
        tensors |= {name: codes, f"{name}_scale_inv": torch.full((3, 2), 0.125)}

    name = "model.embed_tokens.weight"
    folder = edit(shutil.copytree(FAMILIES / "qwen3_moe_fp8", tmp_path / "model"), change)
    with pytest.warns(nkt.FallbackWarning, match=f"{name} to .* dequantized"):
        model = load(folder, torch.float16)
    assert torch.equal(
        model.get_parameter(name), load_file(folder / "model.safetensors")[name].half() / 8
    )
    assert {parameter.dtype for parameter in model.parameters()} == {torch.float16}


def drop_an_expert(_config, tensors):
    for name in [name for name in tensors if ".experts.1.up_proj" in name]:
        del tensors[name]


@pytest.mark.parametrize(
    ("change", "text"),
    [
        (lambda config, _: config.update(moe_intermediate_size=64), "and the model needs [32, 64]"),
        (lambda config, _: config.update(vocab_size=50), "and the model needs [50, "),
        (lambda config, _: config.update(hidden_act="mish"), "activation that nibkern lacks"),
        (lambda config, _: config["quantization_config"].update(quant_method="hqq"), "hqq"),
        (drop_an_expert, "needs 12 matrices, and 11 are stored"),
    ],
)
def test_folders_that_are_refused(change, text, tmp_path):
    folder = edit(shutil.copytree(FAMILIES / "deepseek_v3_fp8", tmp_path / "model"), change)
    with refused(text, UNSUPPORTED):
        load(folder)


def test_options_reach_the_config_and_the_class():
    folder = FAMILIES / "qwen3_moe_fp8"
    model = nkt.from_pretrained(folder, transformers.AutoModel, use_cache=False, attention=False)
    assert type(model).__name__ == "Qwen3MoeModel" and not model.config.use_cache
    assert model.config._attn_implementation == "sdpa"
    ids = torch.arange(5)[None]
    want = nkt.from_pretrained(folder, attention=False).model(ids).last_hidden_state
    assert torch.equal(model(ids).last_hidden_state, want)
