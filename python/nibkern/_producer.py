"""What is known about the library that a tensor comes from."""

import sys
from typing import Any

from . import _dlpack
from ._abi import NBK_DEVICE_CUDA, nbk_view
from ._errors import Error, Status
from ._streams import NO_WAIT


class Loan:
    """A tensor's memory, which this keeps alive. Its library may still move it: see `renew`."""

    __slots__ = ("keeper", "producer", "read_only", "state", "tensor", "view")

    def __init__(
        self, producer: "Producer", tensor: Any, view: nbk_view, keeper: object, read_only: bool
    ) -> None:
        self.producer = producer
        self.tensor = tensor
        self.view = view
        self.keeper = keeper
        self.read_only = read_only
        self.state: object = None


class Producer:
    """Any library, by the DLPack protocol alone."""

    has_allocator = False  # Whether `allocate` gives memory.

    def gpu_of(self, tensor: Any) -> int | None:
        device_type, index = tensor.__dlpack_device__()
        if device_type == _dlpack.kDLCUDAManaged:  # Only its address says which GPU it is for.
            index = self.borrow("a managed tensor", tensor, NO_WAIT).view.device.index
        return int(index) if _dlpack.DEVICE_KINDS.get(device_type) == NBK_DEVICE_CUDA else None

    def current_stream(self, gpu: int) -> int | None:
        return None

    def borrow(self, name: str, tensor: Any, waiter: int | None) -> Loan:
        """`waiter` is DLPack's `stream`: the one that must wait for the tensor's pending work."""
        capsule = _dlpack.export(name, tensor, waiter)
        view, read_only = _dlpack.read_capsule(name, capsule)
        return Loan(self, tensor, view, capsule, read_only)

    def hold(self, name: str, tensor: Any) -> Loan:
        """Borrows for longer than one call. Each op that uses the loan renews it."""
        return self.borrow(name, tensor, None)

    def state_of(self, tensor: Any) -> object:
        """Something quick to read that changes with the tensor's address or layout, or None."""
        return None

    def renew(self, name: str, loan: Loan, waiter: int | None) -> None:
        """Checks that a held loan still describes its tensor, and waits as `borrow` does."""
        state = self.state_of(loan.tensor)
        if state is not None and state == loan.state and waiter in (None, NO_WAIT):
            return
        fresh = self.borrow(name, loan.tensor, waiter)
        if bytes(fresh.view) != bytes(loan.view):
            change = "has moved or changed its layout since nibkern borrowed it"
            raise Error(Status.INVALID, f"{name} {change}; make the object that holds it again")
        loan.read_only, loan.state = fresh.read_only, state

    def check_writable(self, name: str, loan: Loan) -> None:
        if loan.read_only:
            raise Error(Status.INVALID, f"{name} is written, but it is read-only")

    def mark_written(self, tensor: Any) -> None:
        """Tells the library that an op changes the tensor's values."""

    def allocate(self, size: int, gpu: int, stream: int) -> tuple[int, object] | None:
        """An address and its owner, if the library has an allocator that is safe in a graph."""
        return None


class Fixed(Producer):
    """The package itself, whose memory never moves."""

    def renew(self, name: str, loan: Loan, waiter: int | None) -> None:
        pass


class Cupy(Producer):
    def current_stream(self, gpu: int) -> int:
        return int(sys.modules["cupy"].cuda.get_current_stream(gpu).ptr)

    def hold(self, name: str, tensor: Any) -> Loan:
        return self.borrow(name, tensor, NO_WAIT)

    def state_of(self, tensor: Any) -> object:
        return tensor.data.ptr, tensor.shape, tensor.strides, tensor.dtype


class Jax(Producer):
    def state_of(self, tensor: Any) -> object:
        return tensor.is_deleted()

    def borrow(self, name: str, tensor: Any, waiter: int | None) -> Loan:
        if tensor.is_deleted():
            raise Error(Status.INVALID, f"{name} is a JAX array that was deleted or donated")
        # JAX hands any `stream` to CUDA as a handle, and has no export that does not wait.
        if waiter == NO_WAIT:
            message = f"{name} is a JAX array; make a nibkern.View of it before the capture"
            raise Error(Status.UNSUPPORTED, message)
        return super().borrow(name, tensor, waiter)

    def check_writable(self, name: str, loan: Loan) -> None:
        # Its capsules do not say so.
        raise Error(Status.INVALID, f"{name} is written, but a JAX array is read-only")
