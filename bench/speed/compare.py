#!/usr/bin/env python3
"""Races gpuaccept's training step against the same model in PyTorch, on one device.

Each side lives in a process of its own, and they take turns, so that whatever disturbs the machine falls on all alike.
Flags that are not listed here go to 'gpuaccept benchmark': --model, --batch-size, --precision, --device...
Run it with a Python that has torch.
"""

import argparse
import contextlib
import json
import math
import os
import shutil
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
OURS = "gpuaccept"
Figures = dict[str, Any]


class SideStoppedError(Exception):
    pass


class Side:
    """A process that says when it is warm, runs a round for each line that it is sent, and ends with its ceilings."""

    def __init__(self, name: str, command: list[str], variables: dict[str, str] | None = None) -> None:
        self.name = name
        self.rounds: list[Figures] = []
        print(f"compare: warming up {name}", file=sys.stderr)
        environment = (variables or {}) | dict(os.environ)
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment)
        self.facts = self.answer()

    def answer(self) -> Figures:
        assert self.process.stdout
        for line in self.process.stdout:
            if line.startswith(b"{"):  # libraries may print too
                return dict(json.loads(line))
        raise SideStoppedError(f"{self.name} stopped with exit code {self.process.wait()}")

    def run_round(self) -> None:
        assert self.process.stdin
        with contextlib.suppress(BrokenPipeError):  # the missing answer says more
            os.write(self.process.stdin.fileno(), b"\n")
        self.rounds.append(self.answer())
        if not math.isfinite(self.rounds[-1]["loss"] or math.nan):
            raise SideStoppedError(f"{self.name}'s loss is not a number, so its speed would mean nothing")

    def finish(self) -> None:
        assert self.process.stdin
        self.process.stdin.close()
        self.facts |= self.answer()
        self.process.wait()


def start_rivals(ours: Side, options: argparse.Namespace, sides: list[Side]) -> dict[str, str]:
    """Adds PyTorch's sides. Returns why any compiled one could not start, as when there is no C compiler."""
    command = [options.python, str(HERE / "torch_steps.py"), json.dumps(ours.facts)]
    variables = {"THP_MEM_ALLOC_ENABLE": "1"}  # huge pages, which gpuaccept uses too
    sides.append(Side("PyTorch eager", command, variables))
    if sides[-1].facts["parameters"] != ours.facts["parameters"]:
        raise SideStoppedError(f"the models differ: PyTorch's has {sides[-1].facts['parameters']} parameters")
    left_out = {}
    for mode in options.compile or ([] if ours.facts["device"] == "cpu" else ["default", "reduce-overhead"]):
        name = f"torch.compile {mode}"
        try:
            if mode != "none":
                sides.append(Side(name, [*command, "--compile", mode], variables))
        except SideStoppedError as error:
            left_out[name] = str(error)
    return left_out


def spread(values: list[float]) -> dict[str, float]:
    return {"median": statistics.median(values), "least": min(values), "most": max(values)}


def summarise(sides: list[Side]) -> Figures:
    facts = sides[0].facts
    # On one core, CPU time is the step's time without what other processes took from it.
    clock = "step_cpu_seconds" if facts["device"] == "cpu" and len(os.sched_getaffinity(0)) == 1 else "step_seconds"
    ceiling = max(side.facts["gemm_tflops"] for side in sides)
    rows = []
    for side in sides:
        seconds = spread([each[clock] for each in side.rounds])
        tflops = facts["flops_per_step"] / seconds["median"] / 1e12
        pairs = zip(side.rounds, sides[0].rounds, strict=True)
        rows.append(
            {
                "name": side.name,
                "step_seconds": seconds,
                "samples_per_second": facts["batch_size_per_gpu"] / seconds["median"],
                "tflops": tflops,
                "gemm_tflops": side.facts["gemm_tflops"],
                "share_of_best_gemm": tflops / ceiling,
                "peak_memory_bytes": max(each["peak_memory_bytes"] for each in side.rounds),
                "our_speed_up": spread([theirs[clock] / ours[clock] for theirs, ours in pairs]),
            }
        )
    version = sides[1].facts["version"]
    return facts | {"torch": version, "clock": clock, "rounds": len(sides[0].rounds), "sides": rows}


