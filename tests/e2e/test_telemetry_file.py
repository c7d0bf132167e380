"""/telemetry in a results file, as h5py sees and changes it."""

import h5py
import pytest
from judging import assert_refused, check_of, example_file, judged


@pytest.fixture
def watched(tmp_path):
    return example_file(tmp_path, "run.h5", "--telemetry", "--steps", "100")


def change(path, dataset, place, value):
    with h5py.File(path, "r+") as file:
        file["telemetry"][dataset][place] = value


def test_the_verdict_is_recomputed_from_the_raw_samples_and_counters(gpuaccept, watched):
    rules = ("utilization", "temperature", "hardware_errors")
    verdict = judged(gpuaccept, watched)
    assert [check_of(verdict, rule)["status"] for rule in rules] == ["pass"] * 3
    change(watched, "utilization", 2, 0.5)
    change(watched, "temperature_c", (3, 110), 90)
    change(watched, "counters/uncorrected_ecc", (4, 1), 1)
    verdict = judged(gpuaccept, watched)
    assert [check_of(verdict, rule)["ranks"] for rule in rules] == [[2], [3], [4]]


@pytest.mark.parametrize(
    ("dataset", "place", "value"),
    [
        ("temperature_c", (0, 5), -40),
        ("utilization", (0, 5), 99),
        ("start_seconds", (0, 5), float("nan")),
        ("readings", (0, 5), 0),
        ("counters/corrected_ecc", (0, 1), -1),
        ("lost", 0, 2),
        ("ports/rank", 0, 8),
    ],
)
def test_impossible_telemetry_is_refused(gpuaccept, watched, dataset, place, value):
    change(watched, dataset, place, value)
    assert_refused(gpuaccept("judge", watched), "run.h5", f"/telemetry/{dataset}")
