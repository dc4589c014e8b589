"""nk.route against the routers of transformers, and against PyTorch where those leave a choice."""

import importlib
from types import SimpleNamespace

import pytest
import torch

import nibkern as nk
from support import ints, nans, refused

TOKENS = 19
V3 = {"score": "sigmoid", "renormalize": True, "scale": 2.5}
V3 |= {"groups": 8, "kept_groups": 4, "group_best_two": True}
V4 = {"score": "sqrt_softplus", "renormalize": True, "scale": 1.5}

# The model, its router, E and k; the router's attributes; and the same as options of nk.route.
ROUTERS = [
    ("mixtral", "MixtralTopKRouter", 8, 2, {}, {"renormalize": True}),
    ("qwen3_moe", "Qwen3MoeTopKRouter", 128, 8, {"norm_topk_prob": True}, {"renormalize": True}),
    ("qwen3_moe", "Qwen3MoeTopKRouter", 60, 4, {"norm_topk_prob": False}, {}),
    ("qwen3_5_moe", "Qwen3_5MoeTopKRouter", 256, 8, {}, {"renormalize": True}),
    ("gpt_oss", "GptOssTopKRouter", 32, 4, {"bias": None}, {"renormalize": True}),
    (
        "gemma4",
        "Gemma4TextRouter",
        128,
        8,
        {"scale": 1, "scalar_root_size": 1},
        {"renormalize": True},
    ),
    ("deepseek_v2", "DeepseekV2TopkRouter", 64, 6, {"topk_method": "greedy"}, {}),
    (
        "deepseek_v2",
        "DeepseekV2TopkRouter",
        160,
        6,
        {"topk_method": "group_limited_greedy"},
        {"scale": 16, "groups": 8, "kept_groups": 3},
    ),
    ("deepseek_v3", "DeepseekV3TopkRouter", 256, 8, {"norm_topk_prob": True}, V3),
    ("deepseek_v4", "DeepseekV4TopKRouter", 384, 6, {}, V4),
    ("deepseek_v4", "DeepseekV4HashRouter", 256, 6, {}, V4 | {"given_ids": True}),
]


def routed(logits, choices, **options):
    ids, weights = torch.full((len(logits), choices), -1), nans(len(logits), choices)
    nk.route(ids, weights, logits, **options)
    return ids, weights


def by_id(ids, weights):
    """Some routers leave their choices in any order."""
    ids, order = ids.sort(stable=True)
    return ids, weights.gather(1, order)


@pytest.mark.parametrize(("model", "name", "experts", "choices", "attributes", "options"), ROUTERS)
def test_agrees_with_transformers(device, model, name, experts, choices, attributes, options):
    module = importlib.import_module(f"transformers.models.{model}.modeling_{model}")
    activations = importlib.import_module("transformers.activations")
    logits, ids = 2 * torch.randn(TOKENS, experts), torch.randint(experts, (TOKENS, choices))
    # Below -1, so that an expert of a dropped group would win if it counted as 0.
    bias, scales = torch.rand(experts) / 4 - 2, torch.rand(experts) + 0.5
    # Its projection passes the logits through.
    router = SimpleNamespace(
        weight=torch.eye(experts),
        norm=torch.clone,
        proj=torch.clone,
        hidden_dim=experts,
        num_experts=experts,
        top_k=choices,
        config=SimpleNamespace(top_k_experts=choices),
        num_group=options.get("groups"),
        topk_group=options.get("kept_groups"),
        routed_scaling_factor=options.get("scale", 1),
        score_fn=activations.SqrtSoftplusActivation(),
        e_score_correction_bias=bias,
        per_expert_scale=scales,
        tid2eid=ids.clone(),
        **attributes,
    )
    tokens = [torch.arange(TOKENS)] if "given_ids" in options else []
    _, wanted_weights, wanted_ids = getattr(module, name).forward(router, logits, *tokens)
    if model in ("deepseek_v3", "deepseek_v4") and not tokens:
        options = options | {"selection_bias": bias}
    if model == "gemma4":
        options = options | {"expert_scales": scales}
    nk.route(ids, weights := nans(TOKENS, choices), logits, **options)
    wanted = by_id(wanted_ids, wanted_weights)
    torch.testing.assert_close(by_id(ids, weights), wanted, rtol=2**-18, atol=0)


@pytest.mark.parametrize("score", ["softmax", "sigmoid", "sqrt_softplus"])
def test_orders_by_logit_and_then_by_id(device, score):
    # Most scores underflow or saturate, and many logits tie.
    logits = (torch.randint(-8, 8, (TOKENS, 100)) * 256).bfloat16()
    ids, weights = routed(logits, 64, score=score, renormalize=True)
    assert ids.equal(logits.sort(descending=True, stable=True).indices[:, :64])
    torch.testing.assert_close(weights.sum(1), torch.ones(TOKENS))


def test_a_tiny_sum_is_damped_as_in_deepseek(device):
    logits = torch.tensor([[-46.0, -47.0, -90.0], [-300.0, -200.0, -400.0]])
    ids, weights = routed(logits, 2, score="sigmoid", renormalize=True)
    scores = logits.double().sigmoid().gather(1, ids)
    wanted = scores / (scores.sum(1, keepdim=True) + 1e-20)
    assert ids.tolist() == [[0, 1], [1, 0]]
    torch.testing.assert_close(weights, wanted.float(), rtol=2**-18, atol=0)


def test_a_nan_is_a_fault_and_counts_as_masked(device):
    status = ints(0)
    logits = torch.tensor([[torch.nan, -torch.inf, 3.0]])
    ids, weights = routed(logits, 2, device_status=status)
    assert (ids.tolist(), weights.tolist()) == ([[2, 0]], [[1, 0]])
    assert status.item() == nk.Fault.LOGITS


def test_refusals():
    logits = torch.zeros(1, 8)
    with refused("score is 'tanh', and must be one of softmax, sigmoid, sqrt_softplus"):
        routed(logits, 2, score="tanh")
    with refused("scale is 0"):
        routed(logits, 2, scale=0)
    with refused("8 experts do not form 3 equal groups"):
        routed(logits, 2, groups=3, kept_groups=1)
    with refused("logits[0, 0] is NaN"):
        routed(nans(1, 8), 2)
    with refused("ids[0, 1] is 8, and there are 8 experts"):
        nk.route(ints([0, 8]), nans(1, 2), logits, given_ids=True)
