"""vLLM's compiled libraries, which have PyTorch's stable ABI.

They are loaded directly, since importing vllm would need its own version of torch.
"""

import importlib.metadata
from functools import cache
from pathlib import PurePath
from typing import Any

import torch


@cache
def load_ops(library: str, namespace: str = "") -> Any:
    """The namespace of a library's ops is by default its name."""
    path = importlib.metadata.distribution("vllm").locate_file(f"vllm/{library}.abi3.so")
    torch.ops.load_library(str(path))
    return getattr(torch.ops, namespace or PurePath(library).name)
