#!/usr/bin/env python3
"""affected.py BUILD prints a pattern for the C++ that may lint differently than it did at the commit in .ci/linted.

The pattern matches each source and each unity unit that has changed, or that includes something which has. It matches
everything if a setting of the whole build or of the linters has changed, or if this checkout lacks that commit.
"""

import functools
import re
import subprocess
import sys
from pathlib import Path

EVERYTHING = "."
SETTINGS = re.compile(r"^CMakeLists\.txt$|^cmake/.*\.cmake$|^\.clang-tidy$|^\.ci/(?!linted$)|\.in$")
SOURCES = ("*.c", "*.cpp", "*.cu")


def git(root: Path, *words: str) -> list[str]:
    return subprocess.run(["git", *words], cwd=root, check=True, capture_output=True, text=True).stdout.splitlines()


@functools.cache
def included_by(file: Path, root: Path) -> list[Path]:
    """A name may stand for a file beside this one, or under the root. A deleted header counts too."""
    names = re.findall(r'^\s*#\s*include "(.+)"', file.read_text(), re.MULTILINE) if file.is_file() else []
    return [(folder / name).resolve() for name in names for folder in (file.parent, root)]


def reaches(source: Path, changed: set[Path], root: Path) -> bool:
    seen = {source}
    waiting = [source]
    while waiting:
        further = set(included_by(waiting.pop(), root)) - seen
        seen |= further
        waiting += further
    return not seen.isdisjoint(changed)


def pattern_of_affected(root: Path, build: Path) -> str:
    """Empty if nothing is affected."""
    try:
        linted = (root / ".ci/linted").read_text().strip()
        names = git(root, "diff", "--name-only", "--no-renames", linted, "--")
        names += git(root, "ls-files", "--others", "--exclude-standard")
    except (OSError, subprocess.CalledProcessError):
        return EVERYTHING
    if any(SETTINGS.search(name) for name in names):
        return EVERYTHING
    changed = {root / name for name in names}
    sources = [root / name for name in git(root, "ls-files", "--cached", "--others", "--exclude-standard", *SOURCES)]
    # A folder's own CMakeLists.txt sets how the sources under it are compiled.
    folders = [path.parent for path in changed if path.name == "CMakeLists.txt"]
    changed |= {source for source in sources if any(source.is_relative_to(folder) for folder in folders)}
    sources += build.glob("**/Unity/unity_*.cxx")
    return "|".join(re.escape(str(source)) + "$" for source in sources if reaches(source, changed, root))


if __name__ == "__main__":
    print(pattern_of_affected(Path(__file__).resolve().parents[1], Path(sys.argv[1]).resolve()))
