"""The algorithm as tutorials work it by hand, and its trace."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.metrics import accuracy_score, log_loss
from sklearn.tree import DecisionTreeRegressor
from support import classes_of, numeric_table, random_weights

from stagewise import GBMClassifier, GBMRegressor
from stagewise.callbacks import StopAtTarget
from stagewise.model.predictor import Predictor

BY_HAND = {"step": "gradient", "min_samples_leaf": 1}


def test_three_rows_by_hand():
    X, y = np.array([[1, 8], [2, 12], [3, 50]]), [5, 21, 49]
    model = GBMRegressor(**BY_HAND, n_estimators=2, learning_rate=0.2, init=0, offset_column=1).fit(X, y)
    first, second = trace = model.trace(X, y)
    assert_allclose([first.prediction, first.loss], [[8, 12, 50], [9, 81, 1]])
    assert_allclose([first.gradient, first.fitted_gradient, first.update / -0.2], [[6, -18, 2]] * 3)
    assert_allclose([first.new_prediction, second.prediction], [[6.8, 15.6, 49.6]] * 2)
    assert_allclose([second.new_prediction, model.predict(X)], [[6.08, 17.76, 49.36]] * 2)
    assert trace.initial_loss == pytest.approx(91 / 3)
    assert repr(first).splitlines()[2].split() == ["0", "5", "8", "9", "6", "6", "-1.2", "6.8"]


def test_stumps_match_a_plain_loop_over_scikit_learns_trees():
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 100, (100, 1))
    y = rng.normal(np.array([60, 20, 80, 10, 70])[(X[:, 0] // 20).astype(int)], 5)
    model = GBMRegressor(**BY_HAND, init=40, max_depth=1, learning_rate=0.5, n_estimators=14).fit(X, y)
    scores = np.full(100, 40.0)
    for staged in model.staged_predict(X):
        scores -= 0.5 * DecisionTreeRegressor(max_depth=1).fit(X, 2 * (scores - y)).predict(X)
        assert_allclose(staged, scores)
    assert np.mean((y - 40) ** 2) > 700
    assert model.history_["training_loss"][-1] < 60


def test_two_classes_stop_at_the_accuracy_target():
    X = np.random.default_rng(0).uniform(-1, 1, (200, 2))
    y = (np.hypot(*X.T) < 0.7).astype(int)
    target = StopAtTarget("accuracy", 0.99)
    model = GBMClassifier(**BY_HAND, init=0.5, max_depth=3, learning_rate=0.5, n_estimators=999, callbacks=[target])
    trace = model.fit(X, y).trace(X, y)
    assert trace.accuracies[-1] >= 0.99 > trace.accuracies[:-1].max()
    assert_allclose(trace.accuracies, model.history_["training_accuracy"])
    assert_array_equal(trace[0].prediction, 0.5)
    for each in trace:
        score, p = each.prediction, each.probability
        assert_allclose([each.loss, p, each.gradient], [np.log1p(np.exp(score)) - y * score, expit(score), p - y])
        assert_allclose(each.new_probability, p / (p + (1 - p) * np.exp(-each.update)))


def test_a_target_costs_no_prediction(monkeypatch):
    X, y = numeric_table()
    monkeypatch.setattr(Predictor, "__init__", None)
    for target in StopAtTarget("r2", 0.6), StopAtTarget("r2", 0.5, "validation"), StopAtTarget("loss", 1.0):
        model = GBMRegressor(n_estimators=99, callbacks=[target]).fit(X[:400], y[:400], X_val=X[400:], y_val=y[400:])
        is_above = model.history_[target.curve] >= target.target
        assert np.flatnonzero(np.diff(is_above)).tolist() == [model.n_iter_ - 2]


def test_a_target_that_cannot_be_measured_is_refused():
    for arguments, name in [(("acuracy", 1), "metric"), (("r2", np.nan), "target"), (("r2", 1, "test"), "on")]:
        with pytest.raises(ValueError, match=name):
            StopAtTarget(*arguments)
    with pytest.raises(ValueError, match="no validation rows"):
        GBMRegressor(n_estimators=2, callbacks=[StopAtTarget("loss", 1, "validation")]).fit(*numeric_table())


def test_a_trace_of_many_classes_agrees_with_the_staged_predictions():
    X, y = numeric_table(90)
    labels, weights = np.array(["<b>", "a&b", "c"])[classes_of(y, 3)], random_weights(90) * (np.arange(90) > 4)
    model = GBMClassifier(n_estimators=4).fit(X, labels)
    trace = model.trace(X, labels, weights)
    for each, probabilities in zip(trace, model.staged_predict_proba(X), strict=True):
        assert_array_equal(each.new_probability, probabilities)
        assert each.mean_loss == pytest.approx(log_loss(labels, probabilities, sample_weight=weights))
    assert trace[-1].accuracy == pytest.approx(accuracy_score(labels, model.predict(X), sample_weight=weights))
    assert [each.number for each in [*trace[::-2], trace.round(1)]] == [4, 2, 1]
    for library in "pandas", "polars", "pyarrow":
        assert trace.to_frame(library).shape == (4 * 90 * 3, 12)
    frame = trace.to_frame()
    assert_allclose(frame["prediction"] + frame["update"], frame["new_prediction"])
    assert frame.loc[(frame["class"] == frame["y"]), "gradient"].max() < 0
    assert trace.summary()["loss"].tolist() == [trace.initial_loss, *trace.losses]
    assert "&lt;b&gt;" in trace[0]._repr_html_()
    assert "<b>" not in trace[0]._repr_html_() + trace._repr_html_()
    assert len(repr(trace[0]).splitlines()) == 23


def test_a_trace_knows_the_rate_of_each_round():
    X, y = numeric_table()
    model = GBMRegressor(step="gradient", n_estimators=2, warm_start=True).fit(X, y + 5)
    model.set_params(n_estimators=4, learning_rate=0.3).fit(X, y)
    for each in model.trace(X, y)[2:] + model.trace(X, y + 5)[1:2]:
        assert each.fitted_gradient.mean() == pytest.approx(each.gradient.mean(), abs=1e-9)
    assert [each.learning_rate for each in model.trace(X, y)] == [0.1, 0.1, 0.3, 0.3]


def test_what_cannot_be_traced_is_refused():
    X, y = numeric_table(40)
    with pytest.raises(ValueError, match="n_estimators"):
        GBMRegressor().fit(X, y).trace(X, y)
    model = GBMClassifier(n_estimators=1).fit(X, y > 0)
    with pytest.raises(ValueError, match="model's classes"):
        model.trace(X, np.full(40, 7))
    with pytest.raises(IndexError, match="rounds 1 to 1"):
        model.trace(X, y > 0).round(0)
