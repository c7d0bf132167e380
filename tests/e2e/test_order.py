"""--order, and what else holds a run to more than itself: site baselines of collectives, and files judged together."""

import csv
import json

import h5py
from judging import assert_refused, check_of, judged, simulated
from launching import emulate, needs_cuda_build

ORDER = """hosts = "sim[000-007]"
gpu = "H100"
gpus_per_host = 8
adapters_per_host = 8
adapter_gbps = 400
power_limit_w = 700
driver = "570"

[least_bus_gb_per_second]
all_reduce = 350
"""


def failures(verdict, name):
    return [check for check in verdict["checks"] if check["id"] == name and check["status"] == "fail"]


def test_an_order_is_stored_with_the_run_and_an_absent_host_is_named(gpuaccept, tmp_path):
    (tmp_path / "order.toml").write_text(ORDER)
    (tmp_path / "larger.toml").write_text(ORDER.replace("007", "009"))
    simulated(tmp_path / "run.h5", "--order", tmp_path / "larger.toml")
    stored = judged(gpuaccept, "run.h5")
    assert stored["exit_code"] == 3
    assert [check["hosts"] for check in failures(stored, "order")] == [["sim008", "sim009"]]
    assert gpuaccept("policy", "run.h5", "--show", "order").stdout == ORDER.replace("007", "009")
    assert judged(gpuaccept, "run.h5", "--order", "order.toml")["verdict"] == "PASS"
    assert gpuaccept("report", "run.h5", "--output", "page.html").returncode == 3
    assert "hosts absent: sim[008-009]" in (tmp_path / "page.html").read_text()


def test_a_host_that_arrives_late_completes_the_order(gpuaccept, tmp_path):
    (tmp_path / "order.toml").write_text(ORDER.replace("007", "009"))
    simulated(tmp_path / "run.h5")
    simulated(tmp_path / "late.h5", "--hosts", 2, "--first-host", 8)
    assert failures(judged(gpuaccept, "run.h5", "late.h5", "--order", "order.toml"), "order") == []


def test_a_dry_run_lists_each_criterion_with_its_number(gpuaccept, tmp_path):
    (tmp_path / "order.toml").write_text(ORDER)
    (tmp_path / "policy.toml").write_text("[straggler]\nfail_from = 0.08\n")
    words = ("accept", "--dry-run", "--order", "order.toml", "--policy", "policy.toml")
    rows = json.loads(gpuaccept(*words, "--json", "-").stdout)["criteria"]
    text = gpuaccept(*words).stdout
    for phrase in ("sim[000-007]", "under 700 W", "under 350 GB/s", "680 TFLOP/s", "46 GB/s", "from 8%"):
        assert phrase in text
        assert phrase in json.dumps(rows)


def test_a_bad_order_is_refused_before_anything_runs(gpuaccept, tmp_path):
    (tmp_path / "order.toml").write_text("gpu = 'H200'\nadapter_gbps = '400G'\n")
    done = gpuaccept("accept", "--device", "cpu", "--order", "order.toml", "--output", "run.h5")
    assert_refused(done, "order.toml, line 2", "without a unit")
    assert not (tmp_path / "run.h5").exists()


@needs_cuda_build
def test_an_unknown_gpu_is_refused_before_the_run(tmp_path):
    (tmp_path / "order.toml").write_text("gpu = 'HGX A100'\n")
    done = emulate(tmp_path, 2, "accept", "--order", "order.toml", "--output", "run.h5")
    assert done.returncode == 2 and "order.toml names the GPU 'HGX A100'" in done.stderr, done.stderr
    assert not (tmp_path / "run.h5").exists()


def test_an_unknown_gpu_is_refused_in_a_flag_but_not_in_stored_results(gpuaccept, tmp_path):
    (tmp_path / "order.toml").write_text("gpu = '8x H100'\n")
    (tmp_path / "site.toml").write_text("[[probes]]\ngpu = '8x H100'\ngemm_bf16_tflops = 900\n")
    simulated(tmp_path / "run.h5", "--order", tmp_path / "order.toml", "--baseline", tmp_path / "site.toml")
    assert check_of(judged(gpuaccept, "run.h5"), "order")["status"] != "pass"
    for flag in (("--order", "order.toml"), ("--baseline", "site.toml")):
        assert_refused(gpuaccept("judge", "run.h5", *flag), flag[1], "Did you mean 'NVIDIA H100 80GB HBM3'?")
    dry_run = ("accept", "--dry-run", "--order", "order.toml")
    assert_refused(gpuaccept(*dry_run, "--gpu", "H100"), "'8x H100'")
    unsure = gpuaccept(*dry_run)
    assert unsure.returncode == 0 and "Did you mean 'H100 80GB HBM3'?" in unsure.stderr


