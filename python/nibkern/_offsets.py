"""Makes torch.compile check the offsets of inputs that interleave in memory, if an op writes there.

PyTorch replaces such inputs by their base, builds their offsets into the graph, and has no guard on
them. The graph of one layer's kv[:, 0] and kv[:, 1] would write that layer when given another.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch._C._dynamo.guards import compute_overlapping_tensors
from torch._dynamo import symbolic_convert
from torch._dynamo.guards import GuardBuilder, install_guard
from torch._dynamo.source import TensorProperty, TensorPropertySource


def _storage(tensor: torch.Tensor) -> int:
    address: int = tensor.untyped_storage()._cdata
    return address


def _place(view: torch.Tensor) -> tuple[object, ...]:
    base = None if view._base is None else (tuple(view._base.shape), view._base.stride())
    return view.storage_offset(), base, view.untyped_storage().nbytes()


def _guard(written: set[int], module: torch.fx.GraphModule) -> None:
    sharers: dict[int, list[Any]] = {}
    for node in module.graph.find_nodes(op="placeholder"):
        fake = node.meta.get("example_value")
        if isinstance(fake, torch.Tensor) and fake.layout == torch.strided:
            sharers.setdefault(_storage(fake), []).append(node.meta["grapharg"])
    places = []
    for storage, inputs in sharers.items():
        if storage not in written or len(inputs) == 1:
            continue
        if compute_overlapping_tensors([each.example for each in inputs], symbolic=False):
            for each in inputs:
                offset = TensorPropertySource(each.source, TensorProperty.STORAGE_OFFSET)
                install_guard(offset.make_guard(GuardBuilder.EQUALS_MATCH))
                places.append(_place(each.example))
    if places:  # PyTorch's caches on disk ignore these too, and go by the graph's text.
        with module.graph.inserting_before(module.graph.output_node()):
            module.graph.call_function(torch._assert, (True, f"inputs are at {places}"))
        module.recompile()


class _Written(set[int]):
    """The storages that a graph's ops write, as that graph's finalizer."""

    __call__ = _guard


def watch_offsets(written: Sequence[torch.Tensor]) -> None:
    """Takes fake tensors. Only when Dynamo has finished a graph are all its inputs known."""
    translator = getattr(symbolic_convert.tls, "current_tx", None)
    if translator is None or (graph := translator.output).export:
        return
    written_so_far = next((f for f in graph.register_finalizer_fns if type(f) is _Written), None)
    if written_so_far is None:
        graph.add_graph_finalizer(written_so_far := _Written())
    written_so_far.update(map(_storage, written))
