"""The experts' cases: one layer, from given ids and weights through the weighted sum."""

import importlib.util
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial

from peer_ops.experts import Experts, Model, PreparedExperts, Routings
from peer_ops.humming_experts import prepare_humming
from peer_ops.timing import Result, attempt, fastest, time_calls
from peer_ops.vllm_experts import prepare_gpt_oss_triton, prepare_marlin, prepare_triton

# Of a row's norm. The peers round to bf16 at up to five steps, and a lost expert is over 0.1.
TOLERANCE = 0.03

Prepare = Callable[[Experts, Routings], PreparedExperts]


@dataclass(frozen=True)
class ExpertsPeer:
    name: str
    forms: dict[str, Prepare]
    modules: tuple[str, ...] = ("vllm",)


TRITON = ExpertsPeer(
    "vLLM Triton",
    {"its own tuning": partial(prepare_triton, False), "H200 table": partial(prepare_triton, True)},
)
GPT_OSS_TRITON = ExpertsPeer("gpt-oss Triton", {"": prepare_gpt_oss_triton})
MARLIN = ExpertsPeer("Marlin", {"": prepare_marlin})
HUMMING = ExpertsPeer("Humming", {"": prepare_humming}, ("vllm", "humming"))
PEERS = {"bf16": [TRITON], "int4": [MARLIN, HUMMING], "mxfp4": [MARLIN, HUMMING, GPT_OSS_TRITON]}

MODELS = {"qwen3": Model(128, 8, 2048, 768, False), "gpt-oss": Model(32, 4, 2880, 2880, True)}
CASES = [
    f"moe/{layer}/t{tokens}"
    for layer in ("qwen3/bf16", "qwen3/int4", "gpt-oss/mxfp4")
    for tokens in (1, 16, 64, 256, 2048)
]


@lru_cache(maxsize=1)
def experts_of(model: str, scheme: str) -> Experts:
    return Experts(MODELS[model], scheme, "cuda")


def experts_us(prepare: Prepare, experts: Experts, routings: Routings) -> float:
    us, got = time_calls(prepare(experts, routings), routings.sets)
    got = got[..., : experts.model.hidden]
    for index, token in (0, 0), (-1, -1):
        wanted = routings.wanted(experts, index, token)
        error = (got[index, token] - wanted).norm() / wanted.norm()
        if not (got.isfinite().all() and error < TOLERANCE):
            raise RuntimeError(f"it gave a wrong result, off by {error:.2g} of a row's norm")
    return us


def measure(name: str) -> Iterator[Result]:
    _, model, scheme, tokens = name.split("/")
    experts = experts_of(model, scheme)
    routings = Routings(experts, int(tokens[1:]))
    for peer in PEERS[scheme]:
        if missing := [module for module in peer.modules if not importlib.util.find_spec(module)]:
            yield Result(peer.name, None, f"{missing[0]} is not installed", is_absent=True)
        else:
            yield fastest(
                attempt(peer.name, partial(experts_us, prepare, experts, routings), form)
                for form, prepare in peer.forms.items()
            )
