"""Labels, targets and weights of every kind and size, with default settings."""

import decimal
import enum

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import r2_score
from support import assert_same_fit, classes_of, mixed_table, numeric_table, random_weights

from stagewise import GBMClassifier, GBMRegressor

X, y = numeric_table(600)
CLASSES = classes_of(y, 3)
Grade = enum.IntEnum("Grade", "LOW MIDDLE HIGH")
QUICK = {"learning_rate": 0.6, "n_iter_no_change": 1, "n_members": 2}  # the automatic fit, with few rounds
LABELS = [  # each in sorted order
    np.array(["ant", "bee", "cat"]),
    np.array(["", "nan", "温度"], object),
    np.array([b"a", b"b", b"c"]),
    np.array([-7, 3, 1000]),
    np.array([2**60, 2**60 + 1, 2**60 + 2]),
    np.array([1, 2, 255], np.uint8),
    np.array([-1.0, 2.0, 5.0]),
    np.array(["2020-01-01", "2021-01-01", "2022-01-01"], "datetime64[ns]"),
]


@pytest.mark.parametrize("labels", LABELS, ids=str)
def test_labels_come_back_as_given_also_from_y_val_and_class_weight(labels):
    def fit(labels):
        model = GBMClassifier(**QUICK, class_weight={labels[0]: 3, labels[2]: 0.5})
        return model.fit(X[:400], labels[CLASSES[:400]], X_val=X[400:], y_val=labels[CLASSES[400:]])

    model, expected = fit(labels), fit(np.arange(3))
    assert_same_fit(model, expected)
    assert_array_equal(model.classes_, labels, strict=True)
    assert_array_equal(model.predict(X), labels[expected.predict(X)], strict=True)


@pytest.mark.parametrize(
    "convert",
    [
        list,
        tuple,
        pd.Series,
        lambda labels: pd.Series(labels, index=np.arange(600)[::-1]),
        lambda labels: pd.Categorical(labels, ["unused", "c", "b", "a"], ordered=True),
        lambda labels: pl.Series(labels, dtype=pl.Enum(["c", "a", "b"])),
        lambda labels: pa.array(labels).dictionary_encode(),
        lambda labels: np.array(labels, np.dtypes.StringDType()),
    ],
)
def test_labels_in_any_container(convert):
    labels = np.array(["a", "b", "c"])[CLASSES].tolist()
    model = GBMClassifier(**QUICK).fit(X, convert(labels))
    assert_same_fit(model, GBMClassifier(**QUICK).fit(X, CLASSES))
    assert model.classes_.tolist() == ["a", "b", "c"]


@pytest.mark.parametrize("labels", [[False, True], [Grade.LOW, Grade.HIGH], [2**63 - 1, 2**63], [-1, 2**64 - 1]])
def test_python_labels_keep_their_values(labels):
    model = GBMClassifier().fit(X, [labels[each] for each in classes_of(y, 2)])
    assert model.classes_.tolist() == labels


def test_a_validation_set_may_lack_a_class_but_not_add_one():
    model = GBMClassifier(n_estimators=3).fit(X, CLASSES, X_val=X[CLASSES == 2], y_val=CLASSES[CLASSES == 2])
    assert model.validation_score_ == pytest.approx(-np.log(model.predict_proba(X[CLASSES == 2])[:, 2]).mean())
    for labels in (CLASSES + 1, CLASSES.astype(str), CLASSES + 0.5):
        with pytest.raises(ValueError, match="y_val contains labels that are not in y"):
            model.fit(X, CLASSES, X_val=X, y_val=labels)


@pytest.mark.parametrize("sizes", [[1, 1], [3, 3], [3, 3, 3], [3] * 20, [5] + [3] * 19, [200, 200, 3], [300, 1]])
def test_tiny_classes_train(sizes):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    model = GBMClassifier().fit(labels[:, None], labels)
    assert_array_equal(model.classes_, np.arange(len(sizes)))
    assert_allclose(model.predict_proba(labels[:, None]).sum(axis=1), 1)
    assert model.score(labels[:, None], labels) > 0.98


@pytest.mark.parametrize("n_rows", [1, 2, 10, 49, 50])
def test_tiny_tables_train(n_rows):
    column = np.arange(n_rows)[:, None]
    assert_allclose(GBMRegressor().fit(column, column[:, 0] + 5).predict(column), column[:, 0] + 5, atol=2.5)


@pytest.mark.parametrize("value", [0.0, 0.1, -1e50])
def test_a_constant_target_gives_no_splits(value):
    model = GBMRegressor().fit(X, np.full(len(X), value), random_weights(len(X)))
    assert_allclose(model.predict(X), value, rtol=1e-15)
    assert not model.apply(X).any()


