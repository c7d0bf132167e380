"""Holds the HDF5 files that this build writes and reads to those of release 0.1.0. Additions are allowed.

fixtures/released/layout-*.txt list what that release writes. This command makes them again, from a build of it:

    GPUACCEPT_BUILD=FOLDER python3 tests/e2e/test_frozen_layout.py

The HDF5 files among the fixtures were written by the release itself, and are never made again.
"""

import re
import tempfile
from pathlib import Path

import h5py
import numpy as np
import pytest
from conftest import FIXTURES
from judging import simulated
from launching import launch

RELEASED = FIXTURES / "released"
PLAN = """
fabric = { only = "all_reduce", max_bytes = "1K" }
test = [{ model = "transformer", warmup_iterations = 1, active_iterations = 3 }]
"""


def entries_of(path):
    """{"/group/dataset" or "/group@attribute": (its type, axes, units and checksum in words, its values)}"""

    def type_of(dtype):
        text = h5py.check_string_dtype(dtype)
        return f"{text.encoding}:{text.length or 'any'}" if text else dtype.name

    def note(_name, item):
        if isinstance(item, h5py.Group):
            entries[item.name] = ("group", np.array([]))
            for name, value in item.attrs.items():
                entries[f"{item.name}@{name}"] = (type_of(item.attrs.get_id(name).dtype), np.array(value))
        else:
            is_scale = h5py.h5ds.is_scale(item.id)
            axes = "scale" if is_scale else ",".join(axis[0].name.split("/")[-1] for axis in item.dims)
            units = item.attrs.get("units", "text")
            assert item.fletcher32 or units == "text" or item.size == 0, f"{item.name} has no checksum"
            entries[item.name] = (f"{type_of(item.dtype)} {axes} {units}", item[...])

    entries = {}
    with h5py.File(path) as file:
        note("", file)
        file.visititems(note)
    return entries


def layout_of(paths):
    """A line for each dataset and attribute. Groups that a run makes many of, such as rounds, share one line."""
    entries = (entry for path in paths for entry in entries_of(path).items())
    return sorted(
        {re.sub(r"(?<=/)[^/@]*-[^/@]*|(?<=@version_).*", "*", name) + f" {kind}" for name, (kind, _) in entries}
    )


def simulated_layout(folder):
    faults = [word for fault in ("hot", "link", "stop", "vbios", "xid") for word in ("--fault", fault)]
    path = simulated(folder / "gpus.h5", "--hosts", 4, "--gpus-per-host", 4, "--steps", 10, "--samples", 4, *faults)
    return layout_of([path])


def measured_layout(folder):
    (folder / "plan.toml").write_text(PLAN)
    launch(folder, 2, "accept", "--plan", "plan.toml", "--device", "cpu", "--output", "accept.h5")
    launch(folder, None, "energy", "--runs", 1, "--output", "energy.h5", "--", "true")
    return layout_of([folder / "accept.h5", folder / "energy.h5"])


LAYOUTS = {"layout-simulated.txt": simulated_layout, "layout-measured.txt": measured_layout}


@pytest.mark.parametrize("frozen", LAYOUTS)
def test_a_new_file_has_all_that_the_release_wrote(tmp_path, frozen):
    lines = LAYOUTS[frozen](tmp_path)
    assert [line for line in (RELEASED / frozen).read_text().splitlines() if line not in lines] == []


def copy_of(gpuaccept, folder, path):
    """`recover` reads a file into records, and writes those out again."""
    done = gpuaccept("recover", path, "--output", "copy.h5")
    assert (done.returncode, done.stderr) == (0, "")
    return entries_of(folder / "copy.h5")


def assert_kept(original, copy, but):
    for name, (kind, values) in original.items():
        if not re.search(but, name):
            assert copy[name][0] == kind, name
            np.testing.assert_array_equal(copy[name][1], values, name)


def test_every_value_of_a_released_file_is_read(gpuaccept, tmp_path):
    path = FIXTURES / "schema-1.h5"
    assert_kept(entries_of(path), copy_of(gpuaccept, tmp_path, path), but="^/verdict")


def test_a_released_checkpoint_is_read_with_the_steps_in_its_journal(gpuaccept, tmp_path):
    # Two ranks ran all six steps of one repeat, and three of the next. Value number i is (i + 1) / 1024 s, or 100 - i.
    path = RELEASED / "checkpoint.h5"
    copy = copy_of(gpuaccept, tmp_path, path)
    assert_kept(entries_of(path), copy, but="@journal_|/(step|step_seconds|loss|steps_run)$")
    number = np.arange(24.0).reshape(2, 2, 6)
    number[1, :, 3:] = np.nan
    test = "/training/resnet50-2"
    assert copy[f"{test}/steps_run"][1].tolist() == [6, 3]
    np.testing.assert_array_equal(copy[f"{test}/step_seconds"][1], (number + 1) / 1024)
    np.testing.assert_array_equal(copy[f"{test}/loss"][1], 100 - number)


if __name__ == "__main__":
    for frozen, make in LAYOUTS.items():
        with tempfile.TemporaryDirectory() as scratch:
            (RELEASED / frozen).write_text("".join(f"{line}\n" for line in make(Path(scratch))))
