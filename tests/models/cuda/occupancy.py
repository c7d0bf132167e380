#!/usr/bin/env python3
"""occupancy.py CUOBJDUMP LIBRARY ARCHITECTURE holds each kernel to a least number of warps resident on an SM.

Our kernels are limited by memory, and an SM keeps loads in flight only for the warps that it holds. A kernel's
registers decide how many those are. The counts are ptxas's own, as it left them in the library. No kernel may use
local memory.
"""

import re
import shutil
import subprocess
import sys
from dataclasses import dataclass

SKIPPED = 77

# An SM of compute capability 9.0 or 10.0, from the CUDA C++ Programming Guide's table of technical specifications.
MOST_WARPS = 64
MOST_BLOCKS = 32
SHARED_BYTES = 228 * 1024
RESERVED_SHARED_BYTES = 1024  # for each block
# As in the toolkit's cuda_occupancy.h, a warp takes registers in units of 256, from one quarter of the SM.
QUARTERS = 4
REGISTERS_IN_QUARTER = 16 * 1024
REGISTER_UNIT = 256


@dataclass(frozen=True)
class Floor:
    warps: int = 32
    block_threads: int = 256


# A kernel that is not listed, as a new one is not, is held to Floor().
FLOORS = {
    # A thread has only 32 or 64 bytes in flight, so these need more warps.
    "quantise": Floor(40, 128),
    "transpose_fp8": Floor(48, 128),
    "copy_vectors": Floor(64),
    "sum_word_gradients": Floor(48),
    # Two blocks of llama's rows, so that one loads while the other is at its barriers.
    "normalise_rows": Floor(32, 512),
    "row_norm_gradients": Floor(32, 512),
    "swiglu": Floor(32, 128),
    "turn_heads": Floor(32, 128),
    "turn_gradients_back": Floor(32, 128),
    # A thread has 192 bytes in flight, so fewer warps will do.
    "swiglu_gradients": Floor(24, 128),
    # In fp32 a thread has 64 to 96 bytes in flight.
    "apply_norm_gradients<float>": Floor(24),
    "sum_norm_gradients<float>": Floor(24),
    # A thread has 112 to 176 bytes in flight.
    "checked_update": Floor(16),
    # One position of an LSTM has too few cells to give any SM this many.
    "lstm_cell_gradients": Floor(16),
}


@dataclass(frozen=True)
class Kernel:
    name: str  # with its template's arguments, and without namespaces
    registers: int
    shared_bytes: int
    local_bytes: int

    def floor_key(self) -> str:
        return self.name if self.name in FLOORS else self.name.split("<")[0]

    def resident_warps(self, block_threads: int) -> int:
        warps_in_block = block_threads // 32
        registers_of_warp = -(-self.registers * 32 // REGISTER_UNIT) * REGISTER_UNIT
        warps = min(MOST_WARPS, QUARTERS * (REGISTERS_IN_QUARTER // registers_of_warp))
        blocks = min(MOST_BLOCKS, warps // warps_in_block, SHARED_BYTES // (self.shared_bytes + RESERVED_SHARED_BYTES))
        return blocks * warps_in_block


def output_of(*command: str, given: str = "") -> str:
    return subprocess.run(command, input=given, stdout=subprocess.PIPE, text=True, check=True).stdout


def read_kernels(listing: str) -> list[Kernel]:
    kernels = []
    for signature, usage in re.findall(r"^ Function (.+):\n(.+)", output_of("c++filt", given=listing), re.MULTILINE):
        counts = {key: int(count) for key, count in re.findall(r"(\w+):(\d+)", usage)}
        name = re.sub(r"^void |\w+::|\(anonymous namespace\)::|\(\w+\)(?=\d)", "", signature).split("(")[0]
        kernels.append(Kernel(name, counts["REG"], counts["SHARED"], counts["STACK"] + counts["LOCAL"]))
    return kernels


def main(cuobjdump: str, library: str, architecture: str) -> int:
    if not shutil.which(cuobjdump):
        print("skipped: cuobjdump was not found")
        return SKIPPED
    sections = output_of(cuobjdump, "--dump-resource-usage", library).split("Fatbin elf code")
    built = [text for text in sections if re.search(rf"^arch = {architecture}[af]?$", text, re.MULTILINE)]
    if not built:
        print(f"skipped: the kernels were not built for {architecture}")
        return SKIPPED

    kernels = read_kernels("".join(built))
    faults = [f"{key} is listed, but is no kernel" for key in FLOORS.keys() - {each.floor_key() for each in kernels}]
    print("Registers  Warps  Least  Kernel")
    for kernel in sorted(kernels, key=lambda each: each.name):
        floor = FLOORS.get(kernel.floor_key(), Floor())
        warps = kernel.resident_warps(floor.block_threads)
        print(f"{kernel.registers:9}  {warps:5}  {floor.warps:5}  {kernel.name}")
        if warps < floor.warps:
            faults.append(f"{kernel.name} has {warps} resident warps, and needs {floor.warps}")
        if kernel.local_bytes > 0:
            faults.append(f"{kernel.name} keeps {kernel.local_bytes} bytes in local memory")
    for fault in faults:
        print(f"FAILED on {architecture}: {fault}")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
