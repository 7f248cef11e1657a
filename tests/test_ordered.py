"""A monotone constraint on an ordered category."""

import pickle
import warnings

import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import assert_same_fit, raw_scores

from stagewise import GBMClassifier, GBMRegressor, load

SIZES = ["tiny", "small", "never seen", "medium", "large", "huge"]
RISING = {"monotonic_cst": {"size": 1}, "n_estimators": 10, "learning_rate": 0.4, "min_samples_leaf": 5}


def sized_table(n_rows=600, labels=SIZES):
    """The target mostly rises with the size, has a dip to be ironed out, and is high where the size is missing."""
    rng = np.random.default_rng(0)
    ranks, x = rng.choice(np.delete(np.arange(-1, len(labels)), 3), n_rows), rng.normal(size=n_rows)
    y = np.where(ranks < 0, 4, ranks - 3 * (ranks == 4)) * (1 + (x > 0)) + x + rng.normal(size=n_rows)
    sizes = pd.Categorical.from_codes(ranks, labels, ordered=True)
    return pd.DataFrame({"size": sizes, "x": x, "town": rng.choice(list("abc"), n_rows)}), y


def sweep(model, X, labels=SIZES):
    """Labels x rows. They are given as plain values, so they can only be matched by label."""
    return np.array([raw_scores(model, X[:100].assign(size=label)) for label in labels])


@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize(
    "settings",
    [{}, {"leaf": "linear"}, {"step": "line_search"}, {"growth": "symmetric"}, {"dropout": 0.3}, {"max_bins": 3}],
    ids=str,
)
def test_scores_follow_the_declared_order(direction, settings):
    X, y = sized_table()
    labels = direction * y > np.median(direction * y)
    model = GBMClassifier(**RISING | settings | {"monotonic_cst": {"size": direction}}).fit(X, labels)
    rises = direction * np.diff(sweep(model, X), axis=0)
    assert rises.min() >= 0
    assert rises.sum(axis=0).mean() > 1
    losses = model._model.loss.value(labels, model.decision_function(X))
    assert losses.mean() == pytest.approx(model.history_["training_loss"][-1])


@pytest.mark.parametrize("labels", [SIZES, list(range(300, 0, -1))], ids=["few", "many"])
def test_it_is_the_model_of_the_ranks_as_numbers(labels):
    X, y = sized_table(2000, labels)
    ranks = X.assign(size=X["size"].cat.codes.replace(-1, np.nan))
    model = GBMRegressor(**RISING).fit(X, y)
    assert_array_equal(model.predict(X), GBMRegressor(**RISING).fit(ranks, y).predict(ranks))
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), model.predict(X))
    assert_array_equal(*sweep(model, X, [None, "unknown" if labels is SIZES else 999]))


def test_containers_agree_and_an_order_alone_changes_nothing():
    X, y = sized_table()
    texts = X.astype({"size": object})
    arrow = pa.Table.from_pandas(X)
    polars = pl.from_pandas(texts).cast({"size": pl.Enum(SIZES)})
    for other in arrow, polars, arrow.to_pandas(types_mapper=pd.ArrowDtype):
        assert_same_fit(GBMRegressor(**RISING).fit(other, y), GBMRegressor(**RISING).fit(X, y))
    assert_same_fit(GBMRegressor(n_estimators=3).fit(X, y), GBMRegressor(n_estimators=3).fit(texts, y))
    for unordered in texts, X.assign(size=X["size"].cat.as_unordered()), polars.cast({"size": pl.Categorical}):
        with pytest.raises(ValueError, match=r"category column 'size'.*order"):
            GBMRegressor(**RISING).fit(unordered, y)


def test_the_automatic_recipe_keeps_the_order():
    X, y = sized_table(200)
    assert np.diff(sweep(GBMRegressor(monotonic_cst={"size": 1}).fit(X, y), X), axis=0).min() >= 0


def test_saving_continuing_explaining_and_exporting(tmp_path):
    import onnxruntime

    X, y = sized_table()
    GBMRegressor(**RISING | {"n_estimators": 4}, warm_start=True).fit(X, y).save(tmp_path / "model.sgw")
    with warnings.catch_warnings(action="error"):
        model = load(tmp_path / "model.sgw").set_params(n_estimators=10).fit(X, y)
    assert_same_fit(model, GBMRegressor(**RISING).fit(X, y))
    predictions = model.predict(X)
    assert np.ptp(predictions - model.explain(X).values.sum(axis=1)) < 1e-9
    model.export(tmp_path / "model.txt")
    assert_allclose(
        lightgbm.Booster(model_file=tmp_path / "model.txt").predict(X.astype({"town": "category"})), predictions
    )
    model.export(tmp_path / "model.onnx")
    inputs = {name: X[name].astype(object).fillna("").to_numpy(object) for name in ("size", "town")}
    outputs = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, inputs | {"x": X["x"].to_numpy()})
    assert_allclose(outputs[0].ravel(), predictions, atol=1e-5)
