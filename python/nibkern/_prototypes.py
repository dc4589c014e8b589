"""The core's functions, over the structs of _abi.py. A test compiles each against the headers."""

from ctypes import POINTER, c_char_p, c_double, c_float, c_int32, c_int64, c_uint64, c_void_p
from typing import Any

from . import _abi as abi

_view = POINTER(abi.nbk_view)
_status = c_int32
_exec = POINTER(abi.nbk_exec)
_bytes = POINTER(c_uint64)
_shape = POINTER(c_int64)
_tensor = POINTER(abi.nbk_tensor)
_quantized = POINTER(abi.nbk_quantized)
_weight = POINTER(abi.nbk_weight)
_packing = POINTER(abi.nbk_weight_pack_options)
_weight_label = POINTER(abi.nbk_weight_label)
_stack_label = POINTER(abi.nbk_stack_label)
_cache = POINTER(abi.nbk_cache)
_table = POINTER(abi.nbk_page_table)
_fill = POINTER(abi.nbk_fill_options)
_quantize = POINTER(abi.nbk_quantize_options)
_dequantize = POINTER(abi.nbk_dequantize_options)
_matmul = POINTER(abi.nbk_matmul_options)
_stack = POINTER(abi.nbk_stack)
_stacking = POINTER(abi.nbk_stack_options)
_route = POINTER(abi.nbk_route_options)
_moe = POINTER(abi.nbk_moe_options)
_append = POINTER(abi.nbk_cache_append_options)
_copy_pages = POINTER(abi.nbk_cache_copy_pages_options)
_attention = POINTER(abi.nbk_attention_options)
_state_batch = POINTER(abi.nbk_state_batch)
_argmax = POINTER(abi.nbk_argmax_options)
_tensor_options = POINTER(abi.nbk_tensor_options)

