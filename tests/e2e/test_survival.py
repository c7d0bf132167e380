"""Runs that hang, are killed, are told to stop, or fill the disk."""

import contextlib
import os
import random
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import h5py
import numpy as np
import pytest
from conftest import WITHOUT_CUDA
from judging import check_of, judged
from launching import checks_in, finish, launch, messages_in, start

SMALL = ("--device", "cpu", "--model", "transformer", "--seq-length", 2, "--warmup-iterations", 2, "--output", "r.h5")
ENDLESS = (*SMALL, "--active-iterations", 1_000_000, "--json", "-")
ALONE = {"OMPI_MCA_ess_singleton_isolated": 1}


def rank_processes(mpirun):
    """By rank."""
    found = {}
    for task in Path(f"/proc/{mpirun.pid}/task").iterdir():
        for pid in (task / "children").read_text().split():
            for variable in Path(f"/proc/{pid}/environ").read_bytes().split(b"\0"):
                if variable.startswith(b"OMPI_COMM_WORLD_RANK="):
                    found[int(variable.split(b"=")[1])] = int(pid)
    return found


def steps_stored(path):
    with h5py.File(path) as file:
        return sum(test["steps_run"][...].sum() for test in file["training"].values())


def read_whole(_name, item):
    """Reading checks each dataset's checksum."""
    if isinstance(item, h5py.Dataset):
        assert item[...].shape == item.shape


def wait_until(condition):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def in_training(folder, ranks, *flags):
    """Returns once a checkpoint holds some steps."""
    process = start(folder, ranks, *ENDLESS, "--checkpoint-interval", 0.2, *flags)
    wait_until(lambda: (folder / "r.h5").exists() and steps_stored(folder / "r.h5") > 0)
    return process


@pytest.fixture(scope="module")
def stuck_job(tmp_path_factory):
    """stuck_job(name) gives the folder of a job that only a time-out can end, and how it ended.

    Each is started once the one before it is stuck, so they wait out their time-outs side by side.
    """
    jobs = {}

    def begin(name, start_in):
        folder = tmp_path_factory.mktemp("stuck")
        jobs[name] = folder, start_in(folder)
        return jobs[name][1]

    script = f'[ "$OMPI_COMM_WORLD_RANK" = 0 ] && exec "{WITHOUT_CUDA}" "$@"; exec sleep 200'
    try:
        begin("no MPI", lambda folder: start(folder, 2, "-c", script, "sh", *SMALL, "--timeout", 0.5, program="sh"))
        for rank in (0, 2):
            mpirun = begin(f"stopped {rank}", lambda folder: in_training(folder, 3, "--timeout", 3))
            os.kill(rank_processes(mpirun)[rank], signal.SIGSTOP)
        for rank in (0, 1):
            flags = ("--timeout", 3, "--inject", f"hang:rank={rank}")
            begin(f"hung {rank}", lambda folder, flags=flags: in_training(folder, 3, *flags))
        yield lambda name: (jobs[name][0], finish(jobs[name][1]))
    finally:
        for _, process in jobs.values():
            process.terminate()
            process.wait()


@pytest.mark.parametrize("stopped", [0, 2])
def test_a_stopped_rank_is_named_and_what_was_measured_is_kept(stuck_job, gpuaccept, stopped):
    folder, done = stuck_job(f"stopped {stopped}")
    completion = checks_in(done)["completion"]
    assert (done.returncode, completion["status"], completion["ranks"]) == (3, "fail", [stopped])
    assert check_of(judged(gpuaccept, folder / "r.h5"), "completion") == completion
    assert steps_stored(folder / "r.h5") > 0


@pytest.mark.parametrize("rank", [0, 1])
def test_a_hung_rank_is_told_from_those_that_wait_for_it(stuck_job, rank):
    folder, done = stuck_job(f"hung {rank}")
    completion = checks_in(done)["completion"]
    assert (done.returncode, completion["ranks"], completion["hosts"]) == (3, [rank], [os.uname().nodename])
    assert [path.name for path in folder.iterdir()] == ["r.h5"]


def test_a_rank_that_never_starts_mpi_hangs_no_one(stuck_job):
    _, done = stuck_job("no MPI")
    assert done.returncode == 3 and "MPI did not start" in messages_in(done)[0]


def test_the_survivors_of_a_killed_rank_do_not_call_it_a_clean_stop(tmp_path, gpuaccept):
    assert (
        launch(tmp_path, 3, *ENDLESS, "--inject", "kill:rank=1", OMPI_MCA_odls_base_sigkill_timeout=1).returncode != 0
    )
    verdict = judged(gpuaccept, "r.h5")
    assert (verdict["verdict"], check_of(verdict, "completion")["status"]) == ("FAIL", "fail")
    assert check_of(verdict, "completion")["ranks"] in ([1], [])  # mpirun may kill rank 0 before it has written that


@pytest.mark.parametrize(("number", "rank"), [(signal.SIGUSR1, 2), (signal.SIGTERM, 0), (signal.SIGINT, 1)])
def test_a_signal_at_any_rank_stops_the_job_cleanly(tmp_path, number, rank):
    mpirun = in_training(tmp_path, 3)
    before = steps_stored(tmp_path / "r.h5")
    os.kill(rank_processes(mpirun)[rank], number)
    done = finish(mpirun)
    completion = checks_in(done)["completion"]
    assert (done.returncode, completion["status"]) == (4, "not_measured")
    assert number.name in completion["detail"] and "MPI_ABORT" not in done.stderr
    assert steps_stored(tmp_path / "r.h5") >= before
    assert [path.name for path in tmp_path.iterdir()] == ["r.h5"]


