"""PyArrow datasets and Polars lazy frames, as users give them."""

import datetime as dt
import itertools
import tempfile
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import psutil
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal
from sklearn.linear_model import Ridge

from stagewise import GBMClassifier, GBMRanker, GBMRegressor, GBMSurvival
from stagewise.data.binning import SAMPLE_ROWS, spaced_rows
from tests.spread_cases import assert_same_fit, fit_case, make_frame

FRAME, TARGETS = make_frame()
LABELLED = FRAME.assign(y=TARGETS["number"])


def write_files(frame, folder, ends=(0, 1, 700, 700, 1440)):
    """Of uneven lengths, and some empty."""
    table = pa.Table.from_pandas(frame, preserve_index=False)
    for number, (start, stop) in enumerate(itertools.pairwise([0, *ends, len(frame)])):
        pq.write_table(table.slice(start, stop - start), folder / f"{number}.parquet", row_group_size=300)
    return folder


SOURCES = {
    "parquet": lambda frame, folder: ds.dataset(write_files(frame, folder)),
    "scan": lambda frame, folder: pl.scan_parquet(write_files(frame, folder) / "*.parquet"),
    "lazy": lambda frame, folder: pl.from_pandas(frame).lazy(),
}


@pytest.mark.parametrize("budget", [None, 40_000])
@pytest.mark.parametrize("source", SOURCES)
def test_a_stream_gives_the_model_of_a_table(source, budget, tmp_path):
    streamed = fit_case(
        "early stopping", FRAME, TARGETS, lambda frame: SOURCES[source](frame, tmp_path), memory_budget=budget
    )
    assert_same_fit(fit_case("early stopping", FRAME, TARGETS), streamed)


def test_the_default_fit_saves_the_same_file(tmp_path):
    GBMRegressor().fit(FRAME[:400], TARGETS["number"][:400]).save(tmp_path / "memory.sgw")
    GBMRegressor().fit(pl.from_pandas(LABELLED[:400]).lazy(), "y").save(tmp_path / "stream.sgw")
    assert (tmp_path / "memory.sgw").read_bytes() == (tmp_path / "stream.sgw").read_bytes()


def test_a_filter_and_an_enum_are_kept():
    frame = pl.from_pandas(LABELLED).with_columns(pl.col("size").cast(pl.String).cast(pl.Enum(["S", "M", "L"])))
    options = {"n_estimators": 3, "monotonic_cst": {"size": -1}}
    expected = GBMRegressor(**options).fit(frame.filter(pl.col("count") > 0), "y")
    assert expected.schema_["size"].order
    assert_same_fit(expected, GBMRegressor(**options).fit(frame.lazy().filter(pl.col("count") > 0), "y"))
    assert_same_fit(
        expected, GBMRegressor(**options).fit(ds.dataset(frame.to_arrow()).filter(ds.field("count") > 0), "y")
    )


def test_kinds_of_column_that_differ_from_part_to_part():
    n_rows, rng = 400, np.random.default_rng(0)
    late = [None] * 380
    table = pa.table(
        {
            "id": rng.permutation(n_rows) + 2**60,
            "instant": pa.array(rng.permutation(n_rows) + 17 * 10**17, pa.timestamp("ns", "Europe/Oslo")),
            "late text": late + ["a", "b"] * 10,
            "late day": late + [dt.date(2020, 1, day) for day in range(1, 21)],
            "late flag": late + [True, False] * 10,
            "price": [Decimal(int(each)) / 100 for each in rng.integers(50, size=n_rows)],
            "nothing": [None] * n_rows,
            "^odd.*$": rng.normal(size=n_rows).astype(np.float32),
            "y": rng.normal(size=n_rows),
        }
    )
    expected = GBMRegressor(n_estimators=3, min_samples_leaf=2).fit(table, "y")
    assert expected.schema_["id"].tie_runs
    for source in ds.dataset(table), pl.from_arrow(table).lazy():
        assert_same_fit(expected, GBMRegressor(n_estimators=3, min_samples_leaf=2, memory_budget=4000).fit(source, "y"))


