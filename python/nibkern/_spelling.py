"""A call as an operator can take it: lists of tensors and integers, and text for the rest.

    w[0], r[0], Weight.attach(r[1], '512x1024:eNp...'), bias=r[2], activation='silu'

w[i] is a tensor that the op writes, r[i] one that it reads, and n[i] an integer that changes
between runs of a graph. The text is parsed, and never run as Python. Dynamo reads this code, which
must stay simple enough for it.
"""

import ast
import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import guard_scalar, has_static_value

from ._described import Described
from ._errors import Error, Status
from ._tracing import MAKERS, Arguments, Options, constant

# These may be more than an operator's integers hold. To ask it of all would bound every size.
_UNSIGNED = "seed", "offset", "low", "max"

Tree = tuple[Any, ...]
Lists = dict[str, Sequence[Any]]
Make = Callable[[str, Arguments, Options], Any]


class Speller:
    """`writes` is as for an Op. If the text is of no use, `obstacle` says why."""

    def __init__(self, writes: Sequence[str] = ()) -> None:
        self.writes = writes
        self.written: list[torch.Tensor] = []
        self.read: list[torch.Tensor] = []
        self.integers: list[int] = []
        self.obstacle: str | None = None

    def call(
        self,
        names: Sequence[str],
        arguments: Arguments,
        options: Options,
        owner: Described | None = None,
        prefix: str = "",
        is_written: bool = False,
    ) -> str:
        if len(arguments) > len(names):
            self.obstacle = "it has too many positional arguments"
        texts = []
        given = [*zip(names, arguments, strict=False), *options.items()]
        for index, (name, value) in enumerate(given):
            path = prefix + name
            written = is_written or path in self.writes
            if written and owner is not None and owner._never_written(name):
                written = False
            text = self.value(path, value, written)
            texts.append(text if index < len(arguments) else f"{name}={text}")
        return ", ".join(texts)

    def value(self, path: str, value: Any, written: bool) -> str:
        if value is None:
            return "None"
        if isinstance(value, torch.Tensor):
            return self.tensor(path, value, written)
        if isinstance(value, Described) and (recipe := value._recipe) is not None:
            name, arguments, options = recipe
            names = MAKERS[name].positional[1:]
            return f"{name}({self.call(names, arguments, options, value, path + '.', written)})"
        if isinstance(value, (str, torch.device)):
            return repr(str(value))
        if isinstance(value, (bool, torch.SymBool)):
            return "True" if value else "False"
        if isinstance(value, (int, torch.SymInt)):
            return self.integer(path, value)
        if isinstance(value, (float, torch.SymFloat)):
            return repr(float(guard_scalar(value)))
        if isinstance(value, (tuple, list)):
            return "[" + ", ".join([self.value(path, item, False) for item in value]) + "]"
        self.obstacle = f"{path} is neither a tensor of PyTorch nor a constant of Python"
        return ""

    def tensor(self, path: str, tensor: torch.Tensor, written: bool) -> str:
        if not written:
            self.read.append(tensor)
            return f"r[{len(self.read) - 1}]"
        if tensor.requires_grad and torch.is_grad_enabled():
            self.obstacle = f"{path} is written, but it requires a gradient; use torch.no_grad()"
        self.written.append(tensor)
        return f"w[{len(self.written) - 1}]"

    def integer(self, path: str, number: Any) -> str:
        if has_static_value(number) or (path in _UNSIGNED and number >= 1 << 63):
            return str(int(guard_scalar(number)))
        self.integers.append(number)
        return f"n[{len(self.integers) - 1}]"


def _tree(node: ast.expr) -> Tree:
    if isinstance(node, ast.Subscript):
        return "item", ast.unparse(node.value), ast.literal_eval(node.slice)
    if isinstance(node, ast.Call):
        options = tuple((keyword.arg, _tree(keyword.value)) for keyword in node.keywords)
        return "call", ast.unparse(node.func), tuple(map(_tree, node.args)), options
    if isinstance(node, ast.List):
        return "list", tuple(map(_tree, node.elts))
    text = ast.unparse(node)
    return "constant", float(text) if text in ("inf", "-inf", "nan") else ast.literal_eval(node)


@functools.lru_cache(maxsize=4096)
def _cached_tree(text: str) -> Tree:
    try:
        return _tree(ast.parse(f"call({text})", mode="eval").body)
    except (SyntaxError, ValueError):
        raise Error(Status.INVALID, f"{text!r} is not a call that nibkern recorded") from None


@constant
def _parse(text: str) -> Tree:
    return _cached_tree(text)


def _value(tree: Tree, lists: Lists, make: Make) -> Any:
    kind = tree[0]
    if kind == "item":
        return lists[tree[1]][tree[2]]
    if kind == "call":
        return make(tree[1], *_arguments(tree, lists, make))
    return tuple([_value(item, lists, make) for item in tree[1]]) if kind == "list" else tree[1]


def _arguments(call: Tree, lists: Lists, make: Make) -> tuple[Arguments, Options]:
    arguments = tuple([_value(argument, lists, make) for argument in call[2]])
    return arguments, {name: _value(option, lists, make) for name, option in call[3]}


def read_call(text: str, lists: Lists, make: Make) -> tuple[Arguments, Options]:
    """Its arguments and keywords. `lists` go by their letters, and `make` follows a recipe."""
    return _arguments(_parse(text), lists, make)
