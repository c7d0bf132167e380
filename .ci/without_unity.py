#!/usr/bin/env python3
"""without_unity.py BUILD [PATTERN] shows that the sources of a unity build also compile one by one.

In a unity build a source sees all that its predecessors include and define, which hides a missing #include. This checks
only the syntax of each source whose path matches PATTERN, which takes a fraction of a second build's time. The
commonest library headers are parsed once for all, so a missing one of those is not noticed.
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

COMMON_HEADERS = (
    "algorithm array chrono filesystem functional map memory optional random ranges set span string thread vector "
    "fmt/format.h fmt/ranges.h"
)


def precompile(build: Path, compiler: list[str]) -> Path:
    header = build / "common_headers.hpp"
    header.write_text("".join(f"#include <{name}>\n" for name in COMMON_HEADERS.split()))
    subprocess.run([*compiler, "-x", "c++-header", header], check=True)
    return header


def included_by(unit: Path) -> list[str]:
    return re.findall(r'^#include "(.+)"', unit.read_text(), re.MULTILINE)


def checks(build: Path) -> Iterator[list[str]]:
    """Commands, each of which ends with its source."""
    header = None
    for entry in json.loads((build / "compile_commands.json").read_text()):
        # The sanitized units repeat other units' sources.
        if "/Unity/" not in entry["file"] or "gpuaccept_sanitized_" in entry["file"]:
            continue
        words = shlex.split(entry["command"])
        # A precompiled header serves only where these flags are the same.
        flags = [word for word in words[: words.index("-o")] if not re.match("-[fOWgm]|-pthread", word)]
        flags += ["-DFMT_SHARED", "-w"]
        header = header or precompile(build.resolve(), flags)
        compiler = [*flags, "-include", str(header), "-fsyntax-only"]
        first, *others = included_by(Path(entry["file"]))  # the first has no predecessor
        yield from ([*compiler, source] for source in others)
        if "gpuaccept_plain_kernels" in entry["file"]:  # the tests' emulator reads kernels faster than nvcc does
            language, all_kernels = included_by(Path(first))
            yield from ([*compiler, "-include", language, "-x", "c++", cu] for cu in included_by(Path(all_kernels)))


def main(build: str, pattern: str = "") -> int:
    possible = list(checks(Path(build)))
    commands = [command for command in possible if re.search(pattern, command[-1])]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        failures = sum(status != 0 for status in pool.map(subprocess.call, commands))
    print(f"{len(commands) - failures} of {len(commands)} sources compile by themselves")
    return 0 if possible and failures == 0 else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
