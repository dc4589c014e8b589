"""Raises for the faults that ops with no `device_status` met on a GPU."""

import atexit
import functools

from . import _abi as abi
from ._library import check, lib


@functools.cache
def _watched(gpu: int) -> abi.nbk_device:
    """A program's last op has no later call, so its fault is printed at exit."""
    atexit.register(raise_faults, gpu)
    return abi.nbk_device(abi.NBK_DEVICE_CUDA, gpu)


def raise_faults(gpu: int) -> None:
    check(lib.nbk_check_faults(_watched(gpu)))
