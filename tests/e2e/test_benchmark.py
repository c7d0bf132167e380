"""`benchmark --plan`, on the doubles: from a plan to its table, its plots, and the commands that read its file."""

import csv
import io
import json
import os
import re
import shutil
import subprocess
import sys

import h5py
import pytest
from conftest import ROOT, WITHOUT_CUDA
from judging import assert_refused, judged, simulated
from launching import emulate, launch, messages_in, needs_cuda_build

BRIEF_ROW = 'model = "lstm"\nsize = "tiny"\nwarmup_iterations = 2\nactive_iterations = 2\nrepeats = 2\n'
PLAN = f"""
[[test]]
name = "lstm"
{BRIEF_ROW}
batch_size = [2, 16384, 4]
precision = ["bf16", "fp16"]
env = {{ NCCL_ALGO = ["Ring", "Tree"] }}

[[collective]]
name = "sums"
collective = ["all_reduce", "reduce_scatter"]
type = ["fp32", "bf16", "fp16"]
min_bytes = "1K"
max_bytes = "4K"
iterations = 2
repeats = 2

[[collective]]
name = "rails"
group = "along-rails"
"""
SMALL_GPUS = {"FAKE_GPU_MIB": 400, "FAKE_NVLINK_MB_PER_SECOND": 1000}


def table_of(folder, name, *files):
    command = [WITHOUT_CUDA, "export", *(files or ["s.h5"]), "--table", name]
    return list(csv.DictReader(io.StringIO(subprocess.check_output(command, cwd=folder, text=True))))


def benchmark(folder, plan, *words, ranks=2, **variables):
    (folder / "plan.toml").write_text(plan)
    return emulate(folder, ranks, "benchmark", "--plan", "plan.toml", "--output", "s.h5", *words, **variables)


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    folder = tmp_path_factory.mktemp("swept")
    done = benchmark(folder, PLAN, "--json", "s.json", FAKE_NCCL_TRACE=1, **SMALL_GPUS)
    assert done.returncode == 0, done.stderr
    return folder, done


@needs_cuda_build
def test_each_point_runs_with_its_own_settings_and_the_sweep_gets_past_those_that_do_not_fit(swept):
    folder, done = swept
    tests = table_of(folder, "tests")
    assert [(row["batch_size_per_gpu"], row["precision"]) for row in tests[::2]] == [
        (batch, precision) for batch in "24" for precision in ("bf16", "fp16")
    ]
    assert all(f"NCCL_ALGO={row['test'][-4:]}" in row["variables"].split() for row in tests)
    # What the double of NCCL saw as each point's communicators started.
    for name, log in re.findall(r"point \d+ of 19: lstm,(\S+)\n(.*?)(?=\] point )", done.stderr, re.S):
        assert set(re.findall(r"ranks uses (\w+)", log)) == {name[-4:]}
    points = table_of(folder, "points")
    assert [row["state"] for row in points] == [*["measured"] * 4, *["too_large"] * 4, *["measured"] * 10, "unfit"]
    assert int(points[4]["memory_bytes"]) > 400 << 20 and "would fit" in points[4]["detail"]
    assert done.stdout.count("does not fit the memory") == 4 and "Verdict" not in done.stdout
    with h5py.File(folder / "s.h5") as file:
        assert "verdict" not in file


@needs_cuda_build
def test_the_table_marks_the_fastest_of_like_points_and_agrees_with_the_steps(swept):
    folder, done = swept
    points = {row["test"]: row for row in table_of(folder, "points") if row["rate"]}
    steps = [row for row in table_of(folder, "steps") if row["rank"] == "0"]
    for name, point in points.items():
        own = [row for row in steps if row["test"] == name]
        if own:
            samples = len(own) * 2 * int(own[0]["batch_size_per_gpu"])
            rate = samples / sum(float(row["step_seconds"]) for row in own)
            assert float(point["rate"]) == pytest.approx(rate, rel=0.02) and point["noise"]
    fastest = max((row for row in points.values() if row["sweep"] == "lstm"), key=lambda row: float(row["rate"]))
    best = [row for row in points.values() if row["mark"] == "best"]
    assert [row["sweep"] for row in best] == ["lstm", "sums", "sums"] and best[0] == fastest
    assert len(re.findall(r" best$", done.stdout, re.M)) == 3
    assert json.loads((folder / "s.json").read_text())["points"][0]["settings"] == {
        "batch_size": "2",
        "precision": "bf16",
        "NCCL_ALGO": "Ring",
    }


