"""One call of an op: its tensors, its stream, its workspace and its status word."""

import math
from collections.abc import Callable, Container
from contextvars import ContextVar
from ctypes import POINTER, addressof, c_uint32, cast, create_string_buffer, pointer, sizeof
from typing import Any

from . import _abi as abi
from ._described import Described
from ._errors import Error, Status
from ._faults import raise_faults
from ._formats import BITS, IDS, NAMES
from ._layout import contiguous_strides, shape_of, strides_of
from ._library import check, lib
from ._producer import Loan, Producer
from ._scalars import device_name, flag, wrong_type
from ._streams import LEGACY_DEFAULT, NO_WAIT, Stream, handle_of, is_capturing
from ._view import Tensor, View, as_view, producer_of

_EXEC_SIZE = sizeof(abi.nbk_exec)
_finished: ContextVar[list["Call"] | None] = ContextVar("finished", default=None)


class Operand(Described):
    """A C struct that borrows several views."""

    _struct: object
    _views: dict[str, View]


class Call:
    """Name the tensors in the op's order: the first on a GPU chooses the stream and allocator."""

    __slots__ = (
        "_exec",
        "_gpu",
        "_in_step",
        "_job",
        "_leader",
        "_loans",
        "_stream",
        "_structs",
        "_written",
    )

    def __init__(self, stream: Stream | None, overlap: bool) -> None:
        self._exec = abi.nbk_exec(_EXEC_SIZE, flag("overlap", overlap, abi.NBK_EXEC_OVERLAP))
        self._stream = None if stream is None else handle_of(stream)
        self._gpu: int | None = None
        self._leader: Producer | None = None
        self._in_step: Producer | None = None  # One whose current stream is the op's.
        self._loans: list[Loan] = []
        self._written: list[Loan] = []
        self._structs: dict[str, Any] = {}

    def view(self, name: str, tensor: Tensor, written: bool = False) -> abi.nbk_view:
        if isinstance(tensor, View):
            loan, view, gpu = tensor._loan, tensor._struct, tensor._gpu
            loan.producer.renew(name, loan, None if gpu is None else self._join(loan.producer, gpu))
        else:
            producer = producer_of(name, tensor)
            gpu = producer.gpu_of(tensor)
            loan = producer.borrow(name, tensor, None if gpu is None else self._join(producer, gpu))
            view = loan.view
            self._loans.append(loan)
        if written:
            loan.producer.check_writable(name, loan)
            self._written.append(loan)
        self._structs[name] = view
        return view

    def optional(self, name: str, tensor: Tensor | None, written: bool = False) -> object:
        """The value of a `const nbk_view *` field."""
        return None if tensor is None else pointer(self.view(name, tensor, written))

    def operand(
        self, name: str, operand: Operand, kind: type[Operand], written: Container[str] = ()
    ) -> object:
        require(name, operand, kind)
        for part, view in operand._views.items():
            self.view(f"{name}.{part}", view, part in written)
        self._structs[name] = operand._struct
        return operand._struct

    def _join(self, producer: Producer, gpu: int) -> int:
        """Returns the stream that must wait for a tensor of `producer`, as DLPack spells it."""
        if producer is self._in_step:
            return NO_WAIT
        current = producer.current_stream(gpu)
        if self._gpu is None:
            self._gpu, self._leader = gpu, producer
        elif gpu != self._gpu:
            raise Error(Status.INVALID, f"tensors are on both cuda:{self._gpu} and cuda:{gpu}")
        if self._stream is None:
            self._stream = current or 0
        if current == self._stream:
            self._in_step = producer
            return NO_WAIT
        # A captured stream cannot wait for work outside its graph.
        return NO_WAIT if is_capturing(self._stream) else self._stream or LEGACY_DEFAULT

    def _raw_memory(self, name: str, tensor: Tensor) -> tuple[abi.nbk_view, int]:
        """The library takes these as bare addresses, so it cannot check where they are."""
        site = "cpu" if self._gpu is None else f"cuda:{self._gpu}"
        view = self.view(name, tensor, written=True)
        if (device := device_name(view.device)) not in (site, "pinned"):
            raise Error(Status.INVALID, f"{name} is on {device}, and the op runs on {site}")
        return view, (view.data or 0) + view.offset * BITS[NAMES[view.dtype]] // 8

    def _use_status(self, tensor: Tensor) -> None:
        view, address = self._raw_memory("device_status", tensor)
        dtype, shape = NAMES[view.dtype], shape_of(view)
        if dtype not in ("i32", "u32") or math.prod(shape) != 1 or address % 4:
            message = f"device_status is {dtype} {list(shape)}, and must be one aligned i32 or u32"
            raise Error(Status.INVALID, message)
        self._exec.device_status = cast(address, POINTER(c_uint32))

    def _use_workspace(self, tensor: Tensor) -> None:
        view, address = self._raw_memory("workspace", tensor)
        bits, shape = BITS[NAMES[view.dtype]], shape_of(view)
        axes = zip(shape, strides_of(view), contiguous_strides(shape), strict=True)
        if bits < 8 or (all(shape) and any(n > 1 and got != dense for n, got, dense in axes)):
            raise Error(Status.INVALID, "workspace must be contiguous, in a format of whole bytes")
        self._exec.workspace, self._exec.workspace_bytes = address, math.prod(shape) * bits // 8

    def run(
        self,
        op: Callable[..., int],
        *arguments: object,
        device_status: Tensor | None = None,
        workspace: Tensor | None = None,
        workspace_bytes: Callable[[], int] | None = None,
        cpu_needs_workspace: bool = False,
    ) -> None:
        if self._gpu is not None:
            raise_faults(self._gpu)
        if device_status is not None:
            self._use_status(device_status)
        if workspace is not None:
            self._use_workspace(workspace)
        if workspace is not None or (self._gpu is None and not cpu_needs_workspace):
            workspace_bytes = None
        for loan in self._written:  # Before the op, which may write and then fail.
            loan.producer.mark_written(loan.tensor)
        self._job = op, arguments, workspace_bytes
        self._launch()
        if (calls := _finished.get()) is not None:
            calls.append(self)

    @property
    def allocates_cheaply(self) -> bool:
        """Other memory is mapped for each call, and puts nodes of its own in a graph."""
        return self._leader is not None and self._leader.has_allocator

    def struct_named(self, name: str) -> Any:
        """The one that C read for an argument such as "x", or a part of one such as "rope.q"."""
        argument, _, part = name.partition(".")
        return getattr(self._structs[argument], part) if part else self._structs[argument]

    def forget_tensors(self) -> None:
        self._loans, self._written = [], []

    def repeat(self) -> None:
        """Runs the op again on its structs as they now are, on the stream that is now current."""
        if self._gpu is not None and self._leader:
            raise_faults(self._gpu)
            self._stream = self._leader.current_stream(self._gpu)
        self._launch()

    def _launch(self) -> None:
        op, arguments, workspace_bytes = self._job
        self._exec.stream = self._stream
        if workspace_bytes is None:
            check(op(self._exec, *arguments))
            return
        self._exec.workspace, self._exec.workspace_bytes = None, (size := workspace_bytes())
        if size and self._gpu is not None:
            self._run_with_memory(op, arguments, self._gpu, size)
            return
        if self._gpu is None:
            memory = create_string_buffer(size)
            self._exec.workspace = addressof(memory)
        check(op(self._exec, *arguments))

    def _run_with_memory(
        self, op: Callable[..., int], arguments: tuple[object, ...], gpu: int, size: int
    ) -> None:
        """Both allocators work in the stream's order, so the memory can go back at once."""
        if self._leader and (memory := self._leader.allocate(size, gpu, self._stream or 0)):
            self._exec.workspace = memory[0]
            check(op(self._exec, *arguments))
            return
        tensor, device = abi.nbk_tensor(), abi.nbk_device(abi.NBK_DEVICE_CUDA, gpu)
        options = abi.sized(
            abi.nbk_tensor_options, flags=abi.NBK_TENSOR_STREAM_ORDERED, stream=self._stream
        )
        try:
            check(lib.nbk_tensor_create(tensor, IDS["u8"], device, 1, abi.Extents(size), options))
            self._exec.workspace = tensor.view.data
            check(op(self._exec, *arguments))
        finally:
            lib.nbk_tensor_destroy(tensor)


def finished_call(function: Callable[[], object]) -> Call:
    """Runs a function that calls one op."""
    calls: list[Call] = []
    token = _finished.set(calls)
    try:
        function()
    finally:
        _finished.reset(token)
    (call,) = calls
    return call


def require(name: str, operand: object, kind: type[Operand]) -> None:
    if not isinstance(operand, kind):
        raise wrong_type(name, operand, f"a nibkern.{kind.__name__}")


def struct_of(name: str, operand: Operand, kind: type[Operand]) -> Any:
    """For a function that is no op, what Call.operand gives an op."""
    require(name, operand, kind)
    for part, view in operand._views.items():
        as_view(f"{name}.{part}", view)
    return operand._struct
