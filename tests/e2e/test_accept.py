"""`accept`: plans, the ladder and the soak, on one host."""

import json
import shlex
import shutil

import h5py
import numpy as np
import pytest
from judging import assert_refused
from launching import (
    EMULATED,
    NVML,
    checks_in,
    emulate,
    launch,
    messages_in,
    needs_cuda_build,
    needs_host_names,
    needs_nvml,
    on_hosts,
    whatever_the_links,
)

OUTPUT = ("--output", "r.h5", "--json", "-")


def planned(gpuaccept, *flags):
    done = gpuaccept("accept", "--dry-run", "--json", "-", *flags)
    assert done.returncode == 0, done.stderr
    plan = json.loads(done.stdout)
    return plan, [(test["test"], test["groups"], test["seconds"] / 60) for test in plan["tests"]]


def test_the_playbooks_rows_run_on_all_groups_and_double_to_the_whole(gpuaccept):
    plan, tests = planned(gpuaccept, "--plan", "playbook", "--nodes", 32, "--gpus-per-node", 8)
    assert tests == [
        ("resnet50-1", 256, 5),
        ("resnet50-8", 32, 10),
        ("resnet50-32", 8, 15),
        ("resnet50-64", 4, 20),
        ("resnet50-128", 2, 20),
        ("resnet50-256", 1, 20),
        ("transformer-8", 32, 15),
        ("transformer-32", 8, 20),
    ]
    assert plan["duration_seconds"] > plan["timed_seconds"] == 125 * 60


def test_an_uneven_allocation_is_covered_and_what_does_not_fit_is_listed(gpuaccept):
    flags = ("--plan", "playbook", "--gpus-per-node", "8,7,8,8,8")
    names = [name for name, _, _ in planned(gpuaccept, *flags)[1] if name.startswith("resnet50")]
    assert names == [f"resnet50-{size}" for size in (1, 8, 7, 32, 31, "8-nodes", 39)]
    assert "does not fit: the allocation has 5" in gpuaccept("accept", "--dry-run", *flags).stdout


def test_the_quick_plan_does_not_grow_with_the_cluster_and_a_soak_goes_by_its_flag(gpuaccept, tmp_path):
    (tmp_path / "even.toml").write_text("bisection.uneven_pairings_count = 6\n")
    on_even_network = planned(gpuaccept, "--nodes", 512, "--policy", "even.toml")[0]["duration_seconds"]
    assert on_even_network < 320
    assert planned(gpuaccept, "--nodes", 512)[0]["duration_seconds"] == pytest.approx(on_even_network + (24 - 6) * 4)
    assert planned(gpuaccept, "--plan", "soak")[1] == [("transformer-8-soak", 1, 24 * 60)]
    assert planned(gpuaccept, "--plan", "playbook", "--soak", "2h")[1][-1] == ("transformer-8-soak", 1, 120)


@pytest.mark.parametrize(
    ("toml", "phrases"),
    [
        ("[[test]]\nduration = 'soon'", ("site.toml, line 1", "90s")),
        ("[[test]]\ncpu_model = 'resnet18'", ("site.toml, line 1", "'resnet50'")),
        ("[[test]]\n[fabric]\nonly = 'all_sum'", ("site.toml, line 2", "all_reduce")),
        ("[[test]]\nnodes = 1\ngpus_per_node = 16", ("no test of site.toml fits",)),
    ],
)
def test_a_bad_plan_is_refused(gpuaccept, tmp_path, toml, phrases):
    (tmp_path / "site.toml").write_text(toml)
    assert_refused(gpuaccept("accept", "--dry-run", "--plan", "site.toml"), *phrases)


def test_a_mistyped_plan_gets_one_message_and_no_file(tmp_path):
    done = launch(tmp_path, 2, "accept", "--plan", "quik", *OUTPUT)
    assert (done.returncode, list(tmp_path.iterdir())) == (2, [])
    [said] = messages_in(done)
    assert "Did you mean 'quick'" in said


def test_the_quick_plan_on_cpus_does_every_stage_and_can_be_judged_again(tmp_path, gpuaccept):
    done = launch(tmp_path, 3, "accept", "--device", "cpu", *OUTPUT)
    verdict, checks = json.loads(done.stdout), checks_in(done)
    assert (done.returncode, verdict["scope"]) == (4, "acceptance")
    assert [(test["test"], test["groups"]) for test in verdict["tests"]] == [
        ("resnet50-1", 3),
        ("resnet50-3", 1),
        ("transformer-3", 1),
    ]
    assert {checks[name]["status"] for name in ("completion", "plan", "communication", "integrity")} == {"pass"}
    assert json.loads(gpuaccept("judge", "r.h5", "--json", "-").stdout)["checks"] == verdict["checks"]
    assert gpuaccept("accept", "--plan", "r.h5", "--show-plan").stdout == gpuaccept("accept", "--show-plan").stdout
    with h5py.File(tmp_path / "r.h5") as file:
        assert {"inventory", "probes", "collectives", "plan"} < set(file)
        alone, together = (file[f"training/resnet50-{size}/loss"][0] for size in (1, 3))
        assert (alone[:, 0] == together[:, 0]).all() and (alone[:, 1] != together[:, 1]).all()


