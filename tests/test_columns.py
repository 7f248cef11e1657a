"""Columns of every kind are learned with default settings, and matched by name and label afterwards."""

import datetime as dt
import decimal
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import CONTAINERS, assert_same_fit, mixed_table, numeric_table

from stagewise import GBMClassifier, GBMRegressor

STEPS = np.arange(600) % 60


@pytest.fixture(scope="module")
def fitted():
    X, y = mixed_table()
    return GBMRegressor().fit(X, y), X


@pytest.mark.parametrize("container", ["pandas", "polars", "arrow", "records"])
def test_columns_are_matched_by_name(fitted, container):
    (model, X), convert = fitted, CONTAINERS[container]
    for rows in (X, X[:1]):
        assert_array_equal(model.predict(convert(rows.assign(extra="x").iloc[:, ::-1])), model.predict(rows))
        with pytest.raises(ValueError, match="'skewed'"):
            model.predict(convert(rows.drop(columns="skewed")))


def test_validation_columns_and_labels_are_matched_too():
    X, y = mixed_table()
    other = pl.from_pandas(X[700:].iloc[:, ::-1].astype({"town": "category"}))
    assert_same_fit(*(GBMRegressor().fit(X[:700], y[:700], X_val=each, y_val=y[700:]) for each in (X[700:], other)))


@pytest.mark.parametrize("change", [{"smooth": "text"}, {"town": 1.5}, {"count": pd.Timestamp(0)}])
def test_a_column_that_changes_kind_is_an_error(fitted, change):
    model, X = fitted
    with pytest.raises(ValueError, match=repr(*change)):
        model.predict(X.assign(**change))


@pytest.mark.parametrize("n_levels", [2, 400, 3000])
def test_every_level_is_learned_and_missing_is_a_level(n_levels):
    levels, effects = np.arange(30 * n_levels) % n_levels, np.random.default_rng(0).normal(size=n_levels)
    X = pd.DataFrame({"label": [f"level {level}" if level else None for level in levels]})
    model = GBMRegressor(n_estimators=60, learning_rate=0.3).fit(X, effects[levels])
    assert model.score(X, effects[levels]) > 0.99
    assert model.predict([{"label": None}])[0] == pytest.approx(effects[0], abs=0.15)


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical, pl.Enum([f"level {i}" for i in range(450, 0, -1)])])
def test_polars_labels_train_with_no_option_set(dtype):
    levels = np.arange(12_000) % 400
    X = pl.DataFrame({"label": [f"level {level}" if level else None for level in levels]}, {"label": dtype})
    assert GBMClassifier(n_estimators=20).fit(X, levels % 3 == 0).score(X, levels % 3 == 0) == 1


def test_a_label_for_almost_every_row_does_no_harm():
    X, y = mixed_table()
    with_ids = X.assign(id=[f"id {row % 990}" for row in range(len(X))])
    assert_array_equal(GBMRegressor().fit(with_ids, y).predict(with_ids), GBMRegressor().fit(X, y).predict(X))


def test_an_unseen_label_gets_one_sensible_prediction(fitted):
    model, X = fitted
    changed = [model.predict(X.assign(town=X["town"].mask(X.index < 100, label))) for label in ("Atlantis", "Mu")]
    assert_array_equal(*changed)
    assert_array_equal(changed[0][100:], model.predict(X)[100:])
    known = [model.predict(X[:100].assign(town=label)).mean() for label in model.schema_["town"].labels]
    assert min(known) < changed[0][:100].mean() < max(known)


def test_an_unseen_label_can_be_an_error_but_a_held_out_one_is_not():
    X, y = mixed_table(300, n_shops=200)
    model = GBMRegressor(handle_unknown="error").fit(X, y)
    with pytest.raises(ValueError, match=r"(?=.*'town')(?=.*'Atlantis')"):
        model.predict(X.assign(town="Atlantis"))


def test_a_label_in_another_case_or_with_spaces_is_read_as_the_known_one(fitted):
    model, X = fitted
    assert_array_equal(model.predict(X.assign(town=" " + X["town"].str.upper())), model.predict(X))


