"""Which C++ .ci/lint looks at. It must never skip a file whose result could have changed."""

import re
import shutil
import subprocess
import sys

import pytest
from conftest import ROOT

pytestmark = pytest.mark.skipif(not shutil.which("git"), reason="needs git")
UNIT = "build/a/Unity/unity_0_cxx.cxx"
SOURCES = {"a/user.cpp", "a/neighbour.cpp", "a/other.cpp", UNIT}


@pytest.fixture
def affected(tmp_path):
    """A small project, all of which has been linted. affected() gives the sources that would be linted now."""
    files = {
        ".gitignore": "build\n",
        "CMakeLists.txt": "",
        "b/deep.hpp": "",
        "a/near.hpp": "",
        "a/shared.hpp": '#include "b/deep.hpp"\n',
        "a/user.cpp": '#include "a/shared.hpp"\n',
        "a/neighbour.cpp": '#include "near.hpp"\n',
        "a/other.cpp": "",
        UNIT: f'#include "{tmp_path}/a/user.cpp"\n',
        ".ci/affected.py": (ROOT / ".ci" / "affected.py").read_text(),
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    git = ["git", "-C", tmp_path, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "all"]):
        subprocess.run([*git, *words], check=True)
    (tmp_path / ".ci/linted").write_bytes(subprocess.check_output([*git, "rev-parse", "HEAD"]))

    def sources():
        command = [sys.executable, tmp_path / ".ci/affected.py", tmp_path / "build"]
        pattern = subprocess.check_output(command, text=True).strip()
        return {name for name in SOURCES if pattern and re.search(pattern, str(tmp_path / name))}

    return sources


@pytest.mark.parametrize(
    ("changed", "expected"),
    [
        ("README.md", set()),
        ("a/other.cpp", {"a/other.cpp"}),
        ("a/near.hpp", {"a/neighbour.cpp"}),
        ("b/deep.hpp", {"a/user.cpp", UNIT}),
        ("a/CMakeLists.txt", SOURCES),
        ("b/CMakeLists.txt", set()),
        ("CMakeLists.txt", SOURCES),
        (".clang-tidy", SOURCES),
        (".ci/linted", SOURCES),  # it then names no commit
    ],
)
def test_a_change_affects_whatever_includes_it(affected, tmp_path, changed, expected):
    (tmp_path / changed).write_text("changed\n")
    assert affected() == expected


def test_a_deleted_header_affects_whatever_included_it(affected, tmp_path):
    (tmp_path / "b/deep.hpp").unlink()
    assert affected() == {"a/user.cpp", UNIT}
