"""The HDF5 file: as other programs read it, and as judge does."""

import json
import random
import resource
import shutil
import signal

import h5py
import numpy as np
import pytest
from judging import assert_refused, check_of, example_file, example_run, judged, summary

TEST = "training/resnet50-8"


def test_judge_gives_the_verdict_that_the_run_printed_and_stored(gpuaccept, tmp_path):
    live = example_run(tmp_path, "--output", "run.h5", "--json", "live.json")
    again = gpuaccept("judge", "run.h5", "--json", "again.json")
    assert (again.returncode, again.stdout) == (live.returncode, live.stdout)
    with h5py.File(tmp_path / "run.h5") as file:
        stored = file["verdict"].attrs["json"]
    assert stored == (tmp_path / "live.json").read_text() == (tmp_path / "again.json").read_text()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["again.json", "live.json", "run.h5"]


def test_judge_recomputes_from_the_raw_steps_as_h5py_does(gpuaccept, tmp_path):
    path = example_file(tmp_path)
    with h5py.File(path, "r+") as file:
        seconds = file[TEST]["step_seconds"]
        seconds[...] = np.random.default_rng(1).uniform(0.05, 0.06, seconds.shape)
        throughput = (8 * 64 * 20 / seconds[...].astype(float).sum(axis=2).max(axis=1)).mean()
        file["verdict"].attrs["verdict"] = "PASS"
    verdict = judged(gpuaccept, "-", stdin=path.read_bytes())
    assert verdict["throughput_samples_per_second"] == pytest.approx(throughput, rel=1e-9)
    assert (verdict["verdict"], verdict["global_batch_size"], verdict["backend"]) == ("FAIL", 512, "nccl")


def test_results_and_summaries_are_judged_together(gpuaccept, tmp_path):
    example_file(tmp_path, "eight.json")
    (tmp_path / "summary.h5").write_text(json.dumps(summary(32, 19800)))
    verdict = judged(gpuaccept, "summary.h5", "eight.json", "--gpu", "H100")
    assert (verdict["verdict"], verdict["scope"]) == ("FAIL", "acceptance")
    assert {each["file"]: each["kind"] for each in verdict["inputs"]} == {
        "eight.json": "results",
        "summary.h5": "summary",
    }


def test_a_copy_of_a_run_adds_no_repeats(gpuaccept, tmp_path):
    shutil.copy(example_file(tmp_path), tmp_path / "copy.h5")
    verdict = judged(gpuaccept, "run.h5", "copy.h5")
    assert verdict["tests"][0]["repeats"] == 3 and "counted once" in verdict["notes"][0]


def test_an_output_that_cannot_be_written_is_refused_before_the_run(tmp_path):
    before = example_file(tmp_path).read_bytes()
    assert_refused(example_run(tmp_path, "--output", "run.h5"), "run.h5 exists")
    assert_refused(example_run(tmp_path, "--output", "run.h5", "--overwrite", "--json", "run.h5"), "would write over")
    assert_refused(example_run(tmp_path, "--output", "new.h5", "--json", "./new.h5"), "would write over")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]


def test_a_write_that_fails_keeps_the_old_file_and_still_gives_the_verdict(tmp_path):
    def limit_file_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    before = example_file(tmp_path).read_bytes()
    done = example_run(tmp_path, "--output", "run.h5", "--overwrite", "--steps", "5000", preexec_fn=limit_file_size)
    assert_refused(done, "cannot write run.h5", "File too large", "Verdict: ")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]


def replace(file, path, value=None, **options):
    del file[path]
    if options:
        file.create_dataset(path, **options)
    elif value is not None:
        file[path] = value


