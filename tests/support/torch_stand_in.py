#!/usr/bin/env python3
"""Answers compare.py as a Python that runs torch_steps.py would. Its rounds claim 1 s, 2 s, 3 s; it cannot compile.

STAND_IN holds JSON that replaces any of its answers.
"""

import json
import os
import sys

changes = json.loads(os.environ.get("STAND_IN", "{}"))
if sys.argv[1] == "-c":
    sys.exit("missing" in changes)
if "--compile" in sys.argv:
    sys.exit("no compiler")


def answer(**figures: object) -> None:
    print(json.dumps({key: changes.get(key, value) for key, value in figures.items()}), flush=True)


answer(version="stand-in", parameters=json.loads(sys.argv[2])["parameters"])
for seconds, _ in enumerate(sys.stdin, 1):
    answer(step_seconds=10 * seconds, step_cpu_seconds=seconds, loss=1, peak_memory_bytes=1 << 30)
answer(gemm_tflops=1000)
