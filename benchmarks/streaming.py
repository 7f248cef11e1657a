"""A fit from Parquet files, beside XGBoost's external memory: python -m benchmarks.streaming --help. Linux only."""

import argparse
import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.libraries import OURS
from benchmarks.timing import print_header, print_row, show_time

_FILE_ROWS, _TEST_ROWS = 1_000_000, 100_000


def made_up_part(n_rows: int, n_columns: int, seed: int) -> pa.Table:
    """Normal float32 columns and a class "y". Parts of any seed follow one rule."""
    X = (random := np.random.default_rng(seed)).standard_normal((n_columns, n_rows), np.float32)
    slopes = np.cos(np.arange(20, dtype=np.float32)) / np.sqrt(np.arange(1, 21, dtype=np.float32))
    signal = slopes @ X[:20] + X[1] * X[4] + np.sin(2 * X[7]) + random.logistic(size=n_rows)
    return pa.table({f"x{index}": column for index, column in enumerate(X)} | {"y": (signal > 0).astype(np.int64)})


def as_arrays(table: pa.Table) -> tuple[np.ndarray, np.ndarray]:
    return np.column_stack([each.to_numpy() for each in table.columns[:-1]]), table["y"].to_numpy()


def _fit_ours(files: list[str], n_rounds: int) -> Any:
    import pyarrow.dataset

    from stagewise import GBMClassifier

    model = GBMClassifier(n_estimators=n_rounds, n_jobs=2).fit(pyarrow.dataset.dataset(files), "y")
    return lambda X: model.predict_proba(X)[:, 1]


def _fit_xgboost(files: list[str], n_rounds: int) -> Any:
    import xgboost

    class Files(xgboost.DataIter):
        def reset(self) -> None:
            self.unread = list(files)

        def next(self, input_data: Any) -> bool:
            if not self.unread:
                return False
            X, y = as_arrays(pq.read_table(self.unread.pop(0)))
            input_data(data=X, label=y)
            return True

    settings = {"objective": "binary:logistic", "learning_rate": 0.1, "reg_lambda": 0, "max_bin": 255, "nthread": 2}
    with tempfile.TemporaryDirectory() as cache:
        (batches := Files(cache_prefix=f"{cache}/pages")).reset()
        matrix = xgboost.ExtMemQuantileDMatrix(batches, max_bin=255, nthread=2)
        # Depth-wise growth reads the pages once a level. Leaf-wise it reads them for every split, and is slower.
        booster = xgboost.train(settings | {"max_depth": 5}, matrix, n_rounds)
        del matrix
    return booster.inplace_predict


def _measure(library: str, folder: str, n_rounds: str) -> None:
    from sklearn.metrics import log_loss

    files, start = sorted(map(str, Path(folder).glob("*.parquet"))), time.perf_counter()
    predict = (_fit_ours if library == OURS else _fit_xgboost)(files, int(n_rounds))
    seconds, peak = time.perf_counter() - start, re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]
    X, y = as_arrays(made_up_part(_TEST_ROWS, len(pq.read_schema(files[0])) - 1, seed=10**6))
    print(json.dumps([seconds, int(peak) * 1024, log_loss(y, predict(X))]))


def _in_a_process(library: str, folder: Path, n_rounds: int) -> list[float]:
    command = [sys.executable, "-m", "benchmarks.streaming", "--measure", library, str(folder), str(n_rounds)]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.splitlines()[-1])


def _write_files(folder: Path, n_rows: int, n_columns: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for number, first in enumerate(range(0, n_rows, _FILE_ROWS)):
        if not (path := folder / f"{number:05}.parquet").exists():
            pq.write_table(made_up_part(min(_FILE_ROWS, n_rows - first), n_columns, number), path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=20_000_000)
    parser.add_argument("--columns", type=int, default=50)
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--folder", help="where to keep the files for another run; otherwise a temporary one")
    parser.add_argument("--libraries", nargs="+", default=[OURS, "xgboost"])
    parser.add_argument("--measure", nargs=3, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.measure:
        _measure(*given.measure)
        return
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(given.folder or temporary, f"{given.rows}x{given.columns}")
        _write_files(folder, given.rows, given.columns)
        print_header(
            f"{given.rows:,} x {given.columns} from Parquet, {given.rounds} rounds", "time", "peak", "test loss"
        )
        for library in given.libraries:
            seconds, peak, loss = _in_a_process(library, folder, given.rounds)
            print_row(library, show_time(seconds), f"{peak / 1e9:.2f} GB", f"{loss:.5f}")


if __name__ == "__main__":
    main()
