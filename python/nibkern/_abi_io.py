"""The headers of the checkpoint reader, mirrored as _abi.py mirrors the core's."""

from ctypes import POINTER, Structure, c_char_p, c_int32, c_int64, c_uint32, c_uint64, c_void_p
from typing import Any

from ._abi import nbk_quantized, nbk_tensor

NBK_MODEL_AS_STORED = 1
NBK_MODEL_ACTIVATION_SCALES = 2


class nbk_model(Structure):
    """Opaque."""


class nbk_model_options(Structure):
    _fields_ = [("struct_size", c_uint32), ("flags", c_uint32)]


class nbk_safetensors_entry(Structure):
    _fields_ = [
        ("name", c_char_p),
        ("name_bytes", c_uint64),
        ("type", c_char_p),
        ("shape", POINTER(c_int64)),
        ("rank", c_int32),
        ("dtype", c_int32),
        ("count", c_int64),
        ("bytes", c_uint64),
        ("data", c_void_p),
    ]


class nbk_safetensors_pair(Structure):
    _fields_ = [
        ("key", c_char_p),
        ("key_bytes", c_uint64),
        ("value", c_char_p),
        ("value_bytes", c_uint64),
    ]


class nbk_safetensors_contents(Structure):
    _fields_ = [
        ("tensors", POINTER(nbk_safetensors_entry)),
        ("tensor_count", c_int64),
        ("metadata", POINTER(nbk_safetensors_pair)),
        ("metadata_count", c_int64),
    ]


_model = POINTER(nbk_model)

PROTOTYPES: dict[str, tuple[Any, ...]] = {
    "nbk_model_open_with": (c_int32, POINTER(_model), c_char_p, POINTER(nbk_model_options)),
    "nbk_model_close": (None, _model),
    "nbk_model_list": (POINTER(nbk_safetensors_contents), _model),
    "nbk_model_load": (
        c_int32,
        POINTER(nbk_quantized),
        POINTER(nbk_tensor),
        _model,
        *[c_int64] * 3,
    ),
    "nbk_model_evict": (None, _model, c_int64),
}
