"""Fits that must give one model, wherever their rows lie."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.testing import assert_array_equal
from sklearn.model_selection import ShuffleSplit

from stagewise import GBMClassifier, GBMRegressor, GBMSurvival
from stagewise.losses import Loss, Quantile
from stagewise.model.file.envelope import pack
from stagewise.model.file.stored_model import model_to_stored
from tests.support import classes_of, mixed_table


@dataclass(frozen=True)
class Cubic(Loss):
    def terms(self, y, raw):
        error = raw - y
        return np.abs(error) * error * error, 3 * np.abs(error) * error, 6 * np.abs(error) + 1


def make_frame(n_rows=1500, seed=0):
    """Features, then columns to use as targets, weights and roles. Some labels, and one class, come only at the end."""
    frame, y = mixed_table(n_rows, seed, n_shops=n_rows // 5)
    rng, is_late = np.random.default_rng(seed), np.arange(n_rows) >= n_rows - 60
    frame["colour"] = frame["colour"].mask(is_late, "late")
    frame["when"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(n_rows) * 7, "h")
    frame["size"] = pd.Categorical.from_codes(classes_of(y + rng.normal(size=n_rows), 3), ["S", "M", "L"], ordered=True)
    frame["late"] = np.where(is_late, y, np.nan)
    frame["years"] = rng.uniform(0.5, 2, n_rows)
    targets = {"number": y, "second": y * y, "binary": np.where(y > 1, "yes", "no"), "rounded": np.round(y)}
    targets |= {"class": np.where(is_late, 3, classes_of(y, 3)), "events": rng.poisson(np.exp(y / 3))}
    targets |= {"time": np.exp(y / 3), "died": rng.random(n_rows) < 0.7}
    targets["weight"] = rng.integers(4, size=n_rows) / 3
    return frame, pd.DataFrame(targets)


def case(kind, target, weighted=False, **parameters):
    return kind, target, weighted, {"n_estimators": 4, "max_leaf_nodes": 12, "min_samples_leaf": 5} | parameters


STOPS = {"n_estimators": 12, "early_stopping": True, "n_iter_no_change": 2, "learning_rate": 0.7}
CASES = {
    "squared error": case(GBMRegressor, "number"),
    "weights": case(GBMClassifier, "binary", True, class_weight="balanced"),
    "classes": case(GBMClassifier, "class", subsample=0.7, subsample_features=0.5, max_features=0.6),
    "early stopping": case(GBMClassifier, "binary", True, subsample=0.8, scoring="roc_auc", **STOPS),
    "a splitter": case(GBMRegressor, "number", subsample=0.8, cv=ShuffleSplit(1, random_state=0), **STOPS),
    "time": case(GBMRegressor, "number", time_column="when", sampling="goss", **STOPS),
    "groups": case(GBMRegressor, "number", group_column="shop", categorical_features=["count"], **STOPS),
    "mvs": case(GBMClassifier, "class", sampling="mvs", growth="depthwise"),
    "symmetric": case(GBMRegressor, "number", growth="symmetric", max_leaf_nodes=16, max_features=0.5),
    "constraints": case(
        GBMRegressor, "number", monotonic_cst={"smooth": 1, "size": 1}, interaction_cst=[["smooth", "town"]]
    ),
    "dropout": case(GBMRegressor, "number", dropout=0.5, n_estimators=10),
    "poisson": case(GBMRegressor, "events", loss="poisson", exposure_column="years", subsample=0.8),
    "median": case(GBMRegressor, "rounded", loss="absolute_error", l1_regularization=2.0, subsample=0.8),
    "quantiles": case(GBMRegressor, "number", True, loss=Quantile([0.2, 0.5]), l2_regularization=1.0),
    "huber": case(GBMRegressor, "number", True, loss="huber", step="line_search"),
    "exact steps": case(GBMRegressor, "events", loss="tweedie", step="line_search", sampling="mvs"),
    "searched classes": case(GBMClassifier, "class", step="line_search", n_estimators=2),
    "normal": case(GBMRegressor, "number", loss="normal"),
    "vector leaves": case(GBMRegressor, ["number", "second"], subsample=0.8),
    "vector classes": case(GBMClassifier, "class", leaf="vector"),
    "own loss": case(GBMRegressor, "number", loss=Cubic(), step="line_search"),
    "aft": case(GBMSurvival, ["time", "died"], loss="aft"),
    "one refitted model": case(GBMRegressor, "number", n_estimators="auto", dropout=0.1, learning_rate=0.9),
}


def fit_case(name, frame, targets, convert=None, **options):
    """In memory, or on `convert(frame)` with the targets and weights as named columns."""
    kind, target, weighted, parameters = CASES[name]
    estimator = kind(**parameters | options)
    if convert is None:
        return estimator.fit(frame, targets[target], targets["weight"] if weighted else None)
    names = [*np.atleast_1d(target).tolist(), *["weight"] * weighted]
    return estimator.fit(convert(pd.concat([frame, targets[names]], axis=1)), target, "weight" if weighted else None)


def assert_same_fit(one, other):
    """Every bit of the model and of its history, and the rows that it recognises."""
    assert one.schema_ == other.schema_
    assert one.history_.keys() == other.history_.keys()
    for name, curve in one.history_.items():
        assert_array_equal(curve, other.history_[name])
    assert pack(model_to_stored(one._model)) == pack(model_to_stored(other._model))
    assert pack(one._fingerprint.to_stored()) == pack(other._fingerprint.to_stored())
    assert_array_equal(getattr(one, "classes_", None), getattr(other, "classes_", None))
