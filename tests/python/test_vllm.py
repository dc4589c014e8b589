"""The plugin inside vLLM. Each engine is a process, and they run side by side.

NBK_TEST_TOOL names the `nibkern` program. NBK_TEST_MODEL may name the folder of a small Llama with
a chat template, which then replaces the random models `main` and `int4`.
"""

import importlib.util
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import zip_longest
from pathlib import Path

import pytest
import torch

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("vllm"), reason="needs vLLM")

HAS_GPU = torch.cuda.is_available()
ENVIRONMENT = {
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "HF_HUB_OFFLINE": "1",
    "OMP_NUM_THREADS": "1",
    "TORCHINDUCTOR_COMPILE_THREADS": "1",
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
    "VLLM_USE_NIBKERN": "1",
}
OPTIONS = {
    "skip_tokenizer_init": True,
    "dtype": "bfloat16",
    "max_model_len": 256,
    "max_num_seqs": 16,
    "max_num_batched_tokens": 64,  # Prompts come in chunks, mixed with decodes.
    "kv_cache_memory_bytes": 1 << 27,
    "gpu_memory_utilization": 0.01,
    "kernel_config": {"enable_flashinfer_autotune": False},
}
EAGER = {"enforce_eager": True}
# An engine is called MODEL or MODEL/VARIANT. Names in capitals are for its environment.
VARIANTS = {
    "": {},
    "eager": EAGER,
    "uncached": EAGER | {"enable_prefix_caching": False},
    "stock": EAGER | {"VLLM_USE_NIBKERN": "0"},
    "fp8-cache": EAGER | {"kv_cache_dtype": "fp8"},
    # Asked in any other way whether there is a GPU, PyTorch could not use it after a fork.
    "process": EAGER
    | {"VLLM_ENABLE_V1_MULTIPROCESSING": "1", "PYTORCH_NVML_BASED_CUDA_CHECK": "1"},
    "native": EAGER | {"compilation_config": {"custom_ops": ["none"]}},  # A CPU lacks the others.
    "transformers": EAGER
    | {"model_impl": "transformers", "compilation_config": {"custom_ops": ["none"]}},
    "lora": EAGER | {"enable_lora": True},
}
COMPILED = ["main", "int4", "qwen3_moe"]
FUSED = COMPILED + [f"{m}/eager" for m in ("gptq", "awq", "int8", "mistral", "mixtral", "qwen2")]
UNFUSED = ["gemma2", "main/transformers"] + [
    f"{m}/native" for m in ("bloom", "gemma4_text", "rotated")
]
GUARDED = ["qwen3_moe", "gptq/eager", "mistral/eager"]
IN_A_PROCESS = pytest.param("qwen3/process", marks=pytest.mark.gpu)


class Engine:
    def __init__(self, name, model, root):
        self.model, self._stem = model, root / name.replace("/", "-")
        self._job = {"prompts": model.prompts, "attempts_loss": name in GUARDED}
        self._settings = {"VLLM_CACHE_ROOT": os.environ.get("VLLM_CACHE_ROOT", str(root))}
        self._settings |= ENVIRONMENT | OPTIONS | VARIANTS[name.partition("/")[2]]

    def run(self):
        job, result, log = (self._stem.with_suffix(end) for end in (".job", ".result", ".log"))
        options = {key: value for key, value in self._settings.items() if key.islower()}
        environment = {key: value for key, value in self._settings.items() if key.isupper()}
        options["model"] = str(self.model.folder)
        job.write_text(json.dumps({"options": options, **self._job}))
        command = [sys.executable, Path(__file__).with_name("vllm_engine.py"), job, result]
        with log.open("w") as output:
            subprocess.run(command, env=os.environ | environment, stdout=output, stderr=output)
        self.log = log.read_text()
        self._result = json.loads(result.read_text()) if result.exists() else None
        return self

    def __getitem__(self, key):
        if self._result is None:
            pytest.fail(f"{self._stem.name} ended with:\n{self.log[-3000:]}", pytrace=False)
        return self._result[key]


