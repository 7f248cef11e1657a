"""Every parameter is obeyed or refused, and `params_` says what a fit used."""

from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from support import assert_same_fit, classes_of, fingerprint, mixed_table, numeric_table
from twin import paths_of

from stagewise import GBMClassifier, GBMRegressor
from stagewise.estimators.domains import is_auto
from stagewise.losses import MultinomialLogLoss

X, y = mixed_table(600)
CHANGES_THE_MODEL = {
    "loss": MultinomialLogLoss(2),
    "init": 0.7,
    "n_estimators": 4,
    "learning_rate": 0.2,
    "step": "gradient",
    "sampling": "goss",
    "offset_column": "smooth",
    "early_stopping": True,
    "growth": "depthwise",
    "max_leaf_nodes": 5,
    "max_depth": 2,
    "min_samples_leaf": 50,
    "min_child_weight": 20,
    "min_split_gain": 10,
    "max_delta_step": 0.5,
    "l2_regularization": 1,
    "l1_regularization": 1,
    "subsample": 0.5,
    "subsample_features": 0.5,
    "max_features": 0.5,
    "max_bins": 4,
    "categorical_features": ["count"],
    "monotonic_cst": {"smooth": -1},
    "interaction_cst": [["smooth"]],
    "class_weight": {True: 3},
}
OUT_OF_RANGE = {
    "loss": ["huber", "hubert", None],
    "init": [np.nan, "mean", [1, 2], ["a"], [[1], [1, 2]], {"a": 1}],
    "n_estimators": [0, 2.0, True, None],
    "learning_rate": [0, -0.1, np.inf, np.nan, "0.1", 10**400],
    "early_stopping": [1, "yes"],
    "n_iter_no_change": [0],
    "cv": [1, 0.2],
    "dropout": [-0.1, 1.1, True],
    "max_leaf_nodes": [1, -1],
    "max_depth": [0, -1],
    "min_samples_leaf": [0, 0.1],
    "min_child_weight": [-1],
    "min_split_gain": [-1],
    "max_delta_step": [0],
    "l2_regularization": [-1, np.inf],
    "l1_regularization": [-1],
    "subsample": [0, 1.1],
    "subsample_features": [0, 2],
    "max_features": [0, 1, 3, "sqrt"],
    "max_bins": [1, 256],
    "categorical_features": [["nowhere"], [99], "town"],
    "class_weight": ["even", {"maybe": 1}, {True: -1}, {True: np.nan}, {True: "heavy"}, {True: 0, False: 0}],
    "n_jobs": [0, 1.5],
    "random_state": [-1, 0.5],
    "verbose": [-1],
    "callbacks": [print, [1]],
}


def fit(**parameters):
    return GBMClassifier(**{"n_estimators": 3} | parameters).fit(X, y > 1)


def trees_of(**parameters):
    return GBMRegressor(**{"n_estimators": 3} | parameters).fit(*numeric_table(5000))._model.trees


@pytest.mark.parametrize("name", CHANGES_THE_MODEL)
def test_a_value_changes_the_model_and_shows_in_params(name):
    model = fit(**{name: CHANGES_THE_MODEL[name]})
    assert fingerprint(model._model) != fingerprint(fit()._model)
    assert model.params_[name] == CHANGES_THE_MODEL[name]


@pytest.mark.parametrize("name", GBMClassifier().get_params())
def test_every_parameter_refuses_nonsense_by_name(name):
    for value in (object(), "nonsense"):
        with pytest.raises(ValueError, match=name):
            fit(**{name: value})


@pytest.mark.parametrize(("name", "value"), [(name, each) for name, values in OUT_OF_RANGE.items() for each in values])
def test_a_value_out_of_range_is_refused_by_name(name, value):
    with pytest.raises(ValueError, match=name):
        fit(**{name: value})


def test_any_type_of_number_will_do():
    plain = {"max_leaf_nodes": 100, "min_samples_leaf": 30, "max_bins": 255, "max_depth": 9, "random_state": 3}
    plain |= {"learning_rate": 0.25, "subsample": 0.5, "l2_regularization": 2.0, "max_features": 0.75}
    for integer, real in [(np.uint8, np.float16), (np.int64, Fraction)]:
        other = {name: (integer if isinstance(value, int) else real)(value) for name, value in plain.items()}
        assert_same_fit(fit(**other), fit(**plain))


def test_huge_limits_are_no_limits():
    huge = fit(max_leaf_nodes=10**30, max_depth=10**30, n_jobs=10**30, random_state=10**30)
    assert_same_fit(huge, fit(max_leaf_nodes=None))


@pytest.mark.parametrize(
    "parameters",
    [
        {"min_samples_leaf": 10**30},
        {"min_child_weight": 1e300},
        {"min_split_gain": 1e300},
        {"l1_regularization": 1e300},
        {"l2_regularization": 1e300},
        {"subsample": 1e-12},
    ],
)
def test_extreme_penalties_leave_the_best_constant(parameters):
    assert_allclose(fit(**parameters).predict_proba(X)[:, 1], np.mean(y > 1))


