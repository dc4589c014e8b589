"""Number formats, quantized matmul, a paged KV cache and attention, on any DLPack tensor.

Each function is the C function of that name with `nbk_` in front, whose header is its contract.
Outputs come first and are the caller's. Options are keywords, and these are common to the ops:

stream          By default, the current one of the library that the first GPU tensor comes from.
overlap         Lets the launch overlap the end of the kernel before it.
workspace       Contiguous scratch memory. By default the call allocates it in the stream's order.
device_status   One i32 or u32, in which bits of Fault are set for a bad index, table or logit.
                Without one, such a call raises on the CPU. On a GPU, a later call does.
"""

from ._append_attention import append_attention
from ._attention import attention, attention_merge, attention_workspace
from ._cache import Cache, PageTable, Rope, cache_append, cache_copy_pages, cache_gather, rope_apply
from ._cast import Overflow, Rounding, cast
from ._errors import Error, Fault, Status
from ._fill import fill_bits, fill_constant, fill_integers, fill_normal, fill_uniform
from ._formats import NF4_LEVELS, Dtype
from ._matmul import Activation, matmul, matmul_workspace
from ._model import Model, ModelEntry
from ._model_ops import embed, gate, ordered_sum, rms_norm
from ._moe import moe, moe_workspace, routed_moe
from ._quantize import Quantized, ScaleRule, dequantize, quantize, quantize_workspace
from ._recurrent import Conv, StateBatch, causal_conv, delta_rule
from ._route import RouteScore, route
from ._runtime import check_faults, cuda_architectures, synchronize, version, warm_up
from ._sampling import adjust_logits, argmax, argmax_workspace, logprobs, sample, verify_drafts
from ._stack import Stack, StackPart, stack_pack, stack_size
from ._streams import Stream
from ._view import Tensor, View
from ._weight import Weight, weight_dequantize, weight_pack, weight_packed_size

__version__ = "1.1.0"

__all__ = [
    "Activation",
    "Cache",
    "Conv",
    "Dtype",
    "Error",
    "Fault",
    "Model",
    "ModelEntry",
    "NF4_LEVELS",
    "Overflow",
    "PageTable",
    "Quantized",
    "Rope",
    "Rounding",
    "RouteScore",
    "ScaleRule",
    "Stack",
    "StackPart",
    "StateBatch",
    "Status",
    "Stream",
    "Tensor",
    "View",
    "Weight",
    "adjust_logits",
    "append_attention",
    "argmax",
    "argmax_workspace",
    "attention",
    "attention_merge",
    "attention_workspace",
    "cache_append",
    "cache_copy_pages",
    "cache_gather",
    "cast",
    "causal_conv",
    "check_faults",
    "cuda_architectures",
    "delta_rule",
    "dequantize",
    "embed",
    "fill_bits",
    "fill_constant",
    "fill_integers",
    "fill_normal",
    "fill_uniform",
    "gate",
    "logprobs",
    "matmul",
    "matmul_workspace",
    "moe",
    "moe_workspace",
    "ordered_sum",
    "quantize",
    "quantize_workspace",
    "rms_norm",
    "rope_apply",
    "route",
    "routed_moe",
    "sample",
    "stack_pack",
    "stack_size",
    "synchronize",
    "verify_drafts",
    "version",
    "warm_up",
    "weight_dequantize",
    "weight_pack",
    "weight_packed_size",
]
