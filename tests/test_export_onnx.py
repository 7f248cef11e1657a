"""ONNX Runtime against our own predictions."""

import json
from dataclasses import dataclass, replace
from decimal import Decimal

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from exported import (
    ODD_NAMES,
    assert_close,
    assert_onnx_agrees,
    effects_of,
    fit,
    on_and_beside_edges,
    open_onnx,
    run_onnx,
    scores_of,
    with_random_trees,
)
from numpy.testing import assert_allclose, assert_array_equal
from support import classes_of, mixed_table, numeric_table, targets_for

from stagewise import GBMClassifier, GBMRegressor
from stagewise.data.binning import ColumnBins
from stagewise.data.derived import CALENDAR_PARTS, Arithmetic, CalendarPart, Grouping, Statistic, radix_of
from stagewise.export.onnx_graph import Graph
from stagewise.export.onnx_inputs import Inputs
from stagewise.losses import MultinomialLogLoss, SquaredError


@dataclass(frozen=True)
class FiveScores(SquaredError):
    n_outputs = 5


def new_rows(**options):
    X, _ = mixed_table(seed=1, **options)
    X.loc[::7, "town"], X.loc[::5, "colour"], X.loc[::11, "smooth"] = "nowhere", None, np.nan
    X.loc[::13, "gappy"], X.loc[::17, "skewed"] = np.inf, -np.inf
    return X


@pytest.mark.parametrize("task", ["regression", "binary", "multiclass"])
def test_the_default_model_with_gaps_and_unseen_labels(task, tmp_path):
    X, y = mixed_table(400)
    model = (GBMRegressor if task == "regression" else GBMClassifier)().fit(X, targets_for(task, y))
    session = assert_onnx_agrees(model, new_rows(), tmp_path)
    assert [each.name for each in session.get_inputs()] == list(X)
    assert [each.name for each in session.get_outputs()] in (["prediction"], ["label", "probabilities"])
    for n_rows in (0, 1):
        assert len(run_onnx(session, X[:n_rows])[0]) == n_rows


def test_values_on_and_beside_thresholds_in_an_array_without_names(tmp_path):
    X, y = numeric_table()
    X[::9, 0], X[1::9, 0], X[::4, 1], X[:, 3] = np.inf, -np.inf, np.nan, 1.8e9 + np.arange(500) % 60
    model = fit(X, y + 5 * np.isnan(X[:, 1]) + 4 * np.isneginf(X[:, 0]) + (X[:, 3] > 1.8e9 + 30))
    assert -np.inf in model._model.bins[0].table
    session = assert_onnx_agrees(model, on_and_beside_edges(model._model), tmp_path)
    assert [(each.name, each.shape) for each in session.get_inputs()] == [("X", ["rows", 4])]


def test_an_array_with_text_has_an_input_for_each_column(tmp_path):
    X, y = mixed_table()
    session = assert_onnx_agrees(fit(X.to_numpy(object), y), new_rows().to_numpy(object), tmp_path)
    assert [each.name for each in session.get_inputs()] == [f"x{index}" for index in range(7)]


@pytest.mark.parametrize(("scale", "shift"), [(1e-60, 0), (1e60, 0), (1, 1e9)])
def test_targets_beyond_float32(scale, shift, tmp_path):
    X, y = numeric_table()
    assert_onnx_agrees(fit(X, y * scale + shift), X, tmp_path)


def test_probabilities_near_zero_keep_their_digits(tmp_path):
    X, y = numeric_table()
    model = fit(X, y, "binary")
    for start in (-60.0, 60.0):
        model._model = replace(model._model, init=np.array([start]))
        assert_allclose(run_onnx(open_onnx(model, tmp_path), X)[1], model.predict_proba(X), rtol=1e-12)


def test_a_regressor_with_a_link(tmp_path):
    X, y = numeric_table()
    assert_onnx_agrees(fit(X, 1 / (1 + np.exp(-y)), loss="log_loss"), X, tmp_path)


