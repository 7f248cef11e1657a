"""Learning a schema, and matching later tables to it."""

import copy
import datetime as dt
import enum
import json
import pickle
import subprocess
import sys
from collections import defaultdict
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

from stagewise.data import limits
from stagewise.data.schema import Schema, count_rows, learn_schema
from stagewise.data.table import FIRST_LABEL, MISSING, TABLE_DTYPES, UNSEEN

NAN = np.nan
A, B, C = range(FIRST_LABEL, FIRST_LABEL + 3)


def floats(table):
    columns = table.values if isinstance(table.values, list) else list(table.values.T)
    assert all(each.dtype in TABLE_DTYPES and each.flags.aligned for each in columns)
    assert all(each.shape == (table.n_rows,) for each in columns)
    return np.column_stack([each.astype(np.float64) for each in columns])


def repeat(X, times):
    if isinstance(X, list):
        return X * times
    stack = {np.ndarray: np.concatenate, pd.DataFrame: pd.concat, pl.DataFrame: pl.concat}
    return stack.get(type(X), pa.concat_tables)([X] * times)


def read(schema, X):
    """Read X by the route for short tables and by the route for long ones, which must agree."""
    short = floats(schema.read(X))
    assert_array_equal(floats(schema.read(repeat(X, 40))), np.tile(short, (40, 1)))
    return short


def records(*values):
    return [{"x": value} for value in values]


def as_pandas(values, dtype=None):
    return pd.DataFrame({"x": pd.Series(values, dtype=dtype)})


def as_polars(values, dtype=None):
    return pl.DataFrame({"x": pl.Series(values, dtype=dtype)})


def as_arrow(values, dtype=None):
    return pa.table({"x": pa.array(values, dtype)})


def assert_same_everywhere(tables, kind, expected):
    schema, _ = learn_schema(tables[0])
    assert schema["x"].kind == kind
    for X in tables:
        learned, table = learn_schema(X)
        assert learned == schema
        assert_array_equal(floats(table)[:, 0], expected)
        assert_array_equal(read(schema, X)[:, 0], expected)
    return schema


@pytest.fixture
def frame():
    return pd.DataFrame({"mass [kg], net": [1.5, NAN, 3.0], "größe 温度": ["b", None, "a"], "n": [7, 8, 9]})


def test_numbers_and_booleans_with_gaps():
    values = [True, None, False]
    numbers = [1, None, 0]
    tables = [records(*values), records(np.int8(1), pd.NA, Decimal(0)), as_pandas(values), as_arrow(values)]
    tables += [as_polars(values), as_pandas(values, "boolean"), as_pandas(values, "bool[pyarrow]")]
    tables += [as_pandas(numbers, each) for each in ["Int64", "UInt8", "Float32", "float16", "int64[pyarrow]"]]
    tables += [as_pandas([1, NAN, 0], "Sparse[float]")]
    tables += [as_polars(numbers, each) for each in [pl.Int8, pl.Int128, pl.Float32, pl.Decimal(9, 2)]]
    tables += [as_arrow(numbers, each) for each in [pa.uint64(), pa.float16(), pa.decimal128(9, 2)]]
    assert_same_everywhere(tables, "number", [1, NAN, 0])


def test_labels_ignore_codes_order_and_unused_categories():
    class Letter(enum.Enum):
        first = "a"
        second = "b"

    values = ["b", None, "a", "b"]
    declared = ["z", "b", "a"]
    chunks = [pa.array(values[:2]).dictionary_encode(), pa.array([None, "a", "b"]).dictionary_encode()[1:]]
    tables = [records(*values), records(Letter.second, NAN, Letter.first, b"b")]
    tables += [as_pandas(values, each) for each in [object, "str", "string[python]", "string[pyarrow]"]]
    tables += [as_pandas(values, pd.CategoricalDtype(declared, ordered=True))]
    tables += [as_polars(values, each) for each in [pl.String, pl.Categorical, pl.Enum(declared)]]
    tables += [as_arrow(values, each) for each in [pa.string(), pa.large_string(), pa.string_view()]]
    tables += [pa.table({"x": pa.chunked_array(chunks)}), as_arrow(["q", *values])[1:]]
    tables += [pa.table({"x": pa.DictionaryArray.from_arrays([0, 1, 2, 3], values)})]
    schema = assert_same_everywhere(tables, "category", [B, MISSING, A, B])
    assert schema["x"].labels == ("a", "b")
    assert learn_schema(pa.record_batch({"x": values}))[0] == schema
    assert_array_equal(floats(schema.read(as_polars(values * 999)))[:, 0], [B, MISSING, A, B] * 999)


