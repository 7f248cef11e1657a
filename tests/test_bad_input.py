"""Bad input gets an error that names the cause, and a failed fit changes nothing."""

import copy

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from sklearn.exceptions import NotFittedError
from support import CONTAINERS, mixed_table

from stagewise import GBMClassifier, GBMRegressor

X, _ = mixed_table(60)
y = [1.0, 2.0] * 30
VECTORS = {
    "list": list,
    "array": lambda values: np.array(values, float),
    "objects": lambda values: np.array(values, object),
    "masked": lambda values: np.ma.masked_array([each or 0 for each in values], [each is None for each in values]),
    "pandas": pd.Series,
    "nullable": lambda values: pd.Series(values, dtype="Float64"),
    "pandas on arrow": lambda values: pd.Series(values, dtype="double[pyarrow]"),
    "polars": pl.Series,
    "arrow": pa.array,
    "chunked": lambda values: pa.chunked_array([values[:10], values[10:]]),
}
both_estimators = pytest.mark.parametrize("estimator", [GBMRegressor, GBMClassifier])


def with_row_7(value, values=y):
    return [*values[:7], value, *values[8:]]


@both_estimators
@pytest.mark.parametrize("vector", VECTORS)
def test_bad_targets_and_weights_in_every_container(estimator, vector):
    for targets, weights, message in [
        (with_row_7(None), y, "y contains NaN or missing values.*row 7"),
        (with_row_7(np.nan), y, "y contains NaN or missing values.*row 7"),
        (with_row_7(np.inf), y, "y contains infinity.*row 7"),
        (y[1:], y, "X and y have different lengths: 60 rows and 59"),
        (y, with_row_7(None), "sample_weight contains NaN.*row 7"),
        (y, with_row_7(np.inf), "sample_weight contains infinity.*row 7"),
        (y, with_row_7(-1.0), "sample_weight contains negative.*row 7"),
        (y, y + y, "X and sample_weight have different lengths"),
        (y, [0.0] * 60, "every weight is zero"),
    ]:
        with pytest.raises(ValueError, match=message):
            estimator().fit(X, VECTORS[vector](targets), VECTORS[vector](weights))


@pytest.mark.parametrize(
    "labels",
    [
        with_row_7(None, ["a", "b"] * 30),
        with_row_7(np.nan, ["a", "b"] * 30),
        *(pd.Series(with_row_7(None, ["a", "b"] * 30), dtype=dtype) for dtype in ("string", "category", object)),
        pl.Series(with_row_7(None, ["a", "b"] * 30), dtype=pl.Categorical),
        pa.array(with_row_7(None, ["a", "b"] * 30)).dictionary_encode(),
        pa.chunked_array([pa.array(with_row_7(None, ["a", "b"] * 30)).dictionary_encode()]),
        pd.arrays.ArrowExtensionArray(pa.array(with_row_7(None, ["a", "b"] * 30)).dictionary_encode()),
        pd.Series(with_row_7(None, [True, False] * 30), dtype="boolean"),
        pd.Series(with_row_7(None, [1, 2] * 30), dtype="Int64"),
        np.array(with_row_7("NaT", ["2020", "2021"] * 30), "datetime64[Y]"),
    ],
)
def test_a_missing_label(labels):
    with pytest.raises(ValueError, match=r"y contains NaN or missing values.*row 7"):
        GBMClassifier().fit(X, labels)


def test_an_error_counts_rows_as_they_were_given():
    with pytest.raises(ValueError, match="row 7"):
        GBMRegressor().fit(X, with_row_7(np.nan), np.arange(60) > 3)


@pytest.mark.parametrize(
    ("estimator", "targets", "message"),
    [
        (GBMRegressor, None, "y is None"),
        (GBMRegressor, 3.0, "y should be a 1d array"),
        (GBMRegressor, np.ones((60, 2, 2)), "y should be a 1d array"),
        (GBMRegressor, with_row_7([1.0, 2.0]), "^y "),
        (GBMRegressor, ["a", "b"] * 30, "y must hold numbers"),
        (GBMRegressor, np.arange(60).astype("datetime64[D]"), "y holds dates"),
        (GBMRegressor, np.ones(60, complex), "Complex data"),
        (GBMRegressor, with_row_7(1e200), "y contains values beyond"),
        (GBMRegressor, with_row_7(10**400), "^y "),
        (GBMRegressor, np.arange(60) * 1e-200, "y contains only values nearer to 0"),
        (GBMClassifier, np.linspace(0, 1, 60), "continuous.*GBMRegressor"),
        (GBMClassifier, np.linspace(0, 1, 60).astype(object), "continuous.*GBMRegressor"),
        (GBMClassifier, ["a"] * 60, "only one class.*'a'"),
        (GBMClassifier, pd.Series([[1], [1, 2]] * 30), "y holds collections"),
        (GBMClassifier, ["a", 1] * 30, "y mixes kinds of label"),
    ],
)
def test_targets_that_make_no_sense(estimator, targets, message):
    with pytest.raises(ValueError, match=message):
        estimator().fit(X, targets)


@both_estimators
@pytest.mark.parametrize("container", CONTAINERS)
def test_an_empty_table(estimator, container):
    with pytest.raises(ValueError, match="X is empty"):
        estimator().fit(CONTAINERS[container](X[:0]), [])


@both_estimators
def test_tables_of_the_wrong_shape(estimator):
    with pytest.raises(ValueError, match="X is empty: found 0 feature"):
        estimator().fit(np.empty((60, 0)), y)
    with pytest.raises(ValueError, match="Reshape"):
        estimator().fit(np.arange(60), y)


@both_estimators
def test_every_method_needs_a_fit(estimator):
    for name in dir(estimator):
        if name.removeprefix("staged_") in ("predict", "predict_proba", "decision_function", "apply"):
            with pytest.raises(NotFittedError):
                getattr(estimator(), name)(X)


def fail_in_round_2(n_rounds, history, model):
    if n_rounds == 2:
        raise ValueError("from a callback")


@both_estimators
@pytest.mark.parametrize(
    ("parameters", "targets"),
    [
        ({"max_bins": 1}, [5, 6, 7] * 20),
        ({}, [5, 6, np.nan] * 20),
        ({"monotonic_cst": {"nowhere": 1}}, [5, 6, 7] * 20),
        ({"callbacks": [fail_in_round_2]}, [5, 6, 7] * 20),
    ],
)
def test_a_failed_fit_leaves_the_estimator_as_it_was(estimator, parameters, targets):
    fresh, fitted = estimator(), estimator().fit(X, y)
    expected = fitted.predict(X)
    for model in fresh, fitted:
        before = copy.copy(vars(model.set_params(**parameters)))
        with pytest.raises(ValueError, match=r"max_bins|NaN|nowhere|callback"):
            model.fit(X[["smooth", "town"]], targets)
        assert vars(model).keys() == before.keys()
        assert all(value is before[name] for name, value in vars(model).items())
    assert_array_equal(fitted.predict(X), expected)
