"""Checked training: glitches, faults that strike rarely, and healthy runs that must raise no alarm.

LONG_CHECKS=1 adds the runs of 30,000 steps on several ranks, and every model on each number of emulated GPUs.
"""

import json
import os
import re
import shlex

import h5py
import numpy as np
import pytest
from judging import assert_refused, judged
from launching import EMULATED, emulate, launch, needs_cuda_build

LONG = "LONG_CHECKS" in os.environ
MODELS = ("resnet50", "transformer", "lstm", "llama", "qwen3-30b")
SHARDED = ("llama", "qwen3-30b")
SMALL = ("--size", "tiny", "--batch-size", 2, "--warmup-iterations", 1, "--repeats", 1)
OUTPUT = ("--output", "r.h5", "--json", "-")


def train(folder, ranks, *flags, model="transformer", steps=6, **variables):
    words = ("run", "--model", model, *SMALL, "--seq-length", 8, "--active-iterations", steps, *flags, *OUTPUT)
    return emulate(folder, ranks, *words, FAKE_GPUS=ranks, **variables)


def verdict_in(done):
    assert done.stdout.startswith("{"), done.stderr
    return json.JSONDecoder().raw_decode(done.stdout)[0]


def integrity_in(done):
    """The checks of integrity that did not pass."""
    return [check for check in verdict_in(done)["checks"] if check["id"] == "integrity" and check["status"] != "pass"]


def wrong_steps_in(folder):
    """{test: [(rank, fault, step)]}"""
    with h5py.File(folder / "r.h5") as file:
        return {
            name: list(
                zip(test["wrong_step_rank"], test["wrong_step_fault"].asstr(), test["wrong_step_number"], strict=True)
            )
            for name, test in file["training"].items()
        }


@pytest.mark.parametrize("ranks", [1, 2, 3])
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda_build)])
def test_one_wrong_bit_in_one_step_is_named_for_each_model(tmp_path, device, ranks):
    models = MODELS if device == "cpu" or LONG else [{1: "resnet50", 2: "llama", 3: "lstm"}[ranks]]
    rows = "".join(f"[[test]]\nmodel = '{model}'\nchecked = true\n" for model in models)
    (tmp_path / "plan.toml").write_text("fabric = { only = 'all_reduce', max_bytes = '8' }\n" + rows)
    words = ("accept", "--plan", "plan.toml", "--device", device, *SMALL, "--active-iterations", 3, *OUTPUT)
    drill = ("--inject", f"glitch:rank={ranks - 1},step=2")
    done = (launch if device == "cpu" else emulate)(tmp_path, ranks, *words, *drill, FAKE_GPUS=ranks)
    # A majority decides only among three, and a sharded test replays even then.
    faults = {model: "minority" if ranks == 3 and model not in SHARDED else "unrepeated" for model in models}
    expected = {f"{model}-{ranks}": [(ranks - 1, fault, 2)] for model, fault in faults.items()}
    assert wrong_steps_in(tmp_path) == expected, done.stderr
    (check,) = integrity_in(done)
    assert (done.returncode, check["status"], check["ranks"]) == (3, "fail", [ranks - 1])
    assert re.search(r"in step 2 of \S+; it did not recur in a replay", check["detail"])
    assert verdict_in(done)["coverage"]["checked_steps_per_gpu"] == 3 * len(models)