def test_thousands_of_labels():
    labels = [f"id{i:06}" for i in range(70_000)]
    schema, table = learn_schema(as_polars(labels[::-1]))
    assert schema["x"].labels == tuple(labels)
    assert_array_equal(table.column(0), np.arange(70_000)[::-1] + FIRST_LABEL)
    assert read(schema, as_pandas(labels, "category")[-1:]) == 69_999 + FIRST_LABEL


def test_numeric_labels_agree_across_types():
    schema, _ = learn_schema(as_pandas([2.5, 1.0, 10.0], "category"))
    assert repr(schema["x"].labels) == "(1, 2.5, 10)"
    assert_array_equal(read(schema, records(1, True, Decimal("2.5"), 3, NAN))[:, 0], [A, A, B, UNSEEN, MISSING])
    assert_array_equal(read(schema, np.array([[10], [4]], np.int8))[:, 0], [C, UNSEEN])


def test_mixed_labels_and_intervals():
    assert learn_schema(records("a", 2, "1", 1))[0]["x"].labels == (1, 2, "1", "a")
    bands = as_pandas(pd.cut([1, 7], [0, 5, 10]))
    assert assert_same_everywhere([bands], "category", [A, B])["x"].labels == ("(0, 5]", "(5, 10]")


def test_unseen_labels():
    X = records("No", "Yes", "yes")
    new = records(" no ", "YES", "yes", "maybe", None)
    assert_array_equal(read(learn_schema(X)[0], new)[:, 0], [A, UNSEEN, C, UNSEEN, MISSING])
    strict, _ = learn_schema(X, handle_unknown="error")
    assert_array_equal(read(strict, as_pandas(["NO", None], pd.CategoricalDtype(["NO", "?"]))), [[A], [MISSING]])
    for times in (1, 40):
        with pytest.raises(ValueError, match="'x' holds the label 'maybe'"):
            strict.read(records("No", "maybe") * times)


@pytest.mark.parametrize("trained", [1.5, "a", dt.date(2020, 1, 1)])
def test_all_missing_column_is_missing_whatever_its_dtype(trained):
    schema, _ = learn_schema(records(trained))
    tables = [records(None), as_polars([None]), as_arrow([None]), as_arrow([None], pa.string())]
    tables += [as_pandas([None], each) for each in [object, float, "str", "category", "M8[ns]", "Int64"]]
    tables += [as_polars([None], each) for each in [pl.Time, pl.Categorical, pl.Int64]]
    for X in tables:
        assert_array_equal(read(schema, X), [[MISSING if trained == "a" else NAN]])
    empty = assert_same_everywhere(tables, "empty", [NAN])
    assert_array_equal(read(empty, records(trained)), [[1.5 if trained == 1.5 else NAN]])


@pytest.mark.parametrize("times", [1, 40])
@pytest.mark.parametrize("container", [as_pandas, as_polars, as_arrow])
def test_a_change_of_kind_names_the_column(container, times):
    values = [1, "1", dt.datetime(2020, 1, 1), dt.timedelta(1), dt.time(1)]
    for trained in values:
        schema, _ = learn_schema(container([trained]))
        for given in set(values) - {trained}:
            with pytest.raises(ValueError, match=r"Column 'x' held .* in training"):
                schema.read(container([given] * times))


def test_datetimes_in_any_unit_and_zone():
    moments = [dt.datetime(2024, 3, 1), None, dt.datetime(1960, 1, 1)]
    dates = [each and each.date() for each in moments]
    tokyo = as_pandas(pd.DatetimeIndex(moments, tz="UTC").tz_convert("Asia/Tokyo"))
    tables = [as_pandas(moments, each) for each in ["M8[ns]", "M8[s]", object, "timestamp[ms][pyarrow]"]]
    tables += [records(*dates), as_polars(dates), as_arrow(dates), as_arrow(dates, pa.date64())]
    tables += [tokyo, tokyo.to_dict("records"), pl.from_pandas(tokyo), pl.from_pandas(tokyo).to_dicts()]
    tables += [pa.table(tokyo), as_pandas(pd.PeriodIndex(moments, freq="M")), as_polars(moments)]
    expected = [1709251200, NAN, -315619200]
    schema = assert_same_everywhere(tables, "datetime", expected)
    assert_array_equal(read(schema, np.array(moments, "M8[M]")[:, None])[:, 0], expected)
    assert_array_equal(read(schema, list(np.array(moments, "M8[ns]")[:, None]))[:, 0], expected)
    for X in tables:
        as_labels, table = learn_schema(X, categorical_features=["x"])
        assert as_labels["x"].labels == ("1960-01-01", "2024-03-01")
        assert_array_equal(table.column(0), [B, MISSING, A])
        assert_array_equal(read(as_labels, X)[:, 0], [B, MISSING, A])


