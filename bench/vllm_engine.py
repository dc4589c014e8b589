"""One engine of vllm_steps.py: vllm_engine.py SIZE WEIGHTS FOLDER.

It waits for a line before it starts vLLM, and for another before it measures. It answers each with
a line of JSON. All else that it prints goes to standard error.
"""

import json
import os
import statistics
import sys
import time
from pathlib import Path
from typing import Any

import torch
from vllm import LLM, SamplingParams
from vllm.model_executor.model_loader import register_model_loader
from vllm.model_executor.model_loader.dummy_loader import DummyModelLoader
from vllm.sampling_params import RequestOutputKind

from vllm_steps import BATCHES, CONTEXT, MODELS, PROMPT, cache_bytes

WINDOWS, WINDOW = 5, 16  # A figure is the median of that many windows of that many steps.
SETTLING = 8


class RandomLoader(DummyModelLoader):  # type: ignore[misc]
    """vLLM's dummy weights are tiny or unset. These draw a real model's power, in every engine."""

    @torch.no_grad()  # type: ignore[untyped-decorator]
    def load_weights(self, model: Any, model_config: Any) -> None:
        torch.manual_seed(0)
        for name, parameter in model.named_parameters():
            if name.endswith("qweight"):
                parameter.random_(-(2**31), 2**31)
            elif not parameter.is_floating_point():
                parameter.zero_()
            elif name.endswith("scales"):
                parameter.uniform_(0.001, 0.003)
            elif parameter.dim() == 1:
                parameter.fill_(1)
            else:
                parameter.normal_(0, 0.01)


def start(size: str, weights: str, folder: Path) -> Any:
    config: dict[str, Any] = {
        **MODELS[size],
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "max_position_embeddings": 8192,
        "rope_theta": 5e5,
        "rms_norm_eps": 1e-5,
        "tie_word_embeddings": False,
    }
    if weights == "int4":  # As in real checkpoints, the head stays bf16.
        layers = [f"self_attn.{p}_proj" for p in "qkvo"]
        layers += [f"mlp.{p}_proj" for p in ("gate", "up", "down")]
        scheme = {"quant_method": "gptq", "bits": 4, "group_size": 128, "desc_act": False}
        config["quantization_config"] = scheme | {
            "sym": True,
            "modules_in_block_to_quantize": layers,
        }
    (folder / "config.json").write_text(json.dumps(config))
    register_model_loader("random")(RandomLoader)
    return LLM(
        str(folder),
        load_format="random",
        skip_tokenizer_init=True,
        dtype="bfloat16",
        max_model_len=PROMPT + 256,
        max_num_seqs=max(BATCHES),
        max_num_batched_tokens=8192,
        kv_cache_memory_bytes=cache_bytes(size),
        gpu_memory_utilization=0.01,  # With a given cache, it only decides whether vLLM starts.
        compilation_config={"cudagraph_capture_sizes": list(BATCHES)},
        kernel_config={"enable_flashinfer_autotune": False},
    )


def prompt(length: int) -> dict[str, list[int]]:
    return {"prompt_token_ids": torch.randint(10, 1000, (length,)).tolist()}


def greedy(tokens: int, **options: Any) -> Any:
    return SamplingParams(
        temperature=0, max_tokens=tokens, ignore_eos=True, detokenize=False, **options
    )


def step_us(llm: Any, batch: int) -> float:
    """The host's time for a step in which every request decodes, at about CONTEXT tokens."""
    engine, names = llm.llm_engine, [f"{batch}-{i}" for i in range(batch)]
    length = CONTEXT - SETTLING - WINDOWS * WINDOW // 2
    for name in names:
        engine.add_request(name, prompt(length), greedy(256, output_kind=RequestOutputKind.DELTA))
    while len(engine.step()) < batch:
        pass
    for _ in range(SETTLING):
        engine.step()
    times = []
    for _ in range(WINDOWS):
        began = time.perf_counter()
        tokens = sum(len(r.outputs[0].token_ids) for _ in range(WINDOW) for r in engine.step())
        times.append((time.perf_counter() - began) / WINDOW * 1e6)
        if tokens != batch * WINDOW:
            raise RuntimeError(f"{WINDOW} steps of {batch} requests gave {tokens} tokens")
    engine.abort_request(names)
    return statistics.median(times)


def prompt_us(llm: Any) -> float:
    times = []
    for request in [prompt(PROMPT) for _ in range(7)]:
        began = time.perf_counter()
        llm.generate(request, greedy(1), use_tqdm=False)
        times.append((time.perf_counter() - began) * 1e6)
    return statistics.median(times)


def check(llm: Any) -> dict[str, Any]:
    """A request alone, among others, and among them again from the prefix cache."""
    torch.manual_seed(1)
    others, probe = [prompt(5 + 7 * i) for i in range(40)], prompt(300)

    def answer(before: list[Any]) -> list[Any]:
        settings = [greedy(1 + i % 16) for i in range(len(before))] + [greedy(16, logprobs=0)]
        output = llm.generate([*before, probe], settings, use_tqdm=False)[-1].outputs[0]
        return [(t, p[t].logprob) for t, p in zip(output.token_ids, output.logprobs, strict=True)]

    alone = answer([])
    if not llm.reset_prefix_cache():
        raise RuntimeError("the prefix cache was not reset")
    is_same = [answer(others) == alone for _ in range(2)]
    (scored,) = llm.generate(probe, greedy(1, prompt_logprobs=0), use_tqdm=False)
    steps = zip(probe["prompt_token_ids"][1:], scored.prompt_logprobs[1:], strict=True)
    return {"same": all(is_same), "scores": [step[token].logprob for token, step in steps]}


def main() -> None:
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    input()
    llm = start(sys.argv[1], sys.argv[2], Path(sys.argv[3]))
    result = check(llm)
    print("{}", file=answers)
    input()
    result["us"] = [*(step_us(llm, batch) for batch in BATCHES), prompt_us(llm)]
    print(json.dumps(result), file=answers)
    os._exit(0)  # vLLM takes seconds to shut down.


if __name__ == "__main__":
    main()
