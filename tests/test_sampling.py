"""Rows and columns are really sampled, afresh each time, and by the seed alone."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import assert_same_fit, fingerprint, numeric_table

from stagewise import GBMClassifier, GBMRegressor

N_COLUMNS = 10


def trees_on_equal_columns(**parameters):
    X = np.random.default_rng(0).normal(size=(2000, N_COLUMNS))
    return GBMRegressor(learning_rate=1e-6, **parameters).fit(X, X.sum(axis=1))._model.trees


def test_each_round_draws_its_own_share_of_rows():
    sizes = [tree.leaf_rows.sum() for tree in trees_on_equal_columns(n_estimators=200, subsample=0.3, max_depth=1)]
    assert np.mean(sizes) == pytest.approx(600, rel=0.01)
    assert np.std(sizes) == pytest.approx(np.sqrt(2000 * 0.3 * 0.7), rel=0.2)


def test_leaves_are_fitted_on_the_drawn_rows_and_every_row_has_the_same_chance():
    """The targets are distinct bits, so a leaf's sum spells out its rows."""
    model = GBMRegressor(n_estimators=400, subsample=0.5, learning_rate=2.0**-80, init=0)
    trees = model.fit(np.zeros((30, 1)), 2.0 ** np.arange(30))._model.trees
    drawn = np.array([round(tree.values.item() * 2.0**80 * tree.leaf_rows[0]) >> np.arange(30) & 1 for tree in trees])
    assert drawn.sum(axis=1).tolist() == [tree.leaf_rows[0] for tree in trees]
    assert_allclose(drawn.mean(axis=0), 0.5, atol=0.1)


def test_the_trees_of_one_round_share_their_rows():
    X, _ = numeric_table()
    for trees in GBMClassifier(n_estimators=3, subsample=0.5).fit(X, np.arange(len(X)) % 3)._model.rounds:
        assert len({tree.leaf_rows.sum() for tree in trees}) == 1


@pytest.mark.parametrize(("share", "n_drawn"), [(0.3, 3), (0.001, 1)])
def test_each_round_draws_its_own_columns(share, n_drawn):
    used = [set(tree.splits["feature"]) for tree in trees_on_equal_columns(n_estimators=60, subsample_features=share)]
    assert set(map(len, used)) == {n_drawn}
    assert len(set().union(*used)) == N_COLUMNS


def test_each_split_draws_its_own_columns():
    assert all(
        len(set(tree.splits["feature"])) > 6 for tree in trees_on_equal_columns(n_estimators=5, max_features=0.1)
    )


@pytest.mark.parametrize("best", [0, N_COLUMNS - 1])
def test_a_column_is_drawn_for_its_share_of_splits(best):
    X = np.random.default_rng(0).normal(size=(200, N_COLUMNS))
    model = GBMRegressor(n_estimators=600, max_depth=1, learning_rate=1e-6, max_features=0.3).fit(X, X[:, best])
    assert np.mean([tree.splits["feature"][0] == best for tree in model._model.trees]) == pytest.approx(0.3, abs=0.06)


def test_a_split_draws_from_the_columns_of_its_round():
    trees = trees_on_equal_columns(n_estimators=20, subsample_features=0.4, max_features=0.25)
    assert {len(set(tree.splits["feature"])) for tree in trees} == {4}


@pytest.mark.parametrize(
    "random", [{"subsample": 0.5}, {"subsample_features": 0.5}, {"max_features": 0.5}, {"early_stopping": True}]
)
def test_the_seed_decides(random):
    def fit(**seed):
        return GBMRegressor(n_estimators=20, **random, **seed).fit(*numeric_table())

    assert_same_fit(fit(), fit(random_state=0))
    others = [fingerprint(fit(random_state=seed)._model) for seed in (0, 1, 2**32, None, None)]
    assert all(others.count(each) == 1 for each in others)


def test_without_sampling_the_seed_plays_no_part():
    assert_same_fit(*(GBMRegressor(n_estimators=5, random_state=seed).fit(*numeric_table()) for seed in (0, 1)))
