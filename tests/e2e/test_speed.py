"""The figures of speed: a dry run's roofline, a run's own, `benchmark`, and the race against PyTorch."""

import json
import os
import subprocess
import sys

import h5py
import numpy as np
import pytest
from conftest import PROGRAM, ROOT
from launching import BRIEF, LOCAL_MPI, emulate, launch, messages_in, needs_cuda_build

TINY_LSTM = ("--model", "lstm", "--size", "tiny", "--seq-length", 2, *BRIEF, "--repeats", 1)
SLOW_LINKS = {"FAKE_NVLINK_MB_PER_SECOND": 10}


def dry_run(gpuaccept, *flags):
    return json.loads(gpuaccept("--dry-run", "--json", "-", *flags).stdout)


def test_a_dry_run_gives_the_roofline_of_the_named_gpu_and_says_that_it_is_modelled(gpuaccept):
    plan = dry_run(gpuaccept, "--model", "transformer", "--gpu", "NVIDIA H100 80GB HBM3")
    ops = {op["kind"]: op for op in plan["ops"]}
    assert ops["optimiser"]["roofline_seconds"] == pytest.approx(ops["optimiser"]["bytes"] / 3350e9)
    assert ops["matmul"]["roofline_seconds"] == pytest.approx(ops["matmul"]["flops"] / 989e12, rel=0.01)
    assert plan["roofline_seconds"] == pytest.approx(sum(op["roofline_seconds"] for op in ops.values()))
    eight, sixty_four = plan["modelled_communication"]
    assert (eight["gpus"], sixty_four["gpus"]) == (8, 64)
    assert 0 < eight["exposed_share"] < 0.02 and eight["exposed_share"] < sixty_four["exposed_share"] < 0.05
    text = gpuaccept("--dry-run", "--gpu", "a100").stdout
    assert "Roofline ms" in text and "156 TFLOP/s" in text and "not measured" in text


def test_a_dry_run_guesses_no_roofline_for_a_gpu_that_it_does_not_know(gpuaccept):
    plan = dry_run(gpuaccept, "--model", "lstm", "--gpu", "H800")
    assert (plan["roofline_seconds"], plan["modelled_communication"]) == (None, [])
    assert (plan["parameters"], plan["batch_size_per_gpu"], plan["seq_length"]) == (18_842_600, 64, 128)
    assert "--gpu H100" in gpuaccept("--dry-run", "--gpu", "H800").stdout


@needs_cuda_build
def test_a_run_shows_its_tflops_share_of_peak_and_exposed_communication(tmp_path, gpuaccept):
    exposed = {}
    for buckets in ("fp32", "bf16"):
        flags = ("--gradient-buckets", buckets, "--output", f"{buckets}.h5", "--json", "-")
        done = emulate(tmp_path, 2, *TINY_LSTM, *flags, FAKE_GPU_NAME="NVIDIA H100 80GB HBM3", **SLOW_LINKS)
        verdict = json.loads(done.stdout)
        assert {check["status"] for check in verdict["checks"] if check["id"] == "integrity"} == {"pass"}
        with h5py.File(tmp_path / f"{buckets}.h5") as file:
            test = file["training/lstm-2"]
            step = test["step_seconds"][...].astype(float).mean(axis=2).max()
            solo = np.median(test["solo_step_seconds"], axis=1).max()
            assert test.attrs["gradient_buckets"] == verdict["gradient_buckets"] == buckets
            assert verdict["tflops_per_gpu"] == pytest.approx(test.attrs["flops_per_step"] / step / 1e12)
        assert verdict["share_of_peak"] == pytest.approx(verdict["tflops_per_gpu"] / 989)
        exposed[buckets] = verdict["exposed_communication_seconds"]
        assert exposed[buckets] == pytest.approx(step - solo, rel=1e-4)
    assert exposed["bf16"] == pytest.approx(exposed["fp32"] / 2, rel=0.1)
    assert "TFLOP/s" in gpuaccept("judge", "bf16.h5").stdout


