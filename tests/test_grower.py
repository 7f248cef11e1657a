"""The engine grows the trees that its slow twin does."""

import numpy as np
import pytest
import twin
from numpy.testing import assert_allclose
from support import LOSSES, make_plan, make_problem, mixed_table, numeric_table, random_weights, targets_for

from stagewise.boosting.training import train

MONOTONE = (-1, 1, 1, 1, 0, 0, 0)  # against the first column's effect, and across the second's
SETTINGS = {
    "plain": {},
    "l1": {"l1_regularization": 3.0},
    "l2": {"l2_regularization": 15.0},
    "max_delta_step": {"max_delta_step": 1.2},
    "step_limit": {"step_limit": 0.5},
    "max_depth": {"max_depth": 3, "max_leaf_nodes": None},
    "stump": {"max_leaf_nodes": 2},
    "depthwise": {"growth": "depthwise"},
    "min_samples_leaf": {"min_samples_leaf": 70},
    "min_child_weight": {"min_child_weight": 17.3},
    "min_split_gain": {"min_split_gain": 25.0, "max_leaf_nodes": None},
    "monotone": {"monotonic_cst": MONOTONE},
    "monotone and penalties": {"monotonic_cst": MONOTONE, "l1_regularization": 2.0, "l2_regularization": 5.0},
    "interactions": {"interaction_cst": ((0, 1), (1, 2, 6), (3, 4, 5))},
}


def assert_twins(problem, plan):
    model, history = train(problem, plan)
    twins, scores = twin.boost(model.bins, problem, plan)
    assert len(model.trees[0].splits)
    for tree, expected in zip(model.trees, twins, strict=True):
        assert twin.splits_of(tree) == expected.splits
        assert tree.leaf_rows.tolist() == expected.leaf_rows
        assert_allclose(tree.splits["gain"], expected.gains, rtol=1e-7)
        assert_allclose(tree.values, expected.values, rtol=1e-8, atol=1e-11)
    y, weights = problem.targets.training
    expected_loss = np.average(plan.loss.value(y, scores.squeeze()), weights=weights)
    assert history.curves()["training_loss"][-1] == pytest.approx(expected_loss, rel=1e-9)
    return model


def mixed_problem(task, weighted, n_rows=600, seed=0, n_shops=0):
    X, y = mixed_table(n_rows, seed, n_shops)
    return make_problem(X, targets_for(task, y), random_weights(n_rows) if weighted else None)


@pytest.mark.parametrize("name", SETTINGS)
@pytest.mark.parametrize(("task", "weighted"), [("regression", False), ("binary", True)])
def test_limits_and_penalties(name, task, weighted):
    problem = mixed_problem(task, weighted, seed=list(SETTINGS).index(name))
    assert_twins(problem, make_plan(LOSSES[task], SETTINGS[name], n_rounds=2, max_bins=12))


@pytest.mark.parametrize("name", ["plain", "l1", "l2", "max_delta_step", "min_child_weight", "depthwise"])
def test_vector_leaves(name):
    plan = make_plan(LOSSES["multiclass"], SETTINGS[name] | {"n_outputs": 3}, n_rounds=2, max_bins=12)
    assert assert_twins(mixed_problem("multiclass", True), plan).trees[0].values.shape[1] == 3


def test_a_tree_for_each_class():
    assert_twins(mixed_problem("multiclass", True), make_plan(LOSSES["multiclass"], {}, n_rounds=2, max_bins=8))


def test_all_255_bins():
    model = assert_twins(mixed_problem("regression", True), make_plan(LOSSES["regression"], {}, n_rounds=1))
    assert model.bins[0].n_codes == 256


@pytest.mark.parametrize(("task", "n_outputs"), [("regression", 1), ("multiclass", 3)])
def test_a_category_with_over_256_levels(task, n_outputs):
    plan = make_plan(LOSSES[task], {"n_outputs": n_outputs, "min_samples_leaf": 5}, n_rounds=2, max_bins=6)
    model = assert_twins(mixed_problem(task, True, n_rows=5000, n_shops=400), plan)
    assert max(tree.levels.max(initial=0) for tree in model.trees) > 256


def test_more_columns_than_one_stripe_holds():
    rng = np.random.default_rng(0)
    X = rng.integers(rng.integers(2, 9, size=90), size=(400, 90)).astype(float)
    y = X @ rng.normal(size=90)
    X[:, ::3][rng.random((400, 30)) < 0.1] = np.nan
    assert_twins(make_problem(X, y), make_plan(LOSSES["regression"], {}, n_rounds=2))


def test_growth_down_to_single_rows():
    plan = make_plan(LOSSES["regression"], {"min_samples_leaf": 1, "max_leaf_nodes": None}, n_rounds=1)
    model = assert_twins(make_problem(*numeric_table(40)), plan)
    assert model.trees[0].leaf_rows.tolist() == [1] * 40


def test_ties_go_to_the_lowest_column():
    X, y = numeric_table()
    model, _ = train(make_problem(np.hstack([X, X]), y), make_plan(LOSSES["regression"], {}))
    assert max(tree.splits["feature"].max() for tree in model.trees) < X.shape[1]


def test_ties_go_to_the_lowest_cut():
    X, y = np.repeat([0.0, 1.0, 2.0], 10)[:, None], np.repeat([-1.0, 0.0, 1.0], 10)
    model, _ = train(make_problem(X, y), make_plan(LOSSES["regression"], {"max_leaf_nodes": 2}))
    assert model.trees[0].leaf_rows.tolist() == [10, 20]
