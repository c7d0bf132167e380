"""Long runs: resuming and watching them, their alerts and goodput, and their steps kept as windows."""

import csv
import io
import json
import os
import re
import signal
import time

import h5py
import numpy as np
import pytest
from conftest import WITHOUT_CUDA
from judging import assert_refused, check_of, judged, simulated
from launching import (
    EMULATED,
    NVML,
    emulate,
    finish,
    launch,
    needs_cuda_build,
    needs_host_names,
    needs_nvml,
    on_hosts,
    start,
    start_on_hosts,
    wait_until,
    whatever_the_links,
)

TINY = ("run", "--model", "lstm", "--size", "tiny", "--seq-length", 2, "--warmup-iterations", 2, "--output", "r.h5")
ENDLESS = (*TINY, "--duration", "1h", "--checkpoint-interval", 0.5)


@pytest.fixture
def watched(gpuaccept, tmp_path):
    """The JSON of `watch --once`, with the exit code added; empty while there is no file."""

    def look():
        if not (tmp_path / "r.h5").exists():
            return {}
        done = gpuaccept("watch", "r.h5", "--once", "--json", "-")
        assert done.returncode in (0, 3), done.stderr
        return json.loads(done.stdout) | {"exit_code": done.returncode}

    return look


def test_watch_and_judge_tell_a_running_job_from_a_dead_one(gpuaccept, watched, tmp_path):
    job = start(tmp_path, None, *ENDLESS, "--device", "cpu")
    try:
        state = wait_until(lambda: (now := watched()).get("samples_per_second") and now)
        assert (state["state"], state["exit_code"], state["verdict"]) == ("running", 0, None)
        assert (state["test"], state["phase"]) == ("lstm-1", "repeat 1 of 3")
        assert state["seconds_left"] > 600
        assert re.search(r"Running for .*samples/s, .* of training left", gpuaccept("watch", "r.h5", "--once").stdout)
        verdict = judged(gpuaccept, "r.h5")
        assert verdict["verdict"] == "INCOMPLETE" and "still running" in check_of(verdict, "completion")["detail"]
    finally:
        job.kill()
        finish(job)
    state = watched()
    assert (state["state"], state["exit_code"], state["verdict"]) == ("dead", 3, "FAIL")
    assert "Dead:" in gpuaccept("watch", "r.h5").stdout

    # On another machine there is only the clock to go by.
    for age, expected in ((20, "running"), (200, "dead")):
        with h5py.File(tmp_path / "r.h5", "r+") as file:
            file["progress"].attrs.update(process="elsewhere 1 1", written_unix_seconds=time.time() - age)
        assert watched()["state"] == expected
    assert gpuaccept("recover", "r.h5", "--output", "whole.h5").returncode == 0
    assert judged(gpuaccept, "whole.h5")["verdict"] == "FAIL"


SOAK_PLAN = """[fabric]
only = 'all_reduce'
min_bytes = '64K'
max_bytes = '64K'
[[test]]
active_iterations = 3
[[test]]
soak = true
duration = '1h'
burn_share = 0.25
"""


@needs_host_names
def test_a_resumed_soak_keeps_its_flags_and_runs_only_what_is_left(gpuaccept, tmp_path):
    (tmp_path / "site.toml").write_text(SOAK_PLAN)
    flags = ("--plan", "site.toml", "--device", "cpu", "--soak", "8s", "--burn", "2s", "--repeats", 2, "--json", "-")
    flags += ("--checkpoint-interval", 0.2, "--exit-zero", *whatever_the_links(tmp_path))
    first = start_on_hosts(tmp_path, "abc", "true", "accept", *TINY[1:], *flags)
    resume = ("accept", "--resume", "--output", "r.h5")
    try:
        wait_until((tmp_path / "r.h5").exists)
        second = finish(start(tmp_path, None, *resume, program=WITHOUT_CUDA))
        next(line for line in first.stderr if "soak: repeat 2" in line)
    finally:
        first.send_signal(signal.SIGUSR1)
        finish(first)
    assert_refused(second, "still runs, on a")

    # As a job leaves it that a scheduler kills. It then gets other nodes, and has lost its own files.
    with h5py.File(tmp_path / "r.h5", "r+") as file:
        file["events/kind"][:] = ["note"] * len(file["events/kind"])
    other_plan = finish(start(tmp_path, None, *resume, "--plan", "quick", program=WITHOUT_CUDA))
    assert_refused(other_plan, "begun with another plan")
    for name in ("site.toml", "any-links.toml"):
        (tmp_path / name).unlink()
    credit = judged(gpuaccept, "r.h5")["nodes"][0]["soak_seconds"]
    done = on_hosts(tmp_path, "ab", "true", *resume, program=WITHOUT_CUDA)
    assert 2 < credit < 8
    assert done.returncode == 0 and "is left to run" in done.stderr, done.stderr
    verdict = json.loads(done.stdout)
    assert [(node["status"], node["soak_seconds"]) for node in verdict["nodes"]] == [
        ("untested", 8),
        ("untested", 8),
        ("untested", credit),
    ]
    assert (verdict["exclude"], verdict["reliability"]["interruptions_by_cause"]) == (None, {"unknown": 1})
    with h5py.File(tmp_path / "r.h5") as file:
        assert list(file["training"]) == ["lstm-2-soak"] and list(file["plan/seconds"]) == [8 - credit]
        turns = [file[f"{attempt}/probes/burn/turns/planned_seconds"] for attempt in ("attempts/1", "")]
        assert sum(np.sum(each) for each in turns) >= 2 - 1e-9
    assert "The mean time between interruptions was" in (tmp_path / "r.html").read_text()
    assert_refused(finish(start(tmp_path, None, *resume[:3], "none.h5", program=WITHOUT_CUDA)), "no file none.h5")


