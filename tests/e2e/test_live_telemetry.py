"""`run` on imaginary GPUs whose sensors are the NVML double's."""

import h5py
import pytest
from launching import BRIEF, NVML, checks_in, emulate, needs_cuda_build, needs_nvml

pytestmark = [needs_cuda_build, needs_nvml]
RUN = ("--model", "transformer", "--size", "tiny", *BRIEF, "--output", "r.h5", "--json", "-")


def failures_in(done):
    return {name: check["ranks"] for name, check in checks_in(done).items() if check["status"] == "fail"}


def test_healthy_gpus_pass_the_sensors_rules(tmp_path):
    checks = checks_in(emulate(tmp_path, 2, *RUN, LD_LIBRARY_PATH=NVML, NCCL_ALGO="Ring"))
    assert (checks["temperature"]["status"], checks["hardware_errors"]["status"]) == ("pass", "pass")
    with h5py.File(tmp_path / "r.h5") as file:
        assert "NCCL_ALGO=Ring" in file["telemetry/nccl/variables"].asstr()[1]


@pytest.mark.parametrize(("scenario", "check"), [("hot:3", "temperature"), ("renumbered,xid:3", "hardware_errors")])
def test_a_sick_gpu_is_found_whatever_cuda_calls_it(tmp_path, scenario, check):
    machine = {"FAKE_GPUS": 4, "CUDA_VISIBLE_DEVICES": "3,0", "LD_LIBRARY_PATH": NVML, "NVML_DOUBLE": scenario}
    done = emulate(tmp_path, 2, *RUN, **machine)
    assert (done.returncode, failures_in(done)) == (3, {check: [0]})


def test_a_run_that_fails_still_stores_the_xid_behind_it(tmp_path):
    fault = {"FAKE_FAULT": "lost_device", "FAKE_FAULT_GPU": 1, "FAKE_FAULT_AFTER": 14, "NVML_DOUBLE": "xid:1"}
    done = emulate(tmp_path, 2, *RUN, LD_LIBRARY_PATH=NVML, **fault)
    assert failures_in(done) == {"completion": [1], "hardware_errors": [1]}


def test_without_nvml_the_sensors_rules_are_not_measured(tmp_path):
    checks = checks_in(emulate(tmp_path, None, *RUN, LD_LIBRARY_PATH=NVML, NVML_DOUBLE="no_driver"))
    assert {checks[name]["status"] for name in ("utilization", "temperature", "hardware_errors")} == {"not_measured"}