@pytest.fixture(scope="module")
def engines(request, tmp_path_factory):
    """Starts all that the selected tests name."""
    from vllm_models import Model

    root, models, started = tmp_path_factory.mktemp("vllm"), {}, {}
    with ThreadPoolExecutor(len(os.sched_getaffinity(0)) * 5 // 4) as pool:
        for item in request.session.items:
            if item.module is not request.module or (
                item.get_closest_marker("gpu") and not HAS_GPU
            ):
                continue
            for name in item.callspec.params.values():
                if (model := name.partition("/")[0]) not in models:
                    models[model] = Model(model, root)
                if name not in started:
                    started[name] = pool.submit(Engine(name, models[model], root).run)
        yield lambda name: started[name].result()


def answers(requests):
    return [(request["tokens"], request["best"]) for request in requests[:3]]


def reference(engine, dtype):
    """transformers' log-probabilities of the prompts, and of the five best at each step."""
    scores, best, shortfalls = [], [], []
    # All prompts are scored: in a trained model a few tokens have most of the error.
    for prompt, request in zip_longest(engine.model.prompts, engine["alone"]):
        tokens = prompt + (request["tokens"] if request else [])
        rows = engine.model.logprobs(tokens, dtype)[:-1]
        taken, new = rows[range(len(rows)), tokens[1:]], slice(len(prompt) - 1, None)
        scores.append(taken[: new.start])
        best.append(rows[new].topk(5).values)
        shortfalls.append(best[-1][:, 0] - taken[new])
    return torch.cat(scores), torch.cat(best), torch.cat(shortfalls)


def measured(engine):
    scores = [score for prompt in engine["scores"] for score in prompt]
    return torch.tensor(scores), torch.tensor([b for r in engine["alone"] for b in r["best"]])


def distance(a, b):
    return (a - b).abs().mean().item()


@pytest.mark.gpu
@pytest.mark.parametrize(("name", "other"), [(name, f"{name}/stock") for name in COMPILED])
def test_matches_stock_vllm(engines, name, other):
    ours, stock = engines(name), engines(other)
    exact = reference(stock, torch.float32)[0]
    error, apart = (
        distance(measured(stock)[0], exact),
        distance(measured(stock)[0], measured(ours)[0]),
    )
    print(f"{name}: stock is {error:.4f} from f32, and {apart:.4f} from the plugin")
    assert "nibkern leaves" not in stock.log and " runs: " not in stock.log
    assert apart < 2 * error
    for a, b in zip(ours["alone"], stock["alone"], strict=True):
        pairs = enumerate(zip(a["tokens"], b["tokens"], strict=True))
        step = next((i for i, (x, y) in pairs if x != y), None)
        text = ours.model.tokenizer and ours.model.tokenizer.decode(a["tokens"])
        print(f"{name}: first difference at {step}: {text!r}")
        if step is not None:
            assert b["best"][step][0] - b["best"][step][1] < 8 * error, "it is no near tie"


@pytest.mark.parametrize("name", [*FUSED, *UNFUSED, IN_A_PROCESS])
def test_is_as_accurate_as_transformers(engines, name):
    engine = engines(name)
    exact, rounded = reference(engine, torch.float32), reference(engine, torch.bfloat16)
    for part, got in enumerate(measured(engine)):
        error, allowed = distance(got, exact[part]), 1.5 * distance(rounded[part], exact[part])
        print(f"{name}: error {error:.4f} of at most {allowed:.4f}")
        assert error < allowed
    assert exact[2].mean() < distance(rounded[0], exact[0]), "the tokens are not the likeliest"


@pytest.mark.parametrize("name", [*FUSED, IN_A_PROCESS, "main/fp8-cache"])
def test_same_bits_alone_and_under_load(engines, name):
    engine = engines(name)
    assert answers(engine["under load"]) == answers(engine["alone"])
    assert answers(engine["again"]) == answers(engine["alone"])
    assert engine["again"][0]["cached"] > 0 == engine["alone"][0]["cached"]
    assert engine["faults"] == (None if name.endswith("process") else 0)
    assert "fused decoder layers" in engine.log and "nibkern leaves" not in engine.log


@pytest.mark.parametrize(("name", "other"), [(n, f"{n}/uncached") for n in ("main", "qwen3_moe")])
def test_same_bits_without_graphs_or_prefix_caching(engines, name, other):
    a, b = engines(name), engines(other)
    assert b["again"][0]["cached"] == 0
    assert answers(a["again"]) == answers(b["again"]) == answers(b["alone"])
    assert a["scores"] == b["scores"]


@pytest.mark.parametrize(("name", "other"), [("main/fp8-cache", "main")])
def test_an_fp8_cache_costs_its_rounding(engines, name, other):
    got, want = measured(engines(name))[0], measured(engines(other))[0]
    assert 0 < distance(got, want) < 0.15 * want.std()


@pytest.mark.parametrize("name", ["gemma2"])
def test_says_what_it_runs_and_leaves(engines, name):
    engine = engines(name)
    assert engine["faults"] == 0
    assert "runs: attention layers (3), linear layers (12), norms (13)" in engine.log
    assert "leaves to vLLM: fusion (1): the model is Gemma2ForCausalLM" in engine.log


@pytest.mark.parametrize("name", ["main/transformers"])
def test_counts_the_attention_of_a_model_from_transformers(engines, name):
    assert "runs: attention layers (" in engines(name).log


@pytest.mark.parametrize("name", GUARDED)
def test_refuses_to_lose_the_weights(engines, name):
    engine = engines(name)
    assert list(engine["refusals"]) == ["save", "reload", "load", "sleep"]
    assert all("nibkern packs" in error for error in engine["refusals"].values())
    assert answers(engine["again"]) == answers(engine["alone"])


@pytest.mark.parametrize("name", ["qwen2/lora"])
def test_refuses_what_it_cannot_serve(engines, name):
    assert "ValueError: nibkern cannot serve LoRA; unset VLLM_USE_NIBKERN" in engines(name).log
