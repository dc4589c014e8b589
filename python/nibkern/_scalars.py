"""Python values as C ones. ctypes alone would wrap or round a value that does not fit."""

import math
import operator
import re
from collections.abc import Iterable, Mapping, Set
from ctypes import c_float
from typing import Any

from . import _abi as abi
from ._errors import Error, Status

INT32 = range(-(1 << 31), 1 << 31)
INT64 = range(-(1 << 63), 1 << 63)
UINT64 = range(1 << 64)


def wrong_type(name: str, value: object, wanted: str) -> TypeError:
    return TypeError(f"{name} is of type {type(value).__name__}, and must be {wanted}")


def _kind(value: object) -> str:
    """NumPy's letter for a scalar of any library: "b" for a bool, "c" for a complex number..."""
    dtype = getattr(value, "dtype", None)
    if isinstance(value, bool) or str(dtype) == "torch.bool":
        return "b"
    return "c" if getattr(dtype, "is_complex", False) else getattr(dtype, "kind", "")


def flag(name: str, value: object, bit: int) -> int:
    """`bit` for True and 0 for False. By its truth, None would be False and "false" True."""
    if type(value) is not bool and (_kind(value) != "b" or getattr(value, "shape", ()) != ()):
        raise wrong_type(name, value, "True or False")
    return bit if value else 0


def needs(name: str, partner: str, value: object) -> None:
    """For an option that was given, and means nothing without another."""
    if value is None:
        raise TypeError(f"{name} needs {partner}")


def integer(name: str, value: Any, limits: range = INT64) -> int:
    if type(value) is not int and _kind(value) == "b":
        raise wrong_type(name, value, "an integer, not a bool")
    try:
        number = int(operator.index(value))
    except TypeError:
        raise wrong_type(name, value, "an integer") from None
    if number not in limits:
        message = f"{name} is {number}, and must be from {limits.start} to {limits.stop - 1}"
        raise Error(Status.INVALID, message)
    return number


def per_axis(name: str, values: Iterable[int], rank: int, limits: range = INT64) -> list[int]:
    numbers = integers(name, values, limits)
    if len(numbers) != rank:
        raise Error(Status.INVALID, f"{name} is {numbers}, and needs one for each of {rank} axes")
    return numbers


def integers(name: str, values: Iterable[int], limits: range = INT64) -> list[int]:
    # A set has its own order: {1, 128}, as C writes a group, would be (128, 1).
    if not isinstance(values, Iterable) or isinstance(values, Set | Mapping | str | bytes):
        raise wrong_type(name, values, "a sequence of integers")
    return [integer(f"{name}[{i}]", value, limits) for i, value in enumerate(values)]


def double(name: str, value: Any) -> float:
    if isinstance(value, float):
        return value
    if _kind(value) in ("b", "c", "S", "U"):  # Each has a __float__.
        raise wrong_type(name, value, "a real number")
    try:
        whole = operator.index(value)
    except TypeError:
        if not hasattr(value, "__float__"):
            raise wrong_type(name, value, "a number") from None
        return float(value)
    if whole.bit_length() > 1023 or float(whole) != whole:
        raise Error(Status.INVALID, f"{name} is {whole}, which a double cannot hold exactly")
    return float(whole)


def single(name: str, value: float) -> float:
    number = double(name, value)
    rounded = c_float(number).value
    if (rounded == 0 or math.isinf(rounded)) and rounded != number:
        raise Error(Status.INVALID, f"{name} is {number}, which is outside the range of f32")
    return rounded


def choice(name: str, value: str, enum: str) -> int:
    known = abi.ENUMS[enum]
    if not isinstance(value, str) or value not in known:
        raise Error(Status.INVALID, f"{name} is {value!r}, and must be one of {', '.join(known)}")
    return known[value]


_HOST_KINDS = {"cpu": abi.NBK_DEVICE_CPU, "pinned": abi.NBK_DEVICE_PINNED}


def parse_device(device: object) -> abi.nbk_device:
    text = str(device)
    if text in _HOST_KINDS:
        return abi.nbk_device(_HOST_KINDS[text], 0)
    if match := re.fullmatch(r"cuda:([0-9]+)", text):
        return abi.nbk_device(abi.NBK_DEVICE_CUDA, integer("the GPU's index", int(match[1]), INT32))
    raise Error(Status.INVALID, f"device is {text!r}, and must be cpu, pinned or cuda:<index>")


def device_name(device: abi.nbk_device) -> str:
    if device.kind == abi.NBK_DEVICE_CUDA:
        return f"cuda:{device.index}"
    return "cpu" if device.kind == abi.NBK_DEVICE_CPU else "pinned"
