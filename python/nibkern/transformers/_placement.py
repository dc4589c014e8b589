"""Finds the parameter that each quantized weight of a checkpoint stands for."""

import re
from typing import Any, NamedTuple

from transformers import core_model_loading as loading
from transformers.conversion_mapping import get_model_conversion_mapping

from .._model import Model
from .._stack import StackPart
from ._common import unsupported
from ._experts import is_experts


class Source(NamedTuple):
    name: str  # In the checkpoint.
    expert: int | None = None
    part: StackPart = "whole"


class Renamer:
    """transformers' own rules, from a checkpoint's names to a model's."""

    def __init__(self, model: Any) -> None:
        rules = get_model_conversion_mapping(model)
        self._renamings = [rule for rule in rules if isinstance(rule, loading.WeightRenaming)]
        self._converters = [rule for rule in rules if isinstance(rule, loading.WeightConverter)]
        self._prefix, self.parameters = model.base_model_prefix, model.state_dict()

    def __call__(self, name: str) -> tuple[str, Any, int]:
        """The new name, any converter that it goes through, and which of its inputs it is."""
        rules = self._renamings, self._converters
        target, pattern = loading.rename_source_key(name, *rules, self._prefix, self.parameters)
        if target not in self.parameters and name in self.parameters:
            return name, None, 0
        for converter in self._converters:
            if pattern in converter.source_patterns:
                return target, converter, converter.source_patterns.index(pattern)
        return target, None, 0


def _source(name: str, module: Any, converter: Any, index: int) -> Source:
    operations = converter.operations if converter else []
    steps = [(type(step), getattr(step, "dim", None)) for step in operations]
    # Such a transpose does nothing to a weight that has its parameter's shape.
    if all(getattr(step, "check_dims", False) for step in operations):
        return Source(name)
    if is_experts(module) and (numbers := re.findall(r"\.(\d+)\.", name)):
        merge, inputs = (loading.MergeModulelist, 0), len(converter.source_patterns)
        if steps == [merge] and inputs == 1:
            return Source(name, int(numbers[-1]))
        if steps == [merge, (loading.Concatenate, 1)] and inputs == 2:
            return Source(name, int(numbers[-1]), "up" if index else "gate")
    kinds = " and ".join(kind.__name__ for kind, _ in steps)
    raise unsupported(f"{name} is quantized, and transformers would load it through {kinds}")


def _check(target: str, shape: tuple[int, ...], sources: list[Source], checkpoint: Model) -> None:
    if sources[0].expert is not None:
        halves = 1 if sources[0].part == "whole" else 2
        places = {source[1:] for source in sources if (source.expert or 0) < shape[0]}
        if not len(sources) == len(places) == shape[0] * halves:
            counts = f"{shape[0] * halves} matrices, and {len(sources)} are stored quantized"
            raise unsupported(f"{target} needs {counts}")
        shape = shape[1] // halves, shape[2]
    for source in sources:
        if (stored := checkpoint[source.name].shape) != shape:
            shapes = f"{list(stored)}, and the model needs {list(shape)}"
            raise unsupported(f"{source.name} has shape {shapes}")


def place(model: Any, checkpoint: Model, rename: Renamer) -> dict[str, list[Source]]:
    """The sources of each parameter. Under "" are those that the model has no place for."""
    placed: dict[str, list[Source]] = {}
    for name, entry in checkpoint.items():
        if entry.dtype is not None:
            continue
        # The reader adds ".weight" to the name of gpt-oss's stacks.
        stored = name.removesuffix(".weight") if len(entry.shape) == 3 else name
        target, converter, index = rename(stored)
        if target in rename.parameters:
            module = model.get_submodule(target.rpartition(".")[0])
            placed.setdefault(target, []).append(_source(name, module, converter, index))
        else:
            placed.setdefault("", []).append(Source(name))
    for target, sources in placed.items():
        if target:
            module = model.get_submodule(target.rpartition(".")[0])
            shape = tuple(rename.parameters[target].shape)
            if type(module).__name__ == "Conv1D" or getattr(module, "is_transposed", False):
                # Only gpt-oss's scheme says which axis is which.
                if checkpoint[sources[0].name].type != "mxfp4" or len(shape) != 3:
                    raise unsupported(f"{target} is quantized, and the model holds it transposed")
                shape = shape[0], shape[2], shape[1]
            _check(target, shape, sources, checkpoint)
    return placed
