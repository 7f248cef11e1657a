"""The container and the order of rows and columns never change what is read."""

import datetime as dt
import json

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from stagewise.data.schema import Schema, learn_schema

quick = settings(derandomize=True, database=None, deadline=None, max_examples=60)

crowded_integers = st.builds(
    int.__add__, st.sampled_from([-(2**62), 0, 2**53, 2**60]), st.integers(-3, 3) | st.integers(-9000, 9000)
)
CELLS = {
    pa.float64(): st.floats(),
    pa.int64(): crowded_integers,
    pa.bool_(): st.booleans(),
    pa.string(): st.text("aA é\0", max_size=2),
    pa.date32(): st.dates(),
    pa.timestamp("us"): st.datetimes(),
    pa.time64("us"): st.times(),
    pa.duration("us"): st.timedeltas(dt.timedelta(-99_999), dt.timedelta(99_999)),
    pa.decimal128(30, 20): st.decimals(-9, 9, places=20),
}


@st.composite
def tables(draw):
    n_rows = draw(st.integers(1, 6))
    types = draw(st.lists(st.sampled_from(list(CELLS)), min_size=1, max_size=4))
    cells = [draw(st.lists(st.none() | CELLS[each], min_size=n_rows, max_size=n_rows)) for each in types]
    table = pa.table(list(map(pa.array, cells, types)), names=list("abcd"[: len(types)]))
    return pa.concat_tables([table] * draw(st.sampled_from([1, 33])))


def containers(table):
    rows = table.to_pylist()
    arrow_backed = table.to_pandas(types_mapper=pd.ArrowDtype)
    return [table, pl.from_arrow(table), arrow_backed, pd.DataFrame(rows, dtype=object), rows]


def floats(schema, table):
    return np.column_stack([table.column(index).astype(np.float64) for index in range(len(schema))])


@quick
@given(tables(), st.sampled_from(["auto", ["a"]]), st.randoms())
def test_container_and_order_make_no_difference(table, categorical_features, random):
    schema, learned = learn_schema(table, categorical_features=categorical_features)
    expected = floats(schema, learned)
    assert Schema.from_dict(json.loads(json.dumps(schema.to_dict(), allow_nan=False))) == schema
    for X in containers(table[::-1]):
        other, learned = learn_schema(X, categorical_features=categorical_features)
        assert other == schema
        assert_array_equal(floats(schema, learned), expected[::-1])
    for X in containers(table.select(random.sample(table.column_names, table.num_columns))):
        assert_array_equal(floats(schema, schema.read(X)), expected)


@quick
@given(st.lists(crowded_integers, min_size=1, unique=True), st.lists(crowded_integers))
def test_training_integers_stay_apart_and_all_stay_in_order(trained, unseen):
    schema, table = learn_schema(np.sort(trained)[:, None])
    assert (np.diff(floats(schema, table)[:, 0]) > 0).all()
    assert (np.diff(floats(schema, schema.read(np.sort(trained + unseen)[:, None]))[:, 0]) >= 0).all()
