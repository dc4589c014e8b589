"""What was built, loading it onto a GPU, and waiting for one."""

from ._abi import NBK_DEVICE_CUDA
from ._library import check, lib
from ._scalars import parse_device
from ._streams import Stream, handle_of
from ._view import current_streams


def version() -> tuple[int, int, int]:
    """The library's major, minor and patch version."""
    number: int = lib.nbk_version()
    return number // 10000, number // 100 % 100, number % 100


def cuda_architectures() -> tuple[str, ...]:
    """The GPU code in the library, such as ("sm_90", "compute_90"); empty without CUDA."""
    listed: str = lib.nbk_cuda_architectures().decode()
    return tuple(listed.split(",")) if listed else ()


def warm_up(device: object, /) -> None:
    """Loads every kernel onto a GPU. Call it before capturing a graph or timing.

    `device` is "cpu", "pinned" or "cuda:<index>", or prints as one, like a torch tensor's device.
    """
    check(lib.nbk_warm_up(parse_device(device)))


def synchronize(device: object, /, *, stream: Stream | None = None) -> None:
    """Waits for a stream, and then does as `check_faults`. `device` is as for `warm_up`.

    Without `stream` it waits for each one that an op could have chosen: the default stream, and the
    current ones of PyTorch and CuPy.
    """
    where = parse_device(device)
    if stream is not None:
        handles = {handle_of(stream)}
    else:
        handles = current_streams(where.index) if where.kind == NBK_DEVICE_CUDA else {0}
    for handle in handles:
        check(lib.nbk_synchronize(where, handle))


def check_faults(device: object, /) -> None:
    """Raises, once, if an op with no `device_status` has met a fault there. It does not wait."""
    check(lib.nbk_check_faults(parse_device(device)))
