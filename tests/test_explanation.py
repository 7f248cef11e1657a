"""The result of `explain`: indexing, printing, dataframes, and the `shap` package's plots."""

import copy
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose, assert_array_equal
from shapley_twin import derived_models
from support import classes_of, mixed_table

from stagewise import GBMClassifier, GBMRegressor
from stagewise.explain.explanation import Explanation, explain


@pytest.fixture(scope="module")
def table():
    X, y = mixed_table(300)
    X["seen"] = pd.Timestamp("2024-02-27") + pd.to_timedelta(np.arange(300), "D")
    X["wait"] = pd.to_timedelta(np.arange(300) % 7, "min")
    X.loc[1, "seen"] = pd.NaT
    return X, y + np.arange(300) / 100


@pytest.fixture(scope="module")
def one(table):
    X, y = table
    new = X[:60].assign(colour=["mauve", None, *X["colour"][2:60]])
    return GBMRegressor(n_estimators=10).fit(X, y).explain(new, interactions=True)


@pytest.fixture(scope="module")
def three(table):
    X, y = table
    return GBMClassifier(n_estimators=5).fit(X, np.array(["low", "mid", "top"])[classes_of(y, 3)]).explain(X[:60])


def test_rows_are_shown_as_they_were_given(table, one):
    X, _ = table
    assert one.feature_names == list(X)
    assert_array_equal(one[:, "gappy"].data, X["gappy"][:60])
    assert one[:3, "colour"].display_data.tolist() == ["(unseen)", "(missing)", X["colour"][2]]
    assert one[:3].display_data[:, -2:].tolist() == [["2024-02-27", "0s"], ["(missing)", "60s"], ["2024-02-29", "120s"]]
    assert_array_equal(one[:, "seen"].display_data, X["seen"][:60].to_numpy())


def test_the_rows_are_a_copy():
    X = np.random.default_rng(0).normal(size=(50, 2))
    found, before = GBMRegressor(n_estimators=1).fit(X, X[:, 0]).explain(X), X.copy()
    X[:] = 0.0
    assert_array_equal(found.data, before)


def test_indexing_follows_numpy(one, three):
    mask = one.values[:, 0] > 0
    for key in [3, -1, np.s_[2:9], np.s_[::-1], mask, [4, 1], np.s_[:, 2], np.s_[5, 1:4], np.s_[..., 1], (2, 0)]:
        for whole in (one, three):
            assert_array_equal(whole[key].values, whole.values[key])
        assert_array_equal(one[key].data, one.data[key])
    assert_array_equal(three[:, ["town", "smooth"], "mid"].values, three.values[:, [6, 0], 1])
    assert_array_equal(three[:, :, "top"][4].base_values, three.base_values[4, 2])
    assert_array_equal(one[7, ["flag", "skewed"]].interactions, one.interactions[7][np.ix_([4, 2], [4, 2])])
    assert_array_equal(np.asarray(one), [row.values for row in one])
    with pytest.raises(KeyError, match="No term is named 'age'"):
        one[:, "age"]
    with pytest.raises(IndexError, match="too many"):
        one[0, 0, 0]


@pytest.mark.parametrize("backend", ["auto", "polars", "pyarrow"])
def test_frames(one, three, backend):
    def as_pandas(frame):
        return frame if backend == "auto" else frame.to_pandas()

    assert_array_equal(as_pandas(one.to_frame(backend)), np.column_stack([one.values, one.base_values]))
    long = as_pandas(three.to_frame(backend)).set_index(["row", "output"])
    assert_array_equal(long.loc[4, "mid"], [*three.values[4, :, 1], three.base_values[4, 1]])


def test_printing(one, three):
    strongest = one.feature_names[np.abs(one.values).mean(axis=0).argmax()]
    assert repr(one).splitlines()[2].startswith(strongest)
    assert "(unseen)" in repr(one[0])
    assert "2024-02-27" in repr(one[:1, "seen"])
    assert repr(three[0]).splitlines()[1].split() == ["term", "value", "low", "mid", "top"]


def test_names_never_clash():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(50, 3)), columns=["1", 1, "base"])
    frame = GBMRegressor(n_estimators=1).fit(X, X["1"]).explain(X).to_frame()
    assert list(frame) == ["1", "1'", "base", "base'"]


def test_shap_is_not_imported_and_may_come_later():
    script = """
import sys, numpy, stagewise
X = numpy.arange(100.0).reshape(50, 2)
found = stagewise.GBMRegressor(n_estimators=1).fit(X, X[:, 0]).explain(X)
assert repr(found[0]) and not hasattr(found, "abs") and "shap" not in sys.modules
import shap
assert isinstance(found, shap.Explanation) and found.abs.mean(0).shape == (2,)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def tick_labels(draw, *arguments, axis="y", **options):
    pyplot.switch_backend("Agg")
    draw(*arguments, show=False, **options)
    labels = [each.get_text() for each in getattr(pyplot.gcf().axes[0], f"get_{axis}ticklabels")()]
    pyplot.close("all")
    return " | ".join(labels)


@pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::PendingDeprecationWarning")
def test_shaps_plots_take_it_as_it_is(one, three):
    import shap

    plots = shap.plots
    for each in (one, three[:, :, "top"]):
        assert "smooth" in tick_labels(plots.beeswarm, each)
        assert "smooth" in tick_labels(plots.bar, each)
        assert "colour 0 = colour" in tick_labels(
            plots.waterfall, each[list(each[:, 5].display_data).index("colour 0")]
        )
        assert "2024-02-27 = seen" in tick_labels(plots.bar, each[0])
        assert "colour 2" in tick_labels(plots.scatter, each[:, "colour"], axis="x")
        for name in ("gappy", "seen"):
            assert tick_labels(plots.scatter, each[:, name], color=each)
    assert tick_labels(plots.scatter, one[:, one.abs.mean(0).argsort[-1]], color=one[:, "town"])
    assert "smooth" in tick_labels(plots.heatmap, one)
    assert "smooth" in tick_labels(plots.violin, one)
    assert_allclose(three.abs.mean(0).values, np.abs(three.values).mean(axis=0))

    table, model, *_ = derived_models()
    crossed = explain(model, table.stretch(0, 60))
    assert "0 & 1" in tick_labels(plots.beeswarm, crossed)
    assert "= 0 & 1" in tick_labels(plots.waterfall, crossed[0])
    assert tick_labels(plots.scatter, crossed[:, "0 & 1"])
    for copied in (pickle.loads(pickle.dumps(one)), copy.deepcopy(one)):
        assert type(copied) is Explanation
        assert_array_equal(copied.interactions, one.interactions)
