"""leaf="linear": against least squares by NumPy, and the promises that it must keep."""

import pickle

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from support import CONTAINERS, assert_same_fit, classes_of, mixed_table, numeric_table, random_weights, raw_scores

from stagewise import GBMClassifier, GBMRegressor, ModelFileError, load
from stagewise.estimators.saving import from_bytes, to_document
from stagewise.losses import Loss
from stagewise.model.file.envelope import pack

LINEAR = {"leaf": "linear", "n_estimators": 8, "learning_rate": 0.4}
WAYS = [
    {},
    {"step": "gradient"},
    {"step": "line_search"},
    {"growth": "symmetric", "max_depth": 4},
    {"subsample": 0.6},
    {"sampling": "goss", "l1_regularization": 0.5, "l2_regularization": 2.0},
]


class Absolute(Loss):
    def terms(self, y, raw):
        return np.abs(raw - y), np.sign(raw - y), np.zeros(len(y))


def fitted(n_classes, X, y, **settings):
    model = (GBMClassifier if n_classes else GBMRegressor)(**LINEAR | settings)
    return model.fit(X, classes_of(y, n_classes) if n_classes else y)


def test_each_leaf_holds_the_ridge_fit_of_its_rows():
    X, weights = numeric_table(2000)[0], random_weights(2000)
    y = np.abs(X[:, 0]) + 3 * (X[:, 0] > 0) + 0.1 * X[:, 1]
    model = GBMRegressor(leaf="linear", n_estimators=1, max_leaf_nodes=2, learning_rate=1.0).fit(X, y, weights)
    leaves = model.apply(X)[:, 0]
    for leaf in range(2):
        x, own, w = X[leaves == leaf, 0], y[leaves == leaf], weights[leaves == leaf]
        slope = np.polyfit(x, own, 1, w=np.sqrt(w))[0] / (1 + 10 / len(x))
        expected = np.average(own, weights=w) + slope * (x - np.average(x, weights=w))
        assert_allclose(model.predict(X)[leaves == leaf], expected, atol=1e-6)


@pytest.mark.parametrize("settings", [{}, {"loss": Absolute(), "step": "line_search"}], ids=["squared", "absolute"])
def test_smooth_targets_are_learned_better_and_in_any_unit(settings):
    X = numeric_table(3000)[0]
    y = 2 * X[:, 0] - X[:, 1] + np.abs(X[:, 2])

    def error(leaf, unit):
        model = fitted(0, X[:2000] * unit, y[:2000] * unit, leaf=leaf, max_leaf_nodes=8, **settings)
        return np.abs(model.predict(X[2000:] * unit) / unit - y[2000:]).mean()

    assert error("linear", 1.0) < 0.8 * error("constant", 1.0)
    assert error("linear", 2.0**20) == pytest.approx(error("linear", 1.0), rel=0.02)


def test_gaps_and_far_rows_get_predictions_within_reach_of_the_targets():
    X, y = numeric_table(1000)
    X[::7, 0], X[1::50, 1], X[2::50, 0], X[3, 2] = np.nan, np.inf, -np.inf, 1e300
    model = fitted(0, X, y)
    wild = np.random.default_rng(0).choice([np.nan, np.inf, -np.inf, 1e308, -1e9, 0.0], (500, 4))
    assert np.abs(model.predict(wild)).max() < 2 * np.abs(y).max()
    assert_array_equal(model.predict(np.full((1, 4), 1e3)), model.predict(np.full((1, 4), 1e30)))


@pytest.mark.parametrize("n_classes", [0, 2, 3])
@pytest.mark.parametrize("settings", [*WAYS, {"max_leaf_nodes": 300, "min_samples_leaf": 2}], ids=str)
def test_predictions_are_the_scores_that_training_saw(n_classes, settings):
    X, y = mixed_table(900)
    y = classes_of(y, n_classes) if n_classes else y
    model = (GBMClassifier if n_classes else GBMRegressor)(**LINEAR | {"n_estimators": 3} | settings)
    model.fit(X[:800], y[:800], X_val=X[800:], y_val=y[800:])
    for name, rows in {"training_loss": slice(800), "validation_loss": slice(800, None)}.items():
        losses = model._model.loss.value(y[rows], raw_scores(model, X[rows]))
        assert losses.mean() == pytest.approx(model.history_[name][-1], rel=1e-12)
    scores = raw_scores(model, X)
    assert_array_equal([*getattr(model, "staged_decision_function", model.staged_predict)(X)][-1], scores)
    for n_rows in 0, 1, 7, 40:
        assert_array_equal(raw_scores(model, X[:n_rows]), scores[:n_rows])


