"""The command against a pandas and LightGBM script, as whole processes: `python -m benchmarks.command [ROWS]`."""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
from sklearn.metrics import log_loss

from benchmarks.libraries import OURS
from benchmarks.tables import made_up
from benchmarks.timing import lead, medians, print_header, print_row, show_time

_PEER, _TURNS = "pandas and LightGBM", 3
_READ = """
import sys, lightgbm, pandas
X = pandas.read_csv(sys.argv[1])
y = X.pop("y")
X = X.astype({name: "category" for name in X.select_dtypes(exclude="number")})
"""
_FIT = f"""{_READ}
settings = dict(objective="binary", num_threads=2, verbose=-1)
lightgbm.train(settings, lightgbm.Dataset(X, y), 100).save_model("peer.txt")
"""
_PREDICT = f"""{_READ}
chances = lightgbm.Booster(model_file="peer.txt").predict(X, num_threads=2)
result = pandas.DataFrame({{"prediction": (chances > 0.5).astype(int), "probability_1": chances}})
result.to_csv("peer.csv", index=False)
"""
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
    pa.csv.write_csv(pa.table(columns | {"y": y}), path, pa.csv.WriteOptions(quoting_style="none"))


def main(n_rows: int = 1_000_000) -> None:
    environment = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)

        def python(*arguments: str) -> str:
            command = [sys.executable, *arguments]
            return subprocess.run(
                command, cwd=folder, env=environment, check=True, capture_output=True, text=True
            ).stdout

        def fit(data: str) -> list[str]:
            return ["-m", "stagewise", "fit", data, "-t", "y", "-o", "m.sgw", "--rounds", "100", "--threads", "2"]

        def predict(*data: str) -> list[str]:
            return ["-m", "stagewise", "predict", "m.sgw", *data, "-o", "ours.csv", "--threads", "2"]

        print_header("Whole processes, two threads", OURS, _PEER, "lead", "test log loss")
        for n_columns, mixed in ((28, False), (20, True)):
            split = made_up(n_rows, n_columns, 2, mixed)
            write_table(folder / "train.csv", split.X, split.y, mixed)
            write_table(folder / "test.csv", split.X_test, split.y_test, mixed)
            python(*fit("test.csv"))  # compiles, if that is still to do
            for job, ours, script in (("fit", fit, _FIT), ("predict", predict, _PREDICT)):
                calls = {OURS: partial(python, *ours("train.csv")), _PEER: partial(python, "-c", script, "train.csv")}
                if job == "predict":
                    python(*predict("test.csv"))
                    python("-c", _PREDICT, "test.csv")
                    chances = (pd.read_csv(folder / each)["probability_1"] for each in ("ours.csv", "peer.csv"))
                    errors = " and ".join(f"{log_loss(split.y_test, each):.4f}" for each in chances)
                seconds = medians(calls, _TURNS)
                cells = *map(show_time, seconds.values()), f"{lead(seconds):.1f}x", errors if job == "predict" else ""
                print_row(f"{job} {split.name}", *cells)
        print_row(
            "--help", show_time(medians({OURS: partial(python, "-m", "stagewise", "--help")}, 9)[OURS]), "", "", ""
        )

        print_header("Peak memory of predict", "MiB")
        header, _, body = (folder / "train.csv").read_bytes().partition(b"\n")
        for n_copies in (1, 4):
            (folder / "long.csv").write_bytes(header + b"\n" + body * n_copies)
            print_row(f"{n_rows * n_copies:,} rows", python("-c", _PEAK, sys.executable, *predict("long.csv")).strip())


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
