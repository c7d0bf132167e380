"""What the tests of judge, policy and baseline share."""

import json
import subprocess

from conftest import BUILD

EXAMPLE_RUN = BUILD / "tests" / "reporting" / "example_run"
SIMULATED_CLUSTER = EXAMPLE_RUN.with_name("simulated_cluster")


def summary(world_size=32, throughput=52800, model="resnet50", batch=64, **more):
    """A result in the playbook's form; by default, that of its healthy cluster of H100s."""
    return {
        "model": model,
        "world_size": world_size,
        "batch_size_per_gpu": batch,
        "global_batch_size": world_size * batch,
        "average_step_time_seconds": world_size * batch / throughput,
        "throughput_samples_per_second": throughput,
        "device": "cuda:0",
        "backend": "nccl",
    } | more


def example_run(folder, *words, **options):
    """Ends as a run on healthy H100s does."""
    return subprocess.run([EXAMPLE_RUN, *words], cwd=folder, capture_output=True, text=True, timeout=60, **options)


def example_file(folder, name="run.h5", *words):
    done = example_run(folder, "--output", name, *words)
    assert (folder / name).exists(), done.stderr
    return folder / name


def simulated(path, *words):
    """The results of an acceptance of 8 hosts of 8 GPUs, or as the flags of support/simulated_cluster.cpp ask."""
    command = [SIMULATED_CLUSTER, "--output", path, *map(str, words)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode in (0, 3, 4), done.stderr
    return path


def judged(gpuaccept, *words, stdin=""):
    """The verdict's JSON, with the exit code added."""
    done = gpuaccept("judge", *words, "--json", "-", stdin=stdin)
    assert done.returncode in (0, 3, 4), done.stderr
    return json.loads(done.stdout) | {"exit_code": done.returncode}


def check_of(verdict, name):
    """The last check with this id, which is that of the largest test."""
    return [check for check in verdict["checks"] if check["id"] == name][-1]


def assert_refused(done, *phrases):
    assert (done.returncode, done.stdout) == (2, ""), done.stderr
    for phrase in phrases:
        assert phrase in done.stderr
