"""A sparse matrix gives the model and the predictions of its dense copy."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

from stagewise import GBMClassifier, GBMRegressor


def table(n_rows=3000, seed=0):
    """Columns from empty to full, with both signs, flags, gaps and a few labels."""
    rng = np.random.default_rng(seed)
    shares = np.array([0, 0.002, 0.01, 0.02, 0.03, 0.04, 0.05, 0.05, 0.05, 0.2, 0.6, 1.0])
    X = rng.normal(size=(n_rows, len(shares))) * (rng.random((n_rows, len(shares))) < shares)
    X[:, 4], X[:, 5], X[:, 9] = X[:, 4] != 0, -np.abs(X[:, 5]), np.round(2 * X[:, 9])
    y = 3 * X[:, :9].sum(axis=1) + np.sin(X[:, 9:]).sum(axis=1) + 0.3 * rng.normal(size=n_rows)
    X[X[:, 7] > 0.5, 7] = np.nan
    return X, y


def assert_same_model(first, second):
    assert first.schema_ == second.schema_
    for ours, theirs in zip(first._model.bins, second._model.bins, strict=True):
        assert_array_equal(ours.table, theirs.table)
    for ours, theirs in zip(first._model.trees, second._model.trees, strict=True):
        assert ours.splits.tolist() == theirs.splits.tolist()
        assert_array_equal(ours.values, theirs.values)
    for name, curve in first.history_.items():
        assert_array_equal(curve, second.history_[name])


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"min_samples_leaf": 1, "max_bins": 16},
        {"subsample": 0.6, "subsample_features": 0.7, "max_features": 0.6},
        {"categorical_features": [4, 9], "l1_regularization": 0.5, "monotonic_cst": {6: 1}},
        {"early_stopping": True, "scoring": "r2", "growth": "depthwise"},
    ],
    ids=str,
)
@pytest.mark.parametrize("n_rows", [2000, 40_000])
def test_the_model_is_that_of_the_dense_copy(settings, n_rows):
    X, y = table(n_rows)
    dense = GBMRegressor(n_estimators=8, **settings).fit(X, y)
    assert_same_model(GBMRegressor(n_estimators=8, **settings).fit(scipy.sparse.csr_array(X), y), dense)
    assert dense.feature_importances_[3:9].sum() > 0.1


@pytest.mark.parametrize("convert", [scipy.sparse.csr_matrix, scipy.sparse.csc_array, scipy.sparse.coo_array])
def test_any_format_serves_for_training_validation_and_prediction(convert):
    (X, y), (X_val, y_val) = table(), table(900, seed=1)
    y, y_val, weights = np.digitize(y, [-1, 1]), np.digitize(y_val, [-1, 1]), np.arange(len(y)) % 3

    def fit(X, X_val):
        model = GBMClassifier(n_estimators=5, categorical_features=[9])
        return model.fit(X, y, weights, X_val=X_val, y_val=y_val, sample_weight_val=weights[:900])

    dense = fit(X, X_val)
    for tables in [(convert(X), X_val), (X, convert(X_val)), (convert(X), convert(X_val))]:
        assert_same_model(fit(*tables), dense)
    X_val[::7, 9] = 99  # a label that training did not have
    for rows in [slice(0), slice(1), slice(None)]:
        assert_array_equal(dense.predict_proba(convert(X_val[rows])), dense.predict_proba(X_val[rows]))
    assert_array_equal(dense.apply(convert(X_val)), dense.apply(X_val))


def test_duplicate_unsorted_and_explicit_zero_entries_count_as_in_scipy_and_are_left_alone():
    X, y = table()
    rows, columns = np.nonzero(X)
    order = np.argsort(np.tile(rows, 3), kind="stable")
    entries = np.concatenate([X[rows, columns] / 2, 0 * rows, X[rows, columns] / 2])[order]
    starts = 3 * np.searchsorted(rows, np.arange(len(X) + 1))
    untidy = scipy.sparse.csr_array((entries.copy(), np.tile(columns, 3)[order], starts), X.shape)
    assert_same_model(GBMRegressor(n_estimators=5).fit(untidy, y), GBMRegressor(n_estimators=5).fit(X, y))
    assert_array_equal(untidy.data, entries)


def test_large_integers_stay_distinct():
    steps = np.arange(600) % 60
    X = np.where(np.arange(600) % 7 == 0, 0, 2**60 + steps)[:, None]
    y = X[:, 0] >= 2**60 + 30
    assert_array_equal(GBMClassifier().fit(scipy.sparse.csr_array(X), y).predict(scipy.sparse.csr_array(X)), y)


def test_a_warm_start_goes_on_from_sparse_rows():
    X, y = table()
    model = GBMRegressor(n_estimators=3, warm_start=True).fit(scipy.sparse.csr_array(X), y)
    model.set_params(n_estimators=6).fit(scipy.sparse.csr_array(X), y)
    assert_same_model(model, GBMRegressor(n_estimators=6).fit(X, y))


def test_memory_follows_the_stored_entries():
    X = scipy.sparse.random_array((200_000, 2_000), density=2e-4, format="csr", rng=np.random.default_rng(0))
    X.data[:] = 1
    y = X @ (np.arange(2_000) < 5)
    GBMRegressor(n_estimators=1).fit(X[:999, :9], y[:999]).predict(X[:999, :9])  # compile first
    tracemalloc.start()
    try:
        predicted = GBMRegressor(n_estimators=3, learning_rate=1).fit(X, y).predict(X)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 0.15 * 200_000 * 2_000  # even byte codes would take one for every cell
    assert np.abs(predicted - y).mean() < 1e-4


def test_indices_out_of_range_are_refused():
    X = scipy.sparse.csr_array(np.eye(40))
    X.indices[3] = 40
    with pytest.raises(ValueError, match="indices"):
        GBMRegressor().fit(X, np.arange(40))