def test_repeated_hour_of_a_clock_change():
    twice = pd.DatetimeIndex(["2023-10-29 00:30", "2023-10-29 01:30"], tz="UTC").tz_convert("Europe/Paris")
    assert_same_everywhere([records(*twice.to_pydatetime())], "datetime", [1698539400, 1698543000])


def test_times_and_durations():
    times = [dt.time(1, 0, 0, 500_000), None]
    tables = [records(*times), as_pandas(times), as_polars(times), as_arrow(times, pa.time32("ms"))]
    assert_same_everywhere(tables, "time", [3600.5, NAN])
    spans = [dt.timedelta(seconds=-1.5), None]
    tables = [records(*spans), as_pandas(spans), as_polars(spans), as_arrow(spans, pa.duration("ns"))]
    assert_same_everywhere(tables, "duration", [-1.5, NAN])
    assert learn_schema(records(*times, *spans), categorical_features=[0])[0][0].labels == (
        "-1.5s",
        "01:00:00.5",
    )


def assert_kept_apart(tables, kind):
    expected = floats(learn_schema(tables[0])[1])[:, 0]
    assert (np.diff(expected[:-1]) > 0).all()
    assert np.isnan(expected[-1])
    schema = assert_same_everywhere(tables, kind, expected)
    assert Schema.from_dict(json.loads(json.dumps(schema.to_dict()))) == schema
    for X in tables:
        assert_array_equal(floats(schema.read(X[5:8]))[:, 0], expected[5:8])
    return schema, expected


def test_large_integers_stay_apart_beside_small_ones():
    values = [-(2**63), 1 - 2**63, 0, 1, *range(2**60, 2**60 + 60), 2**63 - 2, 2**63 - 1, None]
    tables = [records(*values), as_pandas(values, "Int64"), as_polars(values), as_arrow(values)]
    schema, expected = assert_kept_apart(tables, "number")
    assert len(schema["x"].tie_runs) == 3
    np.testing.assert_allclose(expected, np.array(values, float), rtol=1e-12)
    assert_array_equal(read(schema, np.array([[1.0], [2.0**60], [np.inf]]))[:, 0], [1, expected[4], np.inf])
    assert_array_equal(floats(learn_schema(np.array(values[:-1])[:, None])[1])[:, 0], expected[:-1])


def test_nanoseconds_stay_apart():
    times = np.append(np.datetime64("2024-01-01", "ns") + np.arange(60).astype("m8[ns]"), np.datetime64("NaT", "ns"))
    tables = [as_pandas(times), as_polars(times), as_arrow(times), as_pandas(times).to_dict("records")]
    assert_kept_apart([*tables, records(*times)], "datetime")


def test_decimals_stay_apart():
    values = [*(Decimal(f"0.1{i:024}") for i in range(20)), None]
    assert_kept_apart([records(*values), as_pandas(values), as_polars(values), as_arrow(values)], "number")


def test_extremes():
    values = [-np.inf, 10**400, Decimal("1e999999999"), 1]
    assert_same_everywhere([records(*values)], "number", [-np.inf, np.inf, np.inf, 1])


@pytest.mark.parametrize("container", [pd.DataFrame, pl.from_pandas, pa.table, lambda X: X.to_dict("records")])
def test_columns_match_by_name(frame, container):
    schema, _ = learn_schema(frame)
    shuffled = container(frame.assign(extra=[[1], [2], [3]]).iloc[:, ::-1])
    assert count_rows(shuffled) == 3
    assert_array_equal(read(schema, shuffled), [[1.5, B, 7], [NAN, MISSING, 8], [3, A, 9]])
    assert floats(schema.read(container(frame[:0]))).shape == (0, 3)
    with pytest.raises(ValueError, match=r"lacks 1 of the columns .*: 'n'. Its other columns are 'N'"):
        schema.read(container(frame.rename(columns={"n": "N"})))


