"""A model's decode step: torch.compile on each layer and on the head, all in one CUDA graph."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from peer_ops.matmul import INT4_GROUP
from peer_ops.timing import BF16, Result, attempt, replay_us

HEADS, KV_HEADS, VOCABULARY, CONTEXT = 32, 8, 128_256, 1024


@dataclass(frozen=True)
class Shape:
    layers: int
    width: int
    mlp_width: int
    head_size: int


SHAPES = {"1B": Shape(16, 2048, 8192, 64), "8B": Shape(32, 4096, 14336, 128)}
CASES = [f"step/{model}/{weights}" for model in SHAPES for weights in ("bf16", "int4")]

# bf16 weights alone, or tinygemm's packed codes and its quant params.
Matrix = list[Tensor]


def random(*shape: int, deviation: float = 1) -> Tensor:
    return torch.empty(shape, dtype=BF16, device="cuda").normal_(0, deviation)


def random_matrix(weights: str, rows: int, columns: int) -> Matrix:
    if weights == "bf16":
        return [random(rows, columns, deviation=0.01)]
    pairs = torch.empty(rows, columns // 2, dtype=torch.uint8, device="cuda").random_(0, 256)
    params = random(columns // INT4_GROUP, rows, 2, deviation=0.002)
    params[..., 1] = params[..., 0] / 2  # Centres the codes.
    return [torch._convert_weight_to_int4pack(pairs, 8), params]


def linear(x: Tensor, matrix: Matrix) -> Tensor:
    if len(matrix) == 1:
        return functional.linear(x, matrix[0])
    return torch._weight_int4pack_mm(x, matrix[0], INT4_GROUP, matrix[1])


def norm(x: Tensor, weight: Tensor) -> Tensor:
    return functional.rms_norm(x, weight.shape, weight, 1e-5)


def rotate(heads: Tensor, angles: Tensor) -> Tensor:
    x, y = heads.float().chunk(2, -1)
    cos, sin = angles.chunk(2, -1)
    return torch.cat((x * cos - y * sin, y * cos + x * sin), -1).to(BF16)


def run_layer(
    hidden: Tensor, update: Tensor, angles: Tensor, tensors: list[Tensor], matrices: list[Matrix]
) -> tuple[Tensor, Tensor]:
    """The last residual is left to the next call, so that it fuses with that one's norm."""
    attention_norm, mlp_norm, keys, values = tensors
    qkv, output, gate_up, down = matrices
    hidden = hidden + update
    heads = linear(norm(hidden, attention_norm), qkv).view(1, -1, 1, keys.shape[-1])
    q, k, v = heads.split((HEADS, KV_HEADS, KV_HEADS), 1)
    keys[:, :, -1:] = rotate(k, angles)
    values[:, :, -1:] = v
    attended = functional.scaled_dot_product_attention(
        rotate(q, angles), keys, values, enable_gqa=True
    )
    hidden = hidden + linear(attended.reshape(1, -1), output)
    gate, up = linear(norm(hidden, mlp_norm), gate_up).chunk(2, -1)
    return hidden, linear(functional.silu(gate) * up, down)


def run_head(hidden: Tensor, update: Tensor, weight: Tensor, head: Matrix) -> tuple[Tensor, Tensor]:
    logits = linear(norm(hidden + update, weight), head)
    return logits, logits.argmax(-1)


def step_us(shape: Shape, weights: str) -> float:
    width, size = shape.width, shape.head_size
    matrix = partial(random_matrix, weights)

    def random_layer() -> tuple[list[Tensor], list[Matrix]]:
        norms = [1 + random(width, deviation=0.01) for _ in range(2)]
        caches = [random(1, KV_HEADS, CONTEXT, size) for _ in range(2)]
        return norms + caches, [
            matrix((HEADS + 2 * KV_HEADS) * size, width),
            matrix(width, HEADS * size),
            matrix(2 * shape.mlp_width, width),
            matrix(width, shape.mlp_width),
        ]

    layers = [random_layer() for _ in range(shape.layers)]
    table, head = random(VOCABULARY, width), matrix(VOCABULARY, width)
    token = torch.ones(1, dtype=torch.int64, device="cuda")
    angles, nothing = random(size, deviation=0.7).float(), random(1, width, deviation=0)
    head_norm = 1 + random(width, deviation=0.01)

    Stage = Callable[..., tuple[Tensor, Tensor]]

    def step(layer: Stage, last: Stage) -> Tensor:
        hidden, update = table[token], nothing
        for tensors, matrices in layers:
            hidden, update = layer(hidden, update, angles, tensors, matrices)
        return last(hidden, update, head_norm, head)[0]

    torch.compiler.reset()
    compiled = [torch.compile(stage, fullgraph=True) for stage in (run_layer, run_head)]
    wanted = step(run_layer, run_head).float()
    step(*compiled)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        logits = step(*compiled)
    us = replay_us(graph, 1)
    if not (logits - wanted).norm() < 0.1 * wanted.norm():
        raise RuntimeError("it gave a wrong result")
    return us


def measure(name: str) -> list[Result]:
    _, model, weights = name.split("/")
    return [attempt("torch.compile", lambda: step_us(SHAPES[model], weights))]
