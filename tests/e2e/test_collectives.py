"""The collectives command on one machine: on CPUs, and on imaginary GPUs and hosts."""

import json

import h5py
import numpy as np
import pytest
from launching import (
    EMULATED,
    NVML,
    checks_in,
    emulate,
    launch,
    messages_in,
    needs_cuda_build,
    needs_host_names,
    needs_nvml,
)

NAMES = ["all_reduce", "all_gather", "reduce_scatter", "broadcast", "reduce", "all_to_all", "send_receive"]
SMALL = ("collectives", "-e", "4K", "-f", 8, "-n", 2, "-w", 1, "--output", "r.h5", "--json", "-")


def test_every_collective_is_timed_checked_and_stored(tmp_path, gpuaccept):
    done = launch(tmp_path, 5, "collectives", "--device", "cpu", "-b", 8, "-e", "2MiB", "-f", 8, "--output", "r.h5")
    assert done.returncode == 4, done.stderr  # a run on CPUs never passes
    tables = {block.split()[1]: block.splitlines()[3:] for block in done.stdout.split("\n\n")[1:8]}
    assert list(tables) == NAMES
    with h5py.File(tmp_path / "r.h5") as file:
        for name, factor in zip(NAMES, [1.6, 0.8, 0.8, 1, 1, 0.8, 1], strict=True):
            sweep = file[f"collectives/fabric/sweeps/host-{name}"]
            size, _, _, microseconds, algbw, busbw, wrong = np.loadtxt(tables[name]).T
            assert sweep["seconds"].shape == (len(size), 5) and not wrong.any()
            assert size[-1] == (2097120 if factor == 0.8 else 2097152)
            slowest = sweep["seconds"][...].max(axis=1)
            np.testing.assert_allclose(microseconds, slowest * 1e6, atol=0.06)
            np.testing.assert_allclose([algbw, busbw], np.outer([1, factor], size / slowest / 1e9), atol=0.006)
        stored = json.loads(file["verdict"].attrs["json"])
    again = gpuaccept("judge", "r.h5", "--json", "-")
    assert (stored["scope"], stored["checks"]) == ("partial", json.loads(again.stdout)["checks"])
    assert {checks_in(again)[name]["status"] for name in ("completion", "communication", "integrity")} == {"pass"}
    # Beside a run, a check of training that this file left unmeasured would hold that run back.
    assert not {"straggler", "utilization", "memory_growth"} & set(checks_in(again))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("-e", "4X"), "takes a size such as"),
        (("-b", "2"), "from 4 bytes"),
        (("-b", "1M", "-e", "1.5k"), "more than the 1536 of -e"),
        (("-f", "1"), "--step-factor takes a whole number"),
        (("--only", "AllReduce,broadcats"), "Did you mean 'broadcast'"),
        (("--all-pairs", "--no-pairs"), "not both"),
        (("-b", "1024G"), "memory allows messages of at most"),
    ],
)
def test_bad_flags_are_refused(tmp_path, flags, message):
    done = launch(tmp_path, None, "collectives", "--device", "cpu", *flags)
    assert done.returncode == 2 and message in done.stderr
    assert not list(tmp_path.glob("*.h5"))


@pytest.mark.parametrize(
    ("dataset", "value"), [("group", 1), ("wrong_sender", 7), ("seconds", -1), ("wrong_values", -1)]
)
def test_impossible_values_in_a_file_are_refused(tmp_path, gpuaccept, dataset, value):
    launch(tmp_path, None, *SMALL, "--device", "cpu", "--only", "reduce")
    with h5py.File(tmp_path / "r.h5", "r+") as file:
        file[f"collectives/fabric/sweeps/host-reduce/{dataset}"][0] = value
    done = gpuaccept("judge", "r.h5")
    assert done.returncode == 2 and dataset in done.stderr