# The result's type, then those of the parameters.
PROTOTYPES: dict[str, tuple[Any, ...]] = {
    "nbk_version": (c_int32,),
    "nbk_cuda_architectures": (c_char_p,),
    "nbk_last_error": (c_char_p,),
    "nbk_device_of": (_status, POINTER(abi.nbk_device), c_void_p),
    "nbk_synchronize": (_status, abi.nbk_device, c_void_p),
    "nbk_check_faults": (_status, abi.nbk_device),
    "nbk_warm_up": (_status, abi.nbk_device),
    "nbk_view_slice": (_status, _view, _view, c_int32, c_int64, c_int64, c_int64),
    "nbk_view_reshape": (_status, _view, _view, c_int32, _shape),
    "nbk_view_permute": (_status, _view, _view, POINTER(c_int32)),
    "nbk_tensor_create": (
        _status,
        _tensor,
        c_int32,
        abi.nbk_device,
        c_int32,
        _shape,
        _tensor_options,
    ),
    "nbk_tensor_destroy": (None, _tensor),
    "nbk_cast": (_status, _exec, _view, _view, POINTER(abi.nbk_cast_options)),
    "nbk_fill_constant": (_status, _exec, _view, c_double),
    "nbk_fill_bits": (_status, _exec, _view, _fill),
    "nbk_fill_uniform": (_status, _exec, _view, c_double, c_double, _fill),
    "nbk_fill_integers": (_status, _exec, _view, c_int64, c_int64, _fill),
    "nbk_fill_normal": (_status, _exec, _view, c_double, c_double, _fill),
    "nbk_quantize": (_status, _exec, _quantized, _view, _quantize),
    "nbk_quantize_workspace": (_status, _bytes, _quantized, _quantize),
    "nbk_dequantize": (_status, _exec, _view, _quantized, _dequantize),
    "nbk_weight_init": (_status, _weight, _view),
    "nbk_weight_init_quantized": (_status, _weight, _quantized),
    "nbk_weight_packed_size": (_status, _bytes, _quantized, abi.nbk_device, _packing),
    "nbk_weight_pack": (_status, _exec, _weight, _view, _quantized, _packing),
    "nbk_weight_get_label": (_status, _weight_label, _weight, _view),
    "nbk_weight_packed_label": (_status, _weight_label, _quantized, abi.nbk_device, _packing),
    "nbk_weight_attach": (_status, _weight, _view, _weight_label),
    "nbk_weight_dequantize": (_status, _exec, _view, _weight, _dequantize),
    "nbk_matmul": (_status, _exec, _view, _view, _weight, _matmul),
    "nbk_matmul_quantized": (_status, _exec, _view, _quantized, _weight, _matmul),
    "nbk_matmul_workspace": (_status, _bytes, c_int64, _weight, _matmul),
    "nbk_route": (_status, _exec, _view, _view, _view, _route),
    "nbk_stack_size": (_status, _bytes, c_int64, _quantized, abi.nbk_device, _stacking),
    "nbk_stack_init": (_status, _stack, _view, c_int64, _quantized, _stacking),
    "nbk_stack_pack": (_status, _exec, _stack, c_int64, _quantized, _stacking),
    "nbk_stack_get_label": (_status, _stack_label, _stack, _view),
    "nbk_stack_attach": (_status, _stack, _view, _stack_label),
    "nbk_moe": (_status, _exec, _view, _view, _view, _view, _stack, _stack, _moe),
    "nbk_moe_workspace": (_status, _bytes, c_int64, c_int64, _stack, _stack, _moe),
    "nbk_routed_moe": (_status, _exec, *[_view] * 5, _stack, _stack, _route, _moe),
    "nbk_cache_append": (_status, _exec, _cache, _cache, _view, _view, _view, _append),
    "nbk_rope_apply": (_status, _exec, POINTER(abi.nbk_rope), POINTER(abi.nbk_rope_apply_options)),
    "nbk_cache_gather": (
        _status,
        _exec,
        _view,
        _cache,
        _table,
        POINTER(abi.nbk_cache_gather_options),
    ),
    "nbk_cache_copy_pages": (_status, _exec, _cache, _cache, _view, _view, _copy_pages),
    "nbk_attention": (_status, _exec, _view, _view, _cache, _cache, _table, _attention),
    "nbk_attention_workspace": (_status, _bytes, _view, _cache, _cache, _table, _attention),
    "nbk_append_attention": (
        _status,
        _exec,
        _view,
        _cache,
        _cache,
        _view,
        _view,
        _view,
        _view,
        _table,
        _append,
        _attention,
    ),
    "nbk_attention_merge": (
        _status,
        _exec,
        _view,
        _view,
        _view,
        POINTER(abi.nbk_attention_merge_options),
    ),
    "nbk_causal_conv": (_status, _exec, _view, _view, POINTER(abi.nbk_conv), _state_batch),
    "nbk_delta_rule": (
        _status,
        _exec,
        *[_view] * 7,
        _state_batch,
        POINTER(abi.nbk_delta_rule_options),
    ),
    "nbk_embed": (_status, _exec, _view, _weight, _view, POINTER(abi.nbk_embed_options)),
    "nbk_rms_norm": (
        _status,
        _exec,
        _view,
        _view,
        _view,
        c_float,
        POINTER(abi.nbk_rms_norm_options),
    ),
    "nbk_rms_norm_quantized": (
        _status,
        _exec,
        POINTER(abi.nbk_quantized),
        _view,
        _view,
        c_float,
        POINTER(abi.nbk_rms_norm_options),
    ),
    "nbk_gate_quantized": (
        _status,
        _exec,
        POINTER(abi.nbk_quantized),
        _view,
        _view,
        c_int32,
        POINTER(abi.nbk_gate_options),
    ),
    "nbk_gate": (_status, _exec, _view, _view, _view, c_int32, POINTER(abi.nbk_gate_options)),
    "nbk_ordered_sum": (_status, _exec, _view, _view, POINTER(abi.nbk_ordered_sum_options)),
    "nbk_argmax": (_status, _exec, _view, _view, _argmax),
    "nbk_argmax_workspace": (_status, _bytes, c_int64, c_int64, _argmax),
    "nbk_sample": (_status, _exec, _view, _view, _view, _view, POINTER(abi.nbk_sample_options)),
    "nbk_verify_drafts": (_status, _exec, *[_view] * 7, POINTER(abi.nbk_verify_drafts_options)),
    "nbk_logprobs": (_status, _exec, _view, _view, _view, POINTER(abi.nbk_logprobs_options)),
    "nbk_adjust_logits": (_status, _exec, _view, _view, POINTER(abi.nbk_adjust_logits_options)),
}
