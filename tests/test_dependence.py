"""Importance, partial dependence and Friedman's H, against slow loops and scikit-learn's inspection tools."""

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from shapley_twin import derived_models
from sklearn import inspection
from support import classes_of, mixed_table, numeric_table

from stagewise import GBMClassifier, GBMRegressor
from stagewise.data.table import Table
from stagewise.explain import dependence
from stagewise.explain import importance as importances
from stagewise.explain.strength import strongest_interactions


@pytest.fixture(scope="module")
def mixed():
    X, y = mixed_table(400)
    X["seen"] = pd.Timestamp("2024-02-27") + pd.to_timedelta(np.arange(400), "D")
    y = y + np.arange(400) / 100
    return X, y, GBMRegressor(n_estimators=30, min_samples_leaf=5).fit(X, y)


def test_importance(mixed, monkeypatch):
    X, _, fitted = mixed
    plain = fitted.importance()
    assert plain.mean_abs_shap is None
    assert (np.diff(plain.gain) <= 0).all()
    monkeypatch.setattr(importances, "_VALUES_AT_ONCE", 1000)
    found = fitted.importance(X)
    assert (np.diff(found.mean_abs_shap) <= 0).all()
    frame = found.to_frame().set_index("term").loc[list(X)]
    assert_allclose(frame["gain"], fitted.feature_importances_)
    assert_allclose(frame["mean_abs_shap"], np.abs(fitted.explain(X).values).mean(axis=0))
    features = [feature for tree in fitted._model.trees for feature in tree.splits["feature"]]
    assert frame["n_splits"].tolist() == [features.count(index) for index in range(8)]
    assert repr(found).splitlines()[2].startswith(found.names[0])


def test_a_cross_has_an_importance_of_its_own():
    table, model, plain, _ = derived_models()
    found, shares = importances.importance(model, table), plain.gain_shares()
    assert_allclose(found.gain[found.names.index("0 & 1")], shares[4] + shares[5])
    assert_allclose(found.gain[found.names.index("2")], shares[2] + shares[6])


@pytest.mark.parametrize("name", ["gappy", "count", "flag", "town", "seen"])
def test_curves_are_predictions_for_changed_rows(mixed, name, monkeypatch):
    X, _, fitted = mixed
    monkeypatch.setattr(dependence, "_CELLS_AT_ONCE", 2000)
    found = fitted.partial_dependence(X, name, grid=8, max_rows=50)
    [axis] = found.axes
    assert len(axis.values) == {"gappy": 9, "count": 5, "flag": 2}.get(name, 8)
    assert ("(missing)" in axis.labels) == (name in ("gappy", "town"))
    assert len(set(found.rows)) == 50
    for value, label, curve in zip(axis.values, axis.labels, found.individual.T, strict=True):
        changed = X.iloc[found.rows].assign(**{name: None if label == "(missing)" else value})
        assert_array_equal(curve, fitted.predict(changed))
    assert_array_equal(found.to_frame()["average"], found.individual.mean(axis=0))
    assert axis.labels[0] in repr(found)


def test_two_columns_and_many_classes(mixed):
    X, y, _ = mixed
    fitted = GBMClassifier(n_estimators=5).fit(X, np.array(["a", "b", "c"])[classes_of(y, 3)])
    grid = {"colour": ["colour 2", "colour 0"], "seen": pd.date_range("2024-03-01", periods=3, freq="100D")}
    changed = X.assign(colour="colour 0", seen=grid["seen"][2])
    found = fitted.partial_dependence(X, ["colour", "seen"], grid=grid)
    assert (found.individual.shape, found.output_names) == ((400, 2, 3, 3), ("a", "b", "c"))
    assert_array_equal(found.individual[:, 1, 2], fitted.predict_proba(changed))
    assert found.to_frame().iloc[-1].tolist() == ["colour 0", grid["seen"][2], *found.average[1, 2]]
    assert found.to_frame("polars").shape == found.to_frame("pyarrow").shape == (6, 5)
    raw = fitted.partial_dependence(X, ("colour", "seen"), grid=grid, raw=True)
    assert_array_equal(raw.individual[:, 1, 2], fitted.decision_function(changed))


def test_derived_features_follow_their_column():
    table, model, *_ = derived_models()
    found = dependence.partial_dependence(model, table, 1, grid=[0.3], max_rows=None)
    changed = Table(table.n_rows, [np.full(table.n_rows, 0.3) if at == 1 else table.column(at) for at in range(4)])
    assert_array_equal(found.individual, model.predictor.scores(changed, 1))


def test_sparse_rows_and_a_column_that_is_mostly_zero():
    X, y = numeric_table()
    X[np.abs(X) < 1.6] = 0.0
    fitted = GBMRegressor(n_estimators=10, min_samples_leaf=3).fit(X, y)
    found, expected = (fitted.partial_dependence(each, 0, grid=10, max_rows=90) for each in (sparse.csr_array(X), X))
    assert_array_equal(found.individual, expected.individual)
    assert len(found.axes[0].values) == 10


