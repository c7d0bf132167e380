"""A file may hold a probe that this build never heard of. It is judged by the description that is stored with it."""

import html

import h5py
import pytest
from judging import assert_refused, check_of, judged, simulated

FP4 = {"probe": "gemm_fp4", "title": "fp4 GEMM", "rate_key": "gemm_fp4_tflops"}


def with_new_probe(path, slow_rank=None, speed=1.0, **description):
    """Two hosts, whose bf16 GEMM has been given another name. Its one round is repeated as a recheck."""
    with h5py.File(simulated(path, "--hosts", 2, "--steps", 10, "--samples", 4), "r+") as file:
        timings = file["probes/timings"]
        (first,) = (group for group in timings.values() if group.attrs["probe"] == "gemm_bf16")
        first.attrs.update(FP4 | description)
        first["seconds"][...] /= speed
        if slow_rank is not None:
            first["seconds"][slow_rank] *= 1.25
        timings.copy(first, "99999-gemm_fp4")
        timings["99999-gemm_fp4"].attrs["retest"] = 1
    return path


def test_a_slow_gpu_in_an_unknown_probe_is_named(gpuaccept, tmp_path):
    assert check_of(judged(gpuaccept, with_new_probe(tmp_path / "good.h5")), "straggler")["status"] == "pass"
    path = with_new_probe(tmp_path / "slow.h5", slow_rank=11)
    check = check_of(judged(gpuaccept, path), "straggler")
    assert (check["status"], check["ranks"], check["hosts"]) == ("fail", [11], ["sim001"])
    assert "in fp4 GEMM" in check["detail"] and "TFLOP/s" in check["detail"]
    assert gpuaccept("export", path, "--table", "probes").stdout.count("\ngemm_fp4,") == 2 * 16 * 8


def test_a_baseline_gives_an_unknown_probe_its_floor(gpuaccept, tmp_path):
    made = gpuaccept("baseline", with_new_probe(tmp_path / "good.h5"), "--output", "site.toml")
    assert made.returncode == 0, made.stderr
    path = with_new_probe(tmp_path / "all-slow.h5", speed=0.6)
    assert check_of(judged(gpuaccept, path), "floor")["status"] == "pass"
    check = check_of(judged(gpuaccept, path, "--baseline", "site.toml"), "floor")
    assert check["status"] == "fail" and "below the site baseline in fp4 GEMM" in check["detail"]


def test_a_title_cannot_steer_the_terminal_or_the_report(gpuaccept, tmp_path):
    path = with_new_probe(tmp_path / "run.h5", slow_rank=11, title="<b>\x1b[2J")
    assert "\x1b[2J" not in gpuaccept("judge", path).stdout
    page = gpuaccept("report", path, "--output", "-").stdout
    assert "<b>\\x1b" not in page and "<b>\\x1b" in html.unescape(page)


SPOILT = {
    "has no description": lambda attributes: attributes.pop("title"),
    "described otherwise": lambda attributes: attributes.modify("work_per_rate_unit", 1e9),
    "work_per_rate_unit holds an impossible value": lambda attributes: attributes.modify("work_per_rate_unit", 0.0),
    "compared_with holds the unknown 'nobody'": lambda attributes: attributes.create("compared_with", "nobody"),
}


@pytest.mark.parametrize("cause", SPOILT)
def test_a_probe_that_cannot_be_judged_is_refused(gpuaccept, tmp_path, cause):
    with h5py.File(with_new_probe(tmp_path / "run.h5"), "r+") as file:
        SPOILT[cause](file["probes/timings/99999-gemm_fp4"].attrs)
    assert_refused(gpuaccept("judge", "run.h5"), "run.h5", cause)