@pytest.mark.parametrize("n_classes", [0, 2])
@pytest.mark.parametrize("settings", [*WAYS, {"loss": Absolute(), "step": "line_search"}], ids=str)
def test_a_sweep_of_a_monotone_column_finds_no_fall(n_classes, settings):
    X, y = numeric_table(800)
    X[::9, 0] = X[::11, 1] = np.nan
    settings = settings | {"loss": "auto"} if n_classes else settings
    model, grid = fitted(n_classes, X, y, monotonic_cst=[1, -1, 0, 0], **settings), np.linspace(-4, 4, 300)
    assert any(len(tree.slopes) for tree in model._model.trees)
    for column, direction in enumerate([1, -1]):
        rows = np.repeat(X[:60], len(grid), axis=0)
        rows[:, column] = np.tile(grid, 60)
        assert (np.diff(raw_scores(model, rows).reshape(60, -1)) * direction).min() >= 0


def test_columns_of_different_groups_do_not_interact():
    X, y = numeric_table()
    model, other = fitted(0, X, y, interaction_cst=[[0, 1], [2, 3]]), X[::-1]
    crossed = [np.hstack([first[:, :2], second[:, 2:]]) for first, second in [(X, other), (other, X)]]
    assert_allclose(sum(map(model.predict, crossed)), model.predict(X) + model.predict(other), atol=1e-12)


def test_max_delta_step_bounds_the_whole_leaf():
    X, y = numeric_table()
    model = fitted(0, X, y, n_estimators=1, max_delta_step=0.5)
    assert np.abs(model.predict(X) - y.mean()).max() <= 0.4 * 0.5 + 1e-12


def test_threads_and_containers_give_one_model():
    X, y = mixed_table(6000)
    model = fitted(0, X, y, n_jobs=1, subsample=0.8)
    assert_same_fit(model, other := fitted(0, CONTAINERS["polars"](X), y, n_jobs=2, subsample=0.8))
    assert_array_equal(other.predict(X), model.predict(X))
    X, y = numeric_table()
    X[X < 1] = 0.0
    sparse = scipy.sparse.csr_array(X)
    assert_array_equal(fitted(0, sparse, y).predict(sparse), fitted(0, X, y).predict(X))


def test_saving_pausing_and_tracing(tmp_path):
    X, y = mixed_table()
    whole, classes = fitted(3, X, y), classes_of(y, 3)
    fitted(3, X, y, n_estimators=3, warm_start=True).save(tmp_path / "model.sgw")
    assert_same_fit(load(tmp_path / "model.sgw").set_params(n_estimators=8).fit(X, classes), whole)
    assert_array_equal(pickle.loads(pickle.dumps(whole)).predict_proba(X), whole.predict_proba(X))
    assert_allclose(whole.trace(X, classes).losses, whole.history_["training_loss"])


@pytest.mark.parametrize("leaves", [("constant", "linear"), ("linear", "constant")])
def test_a_warm_start_may_change_the_kind_of_leaf(leaves):
    X, y = numeric_table()
    model = fitted(0, X, y, leaf=leaves[0], warm_start=True).set_params(leaf=leaves[1], n_estimators=12).fit(X, y)
    errors = pickle.loads(pickle.dumps(model)).predict(X) - y
    assert np.mean(errors**2) == pytest.approx(model.history_["training_loss"][-1], rel=1e-12)


@pytest.mark.parametrize(("field", "value"), [("feature", 9), ("n_slopes", 9), ("slope", np.inf), ("low", 1e9)])
def test_damaged_slopes_are_refused(field, value):
    document = to_document(fitted(0, *numeric_table()))
    document["model"]["members"][0]["slopes"][field][0] = value
    with pytest.raises(ModelFileError):
        from_bytes(pack(document))


def test_the_report_does_without_shap_values():
    X, y = numeric_table(200)
    assert "Effects, row by row" not in fitted(0, X, y).report(X + 1, y).html


def test_what_cannot_be_exact_is_refused_by_name(tmp_path):
    X, y = numeric_table()
    model = fitted(0, X, y)
    for call in (
        lambda: model.explain(X),
        lambda: model.strongest_interactions(X),
        lambda: fitted(0, X, y, dropout=0.1),
        lambda: fitted(0, X, y, device="cuda"),
    ):
        with pytest.raises(ValueError, match="linear"):
            call()
    with pytest.raises(ValueError, match=r'linear leaves.*leaf="constant"'):
        model.export(tmp_path / "model.txt")
    assert model.partial_dependence(X, 0).average.shape == (40,)