def as_text(result: Figures) -> str:
    clock = "CPU time" if result["clock"] == "step_cpu_seconds" else "elapsed time"
    lines = [
        "{model} ({size}), batch {batch_size_per_gpu}, {precision}, on {device_name}".format_map(result),
        f"PyTorch {result['torch']}; medians of {result['rounds']} alternating rounds, in {clock}",
        "",
        f"{'':<30}{'Step ms':>10}{'Samples/s':>11}{'TFLOP/s':>9}{'Of GEMM':>9}{'Memory MiB':>12}  Our speed-up (range)",
    ]
    for row in result["sides"]:
        ratio = (
            "" if row["name"] == OURS else "  {median:.2f}x ({least:.2f} to {most:.2f})".format_map(row["our_speed_up"])
        )
        lines.append(
            f"{row['name']:<30}{1e3 * row['step_seconds']['median']:>10.2f}{row['samples_per_second']:>11.5g}"
            f"{row['tflops']:>9.3g}{row['share_of_best_gemm']:>9.0%}{row['peak_memory_bytes'] / 2**20:>12.0f}{ratio}"
        )
    lines += [f"{name:<30}not measured: {reason}" for name, reason in result["left_out"].items()]
    if result["precision"] == "fp8":
        lines.append("PyTorch ran in bf16, since it has no FP8 training of its own.")
    ours, theirs = (row["gemm_tflops"] for row in result["sides"][:2])
    lines += [
        "",
        f"A plain GEMM reaches {ours:.3g} TFLOP/s in gpuaccept and {theirs:.3g} in PyTorch; shares are of the best.",
        f"A plain copy moves {result['copy_gb_per_second']:.1f} GB/s.",
    ]
    return "\n".join(lines)


def parse_options() -> tuple[argparse.Namespace, list[str]]:
    beside = [HERE.parent / "bin/gpuaccept", HERE.parents[1] / "build/bin/gpuaccept"]  # in the bundle; in the source
    program = next((str(path) for path in beside if path.exists()), OURS)
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--program", default=program, help="gpuaccept (the one beside this script, else on PATH)")
    parser.add_argument("--python", default=sys.executable, help="a Python that has torch (this one)")
    parser.add_argument("--rounds", "--repeats", type=int, default=5, help="turns for each side (5)")
    parser.add_argument("--cores", type=int, help="keep every side to this many CPUs (all)")
    parser.add_argument(
        "--compile",
        action="append",
        metavar="MODE",
        help="a mode of torch.compile, or none; repeatable (default and reduce-overhead on a GPU, none on the CPU)",
    )
    parser.add_argument("--json", action="store_true", help="print JSON in place of the table")
    options, flags = parser.parse_known_args()
    cpus = sorted(os.sched_getaffinity(0))
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    if options.cores is not None:
        if not 1 <= options.cores <= len(cpus):
            parser.error(f"--cores must be from 1 to {len(cpus)}")
        os.sched_setaffinity(0, cpus[-options.cores :])
    for flag, path in [("--program", options.program), ("--python", options.python)]:
        if not shutil.which(path):
            parser.error(f"{path} was not found; name it with {flag}")
    has_torch = "import importlib.util, sys; sys.exit(importlib.util.find_spec('torch') is None)"
    if subprocess.run([options.python, "-c", has_torch], check=False).returncode != 0:
        parser.error(f"{options.python} has no torch; name a Python that does with --python")
    # The bundle looks for NVIDIA's libraries among the packages of the first python3 on PATH.
    os.environ["PATH"] = os.pathsep.join([os.path.dirname(shutil.which(options.python) or ""), *os.get_exec_path()])
    return options, flags


def main() -> int:
    options, flags = parse_options()
    # gpuaccept makes no progress while it waits its turn, and torch.compile can take many minutes.
    patience = [] if any(flag.startswith("--timeout") for flag in flags) else ["--timeout", "2h"]
    sides: list[Side] = []
    try:
        sides.append(Side(OURS, [options.program, "benchmark", "--paced", *patience, *flags]))
        left_out = start_rivals(sides[0], options, sides)
        for number in range(options.rounds):
            print(f"compare: round {number + 1} of {options.rounds}", file=sys.stderr)
            for side in sides if number % 2 == 0 else reversed(sides):
                side.run_round()
        for side in sides:
            side.finish()
    except SideStoppedError as error:
        print(f"compare: {error}", file=sys.stderr)
        return 1
    finally:
        for side in sides:
            side.process.kill()
    result = summarise(sides) | {"left_out": left_out}
    print(json.dumps(result, indent=2) if options.json else as_text(result))
    return 0


if __name__ == "__main__":
    sys.exit(main())
