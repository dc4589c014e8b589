"""The C headers, mirrored under their own names. A test compiles each line against them."""

from ctypes import (
    POINTER,
    Structure,
    c_float,
    c_int32,
    c_int64,
    c_uint32,
    c_uint64,
    c_void_p,
    sizeof,
)
from typing import Any, TypeVar

NBK_MAX_RANK = 8
NBK_DEVICE_CPU = 0
NBK_DEVICE_CUDA = 1
NBK_DEVICE_PINNED = 2
NBK_EXEC_OVERLAP = 1
NBK_TENSOR_STREAM_ORDERED = 1
NBK_QUANTIZED_DIVIDES = 1
NBK_QUANTIZE_SUPPLIED_TENSOR_SCALE = 1
NBK_PACK_MANY_ROWS = 1
NBK_MATMUL_CONSTANT_WEIGHTS = 1
NBK_ROUTE_RENORMALIZE = 1
NBK_ROUTE_GROUP_BEST_TWO = 2
NBK_ROUTE_GIVEN_IDS = 4
NBK_CACHE_HADAMARD = 1
NBK_ROPE_INTERLEAVED = 1
NBK_ROPE_INTERLEAVED_SECTIONS = 2
NBK_APPEND_CONSTANT_INDICES = 1
NBK_APPEND_WEIGHT_PLUS_ONE = 2
NBK_APPEND_V_NORM = 4
NBK_NORM_WEIGHT_PLUS_ONE = 1
NBK_NORM_BEFORE_RESIDUAL = 2
NBK_NORM_SUBTRACT_MEAN = 4
NBK_ATTENTION_LSE_BASE_2 = 1
NBK_ATTENTION_NOT_CAUSAL = 2
NBK_ATTENTION_CONSTANT_TABLE = 4
NBK_ATTENTION_CONSTANT_CACHE = 8
NBK_DELTA_CONSTANT_STATES = 1

# Each key is the prefix of an enum's names in C.
ENUMS = {
    "NBK_OVERFLOW": {"default": 0, "saturate": 1, "nonfinite": 2},
    "NBK_ROUND": {"nearest_even": 0, "toward_zero": 1},
    "NBK_SCALE": {"default": 0, "supplied": 1, "round_up": 2, "full_range": 3},
    "NBK_ACTIVATION": {
        "none": 0,
        "silu": 1,
        "gelu": 2,
        "gelu_tanh": 3,
        "relu2": 4,
        "swiglu_oai": 5,
        "sigmoid": 6,
        "soft_cap": 7,
    },
    "NBK_STACK": {"whole": 0, "gate": 1, "up": 2, "joined": 3, "interleaved": 4},
    "NBK_ROUTE": {"softmax": 0, "sigmoid": 1, "sqrt_softplus": 2},
}

Extents = c_int64 * NBK_MAX_RANK
Struct = TypeVar("Struct", bound=Structure)


def sized(struct: type[Struct], **fields: object) -> Struct:
    """Makes a struct that starts with its own size."""
    return struct(sizeof(struct), **fields)


class nbk_device(Structure):
    _fields_ = [("kind", c_int32), ("index", c_int32)]


class nbk_view(Structure):
    _fields_ = [
        ("data", c_void_p),
        ("offset", c_int64),
        ("dtype", c_int32),
        ("device", nbk_device),
        ("rank", c_int32),
        ("shape", Extents),
        ("strides", Extents),
    ]


_HEADER: list[tuple[str, Any]] = [("struct_size", c_uint32), ("flags", c_uint32)]
_view = POINTER(nbk_view)


class nbk_exec(Structure):
    _fields_ = [
        *_HEADER,
        ("stream", c_void_p),
        ("workspace", c_void_p),
        ("workspace_bytes", c_uint64),
        ("device_status", POINTER(c_uint32)),
    ]


class nbk_storage(Structure):
    """Opaque."""


class nbk_allocator(Structure):
    """Only ever a null pointer here."""


class nbk_tensor(Structure):
    _fields_ = [("view", nbk_view), ("storage", POINTER(nbk_storage))]


class nbk_tensor_options(Structure):
    _fields_ = [*_HEADER, ("stream", c_void_p), ("allocator", POINTER(nbk_allocator))]


class nbk_quantized(Structure):
    _fields_ = [
        *_HEADER,
        ("group", Extents),
        ("codes", nbk_view),
        ("scales", nbk_view),
        ("zero_points", nbk_view),
        ("offsets", nbk_view),
        ("tensor_scale", nbk_view),
        ("group_index", nbk_view),
        ("table", nbk_view),
    ]


class nbk_weight(Structure):
    _fields_ = [("rows", c_int64), ("columns", c_int64), ("opaque", c_uint64 * 254)]


class nbk_stack(Structure):
    _fields_ = [
        ("experts", c_int64),
        ("rows", c_int64),
        ("columns", c_int64),
        ("opaque", c_uint64 * 253),
    ]


class nbk_weight_label(Structure):
    _fields_ = [("opaque", c_uint64 * 64)]


class nbk_stack_label(Structure):
    _fields_ = [("opaque", c_uint64 * 64)]


class nbk_cache(Structure):
    _fields_ = [
        *_HEADER,
        ("group", c_int64),
        ("data", nbk_view),
        ("scales", nbk_view),
        ("zero_points", nbk_view),
        ("tail", nbk_view),
    ]


class nbk_page_table(Structure):
    _fields_ = [*_HEADER, ("pages", nbk_view), ("lengths", nbk_view), ("indptr", nbk_view)]


