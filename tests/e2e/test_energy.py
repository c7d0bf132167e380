"""`energy`, against the NVML double. No test here touches a real GPU's clocks."""

import csv
import json
import math
import signal
import sys
import time
from pathlib import Path

import h5py
import pytest
from launching import EMULATED, NVML, checks_in, finish, launch, messages_in, needs_cuda_build, needs_nvml, start

pytestmark = needs_nvml
OUTPUT = ("--output", "r.h5", "--json", "-")
# The file "busy" is what the double takes for work on GPU 0.
WORK = ("--", "sh", "-c", "touch busy; sleep 0.3; rm busy")


def on_double(folder, scenario=""):
    return {"LD_LIBRARY_PATH": NVML, "NVML_DOUBLE": scenario, "NVML_DOUBLE_DIR": folder, "CUDA_VISIBLE_DEVICES": "0"}


def profile(folder, *words, scenario="", **options):
    return launch(folder, None, "energy", *OUTPUT, *words, **(on_double(folder, scenario) | options))


def statuses(done):
    return {name: check["status"] for name, check in checks_in(done).items()}


@pytest.mark.parametrize(("scenario", "method"), [("wave", "counter"), ("wave,geforce", "integrated_power")])
def test_joules_match_the_known_power_curve(tmp_path, scenario, method):
    script = "import os, time; open('busy', 'w'); time.sleep(1.5); os.remove('busy')"
    script += "; print(time.monotonic(), flush=True); os._exit(0)"
    flags = ("--runs", 1, "--sample-interval", "50ms", "--csv-dir", "csv")
    done = profile(tmp_path, *flags, "--", sys.executable, "-c", script, scenario=scenario, CUDA_VISIBLE_DEVICES="0,1")
    verdict = json.loads(done.stdout)
    [run] = verdict["runs"]
    end = float((tmp_path / "csv/run-01-output.txt").read_text())

    def joules_until(seconds):
        return 600 * seconds - 100 * math.cos(seconds * math.pi / 4) / (math.pi / 4)

    assert (done.returncode, run["energy_method"], verdict["gpus"]) == (0, method, [0])
    assert run["joules"] == pytest.approx(joules_until(end) - joules_until(end - run["seconds"]), rel=0.01)
    assert json.loads((tmp_path / "csv/run-01-summary.json").read_text()) == run
    with (tmp_path / "csv/run-01-profile.csv").open() as file:
        assert all(500 <= float(row["power_w"]) <= 700 for row in csv.DictReader(file))


@pytest.mark.parametrize(
    ("seconds", "ratio", "stability"), [((159, 17, 16), 9.64, "warn"), ((52, 197, 139), 0.31, "fail")]
)
def test_the_cold_start_stands_apart_and_the_warm_runs_must_agree(tmp_path, gpuaccept, seconds, ratio, stability):
    profile(tmp_path, *WORK)
    with h5py.File(tmp_path / "r.h5", "r+") as file:
        for run, length in enumerate(seconds):
            for prefix in ("", "work_"):
                file[f"energy/{prefix}start_seconds"][run] = 1000 * run
                file[f"energy/{prefix}end_seconds"][run] = 1000 * run + length
    done = gpuaccept("judge", "r.h5", "--json", "-")
    assert json.loads(done.stdout)["cold_start_ratio"] == pytest.approx(ratio, abs=0.01)
    assert statuses(done)["stability"] == stability


@pytest.mark.parametrize(
    ("script", "check"),
    [
        ("sleep 1.2", "gpu_used"),
        ("touch busy; echo 900 >memory; sleep 0.3; rm busy", "memory_released"),
        ("exit 7", "completion"),
    ],
)
def test_a_command_that_misbehaves_fails_its_check(tmp_path, script, check):
    done = profile(tmp_path, "--runs", 1, "--", "sh", "-c", script)
    assert (done.returncode, [name for name, status in statuses(done).items() if status == "fail"]) == (3, [check])


def test_a_moment_on_the_gpu_warns_and_a_killed_profile_keeps_its_runs(tmp_path, gpuaccept):
    script = "[ -e once ] && kill -9 $PPID && exit; touch once busy; sleep 0.15; rm busy; sleep 2.5"
    assert profile(tmp_path, "--sample-interval", "50ms", "--", "sh", "-c", script).returncode == -signal.SIGKILL
    done = gpuaccept("judge", "r.h5", "--json", "-")
    assert (done.returncode, len(json.loads(done.stdout)["runs"]), statuses(done)["gpu_used"]) == (4, 1, "warn")


def test_a_run_that_takes_too_long_is_ended_with_its_whole_group(tmp_path):
    done = profile(tmp_path, "--runs", 1, "--run-timeout", 0.5, "--", "sh", "-c", "sleep 300 & echo $! >pid; wait")
    assert (done.returncode, json.loads(done.stdout)["runs"][0]["end"]) == (3, "timed_out")
    state = Path(f"/proc/{(tmp_path / 'pid').read_text().strip()}/stat")
    assert not state.exists() or state.read_text().split()[2] == "Z"