def test_a_value_that_the_sample_missed_gets_its_bin():
    n_rows = SAMPLE_ROWS * 2
    rare, unsampled = np.zeros(n_rows), np.setdiff1d(np.arange(n_rows), spaced_rows(n_rows))
    rare[unsampled[:300]] = np.arange(300) // 3
    table = pa.table({"rare": rare, "varied": np.where(rare > 0, np.arange(n_rows), 0), "y": rare})
    streamed = GBMRegressor(n_estimators=2, memory_budget=300_000).fit(ds.dataset(table), "y")
    assert streamed._model.bins[0].n_codes == 101
    assert_same_fit(GBMRegressor(n_estimators=2).fit(table, "y"), streamed)


@pytest.mark.parametrize("lazy", [(True, True), (True, False), (False, True)])
def test_either_table_may_be_a_stream(lazy):
    X, X_val = (pl.from_pandas(part) for part in (LABELLED[:1000], LABELLED[1000:][LABELLED.columns[::-1]]))
    expected = GBMRegressor(n_estimators=3).fit(X, "y", X_val=X_val, y_val="y")
    X, X_val = (part.lazy() if is_lazy else part for part, is_lazy in zip((X, X_val), lazy, strict=True))
    assert_same_fit(expected, GBMRegressor(n_estimators=3, memory_budget=30_000).fit(X, "y", X_val=X_val, y_val="y"))


@pytest.mark.parametrize(
    ("estimator", "target"),
    [(GBMRanker(n_estimators=3, group_column="count"), "class"), (GBMSurvival(n_estimators=3), ["time", "died"])],
)
def test_losses_that_compare_rows_need_the_codes_in_memory(estimator, target):
    stream = pl.from_pandas(pd.concat([FRAME, TARGETS[np.atleast_1d(target)]], axis=1)).lazy()
    expected = estimator.fit(FRAME, TARGETS[target]).predict(FRAME)
    assert_array_equal(estimator.fit(stream, target).predict(FRAME), expected)
    with pytest.raises(ValueError, match=r"compares rows.*raise memory_budget to 48_000"):
        type(estimator)(**estimator.get_params() | {"memory_budget": 1000}).fit(stream, target)


def test_a_stream_is_predicted_and_explained_part_by_part(tmp_path, monkeypatch):
    monkeypatch.setattr("stagewise.estimators.by_parts.USUAL_BUDGET", 50_000)
    model, stream = fit_case("classes", FRAME, TARGETS), ds.dataset(write_files(LABELLED, tmp_path))
    for method in ("predict", "predict_proba", "decision_function", "apply"):
        assert_array_equal(getattr(model, method)(stream), getattr(model, method)(FRAME))
    assert_array_equal(model.explain(stream).values, model.explain(FRAME).values)
    assert model.predict_proba(stream.filter(ds.field("count") < 0)).shape == (0, 4)
    with pytest.raises(ValueError, match=r"lacks 1 of the columns.*'town'"):
        model.predict(pl.from_pandas(FRAME).lazy().drop("town"))


@pytest.mark.parametrize(
    "change", [lambda part: part.reverse(), lambda part: part.head(-1), lambda part: pl.concat([part] * 2)]
)
@pytest.mark.parametrize("first_changed", [1, 3, 4])
def test_a_stream_that_changes_is_refused(change, first_changed, monkeypatch):
    frame, passes = pl.from_pandas(LABELLED), itertools.count()

    def read(names, n_rows):
        return [(change(frame) if next(passes) >= first_changed else frame).select(names).to_arrow()]

    monkeypatch.setattr("stagewise.data.streams.open_stream", lambda X: (frame.columns, read))
    with pytest.raises(ValueError, match="when it was read again"):
        GBMRegressor(n_estimators=1, memory_budget=40_000).fit(frame.lazy(), "y")


