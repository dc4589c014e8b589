"""Compiles the code blocks of Markdown files.

A block is either declarations and functions, or statements. Statements may use the variables of
block_context.h, and those of a comment on the line before the block:

    <!-- given: nbk_fill_options options; -->
"""

import re
import subprocess
import sys
import tempfile
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

WARNINGS = ["-Wall", "-Wextra", "-Werror", "-Wno-unused", "-Wno-missing-field-initializers"]
COMPILERS = {
    "c": ["gcc", "-xc", "-std=c11", "-Wpedantic", *WARNINGS, "-fsyntax-only"],
    "cpp": ["g++", "-xc++", "-std=c++17", *WARNINGS, "-fsyntax-only"],
    "cuda": ["nvcc", "-x", "cu", "-std=c++17", "-arch=sm_80", "-c", "-o", "/dev/null"],
}
# Any other label, or none, could be C that escapes the check.
NOT_COMPILED = {"cmake", "json", "mermaid", "python", "sh", "starlark", "text", "toml", "yaml"}
NOT_COMPILED |= {"rust"}  # .ci/rust compiles those.
CONTEXT = f'#include "{Path(__file__).resolve().with_name("block_context.h")}"'
FENCE = re.compile(r"[\s>]*(`{3,}|~{3,})\s*([^`]*)")
GIVEN = re.compile(r"\s*<!-- given: (.*) -->")


@dataclass
class Block:
    page: Path
    line: int
    language: str
    given: str
    code: str


def blocks_of(page: Path) -> Iterator[Block]:
    lines = page.read_text().splitlines()
    numbers = iter(range(len(lines)))
    for start in numbers:
        if fence := FENCE.fullmatch(lines[start]):
            end = next((n for n in numbers if lines[n].lstrip("> ") == fence[1]), None)
            if end is None:
                sys.exit(f"{page}:{start + 1}: the block does not end")
            given = GIVEN.fullmatch(lines[start - 1])
            code = textwrap.dedent("\n".join(lines[start + 1 : end]))
            yield Block(page, start + 1, fence[2], given[1] if given else "", code)


def readings(block: Block) -> dict[str, str]:
    place = f'#line {block.line + 1} "{block.page}"'
    includes = re.findall(r"^#include.*", block.code, re.MULTILINE)
    statements = re.sub(r"^#include.*", "", block.code, flags=re.MULTILINE)
    function = [f"nbk_status block(void) {{ {block.given} {{", place, statements, "} return 0; }"]
    # A file that has includes must have all that it needs.
    file = [place, block.code] if includes else [CONTEXT, block.given, place, block.code]
    return {"a file": "\n".join(file), "statements": "\n".join([CONTEXT, *includes, *function])}


def problem_of(block: Block) -> str:
    if block.language not in COMPILERS:
        return f"label the block with one of {sorted([*COMPILERS, *NOT_COMPILED])}"
    problem = ""
    for reading, text in readings(block).items():
        with tempfile.NamedTemporaryFile("w") as source:
            print(text, file=source, flush=True)
            command = [*COMPILERS[block.language], source.name]
            result = subprocess.run(command, capture_output=True, text=True)
        if result.returncode == 0:
            return ""
        problem += f"\n-- Read as {reading}:\n{result.stdout}{result.stderr}"
    return "the block does not compile" + problem


def main() -> None:
    blocks = [block for page in sys.argv[1:] for block in blocks_of(Path(page))]
    code = [block for block in blocks if block.language not in NOT_COMPILED]
    problems = [f"{b.page}:{b.line}: {problem}" for b in code if (problem := problem_of(b))]
    if problems or not code:
        sys.exit("\n".join(problems) or "there is no code to compile")
    print(f"docs: all {len(code)} blocks compile")


if __name__ == "__main__":
    main()
