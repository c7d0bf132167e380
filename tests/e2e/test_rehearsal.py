"""--share-gpu: a whole acceptance on one imaginary GPU."""

import json

import h5py
import pytest
from launching import BRIEF, NVML, checks_in, emulate, launch, messages_in, needs_cuda_build, needs_nvml

pytestmark = [needs_cuda_build, needs_nvml]
ONE_GPU = {"FAKE_GPUS": 1, "LD_LIBRARY_PATH": NVML}
PLAN = """
fabric = { only = "all_reduce", max_bytes = "64K" }
test = [{ model = "transformer", nodes = 1 }, { model = "transformer", nodes = "all" }]
"""
REHEARSAL = ("--share-gpu", "--size", "tiny", *BRIEF, "--output", "r.h5", "--json", "-")


@pytest.fixture(scope="module")
def rehearsal(tmp_path_factory):
    """One of its ranks is three times as slow as the other."""
    folder = tmp_path_factory.mktemp("rehearsal")
    (folder / "plan.toml").write_text(PLAN)
    flags = ("--plan", "plan.toml", "--inject", "slow:rank=1,factor=3")
    return folder, emulate(folder, 2, "accept", *flags, *REHEARSAL, **ONE_GPU)


def test_every_stage_runs_with_each_rank_as_a_host(rehearsal):
    folder, done = rehearsal
    checks = checks_in(done)
    assert {checks[name]["status"] for name in ("completion", "communication", "plan", "integrity")} == {"pass"}
    with h5py.File(folder / "r.h5") as file:
        assert [host.split("#")[1] for host in file["ranks/host"].asstr()] == ["0", "1"]
        assert len(set(file["ranks/gpu_uuid"])) == 1 and file["ranks/shares_gpu"][...].all()
        assert list(file["training"]) == ["transformer-1", "transformer-2"]
    assert launch(folder, None, "export", "r.h5", "--table", "pairs").stdout.count("\n") > 1


def test_it_is_incomplete_and_blames_nobody_for_speed(rehearsal):
    folder, done = rehearsal
    verdict = json.loads(done.stdout)
    assert (done.returncode, verdict["drain_commands"]) == (4, [])
    assert [check["id"] for check in verdict["checks"] if check["status"] in ("warn", "fail")] == []
    assert "rehearsal" in checks_in(done)["gpu_present"]["detail"]
    assert {"straggler", "fabric", "scaling_efficiency"} < set(verdict["not_checked"])
    assert json.loads(launch(folder, None, "judge", "r.h5", "--json", "-").stdout)["checks"] == verdict["checks"]


@pytest.mark.parametrize("words", ["baseline r.h5", "compare r.h5 r.h5", "judge r.h5 other.json"])
def test_its_speeds_are_not_mixed_with_real_ones(rehearsal, words):
    folder, _ = rehearsal
    other = {"model": "resnet50", "world_size": 1, "batch_size_per_gpu": 64, "throughput_samples_per_second": 1}
    (folder / "other.json").write_text(json.dumps(other))
    done = launch(folder, None, *words.split())
    assert done.returncode == 2 and "r.h5 is a rehearsal" in done.stderr


def test_a_hang_is_named_and_no_node_is_drained(tmp_path):
    done = emulate(
        tmp_path, 2, "--model", "transformer", *REHEARSAL, "--inject", "hang:rank=1", "--timeout", 8, **ONE_GPU
    )
    assert (done.returncode, checks_in(done)["completion"]["ranks"]) == (3, [1])
    assert json.loads(done.stdout)["drain_commands"] == []


def test_the_ranks_split_the_memory(tmp_path):
    done = emulate(tmp_path, 2, "run", "--share-gpu", FAKE_GPUS=1, FAKE_GPU_MIB=8192)
    assert done.returncode == 2 and "has 4.0 GiB free" in messages_in(done)[0]


def test_it_needs_a_gpu(tmp_path):
    for flags in (("--device", "cpu"), ()):
        done = emulate(tmp_path, 2, "run", "--share-gpu", *flags, CUDA_VISIBLE_DEVICES="")
        assert done.returncode == 2 and "--share-gpu" in messages_in(done)[0]