@needs_cuda_build
@pytest.mark.parametrize("blocking", [1, 0])
def test_healthy_gpus_pass_and_are_timed_on_their_own_clock(tmp_path, blocking):
    done = emulate(tmp_path, 3, *SMALL, FAKE_GPUS=3, FAKE_NVLINK_MB_PER_SECOND=1, NCCL_COMM_BLOCKING=blocking)
    assert checks_in(done)["integrity"]["status"] == "pass"
    assert checks_in(done)["fabric"]["status"] == "not_measured"  # such small messages show nothing of the links
    with h5py.File(tmp_path / "r.h5") as file:
        seconds = file["collectives/fabric/sweeps/host-all_reduce/seconds"][-1]
    np.testing.assert_allclose(seconds, 2e-6 + 4096 * 4 / 3 / 1e6, rtol=1e-3)


@needs_cuda_build
@pytest.mark.parametrize("fault", ["nccl_bad_sender", "nccl_bad_receiver"])
def test_one_flipped_bit_names_its_rank(tmp_path, fault):
    done = emulate(tmp_path, 3, *SMALL, FAKE_GPUS=3, FAKE_FAULT=fault, FAKE_FAULT_GPU=1)
    integrity = checks_in(done)["integrity"]
    assert (done.returncode, integrity["status"], integrity["ranks"]) == (3, "fail", [1])


@needs_cuda_build
@pytest.mark.parametrize("fault", ["nccl_error", "nccl_stall"])
def test_a_failure_ends_the_job_and_leaves_results(tmp_path, gpuaccept, fault):
    done = emulate(tmp_path, 2, *SMALL, "--timeout", 3, FAKE_FAULT=fault, FAKE_FAULT_GPU=1)
    assert (done.returncode, checks_in(done)["communication"]["status"]) == (3, "fail")
    assert len(messages_in(done)) == 1 and gpuaccept("judge", "r.h5").returncode == 3


def make_sysfs(root, first_gpu, rates_gbps, counts_bytes):
    """Each GPU shares a PCI bridge with an adapter; they are numbered in opposite orders."""
    (bus := root / "sys/bus/pci/devices").mkdir(parents=True)
    for gpu, rate in enumerate(rates_gbps):
        bridge = root / f"sys/devices/pci0000:00/0000:00:0{gpu}.0"
        adapter = root / f"sys/class/infiniband/mlx5_{len(rates_gbps) - 1 - gpu}"
        (adapter / "ports/1/counters").mkdir(parents=True)
        for device in (bridge, bridge / f"0000:1{first_gpu + gpu}:00.0", bridge / f"0000:2{gpu}:00.0"):
            device.mkdir(parents=True)
            (bus / device.name).symlink_to(device)
        (adapter / "device").symlink_to(device)
        (adapter / "ports/1/state").write_text("4: ACTIVE\n")
        (adapter / "ports/1/rate").write_text(f"{rate} Gb/sec (4X)\n")
        (adapter / "ports/1/counters/symbol_error").write_text("3\n")
        if counts_bytes:
            (adapter / "ports/1/counters/port_xmit_data").write_text("0\n")
            (adapter / "node_guid").write_text(f"guid-{root.name}-{adapter.name}\n")


def on_three_hosts(folder, setup="", rates_of_h1=(8, 8), more_flags=(), **variables):
    """Two GPUs on each of h0, h1 and h2, whose links carry 950 MB/s. `setup` is shell, and sees $rank."""
    for host in range(3):
        make_sysfs(folder / f"h{host}", 2 * host, rates_of_h1 if host == 1 else (8, 8), "FAKE_PORTS" in variables)
    (folder / "p.toml").write_text("[fabric]\nleast_mib_count = 1\nknown_rate_least_mib_count = 1\n")
    script = f"""rank=$OMPI_COMM_WORLD_RANK; host=h$((rank / 2)); hostname $host
                 export FAKE_GPUS=6 CUDA_VISIBLE_DEVICES=$rank; {setup}
                 exec "{EMULATED}" "$@" --root $host"""
    flags = ("--only", "all_reduce", "-b", "1M", "-e", "1M", "-n", 1, "-w", 0, "--policy", "p.toml", "--no-bind")
    words = ("--uts", "sh", "-c", script, "sh", "collectives", *flags, *more_flags, "--output", "r.h5", "--json", "-")
    rates = {"FAKE_NETWORK_MB_PER_SECOND": 950, "FAKE_NVLINK_MB_PER_SECOND": 4000}
    return launch(folder, 6, *words, program="unshare", **rates, **variables)


