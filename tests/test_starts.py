"""Offsets, and estimators as `init`."""

import pickle

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from support import CONTAINERS, assert_same_fit, classes_of, mixed_table, numeric_table, random_weights

from stagewise import GBMClassifier, GBMRegressor, ModelFileError, load
from stagewise.data.schema import Schema
from stagewise.model.file.stored_model import model_from_stored, model_to_stored

table, y = mixed_table(400)
offsets, weights = y + np.random.default_rng(1).normal(size=400), random_weights(400)
X = table.assign(base=offsets)


@pytest.mark.parametrize(
    "options", [{}, {"subsample_features": 0.3, "max_features": 0.5}, {"early_stopping": True}, {"growth": "symmetric"}]
)
def test_an_offset_is_as_if_taken_from_the_target(options):
    model = GBMRegressor(n_estimators=5, offset_column="base", **options).fit(X, y, weights)
    plain = GBMRegressor(n_estimators=5, **options).fit(table, y - offsets, weights)
    assert_allclose(list(model.staged_predict(X)), list(plain.staged_predict(table)) + offsets)
    assert_array_equal(model.predict(X[X.columns[::-1]]), list(model.staged_predict(X))[-1])
    assert model.validation_score_ == pytest.approx(plain.validation_score_)
    assert model.feature_importances_[-1] == 0


def test_the_best_constant_accounts_for_the_offset():
    model = GBMClassifier(n_estimators=1, offset_column="base").fit(X, y > 2, weights)
    assert np.average(model.trace(X, y > 2)[0].gradient, weights=weights) == pytest.approx(0, abs=1e-8)


def test_an_offset_travels_with_X(tmp_path):
    model = GBMRegressor(n_estimators=6, offset_column="base", scoring="r2").fit(X, y, X_val=X[:99], y_val=y[:99])
    assert model.validation_score_ == pytest.approx(model.score(X[:99], y[:99]))
    assert cross_val_score(make_pipeline(GBMRegressor(n_estimators=1, offset_column=7)), X, y, cv=2).min() > 0.5
    half = GBMRegressor(n_estimators=3, offset_column="base", scoring="r2", warm_start=True)
    half.fit(X, y, X_val=X[:99], y_val=y[:99]).save(tmp_path / "half.sgw")
    for copy in load(tmp_path / "half.sgw"), pickle.loads(pickle.dumps(half)):
        assert_same_fit(copy.set_params(n_estimators=6).fit(X, y, X_val=X[:99], y_val=y[:99]), model)
        assert_array_equal(copy.predict(X), model.predict(X))
    with pytest.raises(ValueError, match="cannot change offset_column"):
        half.set_params(n_estimators=6, offset_column=None).fit(X, y, X_val=X, y_val=y)
    for convert in CONTAINERS.values():
        assert_array_equal(model.predict(convert(X[:5])), model.predict(X)[:5])
        with pytest.raises(ValueError, match="'base' is its offset_column"):
            model.predict(convert(table[:5]))


def test_a_sparse_offset_is_never_split_on():
    dense, _ = numeric_table(400)
    dense *= np.abs(dense) > 2
    models = [GBMRegressor(n_estimators=3, offset_column=0, min_samples_leaf=2) for _ in range(2)]
    assert_same_fit(
        models[0].fit(dense, 9 * dense[:, 0]), models[1].fit(scipy.sparse.csr_array(dense), 9 * dense[:, 0])
    )
    assert models[1].feature_importances_[0] == 0


@pytest.mark.parametrize(
    "options",
    [{"offset_column": each} for each in ("town", "gappy", "nowhere", 8, True)]
    + [{"monotonic_cst": {"base": 1}}, {"interaction_cst": [["base"]]}, {"init": LinearRegression()}],
)
def test_a_bad_offset_is_refused_by_name(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        GBMRegressor(**{"offset_column": "base"} | options).fit(X, y)


def test_an_offset_needs_one_score_other_columns_and_values():
    model = GBMRegressor(n_estimators=1, offset_column="base").fit(X, y)
    for call in [
        lambda: GBMClassifier(offset_column="base").fit(X, classes_of(y, 3)),
        lambda: GBMRegressor(offset_column="base").fit(X[["base"]], y),
        lambda: model.predict(X.assign(base=np.inf)),
    ]:
        with pytest.raises(ValueError, match="offset_column"):
            call()
    for roles in {"offset": 8}, {"offset": 6}, {"offset": "base"}, {"other": 0}, []:
        with pytest.raises(ValueError, match=r"damaged|kind"):
            Schema.from_dict(model.schema_.to_dict() | {"roles": roles})
    stored = model_to_stored(model._model)
    stored["schema"]["roles"]["yet to come"] = 0
    with pytest.raises(ModelFileError, match="yet to come"):
        model_from_stored(stored, model.params_["loss"])


def test_an_estimator_starts_a_regressor(tmp_path):
    columns = make_column_transformer((OneHotEncoder(), ["colour"]), ("passthrough", ["smooth"]))
    line = make_pipeline(columns, LinearRegression())
    model = GBMRegressor(n_estimators=4, init=line).fit(table, y, weights)
    assert not hasattr(line[-1], "coef_")
    starts = line.fit(table, y, linearregression__sample_weight=weights).predict(table)
    expected = GBMRegressor(n_estimators=4, init=0).fit(table, y - starts, weights).predict(table) + starts
    fitted = GBMRegressor(n_estimators=2, init=line, warm_start=True).fit(table, y, weights)
    line.fit(table, -y)
    fitted = pickle.loads(pickle.dumps(fitted)).set_params(n_estimators=4).fit(table, y, weights)
    assert_allclose(fitted.predict(table), expected)
    for convert in CONTAINERS.values():
        assert_allclose(model.predict(convert(table)), expected)
    assert_allclose(model.predict(X[X.columns[::-1]]), expected)
    assert model.predict(table[:0]).shape == (0,)
    with pytest.raises(TypeError, match=r"init.*pickle"):
        model.save(tmp_path / "model.sgw")
    with pytest.raises(ValueError, match="cannot change init"):
        fitted.set_params(n_estimators=5, init=0).fit(table, y)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_classifier_starts_one_through_the_link(n_classes):
    X, y = numeric_table(300)
    labels, split = np.array(["a", "b", "c"])[classes_of(y, n_classes)], [(np.arange(200), np.arange(200, 300))]
    model = GBMClassifier(n_estimators=2, init=LogisticRegression(), early_stopping=True, cv=split).fit(X, labels)
    expected = LogisticRegression().fit(X[:200], labels[:200]).predict_proba(X)
    assert_allclose(model.trace(X, labels)[0].probability, expected[:, 1] if n_classes == 2 else expected, atol=1e-6)
    ridge = RidgeClassifier().fit(X, labels)
    model = GBMClassifier(n_estimators=1, init=ridge).fit(X, labels)
    assert_allclose(model.trace(X, labels)[0].prediction, ridge.decision_function(X))
    for model in GBMClassifier(init=ridge), GBMClassifier(init=LinearRegression()), GBMRegressor(init=ridge):
        with pytest.raises(ValueError, match="init"):
            model.fit(X, y > 0)
