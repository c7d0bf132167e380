"""check-node, on imaginary GPUs and in an empty environment."""

import fcntl
import json
import re
import shutil
import signal
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import h5py
import pytest
from conftest import PROGRAM
from host_trees import gpu_host
from judging import assert_refused, judged
from launching import BRIEF, EMULATED, NVML, emulate, wait_until

POLICY = "[run]\nallow_tiny_model = true\n[fabric]\nleast_mib_count = 1\n"


@pytest.fixture
def tree(tmp_path):
    return gpu_host(tmp_path / "root")


@pytest.fixture
def check(tmp_path, tree):
    """With no variable but those of the doubles."""
    if not (EMULATED.exists() and NVML.exists()):
        pytest.skip("built without CUDA or nvml.h")
    (tmp_path / "policy.toml").write_text(POLICY)

    def run(*words, warnings=0, **variables):
        command = [EMULATED, "check-node", "--size", "tiny", "--policy", "policy.toml", "--root", "root", *words]
        environment = {name: str(value) for name, value in ({"LD_LIBRARY_PATH": NVML} | variables).items()}
        done = subprocess.run(
            [*map(str, command)], cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=120
        )
        if "-" not in words and done.returncode != 2:
            assert (done.stdout.count("\n"), done.stderr.count("\n")) == (1, warnings), done.stderr
        return done

    return run


def together(*calls):
    """A check mostly waits, so those that share no file run at once."""
    with ThreadPoolExecutor(len(calls)) as pool:
        return [future.result() for future in [pool.submit(call) for call in calls]]


def codes(dones):
    return [done.returncode for done in dones]


def failures(done):
    return {check["id"] for check in json.loads(done.stdout)["checks"] if check["status"] == "fail"}


@pytest.mark.parametrize("command", ["check-node", "preflight"])
def test_an_empty_environment_without_gpus_is_no_bad_node(tmp_path, command):
    done = subprocess.run([PROGRAM, command, "--root", tmp_path], env={}, capture_output=True, text=True, timeout=120)
    assert done.returncode in (0, 4) and ("INCOMPLETE" in done.stdout or "PASS" in done.stdout), done.stderr


def test_a_healthy_node_passes_in_one_line_and_its_file_gives_the_same_verdict(check, gpuaccept, tmp_path):
    done = check("--output", "node.h5", "--prometheus", "node.prom", "--expect-gpus", 2)
    assert (done.returncode, done.stdout) == (0, "PASS: 2 GPUs tested under load\n")
    verdict = judged(gpuaccept, "node.h5")
    passed = {each["id"] for each in verdict["checks"] if each["status"] == "pass"}
    assert verdict["verdict"] == "PASS"
    assert passed == {"inventory", "temperature", "hardware_errors", "straggler", "integrity", "burn"}
    assert 'gpuaccept_verdict{scope="partial",verdict="PASS"} 1' in (tmp_path / "node.prom").read_text()
    with h5py.File(tmp_path / "node.h5") as file:
        assert file.attrs["version_cuda_driver"] == "13.2"  # NVML's answer
        assert (file["ranks/memory_clock_mhz"][0], file["ranks/memory_bus_bits"][0]) == (2619, 5120)
        names, starts, ends = (file["phases"][key][...] for key in ("name", "start_seconds", "end_seconds"))
    assert (names[0], names[1], names[-1]) == (b"survey", b"starting CUDA", b"releasing the GPUs")
    assert {b"start-up", b"probes", b"the fabric"} <= set(names)
    assert ends[0] >= 0.5 and (starts[1:] >= ends[:-1]).all()


def test_a_passive_check_never_starts_cuda(check):
    done = check("--passive", FAKE_FAULT="hung_start,hang,stuck_bit")
    assert (done.returncode, done.stdout) == (0, "PASS: 2 GPUs read, and none loaded\n")


