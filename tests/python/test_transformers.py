"""nibkern.transformers against stock transformers: masks, generation and what it cannot take."""

import copy
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import transformers

import nibkern as nk
import nibkern.transformers as nkt
from hf_support import (
    EXPERTS,
    SIZES,
    STRICT,
    assert_generate_alike,
    assert_same_logits,
    batch,
    error,
    pair,
)
from support import refused

pytestmark = STRICT
UNSUPPORTED = nk.Status.UNSUPPORTED

MODELS = {
    "llama": {"attention_bias": True},
    "gemma2": {"sliding_window": 4, "attn_logit_softcapping": 0.5, "query_pre_attn_scalar": 8},
    "gpt_oss": {"sliding_window": 4} | EXPERTS,
}


def assert_agree(model, stock, **inputs):
    mask = inputs.get("attention_mask")
    real = ... if mask is None or mask.ndim != 2 else mask.bool()
    got = model(**inputs)[0]
    assert got.isfinite().all()
    assert_same_logits(got[real], stock(**inputs)[0][real])


@pytest.mark.parametrize("kind", MODELS)
def test_padding(device, kind):
    model, stock = pair(kind, **MODELS[kind])
    for padding in "none", "left", "right", "both":
        assert_agree(model, stock, **batch(padding))
    if kind == "llama":
        assert_agree(model, stock, **batch("gaps"))
    else:
        with pytest.warns(nkt.FallbackWarning, match="window counts padding"):
            assert_agree(model, stock, **batch("gaps"))


@pytest.mark.parametrize("option", ["scaling", "softcap", "s_aux"])
def test_the_bound_notices_a_lost_option(option, monkeypatch):
    kind = "gpt_oss" if option == "s_aux" else "gemma2"
    (model, stock), inputs = pair(kind, **MODELS[kind]), batch("none")
    functions = transformers.AttentionInterface._global_mapping
    ours = functions["nibkern"]
    monkeypatch.setitem(functions, "nibkern", lambda *a, **k: ours(*a, **k | {option: None}))
    assert error(model(**inputs).logits, stock(**inputs).logits) > 0.04


@pytest.mark.parametrize("cache", ["dynamic", "static"])
@pytest.mark.parametrize("kind", MODELS)
def test_greedy_search(device, kind, cache):
    models = pair(kind, **MODELS[kind])
    for inputs in map(batch, ("none", "left", "right")):
        assert_generate_alike(*models, inputs, cache_implementation=cache, disable_compile=True)


@pytest.mark.parametrize("cache", ["dynamic", "static"])
@pytest.mark.parametrize("search", [{"do_sample": True}, {"num_beams": 3, "length_penalty": 0.0}])
def test_sampling_and_beams(device, search, cache):
    (model, stock), inputs = pair("gemma2", **MODELS["gemma2"]), batch("left")
    options = {"output_logits": True, "return_dict_in_generate": True, "disable_compile": True}
    out = model.generate(
        **inputs, **search, **options, max_new_tokens=5, cache_implementation=cache
    )
    mask = torch.nn.functional.pad(inputs["attention_mask"], (0, 5), value=1)
    positions = (mask.cumsum(1) - 1).clamp(min=0)
    want = stock(out.sequences, attention_mask=mask, position_ids=positions).logits[:, -6:-1]
    got = torch.stack(out.logits, 1)
    if "num_beams" in search:
        got = got[out.beam_indices.long(), torch.arange(5)]
    assert_same_logits(got, want)


@pytest.mark.parametrize("cache", [transformers.DynamicCache, transformers.StaticCache])
def test_a_prompt_in_chunks(device, cache):
    (model, stock), inputs = pair("gpt_oss", **MODELS["gpt_oss"]), batch("left")
    ids, mask = inputs.values()
    size = {"max_cache_len": 12} if cache is transformers.StaticCache else {}
    past = cache(config=model.config, **size)
    chunks = [
        model(ids[:, start:end], attention_mask=mask[:, :end], past_key_values=past).logits
        for start, end in ((0, 3), (3, 6), (6, 7), (7, 10))
    ]
    assert_same_logits(torch.cat(chunks, 1)[mask.bool()], stock(**inputs).logits[mask.bool()])


def test_attention_has_the_same_bits_alone_and_padded(device):
    model, _ = pair("llama")
    q, k, v = (torch.randn(3, heads, 10, 16).half() for heads in (4, 2, 2))
    attend = transformers.AttentionInterface()["nibkern"]
    padding = batch("gaps")["attention_mask"]
    mask = transformers.masking_utils.create_causal_mask(model.config, q[:, 0], padding, None)
    together = attend(model, q, k, v, mask)[0]
    for row, real in enumerate(padding.bool()):
        alone = attend(model, *(x[row, :, real][None] for x in (q, k, v)), None)[0]
        assert torch.equal(together[row, real], alone[0])


