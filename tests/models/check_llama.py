"""Compares the example engine with transformers, on model folders or on random models.

The engine's logits may be at most twice as far from f32 transformers as bf16 transformers' are. Its
greedy token may differ only where the reference's own logits for the two are that close. In a
quantized run, transformers gets the same dequantized weights, and rounds K and V by the same rule.
"""

import argparse
import itertools
import json
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers
from llama_reference import CACHES, WEIGHTS, Reference

TEXT = (
    "It is a truth universally acknowledged, that a single man in possession of a good fortune, "
    "must be in want of a wife. However little known the feelings or views of such a man may be on "
    "his first entering a neighbourhood, this truth is so well fixed in the minds of the"
)

SMALL = {
    "vocab_size": 512,
    "hidden_size": 128,
    "intermediate_size": 320,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 1024,
}
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 5000.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 128,
}
SMALL_MODELS: dict[str, dict[str, Any]] = {
    "mistral": {**SMALL, "model_type": "mistral", "sliding_window": 24},
    "qwen2": {**SMALL, "model_type": "qwen2", "tie_word_embeddings": True},
    "qwen3": {**SMALL, "model_type": "qwen3", "head_dim": 64},
    "llama3-rope": {**SMALL, "model_type": "llama", "rope_parameters": LLAMA3_ROPE},
}
# Keys that config.json gets as they stand here, since transformers would rewrite them on saving.
LINEAR_ROPE = {"type": "linear", "factor": 4.0}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 256}
WINDOWS = ["sliding_attention", "full_attention", "sliding_attention"]
EDITED_MODELS: dict[str, tuple[str, dict[str, Any]]] = {
    "empty-scaling": ("llama3-rope", {"rope_scaling": {}}),
    "original-length": ("llama3-rope", {"original_max_position_embeddings": 32}),
    "linear-rope": ("llama3-rope", {"rope_scaling": LINEAR_ROPE, "max_position_embeddings": 256}),
    "dynamic-rope": ("llama3-rope", {"rope_scaling": LINEAR_ROPE | {"type": "dynamic"}}),
    "yarn": ("qwen2", {"rope_scaling": YARN}),
    "yarn-tuned": (
        "qwen2",
        {
            "rope_scaling": YARN
            | {"beta_fast": 8, "truncate": False, "mscale": 3, "mscale_all_dim": 1}
        },
    ),
    "mistral-layers": ("mistral", {"layer_types": WINDOWS}),
    "qwen2-layers": (
        "qwen2",
        {
            "use_sliding_window": True,
            "sliding_window": 24,
            "max_window_layers": 1,
            "layer_types": None,
        },
    ),
}
LLAMA_1B = {
    "model_type": "llama",
    "vocab_size": 128256,
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 16,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "max_position_embeddings": 131072,
    "rms_norm_eps": 1e-5,
    "tie_word_embeddings": True,
    "rope_parameters": LLAMA3_ROPE
    | {"rope_theta": 500000.0, "factor": 32.0, "original_max_position_embeddings": 8192},
}
# Small and without experts, but with heads of the published sizes, which take other GPU kernels.
GEMMA_WINDOWS = {"sliding_window": 24, "layer_types": [*WINDOWS[:2], "full_attention"]}
PUBLISHED_HEADS = {
    "gemma3": SMALL | GEMMA_WINDOWS | {"model_type": "gemma3_text"},
    "gemma4": SMALL
    | GEMMA_WINDOWS
    | {
        "model_type": "gemma4_text",
        "hidden_size_per_layer_input": 0,
        "attention_k_eq_v": True,
    },
    "qwen3.5": SMALL | {"model_type": "qwen3_5_text", "full_attention_interval": 2},
    "deepseek": SMALL
    | {
        "model_type": "deepseek_v3",
        "num_attention_heads": 16,
        "num_key_value_heads": 16,
        "q_lora_rank": 256,
    },
}
RANDOM_MODELS = {**SMALL_MODELS, **PUBLISHED_HEADS, "llama-1b": LLAMA_1B}

HEADING = (
    "| Model | Weights | Cache | Prompt | RMS error | Largest error | Other tokens | Result |\n"
    "|---|---|---|---|---|---|---|---|"
)


class Run(NamedTuple):
    weights: str
    cache: str
    generated: list[int]
    logits: torch.Tensor


def vary(model: transformers.PreTrainedModel) -> None:
    """Gives a family's own vectors values that weigh in the result, and keep its scale."""
    family = model.config.model_type
    for name, tensor in model.state_dict().items():
        if family.startswith(("gemma3", "qwen3_5")) and "norm" in name and "attn.norm" not in name:
            tensor -= 1
        elif name.endswith("e_score_correction_bias"):
            tensor.normal_(0, 0.15)
        elif name.endswith(("layer_scalar", "per_expert_scale")):
            tensor.uniform_(0.5, 1.5)
        elif name.endswith("router.scale"):
            tensor.normal_(tensor.numel() ** 0.5, 1)
        elif name.endswith("A_log"):
            tensor.uniform_(-3, 0)
        elif family.startswith("gemma4") and name.endswith("q_norm.weight"):
            tensor *= 0.3  # Its softmax has no scale.


