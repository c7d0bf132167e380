"""`diagnose`, and `judge` on the same logs and tables."""

import gzip
import json
import re

import pytest
from conftest import FIXTURES, ROOT
from judging import assert_refused, check_of, judged, simulated
from launching import launch

CASES = FIXTURES / "cases"
EXPECTED = json.loads((CASES / "expected.json").read_text())
FIELD_CASES = [
    case | {"file": f"{folder}/{case['file']}"}
    for folder in ("field", "field-2")
    for case in json.loads((CASES / folder / "expected.json").read_text())
]
EXIT_CODES = {"PASS": 0, "WARN": 0, "FAIL": 3, "INCOMPLETE": 4}
XID = "NVRM: Xid (PCI:0000:03:00): 79, gone\n"
NOT_BY_FINDINGS = {
    "nccl/socket-fallback-2.21.log": "WARN",
    "nccl/gdr-disabled-2.21.log": "WARN",
    "nccl-tests/truncated.txt": "INCOMPLETE",
    "nccl-tests/wrong-values.txt": "FAIL",
    "telemetry/smi-units.csv": "FAIL",
}


def diagnosed(gpuaccept, *words, stdin=""):
    done = gpuaccept("diagnose", *words, "--json", "-", stdin=stdin)
    verdict = json.loads(done.stdout)
    assert (done.returncode, verdict["scope"]) == (EXIT_CODES[verdict["verdict"]], "partial")
    return verdict


@pytest.mark.parametrize("case", EXPECTED, ids=lambda case: case["file"])
def test_each_case_gives_its_findings_hosts_values_and_verdict(gpuaccept, case):
    verdict = diagnosed(gpuaccept, CASES / case["file"])
    assert [finding["id"] for finding in verdict["findings"]] == case["findings"]
    assert sorted({host for finding in verdict["findings"] for host in finding["hosts"]}) == case["hosts"]
    assert (verdict["inputs"][0]["kind"], verdict["inputs"][0]["values"]) == (case["kind"], case["values"])
    assert verdict["verdict"] == NOT_BY_FINDINGS.get(case["file"], "FAIL" if case["findings"] else "PASS")
    lines = (CASES / case["file"]).read_text().splitlines()
    for finding in verdict["findings"]:
        assert finding["line"] == lines[finding["line_number"] - 1].strip()
        assert not re.search("NCCL_TIMEOUT_MS|MASTER_ADDR|29500", finding["advice"])
    assert judged(gpuaccept, CASES / case["file"])["checks"] == verdict["checks"]


@pytest.mark.parametrize("case", FIELD_CASES, ids=lambda case: case["file"])
def test_each_field_case_gives_its_verdict_and_hosts(gpuaccept, case):
    path = CASES / case["file"]
    verdicts = {
        "diagnose": diagnosed(gpuaccept, path, *case["flags"]),
        "judge": judged(gpuaccept, path, *case["flags"]),
    }
    assert verdicts["judge"]["checks"] == verdicts["diagnose"]["checks"]
    verdict = verdicts[case["command"]]
    assert verdict["verdict"] in case["verdicts"]
    named = {host for key in ("checks", "findings", "culprits") for entry in verdict[key] for host in entry["hosts"]}
    assert case["hosts"] in (None, sorted(named))


def drained(gpuaccept, text, *flags):
    """The verdict, and the host list that it offers to exclude."""
    done = gpuaccept("diagnose", "-", *flags, stdin=text)
    return re.search(r"Verdict: (\w+)", done.stdout)[1], "".join(re.findall(r"--exclude='?([^'\n]*)", done.stdout))


def test_a_fault_that_most_hosts_of_a_job_show_drains_none(gpuaccept):
    def job(failing):
        hello = "n{0}:1:1 [0] NCCL INFO Bootstrap : Using eth0:192.0.2.{0}<0>\n"
        fault = "n{0}:1:1 [0] a.cc:1 NCCL WARN Call to ibv_reg_mr failed\n"
        return "".join(map(hello.format, range(8))) + "".join(map(fault.format, range(failing)))

    assert drained(gpuaccept, job(2)) == ("FAIL", "n[0-1]")
    assert drained(gpuaccept, job(7)) == ("FAIL", "")
    xids = "".join(f"n{n}: NVRM: Xid (PCI:0000:03:00): 79, gone\n" for n in range(3))
    assert drained(gpuaccept, xids) == ("FAIL", "n[0-2]")


