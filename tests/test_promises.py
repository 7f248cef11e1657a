"""Same data, same model; units don't matter; columns match by name and categories by label."""

import numpy as np
import pandas as pd
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from support import CONTAINERS, assert_same_fit, mixed_table, random_weights, raw_scores, targets_for

from stagewise import GBMClassifier, GBMRegressor

PARAMETERS = [
    {"n_estimators": 50, "early_stopping": True, "n_iter_no_change": 3, "learning_rate": 0.3},
    {"n_iter_no_change": 1, "learning_rate": 0.6, "n_members": 2, "cv": 2},
    {"n_estimators": 6, "min_samples_leaf": 4},
    {"n_estimators": 6, "subsample": 0.6, "max_features": 0.6, "subsample_features": 0.8, "growth": "depthwise"},
]


@st.composite
def fits(draw, tasks=("regression", "binary", "multiclass")):
    """An estimator, a frame, targets and weights."""
    task, seed, n_rows = draw(st.sampled_from(tasks)), draw(st.integers(0, 999)), draw(st.integers(60, 400))
    X, y = mixed_table(n_rows, seed, n_shops=draw(st.sampled_from([0, 15])))
    estimator = (GBMRegressor if task == "regression" else GBMClassifier)(**draw(st.sampled_from(PARAMETERS)))
    weights = random_weights(n_rows, seed) if draw(st.booleans()) else np.ones(n_rows)
    return estimator, X, targets_for(task, y), weights


def recoded(X, random):
    """The same labels under shuffled codes, with a category that is never used."""
    labels = {name: [*X[name].dropna().unique(), "unused"] for name in ("colour", "town")}
    return X.assign(**{name: pd.Categorical(X[name], random.sample(own, len(own))) for name, own in labels.items()})


@given(fits())
def test_the_container_makes_no_difference(fit):
    estimator, X, y, weights = fit
    expected = clone(estimator).fit(X, y, weights)
    for convert in CONTAINERS.values():
        table = convert(X)
        assert_same_fit(estimator.fit(table, y, weights), expected)
        assert_array_equal(raw_scores(expected, table), raw_scores(expected, X))


@given(fits(), st.sampled_from(["pandas", "polars", "arrow"]), st.randoms())
def test_label_codes_make_no_difference(fit, container, random):
    (estimator, X, y, weights), convert = fit, CONTAINERS[container]
    model = clone(estimator).fit(convert(recoded(X, random)), y, weights)
    assert_same_fit(model, estimator.fit(X, y, weights))
    assert_array_equal(raw_scores(model, convert(recoded(X, random))), raw_scores(estimator, X))


@given(fits(), st.sampled_from(["pandas", "polars", "arrow", "records"]), st.randoms())
def test_the_order_of_columns_and_rows_makes_no_difference_to_predictions(fit, container, random):
    estimator, X, y, weights = fit
    rows, columns = random.sample(range(len(X)), random.choice([1, 5, 50])), random.sample(list(X), X.shape[1])
    shuffled = CONTAINERS[container](X[columns].iloc[rows])
    assert_array_equal(raw_scores(estimator.fit(X, y, weights), shuffled), raw_scores(estimator, X)[rows])


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(fit=fits())
def test_threads_make_no_difference(team_sizes, fit):
    estimator, *data = fit
    team_sizes.clear()
    one, two, three = (clone(estimator).set_params(n_jobs=n_jobs).fit(*data) for n_jobs in (1, 2, 3))
    assert set(team_sizes) == {1, 2, 3}
    assert_same_fit(one, two)
    assert_same_fit(one, three)


@given(fits(["regression"]), st.integers(-200, 200))
def test_scaling_y_by_a_power_of_two_scales_every_bit(fit, exponent):
    estimator, X, y, weights = fit
    expected = estimator.fit(X, y, weights).predict(X) * 2.0**exponent
    assert_array_equal(estimator.fit(X, y * 2.0**exponent, weights).predict(X), expected)


@given(fits(["regression"]), st.floats(-20, 20), st.floats(-1e4, 1e4))
def test_predictions_follow_any_units_of_y(fit, exponent, shift):
    estimator, X, y, weights = fit
    expected = estimator.fit(X, y, weights).predict(X)
    assert_allclose(
        estimator.fit(X, (y + shift) * 10**exponent, weights).predict(X) / 10**exponent - shift, expected, atol=1e-7
    )


@given(fits(), st.floats(-100, 100))
def test_the_scale_of_weights_makes_no_difference(fit, exponent):
    estimator, X, y, weights = fit
    expected = raw_scores(estimator.fit(X, y, weights), X)
    assert_allclose(raw_scores(estimator.fit(X, y, weights * 10**exponent), X), expected, atol=1e-7)


@given(fits(), st.integers(2, 9))
def test_rows_of_weight_zero_are_as_if_absent(fit, period):
    estimator, X, y, weights = fit
    kept = np.arange(len(X)) % period > 0
    spoilt = X.assign(smooth=X["smooth"].where(kept, 1e9), town=X["town"].where(kept, "absent"))
    expected = clone(estimator).fit(X[kept], y[kept], weights[kept])
    assert_same_fit(estimator.fit(spoilt, y, weights * kept), expected)
    assert estimator.schema_ == expected.schema_
