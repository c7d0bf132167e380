"""Sharded llama, FP8, the production plan and the storage test, as their users run them."""

import json

import h5py
import pytest
from judging import assert_refused
from launching import (
    BRIEF,
    checks_in,
    emulate,
    launch,
    messages_in,
    needs_cuda_build,
    needs_host_names,
    on_hosts,
    whatever_the_links,
)

OUTPUT = ("--output", "r.h5", "--json", "-")
LLAMA = ("--model", "llama", *BRIEF, "--repeats", 1)
LLAMA_PLAN = "[fabric]\nonly = 'all_gather'\nmax_bytes = '1K'\n" + "".join(
    f"[[test]]\nmodel = 'llama'\nwarmup_iterations = 2\nactive_iterations = 3\n{span}"
    for span in ("nodes = 1\ngpus_per_node = 2\n", "")
)


def test_a_dry_run_shows_llamas_memory_at_any_size(gpuaccept):
    def plan(*flags):
        return json.loads(gpuaccept("--dry-run", "--json", "-", "--model", "llama", *flags).stdout)

    eight = plan("--gpu", "H100")
    assert (eight["parameters"], eight["shards"], eight["seq_length"]) == (8_030_261_248, 8, 8192)
    assert (
        plan("--world-size", 64)["memory_bytes"]
        < eight["memory_bytes"]
        < 80e9
        < plan("--shard", "none")["memory_bytes"]
    )
    assert plan("--world-size", 1, "--layers", 8)["memory_bytes"] < 80e9
    assert plan("--gpu", "H100", "--precision", "fp8")["roofline_seconds"] < 0.8 * eight["roofline_seconds"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (("--layers", 2), "--layers does not apply to resnet50"),
        (("--shard", "full"), "--shard full does not apply to resnet50"),
        (("--model", "lstm", "--precision", "fp8"), "try --model llama or transformer"),
        (("--model", "llama", "--precision", "fp8", "--gpu", "A100"), "compute capability 8.9"),
        (("--model", "llama", "--precision", "fp8", "--seq-length", 100), "multiple of 16"),
    ],
)
def test_what_cannot_run_is_refused_with_its_cause(gpuaccept, flags, cause):
    assert_refused(gpuaccept("--dry-run", *flags), cause)


def test_the_production_plan_adds_experts_llama_and_a_burn_to_the_quick_one(gpuaccept):
    def tests(*flags):
        plan = json.loads(gpuaccept("accept", "--dry-run", "--json", "-", "--nodes", 4, *flags).stdout)
        return [(test["test"], test["seconds"]) for test in plan["tests"]]

    experts = [("qwen3-30b-16", 30), ("qwen3-30b-32", 30)]
    expected = [*tests(), *experts, ("llama-8", 90), ("llama-32", 90), ("llama-32-soak", 900)]
    assert tests("--plan", "production") == expected
    assert tests("--plan", "production", "--precision", "fp8", "--layers", 4) == expected


def test_groups_of_each_size_get_their_own_shards_and_storage_leaves_nothing(tmp_path, gpuaccept):
    (tmp_path / "site.toml").write_text(LLAMA_PLAN)
    (tmp_path / "scratch").mkdir()
    done = launch(tmp_path, 3, "accept", "--device", "cpu", "--plan", "site.toml", "--storage", "scratch", *OUTPUT)
    checks = checks_in(done)
    assert [checks[name]["status"] for name in ("storage", "integrity", "plan")] == ["pass"] * 3, done.stdout
    assert not list((tmp_path / "scratch").iterdir())
    tests = json.loads(done.stdout)["tests"]
    assert [test["test"] for test in tests] == ["llama-2", "llama-2.2", "llama-3"]
    assert tests[2]["tokens_per_second_per_gpu"] == pytest.approx(tests[2]["throughput_samples_per_second"] * 16 / 3)
    with h5py.File(tmp_path / "r.h5") as file:
        storage = file["probes/storage"]
        assert list(storage["bytes"]) == [16 << 20] * 3 and list(storage["first_rank_in_folder"]) == [0] * 3
        for way in ("write", "read"):
            assert set(storage[f"{way}_midway_seconds"]) == {sorted(storage[f"{way}_seconds"])[1]}
            assert sorted(storage[f"{way}_midway_bytes"])[1:] == [16 << 20] * 2
    assert "Tokens/s per rank" in gpuaccept("judge", "r.h5").stdout


def test_storage_without_room_is_refused_before_anything_is_measured(tmp_path):
    done = launch(tmp_path, 2, "accept", "--device", "cpu", "--storage", ".", "--storage-bytes", "1024G")
    (message,) = messages_in(done)
    assert done.returncode == 2 and "free and needs 2150.4 GiB" in message
    assert not list(tmp_path.iterdir())


@needs_host_names
def test_a_host_that_cannot_write_and_one_whose_folder_is_its_own_are_named(tmp_path):
    (tmp_path / "site.toml").write_text(LLAMA_PLAN)
    (tmp_path / "scratch").mkdir()
    setup = "case $host in a) mount -t tmpfs none scratch ;; c) mount -t tmpfs -o ro none scratch ;; esac"
    flags = ("accept", "--device", "cpu", "--plan", "site.toml", "--storage", tmp_path / "scratch", *OUTPUT)
    done = on_hosts(tmp_path, "abcd", setup, *flags, *whatever_the_links(tmp_path))
    verdict = json.loads(done.stdout)
    assert (done.returncode, verdict["exclude"], verdict["tests"][-1]["test"]) == (3, "a,c", "llama-2"), done.stderr
    assert "a has another folder (on tmpfs) than the shared one" in done.stdout
    assert "c cannot make a file: Read-only file system" in done.stdout


@needs_cuda_build
def test_sharded_fp8_runs_on_the_doubles_and_a_spoilt_gather_is_named(tmp_path, gpuaccept):
    flags = (*LLAMA, "--size", "tiny", "--batch-size", 1, "--precision", "fp8", *OUTPUT, "--overwrite")
    done = emulate(tmp_path, 2, *flags, FAKE_GPU_NAME="NVIDIA H100 80GB HBM3")
    verdict = json.loads(done.stdout)
    assert checks_in(done)["integrity"]["status"] == "pass", done.stdout
    assert (verdict["precision"], verdict["shard"], verdict["layers"]) == ("fp8", "full", 2)
    assert verdict["share_of_peak"] == pytest.approx(verdict["tflops_per_gpu"] / 1979)
    assert "gemm_fp8" in gpuaccept("export", "r.h5", "--table", "probes").stdout
    spoilt = checks_in(emulate(tmp_path, 3, *flags, FAKE_GPUS=3, FAKE_FAULT="nccl_bad_gather", FAKE_FAULT_GPU=1))[
        "integrity"
    ]
    assert (spoilt["status"], spoilt["ranks"]) == ("fail", [1])


@needs_cuda_build
def test_a_llama_that_cannot_fit_says_what_would(tmp_path):
    (message,) = messages_in(emulate(tmp_path, None, *LLAMA, FAKE_GPU_MIB=81000))
    assert "--layers 14, or --shard full on 8 ranks would fit" in message
