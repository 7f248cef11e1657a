"""The tables that are timed: made up here, or read from a folder."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
from sklearn.metrics import log_loss, mean_squared_error
from sklearn.model_selection import train_test_split

TEST_ROWS = 100_000


@dataclass(frozen=True)
class Split:
    name: str
    n_classes: int  # 0 for regression
    X: Any
    X_test: Any
    y: np.ndarray
    y_test: np.ndarray

    def test_loss(self, model: Any, prepare: Callable[[Any], Any] = lambda X: X) -> float:
        if self.n_classes:
            return log_loss(self.y_test, model.predict_proba(prepare(self.X_test)), labels=model.classes_)
        return mean_squared_error(self.y_test, model.predict(prepare(self.X_test)))


def made_up(n_rows: int, n_columns: int, n_classes: int, mixed: bool, seed: int = 0, n_test: int = TEST_ROWS) -> Split:
    """Normal columns, or with `mixed` one in four each normal, skewed, few-valued and 20% missing."""
    random = np.random.default_rng(seed)
    X = random.standard_normal((n_rows + n_test, n_columns), np.float32)
    n_used = min(n_columns, 20)
    used = X[:, :n_used]
    signals = np.stack(
        [
            used @ (random.normal(size=n_used) / np.sqrt(np.arange(1, n_used + 1))).astype(np.float32)
            + np.prod(used[:, random.choice(n_used, 2, replace=False)], axis=1)
            + np.sin(2 * used[:, random.integers(n_used)])
            for _ in range(n_classes if n_classes > 2 else 1)
        ],
        axis=1,
    )
    if n_classes > 2:
        y = (signals + random.gumbel(size=signals.shape)).argmax(axis=1)
    else:
        y = signals[:, 0] + random.logistic(size=len(X))
        y = (y > 0).astype(np.int64) if n_classes else y
    for index in range(n_columns if mixed else 0):
        column = X[:, index]
        if index % 4 == 1:
            column[:] = np.exp(2 * column)
        elif index % 4 == 2:
            column[:] = np.digitize(column, np.sort(random.normal(size=random.integers(1, 12))))
        elif index % 4 == 3:
            column[random.random(len(X)) < 0.2] = np.nan
    task = f"{n_classes} classes" if n_classes else "regression"
    name = f"{n_rows:,} x {n_columns}, {task}{', mixed' if mixed else ''}"
    return Split(name, n_classes, X[:n_rows], X[n_rows:], y[:n_rows], y[n_rows:])


def as_text_frame(split: Split) -> Split:
    """A mixed table as a pandas frame, in which the few-valued columns and one with 200 labels are text."""

    def convert(X: np.ndarray) -> pd.DataFrame:
        frame = pd.DataFrame(X).add_prefix("x")
        frame["x0"] = np.clip(frame["x0"] * 40, -100, 99).round()
        return frame.assign(
            **{name: "label " + frame[name].astype(int).astype(str) for name in ["x0", *frame.columns[2::4]]}
        )

    return replace(split, name=f"{split.name}, text", X=convert(split.X), X_test=convert(split.X_test))


def sparse(one_hot: bool, n_rows: int = 100_000) -> Split:
    """Ten skewed categories as 1,918 flags, or 20,000 uniform columns of which 0.1% is filled."""
    random, n_all = np.random.default_rng(0), n_rows + TEST_ROWS
    if one_hot:
        sizes = np.array([3, 5, 10, 20, 30, 50, 100, 200, 500, 1000])
        columns = (random.random((n_all, len(sizes))) ** 2 * sizes).astype(int) + np.cumsum(sizes) - sizes
        X = scipy.sparse.csr_matrix((np.ones(columns.size), columns.ravel(), np.arange(n_all + 1) * len(sizes)))
    else:
        X = scipy.sparse.random(n_all, 20_000, 0.001, "csr", random_state=random)
    y = (X @ random.normal(size=X.shape[1]) + 0.5 * random.normal(size=n_all) > 0).astype(int)
    name = f"{n_rows:,} x {X.shape[1]:,}, {'one-hot' if one_hot else '0.1% filled'}"
    return Split(name, 2, X[:n_rows], X[n_rows:], y[:n_rows], y[n_rows:])


def real(folder: Path, min_rows: int) -> Iterator[Split]:
    """Parquet files with a `target` column, listed in the folder's `index.json` by name, file, task and rows."""
    for entry in json.loads((folder / "index.json").read_text()):
        if entry["rows"] > min_rows:
            X = pd.read_parquet(folder / entry["file"])
            y = X.pop("target").to_numpy()
            n_classes = 0 if entry["task"] == "regression" else len(np.unique(y))
            parts = train_test_split(X, y, test_size=0.25, random_state=0, stratify=y if n_classes else None)
            yield Split(entry["name"], n_classes, *parts)