def test_none_in_a_record_is_a_gap(fitted):
    model, X = fitted
    expected, record = model.predict(X[:1].assign(gappy=np.nan)), X.to_dict("records")[0] | {"gappy": None}
    assert model.predict([record]) == model.predict(pd.DataFrame([record])) == expected
    assert model.predict([record | {"gappy": 0.0}]) != expected


@pytest.mark.parametrize("dtype", ["Int64", "UInt8", "Float32", "boolean", "int64[pyarrow]", "bool[pyarrow]"])
def test_nullable_columns_are_floats_with_nan(dtype):
    floats, y = pd.DataFrame({"a": [0.0, 1.0, np.nan] * 30}), [1.0, 5.0, 2.0] * 30
    nullable = floats.astype("Int64").astype(dtype)
    model = GBMRegressor(n_estimators=90).fit(nullable, y)
    assert_same_fit(model, GBMRegressor(n_estimators=90).fit(floats, y))
    assert_allclose([model.predict(floats), model.predict(nullable)], [y, y], atol=1e-3)


@pytest.mark.parametrize(
    "values",
    [
        STEPS + 1_800_000_000,
        STEPS + 2**60,
        STEPS + np.iinfo(np.int64).min,
        STEPS.astype(np.uint64) + np.uint64(2**64 - 60),
        1 + STEPS * 2.0**-52,
        STEPS * 1e-320,
        STEPS * 3e306,
        [decimal.Decimal(10**20) + int(step) for step in STEPS],
        np.datetime64("2024-01-01", "ns") + STEPS,
        STEPS.astype("timedelta64[ms]"),
        [dt.date(2024, 1, 1) + dt.timedelta(int(step)) for step in STEPS],
        [dt.time(9, step) for step in STEPS],
    ],
    ids=lambda values: repr(values[0]),
)
def test_a_step_between_neighbouring_values_is_learned(values):
    X = pd.DataFrame({"value": values})
    model = GBMClassifier().fit(X, STEPS >= 30)
    assert_array_equal(model.predict(X), STEPS >= 30)
    assert model.predict(X[29:31].to_dict("records")).tolist() == [False, True]


