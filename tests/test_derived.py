"""Derived features: the predictor's kernels against NumPy and the calendar."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from stagewise import GBMRegressor
from stagewise.data.derived import CALENDAR_PARTS, Arithmetic, CalendarPart, Grouping, Statistic, calendar_part
from stagewise.data.schema import learn_schema
from stagewise.model.model import Model


def test_calendar_parts_are_the_calendars():
    seconds = np.random.default_rng(0).integers(-30_000_000_000, 60_000_000_000, 20_000)
    seconds = np.append(seconds, np.arange(-1, 800) * 86_400 + 946_684_800)
    dates = pd.DatetimeIndex(seconds.astype("datetime64[s]"))
    for index, part in enumerate(CALENDAR_PARTS):
        np.testing.assert_array_equal(
            calendar_part(index, seconds + 0.5), getattr(dates, part.replace("weekday", "day_of_week"))
        )
        assert np.isnan(calendar_part(index, np.nan))


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("n_rows", [1, 100, 1500])
def test_derived_features_score_like_the_same_values_as_columns(container, n_rows):
    rng = np.random.default_rng(1)
    X = np.column_stack([rng.normal(size=(1500, 2)), rng.uniform(0, 2e9, 1500), rng.integers(0, 9, (1500, 2))])
    X[:, :3] *= rng.choice([0, 1, np.nan], (1500, 3), p=[0.3, 0.65, 0.05])
    schema, table = learn_schema(X, categorical_features=[3])
    bins = GBMRegressor(n_estimators=1, categorical_features=[3]).fit(X, X[:, 4])._model.bins
    levels, codes = table.column(3).astype(int), X[:, 4].astype(int) + 1
    row_keys = levels * bins[4].n_codes + codes
    pairs, singles = Grouping((3, 4), np.unique(row_keys)[::2]), Grouping((3,), np.arange(3, 9))
    statistics = [
        Statistic("mean", each, rng.integers(1, 21, len(each.keys) + 1, np.uint8)) for each in (pairs, pairs, singles)
    ]
    derived = (Arithmetic("sum", (0, 1), -2.0), Arithmetic("ratio", (0, 1)), CalendarPart("day", (2,)), *statistics)

    def look_up(statistic, keys):
        groups = {key: place + 1 for place, key in enumerate(statistic.grouping.keys.tolist())}
        return statistic.codes[[groups.get(key, 0) for key in keys.tolist()]]

    with np.errstate(all="ignore"):
        values = [X[:, 0] - 2 * X[:, 1], X[:, 0] / np.where(X[:, 1], X[:, 1], 0), pd.to_datetime(X[:, 2], unit="s").day]
    wide = np.column_stack([X, *values, *map(look_up, statistics, [row_keys, row_keys, levels])])
    plain = GBMRegressor(n_estimators=20, categorical_features=[3]).fit(wide, rng.normal(size=1500))
    fitted = plain._model
    assert set(range(5, 11)) <= {feature for tree in fitted.trees for feature in tree.splits["feature"]}
    # A statistic stores codes, where the plain model has values and edges.
    coded = [
        Statistic(each.name, each.grouping, (own.table.searchsorted(each.codes) + 1).astype(np.uint8))
        for each, own in zip(statistics, fitted.bins[8:], strict=True)
    ]
    model = Model(schema, fitted.bins, fitted.loss, fitted.init, fitted.rounds, derived=(*derived[:3], *coded))
    for each in (model, pickle.loads(pickle.dumps(model))):
        scores = each.predictor.scores(schema.read(container(X[:n_rows])), 1)
        np.testing.assert_array_equal(scores[:, 0], plain.predict(wide[:n_rows]))
