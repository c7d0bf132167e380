"""The program under srun, on hosts with real links between them."""

import h5py
import pytest
from launching import BRIEF, checks_in, messages_in
from slurm_cluster import needs_cluster, running_cluster

pytestmark = needs_cluster
EIGHT_TASKS = ("--nodes", 4, "--ntasks-per-node", 2)
WITH_PMIX = ("--mpi=pmix", *EIGHT_TASKS)
ON_CPUS = ("--device", "cpu", "--output", "r.h5", "--json", "-")


@pytest.fixture
def cluster():
    with running_cluster() as running:
        yield running


def test_a_slow_link_fails_its_host_alone(tmp_path, cluster, gpuaccept):
    cluster.control("slow", "n3", "100mbit")
    done = cluster.srun(tmp_path, WITH_PMIX, "collectives", "-e", "4M", *ON_CPUS)
    fabric = checks_in(done)["fabric"]
    assert (done.returncode, fabric["status"], fabric["hosts"]) == (3, "fail", ["n3"])
    assert fabric["detail"].startswith("n3's link runs at")
    assert checks_in(gpuaccept("judge", "r.h5", "--json", "-"))["fabric"] == fabric


def test_a_healthy_cluster_blames_no_one(tmp_path, cluster):
    done = cluster.srun(tmp_path, WITH_PMIX, "collectives", "-e", "4M", *ON_CPUS)
    checks = checks_in(done)
    assert (done.returncode, checks["fabric"]["status"], checks["integrity"]["status"]) == (4, "pass", "pass")
    assert not any(check["hosts"] for check in checks.values())


def test_a_run_records_each_ranks_host(tmp_path, cluster):
    done = cluster.srun(tmp_path, WITH_PMIX, "run", *BRIEF, *ON_CPUS)
    assert checks_in(done)["completion"]["status"] == "pass"
    with h5py.File(tmp_path / "r.h5") as file:
        assert file["ranks/host"].asstr()[...].tolist() == ["n1", "n1", "n2", "n2", "n3", "n3", "n4", "n4"]


def test_plain_srun_is_refused_once_with_the_fix(tmp_path, cluster):
    done = cluster.srun(tmp_path, EIGHT_TASKS, "run", *BRIEF, *ON_CPUS)
    (message,) = messages_in(done)
    assert done.returncode == 2 and "srun --mpi=pmix" in message
    assert not (tmp_path / "r.h5").exists()