class nbk_rope(Structure):
    _fields_ = [
        *_HEADER,
        ("positions", nbk_view),
        ("cos", nbk_view),
        ("sin", nbk_view),
        ("q", nbk_view),
        ("q_out", nbk_view),
        ("offset", c_int64),
        ("sections", c_int64 * 3),
    ]


class nbk_cast_options(Structure):
    _fields_ = [("struct_size", c_uint32), ("overflow", c_int32), ("rounding", c_int32)]


class nbk_fill_options(Structure):
    _fields_ = [
        *_HEADER,
        ("seed", c_uint64),
        ("offset", c_uint64),
        ("device_offset", _view),
        ("first_index", c_int64),
        ("index_strides", POINTER(c_int64)),
    ]


class nbk_quantize_options(Structure):
    _fields_ = [*_HEADER, ("rule", c_int32)]


class nbk_dequantize_options(Structure):
    _fields_ = [("struct_size", c_uint32), ("overflow", c_int32)]


class nbk_matmul_options(Structure):
    _fields_ = [
        *_HEADER,
        ("bias", _view),
        ("residual", _view),
        ("up", POINTER(nbk_weight)),
        ("up_bias", _view),
        ("norm", _view),
        ("epsilon", c_float),
        ("activation", c_int32),
        ("limit", c_float),
        ("reserved", c_uint32),
    ]


class nbk_route_options(Structure):
    _fields_ = [
        *_HEADER,
        ("selection_bias", _view),
        ("expert_scales", _view),
        ("score", c_int32),
        ("scale", c_float),
        ("groups", c_int32),
        ("kept_groups", c_int32),
    ]


class nbk_stack_options(Structure):
    _fields_ = [*_HEADER, ("part", c_int32), ("reserved", c_uint32)]


class nbk_moe_options(Structure):
    _fields_ = [
        *_HEADER,
        ("gate_bias", _view),
        ("up_bias", _view),
        ("down_bias", _view),
        ("residual", _view),
        ("norm", _view),
        ("shared_gate", _view),
        ("epsilon", c_float),
        ("limit", c_float),
        ("activation", c_int32),
        ("shared_experts", c_int32),
        ("first_expert", c_int32),
        ("all_experts", c_int32),
    ]


class nbk_cache_append_options(Structure):
    _fields_ = [
        *_HEADER,
        ("rope", POINTER(nbk_rope)),
        ("q_norm", _view),
        ("k_norm", _view),
        ("epsilon", c_float),
        ("reserved", c_uint32),
    ]


class nbk_rope_apply_options(Structure):
    _fields_ = [*_HEADER, ("norm", _view), ("epsilon", c_float), ("reserved", c_uint32)]


class nbk_attention_options(Structure):
    _fields_ = [
        *_HEADER,
        ("query_starts", _view),
        ("sinks", _view),
        ("slopes", _view),
        ("lse", _view),
        ("window", c_int64),
        ("max_length", c_int64),
        ("scale", c_float),
        ("soft_cap", c_float),
        ("mask", _view),
        ("gate", _view),
    ]


class nbk_attention_merge_options(Structure):
    _fields_ = [*_HEADER, ("lse", _view)]


class nbk_state_batch(Structure):
    _fields_ = [
        *_HEADER,
        ("start_slots", _view),
        ("final_slots", _view),
        ("query_starts", _view),
        ("kept_slots", _view),
    ]


class nbk_conv(Structure):
    _fields_ = [
        *_HEADER,
        ("weight", _view),
        ("states", _view),
        ("bias", _view),
        ("activation", c_int32),
        ("reserved", c_uint32),
    ]


class nbk_delta_rule_options(Structure):
    _fields_ = [
        *_HEADER,
        ("a_log", _view),
        ("dt_bias", _view),
        ("conv", POINTER(nbk_conv)),
        ("norm", _view),
        ("z", _view),
        ("activation", c_int32),
        ("epsilon", c_float),
        ("scale", c_float),
        ("reserved", c_uint32),
    ]


class nbk_rms_norm_options(Structure):
    _fields_ = [
        *_HEADER,
        ("residual", _view),
        ("sum", _view),
        ("bias", _view),
        ("scale", c_float),
        ("reserved", c_uint32),
    ]


class nbk_sample_options(Structure):
    _fields_ = [
        *_HEADER,
        ("temperature", _view),
        ("top_k", _view),
        ("top_p", _view),
        ("min_p", _view),
    ]


class nbk_verify_drafts_options(Structure):
    _fields_ = [*nbk_sample_options._fields_, ("draft_probs", _view), ("draft_logits", _view)]


class nbk_logprobs_options(Structure):
    _fields_ = [*_HEADER, ("temperature", _view), ("top_tokens", _view), ("top_logprobs", _view)]


class nbk_adjust_logits_options(Structure):
    _fields_ = [
        *_HEADER,
        ("slots", _view),
        ("history", _view),
        ("lengths", _view),
        ("prompt_lengths", _view),
        ("repetition", _view),
        ("frequency", _view),
        ("presence", _view),
        ("bias_tokens", _view),
        ("bias", _view),
        ("mask", _view),
    ]


class nbk_cache_gather_options(Structure):
    _fields_ = _HEADER


class nbk_cache_copy_pages_options(Structure):
    _fields_ = _HEADER


class nbk_weight_pack_options(Structure):
    _fields_ = _HEADER


class nbk_embed_options(Structure):
    _fields_ = [*_HEADER, ("scale", c_float)]


class nbk_gate_options(Structure):
    _fields_ = [*_HEADER, ("limit", c_float)]


class nbk_ordered_sum_options(Structure):
    _fields_ = [*_HEADER, ("residual", _view)]


class nbk_argmax_options(Structure):
    _fields_ = _HEADER