def test_arrays_match_by_position(frame):
    schema, table = learn_schema(frame)
    for X in (frame.to_numpy(), frame.to_numpy().tolist()):
        assert_array_equal(read(schema, X), floats(table))
        assert_array_equal(read(learn_schema(X)[0], frame), floats(table))
    assert learn_schema(frame.to_records(index=False))[0] == schema
    with pytest.raises(ValueError, match="X has 2 features, but GBM is expecting 3 features as input"):
        schema.read(np.ones((1, 2)), "GBM")
    with pytest.raises(ValueError, match="fitted without column names"):
        learn_schema(np.ones((1, 1)))[0].read(records(1))


def test_a_record_must_have_every_column():
    schema, _ = learn_schema(records(1))
    lacking = defaultdict(float)
    with pytest.raises(ValueError, match="Record 1 of X lacks the column 'x'"):
        schema.read([{"x": 1}, lacking])
    assert not lacking


def test_unusual_arrays():
    expected = np.array([[1.0, 2.0], [3.0, 4.0]])
    unaligned = np.frombuffer(b"\0" + expected.tobytes(), offset=1).reshape(2, 2)
    schema, _ = learn_schema(expected)
    for X in [unaligned, expected.view(np.matrix), *map(expected.astype, [">f8", ">i4", "f2", "g", object])]:
        assert_array_equal(floats(learn_schema(X)[1]), expected)
        assert_array_equal(floats(schema.read(X)), expected)
    assert_array_equal(floats(schema.read(np.ma.masked_equal([[1, 2]], 2))), [[1, NAN]])
    assert_array_equal(learn_schema(np.ma.masked_equal([["b", "?"]], "b"))[1].values, [[NAN], [A]])


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64])
def test_numbers_are_not_copied(dtype):
    array = np.arange(200, dtype=dtype).reshape(2, 100).T
    columns = {"a": array[:, 0], "b": array[:, 1]}
    tables = [array, pd.DataFrame(array, copy=False), pd.DataFrame(columns, copy=False)]
    for X in [*tables, pl.DataFrame(columns), pa.table(columns)]:
        schema, table = learn_schema(X)
        assert np.shares_memory(table.column(1), array)
        assert np.shares_memory(schema.read(X).column(1), array)


def test_input_is_unchanged(frame):
    frame = frame.assign(big=2**60 + np.arange(3), gaps=pd.array([1, None, 3]), c=pd.Categorical([1, None, 3]))
    original = copy.deepcopy(frame)
    read(learn_schema(frame, categorical_features=["gaps"])[0], frame)
    pd.testing.assert_frame_equal(frame, original)


def test_dropped_rows_leave_no_trace():
    X = pd.DataFrame({"a": ["x", "y", "z"], "b": [2**60, 2**60 + 1, 3], "c": [1, "text", 2], "d": [NAN, 1, NAN]})
    rows = np.array([2, 0])
    for whole, part in [(X, X.iloc[rows]), (X[["d"]].to_numpy(), X[["d"]].to_numpy()[rows])]:
        schema, table = learn_schema(whole, rows=rows)
        assert schema == learn_schema(part)[0]
        assert_array_equal(floats(table), read(schema, part))
        assert_array_equal(floats(table.take(np.array([1]))), floats(table)[1:])


@pytest.mark.parametrize("chosen", [["n"], [2], np.array([False, False, True]), pd.Index(["n"])])
def test_categorical_features(frame, chosen):
    schema, _ = learn_schema(frame, categorical_features=chosen)
    assert [column.labels for column in schema] == [(), ("a", "b"), (7, 8, 9)]


@pytest.mark.parametrize("chosen", ["n", 2, None, ["absent"], [3], [-1], [True], [0.5], [["n"]]])
def test_bad_categorical_features(frame, chosen):
    with pytest.raises(ValueError, match="categorical_features"):
        learn_schema(frame, categorical_features=chosen)


