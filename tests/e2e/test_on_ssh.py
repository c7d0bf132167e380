"""`gpuaccept launch` with no Slurm: on hosts with a real sshd, and as the MPIJob would run it."""

import json
import re
import shlex
import shutil
import signal
import time
from pathlib import Path

import h5py
import pytest
import yaml
from conftest import PROGRAM, ROOT, WITHOUT_CUDA
from launching import EMULATED, needs_cuda_build, needs_nvml, wait_until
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
from slurm_cluster import needs_ssh_hosts, running_cluster

pytestmark = needs_ssh_hosts


@pytest.fixture
def cluster():
    with running_cluster(8, with_slurm=False) as running:
        yield running


@pytest.fixture
def folder(cluster):
    """One that the hosts cannot see."""
    path = Path(cluster.state) / "own" / "work"
    path.mkdir()
    return with_site_files(path)


def launch(cluster, folder, *words, program=PROGRAM, **variables):
    """Returns its exit code and its output."""
    code = cluster.start(folder, program, "launch", *words, **variables).wait(240)
    return code, (folder / "log").read_text()


def emulated_hosts(cluster, lines=""):
    (Path(cluster.state) / "profile").write_text(f"{EMULATED_NODE}{lines}\n")


def on_path(folder, program):
    (folder / "bin").mkdir()
    (folder / "bin" / "gpuaccept").symlink_to(program)
    return f"PATH={folder}/bin:$PATH"


@needs_cuda_build
@needs_nvml
def test_four_hosts_of_which_one_hangs_come_to_a_pass_by_the_printed_lines(cluster, folder):
    # The GPU stops in a collective, where all the ranks wait alike.
    emulated_hosts(cluster, "[ $h != n3 ] || export FAKE_FAULT=hang FAKE_FAULT_GPU=1 FAKE_FAULT_AFTER=20")
    flags = (
        *flags_for_emulated_gpus(folder, each_node_first=False),
        "--root",
        "/var/tmp",
        "--timeout",
        10,
        "--output",
        "r.h5",
    )
    code, log = launch(
        cluster, folder, "--hosts", "n[1-4]", "accept", *flags, "--json", "v.json", program=EMULATED, NCCL_IB_TIMEOUT=22
    )
    verdict, _ = verdict_in(folder)
    assert (code, verdict["summary"]) == (3, "3 of 4 nodes accepted; 1 rejected (n3)"), log
    assert "each GPU trained alone" in log and verdict["culprits"][0]["name"].startswith("n3, GPU 1"), log
    assert log.count("Verdict:") == 1 and "--hosts 'n[1-2,4]'" in log and "scontrol" not in log
    with h5py.File(folder / "r.h5") as file:
        assert all("NCCL_IB_TIMEOUT=22" in text for text in file["telemetry/nccl/variables"].asstr())

    emulated_hosts(cluster)
    # One line retests n3 and is the closing run, since three nodes of four are too few to have run together.
    [line], [retest] = verdict["retest_commands"], verdict["retests"]
    assert (retest["hosts"], retest["files"]) == (["n1", "n2", "n3", "n4"], ["r.h5"])
    done = cluster.run(
        folder, "bash", "-c", f"{on_path(folder, EMULATED)}; NCCL_IB_TIMEOUT=22 {line} --json after.json"
    )
    after, _ = verdict_in(folder, "after.json")
    assert (done.returncode, after["verdict"], after["summary"]) == (0, "PASS", "4 of 4 nodes accepted"), done.stdout
    assert not list(folder.glob(".*")) and len(list(folder.glob("*.html"))) == 2