@pytest.mark.parametrize(
    ("ranks", "on_cpus"), [(1, True), *([(2, True), (3, True), (2, False), (3, False)] if LONG else [])]
)
def test_every_glitch_of_one_step_in_10000_is_found(gpuaccept, tmp_path, ranks, on_cpus):
    words = ("run", "--checked", "--model", "lstm", "--size", "tiny", "--batch-size", 1, "--seq-length", 2)
    words += (
        "--warmup-iterations",
        1,
        "--active-iterations",
        10_000,
        "--inject",
        f"glitch:rank={ranks // 2},rate=1e-4",
    )
    if on_cpus:
        done = launch(tmp_path, ranks, *words, *OUTPUT, "--device", "cpu")
    else:
        done = emulate(tmp_path, ranks, *words, *OUTPUT, FAKE_GPUS=ranks, FAKE_FAULT="nccl_varying_order")
    (found,) = wrong_steps_in(tmp_path).values()
    assert [(rank, (step - 1) // 10_000) for rank, _, step in found] == [(ranks // 2, n) for n in range(3)]
    assert [(check["ranks"], check["value"]) for check in integrity_in(done)] == [([ranks // 2], 3)]
    steps = verdict_in(done)["coverage"]["checked_steps_per_gpu"]
    assert steps >= 30_000 and judged(gpuaccept, "r.h5")["checks"] == verdict_in(done)["checks"]
    for shown in (gpuaccept("judge", "r.h5").stdout, gpuaccept("report", "r.h5", "--output", "-").stdout):
        assert f"Checked steps: {steps:,} on each GPU" in shown


@needs_cuda_build
@pytest.mark.parametrize("model", ["lstm", "transformer", "llama"] if LONG else ["lstm"])
def test_mixed_models_and_a_varying_order_of_sums_raise_no_alarm(tmp_path, model):
    # The other model rounds in its own way, and has no peer.
    other = "FAKE_GPU_NAME='NVIDIA H200' FAKE_FAULT=nccl_varying_order,inexact_product"
    script = f'[ "$OMPI_COMM_WORLD_RANK" != 1 ] || export {other}; exec "{EMULATED}" "$@"'
    steps = 1500 if LONG and model == "lstm" else 100  # the longer run has two segments
    flags = ("--checked", "--model", model, *SMALL, "--seq-length", 8, "--active-iterations", steps, *OUTPUT)
    done = launch(tmp_path, 3, "-c", script, "sh", *flags, program="sh", FAKE_GPUS=3, FAKE_FAULT="nccl_varying_order")
    assert wrong_steps_in(tmp_path) == {f"{model}-3": []} and "fail" not in [
        check["status"] for check in integrity_in(done)
    ]
    assert verdict_in(done)["coverage"]["checked_steps_per_gpu"] == steps
    with h5py.File(tmp_path / "r.h5") as file:
        first, other_model, third = file[f"training/{model}-3/loss"][0]
    assert np.array_equal(first, third) and not np.array_equal(first, other_model) and len(set(first[:5])) == 5


@needs_cuda_build
def test_a_fault_of_certain_values_is_traced_to_its_op_and_the_printed_command_repeats_it(tmp_path):
    fault = {"FAKE_FAULT": "rare_values", "FAKE_FAULT_GPU": 1, "FAKE_FAULT_PERIOD": 61}
    (check,) = integrity_in(train(tmp_path, 3, "--checked", steps=20, **fault))
    op = re.search(r"the first to differ was op \d+ \(matmul, for \S+\)", check["detail"])
    assert check["ranks"] == [1] and op, check

    command = shlex.split(check["advice"].split(": ")[-1])
    assert command[:4] == ["mpirun", "-np", "3", "gpuaccept"] and command[-2:] == ["--duration", "60s"]
    brief = ("--warmup-iterations", 1, "--active-iterations", 2, "--repeats", 1, "--json", "-")
    (again,) = integrity_in(emulate(tmp_path, 3, *command[4:-2], *brief, FAKE_GPUS=3, **fault))
    assert again["ranks"] == [1] and "steps 1, 2 of" in again["detail"] and op[0] in again["detail"]


@needs_cuda_build
@pytest.mark.parametrize(
    ("fault", "period", "model", "flags", "ranks", "words"),
    [
        (
            "rare_product",
            100,
            "transformer",
            ("--checked", "--gradient-buckets", "bf16"),
            [1],
            "gave two results for the same",
        ),
        ("rare_flip_in_shard", 30, "llama", ("--checked", "--precision", "fp8"), [1], "had changed in memory"),
        (
            "nccl_rare_sum",
            30,
            "transformer",
            ("--checked",),
            [0, 1],
            "a collective gave wrong values under load in step",
        ),
        ("nccl_bad_sender", 0, "llama", ("--checked",), [1], "the all_gather gave wrong values after step 8"),
        ("nccl_bad_sender", 0, "llama", (), [1], "the all_gather gave wrong values after step 8"),
    ],
)
def test_a_fault_that_begins_under_load_is_found(tmp_path, fault, period, model, flags, ranks, words):
    # The fault begins with the timed steps, after as many solo ones.
    variables = {"FAKE_FAULT": fault, "FAKE_FAULT_GPU": 1, "FAKE_FAULT_AFTER": 9, "FAKE_FAULT_PERIOD": period}
    done = train(tmp_path, 2, *flags, model=model, steps=8, **variables)
    (check,) = [check for check in integrity_in(done) if check["status"] == "fail"]
    assert (done.returncode, check["ranks"]) == (3, ranks) and words in check["detail"], check


@needs_cuda_build
def test_a_fault_that_all_gpus_share_points_to_the_libraries(tmp_path):
    done = train(tmp_path, 2, "--checked", model="lstm", steps=3, FAKE_FAULT="unordered_sums")
    assert (done.returncode, verdict_in(done)["culprits"]) == (4, [])
    assert any("2 of 2 like GPUs had wrong steps" in check["detail"] for check in integrity_in(done))


def test_a_soak_is_checked_unless_it_says_otherwise_and_no_other_test_is(tmp_path):
    rows = ("", "soak = true", "soak = true\nchecked = false")
    plan = "fabric = { only = 'all_reduce', max_bytes = '8' }\n" + "".join(
        f"[[test]]\nmodel = 'lstm'\n{row}\n" for row in rows
    )
    (tmp_path / "plan.toml").write_text(plan)
    done = launch(
        tmp_path, 1, "accept", "--plan", "plan.toml", "--device", "cpu", *SMALL, "--active-iterations", 3, *OUTPUT
    )
    assert [test["checked"] for test in verdict_in(done)["tests"]] == [False, True, False]


def test_llama_is_checked_in_a_shape_that_has_deterministic_attention(gpuaccept):
    def shape(*flags):
        plan = json.loads(gpuaccept("--dry-run", "--json", "-", "--device", "cuda", "--model", "llama", *flags).stdout)
        assert plan["memory_bytes"] < 80e9
        return plan["batch_size_per_gpu"], plan["seq_length"]

    assert [shape("--checked", "--gpu", gpu) for gpu in ("H100", "A100")] == [(4, 2048), (16, 512)]
    assert_refused(gpuaccept("--dry-run", "--checked", "--unchecked"), "not both")
    assert_refused(gpuaccept("--dry-run", "--replay", 0), "--replay")
