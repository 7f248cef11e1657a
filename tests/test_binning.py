"""Bins keep the order of values, use their number well, and lose no rare value."""

import numpy as np
import pytest
import twin
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from support import mixed_table

from stagewise import GBMRegressor
from stagewise.data.binning import MAX_CATEGORY_CODES, SAMPLE_ROWS, category_bins, sample_rows
from stagewise.data.codes import bin_and_code
from stagewise.data.schema import learn_schema
from stagewise.data.table import TABLE_DTYPES
from stagewise.runtime.team import Team


def code(X, max_bins=255):
    """Rows x columns, checked against a plain search of the edges."""
    schema, table = learn_schema(X)
    with Team(2) as team:
        codes = bin_and_code(schema, [table], max_bins, 10, team)
    found = np.column_stack([codes.column(index) for index in range(len(schema))])
    assert_array_equal(found, twin.code_table(codes.bins, table))
    return found


@settings(max_examples=100)
@given(st.lists(st.floats() | st.sampled_from([0.0, -0.0, 5e-324, 1.0]), min_size=1, max_size=60), st.integers(2, 40))
def test_codes_keep_the_order_and_few_values_get_a_bin_each(values, max_bins):
    values = np.sort(values)
    codes, is_gap = code(values[:, None], max_bins)[:, 0].astype(int), np.isnan(values)
    assert_array_equal(codes == 0, is_gap)
    assert set(np.diff(codes[~is_gap], prepend=0)) <= {0, 1}
    assert codes.max() == min(len(np.unique(values[~is_gap])), max_bins)


@pytest.mark.parametrize("n_values", [15, 16, 17, 18, 32, 33, 254, 255])
def test_neighbouring_floats_stay_apart(n_values):
    values = (np.float64(1).view(np.int64) + np.arange(n_values)).view(np.float64)
    assert_array_equal(code(values[:, None])[:, 0], np.arange(1, n_values + 1))


@pytest.mark.parametrize("dtype", sorted(map(str, TABLE_DTYPES - {np.dtype(bool)})))
def test_the_extremes_of_every_dtype(dtype):
    limits = (np.finfo if "float" in dtype else np.iinfo)(dtype)
    assert code(np.array([[limits.min], [1], [2], [limits.max]], dtype))[:, 0].tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize("n_rows", [5000, 100_000])
@pytest.mark.parametrize("max_bins", [2, 16, 255])
def test_bins_hold_equal_shares(n_rows, max_bins):
    counts = np.bincount(code(np.random.default_rng(0).lognormal(0, 5, (n_rows, 1)), max_bins)[:, 0])[1:]
    assert_allclose(counts, np.full(max_bins, n_rows / max_bins), rtol=0.35)


@pytest.mark.parametrize("common", [-9.0, 0.0, 9.0])
def test_a_common_value_has_its_own_bin_and_leaves_the_rest_to_the_others(common):
    values = np.append(np.full(9000, common), np.random.default_rng(0).normal(size=1000))
    codes = code(values[:, None], 20)[:, 0]
    assert codes[0] not in codes[9000:]
    assert codes.max() == 20
    assert np.bincount(codes[9000:]).max() < 100


def test_many_common_values_leave_bins_for_a_long_tail():
    values = np.concatenate([np.arange(200).repeat(40), np.arange(200) - 0.5, np.linspace(200, 300, 1000)])
    assert len(np.unique(code(values[:, None])[-1000:])) > 40


def test_a_cut_lies_halfway_between_values():
    model = GBMRegressor(n_estimators=1, learning_rate=1, min_samples_leaf=1).fit([[0.0], [10.0]], [0, 1])
    assert model.predict([[4.9], [5.1]]).tolist() == [0, 1]


def test_values_that_the_sample_missed_get_bins():
    X = np.zeros((4 * SAMPLE_ROWS, 3))
    missed = np.setdiff1d(np.arange(len(X)), sample_rows(len(X)))[[5, 5000, -1]]
    X[:, 2] = np.nan
    X[missed, 1:] = [[-1], [1], [2]]
    assert code(X)[missed].tolist() == [[1, 1, 1], [1, 3, 2], [1, 4, 3]]


def test_rare_labels_share_code_0_and_many_labels_get_wide_codes():
    X, _ = mixed_table(5000, n_shops=400)
    codes, is_rare = code(X)[:, -1], X.groupby("shop")["shop"].transform("size") < 10
    assert_array_equal(codes == 0, is_rare)
    assert codes.max() == X["shop"][~is_rare].nunique() > 256


def test_past_the_last_code_the_commonest_labels_are_kept():
    counts = np.arange(MAX_CATEGORY_CODES + 100)
    assert_array_equal(category_bins(counts, 1).table, np.maximum(counts - 100, 0))
