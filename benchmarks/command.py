"""The command against a pandas and LightGBM script, as whole processes: `python -m benchmarks.command [ROWS]`."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
from sklearn.metrics import log_loss

from benchmarks.libraries import OURS
from benchmarks.tables import made_up
from benchmarks.timing import lead, medians, print_header, print_row, show_time

PEER, _TURNS = "pandas and LightGBM", 3
_READ = """
import sys, lightgbm, pandas
path, n_threads = sys.argv[1], int(sys.argv[2])
X = pandas.read_csv(path, engine="pyarrow") if path.endswith(".csv") else pandas.read_parquet(path)
y = X.pop("y")
X = X.astype({name: "category" for name in X.select_dtypes(exclude="number")})
"""
_SCRIPTS = {
    "fit": f"""{_READ}
settings = dict(objective="binary", num_threads=n_threads, verbose=-1)
lightgbm.train(settings, lightgbm.Dataset(X, y), 100).save_model("peer.txt")
""",
    "predict": f"""{_READ}
chances = lightgbm.Booster(model_file="peer.txt").predict(X, num_threads=n_threads)
result = pandas.DataFrame({{"prediction": (chances > 0.5).astype(int), "probability_1": chances}})
result.to_csv("peer.csv", index=False)
""",
}
# The peak that the system keeps is inherited, so the command is started from a small process.
_PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss >> (20 if sys.platform == "darwin" else 10))
"""


def write_table(path: Path, X: np.ndarray, y: np.ndarray, mixed: bool) -> None:
    """With `mixed`, the few-valued columns are whole numbers and words in turn."""
    columns = {}
    for index, values in enumerate(X.T):
        if mixed and index % 4 == 2:
            codes = pa.array(values.astype(np.int64))
            columns[f"x{index}"] = codes if index % 8 == 2 else pa.array([f"kind {n}" for n in range(13)]).take(codes)
        else:
            columns[f"x{index}"] = pa.array(values, from_pandas=True)
    if path.suffix == ".csv":
        pa.csv.write_csv(pa.table(columns | {"y": y}), path, pa.csv.WriteOptions(quoting_style="none"))
    else:
        pa.parquet.write_table(pa.table(columns | {"y": y}), path)


def python(folder: Path, *arguments: str) -> str:
    environment = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
    # An installed package has its bytecode. Without any, a checkout would be compiled again at every start.
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True, text=True).stdout


def our_arguments(job: str, data: str, n_threads: int = 2) -> list[str]:
    own = [data, "-t", "y", "-o", "m.sgw", "--rounds", "100"] if job == "fit" else ["m.sgw", data, "-o", "ours.csv"]
    return ["-m", "stagewise", job, *own, "--threads", str(n_threads)]


def processes(folder: Path, job: str, data: str, n_threads: int = 2) -> dict[str, Callable[[], str]]:
    """Ours and the peer's, to "fit" or to "predict"."""
    return {
        OURS: partial(python, folder, *our_arguments(job, data, n_threads)),
        PEER: partial(python, folder, "-c", _SCRIPTS[job], data, str(n_threads)),
    }


def held_out_loss(folder: Path, library: str, y_test: np.ndarray) -> float:
    """Of the model that was last fitted in the folder, on its test.csv."""
    processes(folder, "predict", "test.csv")[library]()
    return log_loss(y_test, pd.read_csv(folder / ("ours.csv" if library == OURS else "peer.csv"))["probability_1"])


def main(n_rows: int = 1_000_000) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        print_header("Whole processes, two threads", OURS, PEER, "lead", "test log loss")
        for n_columns, mixed in ((28, False), (20, True)):
            split = made_up(n_rows, n_columns, 2, mixed)
            write_table(folder / "train.csv", split.X, split.y, mixed)
            write_table(folder / "test.csv", split.X_test, split.y_test, mixed)
            processes(folder, "fit", "test.csv")[OURS]()  # compiles, if that is still to do
            for job in _SCRIPTS:
                errors = [held_out_loss(folder, each, split.y_test) for each in (OURS, PEER) if job == "predict"]
                seconds = medians(processes(folder, job, "train.csv"), _TURNS)
                cells = *map(show_time, seconds.values()), f"{lead(seconds):.1f}x"
                print_row(f"{job} {split.name}", *cells, " and ".join(f"{each:.4f}" for each in errors))
        helping = medians({OURS: partial(python, folder, "-m", "stagewise", "--help")}, 9)[OURS]
        print_row("--help", show_time(helping), "", "", "")

        print_header("Peak memory of predict", "MiB")
        header, _, body = (folder / "train.csv").read_bytes().partition(b"\n")
        for n_copies in (1, 4):
            (folder / "long.csv").write_bytes(header + b"\n" + body * n_copies)
            peak = python(folder, "-c", _PEAK, sys.executable, *our_arguments("predict", "long.csv"))
            print_row(f"{n_rows * n_copies:,} rows", peak.strip())


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
