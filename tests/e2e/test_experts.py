"""The mixture of experts, and the flags of the dense recipe."""

import json
import re

import h5py
import pytest
from judging import assert_refused, check_of, judged
from launching import BRIEF, EMULATED, emulate, launch, needs_cuda_build, needs_host_names, on_hosts

EXPERTS = ("--model", "qwen3-30b")
SHORT = (*BRIEF, "--repeats", 1, "--output", "r.h5", "--json", "-")


def verdict_in(done):
    assert done.stdout.startswith("{"), done.stderr
    return json.JSONDecoder().raw_decode(done.stdout)[0]


def test_a_dry_run_says_whether_the_large_models_fit_and_what_would(gpuaccept):
    def dry_run(*flags):
        done = gpuaccept("--dry-run", "--json", "-", "--gpu", "H100", *flags)
        return json.loads(done.stdout), done.stderr

    plan, warnings = dry_run(*EXPERTS, "--world-size", 16)
    assert (plan["parameters"], plan["expert_ranks"], plan["shape"]["top_k"], warnings) == (30_532_122_624, 16, 8, "")
    _, warnings = dry_run(*EXPERTS, "--world-size", 8)
    layers = re.search(r"--layers (\d+), or --shard full on 16 ranks would fit", warnings)[1]
    assert dry_run(*EXPERTS, "--world-size", 8, "--layers", layers)[1] == ""

    large = ("--model", "llama-70b", "--world-size", 512, "--shard-group", 64)
    assert "--recompute, or --layers" in dry_run(*large)[1]
    plan, warnings = dry_run(*large, "--recompute", "--accumulate", 2, "--gradient-buckets", "bf16")
    assert (plan["parameters"], plan["shards"], plan["batch_size_per_gpu"], warnings) == (70_553_706_496, 64, 2, "")


@pytest.mark.parametrize(("nodes", "fits"), [(64, True), (63, True), (61, True), (7, True), (1, False)])
def test_shards_in_groups_still_fit_when_a_job_has_lost_nodes(tmp_path, gpuaccept, nodes, fits):
    plan = tmp_path / "site.toml"
    plan.write_text("[[test]]\nmodel = 'llama-70b'\nrecompute = true\nshard_group = 64\n")
    done = gpuaccept("accept", "--dry-run", "--plan", plan, "--nodes", nodes, "--gpu", "H100")
    assert ("of memory" not in done.stdout + done.stderr) == fits, done.stdout + done.stderr


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--model qwen3-30b --expert-group 12", "does not divide the 128 experts; try --expert-group 8"),
        ("--model qwen3-30b --expert-group 16 --world-size 24", "the job's 24 ranks; try --expert-group 8"),
        ("--model llama --shard-group 16 --world-size 24", "the job's 24 ranks; try --shard-group 12"),
        ("--model llama --shard none --shard-group 2", "--shard-group needs --shard full"),
        ("--model llama --expert-group 2", "--expert-group does not apply to llama; try --model qwen3-30b"),
        ("--model llama --shape experts=4", "--shape experts=4 does not apply to llama; try --model qwen3-30b"),
        ("--model transformer --shape width=64", "does not apply to transformer; try --model llama"),
        ("--recompute", "--recompute does not apply to resnet50"),
        ("--model llama --shape widht=64", "Did you mean 'width'?"),
        ("--model llama --shape width=4k", "takes whole numbers"),
        ("--model llama --shape width=64,Width=128", "gives width twice"),
        ("--model llama --shape width=1000", "width must be a multiple of 16; try width=1008"),
        ("--model llama --shape heads=24", "try heads=16"),
        ("--model qwen3-30b --shape experts=4", "top_k must not be more than the experts; try top_k=4"),
    ],
)
def test_a_shape_or_a_group_that_cannot_work_is_refused_with_one_that_would(gpuaccept, flags, cause):
    assert_refused(gpuaccept("--dry-run", *flags.split()), cause)


