"""The scripts of slurm/, on a real Slurm whose hosts have real links between them."""

import json
import re
import signal
import time

import h5py
import pytest
from conftest import PROGRAM, ROOT, WITHOUT_CUDA
from launching import BRIEF, EMULATED, messages_in, needs_cuda_build, needs_nvml, wait_until
from losing_nodes import (
    ANY_LINKS,
    EMULATED_NODE,
    ENDLESS,
    ON_CPUS,
    SOAK,
    check_soak_of_survivors,
    flags_for_emulated_gpus,
    lose_six_nodes,
    signal_ranks,
    verdict_in,
    wait_for_training,
    with_site_files,
    write_soak_plan,
)
from slurm_cluster import needs_cluster, running_cluster

pytestmark = needs_cluster
FOUR_NODES = ("--nodelist=n[1-4]", "--gpus-per-node=2")
THREE_NODES = ("--nodelist=n[1-3]", "--gres=gpu:1")


@pytest.fixture(scope="module")
def cluster():
    with running_cluster() as running:
        running.variables["GPUACCEPT"] = str(WITHOUT_CUDA)
        yield running


@pytest.fixture
def folder(tmp_path):
    return with_site_files(tmp_path)


def log_of(folder, job):
    return folder / f"gpuaccept-{job}.out"


@pytest.mark.idle_machine
def test_a_healthy_cluster_runs_the_quick_plan_and_blames_no_one(folder, cluster):
    code, log = cluster.wait(
        folder, cluster.submit(folder, FOUR_NODES, "acceptance.sbatch", *ON_CPUS, GPUACCEPT=PROGRAM)
    )
    assert code == 4 and "scontrol" not in log, log
    verdict, failed = verdict_in(folder)
    statuses = {check["id"]: check["status"] for check in verdict["checks"]}
    assert not failed and {statuses[name] for name in ("completion", "plan", "fabric", "integrity")} == {"pass"}
    assert [(test["groups"], test["world_size"]) for test in verdict["tests"]] == [(8, 1), (4, 2), (1, 8), (1, 8)]
    with h5py.File(folder / "r.h5") as file:
        assert file["ranks/host"].asstr()[...].tolist() == ["n1", "n1", "n2", "n2", "n3", "n3", "n4", "n4"]


@pytest.mark.idle_machine
def test_a_slow_uplink_is_named_by_slurms_own_topology_and_drains_no_host(folder, cluster):
    cluster.control("slow", "leaf2", "100mbit")
    try:
        job = cluster.submit(
            folder, ("--nodelist=n[1-4]", "--gres=gpu:1"), "acceptance.sbatch", *ON_CPUS, "--plan", "site.toml"
        )
        code, log = cluster.wait(folder, job)
    finally:
        cluster.control("mend", "leaf2")
    # All that leaves one of two leaves enters the other, so no test can tell their uplinks apart.
    [culprit] = verdict_in(folder)[0]["culprits"]
    assert (code, culprit["kind"], culprit["name"]) == (3, "switch", "switch leaf1 or leaf2 (n[1-4])"), log
    assert "scontrol" not in log and not list(folder.glob("*.topology"))
    with h5py.File(folder / "r.h5") as file:
        assert "SwitchName=spine" in file["policy"].attrs["topology"]


def test_a_cut_path_blames_no_third_host(folder, cluster):
    job = cluster.submit(
        folder,
        ("--nodelist=n[1-4]", "--gres=gpu:1"),
        "acceptance.sbatch",
        *ENDLESS,
        "--timeout",
        4,
        GPUACCEPT_RESTARTS=0,
    )
    wait_for_training(log_of(folder, job))
    cluster.control("cut", "n2", "n3")
    try:
        code, log = cluster.wait(folder, job)
    finally:
        cluster.control("join", "n2", "n3")
    assert (code, verdict_in(folder)[1]) == (3, {"communication": []}) and "scontrol" not in log, log


def test_a_stopped_rank_0_is_recorded_by_a_deputy_on_another_host(folder, cluster):
    job = cluster.submit(folder, THREE_NODES, "acceptance.sbatch", *ENDLESS, "--timeout", 3, GPUACCEPT_RESTARTS=0)
    wait_for_training(log_of(folder, job))
    signal_ranks(cluster, ["n1"], signal.SIGSTOP)
    code, log = cluster.wait(folder, job)
    assert (code, verdict_in(folder)[1]) == (3, {"completion": ["n1"]}), log