@pytest.mark.parametrize(
    ("kind", "settings"), [("bert", {}), ("modernbert", {"local_attention": 4, "head_dim": 8})]
)
def test_encoders(device, kind, settings):
    model, stock = pair(kind, transformers.AutoModel, **settings)
    for padding in "none", "left", "right":
        assert_agree(model, stock, **batch(padding))


@pytest.mark.parametrize("kind", MODELS)
def test_masks_that_are_left_to_transformers(device, kind):
    (model, stock), ids = pair(kind, **MODELS[kind]), batch("none")["input_ids"]
    positions = torch.arange(10)[None] % 6
    if kind != "gpt_oss":  # It does not give its positions to the mask.
        with pytest.warns(nkt.FallbackWarning, match="packed sequences"):
            assert_agree(model, stock, input_ids=ids, position_ids=positions, use_cache=False)
    with pytest.warns(nkt.FallbackWarning, match="ready-made tensor"):
        bias = torch.randn(3, 1, 10, 10).half()
        assert_agree(model, stock, input_ids=ids, attention_mask=bias)


def test_chunked_attention_is_left_to_transformers_until_decoding(device):
    sizes = {"attention_chunk_size": 4, "intermediate_size_mlp": 32, "moe_layers": []}
    with pytest.warns(nkt.FallbackWarning, match="chunks") as caught:
        assert_generate_alike(*pair("llama4_text", **sizes), batch("left"))
    assert [each.category for each in caught].count(nkt.FallbackWarning) == 2  # One for each layer.


def test_an_image(device):
    vision = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
    vision |= {"num_attention_heads": 2, "image_size": 4, "patch_size": 2, "vision_use_head": False}
    model, stock = pair(
        "gemma3",
        text_config=SIZES | {"sliding_window": 8, "query_pre_attn_scalar": 16},
        vision_config=vision,
        mm_tokens_per_image=4,
        image_token_index=0,
    )
    for each in model, stock:
        each.model.multi_modal_projector.mm_input_projection_weight.copy_(torch.eye(16, 32))
    inputs = batch("none")
    types = torch.zeros_like(inputs["input_ids"])
    assert_agree(model, stock, **inputs, token_type_ids=types)
    inputs["input_ids"][:, 2:6], types[:, 2:6] = 0, 1
    with pytest.warns(nkt.FallbackWarning, match="Gemma3Attention .* spans"):
        pixels = torch.randn(3, 3, 4, 4)
        assert_agree(model, stock, **inputs, token_type_ids=types, pixel_values=pixels)


def test_options_that_are_left_to_transformers():
    (model, stock), inputs = pair("llama", attention_dropout=0.5), batch("left")
    with pytest.warns(nkt.FallbackWarning, match="option output_attentions"):
        weights = model(**inputs, output_attentions=True).attentions[0]
    assert_same_logits(weights[1], stock(**inputs, output_attentions=True).attentions[0][1])
    with pytest.warns(nkt.FallbackWarning, match="option novel"):
        assert_agree(model, stock, **inputs, novel=1)
    with refused("option indices", UNSUPPORTED):
        model(**inputs, indices=torch.zeros(1))
    with pytest.warns(nkt.FallbackWarning, match="option dropout"):
        model.train()(**inputs)
    with pytest.warns(nkt.FallbackWarning, match="heads have 12 elements"):
        assert_agree(*pair("llama", head_dim=12), **inputs)


def test_experts_that_are_left_to_transformers():
    with pytest.warns(nkt.FallbackWarning, match="experts and 1 more .* lacks its activation"):
        model, stock = pair("mixtral", hidden_act="mish", **EXPERTS)
    assert_agree(model, stock, **batch("left"))

    model = copy.deepcopy(stock).half()
    for each in model, stock:
        each.model.layers[0].mlp.experts.act_fn = torch.nn.GELU()
    with pytest.warns(nkt.FallbackWarning, match="layers.1.mlp.experts to"):
        nkt.apply(model)
    assert model.model.layers[0].mlp.experts.form.activation == "gelu"
    assert_agree(model, stock, **batch("left"))


def test_refusals():
    (model, stock), inputs = pair("mixtral", **EXPERTS), batch("none")
    with refused("the model is torch.float32", UNSUPPORTED):
        nkt.apply(stock)
    with refused("no gradients", UNSUPPORTED):
        model.requires_grad_()(**inputs).logits.sum().backward()
    stock.half().set_experts_implementation("nibkern")
    with refused("experts are not packed", UNSUPPORTED):
        stock(**inputs)


