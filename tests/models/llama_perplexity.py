"""Prints how far the example engine's formats are from f32 transformers on a text.

The windows are spread evenly over the text. Each row has the mean KL divergence from the f32 model
and the perplexity, with standard errors over the windows. llama.cpp's Q4_0 is there to compare
with, and the status is 1 if one of the two int4 defaults is further from the f32 model than that.
"""

import argparse
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import gguf
import torch
import transformers
from llama_reference import Reference

OTHER_RUNS = [
    "--weights int4 --symmetric --head int4",
    "--weights fp8",
    "--weights int8",
    "--weights bf16",
    *(f"--kv {cache}" for cache in ("int8", "fp8", "int8,int4", "int4")),
]

# The window and the logits of each token, in order within a window.
Rows = Iterator[tuple[int, torch.Tensor]]


def read_windows(args: argparse.Namespace) -> list[list[int]]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(args.folder)
    # The line ends of a plain-text book are not the author's.
    paragraphs = [" ".join(part.split()) for part in args.text.read_text("utf-8").split("\n\n")]
    tokens = tokenizer.encode("\n\n".join(filter(None, paragraphs)), verbose=False)
    stride, length = len(tokens) // args.windows, args.scored + 1
    if stride < length:
        sys.exit(f"{args.text} has {len(tokens)} tokens, and {args.windows * length} are needed")
    return [tokens[i * stride + (stride - length) // 2 :][:length] for i in range(args.windows)]


def run_transformers(reference: Reference, windows: list[list[int]]) -> Rows:
    for index, window in enumerate(windows):
        for row in reference.logits(window[:-1], len(window) - 1, "bf16").cpu():
            yield index, row


def round_as_q4_0(reference: Reference) -> None:
    """As llama.cpp does with no importance matrix, with Q8_0 for the table and the head."""
    for name, parameter in reference.model.named_parameters():
        if parameter.dim() == 2:
            kind = gguf.GGMLQuantizationType["Q4_0" if "layers" in name else "Q8_0"]
            values = gguf.dequantize(gguf.quantize(parameter.data.cpu().numpy(), kind), kind)
            parameter.data = torch.from_numpy(values).to(parameter.device)


def run_engine(
    args: argparse.Namespace, windows: list[list[int]], vocabulary: int, options: list[str]
) -> Rows:
    command = [args.program, "--model", str(args.folder), "--device", args.device]
    command += ["--tokens-file", "-", "--steps", str(args.scored), *options]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdin.write(" ".join(str(token) for ids in windows for token in ids).encode())
        process.stdin.close()
        while record := process.stdout.read(4 + 4 * vocabulary):
            logits = torch.frombuffer(bytearray(record), dtype=torch.float32, offset=4)
            yield int.from_bytes(record[:4], "little"), logits
    if process.returncode != 0:
        sys.exit(f"{shlex.join(command)} ended with status {process.returncode}")


class Table:
    def __init__(self, windows: list[list[int]], exact: Rows) -> None:
        self.windows = windows
        self.exact: list[list[torch.Tensor]] = [[] for _ in windows]
        for window, logits in exact:
            self.exact[window].append(logits.log_softmax(0))
        self.losses = self.measure((i, row) for i, rows in enumerate(self.exact) for row in rows)[1]
        print("| Run | KL divergence | Perplexity | Change |\n|---|---|---|---|")
        print(f"| f32 transformers | | {self.losses.mean().exp():.2f} | |", flush=True)

    def measure(self, rows: Rows) -> torch.Tensor:
        """Each window's mean divergence, and its mean loss."""
        scores: list[list[tuple[float, float]]] = [[] for _ in self.windows]
        for window, logits in rows:
            step = len(scores[window])
            exact, ours = self.exact[window][step].double(), logits.double().log_softmax(0)
            divergence = exact.exp() @ (exact - ours)
            scores[window].append((float(divergence), -float(ours[self.windows[window][step + 1]])))
        return torch.tensor(scores, dtype=torch.float64).mean(dim=1).T

    def add(self, name: str, rows: Rows) -> torch.Tensor:
        """Prints a row, and returns each window's divergence."""
        divergences, losses = self.measure(rows)
        ratio = (losses - self.losses).mean().exp()
        cells = [
            name,
            f"{divergences.mean():.4f} ± {standard_error(divergences):.4f}",
            f"{losses.mean().exp():.2f}",
            f"{ratio - 1:+.1%} ± {ratio * standard_error(losses - self.losses):.1%}",
        ]
        print(f"| {' | '.join(cells)} |", flush=True)
        return divergences


def standard_error(values: torch.Tensor) -> float:
    return float(values.std()) / len(values) ** 0.5


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("folder", type=Path)
    add("text", type=Path)
    add("--runs", nargs="*", default=OTHER_RUNS, help="llama's options for each further row")
    add("--windows", type=int, default=16)
    add("--scored", type=int, default=256, help="tokens in each window")
    add("--device", choices=["cpu", "cuda"], default="cpu")
    add("--program", default="bazel-bin/tests/models/score_llama")
    add("--tool", default="bazel-bin/tools/nibkern")
    return parser.parse_args()


def main() -> int:
    args = parse_arguments()
    windows = read_windows(args)
    reference = Reference(args.folder, args.device)
    reference.use_weights("stored")
    table = Table(windows, run_transformers(reference, windows))
    round_as_q4_0(reference)
    bar = table.add("Q4_0", run_transformers(reference, windows))

    def add_run(name: str, options: list[str]) -> torch.Tensor:
        vocabulary = reference.model.config.vocab_size
        return table.add(f"`{name}`", run_engine(args, windows, vocabulary, options))

    with tempfile.TemporaryDirectory() as scratch:
        command = [args.tool, "quantize", args.folder, f"{scratch}/int4", "--scheme", "int4"]
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
        defaults = {
            "--weights int4": ["--weights", "int4"],
            "nibkern quantize --scheme int4": ["--model", f"{scratch}/int4"],
        }
        gains = {name: bar - add_run(name, options) for name, options in defaults.items()}
    for run in args.runs:
        add_run(run, shlex.split(run))
    for name, gain in gains.items():
        print(f"\n`{name}` is {gain.mean():.4f} ± {standard_error(gain):.4f} below Q4_0.")
    return 0 if all(gain.mean() >= 0 for gain in gains.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
