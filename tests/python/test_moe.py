"""Stacks and the mixture of experts, against PyTorch, NumPy and transformers."""

import numpy as np
import pytest
import torch
from transformers import GptOssConfig
from transformers.models.gpt_oss.modeling_gpt_oss import GptOssExperts

import nibkern as nk
from support import assert_close, gated, halves, ints, nans, nibbles, refused

T, E, K, W, N = 9, 5, 64, 32, 24
# h is rounded to f16, whose steps are 2^-11 of a value.
BITS = 9


def stack_of(
    experts: torch.Tensor | nk.Quantized, part: nk.StackPart = "whole", count: int = E
) -> nk.Stack:
    size = nk.stack_size(count, experts, torch.empty(0).device, part=part)
    stack = nk.Stack(torch.empty(size, dtype=torch.uint8), count, experts, part=part)
    nk.stack_pack(stack, 0, experts, part=part)
    return stack


def routing(choices: int = 2) -> tuple[torch.Tensor, torch.Tensor]:
    weights, ids = torch.randn(T, E).softmax(1).topk(choices)
    return ids, weights


def each_expert(x: torch.Tensor, matrices: torch.Tensor) -> torch.Tensor:
    """[T, E, rows], from x of [T, K] or [T, E, K]."""
    x = x if x.dim() == 3 else x[:, None].expand(-1, len(matrices), -1)
    return torch.einsum("tek,enk->ten", x.double(), matrices.double())


