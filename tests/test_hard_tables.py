"""Tables on which held-out rows mislead, unless the default fit allows for it."""

import numpy as np
import pandas as pd
import pytest
from support import numeric_table

from stagewise import GBMClassifier, GBMRegressor
from stagewise.boosting.folds import shuffled_splits
from stagewise.data.copies import find_originals
from stagewise.data.schema import learn_schema

QUICK = {"learning_rate": 0.4, "n_iter_no_change": 5}


@pytest.mark.parametrize("seed", [0, 4, 5])
def test_a_large_effect_in_ten_rows_is_learned(seed):
    rng = np.random.default_rng(seed)
    X = np.column_stack([rng.normal(size=(8000, 4)), np.arange(8000) % 800 == seed])
    model = GBMRegressor().fit(X, rng.normal(size=8000) + 20 * X[:, 4])
    assert model.predict(X[X[:, 4] == 1]).mean() > 12


def test_copies_of_a_row_are_held_out_together():
    X, y = numeric_table(3500)
    y = y + 2 * np.random.default_rng(1).normal(size=3500)
    model = GBMRegressor(**QUICK).fit(np.tile(X[:500], (3, 1)), np.tile(y[:500], 3))
    assert model.validation_score_ == pytest.approx(np.mean((model.predict(X[500:]) - y[500:]) ** 2), rel=0.2)
    lower, upper = model.predict_interval(X[500:]).T
    assert np.mean((lower <= y[500:]) & (y[500:] <= upper)) > 0.84


def test_rows_that_repeat_by_chance_are_not_copies():
    X = np.random.default_rng(0).integers(6, size=(1500, 4))
    assert find_originals(learn_schema(X)[1], 4, X.sum(axis=1)) is None


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("slope", [0, 1])
def test_a_level_that_only_the_latest_rows_have_is_learned(seed, slope):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"t": np.arange(1000), "x": rng.normal(size=1000)})
    y = slope * X["x"] + 50 * (X["t"] >= 850) + rng.normal(size=1000)
    model = GBMRegressor(time_column="t").fit(X, y)
    assert model.predict(X[900:]).mean() == pytest.approx(50, abs=2)
    assert min(model.validation_score_, model.history_["validation_loss"].min()) > 1000


@pytest.mark.parametrize("seed", range(3))
def test_one_heavy_weight_does_not_decide_the_fit(seed):
    X, y = numeric_table(2000, seed)
    model = GBMRegressor().fit(X[:1000], y[:1000], np.where(np.arange(1000) == 7, 1e5, 1.0))
    assert model.score(X[1000:], y[1000:]) > 0.7


def test_small_classes_reach_every_fold():
    assert [len(split.held_out) for split in shuffled_splits(240, 5, 0, np.arange(240) // 2)] == [48] * 5
    X = np.arange(40.0)[:, None]
    assert len(GBMClassifier(**QUICK).fit(X, np.arange(40) // 2).classes_) == 20


def test_a_tiny_group_does_not_judge_alone():
    X, y = numeric_table(7000)
    for seed in range(3):
        table = np.column_stack([X, np.repeat(np.arange(5), [1749, 4, 1749, 1749, 1749])])
        model = GBMRegressor(group_column=4, random_state=seed, n_members=1, **QUICK).fit(table, y)
        assert 0.09 < model.validation_score_ < 0.2


def test_a_decisive_category_counts_in_thirty_rows():
    rng = np.random.default_rng(0)
    levels = np.arange(530) % 10
    X, y = pd.DataFrame({"c": levels.astype(str), "x": rng.normal(size=530)}), 3.0 * (levels % 2)
    assert GBMRegressor().fit(X[:30], y[:30]).score(X[30:], y[30:]) > 0.5


@pytest.mark.parametrize("stumps", [{"max_depth": 1}, {"max_leaf_nodes": 2}])
def test_stumps_stay_additive(stumps):
    X, _ = numeric_table()
    assert not GBMRegressor(**stumps, **QUICK).fit(X, X[:, 0] * X[:, 1] + X[:, 0] + X[:, 1])._model.derived
