"""How closely ONNX Runtime and LightGBM reproduce exported models on real tables, and what an export costs."""

import argparse
import json
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
import onnxruntime
import pandas as pd

from benchmarks.tables import Split, real
from benchmarks.timing import print_header, print_row, show_time
from stagewise import GBMClassifier, GBMRegressor

N_THREADS, N_ROUNDS = 2, 100
MOST_TEST_ROWS = 10_000


def timed(call: Callable[..., Any], *arguments: Any) -> tuple[Any, str]:
    start = time.perf_counter()
    return call(*arguments), show_time(time.perf_counter() - start)


def as_numbers(column: pd.Series, input_type: str) -> np.ndarray:
    if column.dtype.kind not in "Mm":
        return column.to_numpy(float, na_value=np.nan) if "double" in input_type else column.to_numpy()
    ticks = column.dt.as_unit("ns").array.asi8
    return np.where(column.isna(), np.nan, ticks // 10**9 + ticks % 10**9 / 1e9) if "double" in input_type else ticks


def run_onnx(session: onnxruntime.InferenceSession, X: pd.DataFrame) -> np.ndarray:
    missing = json.loads(session.get_modelmeta().custom_metadata_map["missing_labels"])
    feed = {
        each.name: X[each.name].astype(object).fillna(missing[each.name]).to_numpy(object)
        if each.name in missing
        else as_numbers(X[each.name], each.type)
        for each in session.get_inputs()
    }
    return session.run(None, feed)[-1]


def for_lightgbm(X: pd.DataFrame, schema: Any) -> pd.DataFrame:
    def convert(name: str) -> Any:
        if not schema[name].is_category:
            return as_numbers(X[name], "double")
        column = X[name].astype(object)
        return column.where(column.isin(schema[name].labels) | column.isna(), "<unseen>").astype("category")

    return pd.DataFrame({name: convert(name) for name in X})


def fit_and_export(split: Split, X: pd.DataFrame, path: Path, **options: Any) -> tuple[Any, np.ndarray, list[str]]:
    """The model, its predictions, and the cells that describe the export."""
    model = (GBMClassifier if split.n_classes else GBMRegressor)(n_jobs=N_THREADS, verbose=False, **options)
    model.fit(split.X, split.y)
    _, seconds = timed(model.export, path)
    expected = model.predict_proba(X) if split.n_classes else model.predict(X)
    return model, expected, [seconds, f"{path.stat().st_size / 1e6:.2f} MB"]


def show_difference(found: np.ndarray, expected: np.ndarray) -> str:
    """Regression's is relative to the largest prediction, so that units do not matter."""
    scale = np.abs(expected).max() if expected.ndim == 1 else 1.0
    expected = expected[:, 1] if found.ndim < expected.ndim else expected
    return f"{np.abs(found - expected).max() / scale:.1e}"


def compare(split: Split, folder: Path) -> None:
    X, options = split.X_test[:MOST_TEST_ROWS], onnxruntime.SessionOptions()
    options.intra_op_num_threads = N_THREADS
    _, expected, costs = fit_and_export(split, X, folder / "model.onnx")
    session, loading = timed(onnxruntime.InferenceSession, folder / "model.onnx", options)
    cells = [show_difference(run_onnx(session, X), expected), *costs, loading]

    model, expected, costs = fit_and_export(split, X, folder / "model.txt", n_estimators=N_ROUNDS)
    booster = lightgbm.Booster(model_file=folder / "model.txt")
    found = booster.predict(for_lightgbm(X, model.schema_), num_threads=N_THREADS)
    print_row(split.name, *cells, show_difference(found, expected), *costs)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.export", description=__doc__)
    parser.add_argument("--data", type=Path, required=True, metavar="FOLDER", help="Parquet files and an index.json")
    parser.add_argument("--only", nargs="+", metavar="NAME", help="some of the tables in the index")
    arguments = parser.parse_args()
    names = [entry["name"] for entry in json.loads((arguments.data / "index.json").read_text())]
    if unknown := set(arguments.only or ()) - set(names):
        parser.error(f"the index has no table {', '.join(sorted(unknown))}")
    warnings.filterwarnings("ignore", "LightGBM reads an unseen label as missing")  # `for_lightgbm` does as it asks
    print(f"ONNX: the default model. LightGBM: {N_ROUNDS} rounds. Differences are the greatest on held-out rows.")
    print_header("Table", "ONNX difference", "export", "size", "load", "LightGBM difference", "export", "size")
    with tempfile.TemporaryDirectory() as folder:
        for split in real(arguments.data, min_rows=0):
            if split.name in (arguments.only or names):
                compare(split, Path(folder))


if __name__ == "__main__":
    main()
