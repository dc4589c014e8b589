"""The recurrent ops against whole layers of transformers, and on pools laid out as in vLLM."""

import pytest
import torch
from transformers import KimiLinearConfig, Lfm2Config, Qwen3_5TextConfig
from transformers.models.kimi_linear.modeling_kimi_linear import KimiLinearDeltaAttention
from transformers.models.lfm2.modeling_lfm2 import Lfm2ShortConv
from transformers.models.qwen3_5.modeling_qwen3_5 import Qwen3_5GatedDeltaNet

import nibkern as nk
from support import assert_close, ints, nans, refused

HIDDEN, TOKENS = 48, 80
# A chunk, a token at a time, and the rest.
CUTS = [(0, 70), (70, 71), (71, 72), (72, TOKENS)]


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


def randomized(layer):
    for parameter in layer.parameters():
        parameter.normal_(std=0.3)
    return layer


def batch_from(first):
    return nk.StateBatch(ints(1 if first else -1), ints(1))


def run_delta(layer, qkv, a, b, z, k_heads, **options):
    """Runs a request in pieces, from pools of NaN."""
    heads, size = z.shape[1:]
    keys = (qkv.shape[1] - heads * size) // 2
    q, k = (qkv[:, i * keys : (i + 1) * keys].unflatten(1, (k_heads, -1)) for i in range(2))
    v = qkv[:, 2 * keys :].unflatten(1, (heads, size))
    conv = nk.Conv(layer.conv1d.weight[:, 0].detach(), nans(2, qkv.shape[1], 3), activation="silu")
    out, states = nans(*z.shape), nans(2, heads, size, q.shape[2])
    options = {name: x.detach() if torch.is_tensor(x) else x for name, x in options.items()}
    for first, end in CUTS:
        pieces = (x[first:end] for x in (q, k, v, a, b))
        batch = batch_from(first)
        nk.delta_rule(out[first:end], states, *pieces, batch, conv=conv, z=z[first:end], **options)
    return out.flatten(1)


def test_qwen3_5(device):
    sizes = {"linear_num_key_heads": 2, "linear_num_value_heads": 6}
    sizes |= {"linear_key_head_dim": 24, "linear_value_head_dim": 40}
    config = Qwen3_5TextConfig(hidden_size=HIDDEN, **sizes)
    layer, x = randomized(Qwen3_5GatedDeltaNet(config, 0)), torch.randn(TOKENS, HIDDEN)
    out = run_delta(
        layer,
        *(project(x) for project in (layer.in_proj_qkv, layer.in_proj_a, layer.in_proj_b)),
        layer.in_proj_z(x).view(TOKENS, 6, 40),
        k_heads=2,
        a_log=layer.A_log,
        dt_bias=layer.dt_bias,
        norm=layer.norm.weight,
        activation="silu",
        epsilon=config.rms_norm_eps,
    )
    assert_close(layer.out_proj(out), layer(x[None])[0], bits=14)


def test_kimi_linear(device):
    config = KimiLinearConfig(hidden_size=HIDDEN, linear_num_heads=3, linear_head_dim=32)
    layer, x = randomized(KimiLinearDeltaAttention(config, 0)), torch.randn(TOKENS, HIDDEN)
    forget = layer.forget_gate
    out = run_delta(
        layer,
        torch.cat([layer.q_proj(x), layer.k_proj(x), layer.v_proj(x)], dim=1),
        forget.f_b_proj(forget.f_a_proj(x)).view(TOKENS, 3, 32),
        layer.b_proj(x),
        layer.g_b_proj(layer.g_a_proj(x)).view(TOKENS, 3, 32),
        k_heads=3,
        a_log=forget.A_log.flatten(),
        dt_bias=forget.dt_bias.view(3, 32),
        norm=layer.o_norm.weight,
        activation="sigmoid",
        epsilon=config.rms_norm_eps,
    )
    assert_close(layer.o_proj(out), layer(x[None])[0], bits=14)


def test_lfm2(device):
    config = Lfm2Config(hidden_size=HIDDEN, conv_bias=True)
    layer, x = randomized(Lfm2ShortConv(config, 0)), torch.randn(TOKENS, HIDDEN)
    before, after, values = layer.in_proj(x).chunk(3, dim=1)
    weight, bias = layer.conv.weight[:, 0].detach(), layer.conv.bias.detach()
    conv, out = nk.Conv(weight, nans(2, HIDDEN, 2), bias=bias), nans(TOKENS, HIDDEN)
    for first, end in CUTS:
        nk.causal_conv(out[first:end], (before * values)[first:end], conv, batch_from(first))
    assert_close(layer.out_proj(after * out), layer(x[None])[0], bits=16)


def test_speculation_in_pages_that_hold_both_states(device):
    """As in vLLM, whose convolution has a row more for each draft token, and channels last."""
    heads, size, drafts = 2, 16, 3
    channels, rows = 3 * heads * size, 3 + drafts
    pages = torch.zeros(6, 4096, dtype=torch.uint8)
    used = 2 * rows * channels
    history = pages[:, :used].view(torch.bfloat16).view(6, rows, channels)
    states = pages[:, used : used + 4 * heads * size * size].view(torch.float32)
    states = states.view(6, heads, size, size)
    conv = nk.Conv(torch.randn(channels, 4), history[:, :3].transpose(1, 2), activation="silu")

    def run(x, batch):
        out = nans(len(x), heads, size)
        a, b = -x[:, 0, :, 0].abs(), x[:, 1, :, 0]
        nk.delta_rule(out, states, *x.unbind(1), a, b, batch, conv=conv)
        return out

    x, rejected = torch.randn(6, 3, heads, size).bfloat16(), torch.randn(2, 3, heads, size)
    want = run(x, nk.StateBatch(ints(-1), ints(5)))
    slots, nowhere = ints(1, 2, 3, 4), ints(-1)
    guess = torch.cat([x[:2], rejected.bfloat16()])
    first = run(guess, nk.StateBatch(nowhere, nowhere, kept_slots=slots))
    second = run(x[2:], nk.StateBatch(slots[1:2], nowhere, kept_slots=slots))
    assert torch.equal(torch.cat([first[:2], second]), want)
    assert torch.equal(pages[4], pages[5])
    assert torch.equal(history[4, :3], x[3:].flatten(1))


def test_options_that_would_be_ignored():
    x, gates = torch.ones(1, 1, 8), torch.ones(1, 1)
    arguments = nans(1, 1, 8), nans(1, 1, 8, 8), x, x, x, gates, gates
    batch = nk.StateBatch(ints(-1), ints(0))
    with refused("scale is 0"):
        nk.delta_rule(*arguments, batch, scale=0)
    with pytest.raises(TypeError, match="epsilon needs norm"):
        nk.delta_rule(*arguments, batch, epsilon=0)
    with refused("final_slots[0] is 1, and there are 1 slots"):
        nk.delta_rule(*arguments, nk.StateBatch(ints(-1), ints(1)))
