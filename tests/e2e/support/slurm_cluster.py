"""A real Slurm cluster of six nodes, n1 to n6, in network namespaces on this machine."""

import contextlib
import os
import re
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import pytest
from conftest import PROGRAM, ROOT

SCRIPT = ROOT / "tests" / "support" / "virtual-cluster"


def why_no_cluster():
    if os.geteuid() != 0:
        return "the virtual cluster needs root"
    if missing := [tool for tool in ("slurmctld", "slurmd", "srun", "munged", "ip", "tc") if not shutil.which(tool)]:
        return f"the virtual cluster needs {', '.join(missing)}"
    if subprocess.run(["unshare", "--net", "--mount", "--uts", "true"], capture_output=True).returncode != 0:
        return "the virtual cluster needs namespaces, which this machine does not allow"
    return ""


needs_cluster = pytest.mark.skipif(bool(why_no_cluster()), reason=why_no_cluster())


class Cluster:
    def __init__(self, state):
        self.state = state
        self.variables = {"GPUACCEPT": str(PROGRAM), "GPUACCEPT_SCRIPTS": str(ROOT / "slurm")}

    def control(self, verb, *words):
        # To a file, since the daemons would keep a pipe open.
        with tempfile.TemporaryFile("w+") as log:
            done = subprocess.run([SCRIPT, verb, self.state, *words], stdout=log, stderr=log, timeout=120)
            log.seek(0)
            assert done.returncode == 0, log.read()

    def run(self, folder, *words):
        command = [str(word) for word in (SCRIPT, "exec", self.state, *words)]
        options = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True, "timeout": 240}
        return subprocess.run(command, cwd=folder, env=os.environ | self.variables, **options)

    def srun(self, folder, options, *words):
        return self.run(folder, "srun", *options, PROGRAM, *words)

    def submit(self, folder, options, script, *words, **variables):
        """Returns the job's id."""
        settings = [f"{name}={value}" for name, value in variables.items()]
        done = self.run(folder, "env", *settings, "sbatch", "--parsable", *options, ROOT / "slurm" / script, *words)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def wait(self, folder, job):
        """Returns the job's exit code and its log."""
        deadline = time.monotonic() + 600
        while self.run(folder, "squeue", "--noheader", "--jobs", job).stdout:
            assert time.monotonic() < deadline
            time.sleep(0.2)
        record = self.run(folder, "scontrol", "show", "job", job).stdout
        log = Path(re.search(r"StdOut=(.*)", record)[1])
        return int(re.search(r" ExitCode=(\d+):0", record)[1]), (folder / log).read_text()


@contextlib.contextmanager
def running_cluster():
    # Not under pytest's folder, whose path can be too long for the daemons' sockets.
    with tempfile.TemporaryDirectory(prefix="cluster-", ignore_cleanup_errors=True) as state:
        cluster = Cluster(state)
        try:
            cluster.control("up", "6")
            yield cluster
        finally:
            cluster.control("down")
