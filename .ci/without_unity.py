#!/usr/bin/env python3
"""without_unity.py BUILD [PATTERN] shows that the sources of a unity build also compile one by one.

In a unity build a source sees all that its predecessors include and define, which hides a missing #include. This checks
only the syntax of each source whose path matches PATTERN, which takes a fraction of a second build's time.
"""

import json
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


def included_by(unit: Path) -> list[str]:
    return re.findall(r'^#include "(.+)"', unit.read_text(), re.MULTILINE)


def checks(build: Path) -> Iterator[list[str]]:
    """Commands, each of which ends with its source."""
    for entry in json.loads((build / "compile_commands.json").read_text()):
        if "/Unity/" not in entry["file"]:
            continue
        words = shlex.split(entry["command"])
        compiler = [*words[: words.index("-o")], "-fsyntax-only"]
        first, *others = included_by(Path(entry["file"]))  # the first has no predecessor
        yield from ([*compiler, source] for source in others)
        if "gpuaccept_plain_kernels" in entry["file"]:  # the tests' emulator reads kernels faster than nvcc does
            language, all_kernels = included_by(Path(first))
            yield from ([*compiler, "-include", language, "-x", "c++", cu] for cu in included_by(Path(all_kernels)))


def main(build: str, pattern: str = "") -> int:
    commands = [command for command in checks(Path(build)) if re.search(pattern, command[-1])]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        failures = sum(status != 0 for status in pool.map(subprocess.call, commands))
    print(f"{len(commands) - failures} of {len(commands)} sources compile by themselves")
    return 0 if commands and failures == 0 else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
