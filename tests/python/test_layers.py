"""The norms, the embedding and RoPE, against the modules of transformers that they stand for."""

import importlib

import pytest
import torch
import torch.nn.functional as F

import nibkern as nk
from support import assert_close, halves, ints, nans, refused


def modeling(family):
    pytest.importorskip("transformers")
    return importlib.import_module(f"transformers.models.{family}.modeling_{family}")


def randomised(norm):
    torch.nn.init.normal_(norm.requires_grad_(False).weight)
    return norm


def appended(k, v, **options):
    """What an f16 cache holds of k and v."""
    pages = [None if x is None else nans(1, *x.shape, dtype=torch.half) for x in (k, v)]
    caches = [None if x is None else nk.Cache(x) for x in pages]
    nk.cache_append(*caches, k, v, torch.arange(len(k)), **options)
    return [x[0] for x in pages if x is not None]


def test_gemma_3_norm_of_the_heads_in_a_fused_tensor(device):
    norm = randomised(modeling("gemma3").Gemma3RMSNorm(16, 0.25))
    q = torch.randn(3, 6, 16)[:, :4]
    nk.rms_norm(out := nans(3, 4, 16), q, norm.weight, 0.25, weight_plus_one=True)
    assert_close(out, norm(q), bits=16)


def test_gemma_4_end_of_a_layer(device):
    norm = randomised(modeling("gemma4").Gemma4RMSNorm(40, 0.25))
    x, hidden = torch.randn(2, 3, 40)
    want = (hidden + norm(x)) * 0.75
    nk.rms_norm(hidden, x, norm.weight, 0.25, residual=hidden, before_residual=True, scale=0.75)
    assert_close(hidden, want, bits=16)
    with refused("scale is 0"):
        nk.rms_norm(hidden, x, None, 0.25, scale=0)


def test_layer_norm(device):
    x, (weight, bias) = torch.randn(3, 40) + 5, torch.randn(2, 40)
    nk.rms_norm(out := nans(3, 40), x, weight, 0.25, subtract_mean=True, bias=bias)
    assert_close(out, F.layer_norm(x, [40], weight, bias, 0.25), bits=16)


def test_gemma_embedding(device):
    module = modeling("gemma3").Gemma3TextScaledWordEmbedding(9, 1152, 0, 1152**0.5)
    module = module.bfloat16().requires_grad_(False)
    out, ids = nans(2, 1152, dtype=torch.bfloat16), ints(7, 2)
    nk.embed(out, nk.Weight(module.weight), ids, scale=float(module.embed_scale))
    assert out.equal(module(ids))


@pytest.mark.parametrize("group", [0, 128])
def test_fp8_outputs_are_those_of_quantize_and_suit_the_matmul(device, group):
    def fp8(rows):
        codes = nans(rows, 256, dtype=torch.float8_e4m3fn)
        return nk.Quantized(codes, nans(rows, 2 if group else 1), group=(1, group))

    def product(x):
        nk.matmul(out := nans(3, 16), x, nk.Weight(matrix))
        return out

    nk.quantize(matrix := fp8(16), halves(16, 256))
    x, up = halves(2, 3, 256)
    for op, arguments in (nk.rms_norm, (x, up[0], 1e-6)), (nk.gate, (x, up, "silu")):
        op(plain := torch.empty_like(x), *arguments)
        nk.quantize(apart := fp8(3), plain)
        op(fused := fp8(3), *arguments)
        assert product(fused).equal(product(apart))


def test_append_with_the_norms_of_qwen_3_5_and_gemma_4(device):
    k_norm = randomised(modeling("qwen3_5").Qwen3_5RMSNorm(32, 0.25)).half()
    v_norm = modeling("gemma4").Gemma4RMSNorm(32, 0.25, with_scale=False)
    k, v = halves(2, 5, 2, 32)
    got = appended(k, v, k_norm=k_norm.weight, weight_plus_one=True, v_norm=True, epsilon=0.25)
    assert_close(got[0], k_norm(k), bits=9)
    assert_close(got[1], v_norm(v), bits=9)


def test_append_with_the_latent_norm_of_deepseek(device):
    norm = randomised(modeling("deepseek_v3").DeepseekV3RMSNorm(512, 0.25))
    k = halves(5, 1, 576)
    unturned = nk.Rope(ints(0).expand(5), torch.ones(1, 32), torch.zeros(1, 32), offset=512)
    (got,) = appended(k, None, rope=unturned, k_norm=norm.weight, epsilon=0.25)
    assert_close(got, torch.cat([norm(k[..., :512].float()), k[..., 512:]], -1), bits=9)


@pytest.mark.parametrize(
    ("family", "config", "rotary", "sections"),
    [
        ("qwen2_vl", "Qwen2VLTextConfig", "Qwen2VLRotaryEmbedding", [16, 24, 24]),
        ("qwen3_5", "Qwen3_5TextConfig", "Qwen3_5TextRotaryEmbedding", [6, 5, 5]),
    ],
)
def test_multimodal_positions(device, family, config, rotary, sections):
    module = modeling(family)
    rope = {"rope_type": "default", "rope_theta": 2.0, "mrope_section": sections}
    settings = getattr(module, config)(
        hidden_size=256, num_attention_heads=2, head_dim=128, rope_parameters=rope
    )
    embedding = getattr(module, rotary)(settings)
    (q, k), positions = halves(2, 5, 2, 128), torch.randint(50, (3, 5))
    cos, sin = embedding(q.float(), positions[:, None])
    want = module.apply_rotary_pos_emb(q[None].float(), k[None].float(), cos, sin, unsqueeze_dim=2)

    angles = torch.arange(50)[:, None] * embedding.inv_freq
    options = {"sections": sections, "interleaved_sections": family == "qwen3_5"}
    q_out = torch.empty_like(q)
    rotation = nk.Rope(positions, angles.cos(), angles.sin(), q=q, q_out=q_out, **options)
    nk.rope_apply(rotation)
    assert_close(q_out, want[0][0], bits=9)
    assert_close(appended(k, None, rope=rotation)[0], want[1][0], bits=9)


def test_ordered_sum_adds_in_order_and_rounds_once():
    terms, residual = torch.randn(4, 3, 40), torch.randn(3, 40).bfloat16()
    wanted = terms[0] + terms[1] + terms[2] + terms[3]
    nk.ordered_sum(out := nans(3, 40, dtype=torch.float), terms)
    assert torch.equal(out, wanted)
    wanted = (wanted + residual).bfloat16()
    nk.ordered_sum(residual, terms, residual=residual)
    assert torch.equal(residual, wanted)