@pytest.mark.parametrize(
    ("columns", "row", "verdict"),
    [
        ("remapped_rows.pending", "NVIDIA H200, Yes", "WARN"),
        ("remapped_rows.uncorrectable", "NVIDIA H200, 1", "WARN"),
        ("remapped_rows.correctable", "NVIDIA H200, 1", "PASS"),
        ("gpu_recovery_action", "NVIDIA H200, Reset", "FAIL"),
        ("temperature.gpu, temperature.memory", "NVIDIA H200, 60, 99", "FAIL"),
        ("temperature.gpu, hbm.lane_failure", "NVIDIA H200, 60, Yes", "INCOMPLETE"),
        ("pcie.link.width.current", "NVIDIA H200, 8", "FAIL"),
        ("pcie.link.width.current, pcie.link.width.max", "NVIDIA GB200, 1, 16", "PASS"),
        ("pcie.link.width.current, pcie.link.width.max", "NVIDIA L40S, 8, 16", "PASS"),
        ("pcie.link.width.current, pcie.link.width.max", "NVIDIA L40S, 1, 16", "WARN"),
        ("pcie.link.width.current, pcie.link.width.max, utilization.gpu", "NVIDIA L40S, 8, 16, 99", "FAIL"),
    ],
)
def test_health_fields_are_judged_as_in_the_inventory(gpuaccept, columns, row, verdict):
    assert drained(gpuaccept, f"n1: index, name, {columns}\nn1: 0, {row}\n") == (verdict, "n1" * (verdict == "FAIL"))


def test_a_port_is_held_to_the_same_port_of_the_other_hosts(gpuaccept):
    healthy = (CASES / "documents" / "ibstat.txt").read_text()
    down = healthy.replace("Active", "Down", 1).replace("LinkUp", "Polling", 1)

    def fleet(*texts):
        lines = (f"n{n}: {line}\n" for n, text in enumerate(texts) for line in text.splitlines())
        return drained(gpuaccept, "".join(lines))

    assert fleet(healthy, healthy, healthy) == fleet(down, down, down) == ("PASS", "")
    assert fleet(healthy, healthy, down) == ("FAIL", "n2")
    assert fleet(healthy, healthy, healthy.replace("400", "200", 1)) == fleet(down) == ("WARN", "")
    assert fleet(healthy.replace("Active", "Initializing", 1)) == ("FAIL", "n0")
    assert fleet(*[healthy.replace("Active", "Initializing")] * 3) == ("FAIL", "")


def test_a_verdict_that_is_read_again_names_the_same_hosts(gpuaccept, tmp_path):
    results = simulated(tmp_path / "run.h5", "--hosts", 4, "--gpus-per-host", 2, "--samples", 16)
    assert drained(gpuaccept, "[    0.1 s] probes\n" + gpuaccept("judge", results).stdout) == ("PASS", "")
    failed = gpuaccept("diagnose", CASES / "field" / "1-one-slow-host-in-pairs.txt").stdout
    assert drained(gpuaccept, failed) == ("FAIL", "kestrel-03")


def test_the_output_of_a_real_job_gives_its_failure(gpuaccept, tmp_path):
    brief = ("--model", "lstm", "--size", "tiny", "--warmup-iterations", 2, "--active-iterations", 3)
    job = launch(tmp_path, 2, "run", *brief, "--inject", "corrupt:rank=1")
    verdict = diagnosed(gpuaccept, "-", stdin=job.stderr + job.stdout)
    assert (verdict["inputs"][0]["kind"], check_of(verdict, "integrity")["status"]) == ("gpuaccept", "fail")
    assert len(check_of(verdict, "integrity")["hosts"]) == 1
    assert diagnosed(gpuaccept, "-", stdin=job.stderr)["verdict"] != "PASS"