def random_model(settings: dict[str, Any], device: str) -> transformers.PreTrainedModel:
    config = transformers.AutoConfig.for_model(**settings)
    is_multimodal = "vision_config" in settings
    auto = (
        transformers.AutoModelForImageTextToText
        if is_multimodal
        else transformers.AutoModelForCausalLM
    )
    with torch.device(device):
        model = auto.from_config(config, dtype=torch.float32)
    # transformers starts biases at 0 and norms at 1, which would hide mistakes in both. Larger
    # matrices would make a deep model chaotic, and bf16's error then allows anything.
    for name, parameter in model.named_parameters():
        spread = 1.1 * parameter.shape[-1] ** -0.5 if parameter.dim() >= 2 else 0.3
        parameter.data.normal_(1.0 if "norm" in name else 0.0, spread)
    vary(model.to(torch.bfloat16))
    return model


def run_engine(
    args: argparse.Namespace, folder: Path, prompt: list[int], weights: str, cache: str
) -> Run:
    with tempfile.NamedTemporaryFile() as file:
        command = [*args.program, "--model", str(folder), "--device", args.device, "--kv", cache]
        command += ["--tokens", ",".join(map(str, prompt)), "--steps", str(args.steps)]
        command += ["--logits", file.name, "--force"]
        if weights != "stored":
            command += ["--weights", weights]
        result = subprocess.run(command, capture_output=True, text=True)
        if result.returncode != 0:
            sys.exit(f"{folder}, {weights}, {cache}: status {result.returncode}\n{result.stderr}")
        logits = torch.frombuffer(bytearray(file.read()), dtype=torch.float32)
    generated = [int(token) for token in result.stdout.split(",")]
    return Run(weights, cache, generated, logits.view(args.steps, -1))


def compare(name: str, reference: Reference, prompt: list[int], run: Run) -> bool:
    # transformers reads the engine's tokens, so one near tie does not spoil the later steps.
    tokens, steps = prompt + run.generated[:-1], len(run.generated)
    reference.use_weights(run.weights)
    exact = reference.logits(tokens, steps, run.cache)
    reference.round_to_bf16()
    rounded = reference.logits(tokens, steps, run.cache)
    errors = [(ours.to(exact.device) - exact).abs() for ours in (run.logits, rounded)]
    rms = [float(error.square().mean().sqrt()) for error in errors]
    largest = [float(error.max()) for error in errors]
    behind = exact.amax(dim=1) - exact[range(steps), run.generated]
    passed = (
        rms[0] <= 2 * rms[1]
        and largest[0] <= 2 * largest[1]
        and bool((behind <= 2 * errors[1].amax(dim=1)).all())
    )
    others = int((behind > 0).sum())
    cells = [name, run.weights, run.cache, str(len(prompt))]
    cells += [f"{ours:.3f} ({theirs:.3f})" for ours, theirs in (rms, largest)]
    cells += [f"{others}, within {behind.max():.3f}" if others else "0"]
    print(f"| {' | '.join(cells)} | {'ok' if passed else 'FAILED'} |", flush=True)
    return passed


def check_folder(args: argparse.Namespace, folder: Path, prompt: list[int]) -> list[bool]:
    model = args.gguf or folder
    with ThreadPoolExecutor(args.jobs) as pool:
        runs = [
            pool.submit(run_engine, args, model, prompt, weights, cache)
            for weights, cache in itertools.product(args.weights, args.kv)
        ]
        reference = Reference(folder, args.device, args.gguf)
        return [compare(model.name, reference, prompt, run.result()) for run in runs]


def check_random(args: argparse.Namespace, name: str) -> list[bool]:
    base, edits = EDITED_MODELS.get(name, (name, {}))
    settings = RANDOM_MODELS[base]
    torch.manual_seed(0)
    prompt = torch.randint(settings["vocab_size"], (args.prompt_length,)).tolist()
    with tempfile.TemporaryDirectory() as scratch:
        random_model(settings, args.device).save_pretrained(Path(scratch, name))
        config = Path(scratch, name, "config.json")
        config.write_text(json.dumps(json.loads(config.read_text()) | edits))
        return check_folder(args, Path(scratch, name), prompt)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("folders", nargs="*", type=Path, help="plain, GPTQ, or from `nibkern quantize`")
    add(
        "--random",
        nargs="+",
        choices=RANDOM_MODELS | EDITED_MODELS,
        help="by default, the small ones",
    )
    add("--gguf", type=Path, help="has the weights of the one folder, which has the rest")
    add("--weights", nargs="+", choices=WEIGHTS, default=["stored"])
    caches = CACHES + [f"{k},{v}" for k, v in itertools.permutations(CACHES, 2)]
    add("--kv", nargs="+", choices=caches, default=["bf16"], metavar="K[,V]", help="each in turn")
    add("--text", default=TEXT, help="the prompt for folders")
    add("--prompt-length", type=int, default=300, help="for random models; a chunk has 256")
    add("--steps", type=int, default=64)
    add("--device", choices=["cpu", "cuda"], default="cpu", help="for transformers too")
    add("--jobs", type=int, default=1, help="how many engines run at once")
    add("--program", nargs="+", default=["bazel-bin/examples/llama/llama"], help="or ./run llama")
    args = parser.parse_args()
    if args.gguf and (len(args.folders) != 1 or args.random):
        parser.error("--gguf goes with one folder")
    return args


def main() -> int:
    args = parse_arguments()
    transformers.logging.disable_progress_bar()
    print(f"Errors in brackets are those of bf16 transformers {transformers.__version__}.")
    print(HEADING, flush=True)
    results = []
    for folder in args.folders:
        prompt = transformers.AutoTokenizer.from_pretrained(folder).encode(args.text)
        results += check_folder(args, folder, prompt)
    for name in args.random or ([] if args.folders else SMALL_MODELS | EDITED_MODELS):
        results += check_random(args, name)
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