def test_what_the_driver_shows_fails_the_node_without_any_load(check):
    reasons = {
        "hot:1": "temperature: .*at 88 C",
        "throttled:0": "thermal slowdown",
        "ecc:1": "hardware_errors",
        "remap_failed:1": "inventory: .*serial 1654922000001: a memory row",
        "link_down:0": "17 of 18 NVLinks",
        "lost:1": "hardware_errors",
        "no_driver": "Driver Not Loaded",
    }
    dones = together(*(partial(check, NVML_DOUBLE=scenario, FAKE_FAULT="hang") for scenario in reasons))
    for done, reason in zip(dones, reasons.values(), strict=True):
        assert done.returncode == 3 and re.match(f"FAIL: .*{reason}", done.stdout), done.stdout
        assert len(done.stdout) < 256


def test_what_only_load_shows_fails_the_node(check):
    failed = {"stuck_bit": "integrity", "nccl_bad_receiver": "integrity", "slow_host_link": "straggler"}
    dones = together(*(partial(check, "--json", "-", FAKE_FAULT=fault, FAKE_FAULT_GPU=1) for fault in failed))
    for done, (fault, name) in zip(dones, failed.items(), strict=True):
        assert done.returncode == 3 and name in failures(done), fault


def test_a_wrong_burn_is_a_soft_fault_on_all_the_gpus_and_a_hard_one_on_one(check):
    wrong = partial(check, FAKE_FAULT="wrong_fp64")
    on_all, on_one = together(wrong, partial(wrong, FAKE_FAULT_GPU=1))
    assert codes((on_all, on_one)) == [3, 3] and "[soft]" not in on_one.stdout
    assert re.fullmatch(r"FAIL: .*burn.* all or nearly all the GPUs .* \[soft\]\n", on_all.stdout), on_all.stdout


def test_a_slow_all_reduce_fails_the_node(check, tmp_path):
    (tmp_path / "site.toml").write_text(
        '[[collectives]]\ngpu = "H100 80GB HBM3"\ncollective = "all_reduce"\nhosts = 1\ngpus_per_host = 2\n'
        "results = [{ bytes = 1048576, bus_gb_per_second = 3 }]\n"
    )
    fast, slow = together(
        *(partial(check, "--baseline", "site.toml", FAKE_NVLINK_MB_PER_SECOND=rate) for rate in (4000, 1000))
    )
    assert fast.returncode == 0 and slow.stdout.startswith("FAIL: fabric")


def test_one_gpu_that_hangs_is_the_nodes_fault_and_is_named_before_the_deadline(check):
    done = check("--timeout", 12, FAKE_FAULT="hang", FAKE_FAULT_GPU=1)
    assert done.returncode == 3 and re.match("FAIL: completion: .*GPU 1, serial .* no progress", done.stdout), (
        done.stdout
    )


def test_a_busy_gpu_is_only_read(check, tree):
    tree.device("0000:12:00.0")
    of_three = partial(check, FAKE_GPUS=3, NVML_DOUBLE="busy:0")
    unseen, slow, one_idle, none_idle, hot = together(
        partial(of_three, FAKE_FAULT="stuck_bit", FAKE_FAULT_GPU=0),
        partial(of_three, "--json", "-", FAKE_FAULT="slow", FAKE_FAULT_GPU=2, FAKE_SLOW_PERCENT=200),
        partial(check, "--expect-gpus", 2, NVML_DOUBLE="busy:1"),
        partial(check, NVML_DOUBLE="busy"),
        partial(check, NVML_DOUBLE="busy,hot:1"),
    )
    assert unseen.returncode == 0 and unseen.stdout.startswith("PASS: 2 of 3 GPUs tested under load"), unseen.stdout
    (culprit,) = json.loads(slow.stdout)["culprits"]
    assert culprit["name"].endswith("GPU 2") and culprit["serial"] == "1654922000002"
    assert one_idle.stdout.startswith("PASS: 1 of 2") and none_idle.stdout.startswith("PASS: 0 of 2")
    assert hot.returncode == 3


def test_another_jobs_doings_do_not_drain_the_node(check, tmp_path):
    def as_a_job_begins(fault):
        (tmp_path / fault).mkdir()
        begins = {"NVML_DOUBLE": "busy_later:1", "NVML_DOUBLE_DIR": tmp_path / fault, "FAKE_FAULT_GPU": 1}
        return partial(check, **begins, FAKE_FAULT=fault, FAKE_SLOW_PERCENT=200)

    dones = together(
        partial(check, "--passive", NVML_DOUBLE="xid:1"),
        partial(check, "--passive", NVML_DOUBLE="xid:1,of_program:1"),
        as_a_job_begins("slow"),
        as_a_job_begins("stuck_bit"),
    )
    assert codes(dones) == [3, 0, 4, 3] and "a job began" in dones[2].stdout, dones[2].stdout