@pytest.mark.idle_machine
def test_a_soak_that_loses_six_nodes_runs_only_what_is_left(folder):
    write_soak_plan(folder)
    with running_cluster(8) as cluster:  # of its own, since a node of it stays dead
        job = cluster.submit(folder, ("--nodes=8", "--ntasks=8"), "soak.sbatch", *SOAK, GPUACCEPT=WITHOUT_CUDA)
        lose_six_nodes(cluster, log_of(folder, job))
        wait_until(lambda: "Report: " in log_of(folder, job).read_text(), 240)
    check_soak_of_survivors(folder, log_of(folder, job).read_text())
    assert {path.name for path in folder.glob("r*")} == {"r.h5", "r.html"}


def test_a_crash_that_outlives_its_node_rejects_nobody(folder, cluster):
    job = cluster.submit(folder, THREE_NODES, "acceptance.sbatch", *ENDLESS)
    for attempt, node in enumerate(("n1", "n2"), start=1):
        wait_for_training(log_of(folder, job), attempt)
        signal_ranks(cluster, [node], signal.SIGKILL)
    code, log = cluster.wait(folder, job)
    verdict, _ = verdict_in(folder)
    assert (code, verdict["summary"], verdict["exclude"]) == (3, "0 of 3 nodes accepted; 3 untested (n[1-3])", None), (
        log
    )


def test_a_requeued_job_resumes(folder, cluster):
    job = cluster.submit(
        folder,
        ("--nodes=2", "--gres=gpu:1", "--requeue"),
        "acceptance.sbatch",
        *ON_CPUS,
        "--plan",
        "site.toml",
        "--duration",
        3,
        *ANY_LINKS,
    )
    wait_for_training(log_of(folder, job))
    cluster.run(folder, "scontrol", "requeue", job)
    while "PENDING" not in cluster.run(folder, "squeue", "--format=%T", "--jobs", job).stdout:
        time.sleep(0.2)
    cluster.run(folder, "scontrol", "update", f"jobid={job}", "starttime=now")
    code, log = cluster.wait(folder, job)
    with h5py.File(folder / "r.h5") as file:
        assert (code, file.attrs["complete"], list(file["attempts"])) == (4, 1, ["1"]), log


def four_faults(folder, cluster, program, flags, faults):
    """Runs the week: one submission with n2 to n5 faulty, their repair, and the lines that the verdict prints."""
    wrapper = folder / "wrapper"
    wrapper.write_text(f'#!/bin/bash\nh=$(hostname -s)\n{program[0]}\n. {folder}/faults\nexec {program[1]} "$@"\n')
    wrapper.chmod(0o755)
    (folder / "faults").write_text(f"case $h in\n{faults}\nesac\n")
    job = cluster.submit(
        folder,
        ("--nodes=6", "--gpus-per-node=2"),
        "acceptance.sbatch",
        "--output",
        folder / "r.h5",
        "--json",
        "v.json",
        *flags,
        GPUACCEPT=wrapper,
    )
    code, log = cluster.wait(folder, job)
    verdict, _ = verdict_in(folder)
    assert (code, verdict["exclude"]) == (3, "n[2-5]"), log
    assert {path.name for path in folder.glob("r*")} == {"r.h5", "r.html"}
    with h5py.File(folder / "r.h5") as file:
        assert file.attrs["complete"] == 1 and set(file["ranks/host"].asstr()) == {"n1", "n6"}, log
        assert file[f"training/{'transformer' if 'cpu' in flags else 'lstm'}-4/steps_run"][...].all()
    again = json.loads(cluster.run(folder, PROGRAM, "judge", folder / "r.h5", "--json", "-").stdout)
    assert again == verdict

    (folder / "faults").write_text("")
    if "cpu" in flags:
        cluster.control("mend", "n5")
    [line] = verdict["retest_commands"]
    done = cluster.run(folder, "env", f"GPUACCEPT={wrapper}", "bash", "-c", f"{line} --json after.json")
    _, log = cluster.wait(folder, done.stdout.split()[-1])
    return verdict, verdict_in(folder, "after.json")[0], log


@pytest.mark.idle_machine
def test_one_submission_on_cpus_names_four_bad_nodes_and_trains_the_other_two(folder, cluster):
    cluster.control("slow", "n5", "100mbit")
    faults = "n2) exit 127 ;;"
    drills = ("--inject", "kill:host=n3", "--inject", "hang:host=n4")
    flags = ("--device", "cpu", "--plan", "site.toml", "--timeout", 6, *drills)
    _, after, log = four_faults(folder, cluster, ("", PROGRAM), flags, faults)
    assert (after["verdict"], after["exclude"]) == ("INCOMPLETE", None), log  # the best that CPUs can get