def test_the_cpu_says_that_it_keeps_fp32_buckets_and_claims_no_peak(tmp_path):
    done = launch(tmp_path, None, "--device", "cpu", *TINY_LSTM, "--gradient-buckets", "bf16", "--json", "-")
    verdict = json.loads(done.stdout)
    assert "whatever --gradient-buckets says" in done.stderr
    assert [verdict[key] for key in ("gradient_buckets", "share_of_peak", "exposed_communication_seconds")] == [
        "fp32",
        None,
        None,
    ]


@needs_cuda_build
def test_the_benchmark_finds_the_rate_of_the_links(tmp_path):
    done = emulate(tmp_path, 2, "benchmark", *TINY_LSTM, "--json", "b.json", **SLOW_LINKS)
    assert done.returncode == 0, done.stderr
    figures = json.loads((tmp_path / "b.json").read_text())
    assert figures["all_reduce_bus_gb_per_second"] == pytest.approx(0.01, rel=0.01)
    assert 0.8 < figures["exposed_communication_seconds"] / figures["all_reduce_seconds"] <= 1.01
    assert figures["gemm_tflops"] == pytest.approx(2 * 32**3 / 10e-6 / 1e12, rel=0.01), "the double's fastest algorithm"
    assert done.stdout.count("Exposed communication") == 1


def test_the_benchmark_refuses_what_it_cannot_do(tmp_path):
    paced = launch(tmp_path, 2, "benchmark", "--device", "cpu", "--paced")
    assert (paced.returncode, messages_in(paced)) == (2, ["gpuaccept: --paced takes one rank, and no --json"])
    huge = launch(tmp_path, None, "benchmark", "--device", "cpu", "--size", "full", "--batch-size", 16384)
    assert huge.returncode == 2 and "would fit" in huge.stderr


def compare(tmp_path, *flags, **rival):
    """With tests/support/torch_stand_in.py in place of a Python that has torch."""
    script = [sys.executable, ROOT / "bench/speed/compare.py", "--python", ROOT / "tests/support/torch_stand_in.py"]
    command = [*script, "--program", PROGRAM, "--device", "cpu", "--active-iterations", 2, "--rounds", 3, *flags]
    variables = os.environ | LOCAL_MPI | {"STAND_IN": json.dumps(rival)}
    return subprocess.run(
        [*map(str, command)], cwd=tmp_path, env=variables, capture_output=True, text=True, timeout=120
    )


def test_the_race_gives_ratios_with_their_spread_and_names_a_side_that_could_not_start(tmp_path):
    result = json.loads(compare(tmp_path, "--model", "lstm", "--cores", 1, "--compile", "default", "--json").stdout)
    ours, theirs = result["sides"]
    assert (result["model"], result["clock"], theirs["step_seconds"]) == (
        "lstm",
        "step_cpu_seconds",
        {"median": 2, "least": 1, "most": 3},
    )
    assert 1 / ours["step_seconds"]["most"] <= theirs["our_speed_up"]["least"] < theirs["our_speed_up"]["most"]
    assert theirs["our_speed_up"]["most"] <= 3 / ours["step_seconds"]["least"]
    assert ours["share_of_best_gemm"] == pytest.approx(ours["tflops"] / 1000), "the stand-in's GEMM is the faster"
    assert list(result["left_out"]) == ["torch.compile default"]
    assert "not measured" in compare(tmp_path, "--compile", "default").stdout


@pytest.mark.parametrize(
    ("flags", "rival", "cause"),
    [
        ((), {"parameters": 7}, "the models differ"),
        ((), {"loss": float("nan")}, "loss is not a number"),
        ((), {"missing": True}, "has no torch"),
        (("--model", "gpt"), {}, "--model"),
    ],
)
def test_the_race_gives_no_ratio_that_would_mislead(tmp_path, flags, rival, cause):
    done = compare(tmp_path, *flags, **rival)
    assert done.returncode != 0 and cause in done.stderr and not done.stdout and "Traceback" not in done.stderr
