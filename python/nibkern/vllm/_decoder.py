"""Decoder layers in few launches, each overlapping the one before.

The norms, the activation and the residual go into the matmuls, and RoPE and the norms of Q and K
into the cache's append. That leaves the compiler nothing to compute, so it cannot change a bit.
"""

from typing import Any

import torch
from vllm.model_executor.layers.attention import Attention
from vllm.model_executor.layers.rotary_embedding import RotaryEmbedding

from ._attention import NibkernAttentionImpl, Rotation
from ._experts import NibkernMoEMethod
from ._linear import product
from ._norm import NibkernRMSNorm
from ._report import Report

# Their layers all compute what FusedDecoderLayer.forward does.
_MODELS = {
    f"vllm.model_executor.models.{module}.{family}ForCausalLM"
    for module, family in (
        ("llama", "Llama"),
        ("mistral", "Mistral"),
        ("mixtral", "Mixtral"),
        ("qwen2", "Qwen2"),
        ("qwen3", "Qwen3"),
        ("qwen3_moe", "Qwen3Moe"),
    )
}
# A fused layer skips the method of each linear layer, and these do nothing but the product. Others
# rotate or round the activations around it.
_BARE_METHODS = {
    ("NibkernLinearMethod", None),
    ("AutoAWQMarlinLinearMethod", None),
    ("AutoGPTQLinearMethod", None),
    ("CompressedTensorsLinearMethod", "CompressedTensorsWNA16"),
}


def _mlp_of(layer: Any) -> Any:
    return layer.block_sparse_moe if hasattr(layer, "block_sparse_moe") else layer.mlp


def _linears_of(layer: Any) -> list[Any]:
    """Those that the fused layer runs by itself."""
    attention, mlp = layer.self_attn, _mlp_of(layer)
    dense = [] if hasattr(mlp, "experts") else [mlp.gate_up_proj, mlp.down_proj]
    return [attention.qkv_proj, attention.o_proj, *dense]


def _rotation_of(attention: Any) -> Rotation:
    rope, norms = attention.rotary_emb, {}
    if (q_norm := getattr(attention, "q_norm", None)) is not None:
        weights = {"q_norm": q_norm.weight, "k_norm": attention.k_norm.weight}
        norms = {**weights, "epsilon": q_norm.variance_epsilon}
    cos, sin = rope.cos_sin_cache.chunk(2, dim=-1)
    return Rotation(cos, sin, not rope.is_neox_style, norms)


class FusedDecoderLayer(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, layer: Any, is_first: bool, is_last: bool) -> None:
        super().__init__()
        for name, child in layer.named_children():
            self.add_module(name, child)
        attention, mlp = layer.self_attn, _mlp_of(layer)
        self.is_last, self.is_dense = is_last, not hasattr(mlp, "experts")
        attention.attn.impl.rotation = _rotation_of(attention)
        for linear in _linears_of(layer):
            linear.nibkern.pack = linear.nibkern.overlap = True
        # This one waits for all earlier work, so no kernel in flight writes the step's indices.
        attention.qkv_proj.nibkern.overlap = not is_first
        layer.input_layernorm.overlap = not is_first
        layer.post_attention_layernorm.overlap = True
        if self.is_dense:
            mlp.gate_up_proj.nibkern.gated = True
        elif mlp.experts.shared_experts is None:  # Those run on a second stream.
            method = mlp.experts.routed_experts.quant_method
            if isinstance(method, NibkernMoEMethod) and hasattr(mlp.gate, "nibkern"):
                method.overlap = mlp.gate.nibkern.overlap = method.is_monolithic

    def forward(
        self,
        positions: torch.Tensor,  # Attention has the same tensor in its metadata.
        hidden_states: torch.Tensor,
        residual: torch.Tensor | None,
        t_cond: None = None,  # Mistral's model passes it.
    ) -> tuple[torch.Tensor, torch.Tensor | None]:
        """The stream is the sum of the results. vLLM takes None from any layer but the last."""
        attention, mlp = self.self_attn, _mlp_of(self)
        qkv_proj, o_proj = attention.qkv_proj, attention.o_proj
        if residual is None:
            stream = hidden_states
            qkv = product(qkv_proj, stream, qkv_proj.bias, norm=self.input_layernorm)
        else:
            x, stream = self.input_layernorm(hidden_states, residual)
            qkv = product(qkv_proj, x, qkv_proj.bias)
        q, k, v = qkv.split([attention.q_size, attention.kv_size, attention.kv_size], dim=-1)
        stream = product(o_proj, attention.attn(q, k, v), o_proj.bias, residual=stream)
        norm = self.post_attention_layernorm
        if not self.is_dense:
            return mlp(norm(stream)), stream
        x = product(mlp.gate_up_proj, stream, mlp.gate_up_proj.bias, norm=norm)
        if self.is_last:
            return product(mlp.down_proj, x, mlp.down_proj.bias), stream
        return product(mlp.down_proj, x, mlp.down_proj.bias, residual=stream), None


def _layer_obstacle(layer: Any) -> str | None:
    attention = layer.self_attn
    attn, rope = attention.attn, type(attention.rotary_emb)
    if type(attn) is not Attention or not isinstance(attn.impl, NibkernAttentionImpl):
        return "attention is vLLM's"
    if getattr(attn, "calculate_kv_scales", False):
        return "the cache's scales are to be calculated"
    if not all(hasattr(linear, "nibkern") for linear in _linears_of(layer)):
        return "a linear layer is vLLM's"
    for linear in _linears_of(layer):
        scheme = getattr(linear, "scheme", None)
        names = type(linear.quant_method).__name__, scheme and type(scheme).__name__
        if names not in _BARE_METHODS:
            return f"a linear layer has {' with '.join(filter(None, names))}"
    if not isinstance(layer.input_layernorm, NibkernRMSNorm):
        return "a norm is vLLM's"
    if (rope.forward, rope.forward_native) != (
        RotaryEmbedding.forward,
        RotaryEmbedding.forward_native,
    ):
        return f"RoPE is {rope.__name__}"
    is_scaled = getattr(attention, "do_llama_4_scaling", False)
    if is_scaled or getattr(layer, "ada_rms_norm_t_cond", None) is not None:
        return "the model scales its queries or its norms"
    return None


def _obstacle(model: Any, config: Any, model_config: Any) -> str | None:
    if f"{type(model).__module__}.{type(model).__name__}" not in _MODELS:
        return f"the model is {type(model).__name__}"
    if config.parallel_config.world_size_across_dp > 1:
        return "there are several ranks"
    if model_config is not config.model_config:
        return "it is a draft model"
    return next(filter(None, map(_layer_obstacle, model.model.layers)), None)


def fuse(model: Any, config: Any, model_config: Any, report: Report) -> None:
    if obstacle := _obstacle(model, config, model_config):
        report.add("fusion", obstacle)
        return
    layers = model.model.layers
    for index, layer in enumerate(layers):
        layers[index] = FusedDecoderLayer(layer, index == 0, index == len(layers) - 1)
        report.add("fused decoder layers")
    model.model.norm.overlap = True