def test_fifty_kills_leave_fifty_files_that_hold_only_right_values(tmp_path, gpuaccept):
    flags = (*SMALL, "--active-iterations", 40, "--checkpoint-interval", 0.01)
    right, seconds = {}, {}
    for ranks in (1, 2):
        process = start(tmp_path, ranks if ranks > 1 else None, *flags, **ALONE)
        wait_until((tmp_path / "r.h5").exists)
        began = time.monotonic()
        assert finish(process).returncode == 4
        seconds[ranks] = time.monotonic() - began
        with h5py.File(tmp_path / "r.h5") as file:
            right[ranks] = file[f"training/transformer-{ranks}/loss"][0]
        (tmp_path / "r.h5").unlink()

    def kill_and_read(trial):
        """Returns whether the file holds any steps."""
        ranks, folder = 2 if trial % 5 == 0 else 1, tmp_path / str(trial)
        folder.mkdir()
        process = start(folder, ranks if ranks > 1 else None, *flags, "--repeats", 1000, **ALONE)
        wait_until((folder / "r.h5").exists)
        pids = rank_processes(process).values() if ranks > 1 else [process.pid]
        if trial % 4 == 0:  # these come after the first steps, even if the machine is busier than when it was timed
            wait_until(lambda: steps_stored(folder / "r.h5") > 0)
        time.sleep(random.Random(trial).uniform(0, seconds[ranks]))
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        finish(process)
        with h5py.File(folder / "r.h5") as file:
            file.visititems(read_whole)
            assert file.attrs["complete"] == 0
            for test in file["training"].values():
                loss, times = test["loss"][...], test["step_seconds"][...]
                run = np.arange(loss.shape[2]) < test["steps_run"][...][:, None, None]
                np.testing.assert_array_equal(loss, np.where(run, right[ranks], np.nan))
                assert ((times > 0) == run).all() and (np.isnan(times) != run).all()
        assert judged(gpuaccept, folder / "r.h5")["verdict"] == "FAIL"
        return steps_stored(folder / "r.h5") > 0

    # Much of a trial is the launcher's waiting.
    with ThreadPoolExecutor(2) as pool:
        assert sum(pool.map(kill_and_read, range(50))) >= 13


def test_a_long_runs_steps_are_recovered_from_beside_its_file(tmp_path, gpuaccept):
    # So many repeats make the arrays large after few steps.
    flags = (*SMALL, "--repeats", 1000, "--active-iterations", 2000, "--checkpoint-interval", 0.2)
    process = start(tmp_path, None, *flags, **ALONE)

    def journaled():
        with h5py.File(tmp_path / "r.h5") as file:
            return "journal_bytes" in file.attrs

    wait_until(lambda: (tmp_path / "r.h5").exists() and journaled())
    process.kill()
    finish(process)
    verdict = judged(gpuaccept, "r.h5")
    assert (verdict["verdict"], verdict["notes"]) == ("FAIL", []) and verdict["throughput_samples_per_second"] > 0
    assert gpuaccept("recover", "r.h5", "--output", "whole.h5").returncode == 0
    assert steps_stored(tmp_path / "whole.h5") > 1000
    assert judged(gpuaccept, "whole.h5")["checks"] == verdict["checks"]
    (tmp_path / "r.h5.steps").unlink()
    assert "r.h5.steps" in judged(gpuaccept, "r.h5")["notes"][0]


def test_a_short_outage_of_the_disk_does_not_end_the_run(tmp_path):
    process = in_training(tmp_path, None)
    subprocess.run(["prlimit", "--fsize=20000:", "--pid", str(process.pid)], check=True)
    next(line for line in process.stderr if "The last good checkpoint stays" in line)
    before = steps_stored(tmp_path / "r.h5")
    subprocess.run(["prlimit", "--fsize=unlimited:", "--pid", str(process.pid)], check=True)
    wait_until(lambda: steps_stored(tmp_path / "r.h5") > before)
    process.send_signal(signal.SIGHUP)
    assert finish(process).returncode == 4


def test_a_disk_that_stays_full_ends_the_run_with_the_verdict_of_its_last_checkpoint(tmp_path, gpuaccept):
    process = in_training(tmp_path, None, "--timeout", 2)
    subprocess.run(["prlimit", "--fsize=20000", "--pid", str(process.pid)], check=True)
    done = finish(process)
    assert (
        done.returncode == 2 and "cannot write r.h5" in messages_in(done)[-1] and "too large" in messages_in(done)[-1]
    )
    assert "Verdict: FAIL" in done.stderr and checks_in(done)["completion"]["status"] == "fail"
    assert steps_stored(tmp_path / "r.h5") > 0 and judged(gpuaccept, "r.h5")["verdict"] == "FAIL"
    assert [path.name for path in tmp_path.iterdir()] == ["r.h5"]


def test_a_run_that_is_refused_gives_back_the_file_that_it_was_to_replace(tmp_path):
    (tmp_path / "r.h5").write_text("precious")
    assert launch(tmp_path, 2, *SMALL, "--overwrite", "--inject", "kill:rank=5").returncode == 2
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"r.h5": "precious"}