@pytest.mark.parametrize(
    ("X", "error", "message"),
    [
        (np.ones((0, 3)), ValueError, r"0 sample\(s\)"),
        ([], ValueError, r"0 sample\(s\)"),
        (
            np.ones((12, 0)),
            ValueError,
            r"0 feature\(s\) \(shape=\(12, 0\)\) while a minimum of 1 is required.",
        ),
        (np.ones(3), ValueError, "Reshape your data"),
        (pd.Series([1]), ValueError, "Reshape your data"),
        (pl.Series([1]), ValueError, "Reshape your data"),
        (np.ones((2, 2, 2)), ValueError, "got 3D"),
        ([[1, 2], [3]], ValueError, "differ in length"),
        (np.array([[1j]]), ValueError, "Complex data not supported"),
        (records(1j), ValueError, "Complex data not supported"),
        (np.array([[{}, 1]]), TypeError, "argument must be .* string.* number"),
        (as_polars([[1]]), TypeError, "'x' .* nested"),
        (as_arrow([{"a": 1}]), TypeError, "'x' .* nested"),
        (records(1, dt.time(1)), ValueError, "'x' mixes number and time"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), ValueError, "duplicate column names: 'a'"),
        (pa.table([[1], [2]], names=["a", "a"]), ValueError, "duplicate column names: 'a'"),
        (pd.DataFrame({dt.date(2020, 1, 1): [1]}), TypeError, "Column names must be"),
        (as_polars([1]).lazy(), TypeError, "lazy"),
        (scipy.sparse.coo_array([1, 2]), ValueError, "2D sparse"),
        ({"x": 1}, TypeError, "X is a dict"),
        ([{"x": 1}, [1]], TypeError, "mixes dicts"),
        ("table.csv", TypeError, "not str"),
        (np.broadcast_to(0.0, (1, limits.MAX_COLUMNS + 1)), ValueError, "the limit is"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_refusals(X, error, message):
    with pytest.raises(error, match=message):
        learn_schema(X)


def test_other_refusals(monkeypatch):
    with pytest.raises(ValueError, match="handle_unknown"):
        learn_schema([[1]], handle_unknown="drop")
    schema, _ = learn_schema(records("a"))
    with pytest.raises(ValueError, match="duplicate"):
        schema.read(pd.DataFrame([["a", "a"]], columns=["x", "x"]))
    with pytest.raises(TypeError, match="'x' holds a value of type list"):
        schema.read(records(["a"]))
    monkeypatch.setattr(limits, "MAX_LABELS", 1)
    with pytest.raises(ValueError, match="'x' has 2 labels"):
        learn_schema(records("a", "b"))


def test_looking_at_a_schema(frame):
    schema, _ = learn_schema(frame)
    assert [column.name for column in schema] == list(frame)
    assert schema["n"] is schema[2] is schema[-1]
    assert (len(schema), "n" in schema, schema.position("n", "group_column")) == (3, True, 2)
    assert repr(schema).splitlines()[2].split() == ["größe", "温度", "category", "2:", "'a',", "'b'"]
    with pytest.raises(ValueError, match="group_column refers to 'm'"):
        schema.position("m", "group_column")


def test_round_trips():
    X = pd.DataFrame({("a", 1): [np.inf, 0.1, 2**70], ("b", 2): ["x", 1, None], ("c", 3): 2**60 + np.arange(3)})
    schema, table = learn_schema(X, categorical_features=[("a", 1)], handle_unknown="error")
    stored = json.loads(json.dumps(schema.to_dict(), allow_nan=False))
    for restored in (Schema.from_dict(stored), pickle.loads(pickle.dumps(schema))):
        assert restored == schema
        assert_array_equal(read(restored, X), floats(table))


@pytest.mark.parametrize(
    "change",
    [
        {"name": "größe 温度"},
        {"name": {}},
        {"kind": "picture"},
        {"labels": ["a"], "label_kinds": ["text"]},
        {"kind": "category", "labels": ["b", "a"], "label_kinds": ["text"]},
        {"kind": "category", "labels": [[]], "label_kinds": ["text"]},
        {"tie_runs": [[1, 0, 1]]},
        {"tie_runs": [[1, 1, 2**63]]},
        {"tie_runs": [[5, 1, 2], [6, 1, 1]]},
        {"surplus": 1},
    ],
)
def test_damaged_schema(frame, change):
    stored = learn_schema(frame)[0].to_dict()
    stored["columns"][0] |= change
    for damaged in (stored, stored | {"columns": []}, None):
        with pytest.raises(ValueError, match="damaged"):
            Schema.from_dict(damaged)


@pytest.mark.parametrize(("library", "absent"), [("pandas", ["polars"]), ("polars", ["pandas"])])
def test_a_library_works_without_the_others(library, absent):
    script = f"""
import sys
sys.modules.update(dict.fromkeys({[*absent, "pyarrow"]}))
import datetime, {library}
from stagewise.data.schema import learn_schema
X = {library}.DataFrame(dict(a=["y", None, "x"] * 999, b=[1, None, 3] * 999, c=[datetime.time(1)] * 2997))
schema, table = learn_schema(X)
for each in (table, schema.read(X[:1])):
    assert [each.column(i)[0] for i in range(3)] == [3, 1, 3600]
"""
    subprocess.run([sys.executable, "-c", script], check=True)
