"""Tables and models of other shapes than the base case's."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.matrix.case import BASE_COLUMNS, SEED, TEST_ROWS, Case, mixed, only
from benchmarks.matrix.race import Cell, Conditions
from benchmarks.tables import Split


def skewed_levels(random: np.random.Generator, n_rows: int, sizes: np.ndarray) -> np.ndarray:
    """A column for each size, whose first levels are the commonest."""
    return (random.random((n_rows, len(sizes))) ** 3 * sizes).astype(np.int64)


def labelled(X: Any, signal: np.ndarray, n_rows: int) -> Split:
    noise = np.random.default_rng(SEED + 1).logistic(size=len(signal))
    y = (2 * (signal - signal.mean()) / signal.std() + noise > 0).astype(np.int64)
    return Split("", 2, X[:n_rows], X[n_rows:], y[:n_rows], y[n_rows:])


def _flags(n_rows: int) -> Split:
    random = np.random.default_rng(SEED)
    X = (random.random((n_rows + TEST_ROWS, 100), np.float32) < np.geomspace(0.5, 0.005, 100)).astype(np.float32)
    X[:, ::25] = random.normal(size=(len(X), 4))
    return labelled(X, X @ random.normal(size=100) + 2 * X[:, 1] * X[:, 25], n_rows)


def _categories(sizes: list[int], n_numbers: int, n_rows: int) -> Split:
    random = np.random.default_rng(SEED)
    levels = skewed_levels(random, n_rows + TEST_ROWS, np.array(sizes))
    numbers = random.standard_normal((len(levels), n_numbers), np.float32)
    signal = numbers.sum(axis=1) / 2 + sum(random.normal(size=own.max() + 1)[own] for own in levels.T)
    X = pd.DataFrame(levels).add_prefix("c").astype("category").join(pd.DataFrame(numbers).add_prefix("x"))
    return labelled(X, signal, n_rows)


def _gappy(n_rows: int) -> Split:
    split, random = mixed(n_rows), np.random.default_rng(SEED + 1)
    X, X_test = (np.where(random.random(X.shape) < 0.9, np.float32("nan"), X) for X in (split.X, split.X_test))
    return replace(split, X=X, X_test=X_test)


def cells(conditions: Conditions) -> Iterator[Cell]:
    case, few_levels = partial(Case, conditions), np.geomspace(3, 200, BASE_COLUMNS - 4).astype(int).tolist()
    # CatBoost is quickest when it takes categories one-hot, and cannot where they have over 255 levels.
    one_hot = only({}, lgb={}, xgb={}, cat={"one_hot_max_size": 255}, sk={})
    for name, make in {
        "regression": partial(case, partial(mixed, n_classes=0)),
        "300 rows": partial(case, partial(mixed, n_test=3000), 300),
        "2,000,000 x 6, 30 rounds": partial(case, partial(mixed, n_columns=6, n_test=300_000), 2_000_000, n_rounds=30),
        "4,000 x 2,000, 20 rounds": partial(case, partial(mixed, n_columns=2000, n_test=4000), 4000, n_rounds=20),
        "96 flags and 4 numbers": partial(case, _flags),
        "20 categories and 4 numbers": partial(case, partial(_categories, few_levels, 4), parameters=one_hot),
        # XGBoost takes minutes, and scikit-learn refuses the column.
        "100,000 levels, 300,000 x 9, 30 rounds": partial(
            case, partial(_categories, [100_000], 8), 300_000, n_rounds=30, parameters=only({}, lgb={}, cat={})
        ),
        "90% missing": partial(case, _gappy),
        "50 classes, 20,000 rows, 15 rounds": partial(
            case, partial(mixed, n_classes=50, n_test=10_000), 20_000, n_rounds=15
        ),
        "stumps, 300 rounds": partial(case, n_leaves=2, n_rounds=300),
        "1,000 leaves, 30 rounds": partial(case, n_leaves=1000, n_rounds=30),
        "5,000 rounds, 3,000 x 8 regression": partial(
            case, partial(mixed, n_columns=8, n_classes=0, n_test=3000), 3000, n_rounds=5000
        ),
        "one thread": partial(case, n_threads=1),
    }.items():
        yield from make().cells("Shapes", name)
