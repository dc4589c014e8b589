"""Reads DLPack capsules.

A capsule is never consumed. It is kept for as long as its memory is used, and its own destructor
then calls the producer's deleter, so no path through this package can leak one or free it twice.
"""

import ctypes
from ctypes import POINTER, Structure, c_int32, c_int64, c_uint8, c_uint16, c_uint32, c_uint64
from typing import Any

from ._abi import NBK_DEVICE_CPU, NBK_DEVICE_CUDA, NBK_DEVICE_PINNED, nbk_device, nbk_view
from ._errors import Error, Status
from ._formats import BITS, Dtype
from ._layout import check_rank, contiguous_strides, make_view, reinterpret
from ._library import check, lib

DLPACK_MAJOR_VERSION = 1
DLPACK_FLAG_BITMASK_READ_ONLY = 1
DLPACK_FLAG_BITMASK_IS_COPIED = 2
DLPACK_FLAG_BITMASK_IS_SUBBYTE_TYPE_PADDED = 4

kDLCPU, kDLCUDA, kDLCUDAHost, kDLCUDAManaged = 1, 2, 3, 13
kDLInt, kDLUInt, kDLFloat, kDLBfloat, kDLBool = 0, 1, 2, 4, 6
kDLFloat8_e4m3fn, kDLFloat8_e4m3fnuz, kDLFloat8_e5m2, kDLFloat8_e5m2fnuz = 10, 11, 12, 13
kDLFloat8_e8m0fnu, kDLFloat6_e2m3fn, kDLFloat6_e3m2fn, kDLFloat4_e2m1fn = 14, 15, 16, 17


class DLPackVersion(Structure):
    _fields_ = [("major", c_uint32), ("minor", c_uint32)]


class DLDevice(Structure):
    _fields_ = [("device_type", c_uint32), ("device_id", c_int32)]


class DLDataType(Structure):
    _fields_ = [("code", c_uint8), ("bits", c_uint8), ("lanes", c_uint16)]


class DLTensor(Structure):
    _fields_ = [
        ("data", ctypes.c_void_p),
        ("device", DLDevice),
        ("ndim", c_int32),
        ("dtype", DLDataType),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    ]


class DLManagedTensorVersioned(Structure):
    _fields_ = [
        ("version", DLPackVersion),
        ("manager_ctx", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", c_uint64),
        ("dl_tensor", DLTensor),
    ]


DEVICE_KINDS = {
    kDLCPU: NBK_DEVICE_CPU,
    kDLCUDAHost: NBK_DEVICE_PINNED,
    kDLCUDA: NBK_DEVICE_CUDA,
    kDLCUDAManaged: NBK_DEVICE_CUDA,
}

# By type code and bits.
_DTYPES: dict[tuple[int, int], Dtype] = {
    **{(kDLInt, bits): name for name, bits in BITS.items() if name[0] == "i"},
    **{(kDLUInt, bits): name for name, bits in BITS.items() if name[0] == "u"},
    (kDLBool, 8): "u8",
    (kDLFloat, 64): "f64",
    (kDLFloat, 32): "f32",
    (kDLFloat, 16): "f16",
    (kDLBfloat, 16): "bf16",
    (kDLFloat8_e4m3fn, 8): "f8_e4m3",
    (kDLFloat8_e5m2, 8): "f8_e5m2",
    (kDLFloat8_e4m3fnuz, 8): "f8_e4m3fnuz",
    (kDLFloat8_e5m2fnuz, 8): "f8_e5m2fnuz",
    (kDLFloat8_e8m0fnu, 8): "f8_e8m0",
    (kDLFloat6_e2m3fn, 6): "f6_e2m3",
    (kDLFloat6_e3m2fn, 6): "f6_e3m2",
    (kDLFloat4_e2m1fn, 4): "f4_e2m1",
}

# Prototypes of our own, because those of ctypes.pythonapi are shared with every other package.
_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def export(name: str, tensor: Any, stream: int | None) -> object:
    try:
        try:
            return tensor.__dlpack__(stream=stream, max_version=(1, 1), copy=False)
        except TypeError:  # A producer from before DLPack 1.0.
            return tensor.__dlpack__(stream=stream)
    except (BufferError, RuntimeError) as error:
        raise Error(Status.UNSUPPORTED, f"{name} cannot be exported: {error}") from error


def read_capsule(name: str, capsule: object) -> tuple[nbk_view, bool]:
    """Returns the capsule's view, and whether it is marked as read-only."""
    label = _capsule_name(capsule) if type(capsule).__name__ == "PyCapsule" else None
    if label == b"dltensor":
        return _read_tensor(name, DLTensor.from_address(_capsule_pointer(capsule, label))), False
    if label != b"dltensor_versioned":
        raise TypeError(f"{name}.__dlpack__() returned {capsule!r}, not an unused DLPack capsule")
    managed = DLManagedTensorVersioned.from_address(_capsule_pointer(capsule, label))
    if (major := managed.version.major) != DLPACK_MAJOR_VERSION:
        raise Error(Status.UNSUPPORTED, f"{name} is DLPack {major}.x; only 1.x is known")
    flags, tensor = managed.flags, managed.dl_tensor
    if flags & DLPACK_FLAG_BITMASK_IS_COPIED:
        raise Error(Status.UNSUPPORTED, f"{name} was exported as a copy, not as its own memory")
    if flags & DLPACK_FLAG_BITMASK_IS_SUBBYTE_TYPE_PADDED and tensor.dtype.bits < 8:
        raise Error(Status.UNSUPPORTED, f"{name} pads its sub-byte elements; views pack them")
    return _read_tensor(name, tensor), bool(flags & DLPACK_FLAG_BITMASK_READ_ONLY)


def _read_tensor(name: str, tensor: DLTensor) -> nbk_view:
    element, device, rank = tensor.dtype, tensor.device, tensor.ndim
    dtype, lanes = _DTYPES.get((element.code, element.bits)), element.lanes
    if dtype is None or lanes == 0:
        found = f"DLPack type code {element.code} with {element.bits} bits and {lanes} lanes"
        raise Error(Status.UNSUPPORTED, f"{name} has {found}, which is not a format of nibkern")
    kind = DEVICE_KINDS.get(device.device_type)
    if kind is None:
        found = f"DLPack device type {device.device_type}"
        raise Error(Status.UNSUPPORTED, f"{name} has {found}, not a CPU or CUDA one")
    check_rank(name, rank)
    shape = tensor.shape[:rank]
    strides = tensor.strides[:rank] if tensor.strides else contiguous_strides(shape)
    data = tensor.data + tensor.byte_offset if tensor.data else 0
    index = device.device_id if kind == NBK_DEVICE_CUDA else 0
    if device.device_type == kDLCUDAManaged and data:
        # DLPack gives managed memory a device_id of 0, whichever GPU it was allocated for.
        check(lib.nbk_device_of(found_on := nbk_device(), data))
        kind, index = found_on.kind, found_on.index
    view = make_view(data, dtype, kind, index, shape, strides)
    return view if lanes == 1 else reinterpret(name, view, dtype, element.bits * lanes)