ONE_TEST = """[fabric]
only = 'all_reduce'
min_bytes = '1M'
max_bytes = '1M'
[[test]]
model = 'transformer'
size = 'tiny'
warmup_iterations = 2
active_iterations = 3
"""


@needs_host_names
def test_under_mpirun_a_hang_prints_the_command_that_resumes(tmp_path, gpuaccept):
    (tmp_path / "site.toml").write_text(ONE_TEST)
    flags = ("accept", "--device", "cpu", "--plan", "site.toml", "--timeout", 3, "--inject", "hang:host=b", *OUTPUT)
    done = on_hosts(tmp_path, "abc", "true", *flags, *whatever_the_links(tmp_path))
    assert "\n  mpirun" in done.stderr, done.stderr + done.stdout
    [command] = [shlex.split(line) for line in done.stderr.splitlines() if line.startswith("  mpirun")]
    assert command[:3] == ["mpirun", "--host", "a:1,c:1"] and command[-1] == "--resume"

    # Had the job stopped in order, nothing would be held against the node that is left out.
    (tmp_path / "stopped").mkdir()
    for name in ("r.h5", "any-links.toml", "site.toml"):
        shutil.copy(tmp_path / name, tmp_path / "stopped")
    with h5py.File(tmp_path / "stopped/r.h5", "r+") as file:
        file["events/kind"][:] = ["stopped_by_signal"] * len(file["events/kind"])
    verdict = json.loads(on_hosts(tmp_path / "stopped", "ac", "true", *command[4:]).stdout)
    assert [node["status"] for node in verdict["nodes"]] == ["untested"] * 3 and verdict["exclude"] is None

    verdict = json.loads(on_hosts(tmp_path, "ac", "true", *command[4:]).stdout)
    assert [(node["name"], node["status"]) for node in verdict["nodes"]] == [
        ("a", "untested"),
        ("b", "rejected"),
        ("c", "untested"),
    ]
    assert [test["test"] for test in verdict["tests"]] == ["transformer-2"]
    assert "not an unfinished acceptance" in on_hosts(tmp_path, "ac", "true", *command[4:]).stderr

    assert gpuaccept("ticket", "r.h5", "--host", "B").returncode == 0
    ticket = (tmp_path / "ticket-b.html").read_text()
    assert "b is rejected" in ticket and "made no progress" in ticket and "Median of all" in ticket
    assert_refused(gpuaccept("ticket", "r.h5", "--host", "d"), "no host 'd'")
    (tmp_path / "w.toml").write_text("[[waiver]]\ncheck = 'completion'\nhost = 'b'\nreason = 'it is <fine>'\n")
    assert "is refused, since the node missed tests" in gpuaccept("judge", "r.h5", "--waivers", "w.toml").stdout


@needs_host_names
@needs_cuda_build
@needs_nvml
def test_a_first_node_that_fails_the_self_test_is_set_aside_and_finished_tests_are_kept(tmp_path, gpuaccept):
    (tmp_path / "site.toml").write_text(ONE_TEST + "nodes = 1\n" + ONE_TEST[ONE_TEST.index("[[") :])
    setup = """export FAKE_HOST=$OMPI_COMM_WORLD_RANK FAKE_GPUS=1
               case $host in a) export FAKE_FAULT=wrong_product ;;  esac"""
    flags = ("accept", "--plan", "site.toml", "--root", ".", "--inject", "corrupt:host=c", *OUTPUT)
    done = on_hosts(tmp_path, "abcd", setup, *flags, program=EMULATED, LD_LIBRARY_PATH=NVML, FAKE_GRAPH_WALL_MS=20)
    verdict = json.loads(done.stdout)
    assert (done.returncode, verdict["exclude"]) == (3, "a,c"), done.stderr
    assert "the self-test failed" in next(check for check in verdict["checks"] if check["status"] == "fail")["detail"]
    assert [test["test"] for test in verdict["tests"]] == ["transformer-1", "transformer-2"]

    # The record of the three attempts reads as one job's.
    assert "attempt 3 begins, on 2 hosts. The clock starts again." in done.stderr
    with h5py.File(tmp_path / "r.h5") as file:
        first_start = file["attempts/1"].attrs["start_time"]
        assert first_start < file.attrs["start_time"]
    assert gpuaccept("report", "r.h5", "--output", "again.html").returncode == 3
    assert f" · started {first_start}" in (tmp_path / "again.html").read_text()
    assert gpuaccept("ticket", "r.h5", "--host", "c").returncode == 0
    assert (tmp_path / "ticket-c.html").read_text().count("<h3>Parts</h3>") == 1


