"""A valid call of each op with all of its tensors, for the rules that hold for every operand."""

import torch

import nibkern as nk
from support import ints


class Tensors(dict):
    """Makes tensors under the names that messages give them, and notes those that are written."""

    def __init__(self, route=lambda tensor: tensor):
        self.route, self.written = route, set()

    def read(self, name, *shape, dtype=torch.half, like=None):
        self[name] = torch.ones(shape, dtype=dtype) if like is None else like
        return self.route(self[name])

    def out(self, name, *shape, **options):
        self.written.add(name)
        return self.read(name, *shape, **options)

    def indices(self, name, *values):
        return self.read(name, like=ints(*values))

    def status(self):
        return {"device_status": self.out("device_status", like=ints(0))}

    def workspace(self):
        return {"workspace": self.out("workspace", 1 << 20, dtype=torch.uint8)}

    def weight(self, name, *batch):
        return nk.Weight(self.read(f"{name}.matrix", *batch, 16, 16))

    def fp8(self, name):
        codes = self.read(f"{name}.codes", 16, 16, dtype=torch.float8_e4m3fn)
        return nk.Quantized(codes, self.read(f"{name}.scales", 1, 1))

    def quantized(self, name, make):
        return nk.Quantized(
            make(f"{name}.codes", 16, 16, dtype=torch.int8),
            make(f"{name}.scales", 1, 1),
            zero_points=make(f"{name}.zero_points", 1, 1),
        )

    def cache(self, name, make):
        return nk.Cache(
            make(f"{name}.data", 2, 16, 1, 16, dtype=torch.int8),
            make(f"{name}.scales", 2, 16, 1, 1),
            zero_points=make(f"{name}.zero_points", 2, 16, 1, 1),
        )

    def table(self):
        pages, lengths = self.indices("table.pages", 0), self.indices("table.lengths", 1)
        return nk.PageTable(pages, lengths, indptr=self.indices("table.indptr", 0, 1))


def fill(op, *parameters):
    return lambda t: (
        op,
        [t.out("out", 4), *parameters],
        {"device_offset": t.read("device_offset", 1, dtype=torch.int64)},
    )


def packed(t):
    matrix = torch.ones(16, 16).half()
    size = nk.weight_packed_size(matrix, matrix.device)
    return nk.weight_pack(t.read("weight.buffer", size, dtype=torch.uint8), matrix)


def stack(make, name, part="whole"):
    experts = torch.ones(2, 16 if part == "whole" else 32, 16).half()
    size = nk.stack_size(2, experts, experts.device, part=part)
    result = nk.Stack(make(f"{name}.buffer", size, dtype=torch.uint8), 2, experts, part=part)
    nk.stack_pack(result, 0, experts, part=part)
    return result


def fp8_row(t):
    codes = t.out("out.codes", 1, 16, dtype=torch.float8_e4m3fn)
    return nk.Quantized(codes, t.out("out.scales", 1, 1, dtype=F32), group=(1, 0))


def rope(t):
    angles = t.read("rope.cos", 1, 8, dtype=F32), t.read("rope.sin", 1, 8, dtype=F32)
    q, q_out = t.read("rope.q", 1, 1, 16), t.out("rope.q_out", 1, 1, 16)
    return nk.Rope(t.indices("rope.positions", 0), *angles, q=q, q_out=q_out)


def conv(t, channels):
    weight, states = t.read("conv.weight", channels, 4), t.out("conv.states", 1, channels, 3)
    return nk.Conv(weight, states, bias=t.read("conv.bias", channels))


def state_batch(t):
    return nk.StateBatch(
        t.indices("batch.start_slots", 0),
        t.indices("batch.final_slots", 0),
        query_starts=t.indices("batch.query_starts", 0, 1),
        kept_slots=t.indices("batch.kept_slots", -1),
    )


