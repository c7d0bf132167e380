"""Faults of the libraries and of copies, on imaginary GPUs. Software must not be mistaken for hardware."""

import json

import h5py
import pytest
from launching import BRIEF, checks_in, emulate, launch, needs_cuda_build

pytestmark = needs_cuda_build
TINY = ("--model", "transformer", "--size", "tiny", *BRIEF, "--repeats", 1, "--output", "r.h5", "--overwrite")
JUDGED = (*TINY, "--json", "-")


def test_a_fall_back_from_flash_attention_is_announced_stored_and_kept_from_the_other_forms_baseline(tmp_path):
    for form, fault in {"flash": "", "unfused": "no_flash_attention"}.items():
        done = emulate(tmp_path, 2, *JUDGED, FAKE_FAULT=fault, FAKE_FAULT_GPU=1)
        assert done.stderr.count("unfused attention") == (form == "unfused")
        with h5py.File(tmp_path / "r.h5") as file:
            stored = dict(file["training/transformer-2"].attrs)
        assert stored["attention"] == json.loads(done.stdout)["attention"] == form
        assert launch(tmp_path, None, "baseline", "r.h5", "--output", f"{form}.toml").returncode == 0
        (tmp_path / "r.h5").rename(tmp_path / f"{form}.h5")
        (tmp_path / f"{form}.json").write_text(done.stdout)
    assert "on rank 1 of" in stored["attention_fallback"] and "cuDNN has no engine" in stored["attention_fallback"]
    assert (
        stored["attention_fallback"] in done.stderr
        and stored["attention_fallback"] in json.loads(done.stdout)["notes"][0]
    )

    for results in ("flash.h5", "unfused.h5", "flash.json", "unfused.json"):
        for form in ("flash", "unfused"):
            done = launch(tmp_path, None, "judge", results, "--baseline", f"{form}.toml", "--json", "-")
            expected = "pass" if results.startswith(form) else "not_applicable"
            assert checks_in(done)["throughput"]["status"] == expected, (results, form)


def test_a_gpu_that_never_had_flash_attention_has_not_fallen_back(tmp_path):
    done = emulate(tmp_path, None, *JUDGED, FAKE_GPU_CAPABILITY=70, FAKE_GPU_NAME="Tesla V100-SXM2-32GB")
    verdict = json.loads(done.stdout)
    assert (verdict["attention"], verdict["attention_fallback"]) == ("unfused", None)
    assert "attention" not in done.stderr
