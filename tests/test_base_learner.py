"""Boosting a scikit-learn regressor in place of trees."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import SplineTransformer
from sklearn.tree import ExtraTreeRegressor
from support import classes_of, numeric_table, random_weights, raw_scores, targets_for

from stagewise import GBMClassifier, GBMRegressor
from stagewise.estimators.resolve import _TREE_PARAMETERS

X, y = numeric_table(200)
weights = random_weights(200)


class Unweighted(DummyRegressor):
    def fit(self, X, y):
        return super().fit(X, y)


@pytest.mark.parametrize("learner", [Ridge(30), KNeighborsRegressor(9)])
def test_gradient_steps_match_a_plain_loop(learner):
    model = GBMRegressor(base_learner=learner, step="gradient", n_estimators=3).fit(X, y)
    scores = np.full(200, y.mean())
    for staged in model.staged_predict(X):
        scores -= 0.1 * learner.fit(X, 2 * (scores - y)).predict(X)
        assert_allclose(staged, scores)


def test_newton_steps_of_a_linear_learner_reach_logistic_regression():
    model = GBMClassifier(base_learner=LinearRegression(), learning_rate=1, n_estimators=8).fit(X, y > 0, weights)
    expected = LogisticRegression(tol=1e-12).fit(X, y > 0, weights * 1e9)  # which drowns its penalty
    assert_allclose(model.predict_proba(X), expected.predict_proba(X), atol=1e-5)


def test_a_line_search_ends_where_the_loss_is_level():
    model = GBMClassifier(base_learner=Ridge(), step="line_search", learning_rate=1, n_estimators=2)
    first, second = model.fit(X, y > 0, weights).trace(X, y > 0)
    assert np.sum(weights * first.gradient * first.update) < -10
    assert np.sum(weights * second.gradient * first.update) == pytest.approx(0, abs=1e-6)


def test_weights_count_for_a_learner_that_takes_none():
    heavy = np.where(y > 0, 9.0, 1.0)
    model = GBMRegressor(base_learner=Unweighted(), init=0, learning_rate=1, n_estimators=1).fit(X, y, heavy)
    assert model.predict(X)[0] == pytest.approx(np.average(y, weights=heavy), abs=0.1)


@pytest.mark.parametrize("step", ["newton", "gradient", "line_search"])
@pytest.mark.parametrize("task", ["regression", "binary", "multiclass"])
@pytest.mark.parametrize("learner", [make_pipeline(SplineTransformer(), Ridge()), KNeighborsRegressor(15)])
def test_every_step_and_task_learns_and_validates(learner, task, step):
    target, kind = targets_for(task, y), GBMRegressor if task == "regression" else GBMClassifier
    model = kind(base_learner=learner, step=step, n_estimators=3, learning_rate=0.3)
    model.fit(X[:150], target[:150], weights[:150], X_val=X[150:], y_val=target[150:])
    assert (np.diff(model.history_["training_loss"]) < 0).all()
    assert_allclose(model.trace(X[150:], target[150:]).losses, model.history_["validation_loss"])


@pytest.mark.parametrize("sampling", ["uniform", "goss"])
def test_pickle_and_warm_start_keep_the_learners(sampling, tmp_path):
    options = {"sampling": sampling, "subsample": 0.6, "subsample_features": 0.5, "warm_start": True}
    model, labels = GBMClassifier(base_learner=ExtraTreeRegressor(), n_estimators=2, **options), classes_of(y, 3)
    model = pickle.loads(pickle.dumps(model.fit(X, labels))).set_params(n_estimators=4).fit(X, labels)
    assert_array_equal(raw_scores(model, X), raw_scores(GBMClassifier(**model.params_).fit(X, labels), X))
    assert model.predict_proba(X[:0]).shape == (0, 3)
    assert not hasattr(model, "feature_importances_")
    with pytest.raises(TypeError, match=r"base_learner.*pickle"):
        model.save(tmp_path / "model.sgw")
    with pytest.raises(ValueError, match="base_learner"):
        model.apply(X)
    with pytest.raises(ValueError, match="cannot change base_learner"):
        model.set_params(base_learner=None, n_estimators=5).fit(X, labels)


def test_a_learner_never_sees_the_offset():
    model = GBMRegressor(base_learner=LinearRegression(), offset_column=0, learning_rate=1, n_estimators=1).fit(X, y)
    assert_allclose(model.predict(X), X[:, 0] + LinearRegression().fit(X[:, 1:], y - X[:, 0]).predict(X[:, 1:]))


@pytest.mark.parametrize("name", [*_TREE_PARAMETERS, "base_learner", "device"])
def test_what_a_learner_cannot_obey_is_refused_by_name(name):
    special = {"growth": "leafwise", "max_features": 0.5, "dropout": 0.1, "categorical_features": [0], "device": "cuda"}
    special |= {"monotonic_cst": {0: 1}, "interaction_cst": [[0]], "base_learner": LogisticRegression()}
    with pytest.raises(ValueError, match=name):
        GBMRegressor(**{"base_learner": Ridge(), name: special.get(name, 2)}).fit(X, y)
