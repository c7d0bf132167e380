"""A real cluster of nodes n1, n2..., with Slurm or with sshd alone, in network namespaces on this machine."""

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


def why_no_cluster(*tools):
    if os.geteuid() != 0:
        return "the virtual cluster needs root"
    if missing := [tool for tool in (*tools, "ip", "tc") if not shutil.which(tool)]:
        return f"the virtual cluster needs {', '.join(missing)}"
    if subprocess.run(["unshare", "--net", "--mount", "--uts", "true"], capture_output=True).returncode != 0:
        return "the virtual cluster needs namespaces, which this machine does not allow"
    return ""


def skip_for(reason):
    return pytest.mark.skipif(bool(reason), reason=reason)


needs_cluster = skip_for(why_no_cluster("slurmctld", "slurmd", "srun", "munged"))
needs_ssh_hosts = skip_for(why_no_cluster("ssh", "ssh-keygen", "/usr/sbin/sshd"))


class Cluster:
    def __init__(self, state):
        self.state = state
        self.prefix = (
            "vc" + subprocess.check_output(["cksum"], input=f"{Path(state).resolve()}\n", text=True).split()[0]
        )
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

    def start(self, folder, *words, **variables):
        """Runs a command in the background, with its output in the folder's file `log`."""
        command = [str(word) for word in (SCRIPT, "exec", self.state, *words)]
        environment = os.environ | self.variables | {name: str(value) for name, value in variables.items()}
        with (folder / "log").open("w") as log:
            return subprocess.Popen(
                command, cwd=folder, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    def ranks_on(self, node):
        """The process ids of an acceptance's ranks on a node."""
        found = []
        for pid in subprocess.check_output(["ip", "netns", "pids", f"{self.prefix}-{node}"], text=True).split():
            with contextlib.suppress(OSError):
                if Path(f"/proc/{pid}/cmdline").read_bytes().split(b"\0")[1:2] == [b"accept"]:
                    found.append(int(pid))
        return found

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
        start = time.monotonic()
        while self.run(folder, "squeue", "--noheader", "--jobs", job).stdout:
            waited = time.monotonic() - start
            assert waited < 600
            time.sleep(min(0.2 + waited / 20, 2))  # each question starts several processes
        record = self.run(folder, "scontrol", "show", "job", job).stdout
        log = Path(re.search(r"StdOut=(.*)", record)[1])
        return int(re.search(r" ExitCode=(\d+):0", record)[1]), (folder / log).read_text()


@contextlib.contextmanager
def running_cluster(nodes=6, with_slurm=True):
    # Not under pytest's folder, whose path can be too long for the daemons' sockets.
    with tempfile.TemporaryDirectory(prefix="cluster-", ignore_cleanup_errors=True) as state:
        cluster = Cluster(state)
        try:
            cluster.control("up" if with_slurm else "up-ssh", str(nodes))
            if not with_slurm:
                cluster.variables = {"GPUACCEPT_SSH_OPTIONS": f"-F {state}/ssh_config"}
            yield cluster
        finally:
            cluster.control("down")
