"""One layer's random experts and routings, before each peer lays them out in its own way."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from peer_ops.timing import BF16, COLD_BYTES, FEWEST_CALLS
from peer_ops.weights import pack_nibbles

E2M1 = [0, 0.5, 1, 1.5, 2, 3, 4, 6]
E8M0_BIAS = 127

# The call on a set. Its output may have columns of padding.
PreparedExperts = Callable[[int], Tensor]


@dataclass(frozen=True)
class Model:
    experts: int
    choices: int
    hidden: int
    width: int
    is_gpt_oss: bool  # Its gate and up are interleaved, and clamped. Otherwise they are joined.


class Stack:
    """[experts, rows, columns] of bf16, int4 or mxfp4. A 4-bit code has a byte to itself here."""

    def __init__(self, scheme: str, shape: tuple[int, int, int], device: str) -> None:
        self.scheme = scheme
        if scheme == "bf16":
            self.codes = torch.empty(shape, dtype=BF16, device=device).normal_(0, 0.02)
            self.scales = self.codes.new_empty(0)
        else:
            self.codes = torch.randint(16, shape, dtype=torch.uint8, device=device)
            groups = *shape[:2], shape[2] // (128 if scheme == "int4" else 32)
            if scheme == "int4":
                self.scales = self.codes.new_empty(groups, dtype=BF16).uniform_(2**-9, 2**-7)
            else:
                self.scales = self.codes.new_empty(groups).random_(E8M0_BIAS - 9, E8M0_BIAS - 6)
        self.bytes: int = self.codes.nbytes // (1 if scheme == "bf16" else 2) + self.scales.nbytes

    def packed_codes(self) -> Tensor:
        """Two codes to a byte."""
        words = pack_nibbles(self.codes.flatten(0, 1))
        return words.view(torch.uint8).unflatten(0, self.codes.shape[:2])

    def values(self, expert: int) -> Tensor:
        codes = self.codes[expert]
        if self.scheme == "bf16":
            return codes.float()
        scales = self.scales[expert].float()
        if self.scheme == "int4":
            levels = codes.float() - 8
        else:
            levels = scales.new_tensor(E2M1 + [-level for level in E2M1])[codes.long()]
            scales = torch.exp2(scales - E8M0_BIAS)
        return (levels.view(*scales.shape, -1) * scales[..., None]).flatten(1)


class Experts:
    def __init__(self, model: Model, scheme: str, device: str) -> None:
        self.model = model
        self.up = Stack(scheme, (model.experts, 2 * model.width, model.hidden), device)
        self.down = Stack(scheme, (model.experts, model.hidden, model.width), device)
        # Set i takes copy i % copies. A call with a few tokens reads only some of the experts.
        self.copies = math.ceil(2 * COLD_BYTES / (self.up.bytes + self.down.bytes))

    def output(self, expert: int, x: Tensor) -> Tensor:
        """For one token, in f32."""
        both = self.up.values(expert) @ x.float()
        if self.model.is_gpt_oss:
            gate, up = both[::2].clamp(max=7), both[1::2].clamp(-7, 7)
            hidden = gate * torch.sigmoid(1.702 * gate) * (up + 1)
        else:
            gate, up = both.chunk(2)
            hidden = gate * torch.sigmoid(gate) * up
        return self.down.values(expert) @ hidden


class Routings:
    """The sets' logits, ids and weights, each [sets, tokens, ...], and the x that they share."""

    def __init__(self, experts: Experts, tokens: int) -> None:
        model, copies, device = experts.model, experts.copies, experts.up.codes.device
        self.sets = math.ceil(FEWEST_CALLS / copies) * copies
        places = torch.rand(self.sets, tokens, model.experts, device=device).argsort(2)
        if tokens == 1:
            # One order, shifted from set to set, so that a cycle reads each expert of a copy once.
            self.sets = model.experts // model.choices * copies
            shifts = torch.arange(self.sets, device=device) // copies * model.choices
            places = (places[0] + shifts[:, None, None]) % model.experts
        # bf16 holds these exactly, so none tie.
        self.logits = (places / 32).to(BF16)
        best, ids = self.logits.float().topk(model.choices)
        self.ids, self.weights = ids.int(), best.softmax(2)
        self.x = torch.randn(tokens, model.hidden, dtype=BF16, device=device)

    def wanted(self, experts: Experts, index: int, token: int) -> Tensor:
        outputs = [experts.output(id_, self.x[token]) for id_ in self.ids[index, token].tolist()]
        return self.weights[index, token] @ torch.stack(outputs)