@pytest.mark.parametrize("options", [{"dropout": 0.3}, {"growth": "symmetric"}, {"step": "line_search", "init": 0.5}])
def test_other_ways_to_boost(options, tmp_path):
    assert_onnx_agrees(fit(*mixed_table(), "binary", **options), new_rows(), tmp_path)


@pytest.mark.parametrize("task", ["regression", "binary"])
def test_an_offset_is_added_and_must_be_finite(task, tmp_path):
    X, y = mixed_table()
    session = assert_onnx_agrees(fit(X, y, task, offset_column="smooth"), X, tmp_path)
    for bad in (np.nan, -np.inf):
        with pytest.raises(Exception, match="offset_column 'smooth' is missing or infinite"):
            run_onnx(session, X.assign(smooth=bad))


def test_thousands_of_levels(tmp_path):
    X, y = mixed_table(30_000, n_shops=3000)
    model = fit(X[["shop", "town"]], y, n_estimators=30)
    assert model._model.bins[0].n_codes > 2000
    assert sum(len(tree.levels) for tree in model._model.trees) > 10_000
    assert_onnx_agrees(model, new_rows(n_shops=3300)[["shop", "town"]], tmp_path)


@pytest.mark.parametrize(
    ("labels", "unseen", "input_type"),
    [
        ([0, -3, 2.5, 10115, np.inf, None], [-0.0, 7, 2.5000001], "double"),
        ([True, False, None], [2], "double"),
        ([2**60, 2**60 + 1, 5, None], [2**60 + 2], "string"),
        ([1, 1.5, "n/a", "größe 温度", None], [1.0, 2, "other"], "string"),
        (["", "<missing>", "None", "nan", "a", None], ["b"], "string"),
    ],
)
def test_kinds_of_label(labels, unseen, input_type, tmp_path):
    X = pd.DataFrame({"kind": pd.Series(labels * 40, dtype=object)})
    model = fit(X, effects_of(X["kind"]), categorical_features=["kind"])
    assert len(set(model.predict(X))) == len(labels)
    session = assert_onnx_agrees(model, pd.DataFrame({"kind": pd.Series(labels + unseen, dtype=object)}), tmp_path)
    assert session.get_inputs()[0].type == f"tensor({input_type})"


def test_a_number_and_a_text_that_are_spelled_alike(tmp_path):
    X = pd.DataFrame({"kind": [1, "1", "b"] * 40})
    model = fit(X, effects_of(X["kind"]))
    with pytest.warns(UserWarning, match="'kind' has the labels 1 both as numbers and as text.*'1 '"):
        session = open_onnx(model, tmp_path)
    assert_close(session.run(None, {"kind": np.array(["1 ", "1", "b"], object)})[0], model.predict(X[:3]))


def test_labels_match_exactly_and_python_gaps_are_missing(tmp_path):
    X = pd.DataFrame({"answer": ["No", "Yes", "Yes", None] * 40})
    model = fit(X, effects_of(X["answer"]))
    [found] = open_onnx(model, tmp_path).run(None, {"answer": np.array([" no", None, np.nan, pd.NA, ""], object)})
    assert_close(found, model.predict(pd.DataFrame({"answer": ["unseen", None, None, None, None]})))
    assert found[0] != pytest.approx(model.predict([{"answer": " no"}])[0])


def test_unseen_labels_fail_if_the_model_refuses_them(tmp_path):
    X, y = mixed_table()
    X["unused"] = "same"
    session = assert_onnx_agrees(fit(X, y, handle_unknown="error"), X, tmp_path)
    for name in ("town", "unused"):
        with pytest.raises(Exception, match=f"Column '{name}' holds a label that was not seen in training"):
            run_onnx(session, X.assign(**{name: "new"}))


