"""What a type checker must see through the lazy `stagewise/__init__.py`. `make lint` checks this; nothing runs it."""

# mypy: warn-unused-ignores
# ruff: noqa: F403, F405

from typing import Any, assert_type

import numpy as np
from matplotlib.axes import Axes

import stagewise
from stagewise import *


def use(X: Any, y: Any) -> None:
    model = GBMClassifier(n_estimators=9, class_weight="balanced").fit(X, y)
    assert_type(model, stagewise.GBMClassifier)
    assert_type(model.predict_proba(X), np.ndarray)
    assert_type(stagewise.plot.roc(model, X, y), Axes)
    assert_type(GBMRegressor(loss=losses.Quantile([0.1, 0.9])).fit(X, y).n_iter_, int)
    assert_type(ForestRegressor(max_depth=3).fit(X, y), ForestRegressor)

    stagewise.GBMClasifier()  # type: ignore[attr-defined]
    GBMRegressor(n_estimator=9)  # type: ignore[call-arg]
