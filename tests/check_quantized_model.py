#!/usr/bin/env python3
"""Checks `nibkern quantize` on a real language model against compressed-tensors and transformers.

For each scheme: the package reads the values that nbk_dequantize gives (through `nibkern convert`),
the reported errors are true, and transformers loads the folder and still predicts English.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from compressed_tensors.compressors import BaseCompressor
from compressed_tensors.quantization import QuantizationConfig
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoTokenizer

# The most that each may multiply the perplexity by. Rounding to int4 costs a model of 135M
# parameters about a third more; a wrong layout costs a factor of thousands.
SCHEMES = {"int4": 2.0, "int8": 1.05, "fp8": 1.1, "fp8-dynamic": 1.15}

PROMPT = "The capital of France is"
TEXT = (
    "Water boils at a lower temperature on a mountain than it does at sea level, because the air "
    "pressure is lower there. Food therefore takes longer to cook, and people who live at high "
    "altitudes often use a pressure cooker. The lid keeps the steam inside the pot, which raises "
    "the pressure and allows the water to become hotter before it boils. The same idea is used in "
    "hospitals, where steam under pressure kills the bacteria on surgical instruments."
)


def differing(got, expected):
    """Counts elements by their bits, so that -0 is not 0."""
    if got.dtype != expected.dtype or got.shape != expected.shape:
        return expected.numel()
    as_integers = {2: torch.int16, 4: torch.int32}[got.itemsize]
    return int((got.view(as_integers) != expected.view(as_integers)).sum())


def read_with_package(folder):
    """The quantized weights in f32. The package computes in the type of the scales."""
    config = json.loads((folder / "config.json").read_text())["quantization_config"]
    (scheme,) = QuantizationConfig.model_validate(config).config_groups.values()
    compressor = BaseCompressor.get_value_from_registry(config["format"])
    stored = load_file(folder / "model.safetensors")
    weights = {}
    for layer in (name.removesuffix("weight_scale") for name in stored if name.endswith("_scale")):
        parts = {part: stored[layer + part] for part in compressor.compression_param_names(scheme)}
        parts["weight_scale"] = parts["weight_scale"].float()
        weights[layer + "weight"] = compressor.decompress(parts, scheme)["weight"]
    return weights


def misreported(report, weights, original):
    lines = {line.split()[-1]: line.split() for line in report.splitlines()}
    wrong = 0
    for name, weight in weights.items():
        exact = original[name].double()
        error = weight.double() - exact
        percent, largest = float(lines[name][0].rstrip("%")), float(lines[name][1])
        wrong += abs(percent - 100 * float(error.norm() / exact.norm())) > 0.001
        wrong += abs(largest - float(error.abs().max())) > 0.001 * largest
    return wrong


@torch.no_grad()
def run_model(folder):
    """Returns the weights as transformers used them, the perplexity, and a continuation."""
    model, loading = AutoModelForCausalLM.from_pretrained(folder, output_loading_info=True)
    if any(loading.values()):
        sys.exit(f"transformers did not load all of {folder}: {loading}")
    tokenizer = AutoTokenizer.from_pretrained(folder)
    text = tokenizer(TEXT, return_tensors="pt").input_ids
    perplexity = float(model(text, labels=text).loss.exp())
    prompt = tokenizer(PROMPT, return_tensors="pt")
    answer = tokenizer.decode(model.generate(**prompt, max_new_tokens=8, do_sample=False)[0])
    return model.state_dict(), perplexity, answer


def check(arguments, scheme, scratch, original, plain_perplexity):
    def tool(*words):
        command = [*arguments.tool, *words, "--device", arguments.device]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout

    folder, widened = scratch / "quantized", scratch / "f32.safetensors"
    report = tool("quantize", arguments.model, folder, "--scheme", scheme)
    tool("convert", folder, widened, "--to", "f32")
    ours, theirs = load_file(widened), read_with_package(folder)
    loaded, perplexity, answer = run_model(folder)
    faults = {
        "values differ in compressed-tensors": sum(differing(theirs[n], ours[n]) for n in theirs),
        "values differ in transformers": sum(
            differing(loaded[n], ours[n].to(loaded[n].dtype)) for n in ours
        ),
        "values of other tensors changed": sum(
            differing(ours[n], original[n].float()) for n in ours if n not in theirs
        ),
        "errors are misreported": misreported(report, theirs, original),
    }
    print(report.splitlines()[-1].removeprefix(f"{folder}: "))
    print(f"  {sum(weight.numel() for weight in theirs.values())} quantized values")
    for fault, count in faults.items():
        print(f"  {count} {fault}")
    print(f"  perplexity {perplexity:.2f}, {answer!r}", flush=True)
    sensible = perplexity < SCHEMES[scheme] * plain_perplexity
    return bool(theirs) and sensible and not any(faults.values())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a folder, such as SmolLM2-135M-Instruct")
    parser.add_argument("--schemes", nargs="+", choices=SCHEMES, default=list(SCHEMES))
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--tool", nargs="+", default=["bazel-bin/tools/nibkern"])
    arguments = parser.parse_args()
    original, perplexity, answer = run_model(arguments.model)
    print(f"plain\n  perplexity {perplexity:.2f}, {answer!r}")
    failed = []
    for scheme in arguments.schemes:
        with tempfile.TemporaryDirectory() as scratch:
            if not check(arguments, scheme, Path(scratch), original, perplexity):
                failed.append(scheme)
    sys.exit(f"failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