def mixed(y: torch.Tensor, ids: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    return (y[torch.arange(len(y))[:, None], ids] * weights[..., None]).sum(1)


class Layer:
    def __init__(self) -> None:
        self.x = halves(T, K)
        self.gate, self.up, self.down = (
            halves(E, W, K) / 8,
            halves(E, W, K) / 8,
            halves(E, N, W) / 6,
        )

    def stacks(self, first: int = 0, end: int = E) -> tuple[nk.Stack, nk.Stack]:
        joined = torch.cat([self.gate, self.up], 1)[first:end]
        return stack_of(joined, "joined", end - first), stack_of(
            self.down[first:end], count=end - first
        )

    def y(self) -> torch.Tensor:
        h = gated("silu", each_expert(self.x, self.gate), each_expert(self.x, self.up))
        return each_expert(h, self.down)


def test_every_way_to_pack_gives_the_same_bits(device: str) -> None:
    layer, (ids, weights) = Layer(), routing()
    joined, down = layer.stacks()
    assert (joined.experts, joined.rows, joined.columns) == (E, W, K)
    nk.moe(first := nans(T, N), layer.x, ids, weights, joined, down, activation="silu")
    assert_close(first, mixed(layer.y(), ids, weights), BITS)

    interleaved = stack_of(torch.stack([layer.gate, layer.up], 2).flatten(1, 2), "interleaved")
    apart = stack_of(layer.gate, "gate")
    for expert in range(E):
        nk.stack_pack(apart, expert, layer.up[expert], part="up")
    for up in interleaved, apart:
        nk.moe(out := nans(T, N), layer.x, ids, weights, up, down, activation="silu")
        assert out.equal(first)


def test_every_option(device: str) -> None:
    layer, (ids, weights) = Layer(), routing()
    ids = ids % (E - 1)
    norm, residual, shared_gate = halves(K), torch.randn(T, N), torch.randn(T)
    biases = {"gate_bias": halves(E, W), "up_bias": halves(E, W), "down_bias": halves(E, N)}
    nk.rms_norm(x := torch.empty_like(layer.x), layer.x, norm, 0.5)
    gate = each_expert(x, layer.gate) + biases["gate_bias"]
    h = gated("gelu", gate, each_expert(x, layer.up) + biases["up_bias"], 1.5)
    y = each_expert(h, layer.down) + biases["down_bias"]
    want = mixed(y, ids, weights) + shared_gate.sigmoid()[:, None] * y[:, -1] + residual

    stacks = layer.stacks()
    options = biases | {"norm": norm, "epsilon": 0.5, "activation": "gelu", "limit": 1.5}
    options |= {"shared_experts": 1, "shared_gate": shared_gate}
    exact = torch.empty(nk.moe_workspace(T, 2, *stacks, shared_experts=1), dtype=torch.uint8)
    for workspace in None, exact:
        out = residual.clone()
        nk.moe(out, layer.x, ids, weights, *stacks, residual=out, workspace=workspace, **options)
        assert_close(out, want, BITS)
    with refused("and this call needs"):
        nk.moe(out, layer.x, ids, weights, *stacks, workspace=exact[1:], **options)


@pytest.mark.parametrize("tokens", [1, T])
@pytest.mark.parametrize("groups", [{}, {"groups": 4, "kept_groups": 2, "group_best_two": True}])
def test_routed_moe_is_route_and_then_moe(device: str, tokens: int, groups: dict[str, int]) -> None:
    layer, logits = Layer(), torch.randn(tokens, 8)
    x, stacks = layer.x[:tokens], layer.stacks()
    router = groups | {"score": "sigmoid", "renormalize": True, "scale": 2.5}
    router |= {"selection_bias": torch.randn(8), "expert_scales": torch.rand(8)}
    experts = {"gate_bias": halves(E, W), "up_bias": halves(E, W), "down_bias": halves(E, N)}
    experts |= {"norm": halves(K), "epsilon": 0.5, "residual": torch.randn(tokens, N)}
    experts |= {"activation": "gelu", "limit": 1.5, "first_expert": 2, "all_experts": 8}
    experts |= {"shared_experts": 1, "shared_gate": torch.randn(tokens)}
    apart, fused = (
        [nans(tokens, N), ints(*[[-1] * 3] * tokens), nans(tokens, 3)] for _ in range(2)
    )
    nk.route(*apart[1:], logits, **router)
    nk.moe(apart[0], x, *apart[1:], *stacks, **experts)
    nk.routed_moe(*fused, logits, x, *stacks, **router, **experts)
    assert all(map(torch.equal, fused, apart))


def test_a_shared_expert_of_its_own(device: str) -> None:
    layer = Layer()
    out = torch.ones(T, N)
    nk.moe(
        out,
        layer.x,
        None,
        None,
        *layer.stacks(2, 3),
        activation="silu",
        shared_experts=1,
        residual=out,
    )
    assert_close(out, layer.y()[:, 2] + 1, BITS)


def test_ranks_add_up(device: str) -> None:
    layer, (ids, weights) = Layer(), routing(3)
    parts = nans(2, T, N)
    for out, first, end in (parts[0], 0, 2), (parts[1], 2, E):
        options = {"activation": "silu", "first_expert": first, "all_experts": E}
        nk.moe(out, layer.x, ids, weights, *layer.stacks(first, end), **options)
    assert_close(parts.sum(0), mixed(layer.y(), ids, weights), BITS)


def test_padding_and_a_bad_id(device: str) -> None:
    layer, status = Layer(), ints(0)
    arguments = (
        (out := nans(2, N)),
        layer.x[:2],
        ints([-1, 3], [E, -1]),
        torch.ones(2, 2),
        *layer.stacks(),
    )
    nk.moe(*arguments, activation="silu", device_status=status)
    assert_close(out[0], layer.y()[0, 3], BITS)
    assert not out[1].any() and status.item() == nk.Fault.INDEX
    with refused("ids[1, 0] is 5" if device == "cpu" else "an expert id past the last"):
        nk.moe(*arguments)
        nk.synchronize(device)


def mxfp4(matrices: torch.Tensor) -> tuple[nk.Quantized, torch.Tensor]:
    """Also returns the values that it holds."""
    *outer, columns = matrices.shape
    scales = nk.View(torch.empty(*outer, columns // 32, dtype=torch.uint8), "f8_e8m0")
    quantized = nk.Quantized(nibbles(*matrices.shape, dtype="f4_e2m1"), scales, group=(1, 1, 32))
    nk.quantize(quantized, matrices)
    nk.dequantize(values := nans(*matrices.shape), quantized)
    return quantized, values


def test_gpt_oss_as_in_transformers(device: str) -> None:
    config = GptOssConfig(hidden_size=K, intermediate_size=W, num_local_experts=E)
    config._experts_implementation = "eager"
    module = GptOssExperts(config).requires_grad_(False)
    # Large enough to meet the limit.
    up, up_values = mxfp4(torch.randn(E, 2 * W, K) / 2)
    down, down_values = mxfp4(torch.randn(E, K, W) / 6)
    module.gate_up_proj.copy_(up_values.mT)
    module.down_proj.copy_(down_values.mT)
    bias, down_bias = module.gate_up_proj_bias.normal_(), module.down_proj_bias.normal_()
    x, (ids, weights) = halves(T, K), routing()
    biases = {"gate_bias": bias[:, ::2], "up_bias": bias[:, 1::2], "down_bias": down_bias}
    stacks = stack_of(up, "interleaved"), stack_of(down)
    nk.moe(out := nans(T, K), x, ids, weights, *stacks, activation="swiglu_oai", **biases)
    assert_close(out, module(x.float(), ids, weights), BITS)


def test_numpy_without_a_gate() -> None:
    random = np.random.default_rng(0)
    x, up, down = (random.normal(size=s).astype("f2") for s in [(T, K), (E, W, K), (E, N, W)])
    stacks = []
    for experts in up, down:
        stacks.append(nk.Stack(np.empty(nk.stack_size(E, experts, "cpu"), "u1"), E, experts))
        nk.stack_pack(stacks[-1], 0, experts)
    ids = random.integers(E, size=(T, 1))
    nk.moe(
        out := np.empty((T, N), "f4"), x, ids, np.ones((T, 1), "f4"), *stacks, activation="relu2"
    )
    h = np.einsum("tk,twk->tw", x.astype("f8"), up[ids[:, 0]]).clip(0) ** 2
    want = np.einsum("tw,tnw->tn", h, down[ids[:, 0]])
    assert_close(torch.from_numpy(out), torch.from_numpy(want), BITS)


def test_refusals() -> None:
    layer, (ids, weights) = Layer(), routing()
    up, down = layer.stacks()
    with refused("part is 'both', and must be one of whole, gate"):
        nk.stack_size(E, layer.up, "cpu", part="both")
    with refused("the stack is gated"):
        nk.stack_pack(up, 0, layer.up)
    with refused("x has shape [64], and must have rank 2"):
        nk.moe(nans(N), layer.x[0], ids, weights, up, down)
    with refused("weights is NULL"):
        nk.moe(nans(T, N), layer.x, ids, None, up, down)
    with pytest.raises(TypeError, match="down is of type Weight, and must be a nibkern.Stack"):
        nk.moe(nans(T, N), layer.x, ids, weights, up, nk.Weight(layer.down[0]))
    with pytest.raises(TypeError, match="norm needs epsilon"):
        nk.moe(nans(T, N), layer.x, ids, weights, up, down, norm=halves(K))
