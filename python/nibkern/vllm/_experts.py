"""Mixtures of experts. All of this runs inside vLLM's own operator, and is not traced."""

from typing import Any

import torch
from vllm.model_executor.layers.fused_moe.fused_moe_method_base import FusedMoEMethodBase
from vllm.model_executor.layers.fused_moe.router.fused_topk_router import FusedTopKRouter
from vllm.model_executor.layers.fused_moe.runner.moe_runner import MoERunner
from vllm.model_executor.layers.fused_moe.unquantized_fused_moe_method import (
    UnquantizedFusedMoEMethod,
)

import nibkern as nk

from .._prepared import PreparedCalls
from ._frozen import refuse_update
from ._linear import FLOATS, release
from ._report import Report
from ._status import status_word

_ACTIVATIONS = ("silu", "gelu", "gelu_tanh")
_MOST_EXPERTS, _MOST_CHOICES = 1024, 64


def _stack(experts: torch.Tensor, part: Any) -> nk.Stack:
    size = nk.stack_size(len(experts), experts, experts.device, part=part)
    buffer = torch.empty(size, dtype=torch.uint8, device=experts.device)
    stack = nk.Stack(buffer, len(experts), experts, part=part)
    nk.stack_pack(stack, 0, experts, part=part)
    return stack


class NibkernMoEMethod(FusedMoEMethodBase):  # type: ignore[misc]
    """It takes over a layer that vLLM has loaded. With a `router`, it also does that one's work."""

    def __init__(self, moe: Any, router: Any) -> None:
        super().__init__(moe)
        self.overlap = False
        self._router = router
        self._stacks: list[nk.Stack] = []
        self._calls = PreparedCalls()

    @property
    def is_monolithic(self) -> bool:
        return self._router is not None

    def create_weights(self, *_: object, **__: object) -> None:
        refuse_update()

    def get_fused_moe_quant_config(self, layer: Any) -> None:
        return None

    def maybe_make_prepare_finalize(self, routing_tables: object = None) -> None:
        return None

    def process_weights_after_loading(self, layer: Any) -> None:
        if self._stacks:
            refuse_update()
        self._status = status_word(layer.w13_weight.device)
        for name, part in ("w13_weight", "joined"), ("w2_weight", "whole"):
            self._stacks.append(_stack(getattr(layer, name).data, part))
            layer.register_buffer(f"nibkern_{name}", self._stacks[-1].buffer, persistent=False)
            release(layer, name)

    def apply(
        self,
        layer: Any,
        x: torch.Tensor,
        topk_weights: torch.Tensor,
        topk_ids: torch.Tensor,
        **_: object,  # The runner adds the shared experts.
    ) -> torch.Tensor:
        out = x.new_empty(x.shape)
        up, down = self._stacks
        self._calls.run(
            "moe",
            {"out": out, "x": x, "ids": topk_ids, "weights": topk_weights},
            lambda: nk.moe(
                out,
                x,
                topk_ids,
                topk_weights,
                up,
                down,
                activation=layer.activation.value,
                device_status=self._status,
                overlap=self.overlap,
            ),
        )
        return out

    def apply_monolithic(
        self, layer: Any, x: torch.Tensor, router_logits: torch.Tensor, **_: object
    ) -> torch.Tensor:
        ids = x.new_empty(len(x), self._router.top_k, dtype=torch.int32)
        weights = torch.empty_like(ids, dtype=torch.float32)
        out = x.new_empty(x.shape)
        up, down = self._stacks
        self._calls.run(
            "routed_moe",
            {"out": out, "x": x, "ids": ids, "weights": weights, "logits": router_logits},
            lambda: nk.routed_moe(
                out,
                ids,
                weights,
                router_logits,
                x,
                up,
                down,
                score=self._router.scoring_func,
                renormalize=bool(self._router.renormalize),
                activation=layer.activation.value,
                device_status=self._status,
                overlap=self.overlap,
            ),
        )
        return out


def _obstacle(experts: Any) -> str | None:
    moe = experts.moe_config
    parallel = moe.moe_parallel_config
    if type(experts.quant_method) is not UnquantizedFusedMoEMethod:
        return f"they use {type(experts.quant_method).__name__}"
    if experts.w13_weight.dtype not in FLOATS:
        return "the weights are not f16 or bf16"
    if parallel.use_ep or parallel.dp_size > 1 or parallel.enable_eplb:
        return "expert or data parallelism is on"
    if experts.activation.value not in _ACTIVATIONS:
        return f"the activation is {experts.activation.value}"
    if moe.has_bias or experts.swiglu_limit is not None or experts.apply_router_weight_on_input:
        return "they have a bias, a limit or a weighted input"
    if len(experts.w13_weight) > _MOST_EXPERTS or experts.top_k > _MOST_CHOICES:
        return f"there are over {_MOST_EXPERTS} experts or {_MOST_CHOICES} choices"
    return None


def adopt(model: Any, config: Any, report: Report) -> None:
    for runner in model.modules():
        if isinstance(runner, MoERunner) and report.add(
            "experts", _obstacle(runner.routed_experts)
        ):
            router, obstacle = runner.router, None
            if type(router) is not FusedTopKRouter:
                obstacle = f"they use {type(router).__name__}"
            elif getattr(config.model_config, "enable_return_routed_experts", False):
                obstacle = "the chosen experts are to be returned"
            router = router if report.add("routers", obstacle) else None
            del runner.routed_experts.quant_method  # A module can give way only to another.
            runner._replace_quant_method(NibkernMoEMethod(runner.moe_config, router))