def test_a_full_disk_does_not_hide_a_bad_node(check):
    assert check("--json", "-", "--prometheus", "/dev/full", NVML_DOUBLE="hot:1").returncode == 3


def test_the_checks_own_trouble_is_not_the_nodes(check):
    began = time.monotonic()
    dones = _, no_library, _, too_late = together(
        partial(check, FAKE_FAULT="nccl_init_error"),
        partial(check, LD_LIBRARY_PATH="/nowhere"),
        partial(check, FAKE_GPU_MIB=1),
        partial(check, "--timeout", 2, NVML_DOUBLE="hung:1"),
    )
    assert codes(dones) == [4, 4, 4, 4] and no_library.stdout.startswith("INCOMPLETE: inventory"), no_library.stdout
    assert "--timeout" in too_late.stdout and time.monotonic() - began < 30


def test_each_gpu_is_held_to_its_own_accepted_figures(check, gpuaccept, tree, tmp_path):
    slower = {"FAKE_FAULT": "slow", "FAKE_SLOW_PERCENT": 20}
    assert codes(together(partial(check, "--output", "accepted.h5"), partial(check, **slower))) == [0, 0]
    later = partial(check, "--baseline", "accepted.h5")
    # Other boards in the same slots have no figures of their own, and are held to their model's.
    dones = _, own, _, other, used = together(
        later,
        partial(later, **slower),
        partial(later, FAKE_HOST=7),
        partial(later, FAKE_HOST=7, **slower),
        partial(later, "--passive", NVML_DOUBLE="used:1"),
    )
    assert codes(dones) == [0, 3, 0, 3, 3]
    assert "below its own accepted rate" in own.stdout and "its own" not in other.stdout
    assert "1 uncorrected ECC error since it was accepted" in used.stdout, used.stdout
    (tmp_path / "w.toml").write_text('[[waiver]]\ncheck = "hardware_errors"\nserial = "1654922000001"\nreason = "x"\n')
    done = check("--baseline", "accepted.h5", "--passive", "--waivers", "w.toml", NVML_DOUBLE="used:1")
    assert done.returncode == 0 and done.stdout.startswith("WARN")
    tree.port("mlx5_1", rate="200 Gb/sec (2X NDR)")
    assert "200 Gbit/s, where it was accepted at 400" in check("--baseline", "accepted.h5", "--passive").stdout
    tree.port("mlx5_1", "1: DOWN")
    assert "1 RDMA port up, where it was accepted with 2" in check("--baseline", "accepted.h5", "--passive").stdout


def test_an_inherited_waiver_covers_only_the_fault_that_was_accepted(check, tmp_path):
    (tmp_path / "w.toml").write_text('[[waiver]]\ncheck = "hardware_errors"\nserial = "1654922000001"\nreason = "x"\n')
    assert check("--output", "accepted.h5", "--waivers", "w.toml", NVML_DOUBLE="ecc:1").stdout.startswith("WARN")
    later = partial(check, "--baseline", "accepted.h5", "--passive")
    same, other = together(partial(later, NVML_DOUBLE="ecc:1"), partial(later, NVML_DOUBLE="xid:1"))
    assert same.stdout.startswith("WARN") and other.returncode == 3


def test_a_hosts_inherited_waiver_covers_only_the_board_and_only_if_it_applied(check, tmp_path):
    waiver = f'[[waiver]]\nhost = "{socket.gethostname()}"\nreason = "x"\ncheck = '
    (tmp_path / "w.toml").write_text(f'{waiver}"temperature"\n{waiver}"inventory"\nfault = "nvlink.down"\n')
    assert check("--passive", "--output", "accepted.h5", "--waivers", "w.toml", NVML_DOUBLE="hot:0").returncode == 0
    later = partial(check, "--passive", "--baseline", "accepted.h5")
    same, *others = together(
        partial(later, NVML_DOUBLE="hot:0"),
        partial(later, NVML_DOUBLE="hot:1"),
        partial(later, NVML_DOUBLE="hot:0", FAKE_HOST=7),
        partial(later, NVML_DOUBLE="link_down:0"),
    )
    assert same.stdout.startswith("WARN") and codes(others) == [3, 3, 3]