F32 = torch.float32
# A further form of an op is named "op:form".
BUILDERS = {
    "cast": lambda t: (nk.cast, [t.out("out", 4), t.read("x", 4)], {}),
    "fill_constant": lambda t: (nk.fill_constant, [t.out("out", 4), 2], {}),
    "fill_bits": fill(nk.fill_bits),
    "fill_uniform": fill(nk.fill_uniform, 0, 1),
    "fill_integers": fill(nk.fill_integers, 0, 1),
    "fill_normal": fill(nk.fill_normal, 0, 1),
    "quantize": lambda t: (
        nk.quantize,
        [t.quantized("out", t.out), t.read("x", 16, 16)],
        t.status() | t.workspace(),
    ),
    "dequantize": lambda t: (
        nk.dequantize,
        [t.out("out", 16, 16), t.quantized("x", t.read)],
        t.status(),
    ),
    "weight_pack": lambda t: (
        nk.weight_pack,
        [t.out("buffer", 1 << 16, dtype=torch.uint8), t.quantized("matrix", t.read)],
        t.status(),
    ),
    "weight_dequantize": lambda t: (
        nk.weight_dequantize,
        [t.out("out", 16, 16), packed(t)],
        t.status(),
    ),
    "matmul": lambda t: (
        nk.matmul,
        [t.out("out", 16), t.read("x", 16), t.weight("weight")],
        {name: t.read(name, 16) for name in ("bias", "residual", "up_bias", "norm")}
        | {"up": t.weight("up"), "epsilon": 1e-5, **t.status(), **t.workspace()},
    ),
    "matmul:fp8": lambda t: (
        nk.matmul,
        [t.out("out", 16, 16), t.fp8("x"), nk.Weight(t.fp8("weight"))],
        {},
    ),
    "matmul:batch": lambda t: (
        nk.matmul,
        [t.out("out", 2, 1, 16), t.read("x", 2, 1, 16), t.weight("weight", 2)],
        {name: t.read(name, 2, 16) for name in ("bias", "up_bias")} | {"up": t.weight("up", 2)},
    ),
    "route": lambda t: (
        nk.route,
        [t.out("ids", like=ints([0])), t.out("weights", 1, 1), t.read("logits", 1, 2)],
        {name: t.read(name, 2) for name in ("selection_bias", "expert_scales")} | t.status(),
    ),
    "route: given ids": lambda t: (
        nk.route,
        [t.read("ids", like=ints([0])), t.out("weights", 1, 1), t.read("logits", 1, 2)],
        {"given_ids": True},
    ),
    "stack_pack": lambda t: (
        nk.stack_pack,
        [stack(t.out, "stack"), 1, t.read("matrices", 16, 16)],
        t.status(),
    ),
    "moe": lambda t: (
        nk.moe,
        [t.out("out", 1, 16), t.read("x", 1, 16), t.read("ids", like=ints([0]))]
        + [t.read("weights", 1, 1), stack(t.read, "up", "joined"), stack(t.read, "down")],
        {name: t.read(name, 2, 16) for name in ("gate_bias", "up_bias", "down_bias")}
        | {"residual": t.read("residual", 1, 16), "norm": t.read("norm", 16), "epsilon": 1e-5}
        | {"shared_gate": t.read("shared_gate", 1), "shared_experts": 1}
        | t.status()
        | t.workspace(),
    ),
    "routed_moe": lambda t: (
        nk.routed_moe,
        [t.out("out", 1, 16), t.out("ids", like=ints([0]))]
        + [t.out("weights", 1, 1), t.read("logits", 1, 1), t.read("x", 1, 16)]
        + [stack(t.read, "up", "joined"), stack(t.read, "down")],
        {name: t.read(name, 1) for name in ("selection_bias", "expert_scales", "shared_gate")}
        | {name: t.read(name, 2, 16) for name in ("gate_bias", "up_bias", "down_bias")}
        | {"residual": t.read("residual", 1, 16), "norm": t.read("norm", 16), "epsilon": 1e-5}
        | {"shared_experts": 1, **t.status(), **t.workspace()},
    ),
    "routed_moe: given ids": lambda t: (
        nk.routed_moe,
        [t.out("out", 1, 16), t.read("ids", like=ints([0]))]
        + [t.out("weights", 1, 1), t.read("logits", 1, 2), t.read("x", 1, 16)]
        + [stack(t.read, "up", "joined"), stack(t.read, "down")],
        {"given_ids": True},
    ),
    "cache_append": lambda t: (
        nk.cache_append,
        [t.cache("k_cache", t.out), t.cache("v_cache", t.out)]
        + [t.read("k", 1, 1, 16), t.read("v", 1, 1, 16), t.indices("slots", 0)],
        {name: t.read(name, 16) for name in ("q_norm", "k_norm")}
        | {"rope": rope(t), "epsilon": 1e-5, **t.status()},
    ),
    "rope_apply": lambda t: (
        nk.rope_apply,
        [rope(t)],
        {"norm": t.read("norm", 16), "epsilon": 1e-5, **t.status()},
    ),
    "cache_gather": lambda t: (
        nk.cache_gather,
        [t.out("out", 1, 1, 1, 16), t.cache("cache", t.read), t.table()],
        t.status(),
    ),
    "cache_copy_pages": lambda t: (
        nk.cache_copy_pages,
        [t.cache("out", t.out), t.cache("cache", t.read)]
        + [t.indices("out_pages", 0), t.indices("in_pages", 1)],
        t.status(),
    ),
    "attention": lambda t: (
        nk.attention,
        [t.out("out", 1, 1, 16), t.read("q", 1, 1, 16)]
        + [t.cache("k_cache", t.read), t.cache("v_cache", t.read), t.table()],
        {"query_starts": t.indices("query_starts", 0, 1), "lse": t.out("lse", 1, 1, dtype=F32)}
        | {"sinks": t.read("sinks", 1), "slopes": t.read("slopes", 1)}
        | {"mask": t.read("mask", like=ints([1]))}
        | t.status()
        | t.workspace(),
    ),
    "append_attention": lambda t: (
        nk.append_attention,
        [t.out("out", 1, 1, 16), t.cache("k_cache", t.out), t.cache("v_cache", t.out)]
        + [t.read("k", 1, 1, 16), t.read("v", 1, 1, 16), t.indices("slots", 0)]
        + [t.out("q", 1, 1, 16), t.table()],
        {name: t.read(name, 16) for name in ("q_norm", "k_norm")}
        | {"rope": rope(t), "epsilon": 1e-5, "gate": t.read("gate", 1, 1, 16)}
        | {"query_starts": t.indices("query_starts", 0, 1), "lse": t.out("lse", 1, 1, dtype=F32)}
        | {"sinks": t.read("sinks", 1), "slopes": t.read("slopes", 1)}
        | {"mask": t.read("mask", like=ints([1]))}
        | t.status()
        | t.workspace(),
    ),
    "attention_merge": lambda t: (
        nk.attention_merge,
        [t.out("out", 1, 1, 16), t.read("parts", 2, 1, 1, 16)]
        + [t.read("part_lses", 2, 1, 1, dtype=F32)],
        {"lse": t.out("lse", 1, 1, dtype=F32)},
    ),
    "causal_conv": lambda t: (
        nk.causal_conv,
        [t.out("out", 1, 16), t.read("x", 1, 16), conv(t, 16), state_batch(t)],
        t.status(),
    ),
    "delta_rule": lambda t: (
        nk.delta_rule,
        [t.out("out", 1, 1, 16), t.out("states", 1, 1, 16, 16, dtype=F32)]
        + [t.read(name, 1, 1, 16) for name in "qkv"]
        + [t.read("a", 1, 1), t.read("b", 1, 1), state_batch(t)],
        {"a_log": t.read("a_log", 1), "dt_bias": t.read("dt_bias", 1), "conv": conv(t, 48)}
        | {"norm": t.read("norm", 16), "z": t.read("z", 1, 1, 16)}
        | {"activation": "silu", "epsilon": 1e-6, **t.status()},
    ),
    "embed": lambda t: (
        nk.embed,
        [t.out("out", 1, 16), t.weight("table"), t.indices("ids", 0)],
        t.status(),
    ),
    "rms_norm": lambda t: (
        nk.rms_norm,
        [t.out("out", 1, 16), t.read("x", 1, 16), t.read("weight", 16), 1e-5],
        {"residual": t.read("residual", 1, 16), "sum": t.out("sum", 1, 16)}
        | {"bias": t.read("bias", 16)},
    ),
    "rms_norm:fp8": lambda t: (nk.rms_norm, [fp8_row(t), t.read("x", 1, 16), None, 1e-5], {}),
    "gate:fp8": lambda t: (
        nk.gate,
        [fp8_row(t), t.read("gate", 1, 16), t.read("up", 1, 16), "silu"],
        {},
    ),
    "gate": lambda t: (
        nk.gate,
        [t.out("out", 1, 16), t.read("gate", 1, 16), t.read("up", 1, 16), "silu"],
        {},
    ),
    "ordered_sum": lambda t: (
        nk.ordered_sum,
        [t.out("out", 1, 16), t.read("terms", 3, 1, 16)],
        {"residual": t.read("residual", 1, 16)},
    ),
    "argmax": lambda t: (
        nk.argmax,
        [t.out("out", like=ints(0)), t.read("logits", 1, 16)],
        t.status() | t.workspace(),
    ),
    "sample": lambda t: (
        nk.sample,
        [t.out("out", like=ints(0)), t.read("logits", 1, 16)]
        + [t.indices("seeds", 0), t.indices("positions", 0)],
        {"temperature": t.read("temperature", 1), "top_p": t.read("top_p", 1)}
        | {"top_k": t.indices("top_k", 1), "min_p": t.read("min_p", 1)}
        | t.status(),
    ),
    "adjust_logits": lambda t: (
        nk.adjust_logits,
        [t.out("out", 1, 16), t.read("logits", 1, 16)],
        {name: t.indices(name, 0) for name in ("slots", "lengths", "prompt_lengths")}
        | {name: t.read(name, 1, 1, dtype=torch.int) for name in ("history", "bias_tokens", "mask")}
        | {name: t.read(name, 1) for name in ("repetition", "frequency", "presence")}
        | {"bias": t.read("bias", 1, 1)}
        | t.status(),
    ),
    "logprobs": lambda t: (
        nk.logprobs,
        [t.out("out", 1), t.read("logits", 1, 16), t.indices("tokens", 0)],
        {"temperature": t.read("temperature", 1), "top_logprobs": t.out("top_logprobs", 1, 2)}
        | {"top_tokens": t.out("top_tokens", 1, 2, dtype=torch.int)}
        | t.status(),
    ),
    "verify_drafts": lambda t: (
        nk.verify_drafts,
        [t.out("out", like=ints(0)), t.out("counts", like=ints(0)), t.read("logits", 1, 16)]
        + [t.indices("drafts", 0), t.indices("query_starts", 0, 1)]
        + [t.indices("seeds", 0), t.indices("positions", 0)],
        {name: t.read(name, 1) for name in ("temperature", "top_p", "min_p")}
        | {"top_k": t.indices("top_k", 1), "draft_probs": t.read("draft_probs", 1, 16)}
        | t.status(),
    ),
}


def prepare(name, route=lambda tensor: tensor):
    """Returns the op's tensors, and a function that calls it, with any further options."""
    tensors = Tensors(route)
    op, arguments, options = BUILDERS[name](tensors)
    return tensors, lambda **more: op(*arguments, **options | more)