@needs_cuda_build
def test_collectives_of_each_type_move_the_same_bytes_and_come_out_right(swept):
    rows = table_of(swept[0], "collectives")
    assert len(rows) == 2 * 3 * 3 * 2 and {row["wrong_values"] for row in rows} == {"0"}
    for row in rows:
        moved = int(row["bytes"]) * (1 if row["collective"] == "all_reduce" else 0.5)
        assert float(row["seconds"]) == pytest.approx(2e-6 + moved / 1e9, rel=0.01), row


@needs_cuda_build
def test_a_16_bit_sum_that_comes_out_wrong_fails_its_point(tmp_path):
    plan = '[[collective]]\ntype = ["bf16", "fp16"]\nmin_bytes = 64\nmax_bytes = 64\ngroup = 2\nrepeats = 1\n'
    done = benchmark(tmp_path, plan, ranks=4, FAKE_GPUS=4, FAKE_FAULT="nccl_bad_receiver", FAKE_FAULT_GPU=3)
    assert (done.returncode, done.stdout.count("failed: it gave wrong values")) == (1, 2), done.stderr
    wrong = [(row["first_rank"], row["wrong_values"]) for row in table_of(tmp_path, "collectives")]
    assert wrong == [("0", "0"), ("2", "1")] * 2
    copies = [shutil.copy(tmp_path / "s.h5", tmp_path / name) for name in ("t.h5", "u.h5")]
    side_by_side = launch(tmp_path, None, "compare", "s.h5", *copies)
    assert side_by_side.returncode == 0 and "GB/s" not in side_by_side.stdout


@needs_cuda_build
def test_the_examples_go_from_the_file_to_a_plot_of_every_point(swept, tmp_path):
    pd = pytest.importorskip("pandas")
    pytest.importorskip("matplotlib")
    (tmp_path / "gpuaccept").symlink_to(WITHOUT_CUDA)
    environment = os.environ | {"MPLBACKEND": "agg", "PATH": f"{tmp_path}:{os.environ['PATH']}"}
    rates = sorted(float(row["samples_per_second"]) for row in table_of(swept[0], "tests"))
    for script, words, shape in (("plot_sweep.py", ["batch_size"], (2, 4)), ("plot_scaling.py", [], (1, 8))):
        command = [sys.executable, ROOT / "docs" / script, swept[0] / "s.h5", *words, tmp_path / f"{script}.png"]
        plotted = pd.read_csv(io.StringIO(subprocess.check_output(command, text=True, env=environment)), index_col=0)
        assert plotted.shape == shape and sorted(plotted.values.ravel()) == pytest.approx(rates, abs=0.06)
        assert (tmp_path / f"{script}.png").read_bytes().startswith(b"\x89PNG")


