"""Seeded tables, a fit below the estimators, and exact comparisons."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
from numpy.testing import assert_array_equal

from stagewise.boosting.holder import Targets
from stagewise.boosting.plan import Plan, Problem
from stagewise.boosting.training import train
from stagewise.data.schema import learn_schema
from stagewise.losses import LogLoss, MultinomialLogLoss, SquaredError
from stagewise.trees.grower import TreeSettings

LOSSES = {"regression": SquaredError(), "binary": LogLoss(), "multiclass": MultinomialLogLoss(3)}
CONTAINERS = {  # each converts a pandas frame
    "pandas": lambda frame: frame,
    "nullable": lambda frame: frame.convert_dtypes(),
    "pandas on arrow": lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
    "polars": pl.from_pandas,
    "arrow": lambda frame: pa.Table.from_pandas(frame, preserve_index=False),
    "records": lambda frame: frame.to_dict("records"),
    "objects": lambda frame: frame.to_numpy(object),
    "lists": lambda frame: frame.to_numpy(object).tolist(),
}


def numeric_table(n_rows=500, seed=0):
    """Four normal columns, and a noisy target that depends on the first three."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 4))
    return X, X[:, 0] + np.sin(2 * X[:, 1]) + X[:, 0] * X[:, 2] + 0.3 * rng.normal(size=n_rows)


def mixed_table(n_rows=1000, seed=0, n_shops=0):
    """Every kind of column that the engine treats in its own way, each with an effect on the target."""
    rng = np.random.default_rng(seed)
    smooth, gappy, skewed = rng.normal(size=n_rows), rng.normal(size=n_rows), rng.lognormal(size=n_rows)
    count, flag, is_gap = rng.integers(5, size=n_rows), rng.random(n_rows) < 0.3, rng.random(n_rows) < 0.2
    y = smooth + np.where(is_gap, 1.0, np.sin(2 * gappy)) + np.log(skewed) * flag + 0.3 * count
    columns = {"smooth": smooth, "gappy": np.where(is_gap, np.nan, gappy), "skewed": skewed}
    columns |= {"count": count, "flag": flag}
    for name, n_levels in {"colour": 3, "town": 25, "shop": n_shops}.items():
        if n_levels:
            shares = 1 / np.arange(1, n_levels + 1) ** (1.3 if name == "town" else 0.0)
            levels = rng.choice(n_levels, n_rows, p=shares / shares.sum())
            y += rng.normal(size=n_levels)[levels]
            columns[name] = [None if (name, level) == ("town", 2) else f"{name} {level}" for level in levels]
    return pd.DataFrame(columns), y + 0.5 * rng.normal(size=n_rows)


def classes_of(y, n_classes):
    """Class numbers from equal slices of a numeric target."""
    return np.searchsorted(np.quantile(y, np.arange(1, n_classes) / n_classes), y)


def targets_for(task, y):
    return y if task == "regression" else classes_of(y, 2 if task == "binary" else 3)


def random_weights(n_rows, seed=0):
    weights = np.random.default_rng(seed).lognormal(size=n_rows)
    return weights / weights.mean()


def make_problem(X, y, weights=None, n_validation=0):
    """The last `n_validation` rows are only scored."""
    schema, table = learn_schema(X)
    targets = Targets(np.asarray(y, np.float64), weights, len(y) - n_validation)
    return Problem(schema=schema, tables=[table], rows=None, targets=targets)


def make_plan(loss, trees, **options):
    settings = TreeSettings(**{"learning_rate": 0.3, "max_leaf_nodes": 12, "min_samples_leaf": 8} | trees)
    return Plan(loss=loss, trees=settings, **{"n_rounds": 3} | options)


def raw_scores(estimator, X):
    return getattr(estimator, "decision_function", estimator.predict)(X)


def fingerprint(model):
    """Every bit of a model's bins and trees, by name."""
    parts = {"init": model.init} | {f"bins {index}": column.table for index, column in enumerate(model.bins)}
    for index, tree in enumerate(model.trees):
        parts |= {f"tree {index} {name}": np.asarray(part) for name, part in tree._asdict().items()}
    return {name: part.tobytes() for name, part in parts.items()}


def train_fingerprint(problem, plan):
    model, history = train(problem, plan)
    return fingerprint(model) | {name: curve.tobytes() for name, curve in history.curves().items()}


def assert_same_fit(estimator, other):
    """The same bins, trees and history, bit for bit."""
    assert fingerprint(estimator._model) == fingerprint(other._model)
    assert estimator.history_.keys() == other.history_.keys()
    for name, curve in estimator.history_.items():
        assert_array_equal(curve, other.history_[name])
