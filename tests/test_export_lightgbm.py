"""LightGBM and shap, given our text, against our own predictions."""

import itertools
import math
from dataclasses import replace

import lightgbm
import numpy as np
import pandas as pd
import pytest
from exported import (
    ODD_NAMES,
    assert_close,
    assert_lightgbm_agrees,
    effects_of,
    fit,
    on_and_beside_edges,
    open_lightgbm,
    scores_of,
    with_categories,
    with_random_trees,
)
from numpy.testing import assert_allclose, assert_array_equal
from support import classes_of, mixed_table, numeric_table, raw_scores

from stagewise import GBMClassifier
from stagewise.data.binning import ColumnBins
from stagewise.data.derived import Arithmetic

pytestmark = pytest.mark.filterwarnings("ignore:LightGBM reads an unseen label as missing")


@pytest.mark.parametrize("task", ["regression", "binary", "multiclass"])
def test_a_frame_with_gaps_and_categories(task, tmp_path):
    X, y = mixed_table()
    model, (X, _) = fit(X, y, task), mixed_table(seed=1)
    X.loc[::5, "colour"], X.loc[1::5, "colour"], X.loc[::11, "smooth"] = None, "unseen", np.nan
    booster, given = assert_lightgbm_agrees(model, X, tmp_path), with_categories(X, model.schema_)
    assert_array_equal(booster.predict(given, raw_score=True), raw_scores(model, X))
    assert_array_equal(booster.predict(given, pred_leaf=True), model.apply(X).reshape(len(X), -1))
    gains = booster.feature_importance("gain")
    assert_allclose(gains / gains.sum(), model.feature_importances_, atol=1e-6)
    assert booster.params["objective"] == task
    assert_array_equal(lightgbm.Booster(model_str=booster.model_to_string()).predict(given), booster.predict(given))


def test_values_on_and_beside_thresholds_in_an_array_without_names(tmp_path):
    X, y = numeric_table()
    X[::9, 0], X[1::9, 0], X[::4, 1], X[:, 3] = np.inf, -np.inf, np.nan, 2.0**52 + np.arange(500) % 60
    model = fit(X, y + 5 * np.isnan(X[:, 1]) + 4 * np.isneginf(X[:, 0]) + (X[:, 3] > 2**52 + 30))
    booster = assert_lightgbm_agrees(model, on_and_beside_edges(model._model), tmp_path)
    assert booster.feature_name() == [f"Column_{index}" for index in range(4)]
    assert len(booster.dump_model()["tree_info"]) == 8


def test_thousands_of_levels(tmp_path):
    X, y = mixed_table(30_000, n_shops=3000)
    model = fit(X[["shop", "town"]], y)
    assert model._model.bins[0].n_codes > 2000
    assert_lightgbm_agrees(model, mixed_table(3000, seed=1, n_shops=3300)[0][["shop", "town"]], tmp_path)


def test_an_unseen_label_has_a_code_where_it_differs_from_a_gap(tmp_path):
    X = pd.DataFrame({"answer": ["No", "Yes", "Yes", None] * 40})
    model = fit(X, effects_of(X["answer"]))
    with pytest.warns(
        UserWarning, match=r"differently in 'answer'. Replace unseen labels there with '<unseen>'"
    ) as seen:
        booster = open_lightgbm(model, tmp_path)
    assert seen[0].filename.endswith("exported.py")
    new = pd.DataFrame({"answer": ["No", "Yes", "<unseen>", None]})
    expected = model.predict(new)
    assert expected[2] != expected[3]
    assert_array_equal(booster.predict(new.astype("category")), expected)
    assert_array_equal(booster.predict(np.array([[0], [1], [2], [np.nan]])), expected)


@pytest.mark.parametrize(
    "labels",
    [
        [0, -3, 2.5, 10115, None],
        [2**60, 2**60 + 1, 5],
        [1, "1", 1.5, "größe\n温度", "", None],
        [True, False],
        [True, False, None],
    ],
)
def test_kinds_of_label(labels, tmp_path):
    X = pd.DataFrame({"kind": labels * 40})
    model = fit(X, effects_of(X["kind"]), categorical_features=["kind"])
    assert len(set(model.predict(X))) == len(labels)
    for rows in (X, X[:1], X[1:2]):
        assert_lightgbm_agrees(model, rows, tmp_path)


