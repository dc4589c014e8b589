"""Fails if modules include each other in a cycle.

A module is the files of one stem in one folder, such as view.c and view.h.
"""

import graphlib
import re
import sys
from collections import defaultdict
from pathlib import Path

INCLUDE = re.compile(r'^\s*#\s*include\s*["<]([^">]+)[">]', re.MULTILINE)


def module_of(path: str) -> str:
    # A public header <nibkern/x/y.h> is cpp/x/y.h, and <nibkern.h> is cpp/nibkern.h.
    return str(Path(re.sub(r"^nibkern/|^(?=nibkern\.h$)", "cpp/", path)).with_suffix(""))


def main(sources: list[str]) -> None:
    includes: defaultdict[str, set[str]] = defaultdict(set)
    for source in sources:
        module = module_of(source)
        headers = INCLUDE.findall(Path(source).read_text(encoding="utf-8"))
        includes[module] |= set(map(module_of, headers)) - {module}
    try:
        graphlib.TopologicalSorter(includes).prepare()
    except graphlib.CycleError as error:
        sys.exit("include cycle: " + " -> ".join(reversed(error.args[1])))


if __name__ == "__main__":
    main(sys.argv[1:])
