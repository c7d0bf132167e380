"""`run` on CPUs."""

import json
import re

import h5py
import numpy as np
import pytest
from launching import BRIEF, checks_in, launch, messages_in

NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}


def throughput_in(path, test):
    with h5py.File(path) as file:
        group = file["training"][test]
        seconds = group["step_seconds"][...].astype(float)
        samples = group.attrs["world_size"] * group.attrs["batch_size_per_gpu"] * seconds.shape[2]
        return np.mean(samples / seconds.sum(axis=2).max(axis=1))


def test_64_ranks_leave_a_file_that_gives_the_printed_throughput(tmp_path):
    flags = ("--device", "cpu", "--size", "tiny", "--warmup-iterations", 1, "--active-iterations", 5)
    done = launch(tmp_path, 64, "run", *flags)
    assert done.returncode == 4, done.stderr
    [path] = tmp_path.iterdir()
    [printed] = re.findall(r"^resnet50-64 +64 +4 +3 +([\d.]+)", done.stdout, re.MULTILINE)
    assert throughput_in(path, "resnet50-64") == pytest.approx(float(printed), abs=0.051)
    assert done.stdout.count("Verdict: INCOMPLETE") == 1


def test_with_no_gpu_auto_warns_goes_on_and_can_be_judged_again(tmp_path, gpuaccept):
    done = launch(tmp_path, 2, "--model", "transformer", *BRIEF, "--output", "r.h5", "--json", "-", **NO_GPU)
    verdict, checks = json.loads(done.stdout), checks_in(done)
    assert (done.returncode, verdict["verdict"], verdict["scope"]) == (4, "INCOMPLETE", "acceptance")
    assert len(re.findall(r"warning: no GPU: .*(cudaError|without CUDA)", done.stderr)) == 1
    assert [checks[name]["status"] for name in ("gpu_present", "completion", "communication")] == [
        "not_measured",
        "pass",
        "pass",
    ]
    assert (verdict["model"], verdict["global_batch_size"], verdict["backend"]) == ("transformer", 8, "mpi")
    assert verdict["throughput_samples_per_second"] == pytest.approx(throughput_in(tmp_path / "r.h5", "transformer-2"))
    assert json.loads(gpuaccept("judge", "r.h5", "--json", "-").stdout)["checks"] == verdict["checks"]

    with h5py.File(tmp_path / "r.h5") as file:
        test = file["training/transformer-2"]
        loss = test["loss"][...]
        assert (file.attrs["complete"], loss.shape, test["solo_step_seconds"].shape) == (1, (3, 2, 3), (2, 3))
        assert (loss[0] == loss[2]).all(), "every repeat starts from the seeded weights"
        assert (loss[0, 0] != loss[0, 1]).all(), "every rank has its own data"


def test_the_loss_falls_on_a_fixed_batch_and_long_repeats_start_afresh(tmp_path):
    flags = ("--model", "transformer", "--fixed-batch", "--repeats", 1, "--active-iterations", 1003)
    launch(tmp_path, None, "run", "--device", "cpu", *flags, "--output", "r.h5")
    with h5py.File(tmp_path / "r.h5") as file:
        loss = file["training/transformer-1/loss"][0, 0]
    assert loss[999] < loss[0] / 10
    assert (loss[1000:] == loss[:3]).all()


@pytest.mark.parametrize(
    ("model", "flags", "parameters"),
    [
        ("resnet50", (), 25_557_032),
        ("transformer", ("--seq-length", 32), 153_203_688),
        ("lstm", ("--seq-length", 4), 18_842_600),
    ],
)
def test_the_full_models_learn_on_the_cpu(tmp_path, model, flags, parameters):
    shape = ("--size", "full", "--batch-size", 2, "--fixed-batch", "--learning-rate", 0.001, *flags)
    steps = ("--warmup-iterations", 1, "--active-iterations", 3, "--repeats", 1)
    words = ("--device", "cpu", "--model", model, *shape, *steps, "--output", "r.h5")
    done = launch(tmp_path, None, *words, OMP_WAIT_POLICY="passive")  # threads that spin crawl beside other tests
    assert done.returncode == 4, done.stderr
    with h5py.File(tmp_path / "r.h5") as file:
        test = file[f"training/{model}-1"]
        assert test.attrs["parameters"] == parameters
        assert 6 < test["loss"][0, 0, 0] < 9
        assert test["loss"][0, 0, 2] < test["loss"][0, 0, 0]


def test_a_duration_sets_the_number_of_steps(tmp_path):
    launch(tmp_path, 2, "--device", "cpu", "--duration", "1.5s", "--warmup-iterations", 1, "--output", "r.h5")
    with h5py.File(tmp_path / "r.h5") as file:
        seconds = file["training/resnet50-2/step_seconds"][...]
        steps_run = file["training/resnet50-2/steps_run"][...]
    # Each repeat goes by the clock, so the shorter ones are padded.
    assert (steps_run > 1).all() and set(steps_run) != {100}
    assert (np.isfinite(seconds) == (np.arange(seconds.shape[2]) < steps_run[:, None, None])).all()


