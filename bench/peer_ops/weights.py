"""Random operands for the matmul's peers, before each lays them out in its own way."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from peer_ops.timing import E4M3

# The call on a set, the values of the x that it uses, and those of the weights' sampled rows.
PreparedMatmul = tuple[Callable[[int], Tensor], Tensor, Tensor]
SAMPLED_ROWS = slice(None, None, 509)


@dataclass(frozen=True)
class Int4Scheme:
    group: int
    has_zero_points: bool

    @property
    def bytes_per_weight(self) -> float:
        return 0.5 + (2.5 if self.has_zero_points else 2) / self.group


class Int4Matrix:
    """A value is (code - zero point) * scale. A symmetric scheme's zero points are all 8."""

    def __init__(self, scheme: Int4Scheme, x: Tensor, rows: int) -> None:
        self.codes = x.new_empty(rows, x.shape[1], dtype=torch.uint8).random_(0, 16)
        self.scales = x.new_empty(rows, x.shape[1] // scheme.group).uniform_(2**-9, 2**-7)
        self.zero_points = torch.full_like(self.scales, 8, dtype=torch.uint8)
        if scheme.has_zero_points:
            self.zero_points.random_(0, 16)

    def sample(self) -> Tensor:
        codes, zero_points, scales = (
            part[SAMPLED_ROWS].float().unflatten(1, (self.scales.shape[1], -1))
            for part in (self.codes, self.zero_points, self.scales)
        )
        return ((codes - zero_points) * scales).flatten(1)


def pack_nibbles(codes: Tensor) -> Tensor:
    """Eight codes of a row to an int32, the first in the lowest bits."""
    return (codes[:, ::2] | codes[:, 1::2] << 4).contiguous().view(torch.int32)


def quantize_rows(values: Tensor) -> tuple[Tensor, Tensor]:
    """fp8 codes, and a column of f32 scales."""
    scales = values.float().abs().amax(1, keepdim=True) / torch.finfo(E4M3).max
    return (values / scales).to(E4M3), scales


class F8Operands:
    """fp8 x with a scale for each token, and fp8 weights with one for each row."""

    def __init__(self, x: Tensor, sets: int, rows: int) -> None:
        self.x, self.x_scales = quantize_rows(x)
        codes, scales = quantize_rows(x.new_empty(rows, x.shape[1]).normal_(0, 0.02))
        self.codes, self.scales = copies(codes, sets), copies(scales, sets)

    def with_call(self, call: Callable[[int], Tensor]) -> PreparedMatmul:
        sample = self.codes[0][SAMPLED_ROWS].float() * self.scales[0][SAMPLED_ROWS]
        return call, self.x.float() * self.x_scales, sample


def copies(tensor: Tensor, sets: int) -> list[Tensor]:
    return [tensor.clone() for _ in range(sets)]