@needs_cuda_build
@needs_host_names
def test_a_healthy_fabric_passes_and_only_its_pairs_are_forced_onto_rings(tmp_path):
    done = on_three_hosts(tmp_path, FAKE_NCCL_TRACE=1, NCCL_COMM_BLOCKING=0)
    fabric = checks_in(done)["fabric"]
    assert fabric["status"] == "pass" and "where the line rate allows 920.0 MB/s" in fabric["detail"]
    assert done.returncode == 0
    made = sorted(line.removeprefix("communicator of ") for line in done.stderr.splitlines() if " uses " in line)
    assert made == ["2 ranks uses Ring"] * 18 + ["2 ranks uses any"] * 3 + ["6 ranks uses any"]
    assert checks_in(done)["bisection"]["status"] == "pass" and "95% of the line rate" in done.stdout
    with h5py.File(tmp_path / "r.h5") as file:
        assert file["collectives/fabric/adapters/port"].asstr()[...].tolist() == ["mlx5_1:1", "mlx5_0:1"] * 3
        counters = file["collectives/fabric/port_counters"]
        assert counters["before"][...].tolist() == counters["after"][...].tolist() == [3] * 6


@needs_cuda_build
@needs_host_names
@pytest.mark.parametrize(("without_pxn", "code", "status"), [(0, 0, "warn"), (1, 3, "fail")])
def test_rails_that_are_not_joined_are_named_and_hang_nothing(tmp_path, gpuaccept, without_pxn, code, status):
    flags = ("--all-to-all-hosts", 8, "--timeout", 10)
    done = on_three_hosts(tmp_path, more_flags=flags, FAKE_SEPARATE_RAILS=2, NCCL_PXN_DISABLE=without_pxn)
    verdict = json.loads(done.stdout)
    # `transport` warns of these slow ports. NCCL's errors in the trial are held against nobody.
    short = {check["id"] for check in verdict["checks"] if check["status"] in ("warn", "fail")}
    assert (done.returncode, short - {"transport"}) == (code, {"all_to_all"}), done.stdout
    assert ("between hosts never ended" in done.stdout) == bool(without_pxn)
    assert "the rails are not joined: no data crosses between rails 0 and 1" in done.stdout
    [culprit] = [each for each in verdict["culprits"] if "all_to_all" in each["checks"]]
    assert (culprit["name"], culprit["status"], verdict["exclude"]) == ("the network between the rails", status, None)
    assert json.loads(gpuaccept("judge", "r.h5", "--json", "-").stdout)["checks"] == verdict["checks"]


@needs_cuda_build
@needs_host_names
def test_data_that_only_unequal_blocks_spoil_names_its_sender(tmp_path):
    setup = "[ $rank != 3 ] || export FAKE_FAULT=nccl_bad_unequal"
    checks = checks_in(on_three_hosts(tmp_path, setup, more_flags=("--all-to-all-hosts", 8)))
    assert (checks["integrity"]["status"], checks["integrity"]["ranks"]) == ("fail", [3])
    assert "all_to_all with unequal blocks" in checks["integrity"]["detail"]
    assert checks["all_to_all"]["status"] == "pass" and "pairs across rails keep" in checks["all_to_all"]["detail"]


@needs_cuda_build
@needs_host_names
def test_a_slow_adapter_and_a_slow_host_are_retested_and_named(tmp_path):
    setup = """[ $rank != 3 ] || export FAKE_NETWORK_MB_PER_SECOND=237
               [ $rank != 4 ] || export FAKE_NVLINK_MB_PER_SECOND=2000"""
    done = on_three_hosts(tmp_path, setup, rates_of_h1=(8, 2))
    fabric = checks_in(done)["fabric"]
    assert (done.returncode, fabric["status"], fabric["ranks"]) == (3, "fail", [3, 4, 5])
    assert "h1's adapter on rail 1 (mlx5_0:1) runs at a quarter of its rate" in fabric["detail"]
    assert "came up at 2 Gbit/s, not 8" in fabric["detail"] and "inside h2 runs at half" in fabric["detail"]


COUNTING = "export FAKE_PORT_FOLDER=$host/sys/class/infiniband"


def failed_parts(done):
    return [culprit["name"] for culprit in json.loads(done.stdout)["culprits"] if culprit["status"] == "fail"]


