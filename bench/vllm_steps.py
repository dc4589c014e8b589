"""Times vLLM as it comes, with nibkern's plugin, and in its own batch-invariant mode.

It prints the table of docs/vllm.md, for a Llama with random weights. As many engines as fit on the
card start side by side, and are then timed one at a time.
"""

import argparse
import contextlib
import json
import os
import select
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import torch

BATCHES, CONTEXT, PROMPT = (1, 16, 64), 1024, 2048
MODELS = {
    size: {
        "num_hidden_layers": layers,
        "hidden_size": width,
        "intermediate_size": mlp,
        "head_dim": width // 32,
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
        "vocab_size": 128256,
    }
    for size, layers, width, mlp in (("1B", 16, 2048, 8192), ("8B", 32, 4096, 14336))
}
ENGINES = {
    "nibkern": {"VLLM_USE_NIBKERN": "1"},
    "stock": {},
    "marlin": {"VLLM_DISABLED_KERNELS": "MacheteLinearKernel"},
    "invariant": {"VLLM_BATCH_INVARIANT": "1"},
}
CASES = [f"{weights}/{engine}" for weights in ("bf16", "int4") for engine in ("nibkern", "stock")]
CASES += ["bf16/invariant", "int4/invariant"]
ENVIRONMENT = {
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "HF_HUB_OFFLINE": "1",
    "OMP_NUM_THREADS": "1",
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
    "VLLM_USE_NIBKERN": "0",
    "VLLM_BATCH_INVARIANT": "0",
}


def cache_bytes(size: str) -> int:
    model = MODELS[size]
    token = 4 * model["num_hidden_layers"] * model["num_key_value_heads"] * model["head_dim"]
    return token * max(BATCHES) * (CONTEXT + 80)


def engine_bytes(size: str, case: str) -> float:
    model = MODELS[size]
    width = model["hidden_size"]
    layers = model["num_hidden_layers"] * width * (2.5 * width + 3 * model["intermediate_size"])
    weights = layers * (2 if case.startswith("bf16") else 0.53) + 4 * width * model["vocab_size"]
    return weights + cache_bytes(size) + 3e9


class Engine:
    def __init__(self, size: str, case: str, logs: Path) -> None:
        weights, engine = case.split("/")
        self.case, self._log = case, logs / f"{weights}-{engine}.log"
        self._folder = tempfile.TemporaryDirectory()
        script = Path(__file__).with_name("vllm_engine.py")
        with self._log.open("w") as log:
            self._process: Any = subprocess.Popen(
                [sys.executable, script, size, weights, self._folder.name],
                env={**os.environ, **ENVIRONMENT, **ENGINES[engine]},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                bufsize=0,
            )

    def proceed(self) -> None:
        with contextlib.suppress(BrokenPipeError):  # `answer` reports it.
            self._process.stdin.write(b"\n")

    def answer(self, deadline: float) -> Any:
        pipe, line = self._process.stdout, b"\n"
        while line and not line.startswith(b"{"):  # Importing vLLM may print.
            is_ready = select.select([pipe], [], [], max(0, deadline - time.monotonic()))[0]
            line = pipe.readline() if is_ready else b""
        if line:
            return json.loads(line)
        self.stop()
        print(f"{self.case} failed or took too long:\n{self._log.read_text()[-1500:]}", flush=True)
        return None

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()
        self._folder.cleanup()


def measure(engines: list[Engine], size: str, patience: float) -> dict[str, Any]:
    results, waiting, began = {}, list(engines), time.monotonic()
    while waiting:
        room, wave = 0.94 * torch.cuda.get_device_properties(0).total_memory, list[Engine]()
        for engine in list(waiting):
            if (needed := engine_bytes(size, engine.case)) <= room or not wave:
                room -= needed
                waiting.remove(engine)
                wave.append(engine)
                engine.proceed()
        deadline = time.monotonic() + patience
        for engine in [engine for engine in wave if engine.answer(deadline) is not None]:
            engine.proceed()
            if result := engine.answer(time.monotonic() + patience):
                results[engine.case] = result
                times, now = [round(us) for us in result["us"]], time.monotonic() - began
                print(f"at {now:.0f} s, {engine.case}: {times}, same: {result['same']}", flush=True)
            engine.stop()
    return results


def print_table(results: dict[str, Any]) -> None:
    titles = ["Weights", "Engine", *(f"Batch {n}" for n in BATCHES), "Prompt"]
    titles += ["Same bits under load", "Log-probabilities from stock's"]
    print(f"\n{torch.cuda.get_device_name(0)}, in µs\n\n| {' | '.join(titles)} |")
    print("|---" * len(titles) + "|")
    for case, result in sorted(results.items()):
        weights, engine = case.split("/")
        cells = [weights, engine, *(f"{us:,.0f}" for us in result["us"])]
        cells += ["Yes" if result["same"] else "No", ""]
        if engine != "stock" and (stock := results.get(f"{weights}/stock")):
            pairs = zip(result["scores"], stock["scores"], strict=True)
            cells[-1] = f"{statistics.mean(abs(a - b) for a, b in pairs):.3f}"
        print(f"| {' | '.join(cells)} |")


def main() -> int:
    known = [f"{weights}/{engine}" for weights in ("bf16", "int4") for engine in ENGINES]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=known, default=CASES)
    parser.add_argument("--size", choices=MODELS, default="8B")
    parser.add_argument("--logs", type=Path, help="a folder for each engine's output")
    parser.add_argument("--patience", type=float, default=600, help="seconds for an engine's start")
    arguments = parser.parse_args()
    logs = arguments.logs or Path(tempfile.mkdtemp())
    logs.mkdir(parents=True, exist_ok=True)
    engines = [Engine(arguments.size, case, logs) for case in dict.fromkeys(arguments.cases)]
    try:
        results = measure(engines, arguments.size, arguments.patience)
    finally:
        for engine in engines:
            engine.stop()
    print_table(results)
    return int(len(results) < len(engines))


if __name__ == "__main__":
    sys.exit(main())