def test_dates_times_and_empty_columns(tmp_path):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"when": pd.to_datetime(rng.integers(-(10**12), 2 * 10**12, 600), unit="ms", utc=True)})
    X["when"] = X["when"].dt.tz_convert("Asia/Tokyo").where(rng.random(600) < 0.9)
    X["took"], X["nothing"] = pd.to_timedelta(rng.integers(10**7, size=600), unit="us"), np.nan
    model = fit(X, rng.normal(size=600))
    assert (model.feature_importances_[:2] > 0).all()
    assert_onnx_agrees(model, X, tmp_path)


def tied_columns():
    steps = np.arange(-3000, 3000, 7).tolist()
    signed = [centre + step for centre in (-(2**62), -(2**53), 0, 2**53, 2**60, 2**63 - 4000) for step in steps]
    unsigned = [centre + step for centre in (3000, 2**63, 2**64 - 4000) for step in steps]
    ticks = [centre + step for centre in (-(10**18), 0, 2**30 * 10**9, 18 * 10**17) for step in steps]
    times = pd.Series(np.array([*ticks, -(2**63)]).view("M8[ns]"))
    return [pd.Series([*signed, None], dtype="Int64"), pd.Series([*unsigned, None], dtype="UInt64"), times]


@pytest.mark.parametrize("values", tied_columns(), ids=["int64", "uint64", "nanoseconds"])
def test_values_finer_than_float64(values, tmp_path):
    X = pd.DataFrame({"id": values})
    model = fit(X[::2], np.sin(np.arange(len(X))[::2] / 9))
    assert model.schema_["id"].tie_runs
    assert "int64" in assert_onnx_agrees(model, X, tmp_path).get_inputs()[0].type
    # Derived features compute with these floats, so each must be the very one that we read.
    inputs = Inputs(model.schema_)
    inputs.graph.output("read", inputs.read(0).flat(), float, ["rows"])
    inputs.graph.proto.metadata_props.add(key="missing_labels", value="{}")
    [read] = run_onnx(onnxruntime.InferenceSession(inputs.graph.proto.SerializeToString()), X)
    assert_array_equal(read, model.schema_.read(X).column(0))


def test_long_decimals_are_refused_only_if_a_tree_uses_them(tmp_path):
    X = pd.DataFrame({"price": [1 + Decimal(step % 2).scaleb(-20) for step in range(80)], "size": np.arange(80) // 40})
    with pytest.raises(ValueError, match=r"column 'price'.*Convert the column to float64"):
        fit(X, np.arange(80) % 2).export(tmp_path / "model.onnx")
    assert_onnx_agrees(fit(X, X["size"], max_leaf_nodes=2), X, tmp_path)


def test_odd_names_are_kept(tmp_path):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(200, 13)), columns=[*ODD_NAMES, 1, "1", ("a", 2)])
    session = assert_onnx_agrees(fit(X, X.sum(axis=1), "binary"), X, tmp_path)
    expected = [name or "x8" for name in ODD_NAMES] + ["1_2", "1", "('a', 2)"]
    assert [each.name for each in session.get_inputs()] == expected
    assert [each.name for each in session.get_outputs()] == ["label_2", "probabilities"]


@pytest.mark.parametrize(
    "classes",
    [[False, True], [-5, 2**60], [1.0, 4.0, 9.0], ["größe", "b"], np.array([3, 7], "u1"), [f"c{n}" for n in range(30)]],
)
def test_class_labels(classes, tmp_path):
    X, y = numeric_table()
    model = GBMClassifier(n_estimators=3).fit(X, np.array(classes)[classes_of(y, len(classes))])
    session = assert_onnx_agrees(model, X, tmp_path)
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == model.classes_.tolist()


@pytest.mark.parametrize("task", ["regression", "multiclass"])
def test_no_tree_has_a_split(task, tmp_path):
    X, y = mixed_table(50)
    model = fit(X, y, task, min_samples_leaf=50)
    assert not any(len(tree.splits) for tree in model._model.trees)
    assert_onnx_agrees(model, X, tmp_path)


