"""Rows are recognised in any container, and the share of training rows is estimated from a sample."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from stagewise.data.fingerprint import MOST_HASHES, Fingerprint, Sample, extend_fingerprint, hash_rows, take_fingerprint
from stagewise.data.schema import learn_schema
from stagewise.data.table import Table


def table(n_rows, seed):
    return Table(n_rows, np.random.default_rng(seed).normal(size=(n_rows, 3)))


def test_a_row_has_one_hash_in_every_container():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 6)) * (rng.random((300, 6)) < 0.5)
    X[:, 0], X[::7, 1] = rng.integers(0, 3, 300), np.nan
    rows = np.arange(3, 300, 5)
    for categories in ([], [0]):
        schema, read = learn_schema(X, categorical_features=categories)
        expected = hash_rows(read)
        for same in (pd.DataFrame(X), sparse.csr_array(X), X.astype(np.float32), X.tolist(), np.where(X == 0, -0.0, X)):
            np.testing.assert_array_equal(hash_rows(schema.read(same)), expected)
            np.testing.assert_array_equal(hash_rows(schema.read(same), rows), expected[rows])


def test_rows_of_the_same_values_in_other_columns_differ():
    flags = (np.arange(1 << 12)[:, None] >> np.arange(12)) % 2
    assert len(np.unique(hash_rows(Table(len(flags), flags)))) == len(flags)


def test_the_hashes_in_saved_models_keep_their_meaning():
    assert hash_rows(Table(2, np.array([[0.0, 1.5], [np.nan, -3.0]]))).tolist() == [2014788657, 2244383187]


@pytest.mark.parametrize("n_trained", [0, 5000, 20_000])
def test_the_share_of_training_rows_is_estimated(n_trained):
    training = table(50_000, 0)
    sample = Sample.of(training)
    hashes = np.append(hash_rows(training)[:n_trained], hash_rows(table(20_000, 1))[n_trained:])
    assert len(sample.hashes) <= MOST_HASHES
    assert sample.overlap(hashes) == pytest.approx(n_trained / 20_000, rel=0.1)
    assert sample.overlap(hashes[:100]) is None


def test_a_warm_start_remembers_every_table_in_the_same_room():
    tables = [table(3000 * (1 + seed), seed) for seed in range(4)]
    fingerprint = take_fingerprint(tables[0])
    for each in tables[1:]:
        fingerprint = extend_fingerprint(fingerprint, each, None)
    assert len(fingerprint.training.hashes) < 1.1 * MOST_HASHES
    assert all(fingerprint.training.overlap(hash_rows(each)) > 0.85 for each in tables)
    assert extend_fingerprint(None, tables[0], None) is None


@pytest.mark.parametrize(
    "change",
    [
        {"share": 0.0},
        {"share": float("nan")},
        {"share": "1"},
        {"hashes": [1]},
        {"hashes": np.empty(0, "u4")},
        {"more": 1},
    ],
)
def test_a_stored_fingerprint_that_makes_no_sense_counts_as_none(change):
    stored = take_fingerprint(table(50, 0)).to_stored()
    assert len(Fingerprint.from_stored(stored).training.hashes) == 50
    assert Fingerprint.from_stored(stored | {"training": stored["training"] | change}) is None
