#!/usr/bin/env python3
"""Writes compile_commands.json, for clangd and editors. It needs no build."""

import json
import os
import shutil
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
INCLUDE = ROOT / ".cache/include"


def output_of(*command: str) -> str:
    return subprocess.check_output(command, cwd=ROOT, text=True)


def make_include_folder() -> None:
    """Lets <nibkern/...> resolve to the sources themselves, not to Bazel's links."""
    shutil.rmtree(INCLUDE, ignore_errors=True)
    (INCLUDE / "cpp/kernels").mkdir(parents=True)
    (INCLUDE / "nibkern").symlink_to(ROOT / "cpp")
    (INCLUDE / "nibkern.h").symlink_to(ROOT / "cpp/nibkern.h")
    ops = output_of("sed", "-nf", "cpp/kernels/list_ops.sed", "cpp/kernels/ops.h")
    (INCLUDE / "cpp/kernels/op_list.inc").write_text(ops)


def command_for(source: Path, cuda: Path) -> list[str]:
    common = ["-I.", f"-I{INCLUDE}", f"-isystem{cuda}/include", "-D_GNU_SOURCE"]
    if source.suffix in (".c", ".h"):
        return ["clang", "-xc", "-std=c11", '-DNBK_CUDA_ARCHS=""', *common, "-c", str(source)]
    language = ["-xc++"]
    if source.suffix != ".cc":
        language = ["-xcuda", f"--cuda-path={cuda}", "--cuda-gpu-arch=sm_90a", "-DNBK_WITH_SM90A"]
        language += ["-Wno-unknown-cuda-version", f"-isystem{cuda}/include/cccl"]
    return ["clang++", *language, "-std=c++17", *common, "-c", str(source)]


def main() -> None:
    nvcc = Path(shutil.which("nvcc") or "/usr/local/cuda/bin/nvcc").resolve()
    cuda = Path(os.environ.get("CUDA_PATH") or os.environ.get("CUDA_HOME") or nvcc.parent.parent)
    make_include_folder()
    patterns = ["*.c", "*.h", "*.cc", "*.cu", "*.cuh"]
    sources = output_of("git", "ls-files", "--cached", "--others", "--exclude-standard", *patterns)
    entries = [
        {"directory": str(ROOT), "file": name, "arguments": command_for(Path(name), cuda)}
        for name in sources.splitlines()
    ]
    (ROOT / "compile_commands.json").write_text(json.dumps(entries, indent=1) + "\n")
    print(f"compile_commands.json: {len(entries)} files")


if __name__ == "__main__":
    main()
