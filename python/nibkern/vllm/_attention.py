"""Attention and its cache. All of this runs inside vLLM's own operator, and is not traced."""

from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from vllm.config import CUDAGraphMode
from vllm.model_executor.layers.attention_layer_base import AttentionLayerBase
from vllm.platforms import current_platform
from vllm.v1.attention.backend import (
    AttentionBackend,
    AttentionCGSupport,
    AttentionImpl,
    AttentionMetadataBuilder,
    MultipleOf,
)
from vllm.v1.attention.backends.registry import AttentionBackendEnum, register_backend

import nibkern as nk

from .._prepared import PreparedCalls, Tensors, place_of
from ._report import Report, logger
from ._status import status_word

_MOST_WORKSPACE = 256 << 20
# A small decode can be one kernel if it is known to be short. Each bound has its own calls.
_BOUNDS = 1024, 2048, 4096
_MOST_BOUNDED_REQUESTS = 8


@dataclass
class Batch:
    """vLLM keeps these tensors in place, so a graph's replay reads each step's values."""

    tokens: int
    pages: torch.Tensor
    lengths: torch.Tensor
    query_starts: torch.Tensor
    slots: torch.Tensor
    positions: torch.Tensor | None
    is_decode: bool  # Token i is request i's, in this step and in any that replays it.
    max_length: int | None  # It holds likewise.


@dataclass
class Rotation:
    """What a fused decoder layer leaves for the cache's append to do to Q and K."""

    cos: torch.Tensor
    sin: torch.Tensor
    interleaved: bool
    norms: dict[str, Any]


class NibkernMetadataBuilder(AttentionMetadataBuilder):  # type: ignore[misc]
    """It declines cascade attention, whose sums would depend on the batch, as the base does."""

    _cudagraph_support = AttentionCGSupport.ALWAYS

    def __init__(self, kv_cache_spec: Any, layer_names: Any, vllm_config: Any, device: Any) -> None:
        super().__init__(kv_cache_spec, layer_names, vllm_config, device)
        self._compilation = vllm_config.compilation_config

    def build(
        self, common_prefix_len: int, common_attn_metadata: Any, fast_build: bool = False
    ) -> Batch:
        step = common_attn_metadata
        if step.causal is not True:
            raise ValueError("nibkern's attention in vLLM is causal; choose an --attention-backend")
        tokens, requests = step.num_actual_tokens, step.num_reqs
        # A whole graph for mixed batches may be captured from decodes. Padding has no length.
        is_any_batch = self._compilation.cudagraph_mode.mixed_mode() == CUDAGraphMode.FULL
        is_decode = tokens == requests and step.max_query_len == 1 and not is_any_batch
        bounds = _BOUNDS if is_decode and requests <= _MOST_BOUNDED_REQUESTS else ()
        return Batch(
            tokens,
            step.block_table_tensor[:requests],
            step.seq_lens[:requests],
            step.query_start_loc[: requests + 1],
            step.slot_mapping[:tokens],
            None if step.positions is None else step.positions[..., :tokens],
            is_decode,
            # For a capture, vLLM gives the model's length as max_seq_len.
            next((bound for bound in bounds if step.max_seq_len <= bound), None),
        )


def _first(tokens: int, x: torch.Tensor) -> torch.Tensor:
    return x if x.shape[0] == tokens else x[:tokens]  # A slice takes microseconds.