def test_a_waiver_without_a_fault_goes_on_covering_what_its_first_check_found(check, tmp_path):
    waiver = f'[[waiver]]\nhost = "{socket.gethostname()}"\nreason = "x"\ncheck = '
    (tmp_path / "w.toml").write_text(f'{waiver}"temperature"\n{waiver}"inventory"\n{waiver}"burn"\n')
    again = partial(check, "--state-dir", "state", "--waivers", "w.toml")
    for _ in range(2):
        assert again("--passive", NVML_DOUBLE="hot:0").stdout.startswith("WARN")
    assert again("--passive", NVML_DOUBLE="hot:1").returncode == 3
    assert again("--passive", NVML_DOUBLE="link_down:0", warnings=1).returncode == 3
    for _ in range(2):
        assert again(FAKE_FAULT="wrong_fp64", FAKE_FAULT_GPU=1).stdout.startswith("WARN")


def test_a_drive_that_hangs_is_named_and_hides_no_other_fault(check, tree, tmp_path):
    for name, text in {"transport": "pcie", "state": "live", "hwmon1/temp1_alarm": 1}.items():
        tree.write(f"sys/class/nvme/nvme0/{name}", text)
    assert "nvme0 warns of its temperature" in check("--passive").stdout
    # A lease makes any other process wait in open().
    usual = signal.signal(signal.SIGIO, signal.SIG_IGN)
    with (tree.root / "sys/class/nvme/nvme0/hwmon1/temp1_alarm").open("r+") as alarm:
        fcntl.fcntl(alarm, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        # Every job takes its inventory as preflight does.
        done, inventory = together(
            partial(check, "--passive", "--timeout", 30, "--json", "-", NVML_DOUBLE="hot:1"),
            partial(emulate, tmp_path, 1, "preflight", "--root", "root", "--json", "-", LD_LIBRARY_PATH=NVML),
        )
    signal.signal(signal.SIGIO, usual)
    assert failures(done) == {"temperature"} and "the drive nvme0 does not answer" in done.stdout
    assert "the drive nvme0 does not answer" in inventory.stdout, inventory.stderr


def test_the_file_keeps_what_was_read_on_a_busy_gpu(check, gpuaccept):
    live = json.loads(check("--output", "node.h5", "--json", "-", NVML_DOUBLE="busy:0,replays:0").stdout)
    stored = judged(gpuaccept, "node.h5")
    assert live["verdict"] == stored["verdict"] == "WARN"
    assert [each["id"] for each in live["findings"]] == [each["id"] for each in stored["findings"]] != []


def test_a_baseline_carries_each_gpus_figures_and_its_waivers(check, gpuaccept, tmp_path):
    flags = ("--model", "transformer", "--size", "tiny", *BRIEF, "--output", "run.h5")
    (tmp_path / "w.toml").write_text('[[waiver]]\ncheck = "temperature"\nserial = "1654922000000"\nreason = "x"\n')
    emulate(
        tmp_path,
        2,
        "run",
        *flags,
        "--waivers",
        "w.toml",
        LD_LIBRARY_PATH=NVML,
        NVML_DOUBLE="hot:0",
        FAKE_GRAPH_WALL_MS=50,
    )
    assert gpuaccept("baseline", "run.h5", "--output", "site.toml").returncode == 0
    later = partial(check, "--baseline", "site.toml")
    waived, other, done = together(
        partial(later, NVML_DOUBLE="hot:0"),
        partial(later, "--passive", NVML_DOUBLE="hot:1"),
        partial(later, FAKE_FAULT="slow", FAKE_FAULT_GPU=1, FAKE_SLOW_PERCENT=20),
    )
    assert waived.stdout.startswith("WARN: temperature (with a waiver)") and other.returncode == 3
    assert done.returncode == 3 and re.search("serial 1654922000001, 1.% below its own accepted rate", done.stdout)


def test_bad_input_is_refused_with_an_exit_code_that_drains_nothing(check, tmp_path):
    (tmp_path / "site.toml").write_text('[gpus]\n"123" = { rates = { memory_gb_per_second = "fast" } }\n')
    assert_refused(check("--baseline", "site.toml"), "line 2", "memory_gb_per_second")
    assert_refused(check("--baseline", "none.h5"), "none.h5")
    assert_refused(check("--timeout", "soon"), "--timeout")
    assert_refused(check("--keep", 0), "--keep")
    assert_refused(check("--acknowledge", "all", "--state-dir", "misspelt"), "--state-dir")


@pytest.mark.parametrize(("scenario", "code"), [("", 0), ("hot:1", 3)])
def test_no_output_stops_the_check_changes_its_exit_code_or_costs_another(check, tmp_path, scenario, code):
    (tmp_path / "old.h5").write_text("mine")
    bad = ("--output", "old.h5", "--json", "policy.toml", "--prometheus", "no/a.prom", "--state-dir", "old.h5/state")
    done = check("--passive", *bad, "--output-dir", "kept", warnings=4, NVML_DOUBLE=scenario)
    assert done.returncode == code and "old.h5 exists" in done.stderr
    assert ((tmp_path / "old.h5").read_text(), (tmp_path / "policy.toml").read_text()) == ("mine", POLICY)
    assert len(list(tmp_path.glob("kept/*.h5"))) == 1


def test_passive_checks_displace_neither_the_metrics_nor_the_files_of_a_loaded_one(check, tmp_path):
    folder = tmp_path / "kept"
    folder.mkdir()
    host = socket.gethostname()
    others = {"other-passive-20200101T000000Z-1.h5", f"{host}-passive-20200101T000000Z-1.h5.mine", "notes.h5"}
    for name in (*others, f"{host}-passive-20200101T000000Z-1.h5"):
        (folder / name).touch()
    flags = ("--prometheus", "node.prom", "--output-dir", "kept", "--keep", 1)
    assert check(*flags, FAKE_FAULT="stuck_bit", FAKE_FAULT_GPU=1).returncode == 3
    loaded = set((tmp_path / "node.prom").read_text().splitlines())
    assert check("--passive", *flags).returncode == check("--passive", *flags).returncode == 0
    lines = (tmp_path / "node.prom").read_text().splitlines()
    assert loaded < set(lines) and len(lines) == len(set(lines))
    assert 'gpuaccept_verdict{passive="true",scope="partial",verdict="PASS"} 1' in lines
    names = {path.name for path in folder.iterdir()}
    assert others < names and sorted(name.split("-")[-3] for name in names - others) == ["loaded", "passive"]


def test_a_card_at_rest_may_have_half_its_lanes(check):
    at_rest, *at_work = together(
        partial(check, "--passive", NVML_DOUBLE="geforce,narrow"),
        partial(check, NVML_DOUBLE="geforce,narrow"),
        partial(check, "--passive", NVML_DOUBLE="geforce,narrow,busy"),
        partial(check, "--passive", NVML_DOUBLE="narrow"),
    )
    assert at_rest.returncode == 0
    for done in at_work:
        assert done.returncode == 3 and "x8 of x16" in done.stdout, done.stdout


def test_a_gpu_outside_its_nvlink_fabric_fails_the_node_unless_it_is_booting(check, tree):
    done = check("--passive", NVML_DOUBLE="degraded:1", FAKE_RACK=1)
    assert done.returncode == 3 and re.fullmatch("FAIL: nvlink_domain: .* GPU 1, .* degraded\n", done.stdout)
    tree.boot(1, uptime=45)
    done = check(NVML_DOUBLE="unregistered,nvlink", FAKE_FAULT="hang")
    assert done.returncode == 4 and "booted 45.2 s ago" in done.stdout, done.stdout


def test_root_does_not_miss_the_ports_that_an_ordinary_user_took_for_rdma(check, tree, tmp_path):
    tree.port("mlx5_7", rate="100 Gb/sec (2X HDR)")
    tree.write("sys/class/infiniband/mlx5_7/ports/1/link_layer", "InfiniBand")
    tree.write("sys/devices/pci0000:00/0000:06:00.0/vendor", "0x15b3")
    tree.link("sys/class/infiniband/mlx5_7/device", "../../../devices/pci0000:00/0000:06:00.0")
    assert check("--passive", "--output", "by-a-user.h5").returncode == 0
    tree.write("sys/bus/pci/devices/0000:06:00.0/vpd", "SMDL=SW_MNG")
    assert check("--passive", "--baseline", "by-a-user.h5").returncode == 0
    tree.port("mlx5_1", "1: DOWN")
    done = check("--passive", "--baseline", "by-a-user.h5")
    assert re.search(r"1 RDMA port up, where it was accepted with 2 \[soft\]$", done.stdout), done.stdout


def test_a_node_remembers_its_counters_and_its_kernel_log(check, gpuaccept, tree, tmp_path):
    def again(*words, **options):
        return check("--passive", "--state-dir", "state", *words, **options)

    tree.boot(1)
    tree.count("mlx5_0", link_downed=250, symbol_error=65000)
    tree.count("mlx5_1", link_downed=0, port_xmit_data=10**12)
    tree.log("NVRM: Xid (PCI:0000:10:00): 79, pid=1, GPU has fallen off the bus.")
    assert again().stdout.startswith("PASS")
    tree.log("NVRM: Xid (PCI:0000:11:00): 119, pid=7, name=python, Timeout waiting for RPC from GSP0!")
    done = again("--output", "xid.h5")
    assert done.returncode == 3 and "serial 1654922000001, logged xid.119 since the last check" in done.stdout
    assert judged(gpuaccept, "xid.h5")["culprits"][0]["serial"] == "1654922000001"

    assert again("--acknowledge", "warnings").stdout == "Acknowledged 0 rises.\n"
    assert again("--acknowledge", "all").stdout == "Acknowledged 1 rise.\n"

    # After a reset an adapter has a new folder, however much it has sent since. Its link's start is no flap.
    adapter = tree.root / "sys/class/infiniband/mlx5_1"
    shutil.copytree(adapter.rename(tree.root / "removed"), adapter, symlinks=True)
    tree.count("mlx5_1", link_downed=1, port_xmit_data=2 * 10**12)
    assert again().stdout.startswith("PASS")

    # An adapter that was reset has sent less than before, and has counted its link's start.
    tree.count("mlx5_1", link_downed=2, port_xmit_data=5)
    tree.count("mlx5_0", link_downed=251)
    for done in together(again, again, again):
        assert done.returncode == 3 and "mlx5_0:1 went down 1 time since" in done.stdout, done.stdout
    (tmp_path / "w.toml").write_text(
        f'[[waiver]]\ncheck = "hardware_errors"\nhost = "{socket.gethostname()}"\nreason = "x"'
    )
    done = again("--waivers", "w.toml", warnings=1)
    assert done.returncode == 3 and "in full (port.link_downed@mlx5_0:1)" in done.stderr, done.stderr

    (state,) = tmp_path.glob("state/*.json")
    state.write_text(state.read_text().replace("251", "151"))
    done = again(warnings=1)
    assert done.returncode == 0 and "damaged" in done.stderr
    assert again("--before-job", 7).returncode == 0
    done = again("--after-job", 7, NVML_DOUBLE="link_down:0")
    assert done.stdout.endswith("17 of 18 NVLinks are up; new during job 7\n"), done.stdout


def test_the_load_gives_way_to_a_prolog_and_to_a_job_step(check, tree, tmp_path):
    gave_way = (0, "PASS: 2 GPUs read, and none loaded, as the check gave way to a job\n")
    with ThreadPoolExecutor() as pool:
        endless = pool.submit(check, "--state-dir", "state", FAKE_FAULT="hang")
        wait_until(lambda: list(tmp_path.glob("state/*.load.lock")))
        assert check("--state-dir", "state", "--before-job", 1).returncode == 0
        assert (endless.result().returncode, endless.result().stdout) == gave_way
    tree.write("proc/4242/comm", "slurmstepd")
    tree.write("proc/4242/cmdline", "slurmstepd: [12.batch]")
    done = check(FAKE_FAULT="hang")
    assert (done.returncode, done.stdout) == gave_way
    assert check(SLURM_JOB_ID=12).stdout == "PASS: 2 GPUs tested under load\n"
