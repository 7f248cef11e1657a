"""Every kind of model is either explained exactly or refused by name."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Ridge
from support import mixed_table, numeric_table, raw_scores, targets_for

from stagewise import (
    AdaBoostClassifier,
    AdaBoostRegressor,
    DeepBoostClassifier,
    ForestClassifier,
    ForestRegressor,
    GBMClassifier,
    GBMRegressor,
)


def totals(explanation):
    return explanation.base_values + explanation.values.sum(axis=1)


@pytest.mark.parametrize("task", ["regression", "binary", "multiclass"])
@pytest.mark.parametrize(
    "options",
    [{}, {"dropout": 0.3}, {"sampling": "goss", "subsample": 0.4}, {"subsample": 0.5}, {"step": "line_search"}],
    ids=str,
)
def test_boosted_values_add_up_to_the_raw_score(task, options):
    X, y = mixed_table(400)
    kind = GBMRegressor if task == "regression" else GBMClassifier
    fitted = kind(**({"n_estimators": 8} | options if options else {})).fit(X, targets_for(task, y))
    assert_allclose(totals(fitted.explain(X[:40])), raw_scores(fitted, X[:40]), atol=1e-10)


@pytest.mark.parametrize("n_rows", [1, 50])
def test_an_offset_is_its_columns_term(n_rows):
    X, y = mixed_table(400)
    fitted, rows = GBMClassifier(n_estimators=8, offset_column="skewed").fit(X, y > 1), X[:n_rows]
    for found in (fitted.explain(rows), fitted.explain(rows, interactions=True)):
        assert_array_equal(found[:, "skewed"].values, rows["skewed"])
        assert_allclose(totals(found), fitted.decision_function(rows))
    assert_allclose(found.interactions.sum(axis=2), found.values, atol=1e-12)
    curve = fitted.partial_dependence(rows, "skewed", grid=[0.0, 2.0], raw=True).average
    assert_allclose(curve - curve[0], [0.0, 2.0])
    importance = fitted.importance(rows)
    assert_allclose(importance.mean_abs_shap[importance.names.index("skewed")], rows["skewed"].mean())
    with pytest.raises(ValueError, match="offset_column 'skewed' is missing"):
        fitted.explain(rows.assign(skewed=np.nan))


def assert_refused(fitted, X, cause):
    calls = [
        lambda: fitted.explain(X),
        lambda: fitted.importance(X),
        lambda: fitted.partial_dependence(X, 0),
        lambda: fitted.strongest_interactions(X, [(0, 1)]),
    ]
    for call in calls:
        with pytest.raises(ValueError, match=cause):
            call()


@pytest.mark.parametrize("parameter", ["init", "base_learner"])
def test_a_users_estimator_is_refused(parameter):
    X, y = numeric_table(100)
    assert_refused(GBMRegressor(n_estimators=2, **{parameter: Ridge()}).fit(X, y), X, parameter)


@pytest.mark.parametrize(
    ("fitted", "task", "method"),
    [
        (ForestRegressor(n_estimators=5), "regression", "predict"),
        (ForestClassifier(n_estimators=5), "binary", "predict_proba"),
        (ForestClassifier(n_estimators=5), "multiclass", "predict_proba"),
        (ForestClassifier(n_estimators=5, voting="hard"), "multiclass", "predict_proba"),
        (AdaBoostClassifier(n_estimators=8, max_depth=3), "binary", "decision_function"),
        (AdaBoostClassifier(n_estimators=8, max_depth=3), "multiclass", "decision_function"),
        (DeepBoostClassifier(n_estimators=15), "binary", "decision_function"),
    ],
    ids=str,
)
def test_forests_and_votes_add_up(fitted, task, method):
    X, y = mixed_table(400)
    scores = getattr(fitted.fit(X, targets_for(task, y)), method)(X[:40])
    second_only = np.s_[:, 1] if (task, method) == ("binary", "predict_proba") else np.s_[:]
    assert_allclose(totals(fitted.explain(X[:40])), scores[second_only], atol=1e-10)
    assert_allclose(fitted.importance().to_frame().set_index("term")["gain"][list(X)], fitted.feature_importances_)
    changed = X[:40].assign(smooth=0.5)
    expected = fitted.predict(changed) if task == "regression" else fitted.predict_proba(changed)
    curves = fitted.partial_dependence(X[:40], "smooth", grid=[0.5]).individual[:, 0]
    assert_allclose(curves, expected[:, 1] if task == "binary" else expected, atol=1e-12)


def test_a_median_is_refused():
    X, y = numeric_table(100)
    assert_refused(AdaBoostRegressor(n_estimators=3).fit(X, y), X, "AdaBoostRegressor is the weighted median")