@pytest.mark.parametrize("loss", [FiveScores(), MultinomialLogLoss(5)])
def test_vector_leaves_among_trees_of_other_widths(loss, tmp_path):
    X, y = mixed_table(n_shops=100)
    model = replace(fit(X, y, n_estimators=1)._model, loss=loss, init=np.arange(5.0))
    model = with_random_trees(model, [(0, 5)] * 130 + [(1, 2), (4, 1), (0, 1), (2, 3)] * 20)
    X = new_rows(n_shops=110)
    assert_close(run_onnx(open_onnx(model, tmp_path), X)[0], loss.link.inverse(scores_of(model, X)))


def test_derived_features(tmp_path):
    rng = np.random.default_rng(0)

    def widen(X):
        when = pd.to_datetime(rng.integers(-(4 * 10**9), 8 * 10**9, len(X)), unit="s").where(rng.random(len(X)) < 0.9)
        return X.assign(when=when, zeros=rng.choice([0.0, -0.0, 1.0, -2.0], len(X)))

    X, y = mixed_table(n_shops=300)
    model = fit(X := widen(X), y, n_estimators=1)._model
    table, pairs = model.schema.read(X), [(0, 1), (2, 9), (9, 9), (8, 3)]
    derived = [Arithmetic(name, pair, -0.3) for name in ("sum", "product", "ratio") for pair in pairs]
    bins = [ColumnBins(np.sort(rng.normal(size=40)))] * len(derived)
    derived += [CalendarPart(part, (8,)) for part in CALENDAR_PARTS]
    bins += [ColumnBins(np.arange(31.0))] * 4
    for columns in [(7,), (1,), (6, 5), (3, 6, 1), (4, 7, 8)]:
        keys = 0
        for column in columns:
            values, own = table.column(column), model.bins[column]
            digits = values if own.is_category else (own.table.searchsorted(values) + 1) * ~np.isnan(values * 1.0)
            keys = keys * radix_of(own) + digits.astype(np.int64)
        grouping = Grouping(columns, np.unique(keys[:700]))
        derived += [
            Statistic(name, grouping, rng.integers(256, size=len(grouping.keys) + 1, dtype="u1")) for name in "ab"
        ]
        bins += [ColumnBins(np.linspace(-1, 1, 254))] * 2
    model = replace(model, bins=(*model.bins, *bins), derived=tuple(derived))
    model = with_random_trees(model, [(0, 1)] * 400)
    X = pd.concat([X, widen(new_rows(n_shops=320))], ignore_index=True)
    assert_close(run_onnx(open_onnx(model, tmp_path), X)[0], scores_of(model, X)[:, 0])


def test_a_weight_that_is_one_as_a_float32(tmp_path):
    X = np.repeat(numeric_table()[0][:, :1], 2, axis=1) * [1, -1]
    model = fit(X, X[:, 0])._model
    model = replace(model, bins=(*model.bins, ColumnBins(np.zeros(1))), derived=(Arithmetic("sum", (0, 1), 1 + 1e-9),))
    model = with_random_trees(model, [(0, 1)] * 10)
    assert_close(run_onnx(open_onnx(model, tmp_path), X)[0], scores_of(model, X)[:, 0])


@pytest.mark.parametrize("n_entries", [0, 1, 3, 4, 15, 16, 254])
def test_the_search_in_a_graph_is_numpys(n_entries):
    graph, entries = Graph(["x"]), np.arange(float(n_entries))
    graph.output("y", graph.input("x", float, ["rows", 1], "").count_below(entries).flat(), int, ["rows"])
    values = np.array([-np.inf, np.inf, *np.arange(-1, n_entries + 1, 0.5)])
    [found] = onnxruntime.InferenceSession(graph.proto.SerializeToString()).run(None, {"x": values[:, None]})
    assert_array_equal(found, entries.searchsorted(values))