@needs_cuda_build
def test_every_command_reads_the_file_and_none_takes_it_for_an_acceptance(swept, gpuaccept, tmp_path):
    shutil.copy(swept[0] / "s.h5", tmp_path)
    alone = judged(gpuaccept, "s.h5")
    assert (alone["verdict"], alone["exit_code"], alone["nodes"]) == ("INCOMPLETE", 4, [])
    simulated(tmp_path / "bad.h5", "--hosts", 2, "--steps", 12, "--fault", "hot")
    assert judged(gpuaccept, "bad.h5", "s.h5")["checks"] == judged(gpuaccept, "bad.h5")["checks"]

    page = (swept[0] / "s.html").read_text()
    assert gpuaccept("report", "s.h5", "--output", "-").stdout == page and "Signature" not in page
    assert re.findall(r'role="img" aria-label="(.*?)"', page) == [
        "lstm: samples/s by batch_size",
        "sums: GB/s by size in MiB",
    ]
    assert "lstm: samples/s by batch_size" in gpuaccept("report", "bad.h5", "s.h5", "--output", "-").stdout

    assert gpuaccept("recover", "s.h5", "--output", "copy.h5").returncode == 0
    # The measured points, and the solo step of those eight that train, on two GPUs.
    comparison = json.loads(gpuaccept("compare", "s.h5", "copy.h5", "--json", "-").stdout)
    assert (comparison["measurements"], comparison["movements"], comparison["new_verdict"]) == (14 + 8 * 2, [], None)
    assert gpuaccept("compare", "s.h5", "copy.h5", "bad.h5").stdout.count("2 ranks, NCCL_ALGO=Tree") == 4
    assert gpuaccept("watch", "s.h5", "--once").stdout == "Finished.\n"
    assert gpuaccept("trend", "s.h5", "bad.h5").returncode != 2
    assert_refused(gpuaccept("baseline", "s.h5"), "s.h5 is a benchmark")


@needs_cuda_build
def test_a_bare_launcher_refuses_a_variable_that_nccl_would_ignore(tmp_path):
    plan = f"[[test]]\n{BRIEF_ROW}env = {{ NCCL_MAX_CTAS = [4, 8] }}\n"
    done = benchmark(tmp_path, plan, NCCL_MAX_CTAS=4)
    (message,) = messages_in(done)
    assert done.returncode == 2 and "NCCL_MAX_CTAS=8 would be ignored" in message and "gpuaccept launch" in message
    assert not list(tmp_path.glob("s.*"))


@needs_cuda_build
def test_launch_gives_each_env_a_job_step_and_goes_on_after_a_point_that_ends_its_job(tmp_path):
    # NCCL cannot gather llama's shards with a tree.
    row = BRIEF_ROW.replace('"lstm"', '["llama", "lstm"]').replace("repeats = 2", "repeats = 1")
    env = 'env = [{ NCCL_MAX_CTAS = 4, NCCL_ALGO = "Tree" }, { NCCL_MAX_CTAS = 8 }]'
    (tmp_path / "plan.toml").write_text(f'[[test]]\nname = "s"\n{row}{env}\n')
    words = ("launch", "benchmark", "--plan", "plan.toml", "--output", "s.h5")
    done = emulate(tmp_path, None, *words, GPUACCEPT_RANKS_PER_NODE=2, FAKE_NCCL_TRACE_CALLS=1)
    assert (done.returncode, done.stdout.count("4 points with 2 x")) == (1, 1), done.stderr
    points = table_of(tmp_path, "points")
    assert [row["state"] for row in points] == ["failed", "measured", "measured", "measured"]
    assert "invalid usage" in points[0]["detail"]
    # What the double of NCCL was limited to in each job step.
    steps = re.split(r"job step \d has ", done.stderr)[1:]
    assert [set(re.findall(r"at most (\d+) blocks", step)) for step in steps] == [{"4"}, {"4"}, {"8"}]
    limits = {row["test"]: re.search(r"NCCL_MAX_CTAS=\d", row["variables"])[0] for row in table_of(tmp_path, "tests")}
    assert len(limits) == 3 and all(limit in test for test, limit in limits.items())
    assert sorted(path.name for path in tmp_path.iterdir()) == ["plan.toml", "s.h5", "s.html"]


