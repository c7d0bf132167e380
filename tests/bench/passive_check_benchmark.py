#!/usr/bin/env python3
"""Prints the CPU time of a passive check, as a prolog runs it on a node of a large cluster. NVML is the double.

Usage: passive_check_benchmark.py BUILD_FOLDER
"""

import os
import resource
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

GPUS, NODES, LOG_LINES, RUNS = 8, 512, 20_000, 20
PORT_COUNTERS = ("link_downed", "link_error_recovery", "symbol_error", "port_rcv_errors", "port_xmit_discards")
RATES = ("gemm_bf16_tflops", "gemm_tf32_tflops", "memory_gb_per_second", "host_to_device_gb_per_second")


def write_node(folder: Path) -> None:
    files = {"proc/uptime": "86400.00 1.00"}
    for number in range(200):
        device = f"sys/bus/pci/devices/0000:{0x10 + number:02x}:00.0"
        vendor, kind = ("0x10de", "0x030200") if number < GPUS else ("0x8086", "0x060400")
        files |= {f"{device}/vendor": vendor, f"{device}/class": kind, f"{device}/device": "0x2330"}
    for number in range(GPUS):
        port = f"sys/class/infiniband/mlx5_{number}/ports/1"
        files |= {f"{port}/state": "4: ACTIVE", f"{port}/rate": "400 Gb/sec (4X NDR)"}
        files |= {f"{port}/counters/{name}": "1" for name in PORT_COUNTERS}
    files["dev/kmsg"] = "\n".join(f"6,{line},1000000,-;audit: {'x' * 100}" for line in range(LOG_LINES))
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text + "\n")


def baseline() -> str:
    hosts = [socket.gethostname(), *(f"node{number}" for number in range(1, NODES))]
    rates = ", ".join(f"{key} = 700.5" for key in RATES)
    lines = ["[hosts]", *(f'"{host}" = {{ gpus = {GPUS}, port_gbps = {[400] * GPUS} }}' for host in hosts), "[gpus]"]
    lines += [f'"{1654922000000 + gpu}" = {{ rates = {{ {rates} }} }}' for gpu in range(NODES * GPUS)]
    return "\n".join(lines) + "\n"


def cpu_seconds_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main() -> None:
    build = Path(sys.argv[1]).resolve()
    environment = os.environ | {"LD_LIBRARY_PATH": str(build / "tests/support/nvml"), "FAKE_GPUS": str(GPUS)}
    command = [str(build / "bin/gpuaccept"), "check-node", "--before-job", "1", "--root", "root"]
    command += ["--baseline", "baseline.toml", "--state-dir", "state", "--prometheus", "a.prom", "--output-dir", "kept"]
    cpu, wall = [], []
    with tempfile.TemporaryDirectory() as folder:
        write_node(Path(folder, "root"))
        Path(folder, "baseline.toml").write_text(baseline())
        for _ in range(RUNS):
            used, began = cpu_seconds_of_children(), time.monotonic()
            done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=False)
            cpu.append(cpu_seconds_of_children() - used)
            wall.append(time.monotonic() - began)
            if (done.stdout, done.stderr) != (f"PASS: {GPUS} GPUs read, and none loaded\n", ""):
                sys.exit(done.stdout + done.stderr)
    print(f"CPU: median {statistics.median(cpu):.2f} s, most {max(cpu):.2f} s")
    print(f"wall: median {statistics.median(wall):.2f} s")


if __name__ == "__main__":
    main()
