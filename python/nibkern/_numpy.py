"""NumPy's arrays, whose memory `resize(refcheck=False)` frees under every view and capsule."""

from typing import Any

from ._errors import Error, Status
from ._layout import byte_bounds, shape_of, strides_of
from ._producer import Loan, Producer


def _owned_bytes(array: Any) -> tuple[int, int] | None:
    """The address and size that a view's memory has now, if its owner is one that can move it."""
    owner = array
    while (base := getattr(owner, "base", None)) is not None:
        owner = base
    if hasattr(owner, "untyped_storage"):  # From PyTorch's Tensor.numpy().
        storage = owner.untyped_storage()
        return storage.data_ptr(), storage.nbytes()
    if owner is not array and getattr(getattr(owner, "flags", None), "owndata", False):
        return owner.__array_interface__["data"][0], owner.nbytes
    return None


class Numpy(Producer):
    def state_of(self, tensor: Any) -> object:
        return tensor.__array_interface__, _owned_bytes(tensor)

    def borrow(self, name: str, tensor: Any, waiter: int | None) -> Loan:
        loan = super().borrow(name, tensor, waiter)
        if tensor.base is not None and tensor.size and (owned := _owned_bytes(tensor)):
            (start, size), view = owned, loan.view
            low, high = byte_bounds(shape_of(view), strides_of(view), tensor.itemsize)
            if view.data + low < start or view.data + high > start + size:
                raise Error(Status.INVALID, f"{name} reaches outside the memory of its base")
        return loan