@needs_cuda_build
@needs_host_names
@pytest.mark.parametrize(("version", "ports_to_fill"), [(23007, 1), (22809, 2)])
def test_two_gpus_beside_two_ports_are_steered_to_one_each(tmp_path, version, ports_to_fill):
    nccl = {"FAKE_NCCL_VERSION": version, "FAKE_PORTS": 2, "FAKE_PORTS_TO_FILL": ports_to_fill}
    done = on_three_hosts(tmp_path, f"{COUNTING}; [ $host != h1 ] || export FAKE_SLOW_PORT=1", **nccl)
    assert (done.returncode, failed_parts(done)) == (3, ["h1's adapter on rail 1 (mlx5_1:1), GUID guid-h1-mlx5_1"])
    with h5py.File(tmp_path / "r.h5") as file:
        adapters = file["collectives/fabric/adapters"]
        assert adapters["port"].asstr()[...].tolist() == ["mlx5_0:1", "mlx5_1:1"] * 3
        assert adapters["devices"].asstr()[...].tolist() == ["0", "1"] * 3


@needs_cuda_build
@needs_host_names
def test_ports_that_steering_does_not_reach_are_untested(tmp_path):
    done = on_three_hosts(tmp_path, COUNTING, FAKE_NCCL_VERSION=23007, FAKE_PORTS=2, FAKE_FAULT="nccl_ignores_graph")
    assert (done.returncode, failed_parts(done)) == (4, [])
    assert "no test went through mlx5_1:1 of h0" in checks_in(done)["fabric"]["detail"]
    assert checks_in(done)["bisection"]["status"] == "not_measured"


@needs_cuda_build
@needs_nvml
@needs_host_names
@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("true", "2 domains of 3 GPUs; pairs of trays reach 4.0 GB/s"),
        ("export FAKE_CLIQUE=7", "t4 is outside the NVLink domain of its rack, which has t[3,5]"),
        ("export NVML_DOUBLE=degraded", "t4 is not sound in the NVLink fabric: for GPU 0, its bandwidth is degraded"),
    ],
)
def test_two_racks_pass_unless_a_tray_is_outside_its_domain(tmp_path, gpuaccept, fault, words):
    (tmp_path / "dev/nvidia-caps-imex-channels").mkdir(parents=True)
    (tmp_path / "dev/nvidia-caps-imex-channels/channel0").touch()
    (tmp_path / "p.toml").write_text("[fabric]\nleast_mib_count = 1\n")
    script = f"""rank=$OMPI_COMM_WORLD_RANK; hostname t$rank
                 export FAKE_GPUS=6 CUDA_VISIBLE_DEVICES=$rank FAKE_RACK=$((rank / 3 + 1)); [ $rank != 4 ] || {fault}
                 exec "{EMULATED}" "$@" """
    flags = ("--only", "all_reduce", "-b", "1M", "-e", "1M", "-n", 1, "-w", 0, "--policy", "p.toml", "--root", ".")
    command = ("--uts", "sh", "-c", script, "sh", "collectives", *flags, "--no-bind", "--output", "r.h5", "--json", "-")
    rates = {"FAKE_NETWORK_MB_PER_SECOND": 950, "FAKE_NVLINK_MB_PER_SECOND": 4000}
    done = launch(tmp_path, 6, *command, program="unshare", FAKE_GPU_NAME="NVIDIA GB200", LD_LIBRARY_PATH=NVML, **rates)
    assert words in checks_in(done)["nvlink_domain"]["detail"] and checks_in(done)["fabric"]["status"] == "pass"
    culprits = [culprit["name"] for culprit in json.loads(done.stdout)["culprits"]]
    assert (done.returncode, culprits) == ((0, []) if fault == "true" else (3, ["t4"]))
    with h5py.File(tmp_path / "r.h5") as file:
        routes = [
            set(file[f"collectives/fabric/{kind}/route"].asstr()) for kind in ("nvlink_pairs", "pairs", "bisection")
        ]
        assert routes == [{"nvlink"}, {"direct"}, {"direct"}]
    assert ("Rejected: t4" in gpuaccept("report", "r.h5", "--output", "-").stdout) == (fault != "true")