def test_a_loss_that_is_not_finite_fails(tmp_path):
    done = launch(tmp_path, 2, "--device", "cpu", "--model", "transformer", "--learning-rate", 100, "--json", "-")
    assert (done.returncode, checks_in(done)["integrity"]["status"]) == (3, "fail")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (("--batchsize", 4), "Did you mean '--batch-size'"),
        (("--model", "resnet18"), "Did you mean 'resnet50'"),
        (("--batch-size", 0), "--batch-size takes a whole number"),
        (("--output", "taken.h5"), "exists"),
        (("--output", "absent/r.h5"), "absent"),
        (("--size", "full", "--batch-size", 16000), r"needs [\d.]+ GiB .* free\. --batch-size \d+ would fit"),
        (("--device", "cuda"), "no usable GPU: .*(cudaError|without CUDA)"),
    ],
)
def test_bad_input_gets_one_message_from_many_ranks(tmp_path, flags, cause):
    (tmp_path / "taken.h5").write_text("precious")
    done = launch(tmp_path, 3, "run", *flags, **NO_GPU)
    [message] = messages_in(done)
    assert re.search(cause, message)
    assert done.returncode == 2 and "warm-up" not in done.stderr
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"taken.h5": "precious"}


@pytest.mark.parametrize(
    "flags",
    [
        ("--repeats", "-1"),
        ("--active-iterations", "1e99"),
        ("--warmup-iterations", "99999999999999999999"),
        ("--learning-rate", "nan"),
        ("--memory-fraction", "1.5"),
        ("--num-classes", "1"),
        ("--timeout", "0"),
        ("--duration", "soon"),
        ("--duration", "1h", "--active-iterations", "5"),
        ("--seq-length", "64"),
        ("--precision", "fp8"),
        ("--output", "--overwrite"),
        ("--seed", "1", "--seed", "2"),
    ],
)
def test_a_bad_value_names_its_flag(gpuaccept, tmp_path, flags):
    done = gpuaccept("run", *flags)
    assert (done.returncode, done.stdout) == (2, "")
    assert flags[0] in done.stderr
    assert not list(tmp_path.iterdir())


def test_overwrite_replaces_the_output(tmp_path):
    (tmp_path / "r.h5").write_text("old")
    done = launch(tmp_path, None, "--device", "cpu", *BRIEF, "--output", "r.h5", "--overwrite", "--exit-zero")
    assert done.returncode == 0 and h5py.is_hdf5(tmp_path / "r.h5")


@pytest.mark.parametrize(("task", "code", "messages"), [(0, 2, 1), (5, 0, 0)])
def test_tasks_that_srun_started_without_mpi_are_refused(tmp_path, task, code, messages):
    done = launch(tmp_path, None, "run", SLURM_STEP_NUM_TASKS=8, SLURM_PROCID=task)
    assert (done.returncode, done.stderr.count("srun --mpi=pmix")) == (code, messages)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("model", "parameters"), [("resnet50", 25_557_032), ("transformer", 153_203_688)])
def test_a_dry_run_counts_the_cuda_plan_without_a_device(gpuaccept, tmp_path, model, parameters):
    plan = json.loads(gpuaccept("--dry-run", "--model", model, "--json", "-").stdout)
    assert (plan["parameters"], plan["device"], plan["size"]) == (parameters, "cuda", "full")
    assert plan["flops_per_step"] == sum(op["flops"] for op in plan["ops"]) > 1e12
    assert plan["bytes_per_step"] > plan["memory_bytes"] > 12 * parameters
    assert f"{parameters:,}" in gpuaccept("--dry-run", "--model", model).stdout
    assert not list(tmp_path.iterdir())


def test_a_dry_run_follows_the_named_device(gpuaccept):
    def plan(*flags):
        found = json.loads(gpuaccept("--dry-run", "--json", "-", *flags).stdout)
        return found["size"], found["precision"], found["batch_size_per_gpu"]

    assert plan("--gpu", "Tesla T4") == ("full", "fp16", 16)
    assert plan("--device", "cpu") == ("tiny", "fp32", 4)


def test_json_on_standard_output_is_not_mixed_with_what_libraries_print(tmp_path):
    done = launch(tmp_path, 2, "--device", "cpu", *BRIEF, "--json", "-", DNNL_VERBOSE=1)
    assert json.loads(done.stdout)["verdict"] == "INCOMPLETE"
    assert "dnn_verbose" in done.stderr


def test_help_and_version_come_once(tmp_path):
    assert launch(tmp_path, 2, "run", "--help").stdout.count("Example: mpirun") == 1
    assert len(re.findall(r"gpuaccept \d+\.\d+\.\d+", launch(tmp_path, 2, "--version").stdout)) == 1
    assert "selftest" in launch(tmp_path, None, "--help").stdout