def test_the_advice_of_a_verdict_is_no_fault(gpuaccept):
    catalogue = (ROOT / "reporting" / "diagnosis" / "catalogue.cpp").read_text()
    sentences = re.sub(r'"\s+"', "", catalogue)
    assert diagnosed(gpuaccept, "-", stdin="[    1.000000] usb 1-1: new device\n" + sentences)["findings"] == []


def test_a_pipe_is_read_together_with_files(gpuaccept, tmp_path):
    lines = (CASES / "nccl" / "connect-timeout-2.11.log").read_text().splitlines(keepends=True)
    (tmp_path / "peer.log").write_text("".join(line for line in lines if line.startswith("gpu-a02")))
    done = gpuaccept("diagnose", "-", "peer.log", stdin="".join(line for line in lines if line.startswith("gpu-a01")))
    assert done.returncode == 3
    for phrase in ("Hosts: gpu-a02", "Reported by: gpu-a01", "standard input:7:", "NCCL_SOCKET_IFNAME"):
        assert phrase in done.stdout


@pytest.mark.parametrize(
    ("column", "rows", "check", "status"),
    [
        ("name, temperature.gpu", ["0, NVIDIA H200, 84"], "temperature", "pass"),
        ("name, temperature.gpu", ["0, NVIDIA H200, 85"], "temperature", "fail"),
        ("name, temperature.gpu", ["0, NVIDIA A100-SXM4-80GB, 79", "1, NVIDIA H200, 84"], "temperature", "pass"),
        ("name, temperature.gpu", ["0, NVIDIA A100-SXM4-80GB, 80", "1, NVIDIA H200, 84"], "temperature", "fail"),
        ("clocks_event_reasons.active", ["0, 0x0000000000000040"], "temperature", "fail"),
        ("utilization.gpu [%]", ["0, 91 %", "1, 91 %"] * 3, "utilization", "pass"),
        ("utilization.gpu [%]", ["0, 91 %", "1, 90 %"] * 3, "utilization", "warn"),
        ("utilization.gpu [%]", ["0, 90 %", "1, 90 %"] * 3, "utilization", "fail"),
        ("memory.used [MiB]", [f"0, {10000 + 10 * row}" for row in range(-2, 7)], "memory_growth", "pass"),
        ("memory.used [MiB]", [f"0, {10000 + 20 * row}" for row in range(-2, 7)], "memory_growth", "warn"),
        ("memory.used [MiB]", [f"0, {10000 + 90 * row}" for row in range(-2, 7)], "memory_growth", "fail"),
        ("ecc.errors.uncorrected.volatile.total", ["0, 0"], "hardware_errors", "pass"),
        ("ecc.errors.uncorrected.volatile.total", ["0, 1"], "hardware_errors", "fail"),
    ],
)
def test_tables_are_held_to_the_limits_of_a_run(gpuaccept, column, rows, check, status):
    verdict = diagnosed(gpuaccept, "-", stdin="\n".join([f"index, {column}", *rows]))
    assert (check_of(verdict, check)["status"], verdict["verdict"]) == (status, status.upper())


def test_a_table_that_names_no_gpu_takes_it_from_the_flag_and_counts_once(gpuaccept, tmp_path):
    (tmp_path / "smi.csv").write_text("temperature.gpu, utilization.gpu\n82, 50\n82, 50\n")
    assert diagnosed(gpuaccept, "smi.csv", "./smi.csv")["verdict"] == "WARN"
    assert diagnosed(gpuaccept, "smi.csv", "--gpu", "A100")["verdict"] == "FAIL"


@pytest.mark.parametrize("text", ["NCCL version 2.21.5+cuda12.4\n", "index, temperature.gpu\n0, [N/A]\n"])
def test_a_file_that_measures_nothing_is_incomplete(gpuaccept, text):
    assert diagnosed(gpuaccept, "-", stdin=text)["verdict"] == "INCOMPLETE"


def test_a_healthy_file_does_not_make_up_for_a_truncated_one(gpuaccept):
    files = [CASES / "nccl-tests" / name for name in ("all-reduce-2023.txt", "truncated.txt")]
    assert diagnosed(gpuaccept, *files)["verdict"] == "INCOMPLETE"


