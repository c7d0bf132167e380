"""What the tests of `launch` share, under Slurm and under ssh."""

import contextlib
import functools
import io
import json
import os
import re
import signal

import h5py
import numpy
from launching import NVML, wait_until

SITE_PLAN = """[fabric]
only = "all_reduce"
min_bytes = "2M"
max_bytes = "2M"
[[test]]
model = "transformer"
warmup_iterations = 2
active_iterations = 5
"""
# For tests that run beside others, which slow the virtual nodes and their links unevenly.
ANY_SPEED = "fabric.cpu_least_mib_count = 1000\nstraggler.rough_fail_above = inf\nstalls.fail_from = inf\n"
ON_CPUS = ("--device", "cpu", "--output", "r.h5", "--json", "v.json")
ANY_LINKS = ("--policy", "any-links.toml")
ENDLESS = (*ON_CPUS, *ANY_LINKS, "--plan", "site.toml", "--duration", "1h")

# A shell's lines that give each node two sound emulated GPUs.
EMULATED_NODE = f"""h=$(hostname -s)
export LD_LIBRARY_PATH={NVML} FAKE_GRAPH_WALL_MS=160 FAKE_GPUS=2 FAKE_HOST=${{h#n}}
export FAKE_NETWORK_MB_PER_SECOND=9500 FAKE_NVLINK_MB_PER_SECOND=40000
"""


def with_site_files(folder):
    (folder / "site.toml").write_text(SITE_PLAN)
    (folder / "any-links.toml").write_text(ANY_SPEED)
    return folder


def flags_for_emulated_gpus(folder, each_node_first=True):
    """With these, they can pass. The LSTM takes the least CPU time to emulate."""
    (folder / "policy.toml").write_text("[run]\nallow_tiny_model = true\n[fabric]\nleast_mib_count = 1\n")
    row = "[[test]]\nmodel = 'lstm'\nsize = 'tiny'\nwarmup_iterations = 2\nactive_iterations = 10\n"
    fabric = (
        "[fabric]\nonly = 'all_reduce'\nmin_bytes = '1M'\nmax_bytes = '1M'\niterations = 5\nwarmup_iterations = 1\n"
    )
    (folder / "site.toml").write_text(fabric + (f"{row}nodes = 1\n" if each_node_first else "") + row)
    return ("--plan", "site.toml", "--policy", "policy.toml")


def verdict_in(folder, name="v.json"):
    """With the hosts of each check that failed."""
    verdict = json.loads((folder / name).read_text())
    return verdict, {check["id"]: check["hosts"] for check in verdict["checks"] if check["status"] == "fail"}


def wait_for_training(log, attempt=1):
    def trains():
        text = log.read_text() if log.exists() else ""
        assert "Verdict:" not in text, text
        attempts = re.split(r"attempt \d+ begins", text)
        return len(attempts) >= attempt and re.search(r"repeat \d", attempts[attempt - 1])

    wait_until(trains)


def signal_ranks(cluster, nodes, number):
    for pid in [pid for node in nodes for pid in cluster.ranks_on(node)]:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)


SOAK_SECONDS = 12
# A checked soak earns its time in segments of some 20 s, which would make this test a long one.
SOAK = (*ON_CPUS, *ANY_LINKS, "--plan", "soak.toml", "--timeout", 12, "--checkpoint-interval", 0.25, "--unchecked")


def write_soak_plan(folder):
    soak = f"soak = true\nnodes = 'all'\nduration = '{SOAK_SECONDS}s'\nrepeats = 1"
    brief_fabric = SITE_PLAN.replace("[fabric]", "[fabric]\nno_pairs = true\niterations = 1")  # it runs seven times
    (folder / "soak.toml").write_text(brief_fabric.replace("active_iterations = 5", soak))


def soaked_seconds(attempt):
    return sum(
        float(numpy.nansum(test["repeat_end_seconds"][:, 0] - test["repeat_start_seconds"][:, 0]))
        for test in attempt["training"].values()
    )


def has_soaked(results, attempt, seconds):
    with h5py.File(io.BytesIO(results.read_bytes())) as file:
        is_that_attempt = len(file.get("attempts", ())) + 1 == attempt
        return is_that_attempt and "training" in file and soaked_seconds(file) > seconds


def lose_six_nodes(cluster, log):
    """Of eight, in a soak. One loses its power, and the others their ranks."""
    losses = {"n8": "KILL", "n2": "KILL", "n6": "power", "n1": "SEGV", "n7": "BUS", "n5": "KILL"}
    for attempt, (node, loss) in enumerate(losses.items(), start=1):
        wait_for_training(log, attempt)
        has_had = functools.partial(has_soaked, log.with_name("r.h5"), attempt)
        if attempt <= 2:  # two deaths of one signal are two faults only with progress between them
            wait_until(functools.partial(has_had, seconds=1))
        elif float(re.findall(r"([\d.]+) s of \d+ s is left", log.read_text())[-1]) > SOAK_SECONDS / 2:
            # On a busy machine checkpoints come late, and to wait for them all could take the whole soak.
            wait_until(functools.partial(has_had, seconds=0))
        if loss == "power":
            cluster.control("crash", node)
        else:
            signal_ranks(cluster, [node], signal.Signals[f"SIG{loss}"])


def check_soak_of_survivors(folder, log):
    verdict, _ = verdict_in(folder)
    assert verdict["exclude"] == "n[1-2,5-8]", log
    with h5py.File(folder / "r.h5") as file:
        assert file.attrs["complete"] == 1 and len(file["attempts"]) == 6, log
        *cut_short, last = [soaked_seconds(attempt) for attempt in (*file["attempts"].values(), file)]
        [soak] = file["training"].values()
        segment_ends = soak["window_end_seconds"][...] - soak["window_start_seconds"][0]
        [left], [credited] = file["plan/seconds"][...], file["plan/credited_seconds"][...]
    assert left + credited == SOAK_SECONDS and 0.5 * sum(cut_short) < credited <= sum(cut_short), (cut_short, log)
    announced = [float(each) for each in re.findall(r"([\d.]+) s of \d+ s is left", log)]
    assert announced == sorted(announced, reverse=True) and abs(announced[-1] - left) < 0.06, log
    assert last < 1.5 * left, log
    assert (segment_ends[:-1] < left).all() and 0.9 * left < last, (segment_ends, last, log)
