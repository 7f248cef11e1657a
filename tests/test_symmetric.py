"""Symmetric trees: one split for each level."""

import numpy as np
import pytest
import scipy.sparse
import twin
from support import LOSSES, make_plan, make_problem, numeric_table, train_fingerprint
from test_grower import SETTINGS, assert_twins, mixed_problem

from stagewise.boosting.training import train
from stagewise.trees.local import Tuning

SYMMETRIC = {"growth": "symmetric", "max_depth": 4, "max_leaf_nodes": None}


@pytest.mark.parametrize("name", [name for name in SETTINGS if name != "depthwise"])
@pytest.mark.parametrize(("task", "weighted"), [("regression", False), ("binary", True)])
def test_limits_and_penalties(name, task, weighted):
    problem = mixed_problem(task, weighted, seed=list(SETTINGS).index(name))
    assert_twins(problem, make_plan(LOSSES[task], SYMMETRIC | SETTINGS[name], n_rounds=1, max_bins=8))


@pytest.mark.parametrize("limits", [{"n_outputs": 3}, {"max_leaf_nodes": 11, "max_depth": None}])
def test_several_classes(limits):
    plan = make_plan(LOSSES["multiclass"], SYMMETRIC | limits, n_rounds=1, max_bins=8)
    assert_twins(mixed_problem("multiclass", True), plan)


def test_all_255_bins_and_a_category_with_over_256_levels():
    plan = make_plan(LOSSES["regression"], SYMMETRIC | {"min_samples_leaf": 3, "max_depth": 3}, n_rounds=1)
    model = assert_twins(mixed_problem("regression", True, n_rows=2000, n_shops=330), plan)
    assert model.bins[-1].n_codes > 256


def test_a_level_has_one_test_even_under_sampling():
    sampled = SYMMETRIC | {"max_features": 0.3, "subsample_features": 0.8, "min_samples_leaf": 1}
    model, _ = train(
        mixed_problem("regression", False), make_plan(LOSSES["regression"], sampled, n_rounds=20, subsample=0.7)
    )
    assert max(len(tree.values) for tree in model.trees) == 16
    assert all(len({test for _, test in twin.splits_of(tree)}) <= 4 for tree in model.trees)
    assert len({tree.splits["feature"][0] for tree in model.trees}) > 4
    assert all(350 < tree.leaf_rows.sum() < 490 for tree in model.trees)


def test_threads_and_shards_do_not_change_the_trees(team_sizes):
    problem, trees = mixed_problem("binary", True, n_rows=3000), SYMMETRIC | {"max_depth": 7, "max_features": 0.7}
    tuning = Tuning(n_shards=5, small_node_rows=40, pool_bytes=1)
    plans = [make_plan(LOSSES["binary"], trees, **each) for each in ({"n_jobs": 1}, {"n_jobs": 3, "tuning": tuning})]
    assert train_fingerprint(problem, plans[0]) == train_fingerprint(problem, plans[1])
    assert team_sizes == [1, 3]


def test_a_sparse_table_gives_the_trees_of_its_dense_copy():
    rng = np.random.default_rng(0)
    X = scipy.sparse.random(4000, 30, 0.02, "csr", random_state=rng)
    y, plan = X @ rng.normal(size=30), make_plan(LOSSES["regression"], SYMMETRIC | {"min_samples_leaf": 1})
    assert train_fingerprint(make_problem(X, y), plan) == train_fingerprint(make_problem(X.toarray(), y), plan)


def test_a_level_too_large_to_hold_is_refused():
    X, y = numeric_table(20_000)
    plan = make_plan(LOSSES["regression"], SYMMETRIC | {"max_depth": 16, "min_samples_leaf": 1})
    with pytest.raises(ValueError, match="Lower max_depth"):
        train(make_problem(np.tile(X, 15), y), plan)
