"""Compares the example engine with transformers, on model folders or on small random models.

The engine's logits may be at most twice as far from f32 transformers as bf16 transformers' are. Its
greedy token may differ only where the reference's own logits for the two are that close.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers

TEXT = (
    "It is a truth universally acknowledged, that a single man in possession of a good fortune, "
    "must be in want of a wife. However little known the feelings or views of such a man may be on "
    "his first entering a neighbourhood, this truth is so well fixed in the minds of the"
)

RANDOM_SIZES = {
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
RANDOM_MODELS: dict[str, dict[str, Any]] = {
    "mistral": {"model_type": "mistral", "sliding_window": 24},
    "qwen2": {"model_type": "qwen2", "tie_word_embeddings": True},
    "llama3-rope": {"model_type": "llama", "rope_parameters": LLAMA3_ROPE},
}


def write_random_model(folder: Path, settings: dict[str, Any]) -> None:
    config = transformers.AutoConfig.for_model(**settings, **RANDOM_SIZES)
    model = transformers.AutoModelForCausalLM.from_config(config)
    # transformers starts biases at 0 and norms at 1, which would hide mistakes in both.
    for name, parameter in model.named_parameters():
        spread = 0.1 if parameter.dim() == 2 else 0.3
        parameter.data.normal_(1.0 if "norm" in name else 0.0, spread)
    model.to(torch.bfloat16).save_pretrained(folder)


def run_engine(
    args: argparse.Namespace, folder: Path, prompt: list[int]
) -> tuple[list[int], torch.Tensor]:
    with tempfile.NamedTemporaryFile() as file:
        command = [*args.llama, "--model", str(folder), "--device", args.device]
        command += ["--tokens", ",".join(map(str, prompt)), "--steps", str(args.steps)]
        result = subprocess.run([*command, "--logits", file.name], capture_output=True, text=True)
        if result.returncode != 0:
            sys.exit(result.stderr)
        logits = torch.frombuffer(bytearray(file.read()), dtype=torch.float32)
    return [int(token) for token in result.stdout.split(",")], logits.view(args.steps, -1)


def run_transformers(folder: Path, dtype: torch.dtype, tokens: list[int]) -> torch.Tensor:
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)
    with torch.no_grad():
        return model(torch.tensor([tokens])).logits[0].float()


def compare(args: argparse.Namespace, folder: Path, prompt: list[int]) -> bool:
    generated, logits = run_engine(args, folder, prompt)
    # transformers reads the engine's tokens, so one near tie does not spoil the later steps.
    exact, rounded = (
        run_transformers(folder, dtype, prompt + generated[:-1])[-args.steps :]
        for dtype in (torch.float32, torch.bfloat16)
    )
    errors = [(ours - exact).abs() for ours in (logits, rounded)]
    rms = [float(error.square().mean().sqrt()) for error in errors]
    largest = [float(error.max()) for error in errors]
    behind = exact.amax(dim=1) - exact[range(args.steps), generated]
    passed = (
        rms[0] <= 2 * rms[1]
        and largest[0] <= 2 * largest[1]
        and bool((behind <= 2 * errors[1].amax(dim=1)).all())
    )
    print(
        f"{folder.name}: {'ok' if passed else 'FAILED'}; {len(prompt)} + {args.steps} tokens; "
        f"RMS error {rms[0]:.4f} (bf16 transformers {rms[1]:.4f}), "
        f"largest {largest[0]:.3f} ({largest[1]:.3f}); "
        f"{int((behind > 0).sum())} tokens differ, by at most {float(behind.max()):.3f}"
    )
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="*", type=Path, help="by default, small random models")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--steps", type=int, default=64)
    parser.add_argument("--llama", nargs="+", default=["bazel-bin/examples/llama/llama"])
    args = parser.parse_args()
    transformers.logging.disable_progress_bar()
    torch.manual_seed(0)
    results = []
    for folder in args.folders:
        prompt = transformers.AutoTokenizer.from_pretrained(folder).encode(TEXT)
        results.append(compare(args, folder, prompt))
    if not args.folders:
        with tempfile.TemporaryDirectory() as scratch:
            for name, settings in RANDOM_MODELS.items():
                write_random_model(Path(scratch, name), settings)
                # Longer than one chunk.
                prompt = torch.randint(RANDOM_SIZES["vocab_size"], (300,)).tolist()
                results.append(compare(args, Path(scratch, name), prompt))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
