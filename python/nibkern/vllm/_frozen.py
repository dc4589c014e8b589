"""Refuses to save or replace weights, since packing them freed the parameters that vLLM knows."""

import functools
from typing import Any, NoReturn

from . import SETTING


def refuse(what: str, *_: object, **__: object) -> NoReturn:
    raise RuntimeError(f"nibkern packs a model's weights, and cannot {what}; unset {SETTING}")


refuse_update = functools.partial(refuse, "load others over them")


def forbid_saving(layer: Any) -> None:
    layer.register_state_dict_pre_hook(functools.partial(refuse, "save them"))


@functools.cache
def _guard_workers() -> None:
    """vLLM's first step in either of these throws the weights away."""
    from vllm.v1.worker.gpu_worker import Worker  # Only a worker's process needs it.

    original = Worker.sleep

    def sleep(worker: Any, level: int = 1) -> None:
        if level > 1:
            refuse("load them again after a sleep of level 2")
        original(worker, level)

    Worker.sleep, Worker.reload_weights = sleep, refuse_update


def forbid_updates(model: Any) -> None:
    model.load_weights = refuse_update
    _guard_workers()