def test_datetimes_in_another_unit_or_zone():
    moments = pd.Series(pd.date_range("2024-03-01", periods=600, freq="h", tz="UTC", unit="ns"))
    model = GBMRegressor().fit(moments.to_frame("at"), np.arange(600) // 50 % 2)
    expected = model.predict(moments.to_frame("at"))
    assert np.ptp(expected) > 0.9
    for other in (moments.dt.as_unit("s"), moments.dt.tz_convert("Asia/Tokyo"), moments.dt.tz_localize(None)):
        assert_array_equal(model.predict(other.to_frame("at")), expected)


def test_names_are_kept_exactly():
    names, (X, y) = ["mass [kg], net", "größe 温度", " ", 'a"b\n'], numeric_table()
    model = GBMRegressor(monotonic_cst={"größe 温度": 1}).fit(pd.DataFrame(X, columns=names), y)
    assert model.feature_names_in_.tolist() == [column.name for column in model.schema_] == names


@pytest.mark.parametrize("n_low", [30, 70])
@pytest.mark.parametrize("values", [[-2.0, -1.0], [1.0, 2.0], ["a", "b"]])
def test_a_gap_that_training_never_had_follows_the_larger_child(values, n_low):
    counts = [n_low, 100 - n_low]
    X = pd.DataFrame({"a": np.repeat(values, counts)})
    model = GBMRegressor().fit(X, np.repeat([0, 1], counts))
    assert model.predict([{"a": None}]) == model.predict([{"a": values[np.argmax(counts)]}])


@pytest.mark.parametrize("effects", [[0, 1, 0], [0, 1, 1], [0, 0, 1]])
def test_gaps_learn_their_direction(effects):
    X, y = np.repeat([-1.0, 1.0, np.nan], 30)[:, None], np.repeat(effects, 30)
    assert_allclose(GBMRegressor(n_estimators=1, learning_rate=1, max_depth=1).fit(X, y).predict(X), y, atol=1e-12)


def test_infinities_are_the_extremes():
    X, y = np.repeat([-np.inf, -1e308, 1e308, np.inf, np.nan], 40)[:, None], np.repeat([3, 0, 2, 1, 4], 40)
    assert_array_equal(GBMClassifier().fit(X, y).predict(X), y)
    X, y = numeric_table()
    model = GBMRegressor(n_estimators=50).fit(X, y)
    assert_array_equal(model.predict(np.sign(X) * np.inf), model.predict(np.sign(X) * 99))


def test_rare_flags_in_a_million_rows_are_all_learned():
    rows = np.random.default_rng(0).choice(1_000_000, (16, 30), replace=False)
    X = np.zeros((1_000_000, 16), np.uint8)
    X[rows, np.arange(16)[:, None]] = 1
    model = GBMRegressor().fit(X, X @ np.arange(1.0, 17.0))
    assert_allclose(model.predict(np.eye(16)), np.arange(1, 17), rtol=0.04)


@pytest.mark.parametrize("idle", [1.0, "x", [f"id{row}" for row in range(2000)]], ids=["number", "label", "identifier"])
def test_a_column_of_one_code_changes_nothing_when_it_shares_a_byte(idle):
    X = pd.DataFrame(np.random.default_rng(0).integers(2, size=(2000, 3)), columns=["a", "b", "c"])
    y, padded = X @ [1.0, 2.0, 3.0], X.assign(idle=idle)
    assert_array_equal(GBMRegressor().fit(padded, y).predict(padded), GBMRegressor().fit(X, y).predict(X))


def test_constant_and_empty_columns_change_nothing():
    X, y = mixed_table()
    padded = X.assign(same=1.0, word="x", gaps=np.nan, nothing=None)
    assert_array_equal(GBMRegressor().fit(padded, y).predict(padded), GBMRegressor().fit(X, y).predict(X))
    assert_allclose(GBMRegressor(n_estimators=3).fit(padded.iloc[:, -4:], y).predict(padded), y.mean())


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_long_polars_column_keeps_its_gaps(dtype):
    values = np.where(np.arange(20_000) % 7, np.arange(20_000) % 50, np.nan).astype(dtype)
    frame, y = pl.DataFrame({"x": values}, nan_to_null=True), np.isnan(values) * 1.0
    assert frame["x"].null_count() == y.sum()
    assert_allclose(GBMRegressor(n_estimators=1, learning_rate=1.0).fit(frame, y).predict(frame), y, atol=1e-9)


def test_any_memory_layout_gives_the_same_model():
    X, y = numeric_table()
    X = X.astype(np.float32).astype(np.float64)
    expected = GBMRegressor().fit(X, y)
    reversed_twice, spaced = X[::-1, ::-1].copy()[::-1, ::-1], X.repeat(2, axis=1)[:, ::2]
    for other in (np.asfortranarray(X), reversed_twice, spaced, X.astype(">f8"), X.astype(np.float32)):
        assert_same_fit(GBMRegressor().fit(other, y), expected)
        assert_array_equal(expected.predict(other), expected.predict(X))


@pytest.mark.parametrize("container", ["array", "column", "pandas", "records"])
@pytest.mark.parametrize("estimator", [GBMRegressor, GBMClassifier])
def test_the_callers_data_is_unchanged(estimator, container):
    X, y = mixed_table(200)
    numbers = X.iloc[:, :3].to_numpy(copy=True)
    X = {"array": np.asfortranarray(numbers), "column": numbers[:, :1].copy()}.get(container, X)
    given = (X.to_dict("records") if container == "records" else X), (y > 1).astype(float), np.abs(y)
    before = pickle.dumps(given)
    model = estimator().fit(*given, X_val=given[0], y_val=given[1], sample_weight_val=given[2])
    model.predict(given[0]), model.apply(given[0]), list(model.staged_predict(given[0]))
    assert pickle.dumps(given) == before
