"""Lets vLLM's CUDA wheel start on a CPU, where nibkern supplies all the kernels of a model.

The model runner's own Triton kernels run in Triton's interpreter. Import this before vLLM.
"""

import os

os.environ |= {"TRITON_INTERPRET": "1", "CUDA_VISIBLE_DEVICES": ""}

import torch  # noqa: E402
import vllm.platforms  # noqa: E402
from triton.runtime import interpreter  # noqa: E402
from vllm.platforms.cpu import CpuPlatform  # noqa: E402
from vllm.utils import torch_utils  # noqa: E402


class Platform(CpuPlatform):
    @classmethod
    def check_and_update_config(cls, config):
        """Keeps the piecewise compilation, the pages and the opaque experts that a GPU has."""
        compilation, cache = config.compilation_config, config.cache_config
        kept = compilation.mode, cache.block_size
        super().check_and_update_config(config)
        compilation.mode, cache.block_size = kept
        compilation.compile_sizes = []
        from vllm.model_executor.layers.fused_moe.runner.moe_runner import MoERunner
        from vllm.model_executor.layers.quantization.compressed_tensors.transform import (
            module as transform,
        )
        from vllm.v1.sample.ops import topk_topp_sampler

        topk_topp_sampler.HAS_TRITON = False  # The interpreter cannot run that one.
        transform.dispatch_unquantized_gemm = lambda: lambda _, *x: torch.nn.functional.linear(*x)
        MoERunner._select_forward = lambda self: torch.ops.vllm.moe_forward


vllm.platforms.current_platform = vllm.platforms._current_platform = Platform()
torch_utils.PIN_MEMORY = False


def _patch_tensor(tensor, scope, original=interpreter._patch_lang_tensor):
    """The interpreter takes int() of an array with one axis, which NumPy now refuses."""
    original(tensor, scope)
    scope.set_attr(tensor, "__index__", lambda self: self.handle.data.item())


interpreter._patch_lang_tensor = _patch_tensor

# Layers and compiler passes look these up, and nothing calls them.
_UNUSED = """silu_and_mul silu_and_mul_quant gelu_and_mul gelu_tanh_and_mul rotary_embedding
rms_norm fused_add_rms_norm rms_norm_static_fp8_quant fused_add_rms_norm_static_fp8_quant
rms_norm_dynamic_per_token_quant fused_qk_norm_rope"""
_library = torch.library.Library("_C", "FRAGMENT")
for _name in _UNUSED.split():
    _library.define(f"{_name}(Tensor(a!) out, Tensor x) -> ()")
_library.define("init_cpu_memory_env(int[] nodes) -> ()")
_library.impl("init_cpu_memory_env", lambda nodes: None, "CompositeExplicitAutograd")