@pytest.mark.parametrize("error", [None, KeyboardInterrupt])
def test_the_temporary_file_is_gone_afterwards(error, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    process, seen = psutil.Process(), []

    def in_use():
        return [each.path for each in process.memory_maps() if str(tmp_path) in each.path]

    def watch(round, history, model):
        seen.extend(in_use())
        if error:
            raise error

    try:
        GBMRegressor(n_estimators=2, memory_budget=20_000, callbacks=[watch]).fit(pl.from_pandas(LABELLED).lazy(), "y")
    except KeyboardInterrupt:
        assert not in_use()  # although the traceback is still alive
    assert seen
    assert not in_use()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({}, {"y": "price"}, "y names the column 'price', but X has no such column"),
        ({}, {"y": "y", "sample_weight": "w"}, "sample_weight names the column 'w'"),
        ({}, {"y": ["y", "price"]}, "y names the column 'price'"),
        ({}, {"y": pl.LazyFrame({"y": [1]})}, "y is a lazy frame"),
        ({}, {"y": np.ones(7)}, "1,500 rows and 7 values"),
        ({}, {"y": "gappy"}, "y contains NaN"),
        ({"base_learner": Ridge()}, {"y": "y"}, "base_learner needs the table in memory"),
        ({"leaf": "linear"}, {"y": "y"}, 'leaf="linear" needs the table in memory'),
        ({"early_stopping": True, "scoring": lambda model, X, y: X["count"]}, {"y": "y"}, "reads the values of X"),
    ],
)
def test_refusals(options, arguments, message):
    with pytest.raises(ValueError, match=message):
        GBMRegressor(n_estimators=2, **options).fit(pl.from_pandas(LABELLED).lazy(), **arguments)


def test_the_index_that_pandas_stores_is_not_learned_from(tmp_path):
    frame = LABELLED.sort_values("y").reset_index(drop=True).query("count > 0")
    frame.to_parquet(path := tmp_path / "rows.parquet")
    assert "__index_level_0__" in pq.read_schema(path).names
    options = {"n_estimators": 2, "monotonic_cst": {"size": 1}}
    expected = GBMRegressor(**options).fit(frame, "y")
    for X in ds.dataset(path), pq.read_table(path).select([13, *range(13)]):
        assert_same_fit(expected, GBMRegressor(**options).fit(X, "y"))
    assert GBMRegressor(n_estimators=1).fit(pl.scan_parquet(path), "y").n_features_in_ == FRAME.shape[1]


def test_names_as_a_list_or_as_numbers_and_very_wide_integers():
    frame = pl.from_pandas(LABELLED).with_columns(z=pl.col("y") ** 2, count=pl.col("count").cast(pl.Int128) * 2**70)
    X, y, checked = frame.drop("y", "z"), frame["y", "z"].to_numpy(), frame[:99]
    expected = GBMRegressor(n_estimators=2).fit(X, y, X_val=X[:99], y_val=y[:99])
    assert_same_fit(
        expected, GBMRegressor(n_estimators=2).fit(frame.lazy(), ["y", "z"], X_val=checked, y_val=["y", "z"])
    )
    assert GBMRegressor(n_estimators=1).fit(pd.DataFrame(y), 1).n_features_in_ == 1


def test_an_empty_stream_and_a_budget_without_one():
    with pytest.raises(ValueError, match="X is empty"):
        GBMClassifier().fit(pl.from_pandas(LABELLED[:0]).lazy(), "y")
    with pytest.raises(ValueError, match="memory_budget would be ignored"):
        GBMRegressor(memory_budget=10**6).fit(LABELLED, "y")
    with pytest.raises(ValueError, match="X has no column names"):
        GBMRegressor().fit(np.ones((9, 2)), "y")


def test_blocks_hold_no_pages_of_the_file_between_visits(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    resident = []

    def watch(round, history, model):
        resident.extend(each.rss for each in psutil.Process().memory_maps(False) if str(tmp_path) in each.path)

    GBMRegressor(n_estimators=2, memory_budget=20_000, callbacks=[watch]).fit(pl.from_pandas(LABELLED).lazy(), "y")
    assert resident == [0, 0]  # one mapping, after each round
