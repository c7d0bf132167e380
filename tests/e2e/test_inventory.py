"""`preflight --role node`, on file trees and the NVML double."""

import json
import shutil
import subprocess

import pytest
from conftest import PROGRAM
from host_trees import gpu_host
from launching import NVML, launch, needs_nvml

pytestmark = needs_nvml
can_rename_hosts = shutil.which("unshare") and subprocess.run(["unshare", "--uts", "true"]).returncode == 0


def inventory_in(done):
    """By status."""
    return {check["status"]: check for check in json.loads(done.stdout)["checks"] if check["id"] == "inventory"}


def survey(folder, *flags, **variables):
    variables = {"LD_LIBRARY_PATH": NVML, "OMPI_MCA_ess_singleton_isolated": 1} | variables
    return launch(folder, None, "preflight", "--role", "node", "--root", "host", *flags, **variables)


def test_a_healthy_host_passes_and_equal_gpus_share_their_lines(tmp_path, gpuaccept):
    gpu_host(tmp_path / "host", 8)
    done = survey(tmp_path, "--expect-gpus", 8, "--output", "r.h5", FAKE_GPUS=8)
    assert done.returncode == 0 and "8 x NVIDIA H100" in done.stdout and done.stdout.count("96.00.99.00.01") == 1
    assert list(inventory_in(gpuaccept("judge", "r.h5", "--json", "-"))) == ["pass"]


@pytest.mark.parametrize(
    ("scenario", "status", "seen"),
    [
        ("narrow", "fail", "PCIe link is x8 of x16"),
        ("link_down", "fail", "17 of 18 NVLinks"),
        ("remap_failed", "fail", "could not be remapped"),
        ("remap_pending", "warn", "remap is pending"),
        ("ecc_off", "warn", "ECC is off"),
        ("mig", "warn", "MIG is on"),
        ("vgpu", "warn", "vGPU"),
        ("busy", "warn", "pid 4242424 (1024 MiB)"),
        ("old_vbios", "warn", "VBIOS 96.00.61.00.01, where others have 96.00.99.00.01"),
        ("capped", "warn", "power limit 500 W"),
    ],
)
def test_an_odd_gpu_is_named_with_its_serial(tmp_path, scenario, status, seen):
    gpu_host(tmp_path / "host", 4)
    [check] = inventory_in(survey(tmp_path, "--json", "-", FAKE_GPUS=4, NVML_DOUBLE=f"{scenario}:2")).values()
    assert check["status"] == status and seen in check["detail"] and "serial 1654922000002" in check["detail"]


def test_a_gpu_that_the_driver_lost_fails_and_one_outside_the_job_does_not(tmp_path):
    tree = gpu_host(tmp_path / "host", 3)
    assert "0000:12:00.0: on the PCI bus, but" in inventory_in(survey(tmp_path, "--json", "-"))["fail"]["detail"]
    (tree.root / "dev/nvidia2").unlink()
    assert "1 more are outside" in inventory_in(survey(tmp_path, "--json", "-"))["pass"]["detail"]
    assert survey(tmp_path, "--expect-gpus", 3).returncode == 3


def test_a_slot_that_is_wired_narrow_only_warns(tmp_path):
    gpu_host(tmp_path / "host").write("sys/bus/pci/devices/max_link_width", 8)  # where "../" leads in a tree of folders
    assert list(inventory_in(survey(tmp_path, "--json", "-", NVML_DOUBLE="narrow"))) == ["warn"]


def test_without_a_driver_the_bus_is_still_counted_and_nothing_passes(tmp_path):
    tree = gpu_host(tmp_path / "host")
    tree.write("proc/self/limits", "Max locked memory  65536  65536  bytes")
    done = survey(tmp_path, "--expect-gpus", 2, "--json", "-", NVML_DOUBLE="no_driver")
    assert done.returncode == 4 and "64 KiB" in inventory_in(done)["warn"]["detail"]
    assert survey(tmp_path, "--expect-gpus", 4, NVML_DOUBLE="no_driver").returncode == 3


@pytest.mark.skipif(not can_rename_hosts, reason="giving ranks host names of their own needs root and namespaces")
def test_hosts_are_held_to_each_other(tmp_path):
    trees = [gpu_host(tmp_path / f"n{rank}", 1 if rank == 3 else 2) for rank in range(5)]
    trees[0].port("mlx5_1", "1: DOWN")  # as many are up, under other names
    trees[0].port("mlx5_2")
    trees[1].port("mlx5_1", "1: DOWN")
    trees[2].port("mlx5_0", rate="100 Gb/sec (1X NDR)")
    script = f"""name=n$OMPI_COMM_WORLD_RANK; hostname $name
        case $name in n3) export FAKE_GPUS=1;; n4) export NVML_DOUBLE=other_driver;; esac
        exec "{PROGRAM}" preflight --root $name "$@" """
    flags = ("--expect-gpus", 10, "--json", "-")
    done = launch(tmp_path, 5, "--uts", "sh", "-c", script, "sh", *flags, program="unshare", LD_LIBRARY_PATH=NVML)
    found = inventory_in(done)
    assert (found["fail"]["hosts"], found["warn"]["hosts"]) == (["n1", "n3"], ["n2", "n4"])
    assert "9 GPUs in all, where 10 are expected" in found["fail"]["detail"]
    assert json.loads(done.stdout)["exclude"] == "n[1,3]"
