"""The host's time for one call of the Python package, on tensors too small to matter."""

import argparse
import time
from collections.abc import Callable

import torch
from torch.fx.experimental.proxy_tensor import make_fx

import nibkern

CALLS, ROUNDS = 200, 25


def microseconds(call: Callable[[], object], device: torch.device) -> float:
    times = []
    for _ in range(ROUNDS):
        if device.type == "cuda":  # A full launch queue would block the host.
            torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(CALLS):
            call()
        times.append(time.perf_counter() - start)
    return min(times) / CALLS * 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    device = torch.device(parser.parse_args().device)

    def ones(*shape: int, dtype: torch.dtype = torch.float16) -> torch.Tensor:
        return torch.ones(shape, dtype=dtype, device=device)

    x, out, matrix, norm = ones(1, 16), ones(1, 16), ones(16, 16), ones(16)
    x_view, out_view, weight = nibkern.View(x), nibkern.View(out), nibkern.Weight(matrix)
    q, attended, cache = ones(1, 1, 16), ones(1, 1, 16), nibkern.Cache(ones(2, 16, 1, 16))
    table = nibkern.PageTable(ones(1, 1, dtype=torch.int32), ones(1, dtype=torch.int32))
    packed = nibkern.weight_pack(ones(4096, dtype=torch.uint8), matrix)
    as_operator = make_fx(lambda: nibkern.matmul(out, x, packed))().forward
    cases: dict[str, Callable[[], object]] = {
        "cast": lambda: nibkern.cast(out, x),
        "cast, of views": lambda: nibkern.cast(out_view, x_view),
        "matmul": lambda: nibkern.matmul(out, x, weight),
        "matmul, with a norm": lambda: nibkern.matmul(out, x, weight, norm=norm, epsilon=1e-5),
        "attention": lambda: nibkern.attention(attended, q, cache, cache, table),
        "matmul, as an operator": as_operator,
        "torch copy_": lambda: out.copy_(x),
        "torch linear": lambda: torch.nn.functional.linear(x, matrix),
    }
    for name, call in cases.items():
        print(f"{name:22} {microseconds(call, device):6.1f} us")


if __name__ == "__main__":
    main()
