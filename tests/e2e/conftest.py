"""Runs the built program as a user would. GPUACCEPT_BUILD names the build folder."""

import itertools
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("GPUACCEPT_BUILD", ROOT / "build"))
PROGRAM = BUILD / "bin" / "gpuaccept"
BACK_ENDS = BUILD / "libexec" / "gpuaccept" / "gpuaccept-back-ends.so"
# The same objects without the CUDA back end. Loading NVIDIA's libraries takes longer than most commands do.
WITHOUT_CUDA = next((BUILD / "tests").glob("gpuaccept_without_cuda"), PROGRAM)
FILE_COMMANDS = "baseline compare diagnose export judge policy recover report survivors ticket trend watch".split()
FIXTURES = ROOT / "tests" / "fixtures"
sys.path.insert(0, str(ROOT / "tests" / "e2e" / "support"))


def program_for(words):
    """The build that starts soonest, of those that can do what the words ask."""
    words = [str(word) for word in words]
    reads_files = bool(words) and words[0] in FILE_COMMANDS
    on_cpus = ("--device", "cpu") in itertools.pairwise(words)
    return WITHOUT_CUDA if reads_files or on_cpus else PROGRAM


@pytest.fixture
def gpuaccept(tmp_path):
    """gpuaccept(*words, stdin=bytes or text) runs the program alone, in the test's own folder."""

    def run(*words, stdin=""):
        data = stdin.encode() if isinstance(stdin, str) else stdin
        command = [str(word) for word in (program_for(words), *words)]
        done = subprocess.run(command, input=data, capture_output=True, cwd=tmp_path, timeout=120)
        return subprocess.CompletedProcess(command, done.returncode, done.stdout.decode(), done.stderr.decode())

    return run


def pytest_configure(config):
    config.addinivalue_line("markers", "idle_machine: it judges links that are only as fast as the CPUs are free")


def pytest_sessionfinish(session, exitstatus):
    """CTest hides the output of a test that passes, so a file with a skip in it is reported as skipped."""
    nothing_failed = exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED)
    if nothing_failed and session.config.pluginmanager.get_plugin("terminalreporter").stats.get("skipped"):
        session.exitstatus = 77


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    from browser import CHROMIUM, Browser

    if not CHROMIUM:
        pytest.skip("Chromium is not installed")
    started = Browser(tmp_path_factory.mktemp("profile"))
    yield started
    started.close()
