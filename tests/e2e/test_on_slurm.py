"""The scripts of slurm/, on a real Slurm whose hosts have real links between them."""

import json
import os
import re
import signal
import time
from pathlib import Path

import h5py
import pytest
from conftest import ROOT
from launching import BRIEF, messages_in
from slurm_cluster import needs_cluster, running_cluster

pytestmark = needs_cluster
FOUR_NODES = ("--nodes=4", "--gpus-per-node=2")
ON_CPUS = ("--device", "cpu", "--output", "r.h5", "--json", "v.json")
ENDLESS = (*ON_CPUS, "--plan", "site.toml", "--duration", "1h")
SITE_PLAN = """[fabric]
only = "all_reduce"
min_bytes = "2M"
max_bytes = "2M"
[[test]]
model = "transformer"
warmup_iterations = 2
active_iterations = 5
"""


@pytest.fixture(scope="module")
def cluster():
    with running_cluster() as running:
        yield running


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "site.toml").write_text(SITE_PLAN)
    return tmp_path


def verdict_in(folder, name="v.json"):
    verdict = json.loads((folder / name).read_text())
    return verdict, {check["id"]: check["hosts"] for check in verdict["checks"] if check["status"] == "fail"}


def wait_for_training(folder, job):
    deadline = time.monotonic() + 120
    while not (log := folder / f"gpuaccept-{job}.out").exists() or "repeat 1" not in log.read_text():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def process_of(cluster, job, rank):
    marks = {f"SLURM_JOB_ID={job}", f"SLURM_PROCID={rank}", f"SLURM_CONF={cluster.state}/slurm.conf", "SLURM_STEP_ID=0"}
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if marks <= set((process / "environ").read_text(errors="replace").split("\0")):
                return int(process.name)
        except OSError:
            continue
    raise LookupError(rank)


def test_a_healthy_cluster_runs_the_quick_plan_and_blames_no_one(folder, cluster):
    code, log = cluster.wait(folder, cluster.submit(folder, FOUR_NODES, "acceptance.sbatch", *ON_CPUS))
    assert code == 4 and "scontrol" not in log, log
    verdict, failed = verdict_in(folder)
    statuses = {check["id"]: check["status"] for check in verdict["checks"]}
    assert not failed and {statuses[name] for name in ("completion", "plan", "fabric", "integrity")} == {"pass"}
    assert [(test["groups"], test["world_size"]) for test in verdict["tests"]] == [(8, 1), (4, 2), (1, 8), (1, 8)]
    with h5py.File(folder / "r.h5") as file:
        assert file["ranks/host"].asstr()[...].tolist() == ["n1", "n1", "n2", "n2", "n3", "n3", "n4", "n4"]


def test_a_slow_node_is_named_and_a_retest_across_hosts_clears_it(folder, cluster):
    cluster.control("slow", "n3", "30mbit")
    try:
        job = cluster.submit(folder, FOUR_NODES, "acceptance.sbatch", *ON_CPUS, "--plan", "site.toml")
        code, log = cluster.wait(folder, job)
    finally:
        cluster.control("mend", "n3")
    assert (code, verdict_in(folder)[1]) == (3, {"fabric": ["n3"]}), log
    assert "--exclude=n3\n" in log and "scontrol update nodename=n3 state=drain reason='gpuaccept: fabric'\n" in log
    assert "drain" not in cluster.run(folder, "sinfo").stdout

    for nodes, expected, replaced in (("n3", 3, False), ("n[2-3]", 4, True)):
        options = (f"--nodelist={nodes}", "--gpus-per-node=2")
        job = cluster.submit(folder, options, "retest.sbatch", "r.h5", "--device", "cpu", "--json", "both.json")
        code, log = cluster.wait(folder, job)
        [change] = [change for change in verdict_in(folder, "both.json")[0]["replacements"] if change["id"] == "fabric"]
        assert (code, change["hosts"], change["replaced"]) == (expected, ["n3"], replaced), log


def test_a_slow_uplink_is_named_by_slurms_own_topology_and_drains_no_host(folder, cluster):
    cluster.control("slow", "leaf2", "30mbit")
    try:
        job = cluster.submit(
            folder, ("--nodes=4", "--gres=gpu:1"), "acceptance.sbatch", *ON_CPUS, "--plan", "site.toml"
        )
        code, log = cluster.wait(folder, job)
    finally:
        cluster.control("mend", "leaf2")
    # All that leaves one of two leaves enters the other, so no test can tell their uplinks apart.
    [culprit] = verdict_in(folder)[0]["culprits"]
    assert (code, culprit["kind"], culprit["name"]) == (3, "switch", "switch leaf1 or leaf2 (n[1-2])"), log
    assert "scontrol" not in log and not list(folder.glob("*.topology"))
    with h5py.File(folder / "r.h5") as file:
        assert "SwitchName=spine" in file["policy"].attrs["topology"]