@needs_cuda_build
@needs_nvml
def test_one_submission_on_gpus_and_its_retest_line_lead_to_a_pass(folder, cluster):
    (folder / "empty").mkdir()
    setup = f"{EMULATED_NODE}export TMPDIR={folder}"
    faults = """n2) export FAKE_GPUS=0 NVML_DOUBLE=no_driver ;;
                n3) export FAKE_GPUS=1 CUDA_VISIBLE_DEVICES=0 ;;
                n4) export FAKE_FAULT=hang FAKE_FAULT_GPU=1 FAKE_FAULT_AFTER=20 ;;
                n5) export FAKE_NETWORK_MB_PER_SECOND=3000 ;;"""
    flags = (*flags_for_emulated_gpus(folder), "--root", "empty", "--timeout", 8, "--expect-gpus", 12)
    first, after, log = four_faults(folder, cluster, (setup, EMULATED), flags, faults)
    checks = {node["name"]: node["checks"] for node in first["nodes"]}
    assert (
        "gpu_present" in checks["n2"]
        and "inventory" in checks["n3"]
        and "completion" in checks["n4"]
        and "fabric" in checks["n5"]
    )
    assert (after["verdict"], after["summary"]) == ("PASS", "6 of 6 nodes accepted"), log
    report = cluster.run(folder, PROGRAM, "report", *folder.glob("*.h5"), "--output", "-").stdout
    assert "cleared fabric" in report and "set aside: it hung or died" in report and "Accepted: 12 GPUs" in report


def test_the_signal_before_the_time_limit_stops_the_job_cleanly(folder, cluster):
    job = cluster.submit(folder, (*THREE_NODES, "--time=10"), "acceptance.sbatch", *ENDLESS)
    wait_for_training(log_of(folder, job))
    cluster.run(folder, "scontrol", "update", f"jobid={job}", "timelimit=1")
    code, log = cluster.wait(folder, job)
    assert (code, verdict_in(folder)[1]) == (4, {}) and "stopped by SIGUSR1" in log, log


def test_an_uneven_allocation_gets_a_rank_for_each_task_of_a_program_that_only_a_container_has(folder, cluster):
    (folder / "image").mkdir()
    container = folder / "container"
    container.write_text(f"""#!/usr/bin/env -S unshare --mount sh -e
        mount -t tmpfs image {folder}/image; ln -s {PROGRAM} {folder}/image/gpuaccept
        mount --bind /dev/null $(command -v srun)
        PATH={folder}/image exec "$@" """)
    container.chmod(0o755)
    flags = (*ON_CPUS, *ANY_LINKS, "--soak", "1s", "--repeats", 1)
    job = cluster.submit(
        folder, ("--nodes=2", "--ntasks=3"), "soak.sbatch", *flags, GPUACCEPT="gpuaccept", GPUACCEPT_WRAPPER=container
    )
    code, log = cluster.wait(folder, job)
    assert (code, verdict_in(folder)[0]["tests"][0]["test"]) == (4, "transformer-3-soak"), log
    assert not list(folder.glob(".*"))


def test_gpus_are_required_unless_told_otherwise(folder, cluster):
    code, log = cluster.wait(folder, cluster.submit(folder, ("--gres=gpu:1",), "acceptance.sbatch", GPUACCEPT=PROGRAM))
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


def test_the_recurring_job_tests_the_network_between_the_idle_nodes_and_prunes_its_folder(folder, cluster):
    (folder / "kept").mkdir()
    (folder / "kept" / "network-20200101T000000Z-1.h5").touch()
    busy = cluster.run(folder, "sbatch", "--parsable", "--nodelist=n[1-3]", "--wrap=sleep 600").stdout.strip()
    try:
        wait_until(lambda: "RUNNING" in cluster.run(folder, "squeue", "--format=%T", "--jobs", busy).stdout)
        flags = ("--device", "cpu", "--only", "all_reduce", "-b", "1M", "-e", "1M", *ANY_LINKS)
        job = cluster.submit(folder, ("--gres=gpu:1",), "network.sbatch", "kept", *flags, GPUACCEPT_KEEP=1)
        code, log = cluster.wait(folder, job)
    finally:
        cluster.run(folder, "scancel", busy)
    [results] = folder.glob("kept/*.h5")
    with h5py.File(results) as file:
        assert (code, set(file["ranks/host"].asstr())) == (4, {"n4", "n5", "n6"}), log  # the best that CPUs can get
    assert 'check="fabric"' in (folder / "kept" / "network.prom").read_text()
