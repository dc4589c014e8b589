"""Reads a model's weights: nbk_model, which is in a library of its own."""

import ctypes
import os
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, NoReturn

from . import _abi as abi
from . import _abi_io
from ._errors import Error, Status
from ._formats import NAMES, Dtype
from ._library import check, io_library, lib
from ._quantize import Quantized
from ._scalars import flag, integer
from ._tracing import eager
from ._view import View, fixed_view

_PARTS = "codes", "scales", "zero_points", "offsets", "tensor_scale", "group_index", "table"


class ModelEntry(NamedTuple):
    """A weight. If it is quantized, `type` names its scheme and `dtype` is None."""

    shape: tuple[int, ...]
    type: str
    dtype: Dtype | None
    bytes: int


def _text(struct: ctypes.Structure, field: str) -> str:
    """By its length, because it may hold a NUL."""
    address = ctypes.c_void_p.from_buffer(struct, getattr(type(struct), field).offset)
    data = ctypes.string_at(address, getattr(struct, f"{field}_bytes"))
    return data.decode(errors="surrogateescape")


def _release_with(owner: object, release: Callable[[Any], None], resource: object) -> None:
    """Not at exit, when another thread or handler may still read it."""
    finalizer: Any = weakref.finalize(owner, release, resource)
    finalizer.atexit = False


class _Files:
    """Owns an nbk_model. A Model's copies and loads share it, since nothing changes it."""

    def __init__(self, name: bytes, flags: int) -> None:
        io, self.handle = io_library(), ctypes.POINTER(_abi_io.nbk_model)()
        options = abi.sized(_abi_io.nbk_model_options, flags=flags)
        check(io.nbk_model_open_with(self.handle, name, options))
        _release_with(self, io.nbk_model_close, self.handle)

    def __deepcopy__(self, _copies: object) -> "_Files":
        return self

    def __reduce__(self) -> NoReturn:
        raise TypeError("a nibkern.Model cannot be pickled; open its path again")


class _Loaded:
    """Owns what the views of one load point into."""

    def __init__(self, files: _Files) -> None:
        self.files, self.backing = files, abi.nbk_tensor()
        _release_with(self, lib.nbk_tensor_destroy, self.backing)


class Model(Mapping[str, ModelEntry]):
    """A model's folder, a safetensors file or index, or a GGUF file, as its weights by name.

    The files stay mapped while this or anything loaded from it is alive. `as_stored` and
    `activation_scales` are the flags of nbk_model_open_with.
    """

    @eager
    def __init__(
        self,
        path: str | bytes | os.PathLike[Any],
        *,
        as_stored: bool = False,
        activation_scales: bool = False,
    ) -> None:
        flags = flag("as_stored", as_stored, _abi_io.NBK_MODEL_AS_STORED)
        flags |= flag("activation_scales", activation_scales, _abi_io.NBK_MODEL_ACTIVATION_SCALES)
        if b"\0" in (name := os.fsencode(path)):
            raise Error(Status.INVALID, f"path is {path!r}, which has a NUL")
        self._files = _Files(name, flags)
        contents = io_library().nbk_model_list(self._files.handle).contents
        self._entries: dict[str, tuple[int, ModelEntry]] = {}
        for index in range(contents.tensor_count):
            entry = contents.tensors[index]
            shape, kind = tuple(entry.shape[: entry.rank]), entry.type.decode()
            listed = ModelEntry(shape, kind, NAMES.get(entry.dtype), entry.bytes)
            self._entries[_text(entry, "name")] = index, listed
        pairs = [contents.metadata[index] for index in range(contents.metadata_count)]
        self.metadata = {_text(pair, "key"): _text(pair, "value") for pair in pairs}

    def __getitem__(self, name: str) -> ModelEntry:
        return self._entries[name][1]

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    @eager
    def load(self, name: str, first: int = 0, count: int | None = None) -> View | Quantized:
        """`count` indices of a weight's first axis, or all from `first` on, in read-only memory."""
        index, entry = self._entries[name]
        first = integer("first", first)
        if count is None:
            count = max((entry.shape[0] if entry.shape else 1) - first, 0)
        owner, out = _Loaded(self._files), abi.sized(abi.nbk_quantized)
        bounds = first, integer("count", count)
        check(io_library().nbk_model_load(out, owner.backing, self._files.handle, index, *bounds))
        present = [part for part in _PARTS if getattr(out, part).dtype]
        parts: dict[str, Any] = {part: fixed_view(getattr(out, part), owner) for part in present}
        if len(parts) == 1:
            codes: View = parts["codes"]
            return codes
        if parts.keys() & {"scales", "zero_points", "offsets"}:
            parts["group"] = tuple(out.group[: out.codes.rank])
        return Quantized(**parts, divides=bool(out.flags & abi.NBK_QUANTIZED_DIVIDES))

    @eager
    def evict(self, name: str) -> None:
        """Gives back the memory that reading a weight made resident. It stays readable."""
        io_library().nbk_model_evict(self._files.handle, self._entries[name][0])
