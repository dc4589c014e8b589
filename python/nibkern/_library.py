"""Loads the shared library, and turns its statuses into exceptions."""

import ctypes
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

from . import _abi_io, _prototypes
from ._errors import Error, Status


def _load(file: str, prototypes: dict[str, tuple[Any, ...]]) -> ctypes.CDLL:
    library = ctypes.CDLL(str(Path(__file__).with_name(file)))
    for name, (result, *parameters) in prototypes.items():
        function = getattr(library, name)
        function.restype = result
        function.argtypes = parameters
    return library


try:
    lib = _load("libnibkern.so.1", _prototypes.PROTOTYPES)
except OSError as error:
    raise ImportError(f"nibkern runs only from an installed wheel: {error}") from error


@functools.cache
def io_library() -> ctypes.CDLL:
    try:
        return _load("libnibkern_io.so.1", _abi_io.PROTOTYPES)
    except OSError as error:
        advice = "build the wheel with Jansson's headers installed, or with //dist:libnibkern_io"
        raise Error(Status.UNAVAILABLE, f"no checkpoint reader ({error}); {advice}") from error


def check(status: int) -> None:
    if status:
        raise Error(Status(status), lib.nbk_last_error().decode(errors="replace"))


def query_bytes(query: Callable[..., int], *arguments: object) -> int:
    size = ctypes.c_uint64()
    check(query(size, *arguments))
    return size.value