@pytest.mark.parametrize(
    ("parameters", "n_leaves", "depth"),
    [
        ({}, 31, None),
        ({"max_leaf_nodes": 7}, 7, None),
        ({"max_depth": 3}, 8, 3),
        ({"growth": "depthwise", "min_samples_leaf": 1}, None, 6),
        ({"growth": "depthwise", "max_leaf_nodes": 12}, 12, 4),
        ({"growth": "depthwise", "max_depth": 8}, None, 8),
    ],
)
def test_the_shape_of_trees(parameters, n_leaves, depth):
    for tree in trees_of(**parameters):
        assert n_leaves in (None, len(tree.values))
        assert depth in (None, max(map(len, paths_of(tree))))


def test_the_limits_of_a_leaf():
    assert min(tree.leaf_rows.min() for tree in trees_of(min_samples_leaf=77, max_leaf_nodes=None)) == 77
    assert min(tree.leaf_rows.min() for tree in trees_of(min_child_weight=77, max_leaf_nodes=None)) == 77
    assert max(np.abs(tree.values).max() for tree in trees_of(max_delta_step=0.5, learning_rate=0.5)) == 0.25


def test_a_split_worked_by_hand():
    """G is 6 and -6 and H is 2 on each side, so the steps are (6 - 1) / (2 + 2) and the gain is 2 x 5² / 4."""
    options = {"n_estimators": 1, "learning_rate": 1, "min_samples_leaf": 1, "l1_regularization": 1}
    model, column = GBMRegressor(**options, l2_regularization=2), [[0], [0], [1], [1]]
    assert model.set_params(min_split_gain=12.4).fit(column, [0, 2, 6, 8]).predict([[0], [1]]).tolist() == [2.75, 5.25]
    assert model.set_params(min_split_gain=12.5).fit(column, [0, 2, 6, 8]).predict([[0], [1]]).tolist() == [4, 4]


def test_init_is_the_score_before_the_first_round():
    barely = {"n_estimators": 1, "learning_rate": 1e-12}
    assert_allclose(GBMRegressor(**barely).fit(X, y).predict(X), y.mean())
    assert_allclose(GBMRegressor(**barely, init=-3).fit(X, y).predict(X), -3)
    classes = np.arange(600) % 4 % 3
    assert_allclose(GBMClassifier(**barely).fit(X, classes).predict_proba(X[:1]), [[0.5, 0.25, 0.25]])
    assert_allclose(GBMClassifier(**barely, init=[1, 2, 3]).fit(X, classes).decision_function(X[:1]), [[1, 2, 3]])


def test_a_distant_init_is_overcome():
    assert GBMRegressor(init=1e4, n_estimators=150).fit(X, y).score(X, y) > 0.9
    assert GBMClassifier(init=-30, n_estimators=150).fit(X, y > 1).score(X, y > 1) > 0.9


def test_a_fit_that_diverges_is_an_error():
    with pytest.raises(ValueError, match="Lower learning_rate"):
        GBMRegressor(learning_rate=1e6, n_estimators=100).fit(X, y)


@pytest.mark.parametrize(
    "model",
    [
        GBMRegressor(n_estimators=99, early_stopping=True),
        GBMRegressor(n_estimators=5, growth="depthwise", subsample=0.5, random_state=None),
        GBMRegressor(early_stopping=False, max_features=0.5, random_state=np.random.RandomState(0)),
        GBMClassifier(n_estimators=9, class_weight="balanced", random_state=np.random.default_rng(0)),
        GBMClassifier(n_estimators=5, init=[-9, 0, 0]),  # steps large enough to be clipped
    ],
)
@pytest.mark.parametrize("with_validation", [False, True])
def test_params_can_be_fed_back(model, with_validation):
    target = classes_of(y, 3)
    arguments = {"X_val": X[::5], "y_val": target[::-5]} if with_validation else {}
    model = clone(model).fit(X, target, **arguments)
    assert model.params_.keys() == model.get_params().keys()
    assert not any(map(is_auto, model.params_.values()))
    again = type(model)(**model.params_).fit(X, target, **arguments)
    assert_same_fit(again, model)
    assert again.params_ == model.params_


def test_params_can_be_fed_back_when_columns_are_named_with_integers():
    frame = X.set_axis(range(6, -1, -1), axis=1)
    model = GBMRegressor(n_estimators=3).fit(frame, y)
    assert_same_fit(GBMRegressor(**model.params_).fit(frame, y), model)


def test_fitting_changes_no_parameter():
    parameters = GBMClassifier(class_weight={True: 2}, monotonic_cst={"smooth": 1}).get_params()
    assert GBMClassifier(**parameters).fit(X, y > 1).get_params() == parameters


def test_importances_are_shares_of_gain():
    numbers, _ = numeric_table(2000)
    model = GBMRegressor(n_estimators=40).fit(pd.DataFrame(numbers, columns=list("abcd")), numbers @ [2, 1, 0, 0])
    assert_allclose(model.feature_importances_, [0.8, 0.2, 0, 0], atol=0.02)
    assert model.feature_names_in_.tolist() == list("abcd")
    assert_array_equal(GBMRegressor().fit(numbers, np.ones(2000)).feature_importances_, np.zeros(4))
