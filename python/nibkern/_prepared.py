"""Calls that are converted to C's structs once, and then repeated on other tensors of PyTorch.

A server makes the same few hundred calls in every step, and outside a graph most of the host's time
would go to converting their arguments. A repeat skips Python's checks and tells autograd nothing,
so this is for the package's own inference code. C still checks every view.
"""

import threading
from collections.abc import Callable, Hashable
from typing import Any

from ._call import Call, finished_call
from ._view import torch_producer

Tensors = dict[str, Any]


def place_of(tensor: Any) -> Hashable:
    """For a key: all that a view says of a tensor. Addresses are distinct across devices."""
    return tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()


class _Prepared:
    def __init__(self, call: Call, tensors: Tensors) -> None:
        self._call, self._views = call, [call.struct_named(name) for name in tensors]
        call.forget_tensors()
        self._lock = threading.Lock()  # C reads the structs while other threads run.

    def repeat(self, tensors: Tensors) -> None:
        describe = torch_producer().describe
        with self._lock:
            for view, tensor in zip(self._views, tensors.values(), strict=True):
                describe(view, tensor)
            self._call.repeat()


class PreparedCalls:
    """It keeps no tensor alive."""

    def __init__(self) -> None:
        self._calls: dict[Hashable, _Prepared] = {}

    def run(self, key: Hashable, tensors: Tensors, function: Callable[[], object]) -> None:
        """Does what `function` does, which calls one op on the current stream.

        `tensors` has the arguments that may differ between calls, or None, by their names in the
        op, such as "x" or "rope.q". `key` stands for all else, addresses included. The operands
        that hold such a tensor must be made in `function`, since their structs are overwritten.
        """
        tensors = {name: tensor for name, tensor in tensors.items() if tensor is not None}
        key = key, *tensors
        if prepared := self._calls.get(key):
            prepared.repeat(tensors)
            return
        self._calls[key] = _Prepared(finished_call(function), tensors)