@needs_cuda_build
@needs_nvml
def test_one_command_tests_a_racks_nvlink_and_its_network(cluster, tmp_path):
    (tmp_path / "dev/nvidia-caps-imex-channels").mkdir(parents=True)
    (tmp_path / "dev/nvidia-caps-imex-channels/channel0").touch()
    emulated_hosts(cluster, "export FAKE_RACK=1 FAKE_GPU_NAME='NVIDIA GB200' FAKE_GPUS=1 CUDA_VISIBLE_DEVICES=0")
    flags = (
        *flags_for_emulated_gpus(tmp_path, each_node_first=False),
        "--root",
        ".",
        "--output",
        "r.h5",
        "--json",
        "v.json",
    )
    _, log = launch(cluster, tmp_path, "--hosts", "n[1-3]", "accept", *flags, program=EMULATED)
    verdict, _ = verdict_in(tmp_path)
    assert [each["file"] for each in verdict["inputs"]] == ["r.h5", "r-network.h5"], log
    passed = {check["id"] for check in verdict["checks"] if check["status"] == "pass"}
    assert verdict["verdict"] == "PASS" and {"fabric", "nvlink_domain"} <= passed, log


@pytest.mark.idle_machine
def test_a_soak_that_loses_six_nodes_runs_only_what_is_left(cluster, tmp_path):
    write_soak_plan(with_site_files(tmp_path))
    job = cluster.start(tmp_path, WITHOUT_CUDA, "launch", "--hosts", "n[1-8]", "accept", *SOAK)
    lose_six_nodes(cluster, tmp_path / "log")
    assert job.wait(240) == 3
    check_soak_of_survivors(tmp_path, (tmp_path / "log").read_text())


def test_the_results_outlive_the_first_host_and_a_signal_stops_the_job_in_order(cluster, folder):
    job = cluster.start(folder, WITHOUT_CUDA, "launch", "--hosts", "n[1-3]", "accept", *ENDLESS, "--timeout", 3)
    wait_for_training(folder / "log")
    wait_until((folder / "r.h5").exists)
    cluster.control("crash", "n1")
    wait_for_training(folder / "log", attempt=2)
    job.send_signal(signal.SIGINT)
    assert job.wait(120) == 3
    log = (folder / "log").read_text()
    assert verdict_in(folder)[0]["exclude"] == "n1" and "stopped by SIGUSR1" in log, log


def test_a_crash_of_all_ranks_rejects_nobody(cluster, folder):
    job = cluster.start(folder, WITHOUT_CUDA, "launch", "--hosts", "n[1-3]", "accept", *ENDLESS)
    wait_for_training(folder / "log")
    signal_ranks(cluster, ["n1", "n2", "n3"], signal.SIGSEGV)
    assert job.wait(120) == 3
    verdict, failed = verdict_in(folder)
    assert (verdict["summary"], failed) == ("0 of 3 nodes accepted; 3 untested (n[1-3])", {"completion": []})


def test_hosts_that_cannot_be_used_get_a_clear_error_within_seconds(cluster, folder):
    def refusal(*words, **variables):
        start = time.monotonic()
        code, log = launch(cluster, folder, *words, "accept", *ON_CPUS, **variables)
        assert code == 2 and time.monotonic() - start < 20, log
        return log

    cluster.control("crash", "n8")
    assert re.search(r"cannot use n8: ssh: connect to host n8.*\n.*--absent", refusal("--hosts", "n1,n8"))
    assert "Could not resolve hostname n9" in refusal("--hosts", "n1,n9")
    no_key = (
        f"-F /dev/null -o IdentityFile=none -o IdentityAgent=none -o UserKnownHostsFile={cluster.state}/known-hosts"
    )
    assert re.search(
        r"n\[1-2\]: .*Permission denied.*\n.*ssh-copy-id", refusal("--hosts", "n1,n2", GPUACCEPT_SSH_OPTIONS=no_key)
    )
    assert "Two of the names are one host" in refusal("--hosts", "n1,10.77.0.1")
    (folder / "hosts").write_text("n1 slots=2\nn2;touch${IFS}ran\n")
    assert "hosts, line 2: 'n2;touch${IFS}ran' is not a host's name" in refusal("--hostfile", "hosts")
    assert "is not a host's name" in refusal("--hosts=-oProxyCommand=touch${IFS}ran")
    shutil.copy("/bin/true", folder / "only-here")
    assert "n[1-2] cannot run version" in refusal("--hosts", "n1,n2", GPUACCEPT=folder / "only-here")
    assert not (folder / "ran").exists() and not list(folder.glob(".*"))
    assert cluster.run(folder, "ssh", "-F", f"{cluster.state}/ssh_config", "n1", "ls", "/var/tmp").stdout == ""


