"""The results as pandas, xarray and spreadsheets take them."""

import csv
import io
import json
import os
import re
import runpy
import shutil
import subprocess
import sys

import h5py
import numpy as np
import pytest
from conftest import PROGRAM, ROOT
from judging import assert_refused, example_file, judged, simulated, summary
from launching import EMULATED, NVML, launch, needs_cuda_build, needs_nvml

pd = pytest.importorskip("pandas")


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """Stopped before the last repeat of its last test."""
    faults = ("--fault", "hot", "--fault", "stop")
    return simulated(
        tmp_path_factory.mktemp("results") / "run.h5", "--hosts", 4, "--steps", 12, "--samples", 8, *faults
    )


@pytest.fixture
def exported(gpuaccept):
    def read(table, *words):
        done = gpuaccept("export", *words, "--table", table)
        assert (done.returncode, done.stderr) == (0, "")
        return pd.read_csv(io.StringIO(done.stdout))

    return read


def test_steps_are_the_files_own_numbers_and_leave_out_what_never_ran(exported, results):
    steps = exported("steps", results)
    assert not steps.duplicated(["test", "repeat", "rank", "step"]).any()
    last = steps[steps.test == "resnet50-32"]
    with h5py.File(results) as file:
        assert np.array_equal(last.step_seconds.astype("f4"), file["training/resnet50-32/step_seconds"][:2].ravel())
    assert (steps.group == steps["rank"] // steps.world_size).all()
    assert (last.host == [f"sim{rank // 8:03}" for rank in last["rank"]]).all()


def test_telemetry_has_numbers_and_leaves_unread_sensors_empty(exported, results):
    telemetry = exported("telemetry", results)
    assert len(telemetry) == 32 * 3 * 8 and list(telemetry.select_dtypes(exclude="number")) == [
        "host",
        "gpu_uuid",
        "test",
        "phase",
        "file",
        "date",
    ]
    assert telemetry.groupby("rank").temperature_c.max().idxmax() == 19
    assert telemetry.pcie_width.isna().all()


def test_bandwidths_and_rates_follow_from_the_times(exported, results):
    sweeps = exported("collectives", results).query("collective == 'all_reduce'")
    assert sweeps.groupby("scope").first_host.nunique().to_dict() == {"host": 4, "job": 1}
    expected = sweeps.bytes / sweeps.seconds / 1e9 * 2 * (sweeps.ranks - 1) / sweeps.ranks
    assert np.allclose(sweeps.busbw_gb_per_second, expected)
    pairs = exported("pairs", results)
    assert len(pairs) > 0 and (pairs.host != pairs.peer_host).all() and pairs.busbw_gb_per_second.between(44, 50).all()
    gemm = exported("probes", results).query("probe == 'gemm_bf16'").merge(exported("ranks", results), on="rank")
    assert gemm.groupby("serial").rate.median().idxmin() == "SIM0000000019"
    assert gemm.rate.median() == pytest.approx(730, rel=0.01) and set(gemm.rate_unit) == {"TFLOP/s"}


def test_checks_and_tests_are_those_of_the_verdict(exported, gpuaccept, results):
    verdict = judged(gpuaccept, results)
    checks = exported("checks", results)
    assert list(zip(checks.id, checks.status, strict=True)) == [(c["id"], c["status"]) for c in verdict["checks"]]
    assert np.allclose(checks.value, np.array([c["value"] for c in verdict["checks"]], float), equal_nan=True)
    rates = [test["throughput_samples_per_second"] for test in verdict["tests"]]
    assert np.allclose(exported("tests", results).samples_per_second, rates)


@pytest.mark.parametrize(
    ("variable", "values", "judged_tests"),
    [("NCCL_ALGO", ("Ring", "Ring"), 1), ("NCCL_ALGO", ("Ring", "Tree"), 2), ("FI_EFA_USE_DEVICE_RDMA", ("0", "1"), 2)],
)
def test_each_run_has_its_own_row_and_only_like_runs_are_repeats(gpuaccept, tmp_path, variable, values, judged_tests):
    flags = ("run", "--device", "cpu", "--model", "transformer", "--size", "tiny", "--active-iterations", 3)
    for name, value in zip(("a.h5", "b.h5"), values, strict=True):
        of_one_job = ("FI_OPX_UUID", "FI_CXI_COLL_MCAST_TOKEN", "FI_CXI_COLL_JOB_ID", "FI_CXI_COLL_JOB_STEP_ID")
        without_effect = {"NCCL_DEBUG_FILE": name + ".log", **dict.fromkeys(of_one_job, "private to " + name)}
        launch(tmp_path, None, *flags, "--output", name, **{variable: value}, **without_effect)
        assert b"private to" not in (tmp_path / name).read_bytes()
    rows = list(csv.DictReader(io.StringIO(gpuaccept("export", "a.h5", "b.h5", "--table", "tests").stdout)))
    assert [(row["file"], row["test"]) for row in rows] == [("a.h5", "transformer-1"), ("b.h5", "transformer-1")]
    assert f"{variable}={values[1]}" in rows[1]["variables"].split() and all(row["date"] for row in rows)
    assert len(judged(gpuaccept, "a.h5", "b.h5")["tests"]) == judged_tests


def test_every_column_is_documented(exported, results):
    text = (ROOT / "docs" / "results-format.md").read_text()
    rows = dict(re.findall(r"^\| `(\w+)` \|(.*)", text.split("## CSV")[1].split("\n## ")[0], re.M))
    offered = re.search(
        r"table to print:((?:\s+\w+,)+\s+\w+)", subprocess.check_output([PROGRAM, "export", "-h"], text=True)
    )
    assert set(rows) == set(re.findall(r"\w+", offered[1]))
    for table, row in rows.items():
        assert list(exported(table, results)) == [*re.findall(r"`(\w+)`", row.split("|")[1]), "file", "date"], table


@pytest.mark.parametrize("table", ["steps", "telemetry", "ranks", "checks"])
def test_no_cell_is_a_formula_with_either_separator(gpuaccept, tmp_path, table):
    names = ["=1+1", "+1", "-1+1", "@SUM(A1)", " =1", "\t=1\r\n=2", 'a,"b";=1', "gpü"]
    with h5py.File(example_file(tmp_path, "run.h5", "--telemetry"), "r+") as file:
        file["ranks/host"][:] = names
        file["telemetry/temperature_c"][:, 0] = 99
    text = gpuaccept("export", "run.h5", "--table", table).stdout
    for separator in ",;":
        cells = {cell.strip() for row in csv.reader(io.StringIO(text), delimiter=separator) for cell in row}
        assert [cell for cell in cells if re.match(r"[=+@]|-(?![\d.e-]+$)", cell)] == []
    if table != "checks":
        hosts = pd.read_csv(io.StringIO(text)).host.unique()
        assert [name.replace("'", "") for name in hosts] == [*names[:5], r"\x09=1\x0d\x0a=2", *names[6:]]


def test_export_says_what_it_needs(gpuaccept, exported, tmp_path):
    example_file(tmp_path)
    (tmp_path / "s.json").write_text(json.dumps(summary()))
    assert exported("collectives", "run.h5").empty
    assert list(exported("tests", "run.h5", "s.json").world_size) == [8, 32]
    assert_refused(gpuaccept("export", "run.h5"), "--table steps|")
    assert_refused(gpuaccept("export", "run.h5", "--table", "step"), "Did you mean 'steps'")
    assert_refused(gpuaccept("export", "s.json", "--table", "steps"), "s.json is not one")
    assert_refused(gpuaccept("export", "run.h5", "s.json", "--table", "steps"), "s.json is not one")
    with open("/dev/full", "w") as full:
        command = [PROGRAM, "export", tmp_path / "run.h5", "--table", "steps"]
        assert subprocess.run(command, stdout=full, stderr=subprocess.DEVNULL).returncode == 2


def test_the_example_plots_the_verdicts_throughputs(gpuaccept, results, tmp_path):
    pytest.importorskip("matplotlib")
    command = [sys.executable, ROOT / "docs" / "plot_scaling.py", results, tmp_path / "scaling.png"]
    printed = subprocess.check_output(command, text=True, env=os.environ | {"MPLBACKEND": "agg"})
    expected = {
        test["world_size"]: test["throughput_samples_per_second"] for test in judged(gpuaccept, results)["tests"]
    }
    assert pd.read_csv(io.StringIO(printed), index_col="gpus").resnet50.to_dict() == pytest.approx(expected, abs=0.06)
    assert (tmp_path / "scaling.png").read_bytes().startswith(b"\x89PNG")


def test_the_example_reads_the_tests_of_every_attempt(results, tmp_path):
    load_repeats = runpy.run_path(str(ROOT / "docs" / "plot_scaling.py"))["load_repeats"]
    with h5py.File(shutil.copy(results, tmp_path / "attempts.h5"), "r+") as file:
        first = next(iter(file["training"]))
        file.move(f"training/{first}", f"attempts/1/training/{first}")
    assert load_repeats(tmp_path / "attempts.h5").equals(load_repeats(results))


def test_the_example_reads_a_test_that_kept_only_summaries(gpuaccept, tmp_path):
    load_repeats = runpy.run_path(str(ROOT / "docs" / "plot_scaling.py"))["load_repeats"]
    simulated(tmp_path / "r.h5", "--hosts", 2, "--soak", "1m", "--keep-steps", 0)
    expected = {test["test"]: test["throughput_samples_per_second"] for test in judged(gpuaccept, "r.h5")["tests"]}
    rates = load_repeats(tmp_path / "r.h5").groupby("test").samples_per_second.mean()
    assert rates.to_dict() == pytest.approx(expected, rel=1e-4)


def test_the_documented_xarray_recipe_gives_the_verdicts_throughput(gpuaccept, tmp_path, monkeypatch, capsys):
    pytest.importorskip("xarray")
    pytest.importorskip("h5netcdf")
    simulated(tmp_path / "run.h5", "--hosts", 4, "--steps", 12)
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(re.search(r"```python\n(.*?)```", (ROOT / "docs" / "results-format.md").read_text(), re.S)[1], names)
    assert names["test"].step_seconds.dims == ("repeat", "rank", "step")
    expected = judged(gpuaccept, "run.h5")["tests"][-1]["throughput_samples_per_second"]
    assert float(capsys.readouterr().out.split()[0]) == pytest.approx(expected, rel=1e-5)


def test_many_files_make_one_table_with_their_names_and_dates(exported, results, tmp_path):
    simulated(tmp_path / "later.h5", "--hosts", 1, "--first-host", 9, "--steps", 12, "--fault", "vbios")
    inventory = exported("inventory", results, "later.h5")
    assert inventory.groupby("date").host.nunique().to_dict() == {"2025-01-01T00:00:00Z": 4, "2025-01-02T00:00:00Z": 1}
    later = inventory[inventory.file == "later.h5"]
    assert later.kind.value_counts().to_dict() == {"gpu": 8, "adapter": 8, "host": 1, "interface": 1}
    assert later[later.firmware == "96.00.74.00.01"].serial.tolist() == ["SIM0000000075"]
    assert set(exported("tests", results, "later.h5").file) == {str(results), "later.h5"}


@needs_cuda_build
@needs_nvml
def test_telemetry_and_steps_share_a_clock_and_every_rank_axis_has_its_host_and_gpu(exported, tmp_path):
    xarray = pytest.importorskip("xarray")
    pytest.importorskip("h5netcdf")
    flags = ("--model", "transformer", "--size", "tiny", "--warmup-iterations", 5, "--active-iterations", 8)
    launch(
        tmp_path, 2, "run", *flags, "--output", "r.h5", program=EMULATED, FAKE_GRAPH_WALL_MS=60, LD_LIBRARY_PATH=NVML
    )
    with h5py.File(tmp_path / "r.h5") as file:
        names = []
        file.visit(names.append)
        groups = [
            name.removesuffix("/rank") for name in names if name.endswith("/rank") and h5py.h5ds.is_scale(file[name].id)
        ]
        uuids = list(file["ranks/gpu_uuid"].asstr())
    assert {"ranks", "telemetry", "telemetry/counters", "training/transformer-2"} <= set(groups)
    data = {name: xarray.load_dataset(tmp_path / "r.h5", group=name, engine="h5netcdf") for name in groups}
    for name, each in data.items():
        assert {"host", "gpu_uuid"} <= set(each.coords) and list(each.gpu_uuid) == uuids, name

    telemetry = data["telemetry"].isel(rank=1)
    assert {"self-test", "warm-up", "solo phase", "repeat 3 of 3"} <= set(telemetry.phase.values)
    second = telemetry.isel(sample=telemetry.phase.values == "repeat 2 of 3")
    assert set(second.test.values) == {"transformer-2"}
    starts = data["training/transformer-2"].step_start_seconds
    assert starts[0].max() < second.start_seconds.min() and second.end_seconds.max() < starts[2].min()
    assert np.array_equal(
        exported("steps", "r.h5").query("rank == 0").start_seconds.round(6), starts.values.ravel().round(6)
    )


@pytest.mark.skipif(not shutil.which("h5repack"), reason="needs h5repack")
def test_a_file_survives_h5repack(gpuaccept, tmp_path):
    simulated(tmp_path / "r.h5", "--hosts", 2, "--fault", "xid", "--soak", "10m", "--keep-steps", 0)
    subprocess.run(["h5repack", "-f", "GZIP=4", "r.h5", "small.h5"], cwd=tmp_path, check=True)
    before, after = (
        judged(gpuaccept, name) | {"inputs": [], "nodes": [], "retests": [], "retest_commands": []}
        for name in ("r.h5", "small.h5")
    )
    assert before == after
    xarray = pytest.importorskip("xarray")
    pytest.importorskip("h5netcdf")
    test = xarray.load_dataset(tmp_path / "small.h5", group="training/resnet50-16-soak", engine="h5netcdf")
    assert test.window_mean_seconds.dims == ("window", "rank") and "host" in test.coords


@pytest.mark.parametrize("name", ["training/resnet50-8/step_seconds", "ranks/host"])
def test_a_file_that_h5py_compressed_with_lzf_is_refused_with_that_cause(gpuaccept, tmp_path, monkeypatch, name):
    monkeypatch.setenv("HDF5_PLUGIN_PATH", str(tmp_path / "no-plugins"))
    path = example_file(tmp_path)
    with h5py.File(path, "r+") as file:
        file.create_dataset(name, data=file.pop(name)[:], compression="lzf")
    for command in ("judge", "report", "baseline"):
        assert_refused(gpuaccept(command, path), "is compressed with 'lzf'")


def test_the_documented_recipe_puts_steps_beside_the_sensors(tmp_path, monkeypatch):
    pytest.importorskip("xarray")
    pytest.importorskip("h5netcdf")
    simulated(tmp_path / "run.h5", "--hosts", 4, "--fault", "hot")
    with h5py.File(tmp_path / "run.h5", "r+") as file:
        tests = list(file["training"])
        file.move(f"training/{tests[0]}", f"attempts/1/training/{tests[0]}")
        file["attempts/1/telemetry"] = file["telemetry"]
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(re.search(r"```python\n(.*?)```", (ROOT / "docs" / "analysing.md").read_text(), re.S)[1], names)
    assert [name for _, name in names["tests"]] == tests
    assert names["during"].max("sample").groupby("host").max().idxmax() == "sim002"
    assert names["clocks"].dims == ("step",) and 1900 < names["clocks"].mean() <= 1980