def test_h_follows_its_definition(mixed):
    X, _, fitted = mixed
    rows = X[:30]

    def centred(*names):
        own = [fitted.predict(rows.assign(**{name: rows[name][at] for name in names})).mean() for at in range(30)]
        return own - np.mean(own)

    for pair in [("skewed", "flag"), ("gappy", "town")]:
        joint, found = centred(*pair), fitted.strongest_interactions(rows, [pair])
        rest = joint - centred(pair[0]) - centred(pair[1])
        assert found.pairs == (pair,)
        assert_allclose([found.h_squared[0], found.strength[0]], [rest.var() / joint.var(), rest.std()])


def test_planted_interactions_are_found_beside_stronger_main_effects():
    X = pd.DataFrame(np.random.default_rng(0).uniform(-1, 1, (4000, 20))).add_prefix("x")
    y = 6 * X.x0 + 6 * X.x1 + 5 * X.x2 + 3 * (X.x3 + 0.3) * X.x9 + 2 * (X.x0 > 0) * X.x15
    found = GBMRegressor(n_estimators=120, learning_rate=0.15).fit(X, y).strongest_interactions(X, 3)
    assert found.pairs[:2] == (("x3", "x9"), ("x0", "x15"))
    assert found.to_frame().shape == (3, 4)
    assert repr(found).splitlines()[2].split()[:2] == ["x3", "x9"]
    additive = GBMRegressor(n_estimators=20, max_leaf_nodes=2).fit(X, y)
    assert additive.strongest_interactions(X).pairs == ()
    listed = additive.strongest_interactions(X, [("x0", "x1"), ("x7", "x8")])
    assert listed.h_squared.tolist() == listed.strength.tolist() == [0.0, 0.0]


def test_a_cross_is_an_interaction():
    table, model, *_ = derived_models()
    assert strongest_interactions(model, table, 1).pairs == (("0", "1"),)


@pytest.mark.parametrize(
    ("method", "arguments", "message"),
    [
        ("partial_dependence", {"columns": "age"}, "'age', which is not a column"),
        ("partial_dependence", {"columns": ["flag", "flag"]}, "two different"),
        ("partial_dependence", {"columns": [0, 1, 2]}, "two different"),
        ("partial_dependence", {"columns": "colour", "grid": ["mauve"]}, "'mauve'.*did not hold"),
        ("partial_dependence", {"columns": "smooth", "grid": ["one"]}, "'smooth' held number"),
        ("partial_dependence", {"columns": "smooth", "grid": []}, "no values"),
        ("partial_dependence", {"columns": "smooth", "grid": 0}, "grid.*at least 1"),
        ("partial_dependence", {"columns": "smooth", "grid": {"flag": 2}}, "not among the columns"),
        ("partial_dependence", {"columns": [0, 1], "grid": [1.0, 2.0]}, "dict by column"),
        ("importance", {"max_rows": 0.5}, "max_rows must be"),
        ("importance", {"X": []}, "X is empty"),
        ("strongest_interactions", {"pairs": ["flag", "town"]}, "list of pairs"),
        ("strongest_interactions", {"pairs": 0}, "pairs.*at least 1"),
    ],
)
def test_bad_arguments_are_named(mixed, method, arguments, message):
    X, _, fitted = mixed
    with pytest.raises(ValueError, match=message):
        getattr(fitted, method)(**{"X": X} | arguments)


@pytest.mark.parametrize("kind", [GBMRegressor, GBMClassifier])
def test_scikit_learns_tools_work_on_text_columns(mixed, kind):
    X, y, _ = mixed
    X, y = X.assign(noise=[f"n{row % 3}" for row in range(400)]), y if kind is GBMRegressor else y > np.median(y)
    fitted = kind(n_estimators=15).fit(X, y)
    for name, categories in [("smooth", None), ("colour", ["colour"])]:
        theirs = inspection.partial_dependence(
            fitted, X, [name], categorical_features=categories, grid_resolution=5, kind="both"
        )
        ours = fitted.partial_dependence(X, name, grid=theirs["grid_values"][0])
        assert_allclose(ours.individual, theirs["individual"][0])
        assert_allclose(ours.average, theirs["average"][0])
    pyplot.switch_backend("Agg")
    display = inspection.PartialDependenceDisplay.from_estimator(
        fitted, X, ["smooth", "colour", ("smooth", "skewed")], categorical_features=["colour"], grid_resolution=4
    )
    assert [each.get_text() for each in display.axes_[0, 1].get_xticklabels()] == ["colour 0", "colour 1", "colour 2"]
    pyplot.close("all")
    drops = pd.Series(
        inspection.permutation_importance(fitted, X, y, n_repeats=2, random_state=0).importances_mean, list(X)
    )
    assert min(drops["smooth"], drops["town"]) > drops["noise"]