@needs_cuda_build
def test_points_compete_only_under_the_settings_that_their_names_give(tmp_path):
    row = BRIEF_ROW.replace("repeats = 2", "repeats = 1")
    plan = f'[[test]]\n{row}env = {{ NCCL_MIN_CTAS = ["", 1] }}\n'
    plan += f'[[test]]\nname = "both"\n{row}nccl_sms = 4\nenv = {{ NCCL_MIN_CTAS = 1 }}\n'
    plan += '[[collective]]\nmin_bytes = "1M"\nmax_bytes = "1G"\niterations = 1\nrepeats = 1\nmemory_fraction = 0.01\n'
    first = benchmark(tmp_path, plan, "--job-step", 0, **SMALL_GPUS)
    assert first.returncode == 0, first.stderr
    # The variable lifts the usual limit on NCCL's SMs, so its rival has none either.
    assert [test["nccl_sms"] for test in table_of(tmp_path, "tests")] == ["0"]

    words = ("benchmark", "--output", "s.h5", "--resume")
    other = emulate(tmp_path, 2, *words, NCCL_MIN_CTAS=1, NCCL_PROTO="LL", **SMALL_GPUS)
    assert other.returncode == 2 and "NCCL_PROTO was unset and is now 'LL'" in other.stderr
    done = emulate(tmp_path, 2, *words, NCCL_MIN_CTAS=1, **SMALL_GPUS)
    assert [point["state"] for point in table_of(tmp_path, "points")] == ["measured", "measured", "unfit", "measured"]
    assert re.search(r"at [12].0 MiB, since 1.0 GiB does not fit the memory", " ".join(done.stdout.split()))


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ("batch_size = []", "plan.toml, line 2: batch_size is an empty list"),
        ("batchsize = [1, 2]", "unknown key 'batchsize'"),
        ("batch_size = [1, 0]", "--batch-size takes a whole number"),
        (f"batch_size = {list(range(1, 102))}\nseed = {list(range(100))}", "at most 10,000 points"),
    ],
    ids=["empty", "unknown", "last-value", "many"],
)
def test_a_bad_plan_is_refused_before_anything_runs(tmp_path, keys, cause):
    (tmp_path / "plan.toml").write_text(f"[[test]]\n{keys}\n")
    done = launch(tmp_path, None, "benchmark", "--device", "cpu", "--plan", "plan.toml", "--output", "s.h5")
    assert_refused(done, cause)
    assert "point 1" not in done.stderr and not list(tmp_path.glob("s.*"))


def test_the_cpu_shows_no_figure_under_a_precision_that_it_lacks(tmp_path):
    (tmp_path / "plan.toml").write_text(f'[[test]]\n{BRIEF_ROW}precision = ["fp32", "bf16"]\nbatch_size = [2, 4]\n')
    flags = ("--device", "cpu", "--plan", "plan.toml", "--batch-size", 3, "--output", "s.h5", "--json", "-")
    points = json.loads(launch(tmp_path, None, "benchmark", *flags).stdout)["points"]
    assert [(point["settings"], point["state"]) for point in points] == [
        ({"precision": "fp32"}, "measured"),
        ({"precision": "bf16"}, "unfit"),
    ]


def test_the_manuals_plans_list_their_points_with_memory_and_time(tmp_path):
    plans = re.findall(r"```toml\n(.*?)```", (ROOT / "docs" / "benchmarking.md").read_text(), re.S)
    dry_runs = []
    for plan in plans:
        (tmp_path / "plan.toml").write_text(plan)
        flags = ("--plan", "plan.toml", "--dry-run", "--nodes", 4, "--json", "-")
        done = launch(tmp_path, None, "benchmark", *flags, program=WITHOUT_CUDA)
        assert done.returncode == 0, done.stderr
        dry_runs.append(json.loads(done.stdout))
        assert all(point["fits"] and point["seconds"] > 0 for point in dry_runs[-1]["points"])
    batches = [point for point in dry_runs[0]["points"] if "bf16" in point["test"]]
    for key in ("memory_bytes", "seconds"):
        assert [point[key] for point in batches] == sorted({point[key] for point in batches})
    assert dry_runs[0]["duration_seconds"] > sum(point["seconds"] for point in dry_runs[0]["points"])
    (tmp_path / "plan.toml").write_text(plans[0])
    profiled = launch(tmp_path, None, "benchmark", *flags, "--profile", program=WITHOUT_CUDA)
    assert json.loads(profiled.stdout)["duration_seconds"] > dry_runs[0]["duration_seconds"]