STEPS = f"{TEST}/step_seconds"
DAMAGE = {
    "not gpuaccept's": lambda file: file.attrs.pop("format"),
    "newer than this program's": lambda file: file.attrs.modify("schema_version", 2),
    "/schema_version is not numeric": lambda file: file.attrs.create("schema_version", "one"),
    "/complete is neither": lambda file: file.attrs.modify("complete", 7),
    "/complete is not a single value": lambda file: file.attrs.create("complete", [1, 1]),
    "/events is missing": lambda file: replace(file, "events"),
    "/ranks/host is not text": lambda file: replace(file, "ranks/host", np.arange(8)),
    "has the shape [3, 7, 20]": lambda file: replace(file, STEPS, np.ones((3, 7, 20))),
    "has 2 dimensions": lambda file: replace(file, STEPS, np.ones((8, 20))),
    "negative or infinite": lambda file: replace(file, STEPS, -np.ones((3, 8, 20))),
    "claims": lambda file: replace(file, STEPS, shape=(3, 8, 2**40), dtype="f4", chunks=(1, 1, 100)),
    "is a link": lambda file: replace(file, STEPS, h5py.ExternalLink("other.h5", STEPS)),
    "lies in another file": lambda file: replace(file, STEPS, shape=(3, 8, 20), dtype="f4", external="other.bin"),
    "counts 21 steps": lambda file: replace(file, f"{TEST}/steps_run", [20, 21, 20]),
    "distinct ranks": lambda file: replace(file, f"{TEST}/rank", np.arange(1, 9)),
    "world_size disagrees": lambda file: file[TEST].attrs.modify("world_size", 64),
    "batch_size_per_gpu is not above 0": lambda file: file[TEST].attrs.modify("batch_size_per_gpu", -64),
    "--policy builtin": lambda file: file["policy"].attrs.create("policy_toml", "future.limit = 1"),
}


@pytest.mark.parametrize("cause", DAMAGE)
def test_a_malformed_file_is_refused_with_its_name_and_cause(gpuaccept, tmp_path, cause):
    with h5py.File(example_file(tmp_path), "r+") as file:
        DAMAGE[cause](file)
    assert_refused(gpuaccept("judge", "run.h5"), "run.h5", cause)


def test_a_file_that_another_program_rewrote_is_still_read(gpuaccept, tmp_path):
    with h5py.File(example_file(tmp_path), "r+") as file:
        replace(file, STEPS, data=np.full((3, 8, 20), 0.0625), compression="gzip")
        replace(file, "ranks/host", np.array([b"fixed"] * 8))
        file.attrs["complete"] = True
        file["notes"] = "ours"
    assert check_of(judged(gpuaccept, "run.h5"), "scaling_efficiency")["value"] == 0.5


def test_a_truncated_file_is_refused(gpuaccept, tmp_path):
    whole = example_file(tmp_path).read_bytes()
    for length in (4, 8, 100, len(whole) // 2, len(whole) - 1):
        (tmp_path / "cut.h5").write_bytes(whole[:length])
        assert_refused(gpuaccept("judge", "cut.h5"), "cut.h5 is damaged or truncated")


def test_a_flipped_bit_in_a_measurement_is_noticed(gpuaccept, tmp_path):
    path = example_file(tmp_path)
    with h5py.File(path) as file:
        offset = file[STEPS].id.get_chunk_info(0).byte_offset
    data = bytearray(path.read_bytes())
    data[offset] ^= 1
    assert_refused(gpuaccept("judge", "-", stdin=bytes(data)), "step_seconds")


def test_damage_that_defeats_the_hdf5_library_is_still_only_bad_input(gpuaccept, tmp_path):
    # The heap that holds the strings is the one structure without a checksum.
    whole = example_file(tmp_path).read_bytes()
    heap = whole.index(b"GCOL")
    generator = random.Random(1)
    exit_codes = set()
    for _ in range(12):
        data = bytearray(whole)
        data[heap + 16 + 8 * generator.randrange(20) + 3] = 0x7F
        exit_codes.add(gpuaccept("judge", "-", stdin=bytes(data)).returncode)
    assert 2 in exit_codes and exit_codes <= {2, 4}


def test_a_string_that_claims_gigabytes_is_refused(gpuaccept, tmp_path):
    path = example_file(tmp_path)
    with h5py.File(path) as file:
        length_offset = file["ranks/host"].id.get_offset()
    data = bytearray(path.read_bytes())
    data[length_offset + 3] = 0xFF
    assert_refused(gpuaccept("judge", "-", stdin=bytes(data)), "standard input is damaged")