@needs_cuda_build
@needs_nvml
def test_faults_are_announced_once_while_the_job_goes_on(watched, tmp_path):
    variables = {"LD_LIBRARY_PATH": NVML, "NVML_DOUBLE": "hot:1,xid:0"}
    job = start(tmp_path, 2, *ENDLESS, program=EMULATED, **variables)
    try:
        state = wait_until(lambda: len((now := watched()).get("alerts", [])) == 2 and now["samples_per_second"] and now)
        watcher = start(tmp_path, None, "watch", "r.h5", "--interval", 0.1)
        assert watcher.stdout.readline().startswith("Running for")
    finally:
        job.send_signal(signal.SIGUSR1)
        log = finish(job).stderr
    assert state["state"] == "running" and state["hottest_c"] == 88 and state["hottest_gpu"].endswith("GPU 1")
    assert sorted(re.findall(r"gpuaccept: FAULT on \S+: (\w+): ", log)) == ["hardware_errors", "temperature"]
    shown = finish(watcher)
    assert shown.returncode == 0 and re.search(r"^Finished.\n(.*\n)*Verdict: FAIL", shown.stdout, re.M), shown.stdout
    assert watched()["state"] == "finished" and watched()["alerts"] == state["alerts"]


@needs_cuda_build
@needs_nvml
def test_a_flag_stops_the_job_at_the_first_fault_whatever_the_checkpoints_pace(gpuaccept, tmp_path):
    flags = ("--duration", "1h", "--checkpoint-interval", "1h", "--stop-on-fault")
    done = emulate(tmp_path, 2, *TINY, *flags, LD_LIBRARY_PATH=NVML, NVML_DOUBLE="hot:1")
    assert done.returncode == 3 and "stopped at the first fault" in done.stderr, done.stderr
    assert check_of(judged(gpuaccept, "r.h5"), "temperature")["ranks"] == [1]


@needs_cuda_build
def test_a_gpu_that_turns_nine_percent_slower_is_named_as_it_happens_and_costs_goodput(gpuaccept, tmp_path):
    fault = {"FAKE_FAULT": "slow", "FAKE_FAULT_GPU": 1, "FAKE_FAULT_AFTER": 300, "FAKE_SLOW_PERCENT": 10}
    flags = ("--duration", "1h", "--checkpoint-interval", 0.01, "--stop-on-fault", "--strict", "--repeats", 1)
    done = emulate(tmp_path, 2, *TINY, *flags, **fault)
    assert re.search(r"warning: on \S+: straggler: \S+ GPU 1, .* 9% below", done.stderr), done.stderr
    verdict = judged(gpuaccept, "r.h5")
    assert [(each["status"], each["ranks"]) for each in verdict["checks"] if each["id"] == "straggler"] == [
        ("warn", [1]),
        ("not_measured", []),
    ]
    worst = verdict["goodput"]["lost"][0]
    assert (worst["cause"], worst["part"].split(", ")[1]) == ("slow_gpu", "GPU 1")


@needs_cuda_build
def test_a_gpu_that_slows_in_the_first_steps_is_announced_and_costs_goodput(gpuaccept, tmp_path):
    fault = {"FAKE_FAULT": "slow", "FAKE_FAULT_GPU": 1, "FAKE_FAULT_AFTER": 300, "FAKE_SLOW_PERCENT": 100}
    done = emulate(
        tmp_path,
        2,
        *TINY[:7],
        *TINY[9:],
        "--warmup-iterations",
        5,
        "--active-iterations",
        3000,
        "--repeats",
        1,
        **fault,
    )
    assert re.search(r"FAULT on \S+: straggler", done.stderr), done.stderr
    goodput = judged(gpuaccept, "r.h5")["goodput"]
    assert 0.5 < goodput["share"] < 0.6 and goodput["lost"][0]["part"].endswith("GPU 1")


def test_replicas_that_part_are_announced_long_before_their_repeat_ends(tmp_path):
    flags = ("--device", "cpu", "--inject", "corrupt:rank=1", "--stop-on-fault")
    done = launch(tmp_path, 3, *ENDLESS, *flags)
    assert done.returncode == 3 and re.search(r"FAULT on \S+: integrity: \S+ rank 1", done.stderr), done.stderr


