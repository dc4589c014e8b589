"""The benchmark's method: replays of one CUDA graph that cycles through cold sets."""

import math
import statistics
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import torch

COLD_BYTES = 400_000_000
FEWEST_CALLS = 8
REPEATS = 15
SETTLING_SECONDS = 0.02

F32, F16, BF16, E4M3 = torch.float32, torch.float16, torch.bfloat16, torch.float8_e4m3fn


@dataclass(frozen=True)
class Result:
    peer: str
    us: float | None  # None if the peer failed.
    note: str = ""  # Why it failed, or which of its forms was fastest.
    is_absent: bool = False


def attempt(peer: str, time_us: Callable[[], float], note: str = "") -> Result:
    try:
        return Result(peer, time_us(), note)
    except Exception as error:  # Many are private ops, which a version or a card may lack.
        return Result(peer, None, str(error).partition("\n")[0] or repr(error))


def fastest(results: Iterable[Result]) -> Result:
    """The first, if all have failed."""
    return min(results, key=lambda result: math.inf if result.us is None else result.us)


def capture(run: Callable[[int], None], sets: int) -> tuple[torch.cuda.CUDAGraph, int]:
    """A graph that cycles through the sets, and the number of calls in it."""
    calls = math.ceil(FEWEST_CALLS / sets) * sets
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for call in range(calls):
            run(call % sets)
    return graph, calls


def replay_us(graph: torch.cuda.CUDAGraph, calls: int, is_small: bool = False) -> float:
    """A graph that is too small to clear L2 by itself has that done, untimed, before a replay."""
    filler = torch.empty(COLD_BYTES if is_small else 0, dtype=torch.uint8, device="cuda")
    marks = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(REPEATS)]
    settled = time.monotonic() + SETTLING_SECONDS
    while time.monotonic() < settled:
        graph.replay()
        torch.cuda.synchronize()
    graph.replay()
    for start, end in marks:
        filler.fill_(1)
        start.record()
        graph.replay()
        end.record()
    torch.cuda.synchronize()
    return 1e3 * statistics.median(float(start.elapsed_time(end)) for start, end in marks) / calls


def time_calls(call: Callable[[int], torch.Tensor], sets: int) -> tuple[float, torch.Tensor]:
    """For a call that returns its output: the time, and what the replays gave for each set."""
    # A first call makes handles and loads kernels, which a capture does not allow.
    outs = [call(0)] * sets

    def run(i: int) -> None:
        outs[i] = call(i)

    graph, calls = capture(run, sets)
    for out in outs:
        out.fill_(math.nan)
    return replay_us(graph, calls), torch.stack(outs)