def test_a_model_that_reads_its_mask_is_told_what_to_do():
    model, _ = pair("llama")
    mask = transformers.masking_utils.create_causal_mask(
        model.config, torch.ones(1, 2, 1), None, None
    )
    attend, (q, k) = transformers.AttentionInterface()["nibkern"], torch.ones(2, 1, 2, 3, 16).half()
    for use in (
        lambda: torch.zeros(1) + mask,
        lambda: 1 - mask,
        lambda: ~mask,
        lambda: torch.cat([mask, mask], -1),  # T5Gemma2.
        lambda: attend(model, q[:, :, :2], k, k, mask),  # DeepSeek-V4 adds keys.
    ):
        with refused("attention=False", UNSUPPORTED):
            use()


def moe_model(config=None):
    config = config or transformers.MixtralConfig(**SIZES | EXPERTS)
    return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float16).eval()


def test_no_model_around_packed_experts_is_saved(tmp_path):
    (model := moe_model()).save_pretrained(tmp_path)
    weights = (tmp_path / "model.safetensors").read_bytes()
    nkt.apply(model.model)
    whole, quantized = nkt.apply(moe_model()), moe_model()
    quantized.hf_quantizer = (
        transformers.quantizers.quantizer_finegrained_fp8.FineGrainedFP8HfQuantizer(
            transformers.FineGrainedFP8Config()
        )
    )
    for each in model, whole, whole.model, nkt.apply(quantized):
        for state in None, each.state_dict():
            with refused("not serializable", UNSUPPORTED):
                each.save_pretrained(tmp_path, state_dict=state)
    assert (tmp_path / "model.safetensors").read_bytes() == weights
    whole.load_state_dict(model.state_dict())
    inputs = batch("left")
    assert torch.equal(whole.model(**inputs)[0], model.model(**inputs)[0])


def test_models_of_the_same_config_do_not_change():
    model, inputs = moe_model(), batch("none")
    other = moe_model(model.config)
    before = other(**inputs).logits
    nkt.apply(model)
    assert other.config._attn_implementation == "sdpa"
    assert torch.equal(other(**inputs).logits, before)
    assert model.config is model.model.layers[0].self_attn.config
    assert model.config._attn_implementation == "nibkern"
    later = moe_model(model.config)
    later.load_state_dict(other.state_dict())
    assert_same_logits(later(**inputs).logits, before.float())


def test_a_config_that_asks_for_attentions_gets_them():
    with pytest.warns(nkt.FallbackWarning, match="config has output_attentions"):
        model, stock = pair("llama", output_attentions=True)
    inputs = batch("none")
    assert_same_logits(*(torch.stack(each(**inputs).attentions) for each in (model, stock)))


def test_a_dense_model_is_still_copied_moved_and_saved(device, tmp_path):
    (model, stock), inputs = pair("llama", tie_word_embeddings=True), batch("left")
    assert_agree(nkt.apply(copy.deepcopy(model).cpu()).to(device), stock, **inputs)
    model.save_pretrained(tmp_path)
    again = transformers.AutoModelForCausalLM.from_pretrained(tmp_path, dtype=torch.float32)
    assert again.config._attn_implementation == "sdpa"
    assert_agree(model, again.to(device), **inputs)


@pytest.mark.parametrize("off", [None, "attention", "linear", "experts"])
def test_which_ops_run(off, monkeypatch):
    config = transformers.MixtralConfig(**SIZES | EXPERTS)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    nkt.apply(model, **{off: False} if off else {})
    calls, run = [], nk._call.Call.run

    def counted(call, function, *arguments, **options):
        calls.append(function.__name__)
        run(call, function, *arguments, **options)

    monkeypatch.setattr(nk._call.Call, "run", counted)
    model(**batch("left"))
    ops = {
        "attention": ("nbk_attention", 2),
        "linear": ("nbk_matmul", 9),
        "experts": ("nbk_moe", 2),
    }
    for part, (op, count) in ops.items():
        assert calls.count(op) == (0 if part == off else count)


def test_importing_nibkern_leaves_transformers_alone():
    code = "import sys, nibkern; assert not {'torch', 'transformers'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_manuals_code_runs(device, tmp_path):
    pair("llama")[0].save_pretrained(tmp_path)
    page = (Path(__file__).resolve().parents[2] / "docs/transformers.md").read_text()
    scope = {"inputs": batch("left")}
    for block in re.findall(r"```python\n(.*?)```", page, re.S):
        block = re.sub(r'"[\w/.-]*SmolLM2[\w-]*"', repr(str(tmp_path)), block)
        # A device_map needs accelerate, which a CPU can do without.
        exec(block.replace('"cuda"', "None" if device == "cpu" else repr(device)), scope)
        assert scope["model"].config._attn_implementation == "nibkern"
    assert scope["tokens"].shape == (3, 30)