@pytest.mark.parametrize("values", [pd.cut(range(90), 3), pd.to_datetime(np.arange(90) // 30, unit="D")])
def test_intervals_and_dates_as_labels_are_text(values, tmp_path):
    X = pd.DataFrame({"band": values}).astype("category")
    model = fit(X, np.arange(90))
    with pytest.warns(UserWarning, match="'band' are written as text"):
        booster = open_lightgbm(model, tmp_path)
    as_text = X["band"].cat.rename_categories(model.schema_["band"].labels)
    assert_array_equal(booster.predict(as_text.to_frame()), model.predict(X))


def test_dates_are_seconds(tmp_path):
    rng = np.random.default_rng(0)
    seconds = np.where(rng.random(300) < 0.1, np.nan, rng.integers(2 * 10**9, size=300))
    X = pd.DataFrame({"when": pd.to_datetime(seconds, unit="s")})
    model = fit(X, rng.normal(size=300))
    assert_array_equal(open_lightgbm(model, tmp_path).predict(seconds[:, None]), model.predict(X))


def test_odd_names(tmp_path):
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 10)), columns=ODD_NAMES)
    booster = assert_lightgbm_agrees(fit(X, X.sum(axis=1)), X, tmp_path)
    expected = ["mass_[kg],_net", "größe_温度", "a_b_2", "a_b", "say__hi__", "line_break", "_", "label", "Column_8"]
    assert booster.feature_name() == booster.dump_model()["feature_names"] == [*expected, "Concat_12"]


def test_many_classes_and_trees_without_a_split(tmp_path):
    X, y = numeric_table()
    for min_samples_leaf in (5, 500):
        model = GBMClassifier(n_estimators=2, min_samples_leaf=min_samples_leaf).fit(X, classes_of(y, 30))
        assert_lightgbm_agrees(model, X, tmp_path)


def test_vector_leaves_among_trees_of_other_widths(tmp_path):
    X, y = mixed_table(n_shops=100)
    model = GBMClassifier(n_estimators=1).fit(X, classes_of(y, 6))._model
    model = with_random_trees(model, [(0, 5), (1, 2), (4, 1), (0, 1), (2, 3)] * 20)
    found = open_lightgbm(model, tmp_path).predict(with_categories(X, model.schema), raw_score=True)
    assert_array_equal(found, scores_of(model, X))


def test_contributions_are_shapley_values_under_the_training_rows(tmp_path):
    """With every combination of levels equally often, a path's covers are the true distribution."""
    grid = pd.DataFrame(itertools.product([0.0, 1.0, np.nan], [2, 3, 4], ["a", "b", None]), columns=list("uvw"))
    X = pd.concat([grid] * 10, ignore_index=True)
    model = fit(X, np.tile(np.random.default_rng(0).normal(size=27), 10), max_leaf_nodes=6)
    cube, expected = model.predict(grid).reshape(3, 3, 3), np.zeros((3, 3, 3, 4))
    for order in itertools.permutations(range(3)):
        for place, column in enumerate(order):
            known, unknown = (cube.mean(order[stop:], keepdims=True) for stop in (place + 1, place))
            expected[..., column] += (known - unknown) / math.factorial(3)
    expected[..., 3] = cube.mean()
    found = open_lightgbm(model, tmp_path).predict(with_categories(grid, model.schema_), pred_contrib=True)
    assert_allclose(found, expected.reshape(27, 4), atol=1e-12)


@pytest.mark.parametrize(
    ("task", "options"),
    [("regression", {"subsample": 0.6}), ("binary", {"dropout": 0.3}), ("multiclass", {"growth": "symmetric"})],
)
def test_contributions_are_our_shap_values(task, options, tmp_path):
    X, y = mixed_table(n_shops=60)
    model = fit(X, y, task, **options)
    booster, ours = assert_lightgbm_agrees(model, X, tmp_path), model.explain(X)
    found = booster.predict(with_categories(X, model.schema_), pred_contrib=True).reshape(len(X), -1, X.shape[1] + 1)
    assert_allclose(found[:, :, :-1].transpose(0, 2, 1).squeeze(), ours.values, atol=1e-12)
    assert_allclose(found[:, :, -1].squeeze(), ours.base_values, atol=1e-12)


@pytest.mark.parametrize("task", ["binary", "multiclass"])
def test_shap_explains_the_text(task, tmp_path):
    import shap

    X, y = mixed_table(300)
    model = fit(X := X.rename(columns={"smooth": 'mass "kg", net'}), y, task)
    explanation = shap.TreeExplainer(open_lightgbm(model, tmp_path))(with_categories(X, model.schema_))
    assert_close(explanation.values.sum(axis=1) + explanation.base_values, raw_scores(model, X))


def test_what_lightgbm_would_get_wrong_is_refused(tmp_path):
    (X, y), steps = mixed_table(200), np.arange(200) % 60
    plain = fit(X, y)._model
    crossed = replace(plain, bins=(*plain.bins, ColumnBins(np.zeros(1))), derived=(Arithmetic("ratio", (0, 2)),))
    for model, message in [
        (with_random_trees(crossed, [(0, 1)] * 20), "'smooth / skewed'.*integer n_estimators"),
        (fit(X, y, offset_column="smooth"), "no place for the offset_column.*onnx"),
        (fit(X, y, handle_unknown="error"), 'handle_unknown="error".*"ignore"'),
        (fit(pd.DataFrame({"id": 2**60 + steps}), steps), "merges values.*'id'.*subtract a constant"),
        (fit(pd.DataFrame({"p": 1e-40 * steps}), steps), "within 1e-35 of zero.*'p'.*rescale"),
    ]:
        with pytest.raises(ValueError, match=message):
            open_lightgbm(model, tmp_path)
    assert not list(tmp_path.iterdir())
