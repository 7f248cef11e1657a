"""Random mixes of awkward columns, which the CPU bundles, packs and lists in ever different ways."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from support import assert_same_fit, classes_of

from stagewise import GBMClassifier, GBMRegressor

COLUMNS = [
    lambda rng, n: rng.normal(size=n),
    lambda rng, n: np.full(n, rng.choice([0.0, 1.0, np.nan])),
    lambda rng, n: rng.integers(rng.integers(2, 9), size=n),
    lambda rng, n: rng.random(n) < rng.choice([0.003, 0.02, 0.5]),
    lambda rng, n: rng.normal(size=n) * (rng.random(n) < 0.04),
    lambda rng, n: np.where(rng.random(n) < rng.random(), np.nan, rng.integers(rng.integers(1, 4), size=n)),
]


def random_table(seed):
    rng = np.random.default_rng(seed)
    n_rows, n_columns = rng.choice([60, 900, 20_000]), rng.integers(1, 40)
    X = np.column_stack([COLUMNS[rng.integers(len(COLUMNS))](rng, n_rows) for _ in range(n_columns)]).astype(float)
    return X, np.nan_to_num(X, nan=2.0) @ rng.normal(size=n_columns) + rng.normal(size=n_rows)


@pytest.mark.parametrize("seed", range(40))
def test_every_leaf_holds_the_mean_of_its_rows(seed):
    X, y = random_table(seed)
    model = GBMRegressor(n_estimators=1, learning_rate=1.0, min_samples_leaf=5).fit(X, y)
    leaves = model.apply(X)[:, 0]
    assert_array_equal(np.bincount(leaves), model._model.trees[0].leaf_rows)
    assert_allclose(model.predict(X), (np.bincount(leaves, y) / np.bincount(leaves))[leaves], atol=1e-7)


@pytest.mark.parametrize("seed", range(40))
def test_one_dense_thread_and_three_sparse_ones_agree(seed, team_sizes):
    X, y = random_table(seed)
    n_classes = [0, 2, 4][seed % 3]
    estimator, y = (GBMClassifier, classes_of(y, n_classes)) if n_classes else (GBMRegressor, y)
    settings = {"n_estimators": 3, "min_samples_leaf": 5, "subsample": [1.0, 0.7][seed % 2]}
    expected = estimator(n_jobs=1, **settings).fit(X, y)
    assert_same_fit(estimator(n_jobs=3, **settings).fit(scipy.sparse.csr_array(X), y), expected)
    assert_same_fit(estimator(n_jobs=2, **settings).fit(X, y), expected)
    assert team_sizes == [1, 3, 2]
