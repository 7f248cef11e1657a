"""Conformal intervals, and recalibrated probabilities."""

import copy
import pickle
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss
from support import classes_of, mixed_table, numeric_table

from stagewise import GBMClassifier, GBMRegressor, ModelFileError, load
from stagewise.estimators.saving import from_bytes, to_document
from stagewise.model.file.envelope import pack


def uneven_table(n_rows, seed):
    """The noise grows with the second column, which does not move the mean."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (n_rows, 3))
    return X, 2 * X[:, 0] + np.exp(1.5 * X[:, 1]) * rng.normal(size=n_rows)


def covered(intervals, y):
    return (intervals[:, 0] <= y) & (y <= intervals[:, 1])


def fixed(X, y, **settings):
    return GBMRegressor(n_estimators=20, max_leaf_nodes=4, learning_rate=0.3, **settings).fit(X, y)


@pytest.fixture(scope="module")
def automatic():
    return GBMRegressor(n_members=1).fit(*uneven_table(2000, 0))


@pytest.mark.parametrize("way", ["automatic", "calibrated"])
def test_intervals_cover_and_follow_the_noise(way, automatic):
    model = automatic if way == "automatic" else fixed(*uneven_table(2000, 0)).calibrate(*uneven_table(6000, 1))
    X, y = uneven_table(20_000, 2)
    for coverage in 0.8, 0.9:
        intervals = model.predict_interval(X, coverage)
        assert covered(intervals, y).mean() == pytest.approx(coverage, abs=0.025)
    widths = np.diff(intervals)[:, 0]
    assert widths[X[:, 1] > 0.5].mean() > 3 * widths[X[:, 1] < -0.5].mean()
    assert widths.mean() < 0.95 * 2 * np.quantile(np.abs(y - model.predict(X)), 0.9)


def test_calibrating_on_training_rows_warns_unless_rows_repeat_anyway():
    X, y = uneven_table(300, 0)
    with pytest.warns(UserWarning, match="100% of the rows"):
        fixed(X, y).calibrate(X[:100], y[:100])
    with warnings.catch_warnings(action="error"):
        fixed(X[:200] > 0, y[:200]).calibrate(X[200:] > 0, y[200:])


def test_few_rows_give_the_textbook_rank():
    model, (X, y) = fixed(*uneven_table(300, 0)), uneven_table(19, 1)
    before = model.predict(X)
    radius = np.sort(np.abs(y - before))[17]  # the 18th of 19, for 0.9 x 20
    assert_allclose(model.calibrate(X, y).predict_interval(X), before[:, None] + [-radius, radius])
    assert_array_equal(model.predict(X), before)
    assert model.predict_interval(X[:0], 0.95).shape == (0, 2)
    with pytest.raises(ValueError, match=r"at least 99 rows.*those of 19"):
        model.predict_interval(X, 0.99)


def test_intervals_follow_the_unit_of_y_and_ignore_threads():
    (X, y), (X_new, y_new) = uneven_table(1000, 0), uneven_table(40_000, 1)
    intervals = fixed(X, y, n_jobs=1).calibrate(X_new, y_new).predict_interval(X)
    assert_array_equal(fixed(X, y, n_jobs=2).calibrate(X_new, y_new).predict_interval(X), intervals)
    moved = fixed(X, 1e6 * y + 3e6).calibrate(X_new, 1e6 * y_new + 3e6).predict_interval(X)
    assert_allclose((moved - 3e6) / 1e6, intervals, atol=1e-6)


def test_intervals_stay_in_the_range_of_the_link_and_of_a_rating():
    X, y = uneven_table(2000, 0)
    shares = 1 / (1 + np.exp(-2 * y))
    intervals = fixed(X[:1000], shares[:1000], loss="log_loss").calibrate(X[1000:], shares[1000:]).predict_interval(X)
    assert (intervals.min(), intervals.max()) == (0, 1)
    marks = np.clip(np.round(y + 3), 1, 5)
    intervals = fixed(X[:1000], marks[:1000]).calibrate(X[1000:], marks[1000:]).predict_interval(X)
    assert np.quantile(intervals, [0.05, 0.95]).tolist() == [1, 5]


def test_saving_keeps_the_intervals_and_export_goes_on(automatic, tmp_path):
    X, y = mixed_table(1500)
    mixed = fixed(X[:500], y[:500]).calibrate(X[500:], y[500:] + 5 * (X["count"][500:] > 2))
    for model, rows in (automatic, uneven_table(50, 3)[0]), (mixed, X):
        intervals = model.predict_interval(rows)
        model.save(tmp_path / "model.sgw")
        for other in load(tmp_path / "model.sgw"), pickle.loads(pickle.dumps(model)):
            assert_array_equal(other.predict_interval(rows), intervals)
    with pytest.warns(UserWarning, match="unseen"):
        mixed.export(tmp_path / "model.txt")


def test_a_base_learner_gets_intervals_too():
    (X, y), (X_new, y_new) = uneven_table(500, 0), uneven_table(3000, 1)
    model = GBMRegressor(n_estimators=5, base_learner=Ridge()).fit(X, y).calibrate(X_new[:1500], y_new[:1500])
    intervals = model.predict_interval(X)
    assert_array_equal(copy.deepcopy(model).predict_interval(X), intervals)
    assert covered(model.predict_interval(X_new[1500:]), y_new[1500:]).mean() > 0.87


@pytest.mark.parametrize(
    "damage", [{"n_rows": 3}, {"errors": np.array([2.0, 1.0])}, {"limits": np.array([1.0, 0.0])}, {"difficulty": {}}]
)
def test_a_damaged_calibration_is_refused(automatic, damage):
    document = to_document(automatic)
    document["model"]["calibration"] |= damage
    with pytest.raises(ModelFileError):
        from_bytes(pack(document))


def test_validation_rows_give_the_final_models_own_errors():
    (X, y), (X_val, y_val) = uneven_table(150, 0), uneven_table(99, 1)
    cut_short = GBMRegressor(n_members=1, callbacks=[lambda *_: True])
    cut_short.fit(X, y, X_val=X_val, y_val=y_val)
    assert covered(cut_short.predict_interval(X_val) + np.array([-1e-9, 1e-9]), y_val).sum() == 90


def test_a_callback_that_cuts_the_refit_short_leaves_no_intervals():
    X, y = uneven_table(150, 0)
    assert GBMRegressor(n_members=1, callbacks=[lambda *_: False]).fit(X, y).predict_interval(X).shape == (150, 2)
    with pytest.raises(ValueError, match="calibrate"):
        GBMRegressor(n_members=1, callbacks=[lambda *_: True]).fit(X, y).predict_interval(X)


def test_an_automatic_fit_of_one_model_has_intervals_too():
    model, (X, y) = GBMRegressor(leaf="linear").fit(*uneven_table(5000, 0)), uneven_table(10_000, 1)
    assert covered(model.predict_interval(X), y).mean() == pytest.approx(0.9, abs=0.025)


def test_refusals_name_their_cause():
    X, y = numeric_table()
    model = fixed(X, y, warm_start=True)
    classifier = GBMClassifier(n_estimators=2).fit(X, y > 0)
    for call, message in [
        (lambda: model.predict_interval(X), r"calibrate\(X, y\)"),
        (lambda: model.calibrate(X + 1, y).set_params(n_estimators=21).fit(X, y).predict_interval(X), "calibrate"),
        (lambda: model.predict_interval(X, 90), "coverage must"),
        (lambda: model.predict_interval(X, np.nan), "coverage must"),
        (lambda: model.calibrate(X[:3], y[:3]), "at least 9 rows"),
        (lambda: model.calibrate(X, y, np.ones(len(y))), "sample_weight"),
        (lambda: model.calibrate(X, np.full(len(y), np.nan)), "NaN"),
        (lambda: classifier.predict_interval(X), "predict_proba"),
        (lambda: classifier.calibrate(X[y > 0] + 1, y[y > 0] > 0), "every class"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.parametrize("settings", [{}, {"leaf": "linear"}, {"offset_column": 3}], ids=str)
def test_two_classes_get_platts_scaling(settings):
    X, y = numeric_table(4000)
    labels, weights = y + np.random.default_rng(1).logistic(size=4000) > 0, np.arange(3000) % 3
    model = GBMClassifier(n_estimators=40, learning_rate=0.5, **settings).fit(X[:1000], labels[:1000])
    X, labels = X[1000:], labels[1000:]
    offsets = X[:, 3] * ("offset_column" in settings)
    before, loss = model.decision_function(X) - offsets, log_loss(labels, model.predict_proba(X))
    after = model.calibrate(X, labels, weights).decision_function(X) - offsets
    factor, shift = np.polyfit(before, after, 1)
    assert_allclose(after, factor * before + shift, atol=1e-9)
    assert log_loss(labels, model.predict_proba(X)) < 0.9 * loss
    if not offsets.any():
        line = LogisticRegression().fit(before[:, None], labels, weights)
        assert_allclose([factor, shift], [line.coef_[0, 0], line.intercept_[0]], atol=0.01)


def test_many_classes_get_their_shares_back_and_explanations_still_add_up():
    X, y = numeric_table(3000)
    classes = classes_of(y, 3)
    model = GBMClassifier(n_estimators=5, class_weight={0: 10}).fit(X[:1000], classes[:1000])
    model.calibrate(X[1000:], classes[1000:])
    assert_allclose(model.predict_proba(X[1000:]).mean(axis=0), np.bincount(classes[1000:]) / 2000, atol=0.002)
    totals = model.explain(X[:20]).values.sum(axis=1) - model.decision_function(X[:20])
    assert np.ptp(totals, axis=0).max() < 1e-9