def test_the_whole_recipe_is_stored_and_compared_only_with_its_like(tmp_path, gpuaccept):
    recipe = ("--shape", "TOP_K=4, experts=12", "--expert-group", 2, "--shard-group", 2, "--accumulate", 2)
    done = launch(tmp_path, 4, "run", "--device", "cpu", *EXPERTS, *recipe, "--recompute", "--profile", *SHORT)
    verdict = verdict_in(done)
    assert check_of(verdict, "integrity")["status"] == "pass"
    assert (verdict["shape_changes"], verdict["global_batch_size"]) == ("experts=12,top_k=4", 4 * 4 * 2)
    with h5py.File(tmp_path / "r.h5") as file:
        test = file["training/qwen3-30b-4"].attrs
        assert test["shape"] == "experts=12,heads=2,hidden=16,kv_heads=1,layers=2,top_k=4,width=48"
        assert (test["expert_ranks"], test["shard_ranks"]) == (2, 2)
        ranks, steps, passes, layers, tokens, top_k = 4, 3, 2, 2, 64, 4
        assert test["routed_choices"] == ranks * steps * passes * layers * tokens * top_k
        assert 0 < verdict["dropped_share"] == test["dropped_choices"] / test["routed_choices"] < 0.5
        replicas = file["probes/digests/00002-weights"]
        assert list(replicas["kind"].asstr()) == ["experts of rank 0", "experts of rank 1"] * 2
        assert replicas["value"][0] == replicas["value"][2] != replicas["value"][1] == replicas["value"][3]
    assert "full experts dropped" in gpuaccept("judge", "r.h5").stdout
    assert "all-to-all" in gpuaccept("export", "r.h5", "--table", "ops").stdout

    # As a summary from a GPU, which a baseline can be made of.
    summary = {key: value for key, value in verdict.items() if not isinstance(value, list | dict)}
    summary |= {"device": "cuda", "gpu_name": "H100", "verdict": "PASS"}
    (tmp_path / "site.toml").write_text(gpuaccept("baseline", "-", stdin=json.dumps(summary)).stdout)

    def throughput_of(**changes):
        text = json.dumps(summary | changes)
        return check_of(judged(gpuaccept, "-", "--baseline", "site.toml", stdin=text), "throughput")["status"]

    assert throughput_of() == "pass"
    for change in ({"recompute": False}, {"expert_group": 4}, {"accumulate": 1}, {"shape_changes": None}):
        assert throughput_of(**change) == "not_applicable"


@needs_cuda_build
@pytest.mark.parametrize(
    ("fault", "named", "kind"), [("inexact_product", [1], "gpu"), ("nccl_rare_message", [0, 1, 2], "collective")]
)
def test_checked_experts_tell_a_wrong_gpu_from_a_wrong_all_to_all(tmp_path, fault, named, kind):
    small = ("--size", "tiny", "--batch-size", 1, "--shape", "layers=1,experts=6", "--precision", "fp8", "--checked")
    faulty = {"FAKE_GPUS": 3, "FAKE_FAULT": fault, "FAKE_FAULT_GPU": 1, "FAKE_FAULT_PERIOD": 5}
    verdict = verdict_in(emulate(tmp_path, 3, "run", *EXPERTS, *small, *SHORT, **faulty))
    failed = [check for check in verdict["checks"] if check["id"] == "integrity" and check["status"] == "fail"]
    assert failed and all(check["ranks"] == named for check in failed), failed
    assert all(kind in check["detail"].lower() for check in failed), failed


def accept_experts(folder, hosts, setup, nodes, **variables):
    # A link at half its rate only warns here, since a host that fails is set aside before it trains.
    policy = "[run]\nallow_tiny_model = true\n[fabric]\nleast_mib_count = 1\nfail_above = 0.8\n"
    (folder / "policy.toml").write_text(policy + "[slow_group]\nfail_from = 0.8\n")
    (folder / "site.toml").write_text(
        "[fabric]\nonly = 'all_reduce'\nmin_bytes = '1M'\nmax_bytes = '1M'\niterations = 1\nall_to_all_hosts = 8\n"
        f"[[test]]\nmodel = 'qwen3-30b'\nsize = 'tiny'\nlayers = 1\nbatch_size = 1\nnodes = {nodes}\n"
        "warmup_iterations = 1\nactive_iterations = 3\nrepeats = 2\n"
    )
    flags = ("accept", "--plan", "site.toml", "--policy", "policy.toml", "--output", "r.h5", "--json", "-")
    return on_hosts(folder, hosts, setup, *flags, program=EMULATED, FAKE_NETWORK_MB_PER_SECOND=40, **variables)


@needs_cuda_build
@needs_host_names
def test_a_slow_adapter_is_named_and_its_slow_group_of_experts_is_its_effect(tmp_path):
    setup = """export FAKE_GPUS=6 CUDA_VISIBLE_DEVICES=$OMPI_COMM_WORLD_RANK
               [ $host != d ] || export FAKE_NETWORK_MB_PER_SECOND=20"""
    verdict = verdict_in(accept_experts(tmp_path, "abcdef", setup, 2))
    [culprit] = verdict["culprits"]
    assert culprit["hosts"] == ["d"], verdict["culprits"]
    assert culprit["checks"] == ["fabric"] and "slow_group" in culprit["effects"], culprit
    # The sound groups wait for their all-to-alls too, and that is no fault.
    assert {check_of(verdict, name)["status"] for name in ("scaling_efficiency", "step_time")} == {"not_applicable"}


@needs_cuda_build
@needs_host_names
def test_experts_are_left_out_where_their_all_to_alls_would_hang(tmp_path):
    setup = 'export FAKE_GPUS=4 CUDA_VISIBLE_DEVICES=$OMPI_COMM_WORLD_RANK; set -- "$@" --timeout 10'
    done = accept_experts(tmp_path, "aabb", setup, 2, FAKE_SEPARATE_RAILS=2, NCCL_PXN_DISABLE=1)
    verdict = verdict_in(done)
    assert [culprit["name"] for culprit in verdict["culprits"]] == ["the network between the rails"], done.stdout
    failed = {check["id"] for check in verdict["checks"] if check["status"] == "fail"}
    assert (done.returncode, verdict["exclude"], failed) == (3, None, {"all_to_all"})
    assert "qwen3-30b is left out" in done.stderr
