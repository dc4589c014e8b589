"""Views, and what counts as a tensor."""

import functools
import sys
from collections.abc import Callable, Sequence
from ctypes import c_int32
from typing import Any, Protocol

from ._abi import Extents, nbk_view
from ._described import Described
from ._formats import NAMES, Dtype, check_dtype
from ._layout import check_rank, reinterpret, shape_of, strides_of
from ._library import check, lib
from ._numpy import Numpy
from ._producer import Cupy, Fixed, Jax, Loan, Producer
from ._scalars import INT32, device_name, integer, integers, per_axis, wrong_type
from ._torch import Torch
from ._tracing import maker, query


class _SupportsDLPack(Protocol):
    @property
    def __dlpack__(self) -> Callable[..., Any]: ...

    @property
    def __dlpack_device__(self) -> Callable[..., Any]: ...


_ANY, _CUPY, _FIXED, _JAX, _NUMPY = Producer(), Cupy(), Fixed(), Jax(), Numpy()
_producers: dict[type, Producer] = {}


@functools.cache
def torch_producer() -> Torch:
    return Torch(sys.modules["torch"])


def _find_producer(name: str, tensor: object) -> Producer:
    kind: Any = type(tensor)
    if not hasattr(kind, "__dlpack__") or not hasattr(kind, "__dlpack_device__"):
        raise wrong_type(name, tensor, "a nibkern.View or have __dlpack__ and __dlpack_device__")
    packages = {base.__module__.partition(".")[0] for base in kind.__mro__}
    if "torch" in packages:
        if kind.__torch_dispatch__ is not sys.modules["torch"].Tensor.__torch_dispatch__:
            raise wrong_type(name, tensor, "a tensor that has memory of its own, not a wrapper")
        return torch_producer()
    if "numpy" in packages:
        if (masked := sys.modules.get("numpy.ma")) and issubclass(kind, masked.MaskedArray):
            raise wrong_type(name, tensor, "an array without a mask")
        return _NUMPY
    if "cupy" in packages:
        return _CUPY
    return _JAX if packages & {"jax", "jaxlib"} else _ANY


def producer_of(name: str, tensor: object) -> Producer:
    producer = _producers.get(type(tensor))
    if producer is None:
        producer = _producers[type(tensor)] = _find_producer(name, tensor)
    return producer


def current_streams(gpu: int) -> set[int]:
    """The default stream, and the current one of each library that has such a thing."""
    streams = {0}
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        streams.add(torch_producer().current_stream(gpu))
    if "cupy" in sys.modules:
        streams.add(_CUPY.current_stream(gpu))
    return streams


class View(Described):
    """A tensor's memory, which it keeps alive. Ops take a view wherever they take a tensor.

    With `dtype`, the same bits are seen as that format, sub-byte ones packed low bits first. If
    the sizes differ the last axis, which must be contiguous, grows or shrinks: u8 [N, 64] becomes
    u4 [N, 128].

    Once the tensor has other memory or another layout, ops refuse the view.
    """

    _gpu: int | None
    _loan: Loan
    _struct: nbk_view

    @maker
    def __init__(self, tensor: "Tensor", dtype: Dtype | None = None) -> None:
        source = as_view("tensor", tensor)
        self._gpu, self._loan, self._struct = source._gpu, source._loan, source._struct
        if dtype is not None:
            check_dtype(dtype)
            self._struct = reinterpret("tensor", source._struct, dtype)

    @property
    @query
    def dtype(self) -> Dtype:
        return NAMES[self._struct.dtype]

    @property
    @query
    def device(self) -> str:
        """One of "cpu", "pinned" and "cuda:<index>"."""
        return device_name(self._struct.device)

    @property
    @query
    def shape(self) -> tuple[int, ...]:
        return shape_of(self._struct)

    @property
    @query
    def strides(self) -> tuple[int, ...]:
        """In elements."""
        return strides_of(self._struct)

    def slice(self, axis: int, start: int, count: int, step: int = 1) -> "View":
        """Keeps `count` indices of one axis: start, start + step..."""
        result = object.__new__(View)
        result._slice(self, axis, start, count, step)
        return result

    def reshape(self, shape: Sequence[int]) -> "View":
        """The same elements in row-major order, never copied. One extent may be -1."""
        result = object.__new__(View)
        result._reshape(self, tuple(shape) if isinstance(shape, list) else shape)
        return result

    def permute(self, axes: Sequence[int]) -> "View":
        """Axis i of the result is axis axes[i] of this view."""
        result = object.__new__(View)
        result._permute(self, tuple(axes) if isinstance(axes, list) else axes)
        return result

    @maker
    def _slice(self, view: "View", axis: int, start: int, count: int, step: int) -> None:
        bounds = integer("start", start), integer("count", count), integer("step", step)
        self._derive(view, lib.nbk_view_slice, integer("axis", axis, INT32), *bounds)

    @maker
    def _reshape(self, view: "View", shape: Sequence[int]) -> None:
        extents = integers("shape", shape)
        check_rank("shape", len(extents))
        self._derive(view, lib.nbk_view_reshape, len(extents), Extents(*extents))

    @maker
    def _permute(self, view: "View", axes: Sequence[int]) -> None:
        order = per_axis("axes", axes, view._struct.rank, INT32)
        self._derive(view, lib.nbk_view_permute, (c_int32 * len(order))(*order))

    def _derive(self, view: "View", function: Callable[..., int], *arguments: object) -> None:
        source = as_view("tensor", view)
        self._gpu, self._loan, self._struct = source._gpu, source._loan, nbk_view()
        check(function(self._struct, source._struct, *arguments))

    def __repr__(self) -> str:
        return f"<nibkern.View {self.dtype} {list(self.shape)} on {self.device}>"


Tensor = View | _SupportsDLPack


def as_view(name: str, tensor: Tensor) -> View:
    if isinstance(tensor, View):
        if tensor._gpu is None:  # The library may read host memory outside an op, to check it.
            tensor._loan.producer.renew(name, tensor._loan, None)
        return tensor
    producer = producer_of(name, tensor)
    view = View.__new__(View)
    view._loan = producer.hold(name, tensor)
    view._loan.state = producer.state_of(tensor)
    view._gpu = producer.gpu_of(tensor)
    view._struct = view._loan.view
    return view


def fixed_view(struct: nbk_view, keeper: object) -> View:
    """A read-only view of memory that is no library's tensor, and lasts as long as `keeper`."""
    view = View.__new__(View)
    view._gpu, view._loan, view._struct = None, Loan(_FIXED, None, struct, keeper, True), struct
    return view


def as_views(required: dict[str, Tensor], **optional: Tensor | None) -> dict[str, View]:
    present = {name: tensor for name, tensor in optional.items() if tensor is not None}
    return {name: as_view(name, tensor) for name, tensor in (required | present).items()}


def structs_of(views: dict[str, View]) -> dict[str, nbk_view]:
    return {name: view._struct for name, view in views.items()}
