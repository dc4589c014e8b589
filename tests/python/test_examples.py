"""The code in the manual."""

import re
from pathlib import Path

import torch

from support import assert_close, gated

ROOT = Path(__file__).resolve().parents[2]


def test_the_manuals_code_runs(device):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.S)
    names, forms, moe = {}, {}, {}
    for block, scope in zip(blocks, [names, forms, moe], strict=True):
        exec(block.replace('"cuda:0"', repr(device)), scope)
    want = names["x"].float() @ names["matrix"].float().T
    assert (names["out"] - want).norm() < 0.15 * want.norm()  # The error of 4 bits is about 0.12.
    assert_close(forms["y"], forms["activations"] @ forms["matrix"].T, bits=4)
    want = torch.einsum("thk,hnk->thn", forms["q"].double(), forms["heads"].double())
    assert_close(forms["out"], want, bits=9)
    sums = torch.einsum("tk,tjwk->tjw", moe["x"].float(), moe["gate_up_proj"][moe["ids"]])
    h = gated("silu", *sums.chunk(2, dim=2)) * moe["weights"][..., None]
    assert_close(moe["out"], torch.einsum("tjw,tjnw->tn", h, moe["down_proj"][moe["ids"]]), bits=6)