def test_arguments_reach_the_command_untouched_and_without_nvml_there_are_only_times(tmp_path):
    words = ["a b", "$HOME;*", "", "--help", "--", "--runs=9", "-h"]
    script = "import json, sys; print(json.dumps(sys.argv[1:]))"
    done = profile(tmp_path, "--csv-dir", "csv", "--", sys.executable, "-c", script, *words, scenario="no_driver")
    runs = json.loads(done.stdout)["runs"]
    assert json.loads((tmp_path / "csv/run-03-output.txt").read_text()) == words
    assert (done.returncode, [(run["exit_code"], run["joules"], run["seconds"] > 0) for run in runs]) == (
        4,
        [(0, None, True)] * 3,
    )


@pytest.mark.parametrize(("scenario", "last"), [("", "0 application 1755"), ("locks_only", "0 lock 0")])
def test_a_sweep_tries_each_clock_and_puts_it_back(tmp_path, scenario, last):
    verdict = json.loads(profile(tmp_path, "--runs", 1, "--clocks", "sweep", *WORK, scenario=scenario).stdout)
    clocks = verdict["clocks"]
    assert [(clock["requested_clock_mhz"], clock["clock_mhz"]) for clock in clocks] == [
        (mhz, mhz) for mhz in (1980, 1755, 1380, 990)
    ]
    assert all(clock["ed2p"] == pytest.approx(clock["joules"] * clock["seconds"] ** 2) for clock in clocks)
    assert (tmp_path / "clocks").read_text().splitlines()[-1] == last


def test_the_best_clock_is_the_thriftiest_within_five_percent_of_the_fastest(tmp_path, gpuaccept):
    profile(tmp_path, "--runs", 1, "--clocks", "1980,1380,990", *WORK)
    with h5py.File(tmp_path / "r.h5", "r+") as file:
        starts, times = file["energy/start_seconds"][...], file["telemetry/end_seconds"][0]
        for prefix in ("", "work_"):
            file[f"energy/{prefix}end_seconds"][...] = starts + [0.2, 0.2, 0.208, 0.24]
        watts = [700, 700, 500, 300]
        file["telemetry/energy_joules"][...] = math.nan
        file["telemetry/power_w"][0] = [watts[max(0, (starts - 0.01 <= at).sum() - 1)] for at in times]
    verdict = json.loads(gpuaccept("judge", "r.h5", "--json", "-").stdout)
    assert (verdict["best_clock_mhz"], verdict["least_energy_clock_mhz"]) == (1380, 990)


def test_a_clock_that_was_not_held_is_a_finding(tmp_path):
    check = checks_in(profile(tmp_path, "--runs", 1, "--clocks", 1380, *WORK, scenario="clock_cap"))["clock_held"]
    assert check["status"] == "warn" and "asked for 1380 MHz and ran at 1230" in check["detail"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_ends_the_command_and_puts_the_clock_back(tmp_path, number):
    words = ("energy", *OUTPUT, "--clocks", 990, "--", "sh", "-c", "touch began; exec sleep 300")
    process = start(tmp_path, None, *words, **on_double(tmp_path))
    while not (tmp_path / "began").exists() and process.poll() is None:
        time.sleep(0.02)
    process.send_signal(number)
    assert finish(process).returncode == 4
    assert (tmp_path / "clocks").read_text().splitlines() == ["0 application 990", "0 application 1755"]


@pytest.mark.parametrize(
    ("words", "scenario", "cause"),
    [
        (("--clocks", 1380, *WORK), "no_permission", "needs root"),
        (("--clocks", 1400, *WORK), "", "The nearest is 1380"),
        (("--sample-interval", "5ms", *WORK), "", "50ms"),
        (("--model", "transformer", *WORK), "", "not both"),
        (("--", "no-such-program"), "", "cannot start 'no-such-program'"),
    ],
)
def test_what_cannot_be_done_is_refused_before_anything_changes(tmp_path, words, scenario, cause):
    done = profile(tmp_path, *words, scenario=scenario)
    assert done.returncode == 2 and cause in messages_in(done)[0]
    assert not list(tmp_path.iterdir())


@needs_cuda_build
def test_a_built_in_model_gets_joules_for_each_sample_of_its_timed_steps(tmp_path):
    flags = (
        "--model",
        "transformer",
        "--size",
        "tiny",
        "--warmup-iterations",
        1,
        "--active-iterations",
        5,
        "--runs",
        1,
    )
    [run] = json.loads(profile(tmp_path, *flags, program=EMULATED).stdout)["runs"]
    assert run["exit_code"] == 0 and run["seconds"] < run["process_seconds"]
    assert run["joules_per_sample"] == pytest.approx(600 * run["seconds"] / 20, rel=0.02)