@pytest.mark.parametrize("kept", [(), ("--keep-steps", 1000)])
def test_a_gpu_that_fades_after_an_hour_is_named_with_the_time_that_it_cost(gpuaccept, tmp_path, kept):
    flags = ("--hosts", 1, "--gpus-per-host", 4, "--soak", "3h", "--fault", "fade", *kept)
    verdict = judged(gpuaccept, simulated(tmp_path / "r.h5", *flags))
    assert [(each["serial"], each["checks"]) for each in verdict["culprits"]] == [
        ("SIM0000000003", ["clocks", "goodput"])
    ]
    goodput = verdict["goodput"]
    assert goodput["share"] == pytest.approx(1 / (1 / 3 + 2 / 3 / 0.91), abs=0.003)
    assert (goodput["lost"][0]["cause"], goodput["lost"][0]["serial"]) == ("low_clock", "SIM0000000003")
    assert "a low clock: sim000, GPU 3" in gpuaccept("judge", "r.h5").stdout
    assert "Goodput: 93." in gpuaccept("report", "r.h5", "--output", "-").stdout


def test_past_the_limit_a_run_keeps_windows_and_every_command_reads_them(gpuaccept, tmp_path):
    flags = ("--device", "cpu", "--active-iterations", 1100, "--repeats", 1, "--keep-steps", 100)
    launch(tmp_path, 2, *TINY, *flags)
    verdict = judged(gpuaccept, "r.h5")
    assert check_of(verdict, "completion")["status"] == "pass"
    with h5py.File(tmp_path / "r.h5") as file:
        test = file["training/lstm-2"]
        assert test["step_seconds"].size == 0 and list(test["window_steps"]) == [1000, 100]
        seconds = (test["window_mean_seconds"][...].T @ test["window_steps"][...]).max()
        assert np.all(np.diff(np.ravel([test["window_start_seconds"], test["window_end_seconds"]], "F")) >= 0)
    assert verdict["throughput_samples_per_second"] == pytest.approx(2 * 4 * 1100 / seconds)
    assert len(list(csv.DictReader(io.StringIO(gpuaccept("export", "r.h5", "--table", "windows").stdout)))) == 4
    assert "kept no single steps" in gpuaccept("export", "r.h5", "--table", "steps").stderr
    assert "Step time" in gpuaccept("report", "r.h5", "--output", "-").stdout
    assert "0 worse" in gpuaccept("compare", "r.h5", "r.h5").stdout

    with h5py.File(tmp_path / "r.h5", "r+") as file:
        file["training/lstm-2/window_steps"][0] = 999
    assert_refused(gpuaccept("judge", "r.h5"), "window_first_step")


def test_a_killed_run_keeps_its_windows(gpuaccept, watched, tmp_path):
    job = start(tmp_path, None, *ENDLESS, "--device", "cpu", "--keep-steps", 0)
    try:
        wait_until(lambda: watched() and judged(gpuaccept, "r.h5")["tests"])
    finally:
        job.kill()
        finish(job)
    assert judged(gpuaccept, "r.h5")["tests"][0]["throughput_samples_per_second"] > 0
    assert not (tmp_path / "r.h5.steps").exists()


def test_a_dry_run_approves_three_days_on_16384_gpus_and_refuses_what_cannot_run(gpuaccept, tmp_path):
    soak = ("accept", "--plan", "soak", "--soak", "72h", "--nodes", 2048, "--dry-run")
    done = gpuaccept(*soak)
    assert done.returncode == 0 and "summaries of windows" in done.stdout
    assert_refused(gpuaccept(*soak, "--repeats", 1000), "give it 249 at most")
    assert_refused(gpuaccept(*soak, "--keep-steps", "many"), "--keep-steps")
    assert not os.listdir(tmp_path)


def test_watch_waits_for_a_job_in_the_queue(tmp_path):
    watcher = start(tmp_path, None, "watch", "r.h5", "--wait", "--interval", 0.1)
    time.sleep(0.5)
    assert watcher.poll() is None
    simulated(tmp_path / "r.h5", "--hosts", 1)
    assert finish(watcher).returncode == 0


def test_watch_says_what_it_needs(gpuaccept, tmp_path):
    (tmp_path / "job.out").write_text("[    1.0 s] probes\n")
    (tmp_path / "cut.h5").write_bytes(simulated(tmp_path / "r.h5", "--hosts", 1).read_bytes()[:5000])
    assert_refused(gpuaccept("watch"), "one results file")
    assert_refused(gpuaccept("watch", "none.h5"), "none.h5")
    assert_refused(gpuaccept("watch", "job.out"), "--output")
    assert_refused(gpuaccept("watch", "cut.h5"), "damaged")
    assert_refused(gpuaccept("watch", "r.h5", "--json", "r.h5"), "would write over")
