"""Validation that matches the problem: groups, times and splitters; and statistics that do not leak."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn import model_selection
from support import make_plan, make_problem, mixed_table

from stagewise import GBMRegressor
from stagewise.boosting.folds import Split, grouped_splits, later_split
from stagewise.boosting.recipe.features import Crosses, FeatureBank
from stagewise.data.derived import Statistic
from stagewise.losses import SquaredError
from stagewise.runtime.team import Team

QUICK = {"learning_rate": 0.4, "n_iter_no_change": 5}
ONE_MODEL = {"n_estimators": 200, "early_stopping": True}


def patients():
    """Visits whose columns tell who the patient is, and nothing about a new one."""
    rng = np.random.default_rng(0)
    who = rng.permutation(np.repeat(np.arange(100), 6))
    X = pd.DataFrame({"patient": [f"p{each}" for each in who], "height": rng.normal(size=100)[who]})
    return X, rng.normal(size=100)[who] + 0.1 * rng.normal(size=600)


@pytest.mark.parametrize("options", [{}, {"cv": model_selection.GroupKFold(3)}, ONE_MODEL])
def test_groups_stay_together_and_are_never_split_on(options):
    X, y = patients()
    model = GBMRegressor(group_column="patient", **QUICK, **options).fit(X, y)
    assert model.validation_score_ > 0.5 * y.var() > 5 * GBMRegressor(**QUICK).fit(X, y).validation_score_
    assert_array_equal(model.predict(X.assign(patient="new")), model.predict(X))


@pytest.mark.parametrize("options", [{}, {"cv": model_selection.TimeSeriesSplit(3)}])
def test_later_rows_validate_and_are_then_learned(options):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"day": rng.permutation(800), "x": rng.normal(size=800)})
    y = 3 * X["x"] + 4.0 * (X["day"] >= 700)
    model = GBMRegressor(time_column="day", **options).fit(X, y)
    assert model.validation_score_ > 1  # no trial could foresee the step
    assert np.mean((model.predict(X) - y)[X["day"] >= 700]) == pytest.approx(0, abs=0.5)


def test_splits_of_groups_and_times():
    rng = np.random.default_rng(0)
    groups, times = rng.integers(30, size=500), rng.integers(40, size=500).astype(float)
    splits = list(grouped_splits(groups, 4, 0))
    assert sorted(np.concatenate([split.held_out for split in splits])) == list(range(500))
    assert not any(np.isin(groups[held_out], groups[fitted]).any() for fitted, held_out in splits)
    fitted, held_out = later_split(times, 5, None)
    assert times[fitted].max() < times[held_out].min()
    assert 100 <= len(held_out) < 125
    fitted, held_out = later_split(times + 5 * groups, 5, groups)
    assert groups[fitted].max() < groups[held_out].max()
    assert not np.isin(groups[held_out], groups[fitted]).any()


@pytest.mark.parametrize(
    ("options", "change", "message"),
    [
        ({"group_column": "patient"}, {"patient": ["a", None] * 300}, "group_column 'patient' is missing in 300"),
        ({"group_column": "patient"}, {"patient": "a"}, "leaves 0 rows to train on"),
        ({"group_column": "patient", "cv": [(range(300), range(300, 600))]}, {}, "one group of group_column on both"),
        ({"time_column": "patient"}, {}, "time_column 'patient' is of the kind category"),
        ({"time_column": "height"}, {"height": [1.0, np.nan] * 300}, "time_column 'height' is missing"),
        ({"time_column": "height", "cv": model_selection.KFold(3)}, {}, "before the latest"),
    ],
)
def test_roles_that_cannot_be_honoured_are_refused(options, change, message):
    X, y = patients()
    with pytest.raises(ValueError, match=message):
        GBMRegressor(**options).fit(X.assign(**change), y)


def statistics(X, y, init=None):
    """Of a run that holds out the rows from 400 on."""
    bank = FeatureBank(make_problem(X, y), make_plan(SquaredError(), {}, init=init), Team(1))
    derived = bank.derive(Split(np.arange(400), np.arange(400, len(y))), Crosses(groupings=((3, 5), (5, 6, 7))), 0)
    assert sum(isinstance(each.feature, Statistic) and each.feature.name == "effect" for each in derived) == 4
    return derived


def test_held_out_targets_never_reach_a_statistic():
    X, y = mixed_table(500, n_shops=40)
    for one, other in zip(statistics(X, y), statistics(X, np.where(np.arange(500) < 400, y, 99.0)), strict=True):
        assert_array_equal(one.codes, other.codes)
        assert_array_equal(one.feature.codes, other.feature.codes)


@pytest.mark.parametrize("row", [0, 123, 399])
def test_a_rows_own_target_never_reaches_its_statistics(row):
    X, y = mixed_table(500, n_shops=40)
    before, after = (statistics(X, y + change * (np.arange(500) == row), np.zeros(1)) for change in (0.0, 9.0))
    assert any((one.codes != other.codes).any() for one, other in zip(before, after, strict=True))
    for one, other in zip(before, after, strict=True):
        # The bins move with the other rows' figures, so the row's two bins need only share a value.
        lows, highs = zip(
            *(
                np.pad(each.bins.table, 1, constant_values=(-np.inf, np.inf))[each.codes[row] - 1 :][:2]
                for each in (one, other)
            ),
            strict=True,
        )
        assert max(lows) <= min(highs)