class NibkernAttentionImpl(AttentionImpl):  # type: ignore[misc]
    supports_dcp = False

    def __init__(
        self,
        num_heads: int,
        head_size: int,
        scale: float,
        num_kv_heads: int | None = None,
        alibi_slopes: list[float] | None = None,
        sliding_window: int | None = None,
        kv_cache_dtype: str = "auto",
        logits_soft_cap: float | None = None,
        attn_type: str = "decoder",
        kv_sharing_target_layer_name: str | None = None,
        sinks: torch.Tensor | None = None,
        **others: object,
    ) -> None:
        if others:
            lacked = ", ".join(others)
            raise ValueError(f"nibkern's attention has no {lacked}; choose an --attention-backend")
        self.num_heads, self.num_kv_heads = num_heads, num_kv_heads or num_heads
        self.head_size, self.scale, self.kv_cache_dtype = head_size, float(scale), kv_cache_dtype
        self.rotation: Rotation | None = None
        self._appends = kv_sharing_target_layer_name is None
        self._options: dict[str, Any] = {
            "scale": self.scale,
            "window": sliding_window,
            "soft_cap": logits_soft_cap or None,
            "sinks": sinks,
            "slopes": None if alibi_slopes is None else torch.tensor(alibi_slopes).float(),
        }
        self._status = status_word(torch.empty(0).device)
        self._calls = PreparedCalls()

    def _caches(self, layer: Any, pool: torch.Tensor) -> list[nk.Cache]:
        sides = pool.transpose(1, 2).split(self.head_size, dim=-1)
        if not self.kv_cache_dtype.startswith("fp8"):
            return [nk.Cache(side) for side in sides]
        scales = layer._k_scale, layer._v_scale
        return [
            nk.Cache(nk.View(side, "f8_e4m3"), s) for side, s in zip(sides, scales, strict=True)
        ]

    def forward(
        self,
        layer: Any,
        query: torch.Tensor,
        key: torch.Tensor | None,
        value: torch.Tensor | None,
        kv_cache: torch.Tensor,
        attn_metadata: Batch | None,
        output: torch.Tensor,
        output_scale: None = None,  # vLLM gives these only to a back end that asks.
        output_block_scale: None = None,
    ) -> torch.Tensor:
        if (batch := attn_metadata) is None:  # vLLM is measuring the peak of memory.
            output.new_empty(_MOST_WORKSPACE, dtype=torch.uint8)
            return output.fill_(0)
        q, out = _first(batch.tokens, query), _first(batch.tokens, output)
        tensors = {
            "out": out,
            "q": q,
            "table.pages": batch.pages,
            "table.lengths": batch.lengths,
            # Only without them does the library know that a step can be one kernel.
            "query_starts": None if self.rotation and batch.is_decode else batch.query_starts,
        }
        if self._appends and key is not None and value is not None:
            k, v = _first(batch.tokens, key), _first(batch.tokens, value)
            tensors |= {"k": k, "v": v, "slots": batch.slots}
            if self.rotation:
                rotated = tensors["q"] = q.new_empty(q.shape)
                tensors |= {"rope.positions": batch.positions, "rope.q": q, "rope.q_out": rotated}
        # vLLM profiles with one pool, and serves with another.
        place = place_of(kv_cache), layer._k_scale.data_ptr(), layer._v_scale.data_ptr()
        bound = batch.max_length
        self._calls.run(
            (place, bound), tensors, lambda: self._call(layer, kv_cache, tensors, bound)
        )
        return output

    def _call(self, layer: Any, pool: torch.Tensor, tensors: Tensors, bound: int | None) -> None:
        """A fused model's first matmul waits for earlier steps, and whatever wrote the indices."""
        is_fused, (k_cache, v_cache) = self.rotation is not None, self._caches(layer, pool)
        out, queries = tensors["out"], tensors["q"]
        table = nk.PageTable(tensors["table.pages"], tensors["table.lengths"])
        options = self._options | {"query_starts": tensors["query_starts"], "max_length": bound}
        options |= {"device_status": self._status, "overlap": is_fused, "constant_table": is_fused}
        if "k" not in tensors:
            nk.attention(out, queries, k_cache, v_cache, table, **options)
            return
        if rotation := self.rotation:
            angles = tensors["rope.positions"], rotation.cos, rotation.sin
            q, q_out = tensors["rope.q"], tensors["rope.q_out"]
            options["rope"] = nk.Rope(*angles, q=q, q_out=q_out, interleaved=rotation.interleaved)
            # Layers that share a pool have their own pages, and one that shares the pages too does
            # not append. So in a step, only this call writes the tokens that it reads.
            options |= {"constant_indices": True, "constant_cache": True, **rotation.norms}
        k, v, slots = tensors["k"], tensors["v"], tensors["slots"]
        nk.append_attention(out, k_cache, v_cache, k, v, slots, queries, table, **options)


class NibkernAttentionBackend(AttentionBackend):  # type: ignore[misc]
    supported_kv_cache_dtypes: ClassVar[list[str]] = ["auto", "float16", "bfloat16"]
    supported_kv_cache_dtypes += ["fp8", "fp8_e4m3"]

    @staticmethod
    def get_name() -> str:
        return "CUSTOM"

    @staticmethod
    def get_impl_cls() -> type:
        return NibkernAttentionImpl

    @staticmethod
    def get_builder_cls() -> type:
        return NibkernMetadataBuilder

    @staticmethod
    def get_supported_kernel_block_sizes(kv_cache_spec: object = None) -> list[Any]:
        return [MultipleOf(1)]

    @staticmethod
    def get_kv_cache_shape(
        num_blocks: int,
        block_size: int,
        num_kv_heads: int,
        head_size: int,
        cache_dtype_str: str = "auto",
    ) -> tuple[int, ...]:
        return num_blocks, num_kv_heads, block_size, 2 * head_size

    @staticmethod
    def get_kv_cache_stride_order(include_num_layers_dimension: bool = False) -> tuple[int, ...]:
        return (1, 2, 0, 3, 4) if include_num_layers_dimension else (0, 1, 2, 3)

    @classmethod
    def supports_head_size(cls, head_size: int) -> bool:
        return head_size % 8 == 0 and head_size <= 512

    @classmethod
    def supports_sink(cls) -> bool:
        return True

    @classmethod
    def supports_sliding_window(cls) -> bool:
        return True

    @classmethod
    def supports_batch_invariance(cls) -> bool:
        return True

    @classmethod
    def supports_kv_connector(cls) -> bool:
        return False


def register() -> None:
    """vLLM takes a registered back end only by name, and then has no other to fall back on."""
    path = f"{__name__}.{NibkernAttentionBackend.__name__}"
    register_backend(AttentionBackendEnum.CUSTOM, path)
    original = current_platform.get_attn_backend_cls

    def choose(selected_backend: Any, attn_selector_config: Any, **options: Any) -> Any:
        if selected_backend is None:
            obstacles = NibkernAttentionBackend.validate_configuration(
                device_capability=current_platform.get_device_capability(),
                **attn_selector_config._asdict(),
            )
            if not obstacles:
                return path
            logger.warning("nibkern cannot serve this attention: %s", ", ".join(obstacles))
        return original(selected_backend, attn_selector_config=attn_selector_config, **options)

    current_platform.get_attn_backend_cls = choose


def survey(model: Any, report: Report) -> None:
    # vLLM's back end for transformers' models keeps them in a plain dict.
    apart = getattr(model, "attention_instances", {}).values()
    for layer in dict.fromkeys([*model.modules(), *apart]):
        if isinstance(layer, AttentionLayerBase):
            is_ours = isinstance(getattr(layer, "impl", None), NibkernAttentionImpl)
            other = None if is_ours else f"they use {layer.get_attn_backend().get_name()}"
            report.add("attention layers", other)