def test_a_file_that_cannot_be_read_hides_nothing_and_never_passes(gpuaccept, tmp_path):
    healthy = CASES / "nccl" / "healthy-ib-2.23.log"
    for content in (b"", b"Dear colleague\n", b"[" * 100_000, b"\0\1\2", b"index, power.draw [W]\n0, -3 W\n"):
        (tmp_path / "odd").write_bytes(content)
        assert "odd" in check_of(diagnosed(gpuaccept, healthy, "odd"), "completion")["detail"]
        assert drained(gpuaccept, healthy.read_text(), "odd") == ("INCOMPLETE", "")
        assert drained(gpuaccept, f"n1: {XID}", "odd") == ("FAIL", "n1")
    assert drained(gpuaccept, f"index, power.draw [W]\n0, -3 W\nn1: {XID}") == ("FAIL", "n1")
    (tmp_path / "job.err").write_bytes(b"")
    finished = CASES / "field-2" / "2-torn-lines-finished-job.log"
    (tmp_path / "job.out").write_bytes(finished.read_bytes())
    assert diagnosed(gpuaccept, "job.out", "job.err")["verdict"] == "PASS"
    assert diagnosed(gpuaccept, finished, "job.err")["verdict"] == "INCOMPLETE"


def test_a_bug_report_is_read_as_it_is_saved_and_since_leaves_out_its_past(gpuaccept, tmp_path):
    (tmp_path / "report.gz").write_bytes(gzip.compress(f"n1: [Mon Nov  2 10:00:01 2020] {XID}".encode()))
    assert diagnosed(gpuaccept, "report.gz", "--since", "2020-11-02 10:00")["verdict"] == "FAIL"
    for since in ("2020-11-03", "48h"):
        assert diagnosed(gpuaccept, "report.gz", "--since", since)["verdict"] == "PASS"
    assert_refused(gpuaccept("diagnose", "report.gz", "--since", "11/02/2020"), "--since", "2026-03-10")
    assert_refused(gpuaccept("diagnose", "report.gz", "--since", "2999-01-01"), "future")


def test_what_a_program_causes_drains_nobody(gpuaccept):
    assert drained(gpuaccept, "n1: " + XID.replace("79", "31")) == ("FAIL", "")
    job = (
        "n1: Traceback (most recent call last):\nn1: KeyError: 'lr'\nsrun: error: n1: task 0: Exited with exit code 1\n"
    )
    assert drained(gpuaccept, job) == ("FAIL", "")
    assert "Xid" not in gpuaccept("diagnose", "-", stdin=job).stdout


def test_a_job_passes_only_if_each_of_its_runs_is_seen_to_finish(gpuaccept):
    started = (CASES / "field" / "7-mnnvl-without-rdma.log").read_text()
    finished = started + "[after training is done]\n"
    no_memory = (
        "kestrel-01: RuntimeError: CUDA out of memory\nsrun: error: kestrel-01: task 0: Exited with exit code 1\n"
    )
    assert drained(gpuaccept, finished) == ("PASS", "")
    assert drained(gpuaccept, started + "loading the data\n") == ("INCOMPLETE", "")
    assert drained(gpuaccept, started + no_memory) == ("FAIL", "")
    assert drained(gpuaccept, started + no_memory + finished) == ("INCOMPLETE", "")
    assert drained(gpuaccept, started + "srun: error: Node failure on kestrel-02\n" + finished) == (
        "FAIL",
        "kestrel-02",
    )


