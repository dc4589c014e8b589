"""Runs an op in an environment that has nibkern and nothing else."""

import importlib.metadata
import importlib.resources
import runpy
import struct
from pathlib import Path

import nibkern as nk

Described = runpy.run_path(str(Path(__file__).with_name("producer.py")))["Described"]

assert [package.name for package in importlib.metadata.distributions()] == ["nibkern"]
assert importlib.metadata.version("nibkern") == ".".join(map(str, nk.version()))
assert importlib.resources.files("nibkern").joinpath("py.typed").is_file()
(plugin,) = importlib.metadata.entry_points(group="vllm.general_plugins")
plugin.load()()

out = Described(bytes(4), (2,), dtype=(2, 16, 1))
nk.cast(out, Described(struct.pack("2f", 1.5, -2), (2,)))
assert struct.unpack_from("2e", out.memory) == (1.5, -2)
model = nk.Model(Path(__file__).parents[1] / "golden/tiny.gguf")
assert model.load("f32").shape == model["f32"].shape == (3, 5)
print("nibkern", nk.__version__, "runs, with GPU code for", nk.cuda_architectures() or "nothing")