def test_numeric_targets_of_any_type():
    expected = GBMRegressor(**QUICK).fit(X, CLASSES.astype(float))
    for other in (CLASSES.astype(np.uint8), CLASSES.astype(np.float16), [decimal.Decimal(int(i)) for i in CLASSES]):
        assert_same_fit(GBMRegressor(**QUICK).fit(X, other), expected)


@pytest.mark.parametrize(
    ("scale", "shift"), [(1e-9, 0), (1e20, 0), (1, 1e9), (-1, 0), (1e-90, 0), (1e90, 0), (1, 1e12)]
)
def test_the_units_of_y_do_not_matter(scale, shift):
    frame, target = mixed_table(2000)

    def r2(scale, shift):
        model = GBMRegressor().fit(frame[:1000], target[:1000] * scale + shift)
        return r2_score(target[1000:], (model.predict(frame[1000:]) - shift) / scale)

    assert r2(scale, shift) == pytest.approx(r2(1, 0), abs=0.005)


@pytest.mark.parametrize("estimator", [GBMRegressor, GBMClassifier])
@pytest.mark.parametrize("weight", [1 / 600, 1e-8, 1e-320, 1e308, True])
def test_equal_weights_are_no_weights(estimator, weight):
    assert_same_fit(estimator().fit(X, CLASSES, np.full(600, weight)), estimator().fit(X, CLASSES))


def test_weights_over_twenty_orders_of_magnitude_are_accurate_and_bounded():
    X, y = numeric_table(6000)
    weights = 10 ** np.random.default_rng(0).uniform(-8, 12, 6000)
    predictions = GBMRegressor().fit(X, y, weights).predict(X)
    assert r2_score(y, predictions, sample_weight=weights) > 0.8
    assert r2_score(y, predictions) > 0.7
    assert y.min() < predictions.min() < predictions.max() < y.max()
    assert GBMClassifier().fit(X, y > 0, weights).score(X, y > 0) > 0.75


def test_weights_decide_between_rows_that_disagree():
    column, target, weights = np.zeros((100, 1)), np.arange(100) % 2, 1 + 2 * (np.arange(100) % 2)
    assert_allclose(GBMRegressor(n_estimators=200, init=0).fit(column, target, weights).predict([[0]]), 0.75)
    assert_allclose(
        GBMClassifier(n_estimators=200, init=0).fit(column, target, weights).predict_proba([[0]])[0, 1], 0.75
    )


def test_a_row_of_weight_zero_may_hold_anything():
    weights = np.arange(600) % 4 > 0
    model = GBMClassifier(class_weight={9: 2}).fit(X, np.where(weights, CLASSES, 9), weights)
    assert_same_fit(model, GBMClassifier().fit(X[weights], CLASSES[weights]))
    assert model.classes_.tolist() == [0, 1, 2]
    model = GBMRegressor().fit(X, np.where(weights, y, np.nan), weights)
    assert_same_fit(model, GBMRegressor().fit(X[weights], y[weights]))


def test_class_weights_multiply_sample_weights():
    weights, factors = random_weights(600), np.array([4, 1, 0.5])
    model = GBMClassifier(class_weight={0: 4, 2: 0.5}).fit(X, CLASSES, weights)
    assert_allclose(
        model.predict_proba(X), GBMClassifier().fit(X, CLASSES, weights * factors[CLASSES]).predict_proba(X)
    )


@pytest.mark.parametrize("weights", [None, random_weights(600)])
def test_balanced_gives_every_class_the_same_total_weight(weights):
    model = GBMClassifier(class_weight="balanced", n_estimators=2)
    assert_allclose(model.fit(0 * X, np.repeat([0, 1, 2], [500, 90, 10]), weights).predict_proba(X), 1 / 3)


def test_a_class_of_weight_zero_keeps_its_column_and_is_never_predicted():
    model = GBMClassifier(class_weight={1: 0}).fit(X, CLASSES)
    assert model.classes_.tolist() == [0, 1, 2]
    assert model.predict_proba(X)[:, 1].max() < 1e-9


@pytest.mark.parametrize("n_classes", [2, 5])
def test_separable_classes_stay_finite_at_a_high_rate(n_classes):
    labels = classes_of(X[:, 0].round(1), n_classes)
    model = GBMClassifier(n_estimators=300, learning_rate=1, min_child_weight=0).fit(X.round(1), labels)
    assert model.score(X.round(1), labels) == 1
    assert model.history_["training_loss"][-1] < 1e-9
