"""`diagnose`, and `judge` on the same logs and tables."""

import gzip
import json
import re

import pytest
from conftest import FIXTURES, ROOT
from judging import assert_refused, check_of, judged

CASES = FIXTURES / "cases"
EXPECTED = json.loads((CASES / "expected.json").read_text())
EXIT_CODES = {"PASS": 0, "WARN": 0, "FAIL": 3, "INCOMPLETE": 4}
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


def test_bad_input_names_the_file_and_the_cause(gpuaccept, tmp_path):
    healthy = CASES / "nccl" / "healthy-ib-2.23.log"
    for content, cause in [
        (b"", "is empty"),
        (b"Dear colleague\n", "is not an NCCL log"),
        (b"[" * 100_000, "is not an NCCL log"),
        (gzip.compress(healthy.read_bytes()), "zcat"),
        (b"index, power.draw [W]\n0, -3 W\n", "line 2"),
    ]:
        (tmp_path / "bad").write_bytes(content)
        assert_refused(gpuaccept("diagnose", healthy, "bad"), "bad", cause)
    assert_refused(gpuaccept("diagnose", "missing.log"), "missing.log", "No such file")
    assert_refused(gpuaccept("diagnose", "."), "directory")
    assert_refused(gpuaccept("diagnose"), "no file")


def test_the_manual_lists_every_finding():
    catalogue = (ROOT / "reporting" / "diagnosis" / "catalogue.cpp").read_text()
    manual = (ROOT / "docs" / "troubleshooting.md").read_text()
    ids = re.findall(r'\{"([a-z]+\.[a-z_]+)",', catalogue)
    assert len(ids) > 25
    assert [name for name in ids if f"`{name}`" not in manual] == []
