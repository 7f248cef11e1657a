"""Inside scikit-learn's tools, an estimator gives what it gives by hand."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import StackingRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, cross_val_predict
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer

from stagewise import ForestRegressor, GBMClassifier, GBMRanker, GBMRegressor

RNG, N = np.random.default_rng(0), 600
X = pd.DataFrame({"size": RNG.normal(size=N), "gappy": RNG.normal(size=N), "town": RNG.choice(["a", "b", "c"], N)})
X.loc[::9, "gappy"] = np.nan
Y = (X["size"] + (X["town"] == "a") + RNG.normal(size=N)).to_numpy()
WEIGHTS, FOLDS = RNG.uniform(0.1, 3, N), KFold(2)


def after_doubling(model):
    doubled = FunctionTransformer(lambda columns: columns * 2), ["size"]
    columns = make_column_transformer(doubled, remainder="passthrough", verbose_feature_names_out=False)
    return Pipeline([("columns", columns), ("model", model)])


@pytest.mark.parametrize(("output", "convert"), [("pandas", pd.DataFrame), ("polars", pl.from_pandas)])
def test_set_output_keeps_names_and_kinds(output, convert):
    if output == "polars":
        pytest.importorskip("sklearn", "1.9", "The ColumnTransformer of 1.7 cannot read a frame of Polars 2.")
    model = GBMRegressor(n_estimators=9, monotonic_cst={"size": 1})
    pipeline = after_doubling(clone(model)).set_output(transform=output).fit(convert(X), Y)
    assert pipeline[-1].schema_["town"].labels == ("a", "b", "c")
    assert_array_equal(pipeline.predict(convert(X)), model.fit(X, Y).predict(X))


@pytest.mark.parametrize("model", [GBMRegressor(n_estimators=9), ForestRegressor(n_estimators=3)], ids=repr)
def test_weights_are_routed_through_a_search_and_a_pipeline(model):
    with sklearn.config_context(enable_metadata_routing=True):
        asking = clone(model).set_fit_request(sample_weight=True).set_score_request(sample_weight=True)
        search = GridSearchCV(asking, {}, cv=FOLDS).fit(X, Y, sample_weight=WEIGHTS)
        pipeline = Pipeline([("model", asking)]).fit(X, Y, sample_weight=WEIGHTS)
    assert_array_equal(pipeline.predict(X), model.fit(X, Y, WEIGHTS).predict(X))
    by_hand = [
        model.fit(X.iloc[seen], Y[seen], WEIGHTS[seen]).score(X.iloc[new], Y[new], WEIGHTS[new])
        for seen, new in FOLDS.split(X)
    ]
    assert_allclose(search.best_score_, np.mean(by_hand))


def test_validation_rows_pass_through_a_pipelines_steps():
    model, rows = GBMRegressor(n_estimators=9), {"X_val": X[400:], "y_val": Y[400:]}
    with sklearn.config_context(enable_metadata_routing=True, transform_output="pandas"):
        pipeline = after_doubling(clone(model).set_fit_request(X_val=True, y_val=True))
        pipeline.set_params(transform_input=["X_val"]).fit(X[:400], Y[:400], **rows)
    assert pipeline[-1].validation_score_ == model.fit(X[:400], Y[:400], **rows).validation_score_


def test_a_search_takes_numpy_values_and_whole_queries():
    queries, grades = X.assign(query=np.arange(N) // 10), np.digitize(Y, [-1, 0, 1])
    ranker, grid = GBMRanker(n_estimators=5, group_column="query"), {"max_leaf_nodes": np.array([2, 4])}
    search = GridSearchCV(ranker, grid, cv=GroupKFold(2), error_score="raise")
    assert search.fit(queries, grades, groups=queries["query"]).best_score_ > 0.85


def test_calibration_mends_an_overconfident_model():
    labels = np.where(Y > 0, "yes", "no")
    model = GBMClassifier(n_estimators=60, learning_rate=0.8, min_samples_leaf=2).fit(X[:200], labels[:200])
    frozen = CalibratedClassifierCV(FrozenEstimator(model)).fit(X[200:400], labels[200:400])
    refitted = CalibratedClassifierCV(model, cv=2).fit(X[:400], labels[:400])
    raw, *mended = (log_loss(labels[400:], each.predict_proba(X[400:])) for each in (model, frozen, refitted))
    assert max(mended) < 0.7 * raw


def test_a_stack_learns_from_held_out_predictions():
    models = {"boosted": GBMRegressor(n_estimators=9), "forest": ForestRegressor(n_estimators=3)}
    stack = StackingRegressor(list(models.items()), LinearRegression(), cv=FOLDS).fit(X, Y)
    held_out = np.column_stack([cross_val_predict(model, X, Y, cv=FOLDS) for model in models.values()])
    assert_allclose(stack.final_estimator_.coef_, LinearRegression().fit(held_out, Y).coef_)