def test_a_host_that_is_short_of_parts_or_silent_is_named(gpuaccept, tmp_path):
    def report(gpus=8, adapters=8):
        rows = [f"{n}, NVIDIA H100 80GB HBM3, 0" for n in range(gpus)]
        ports = [f"CA 'mlx5_{n}'\n\tPort 1:\n\t\tState: Active\n\t\tRate: 400" for n in range(adapters)]
        return "\n".join(["index, name, ecc.errors.uncorrected.volatile.total", *rows, *ports])

    def fleet(third, *flags):
        reports = {"ash": report(), "elm": report(), "oak": third, "yew": report()}
        text = "".join(f"{host}: {line}\n" for host, lines in reports.items() for line in lines.splitlines())
        verdict = diagnosed(gpuaccept, "-", *flags, stdin=text)
        return verdict["verdict"], sorted({host for check in verdict["checks"] for host in check["hosts"]})

    assert fleet(report()) == ("PASS", [])
    for third in (report(gpus=7), report(adapters=7), "Failed to initialize NVML: Unknown Error"):
        assert fleet(third) == ("FAIL", ["oak"])
    for third in (report(adapters=0), "ssh: connect to host oak port 22: No route to host"):
        assert fleet(third) == ("INCOMPLETE", ["oak"])
    first_gpu_only = "\n".join((CASES / "field" / "4-dcgmi-diag-fail-after-smi.txt").read_text().splitlines()[:12])
    assert fleet(first_gpu_only + "\n" + report(gpus=0).partition("\n")[2]) == ("WARN", ["oak"])
    gone = diagnosed(gpuaccept, "-", stdin="pdsh@login1: n3: connect timed out\n")
    assert (gone["verdict"], check_of(gone, "completion")["hosts"], gone["culprits"]) == ("INCOMPLETE", ["n3"], [])
    (tmp_path / "order.toml").write_text('gpu = "H100"\ngpus_per_host = 8\nhosts = "ash,elm,oak,yew"\n')
    assert fleet(report(), "--order", "order.toml") == ("PASS", [])
    assert fleet("", "--order", "order.toml") == ("INCOMPLETE", ["oak"])
    (tmp_path / "order.toml").write_text('gpu = "H200"\n')
    assert fleet(report(), "--order", "order.toml")[0] == "FAIL"


@pytest.mark.parametrize(
    ("model", "links_up", "verdict"),
    [
        ("H100 80GB HBM3", (18, 18), "PASS"),
        ("H100 80GB HBM3", (18, 16), "FAIL"),
        ("H100 80GB HBM3", (14, 14), "WARN"),
        ("H100 PCIe", (12, 12, 0), "PASS"),
    ],
)
def test_inactive_nvlinks_are_a_fault_only_where_they_should_be_up(gpuaccept, model, links_up, verdict):
    text = ""
    for gpu, up in enumerate(links_up):
        text += f"GPU {gpu}: NVIDIA {model} (UUID: GPU-{gpu})\n"
        text += "".join(f"\t Link {n}: {'26.562 GB/s' if n < up else '<inactive>'}\n" for n in range(18))
    assert drained(gpuaccept, text) == (verdict, "")


def test_a_report_that_is_cut_between_two_gpus_is_not_whole(gpuaccept):
    table = (CASES / "field-2" / "7-inforom-corrupted.txt").read_text()
    assert drained(gpuaccept, table[: table.index("\n\n")]) == ("INCOMPLETE", "")
    query = (CASES / "documents" / "smi-q.txt").read_text()
    assert drained(gpuaccept, re.sub(r"(Attached GPUs +: )\d+", r"\g<1>8", query)) == ("INCOMPLETE", "")


def test_bad_input_names_the_file_and_the_cause(gpuaccept, tmp_path):
    for content, cause in [
        (b"", "is empty"),
        (b"\0\1\2", "is not text"),
        (b"\x1f\x8b and no more of gzip", "damaged gzip"),
        (b"index, power.draw [W]\n0, -3 W\n", "line 2"),
    ]:
        (tmp_path / "bad").write_bytes(content)
        assert_refused(gpuaccept("diagnose", "bad"), "bad", cause)
    assert_refused(gpuaccept("diagnose", "missing.log"), "missing.log", "No such file")
    assert_refused(gpuaccept("diagnose", "."), "directory")
    assert_refused(gpuaccept("diagnose"), "no file")


def test_the_manual_lists_every_finding():
    catalogue = (ROOT / "reporting" / "diagnosis" / "catalogue.cpp").read_text()
    manual = (ROOT / "docs" / "troubleshooting.md").read_text()
    ids = re.findall(r'\{"([a-z]+\.[a-z_]+)",', catalogue)
    assert len(ids) > 25
    assert [name for name in ids if f"`{name}`" not in manual] == []
