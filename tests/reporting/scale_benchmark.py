"""Times the storing and judging of large results: python3 tests/reporting/scale_benchmark.py BUILD [FOLDER]."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

# A step of 28 ms is the playbook's for ResNet-50 on an H100.
STEPS_IN_A_THIRD_OF_A_DAY = round(8 * 3600 / 0.028)
SHAPES = [(4096, 1000), (4096, 10_000), (64, STEPS_IN_A_THIRD_OF_A_DAY)]


def cost_of(*command: object) -> str:
    """The fastest of three runs."""
    costs = []
    for _ in range(3):
        began = time.monotonic()
        process = subprocess.Popen(
            [*map(str, command), "--exit-zero"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        _, status, usage = os.wait4(process.pid, 0)
        if status != 0:
            sys.exit(f"{command[0]} failed")
        costs.append((time.monotonic() - began, usage.ru_maxrss / 1024))
    return "{:6.2f} s {:6.0f} MiB".format(*min(costs))


def main() -> None:
    build = Path(sys.argv[1])
    with tempfile.TemporaryDirectory(dir=sys.argv[2] if len(sys.argv) > 2 else None) as folder:
        path = Path(folder) / "results.h5"
        for ranks, steps in SHAPES:
            shape = ("--ranks", ranks, "--steps", steps, "--telemetry")
            storing = cost_of(build / "tests/reporting/example_run", *shape, "--output", path, "--overwrite")
            judging = cost_of(build / "bin/gpuaccept", "judge", path)
            print(f"{ranks:5} ranks x 3 x {steps:8} steps: store and judge {storing}; judge alone {judging}")
        simulator = build / "tests/reporting/simulated_cluster"
        subprocess.run([simulator, "--hosts", "2048", "--output", path, "--overwrite"], capture_output=True, check=True)
        topology = path.with_name("topology.conf")
        leaves = [f"SwitchName=leaf{at} Nodes=sim[{32 * at:03}-{32 * at + 31:03}]\n" for at in range(64)]
        topology.write_text("".join(leaves))
        judging = cost_of(build / "bin/gpuaccept", "judge", path, "--topology", topology)
        print(f"a whole acceptance of 16,384 GPUs under 64 leaves: judge alone {judging}")


if __name__ == "__main__":
    main()
