"""python3 plot_scaling.py RESULTS.h5 scaling.png loads the steps into pandas, and plots scaling."""

import sys

import h5py
import pandas as pd


def load_repeats(path: str) -> pd.DataFrame:
    """A row for each repeat of each training test, in every attempt."""
    rows = []
    with h5py.File(path) as file:
        attempts = [*file.get("attempts", {}).values(), file]  # the root holds the last one
        for name, test in (item for attempt in attempts for item in attempt.get("training", {}).items()):
            gpus, batch = test.attrs["world_size"], test.attrs["batch_size_per_gpu"]
            for seconds in test["step_seconds"]:  # [rank, step], and NaN where never run
                steps = pd.DataFrame(seconds, dtype=float).dropna(axis="columns")
                if not steps.empty:
                    rate = gpus * batch * steps.shape[1] / steps.sum(axis="columns").max()
                    rows.append((name, test.attrs["model"], gpus, rate))
    return pd.DataFrame(rows, columns=["test", "model", "gpus", "samples_per_second"])


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit("usage: plot_scaling.py RESULTS.h5 IMAGE.png")
    scaling = load_repeats(sys.argv[1]).pivot_table(index="gpus", columns="model", values="samples_per_second")
    print(scaling.round(1).to_csv())
    axes = scaling.plot(marker="o", loglog=True, xlabel="GPUs", ylabel="samples/s")
    axes.figure.savefig(sys.argv[2])
