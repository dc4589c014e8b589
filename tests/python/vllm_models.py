"""The models that test_vllm.py serves, and transformers' answers for them."""

import functools
import json
import os
import subprocess
from pathlib import Path

import torch
import transformers
from safetensors.torch import load_file, save_file

TEXTS = [
    "Explain in a few sentences why the sky is blue by day and red at sunset, and whether the same "
    "would be true on a planet with a much thinner atmosphere, such as Mars.",
    "Write a Python function that returns the n-th Fibonacci number.",
    "What is the capital of France?",
]
SHAPE = {
    "vocab_size": 512,
    "hidden_size": 256,
    "intermediate_size": 512,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 64,
    "max_position_embeddings": 1024,
    "initializer_range": 0.08,  # Enough for attention to be far from uniform.
}
FAMILIES = {
    "llama": {"attention_bias": True, "mlp_bias": True},
    "mistral": {"sliding_window": 24},
    "mixtral": {"num_local_experts": 4},
    "qwen2": {"tie_word_embeddings": True},
    "qwen3": {},
    "qwen3_moe": {
        "num_experts": 16,
        "num_experts_per_tok": 4,
        "moe_intermediate_size": 128,
        "norm_topk_prob": True,
    },
    "gemma2": {"sliding_window": 24, "attn_logit_softcapping": 5.0, "query_pre_attn_scalar": 64},
    "bloom": {},  # For ALiBi.
    "gemma4_text": {  # For layers that read another's cache.
        "num_hidden_layers": 4,
        "num_kv_shared_layers": 2,
        "layer_types": ["sliding_attention", "full_attention"] * 2,
        "sliding_window": 24,
        "global_head_dim": 64,
        "vocab_size_per_layer_input": 512,
        "hidden_size_per_layer_input": 16,
    },
}
GROUP = 64


def save_random(folder, family, **changes):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **SHAPE | FAMILIES[family] | changes)
    model = transformers.AutoModelForCausalLM.from_config(config)
    for parameter in model.parameters():
        if parameter.dim() == 1:
            parameter.data += 0.2 * torch.randn_like(parameter)
    model.bfloat16().save_pretrained(folder)
    if family == "gemma4_text":  # vLLM wants norms that these layers do not use.
        names = [f"model.layers.{i}.self_attn.k_norm.weight" for i in (2, 3)]
        rewrite(folder, lambda stored: stored | {name: torch.ones(64).bfloat16() for name in names})


def rewrite(folder, change):
    (path,) = folder.glob("*.safetensors")
    save_file({name: x.clone() for name, x in change(load_file(path)).items()}, path)


def rotate_online(folder, plain):
    """Has vLLM rotate down_proj's input, as for SpinQuant, and folds that into the twin."""
    signs = functools.reduce(torch.kron, [torch.tensor([[1.0, 1], [1, -1]])] * 9)
    names = [f"model.layers.{i}.mlp.down_proj." for i in range(SHAPE["num_hidden_layers"])]
    rotation = signs / len(signs) ** 0.5
    rewrite(folder, lambda stored: stored | {n + "R4_input.weight": signs for n in names})
    rewrite(plain, lambda x: x | {n + "weight": x[n + "weight"] @ rotation for n in names})
    places = [{"location": "input"}, {"location": "weight_input", "inverse": True}]
    scheme = {"type": "random-hadamard", "precision": "torch.float32"}
    scheme["apply"] = [{"targets": ["re:.*down_proj$"], **place} for place in places]
    config = json.loads((folder / "config.json").read_text())
    config["quantization_config"]["transform_config"] = {"config_groups": {"R4": scheme}}
    (folder / "config.json").write_text(json.dumps(config))


def words(codes, order=range(8)):
    """Packs four bits each along the last axis."""
    fields = codes.unflatten(-1, (-1, 8))[..., list(order)].long() << torch.arange(0, 32, 4)
    return fields.sum(-1).int()