@needs_host_names
@needs_cuda_build
@needs_nvml
def test_a_node_is_set_aside_in_the_attempt_that_shows_its_fault_and_is_named_by_serial(tmp_path):
    (tmp_path / "site.toml").write_text(ONE_TEST)
    setup = """export FAKE_HOST=$OMPI_COMM_WORLD_RANK FAKE_GPUS=1
               case $host in a) export NVML_DOUBLE=narrow:0 ;; b) export NVML_DOUBLE=ecc:0 ;; esac"""
    flags = ("accept", "--plan", "site.toml", "--root", ".", *OUTPUT)
    done = on_hosts(tmp_path, "abc", setup, *flags, program=EMULATED, LD_LIBRARY_PATH=NVML, FAKE_GRAPH_WALL_MS=20)
    verdict = json.loads(done.stdout)
    assert {node["name"]: node["serials"] for node in verdict["nodes"] if node["status"] == "rejected"} == {
        "a": ["1654922000000"],
        "b": ["1654922000100"],
    }
    before_the_last_attempt = done.stderr.partition("attempt 3 begins")[0]
    assert "b is set aside" in before_the_last_attempt
    assert "transformer" not in before_the_last_attempt


def test_a_soak_goes_by_the_clock_and_tests_the_fabric_between_its_repeats(tmp_path):
    (tmp_path / "site.toml").write_text(
        "[fabric]\nonly = 'all_reduce'\nstep_factor = 64\n[[test]]\nmodel = 'transformer'\nsoak = true\n"
    )
    done = launch(tmp_path, 2, "accept", "--device", "cpu", "--plan", "site.toml", "--soak", "3s", *OUTPUT)
    assert checks_in(done)["plan"]["status"] == "pass"
    with h5py.File(tmp_path / "r.h5") as file:
        assert len(file["collectives"]) == 4
        test = file["training/transformer-2-soak"]
        assert ((test["repeat_end_seconds"][...] - test["repeat_start_seconds"][...]) > 0.5).all()
        assert (test["steps_run"][...] == test["steps_planned"][...]).all()
        assert (np.isfinite(test["step_seconds"][:, 0]).sum(axis=1) == test["steps_run"][...]).all()


@needs_cuda_build
@needs_nvml
def test_healthy_gpus_pass_a_whole_acceptance_unless_one_is_missing(tmp_path, gpuaccept):
    (tmp_path / "policy.toml").write_text("[run]\nallow_tiny_model = true\n[fabric]\nleast_mib_count = 1\n")
    row = "[[test]]\nmodel = 'transformer'\nsize = 'tiny'\nwarmup_iterations = 2\nactive_iterations = 10\nnodes = 1\n"
    fabric = "[fabric]\nonly = 'all_reduce'\nmin_bytes = '1M'\nmax_bytes = '1M'\n"
    (tmp_path / "site.toml").write_text(f"{fabric}{row}gpus_per_node = 1\n{row}")
    (tmp_path / "empty").mkdir()
    flags = ("--plan", "site.toml", "--policy", "policy.toml", "--expect-gpus", 2, "--root", "empty")
    done = emulate(tmp_path, 2, "accept", *flags, *OUTPUT, FAKE_GRAPH_WALL_MS=160, LD_LIBRARY_PATH=NVML)
    verdict = json.loads(done.stdout)
    held_back = [check for check in verdict["checks"] if check["status"] not in ("pass", "not_applicable")]
    assert (done.returncode, verdict["verdict"]) == (0, "PASS"), held_back
    assert all(test["joules_per_sample"] > 600 * 0.08 / 4 for test in verdict["tests"])
    assert {checks_in(done)[name]["status"] for name in ("inventory", "slow_group", "plan")} == {"pass"}

    launch(tmp_path, None, "accept", "--plan", "r.h5", "--device", "cpu", "--output", "again.h5")
    assert gpuaccept("policy", "again.h5").stdout == gpuaccept("policy", "r.h5").stdout != gpuaccept("policy").stdout

    with h5py.File(tmp_path / "r.h5", "r+") as file:
        file["inventory"].attrs["expected_gpus"] = 3
    done = gpuaccept("judge", "r.h5")
    assert done.returncode == 3 and "2 GPUs in all, where 3 are expected" in done.stdout