def container_of(manifest, role):
    return manifest["spec"]["mpiReplicaSpecs"][role]["template"]["spec"]["containers"][0]


def in_pod(cluster, name, command):
    """Shell that runs a command with a pod's host name and the operator's keys, whose names are the operator's too."""
    keys = f"cp {cluster.state}/user-key id_rsa; cp {cluster.state}/user-key.pub authorized_keys"
    script = f"hostname {name}; mount -t tmpfs home /root; mkdir /root/.ssh; (cd /root/.ssh; {keys}); {command}"
    return ["unshare", "--mount", "--uts", "sh", "-ec", script]


def test_the_manifests_commands_name_faults_by_node(cluster, folder):
    manifest = yaml.safe_load((ROOT / "docs" / "mpijob.yaml").read_text())
    worker, launcher = container_of(manifest, "Worker"), container_of(manifest, "Launcher")
    pods = [f"gpuaccept-worker-{index}.gpuaccept.default.svc" for index in range(3)]
    (folder / "hostfile").write_text("".join(f"{pod} slots=2\n" for pod in pods))
    for number, pod in enumerate(pods, start=1):
        with (Path(cluster.state) / "hosts").open("a") as hosts:
            hosts.write(f"10.77.0.{number} {pod}\n")
        sshd = shlex.join(worker["command"] + worker["args"]).replace("$(NODE_NAME)", f"gpu{number}.hall2")
        start = shlex.join(in_pod(cluster, pod.split(".")[0], f"exec {sshd}"))
        # In the background, as the launcher must wait for a pod that is slow to come up.
        ssh = ("ssh", "-F", f"{cluster.state}/ssh_config", f"n{number}", f"(sleep {number}; {start}) &>/dev/null &")
        assert cluster.run(folder, *ssh).returncode == 0

    variables = {each["name"]: each["value"] for each in launcher["env"]}
    variables |= {"K_MPI_JOB_ROLE": "launcher", "OMPI_MCA_orte_default_hostfile": folder / "hostfile"}
    flags = ("--device=cpu", *ANY_LINKS, "--json=v.json", "--inject=kill:host=gpu2.hall2")
    args = [word.replace("playbook", "site.toml") for word in launcher["args"] if "expect-gpus" not in word]
    command = f"{on_path(folder, PROGRAM)}; exec {shlex.join([*launcher['command'], *args, *flags])}"
    assert cluster.start(folder, *in_pod(cluster, "gpuaccept-launcher", command), **variables).wait(240) == 3
    verdict, _ = verdict_in(folder)
    assert verdict["drain_commands"] == ["kubectl cordon gpu2.hall2"], (folder / "log").read_text()
    assert "worker" not in json.dumps(verdict["nodes"] + verdict["checks"]) and (folder / "cluster.html").exists()

    # Each change of the printed retest has a place in the manifest.
    words = shlex.split(verdict["retest_commands"][0])
    for change in json.loads(words[words.index("-p") + 1]):
        *parents, last = change["path"].split("/")[1:]
        place = manifest
        for key in parents:
            place = place[int(key) if key.isdigit() else key]
        place[last] = change["value"]
    assert launcher["args"][:2] == ["accept", "--retest=cluster.h5"] and manifest["metadata"]["name"] != "gpuaccept"
    assert manifest["spec"]["mpiReplicaSpecs"]["Worker"]["replicas"] == len(verdict["retests"][0]["hosts"])