def save_integers(folder, plain, method):
    """A random model with GPTQ's act-order or AWQ's zero points, and its twin in f32."""
    save_random(plain, "llama", attention_bias=False, mlp_bias=False)
    values, stored = load_file(plain / "model.safetensors"), {}
    orders = functools.cache(lambda columns: torch.randperm(columns).int() // GROUP)
    for name, value in list(values.items()):
        if not name.endswith("proj.weight"):
            stored[name] = value
            continue
        rows, columns = value.shape
        codes = torch.randint(1, 16, (columns, rows))
        scales = (0.01 + 0.01 * torch.rand(columns // GROUP, rows)).bfloat16()
        if method == "gptq":
            zeros, groups = torch.full(scales.shape, 8), orders(columns)
            parts = {"qweight": words(codes.T).T, "qzeros": words(zeros - 1), "g_idx": groups}
        else:
            zeros, groups = torch.randint(6, 11, scales.shape), torch.arange(columns) // GROUP
            order = [0, 2, 4, 6, 1, 3, 5, 7]
            parts = {"qweight": words(codes, order), "qzeros": words(zeros, order)}
        values[name] = ((codes - zeros[groups]) * scales[groups].float()).T.contiguous()
        for part, tensor in (parts | {"scales": scales}).items():
            stored[name.removesuffix("weight") + part] = tensor.clone().contiguous()
    folder.mkdir()
    save_file(stored, folder / "model.safetensors")
    save_file(values, plain / "model.safetensors")
    scheme = {"desc_act": True, "sym": True} if method == "gptq" else {"zero_point": True}
    scheme |= {"quant_method": method, "bits": 4, "group_size": GROUP}
    config = json.loads((plain / "config.json").read_text()) | {"quantization_config": scheme}
    (folder / "config.json").write_text(json.dumps(config))


class Model:
    """vLLM reads `folder`, and transformers `plain`, which has the same weights."""

    def __init__(self, name, root):
        self.folder = self.plain = root / name
        real = os.environ.get("NBK_TEST_MODEL") if name in ("main", "int4") else None
        if name in ("gptq", "awq"):
            self.plain = root / f"{name}-plain"
            save_integers(self.folder, self.plain, name)
        elif real:
            self.folder = self.plain = Path(real)
        elif name == "rotated":  # vLLM takes no bias with a rotation.
            save_random(self.folder, "llama", attention_bias=False, mlp_bias=False)
        else:
            save_random(self.folder, name if name in FAMILIES else "llama")
        if name in ("int4", "int8"):
            self._quantize(name, name, root)
        elif name == "rotated":
            self._quantize(name, "int8", root)
            rotate_online(self.folder, self.plain)
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(real) if real else None
        self.prompts = self._prompts()

    def _quantize(self, name, scheme, root):
        tool, source = os.environ["NBK_TEST_TOOL"], self.folder
        self.folder, self.plain = root / f"{name}-quantized", root / f"{name}-plain"
        for command in (
            ["quantize", source, self.folder, "--scheme", scheme],
            ["convert", self.folder, self.plain, "--to", "f32"],
        ):
            subprocess.run([tool, *command], check=True, stdout=subprocess.DEVNULL)

    def _prompts(self):
        """Three, and others that start as the first does."""
        generator = torch.Generator().manual_seed(1)

        def noise(count):
            return torch.randint(3, 500, (count,), generator=generator).tolist()

        first = [noise(count) for count in (150, 37, 5)]
        if self.tokenizer:
            chats = [[{"role": "user", "content": text}] for text in TEXTS]
            first = self.tokenizer.apply_chat_template(
                chats, add_generation_prompt=True, return_dict=False
            )
        return first + [first[0][: 8 * i] + noise(count) for i, count in enumerate([1, 70, 9] * 2)]

    @functools.cache  # noqa: B019
    def _loaded(self, dtype):
        return transformers.AutoModelForCausalLM.from_pretrained(
            self.plain, dtype=dtype, attn_implementation="eager"
        )

    @torch.no_grad()
    def logprobs(self, tokens, dtype):
        """Row i is for the token after tokens[i]."""
        return self._loaded(dtype)(torch.tensor([tokens])).logits[0].float().log_softmax(-1)
