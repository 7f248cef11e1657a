"""Monotone and interaction constraints hold everywhere, and cost no more than they must."""

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from support import mixed_table, numeric_table, raw_scores
from twin import paths_of

from stagewise import GBMClassifier, GBMRegressor

NUMBERS = ["smooth", "gappy", "skewed", "count", "flag"]
COLUMNS = [*NUMBERS, "colour", "town"]
any_settings = st.fixed_dictionaries(
    {"n_estimators": st.just(8), "random_state": st.integers(0, 99)},
    optional={
        "growth": st.just("depthwise"),
        "learning_rate": st.sampled_from([0.5, 1.9]),
        "min_samples_leaf": st.sampled_from([1, 5]),
        "min_child_weight": st.just(0.0),
        "max_leaf_nodes": st.sampled_from([3, 100]),
        "l1_regularization": st.just(0.5),
        "l2_regularization": st.just(3.0),
        "max_delta_step": st.just(0.4),
        "subsample": st.just(0.6),
        "max_features": st.just(0.5),
        "subsample_features": st.just(0.5),
    },
)


def fit(is_classifier, parameters):
    X, y = mixed_table(400, parameters["random_state"])
    model = (GBMClassifier if is_classifier else GBMRegressor)(**parameters)
    model.fit(X, y > np.median(y) if is_classifier else y, np.exp(X["smooth"]))
    return X, model


@given(st.booleans(), any_settings, st.dictionaries(st.sampled_from(NUMBERS), st.sampled_from([-1, 1]), min_size=1))
def test_monotone_constraints_hold_along_every_sweep(is_classifier, parameters, directions):
    X, model = fit(is_classifier, parameters | {"monotonic_cst": directions})
    for name, direction in directions.items():
        grid = [-np.inf, *np.unique(X[name].dropna().astype(float)), np.inf]
        swept = X.iloc[np.repeat(np.arange(30), len(grid))].assign(**{name: np.tile(grid, 30)})
        assert (direction * np.diff(raw_scores(model, swept).reshape(30, -1)) >= 0).all()


@given(st.booleans(), any_settings, st.lists(st.sets(st.sampled_from(COLUMNS), min_size=1), min_size=1, max_size=3))
@example(False, {"n_estimators": 8, "random_state": 0}, [{"smooth", "town"}, {"town", "gappy"}, {"gappy", "smooth"}])
def test_every_path_stays_in_one_interaction_group(is_classifier, parameters, groups):
    _, model = fit(is_classifier, parameters | {"interaction_cst": [sorted(group) for group in groups]})
    groups = [*groups, set(COLUMNS).difference(*groups)]
    for tree in model._model.trees:
        for path in paths_of(tree):
            assert any({COLUMNS[feature] for feature in path} <= group for group in groups)


def test_a_monotone_model_still_learns():
    X, _ = numeric_table(2000)
    y = np.tanh(X[:, 0]) - X[:, 1]
    assert GBMRegressor(n_estimators=60, monotonic_cst=[1, -1, 0, 0]).fit(X, y).score(X, y) > 0.98


@pytest.mark.parametrize("direction", [-1, 1])
@pytest.mark.parametrize("gap_target", [-50.0, 50.0])
def test_gaps_in_a_monotone_column_may_lie_beyond_either_end(direction, gap_target):
    X = np.repeat([0.0, 1.0, 2.0, np.nan], 30)[:, None]
    y = np.nan_to_num(direction * X[:, 0], nan=gap_target)
    model = GBMRegressor(n_estimators=1, learning_rate=1, monotonic_cst=[direction]).fit(X, y)
    assert_allclose(model.predict(X), y, atol=1e-9)


def test_groups_of_one_give_an_additive_model():
    X, y = numeric_table()

    def interaction(model):
        return np.dot([1, -1, -1, 1], model.predict([[a, 0, b, 0] for a in (-1, 1) for b in (-1, 1)]))

    assert interaction(GBMRegressor(n_estimators=50).fit(X, y)) > 2
    assert abs(interaction(GBMRegressor(n_estimators=50, interaction_cst=[[0], [1], [2]]).fit(X, y))) < 1e-12


def test_names_positions_and_lists_mean_the_same():
    X, y = mixed_table(300)
    forms = [{"gappy": -1}, {1: -1}, [0, -1, 0, 0, 0, 0, 0], np.array([0, -1, 0, 0, 0, 0, 0]), None]
    *same, free = (GBMRegressor(n_estimators=5, monotonic_cst=form).fit(X, y).predict(X).tolist() for form in forms)
    assert same == [same[0]] * 4
    assert free != same[0]


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"monotonic_cst": {"town": 1}}, "monotonic_cst.*category column 'town'"),
        ({"monotonic_cst": {"nowhere": 1}}, "monotonic_cst.*nowhere"),
        ({"monotonic_cst": {"smooth": 2}}, "monotonic_cst must be -1, 0 or 1 for column 'smooth'"),
        ({"monotonic_cst": {1, 0}}, "monotonic_cst is a set"),
        ({"monotonic_cst": np.ones((7, 2))}, "monotonic_cst must be -1, 0 or 1"),
        ({"monotonic_cst": [1, 0]}, "monotonic_cst has 2 values, but X has 7 columns"),
        ({"monotonic_cst": {"smooth": 1, 0: -1}}, "monotonic_cst.*'smooth'"),
        ({"monotonic_cst": {"smooth": 1}}, "monotonic_cst.*more than two classes"),
        ({"interaction_cst": ["smooth", "town"]}, "interaction_cst must be a list of lists"),
        ({"interaction_cst": [[0, 99]]}, "interaction_cst.*99"),
    ],
)
def test_constraints_that_cannot_be_honoured_are_refused(parameters, message):
    X, _ = mixed_table(60)
    with pytest.raises(ValueError, match=message):
        GBMClassifier(**parameters).fit(X, np.arange(60) % 3)
