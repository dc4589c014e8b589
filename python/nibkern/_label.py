"""A packed weight's or stack's label as text: its shape, and then C's label, compressed."""

import base64
import binascii
import zlib
from ctypes import Structure, sizeof

from . import _abi as abi
from ._errors import Error, Status
from ._scalars import wrong_type


def label_text(shape: tuple[int, ...], label: Structure) -> str:
    return "x".join(map(str, shape)) + ":" + base64.b64encode(zlib.compress(bytes(label))).decode()


def labelled_shape(text: str) -> tuple[int, ...]:
    return tuple([int(extent) for extent in text.partition(":")[0].split("x")])


def read_label(text: str, kind: type[abi.Struct]) -> tuple[tuple[int, ...], abi.Struct]:
    if not isinstance(text, str):
        raise wrong_type("label", text, "a str")
    try:
        data = zlib.decompress(base64.b64decode(text.partition(":")[2]))
        if len(data) == sizeof(kind):
            return labelled_shape(text), kind.from_buffer_copy(data)
    except (ValueError, binascii.Error, zlib.error):
        pass
    raise changed_label()


def changed_label() -> Error:
    return Error(Status.INVALID, "label was changed, or not made by nibkern")
