"""Prepares a call for PyTorch to make its writes functional, around two faults of 2.10 and 2.11.

Both give wrong results with no error, and any operator that writes its arguments meets them.
"""

import operator
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import torch
from torch._subclasses.functional_tensor import FunctionalTensor


def _base_of(tensor: Any) -> Any:
    """The tensor of the graph that this is a view of."""
    base = getattr(tensor, "_inference_mode_base", None)
    base = tensor._base if base is None else base
    return base if base is not None and base.dtype == tensor.dtype else tensor


def as_bases(written: Sequence[Any]) -> tuple[list[Any], list[int]]:
    """The tensors' bases, and where each tensor is within its own.

    PyTorch would place a view by its offset in the storage, which is wrong once the base is an
    input that starts elsewhere, as one layer's part of a pool does.
    """
    bases: list[Any] = []
    places: list[int] = []
    for tensor in written:
        base = _base_of(tensor)
        index = next((i for i, known in enumerate(bases) if known is base), len(bases))
        bases[index : index + 1] = [base]
        offset = tensor.storage_offset() - base.storage_offset()
        places += [index, offset, tensor.dim(), *tensor.shape, *tensor.stride()]
    is_plain = len(bases) == len(written) and all(map(operator.is_, bases, written))
    return bases, [] if is_plain else places


def from_bases(bases: Sequence[torch.Tensor], places: Sequence[int]) -> Iterator[torch.Tensor]:
    numbers = iter(places)
    for index in numbers:
        base, (offset, rank) = bases[index], islice(numbers, 2)
        shape, strides = list(islice(numbers, rank)), list(islice(numbers, rank))
        yield base.as_strided(shape, strides, base.storage_offset() + offset)


def sharing_a_storage(bases: Sequence[Any]) -> Iterator[Any]:
    """Inputs of the graph that are in the storage of an earlier one, as V often is in K's.

    Inductor lets a call write only the first in place, and copies the others from the wrong offset.
    Once another operator has written one, it counts as a storage of its own.
    """
    first_aliases: dict[int, int] = {}
    for tensor in bases:
        if isinstance(tensor, FunctionalTensor):
            aliases = tensor.elem.untyped_storage()._cdata  # Equal for views that the graph took.
            storage = tensor.from_functional().untyped_storage()._cdata
            if first_aliases.setdefault(storage, aliases) != aliases:
                yield tensor