def test_a_cut_path_blames_no_third_host(folder, cluster):
    job = cluster.submit(
        folder, ("--nodes=4", "--gres=gpu:1"), "acceptance.sbatch", *ENDLESS, "--timeout", 4, GPUACCEPT_RESTARTS=0
    )
    wait_for_training(folder, job)
    cluster.control("cut", "n2", "n3")
    try:
        code, log = cluster.wait(folder, job)
    finally:
        cluster.control("join", "n2", "n3")
    assert (code, verdict_in(folder)[1]) == (3, {"communication": []}) and "scontrol" not in log, log


def test_a_stopped_rank_0_is_recorded_by_a_deputy_on_another_host(folder, cluster):
    job = cluster.submit(folder, FOUR_NODES, "acceptance.sbatch", *ENDLESS, "--timeout", 5)
    wait_for_training(folder, job)
    os.kill(process_of(cluster, job, 0), signal.SIGSTOP)
    code, log = cluster.wait(folder, job)
    assert (code, verdict_in(folder)[1]) == (3, {"completion": ["n1"]}), log


def test_what_a_killed_rank_leaves_is_judged(folder, cluster):
    job = cluster.submit(folder, FOUR_NODES, "acceptance.sbatch", *ENDLESS, "--inject", "kill:rank=5")
    code, log = cluster.wait(folder, job)
    assert code == 3 and verdict_in(folder)[1] in ({"completion": ["n3"]}, {"completion": []}), log
    assert (folder / "r.html").exists()


def test_the_signal_before_the_time_limit_stops_the_job_cleanly(folder, cluster):
    job = cluster.submit(folder, (*FOUR_NODES, "--time=10"), "acceptance.sbatch", *ENDLESS)
    wait_for_training(folder, job)
    cluster.run(folder, "scontrol", "update", f"jobid={job}", "timelimit=1")
    code, log = cluster.wait(folder, job)
    assert (code, verdict_in(folder)[1]) == (4, {}) and "stopped by SIGUSR1" in log, log


def test_an_uneven_allocation_gets_a_rank_for_each_task(folder, cluster):
    job = cluster.submit(folder, ("--nodes=2", "--ntasks=3"), "soak.sbatch", *ON_CPUS, "--soak", "1s", "--repeats", 1)
    code, log = cluster.wait(folder, job)
    assert (code, verdict_in(folder)[0]["tests"][0]["test"]) == (4, "transformer-3-soak"), log


def test_gpus_are_required_unless_told_otherwise(folder, cluster):
    code, log = cluster.wait(folder, cluster.submit(folder, ("--gres=gpu:1",), "acceptance.sbatch"))
    assert code == 2 and "no usable GPU" in log, log


def test_the_matrix_runs_as_jobs_in_a_row_with_a_last_one_to_judge(folder, cluster):
    done = cluster.run(folder, ROOT / "slurm" / "submit-matrix", 1, 2, "--", "--device", "cpu", *BRIEF)
    assert done.stdout.count("left out") == 3, done.stderr
    code, log = cluster.wait(folder, re.search(r"verdict: job (\d+)", done.stdout)[1])
    judged = set(re.findall(r"^(\w+-\d) ", log, re.MULTILINE))
    assert (code, judged) == (4, {"resnet50-1", "resnet50-2", "transformer-2"}), log


def test_the_energy_script_profiles_a_built_in_model(folder, cluster):
    code, log = cluster.wait(folder, cluster.submit(folder, (), "energy.sbatch", *ON_CPUS, *BRIEF))
    assert (code, [run["exit_code"] for run in verdict_in(folder)[0]["runs"]]) == (4, [0, 0, 0]), log


def test_plain_srun_is_refused_once_with_the_fix(folder, cluster):
    done = cluster.srun(folder, ("--nodes=4", "--ntasks-per-node=2"), "run", *BRIEF, *ON_CPUS)
    (message,) = messages_in(done)
    assert done.returncode == 2 and "srun --mpi=pmix" in message
    assert not (folder / "r.h5").exists()
