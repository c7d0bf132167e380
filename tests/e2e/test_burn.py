"""The burn, as `accept` plans it and as it runs on the doubles."""

import json

import h5py
import pytest
from judging import assert_refused
from launching import (
    EMULATED,
    NVML,
    checks_in,
    emulate,
    launch,
    needs_cuda_build,
    needs_host_names,
    needs_nvml,
    on_hosts,
)

OUTPUT = ("--output", "r.h5", "--json", "-")
PLAN = """
fabric = { only = "all_reduce", min_bytes = "1K", max_bytes = "1K" }
burn = { duration = "30s" }
[[test]]
model = "lstm"
size = "tiny"
batch_size = 1
warmup_iterations = 1
active_iterations = 2
repeats = 1
"""
ACCEPT = ("accept", "--plan", "site.toml", *OUTPUT)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "site.toml").write_text(PLAN)
    return tmp_path


def faults_in(done):
    """{(check, fault): ranks} of what fails a GPU."""
    failing = (check for check in json.loads(done.stdout)["checks"] if check["status"] == "fail")
    return {(check["id"], fault): check["ranks"] for check in failing for fault in check["faults"]}


def test_each_plan_has_its_burn_and_a_soak_keeps_its_length(gpuaccept):
    def minutes(*flags):
        plan = json.loads(gpuaccept("accept", "--dry-run", "--json", "-", *flags).stdout)
        return plan["burn_seconds"] / 60, plan["timed_seconds"] / 60

    assert minutes() == (0.5, 0.45) and minutes("--burn", "15m") == (15, 0.45)
    assert minutes("--burn", 0) == minutes("--size", "tiny") == (0, 0.45)
    assert minutes("--plan", "playbook")[0] == 0 and minutes("--plan", "playbook", "--burn", "1m")[0] == 1
    assert minutes("--plan", "soak") == (5 + 3 * 60, 21 * 60)
    assert minutes("--plan", "soak", "--burn", 0) == (0, 24 * 60)
    assert minutes("--plan", "soak", "--soak", "1h", "--burn", "2h") == (120, 52.5)
    assert "0:00:30 the burn" in gpuaccept("accept", "--dry-run").stdout
    assert_refused(gpuaccept("accept", "--dry-run", "--burn", "long"), "--burn takes a time")


@pytest.mark.parametrize(
    ("toml", "phrase"),
    [
        ("[burn]\nduration = 'long'\n[[test]]", "site.toml, line 1"),
        ("[burn]\nlength = '1m'\n[[test]]", "unknown key 'length'"),
        ("[[test]]\nburn_share = 0.5", "burn_share is for a soak"),
        ("[[test]]\nsoak = true\nburn_share = nan", "from 0 to 0.9"),
    ],
)
def test_a_plans_bad_burn_is_refused(gpuaccept, tmp_path, toml, phrase):
    (tmp_path / "site.toml").write_text(toml)
    assert_refused(gpuaccept("accept", "--dry-run", "--plan", "site.toml"), phrase)


def test_a_soak_on_cpus_takes_turns_with_the_burn(folder):
    soak = PLAN.replace(
        "active_iterations = 2\nrepeats = 1", "duration = 1\nrepeats = 2\nsoak = true\nburn_share = 0.5"
    )
    (folder / "site.toml").write_text(soak.replace('"30s"', '"0.25s"'))
    done = launch(folder, 2, *ACCEPT, "--device", "cpu", "--burn", 0.75)
    assert checks_in(done)["burn"]["status"] == "pass" and "all-reduces" in checks_in(done)["burn"]["detail"]
    with h5py.File(folder / "r.h5") as file:
        turns, test = file["probes/burn/turns"], file["training/lstm-2-soak"]
        starts, ends = turns["start_seconds"][...], turns["end_seconds"][...]
        assert len(starts) == 3 and (ends - starts >= 0.25).all()
        assert (ends[:2] < test["repeat_start_seconds"][:2, 0]).all()
        assert (test["repeat_end_seconds"][:2, 0] < starts[1:]).all()
    assert "in 3 turns" in (folder / "r.html").read_text()


@needs_cuda_build
@pytest.mark.parametrize(("ranks", "name"), [(1, "int8"), (2, "fp8"), (3, "fp64")])
def test_a_fault_in_one_format_is_named(folder, gpuaccept, ranks, name):
    done = emulate(folder, ranks, *ACCEPT, FAKE_GPUS=ranks, FAKE_FAULT=f"wrong_{name}", FAKE_FAULT_GPU=ranks - 1)
    assert (done.returncode, faults_in(done)) == (3, {("burn", f"wrong.{name}"): [ranks - 1]}), done.stdout
    assert json.loads(gpuaccept("judge", "r.h5", "--json", "-").stdout)["checks"] == json.loads(done.stdout)["checks"]


@needs_cuda_build
def test_the_gemm_probes_results_are_read(folder):
    flags = ("--model", "lstm", "--size", "tiny", "--batch-size", 1, "--warmup-iterations", 1, "--active-iterations", 2)
    done = emulate(folder, 3, *flags, "--repeats", 1, *OUTPUT, FAKE_GPUS=3, FAKE_FAULT="wrong_fp8", FAKE_FAULT_GPU=1)
    assert faults_in(done) == {("integrity", "wrong.fp8"): [1]}


@needs_cuda_build
@needs_nvml
def test_blackwell_adds_two_formats_and_a_fault_that_all_gpus_share_drains_nobody(folder, gpuaccept):
    machine = {"FAKE_GPU_CAPABILITY": 100, "FAKE_FAULT": "no_mxfp8,wrong_int8", "LD_LIBRARY_PATH": NVML}
    done = emulate(folder, 2, *ACCEPT, "--burn", 2, "--root", ".", **machine)
    verdict, checks = json.loads(done.stdout), checks_in(done)
    assert (checks["burn"]["status"], verdict["exclude"]) == ("fail", None)
    assert "in int8 in the burn, so suspect the libraries" in checks["burn"]["detail"]
    formats = checks["burn_formats"]
    assert (formats["status"], formats["required"]) == ("not_measured", False) and "mxfp8" in formats["detail"]
    timed = gpuaccept("export", "r.h5", "--table", "probes").stdout
    assert "gemm_nvfp4" in timed and "gemm_mxfp8" not in timed
    # NVML's double draws 600 W, whatever runs.
    assert (
        checks["burn_power"]["value"] == pytest.approx(600 / 700) and "short of 90%" in checks["burn_power"]["detail"]
    )


@needs_cuda_build
@needs_host_names
def test_mixed_gpu_models_raise_no_alarm_in_the_burn(folder):
    setup = """export FAKE_HOST=$OMPI_COMM_WORLD_RANK FAKE_GPUS=1
               case $host in a) export FAKE_GPU_NAME=T4 FAKE_GPU_CAPABILITY=75 ;; esac"""
    checks = checks_in(on_hosts(folder, "abc", setup, *ACCEPT, program=EMULATED))
    assert (checks["burn"]["status"], checks["burn_formats"]["detail"]) == ("pass", "fp64, fp32, fp16, int8")
