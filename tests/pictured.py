"""A table with every kind of column and awkward names, for the tests of pictures and reports."""

import datetime as dt
from functools import cache

import numpy as np
import pandas as pd

from stagewise import GBMClassifier, GBMRegressor

SCRIPT = "<script>alert(1)</script>"
BAD_MATH = r"$\frac$"  # Matplotlib raises if it typesets this


def awkward_table(n_rows=400, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            BAD_MATH: rng.normal(size=n_rows),
            "_hidden": rng.choice(np.array([BAD_MATH, "_b", SCRIPT, None]), n_rows),
            "joined": pd.Timestamp("2022-01-01") + pd.to_timedelta(rng.integers(0, 900, n_rows), "D"),
            SCRIPT: np.where(rng.random(n_rows) < 0.2, np.nan, rng.gamma(3, 20, n_rows)),
            "wait": pd.to_timedelta(rng.integers(0, 900_000, n_rows), "s"),
            "at": [dt.time(hour, 30) for hour in rng.integers(0, 24, n_rows)],
        }
    )
    signal = X[BAD_MATH] + 2 * (X["_hidden"] == "_b") + 2 * (X["joined"] > "2023-03-01") + X[SCRIPT].fillna(150) / 50
    return X, (signal + rng.normal(size=n_rows) / 2).rename(BAD_MATH + " paid")


def as_target(y, kind):
    labels = {"two": [BAD_MATH, "_left"], "many": ["_low", BAD_MATH, SCRIPT]}.get(kind)
    return y if labels is None else pd.qcut(y, len(labels), labels=labels).astype(str)


@cache
def fitted(kind):
    """A model of a "number", "two" classes or "many", with its training rows."""
    X, y = awkward_table()
    y = as_target(y, kind)
    return (GBMRegressor if kind == "number" else GBMClassifier)(n_estimators=12, learning_rate=0.3).fit(X, y), X, y
