"""A small layer of attention and experts, with operands of every origin."""

import torch

import nibkern as nk
from nibkern.pytorch import PackedStack, PackedWeight
from support import halves, ints


def packed(matrix):
    size = nk.weight_packed_size(matrix, torch.empty(0).device)
    return nk.weight_pack(torch.empty(size, dtype=torch.uint8), matrix)


def stacked(experts, part="whole"):
    size = nk.stack_size(len(experts), experts, experts.device, part=part)
    stack = nk.Stack(torch.empty(size, dtype=torch.uint8), len(experts), experts, part=part)
    nk.stack_pack(stack, 0, experts, part=part)
    return stack


class Decoder(torch.nn.Module):
    def __init__(self, seed):
        super().__init__()
        torch.manual_seed(seed)
        codes = nk.View(torch.randint(256, (64, 16), dtype=torch.uint8), "i4")
        self.qk = PackedWeight(packed(nk.Quantized(codes, halves(64, 1) / 30, group=(1, 32))))
        self.v = torch.nn.Parameter(halves(32, 32) / 6)
        self.router = torch.nn.Parameter(halves(4, 32))
        self.up = PackedStack(stacked(halves(4, 32, 32) / 6, "joined"))
        self.down = PackedStack(stacked(halves(4, 32, 16) / 4))
        self.register_buffer("kv", torch.zeros(2, 2, 16, 1, 32).half())
        self.register_buffer("pages", ints([0, 1]))
        self.register_buffer("angles", torch.rand(2, 32, 16))

    def forward(self, x, positions):
        tokens = x.shape[0]
        qkv = x.new_empty(tokens, 3, 1, 32)
        nk.matmul(qkv.view(tokens, 96)[:, : self.qk.rows], x, self.qk)
        q, k, v = qkv[:, 0], qkv[:, 1], qkv[:, 2]
        nk.matmul(v[:, 0], x, nk.Weight(self.v))
        keys, values = nk.Cache(self.kv[0]), nk.Cache(self.kv[1])
        rope = nk.Rope(positions, self.angles[0], self.angles[1], q=q, q_out=q)
        nk.cache_append(keys, values, k, v, positions, rope=rope)
        table = nk.PageTable(self.pages, positions[-1:] + 1)
        attended = x.new_empty(tokens, 1, 32)
        nk.attention(attended, q, keys, values, table, max_length=32 + tokens, scale=0.2)
        hidden, logits = attended[:, 0], x.new_empty(tokens, self.up.experts)
        nk.matmul(logits, hidden, nk.Weight(self.router))
        ids, weights = positions.new_empty(tokens, 2), x.new_empty(tokens, 2)
        nk.route(ids, weights, logits, renormalize=True)
        out = x.clone()
        nk.moe(out, hidden, ids, weights, self.up, self.down, activation="silu", residual=out)
        return out
