"""Runs the built program as a user would. GPUACCEPT_BUILD names the build folder."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("GPUACCEPT_BUILD", ROOT / "build"))
PROGRAM = BUILD / "bin" / "gpuaccept"
FIXTURES = ROOT / "tests" / "fixtures"
sys.path.insert(0, str(ROOT / "tests" / "e2e" / "support"))


@pytest.fixture
def gpuaccept(tmp_path):
    """gpuaccept(*words, stdin=bytes or text) runs the program alone, in the test's own folder."""

    def run(*words, stdin=""):
        data = stdin.encode() if isinstance(stdin, str) else stdin
        command = [str(word) for word in (PROGRAM, *words)]
        done = subprocess.run(command, input=data, capture_output=True, cwd=tmp_path, timeout=120)
        return subprocess.CompletedProcess(command, done.returncode, done.stdout.decode(), done.stderr.decode())

    return run


def pytest_sessionfinish(session, exitstatus):
    """CTest hides the output of a test that passes, so a file with a skip in it is reported as skipped."""
    nothing_failed = exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED)
    if nothing_failed and session.config.pluginmanager.get_plugin("terminalreporter").stats.get("skipped"):
        session.exitstatus = 77
