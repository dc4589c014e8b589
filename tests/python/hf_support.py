"""Small models of transformers, and how their logits are judged."""

import copy
from pathlib import Path

import pytest
import torch
import transformers
from safetensors.torch import load_file

import nibkern.transformers as nkt

FAMILIES = Path(__file__).resolve().parents[1] / "models/families"
STRICT = pytest.mark.filterwarnings("error::nibkern.transformers.FallbackWarning")
SIZES = {
    "vocab_size": 48,
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "initializer_range": 0.2,  # The default would leave attention nearly uniform.
    "pad_token_id": 0,
    "bos_token_id": None,
    "eos_token_id": None,
}
# With every expert chosen, no near tie of the router can fall the other way.
EXPERTS = {"num_local_experts": 2, "num_experts_per_tok": 2}
PADDING = {
    "none": ["1111111111"] * 3,
    "left": ["0000111111", "1111111111", "0000000001"],
    "right": ["1111110000", "1111111111", "1000000000"],
    "both": ["0011111100", "0000000000", "0111111111"],
    "gaps": ["1100011111", "1111111111", "0101010101"],
}


def batch(padding):
    mask = torch.tensor([[int(bit) for bit in row] for row in PADDING[padding]])
    return {"input_ids": torch.randint(1, 48, mask.shape), "attention_mask": mask}


def pair(kind, auto=transformers.AutoModelForCausalLM, **settings):
    """A random model in f16 on nibkern, and the same in f32 with transformers' plainest code."""
    config = transformers.AutoConfig.for_model(kind, **SIZES | settings)
    model = auto.from_config(config, dtype=torch.float16, attn_implementation="eager").eval()
    model.requires_grad_(False)
    for name, parameter in model.named_parameters():
        if name.endswith(("sinks", "bias")):
            parameter.normal_(0, 2 if name.endswith("sinks") else 0.2)
    stock = copy.deepcopy(model).float()
    stock.set_experts_implementation("eager")
    return nkt.apply(model), stock


@torch.no_grad()
def error(got, want):
    """That of the worst token."""
    return float(((got.float() - want).norm(dim=-1) / want.norm(dim=-1)).max())


def assert_same_logits(got, want):
    """The rounding of f16 stays under 0.01 in these models."""
    assert error(got, want) < 0.02


def assert_generate_alike(model, stock, inputs, **options):
    """Stock transformers is made to take the same tokens."""
    common = {"max_new_tokens": 4, "output_logits": True, "return_dict_in_generate": True}
    out = model.generate(**inputs, **common, **options)
    forced = stock.generate(
        **inputs,
        **common,
        prefix_allowed_tokens_fn=lambda row, ids: [int(out.sequences[row, len(ids)])],
    )
    real = torch.nn.functional.pad(inputs["attention_mask"], (0, 3), value=1)[:, -4:].bool()
    assert_same_logits(torch.stack(out.logits, 1)[real], torch.stack(forced.logits, 1)[real])


@torch.no_grad()
def assert_as_recorded(model, family, run="stored"):
    """Within twice the error that transformers has in bf16, as a prompt and then in decoding."""
    recorded = load_file(FAMILIES / f"{family}.safetensors", str(model.device))
    ids, want = recorded[f"{run}.tokens"][None].long(), recorded[f"{run}.logits"]
    steps = [model(ids[:, :-2], use_cache=True)]
    for token in ids[:, -2:].split(1, 1):
        steps.append(model(token, past_key_values=steps[-1].past_key_values))
    got = torch.cat([step.logits[0] for step in steps])[-len(want) :]
    assert (got - want).norm() < 2 * (recorded[f"{run}.bf16_logits"] - want).norm()