def slow_down(path, group, factor, chosen=lambda name: True):
    with h5py.File(path, "r+") as file:
        for name, each in file[group].items():
            if chosen(name):
                each["seconds"][...] *= factor


def test_a_site_baseline_holds_collectives(gpuaccept, tmp_path):
    simulated(tmp_path / "good.h5")
    assert gpuaccept("baseline", "good.h5", "--output", "site.toml").returncode == 0
    slow_down(simulated(tmp_path / "run.h5"), "collectives/fabric/sweeps", 1.15, lambda name: name == "job-all_gather")
    assert judged(gpuaccept, "good.h5", "--baseline", "site.toml")["verdict"] == "PASS"
    assert judged(gpuaccept, "run.h5")["verdict"] == "PASS"
    check = check_of(judged(gpuaccept, "run.h5", "--baseline", "site.toml"), "collectives")
    assert (check["status"], check["hosts"]) == ("fail", [])
    assert "site baseline" in check["detail"]


def test_files_that_are_judged_together_are_each_others_peers(gpuaccept, tmp_path):
    files = [simulated(tmp_path / f"{host}.h5", "--hosts", 1, "--first-host", host) for host in range(4)]
    slow_down(files[2], "probes/timings", 1.06, lambda name: name.endswith("memory"))
    assert judged(gpuaccept, files[2])["verdict"] == "PASS"
    together = judged(gpuaccept, *files)
    assert together["verdict"] == "INCOMPLETE"  # no link between them was tested
    assert [each["hosts"] for each in together["checks"] if each["status"] == "warn"] == [["sim002"]]
    assert {host for culprit in together["culprits"] for host in culprit["hosts"]} == {"sim002"}


def test_the_table_of_parts_has_each_gpus_result(gpuaccept, tmp_path):
    path = simulated(tmp_path / "r.h5", "--hosts", 2)
    with h5py.File(path, "r+") as file:
        file["telemetry/temperature_c"][9, 1] = 91
    rows = csv.DictReader(gpuaccept("export", path, "--table", "parts").stdout.splitlines())
    heat = {int(row["rank"]): row for row in rows if row["check"] == "temperature"}
    assert [heat[rank]["status"] for rank in range(16)] == ["pass"] * 9 + ["fail"] + ["pass"] * 6
    assert (heat[9]["hosts"], heat[9]["kind"], float(heat[9]["value"])) == ("sim001", "gpu", 91)


def test_files_whose_stored_topologies_differ_are_judged_by_the_fullest(gpuaccept, tmp_path):
    for name, hosts, first in (("first", "sim[000-001]", 0), ("later", "sim[000-001],sim[002-003]", 2)):
        (tmp_path / "topology.conf").write_text(f"SwitchName=leaf Nodes={hosts}\n")
        simulated(
            tmp_path / f"{name}.h5", "--hosts", 2, "--first-host", first, "--topology", tmp_path / "topology.conf"
        )
    done = gpuaccept("judge", "first.h5", "later.h5")
    assert "4 of 4 nodes accepted" in done.stdout and "not in the topology" not in done.stdout


def test_a_dry_run_warns_of_terms_and_of_memory_that_its_plan_cannot_meet(gpuaccept, tmp_path):
    rate = "[[training]]\nmodel = 'llama'\nresults = [{ world_size = 16, samples_per_second = 20 }]\n"
    (tmp_path / "order.toml").write_text("gpu = 'H100'\nsoak_hours = 72\n" + rate)
    words = ("accept", "--dry-run", "--plan", "production", "--order", "order.toml", "--nodes", 2)
    small = gpuaccept(*words, "--gpus-per-node", 4)
    assert small.returncode == 0 and "under 20 samples/s" in small.stdout
    assert all(each in small.stderr for each in ("add --soak 72h", "llama on 16 GPUs", "llama-4 will be refused"))
    assert gpuaccept(*words, "--soak", "72h").stderr == ""


def test_a_dry_run_promises_no_least_efficiency_for_experts(gpuaccept):
    words = ("accept", "--dry-run", "--plan", "production", "--gpu", "H100", "--nodes", 8, "--json", "-")
    rows = [json.dumps(row) for row in json.loads(gpuaccept(*words).stdout)["criteria"]]
    of_scaling = " ".join(row for row in rows if "scaling_efficiency" in row)
    assert "llama-64" in of_scaling and "qwen3-30b" not in of_scaling
