"""Forests, against scikit-learn's trees and plain loops."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse
import twin
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.metrics import accuracy_score, f1_score, r2_score
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from support import classes_of, fingerprint, mixed_table, numeric_table, random_weights

from stagewise import AdaBoostClassifier, ForestClassifier, ForestRegressor, GBMRegressor
from stagewise.boosting import bagging, weighted
from stagewise.trees.local import Tuning


@pytest.fixture
def counts(monkeypatch):
    """How often each tree drew each row, by tree."""
    drawn, draw = {}, bagging.Bag.counts
    monkeypatch.setattr(bagging.Bag, "counts", lambda *given: drawn.setdefault(given[2], draw(*given)))
    return drawn


def few_valued(n_rows, n_classes, seed=0):
    X, y = numeric_table(n_rows, seed)
    return np.clip(np.round(3 * X), -5, 5), classes_of(y, n_classes) if n_classes else y


@pytest.mark.parametrize("n_classes", [0, 2, 4])
@pytest.mark.parametrize("limits", [{"max_depth": 4}, {"max_leaf_nodes": 11, "min_weight_fraction_leaf": 0.04}])
def test_a_forest_is_the_mean_of_scikit_learns_trees_on_the_same_draws(n_classes, limits, counts):
    (X, y), weights, limits = few_valued(1500, n_classes), random_weights(1500), limits | {"min_samples_leaf": 12}
    forest = (ForestClassifier if n_classes else ForestRegressor)(n_estimators=4, max_features=None, **limits)
    method, reference = ("predict_proba", DecisionTreeClassifier) if n_classes else ("predict", DecisionTreeRegressor)
    stages = list(getattr(forest.fit(X, y, weights), f"staged_{method}")(X))
    trees = [reference(**limits).fit(X, y, weights * counts[index]) for index in range(4)]
    expected = [getattr(tree, method)(X) for tree in trees]
    for count, stage in enumerate(stages, 1):
        assert_allclose(stage, np.mean(expected[:count], axis=0), atol=1e-8)
    assert_array_equal(stages[-1], getattr(forest, method)(X))
    falls = sum(tree.tree_.compute_feature_importances(False) * tree.tree_.weighted_n_node_samples[0] for tree in trees)
    assert_allclose(forest.feature_importances_, falls / falls.sum(), atol=1e-8)


@pytest.mark.parametrize("n_classes", [0, 3])
def test_deep_forests_are_as_accurate_as_scikit_learns(n_classes):
    X, y = numeric_table(4000)
    y = classes_of(y, n_classes) if n_classes else y
    kinds = (ForestClassifier, RandomForestClassifier) if n_classes else (ForestRegressor, RandomForestRegressor)
    ours, theirs = (
        kind(n_estimators=40, random_state=0).fit(X[:1000], y[:1000]).score(X[1000:], y[1000:]) for kind in kinds
    )
    assert ours > theirs - 0.015


def test_large_trees_predict_what_a_plain_walk_does():
    X, y = mixed_table(2500)
    forest = ForestClassifier(n_estimators=5).fit(X, classes_of(y, 3))
    model = forest._model
    codes = twin.code_table(model.bins, model.schema.read(X))
    leaves = [twin.walk(twin.splits_of(tree), codes) for tree in model.trees]
    assert min(len(tree.values) for tree in model.trees) > 256
    assert_array_equal(forest.apply(X), np.transpose(leaves))
    expected = sum(tree.values[own] for tree, own in zip(model.trees, leaves, strict=True))
    for n_rows in (1, 30, 2500):
        assert_allclose(forest.predict_proba(X[:n_rows]), expected[:n_rows], atol=1e-12)


def test_draws_with_and_without_replacement(counts):
    X, y = numeric_table(2000)
    ForestRegressor(n_estimators=20, max_depth=1).fit(X, y)
    drawn = np.array(list(counts.values()))
    assert (drawn.sum(axis=1) == 2000).all()
    assert_allclose(np.bincount(drawn.ravel())[:3] / drawn.size, np.exp(-1) / [1, 1, 2], atol=0.01)
    assert drawn.sum(axis=0).var() == pytest.approx(20, rel=0.1)  # as for independent trees
    counts.clear()
    ForestRegressor(n_estimators=2, max_depth=1, bootstrap=False, max_samples=0.25).fit(X, y)
    assert [np.bincount(each).tolist() for each in counts.values()] == [[1500, 500]] * 2
    assert 90 < counts[0] @ counts[1] < 160


@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_out_of_bag_rows_are_predicted_by_the_trees_that_did_not_draw_them(n_classes, counts):
    (X, y), weights = few_valued(300, n_classes), random_weights(300) * (np.arange(300) >= 10)
    forest = (ForestClassifier if n_classes else ForestRegressor)(n_estimators=30, oob_score=True).fit(X, y, weights)
    stages = np.array(list((forest.staged_predict_proba if n_classes else forest.staged_predict)(X[10:])))
    by_tree = np.diff(stages.T * np.arange(1, 31), prepend=0)
    is_out = np.transpose([counts[index] == 0 for index in range(30)])
    expected = ((by_tree * is_out).sum(axis=-1) / is_out.sum(axis=-1)).T
    found = forest.oob_decision_function_ if n_classes else forest.oob_prediction_
    assert np.isnan(found[:10]).all()
    assert_allclose(found[10:], expected, atol=1e-8)
    metric, predictions = (accuracy_score, found[10:].argmax(axis=1)) if n_classes else (r2_score, expected)
    assert forest.oob_score_ == pytest.approx(metric(y[10:], predictions, sample_weight=weights[10:]))


def test_out_of_bag_scoring_by_a_function_and_with_too_few_trees():
    X, y = few_valued(300, 2)
    with pytest.warns(UserWarning, match="rows that every tree drew"):
        forest = ForestClassifier(n_estimators=3, oob_score=f1_score).fit(X, y)
    shares = forest.oob_decision_function_[:, 1]
    assert forest.oob_score_ == f1_score(y[shares == shares], shares[shares == shares] > 0.5)
    assert not hasattr(forest.set_params(oob_score=False).fit(X, y), "oob_score_")


@pytest.mark.parametrize("n_classes", [2, 3])
def test_hard_votes_count_each_trees_most_likely_class(n_classes):
    (X, y), weights = few_valued(400, n_classes), random_weights(400)
    soft, hard = (
        ForestClassifier(n_estimators=7, max_depth=3, voting=each).fit(X, y, weights) for each in ("soft", "hard")
    )
    by_tree = np.diff(np.transpose(list(soft.staged_predict_proba(X))) * np.arange(1, 8), prepend=0)
    assert_allclose(hard.predict_proba(X), np.eye(n_classes)[by_tree.argmax(axis=0)].mean(axis=1), atol=1e-12)


def test_a_node_draws_more_columns_if_none_of_its_own_can_split_it():
    rng = np.random.default_rng(0)
    X, y = np.zeros((200, 40)), rng.normal(size=200)
    X[:, 17] = rng.permutation(200)
    assert_allclose(ForestRegressor(n_estimators=3, bootstrap=False, max_features=1).fit(X, y).predict(X), y, atol=1e-9)


def test_copies_of_a_column_share_its_importance():
    X, y = numeric_table()
    shares = ForestRegressor(n_estimators=60).fit(X[:, [0, 0, 0]], y).feature_importances_
    assert shares.min() > 0.2


def test_a_cut_lies_halfway_across_the_values_that_a_node_lacks():
    X = np.array([[0, 0], [0, 8], *([1, value] for value in range(9))], float)
    forest = ForestRegressor(n_estimators=1, bootstrap=False).fit(X, [0, 1] + [50] * 9)
    assert_allclose(forest.predict([[0, 4], [0, 5]]), [0, 1], atol=1e-9)


@pytest.mark.parametrize(("n_classes", "options"), [(0, {"monotonic_cst": {"smooth": -1}}), (2, {}), (3, {})])
def test_searching_directly_finds_the_splits_that_histograms_do(n_classes, options, monkeypatch):
    (X, y), weights = mixed_table(3000, n_shops=300), random_weights(3000)
    y, grow, prints = classes_of(y, n_classes) if n_classes else y, bagging.grow_forest, []
    for tuning in [
        Tuning(),
        Tuning(min_rows_to_keep=0, small_node_rows=200, n_shards=3),
        Tuning(min_rows_to_keep=9999),
    ]:
        monkeypatch.setattr(
            "stagewise.estimators.forests.grow_forest",
            lambda task, *rest, tuning=tuning, **named: grow(replace(task, tuning=tuning), *rest, **named),
        )
        forest = (ForestClassifier if n_classes else ForestRegressor)(n_estimators=2, **options)
        prints.append(fingerprint(forest.fit(X, y, weights)._model))
    assert prints[0] == prints[1] == prints[2]


@pytest.mark.parametrize(
    "model",
    [
        ForestClassifier(n_estimators=2),
        ForestClassifier(n_estimators=2, max_features=None, min_samples_leaf=3, max_leaf_nodes=50),
        AdaBoostClassifier(n_estimators=5, max_depth=4, n_jobs=3),
    ],
    ids=["forest", "all features", "adaboost"],
)
def test_one_add_a_row_finds_the_splits_that_a_histogram_for_each_class_does(model, team_sizes, monkeypatch):
    (X, y), weights, suits, verdicts = mixed_table(3000), random_weights(3000), weighted.suits_classes, []
    monkeypatch.setattr(weighted, "suits_classes", lambda *given: verdicts.append(suits(*given)) or verdicts[-1])
    by_class = fingerprint(model.fit(X, classes_of(y, 9), weights)._model)
    monkeypatch.setattr(weighted, "suits_classes", lambda *given: False)
    assert set(verdicts) == {True}  # one for each grower
    assert fingerprint(model.fit(X, classes_of(y, 9), weights)._model) == by_class


@pytest.mark.parametrize("n_columns", [20, 400])
def test_a_sparse_table_gives_the_forest_of_its_dense_copy(n_columns):
    rng = np.random.default_rng(0)
    X = scipy.sparse.hstack(
        [scipy.sparse.random(3000, n_columns, 0.02, random_state=rng), rng.random((3000, 1))], "csr"
    )
    y = classes_of(X @ rng.normal(size=n_columns + 1), 3)
    sparse, dense = (fingerprint(ForestClassifier(n_estimators=2).fit(each, y)._model) for each in (X, X.toarray()))
    assert sparse == dense


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_features": 5}, "only 4 columns"),
        ({"max_features": "half"}, "max_features='half' is not allowed"),
        ({"bootstrap": False, "oob_score": True}, "oob_score needs rows"),
        ({"bootstrap": False, "max_samples": 501}, "only 500 rows"),
    ],
)
def test_what_cannot_be_obeyed_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        ForestRegressor(**options).fit(*numeric_table())


def test_a_node_whose_targets_all_equal_the_mean_is_left_alone():
    X, y = np.tile(np.arange(90.0)[:, None], 10), np.repeat([-1.0, 0.0, 1.0], 30)
    forest = ForestRegressor(n_estimators=1, bootstrap=False, max_features=1).fit(X, y)
    assert forest._model.trees[0].leaf_rows.tolist() == [30, 30, 30]


def test_boosting_draws_the_same_splits_from_a_sparse_table(team_sizes):
    rng = np.random.default_rng(0)
    X = scipy.sparse.random(3000, 300, 0.01, "csr", random_state=rng)
    y, model = X @ rng.normal(size=300), GBMRegressor(n_estimators=3, max_features=0.05, min_samples_leaf=2, n_jobs=3)
    assert fingerprint(model.fit(X, y)._model) == fingerprint(model.fit(X.toarray(), y)._model)


def test_every_column_has_the_same_chance_to_be_drawn():
    X, y = np.random.default_rng(0).normal(size=(50, 6)), np.arange(50)
    forest = ForestRegressor(n_estimators=600, max_features=2, max_depth=1).fit(X[:, [0] * 6], y)
    assert_allclose(np.bincount([tree.splits["feature"][0] for tree in forest._model.trees]), 100, atol=30)
