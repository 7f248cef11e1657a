"""Pictures show the right numbers and words, in the user's style, and refuse what they cannot show."""

import dataclasses
import subprocess
import sys

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.text import Text
from pictured import BAD_MATH, SCRIPT, awkward_table, fitted
from PIL import Image
from sklearn import metrics
from sklearn.calibration import calibration_curve
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge

import stagewise
from stagewise import GBMClassifier, GBMRegressor, plot
from stagewise.data.derived import Arithmetic, CalendarPart
from stagewise.losses import LogLoss, Loss
from stagewise.plot.questions import question

RNG = np.random.default_rng(0)
LINE = RNG.uniform(0, 100, (100, 1))
STEPS = RNG.normal(np.array([60, 20, 80, 10, 70])[(LINE[:, 0] // 20).astype(int)], 5)
PLANE = RNG.normal(size=(150, 2))
SIDES = np.where(PLANE[:, 0] + 2 * PLANE[:, 1] > 0, "up", "down")


@pytest.fixture(autouse=True)
def _figures_in_memory():
    plt.switch_backend("agg")
    yield
    plt.close("all")


def stumps(**settings):
    usual = {"step": "gradient", "learning_rate": 0.5, "n_estimators": 6, "max_depth": 1, "min_samples_leaf": 1}
    return GBMRegressor(**usual | settings).fit(LINE, STEPS)


def texts(ax):
    ax.figure.draw_without_rendering()
    return [" ".join(text.get_text().split()) for text in ax.findobj(Text)]


def legend_of(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_a_round_shows_the_gradients_the_stump_and_the_model():
    model = stumps()
    before, after = list(model.staged_predict(LINE))[1:3]
    tree, fit, so_far = plot.one_round(model, LINE, STEPS, 3)
    gradients = 2 * (before - STEPS)
    np.testing.assert_allclose(fit.collections[0].get_offsets(), np.c_[LINE, gradients])
    [cut] = [float(text.split()[-1]) for text in texts(tree) if text.startswith("column 0 ≤")]
    is_left = LINE[:, 0] <= cut
    np.testing.assert_allclose(
        fit.lines[-1].get_ydata()[[0, -1]], [gradients[is_left].mean(), gradients[~is_left].mean()]
    )
    assert any(text.endswith(f" {is_left.sum()} rows") for text in texts(tree))
    grid, curve = so_far.lines[0].get_data()
    np.testing.assert_allclose(curve, list(model.staged_predict(grid[:, None]))[2])
    assert so_far.get_title() == f"After 3 rounds: loss {np.mean((after - STEPS) ** 2):.0f}"


def test_a_newton_step_is_drawn_in_the_units_of_the_gradient():
    newton, gradient = (plot.one_round(stumps(step=step), LINE, STEPS)[1] for step in ("newton", "gradient"))
    np.testing.assert_allclose(newton.lines[-1].get_ydata(), gradient.lines[-1].get_ydata())


def test_a_round_of_another_learner_names_it():
    model = GBMRegressor(base_learner=Ridge(), n_estimators=2).fit(LINE, STEPS)
    assert "Ridge" in texts(plot.one_round(model, LINE, STEPS, 2)[0])


def first_question(column, y):
    model = GBMRegressor(n_estimators=1, max_depth=1, min_samples_leaf=1).fit(pd.DataFrame({"a": column}), y)
    return " ".join(plot.tree(model).texts[0].get_text().split())


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        ([1994, 1995, 1996, 1997], ["a ≤ 1995.5"]),
        ([1e-9, 2e-9, 3e-9, 4e-9], ["a ≤ 2.5e-09"]),
        (pd.to_datetime(["2020-01-01", "2020-01-02", "2020-01-03", "2020-01-04"]), ["a ≤ 2020-01-02"]),
        (pd.to_timedelta([2, 4, 6, 8], "h"), ["a ≤ 5 hours"]),
        (["p", "q", "r", "s"], ["a is p or q", "a is r or s"]),
        ([np.nan, np.nan, 1, 2], ["a is missing", "a is present"]),
    ],
)
def test_a_split_reads_in_the_columns_own_values(column, expected):
    assert first_question(pd.Series(column).repeat(30), np.repeat([0, 0, 1, 1], 30)) in expected


def test_a_derived_feature_is_named_by_its_columns():
    model = fitted("number")[0]._fitted()
    days = dataclasses.replace(model.bins[0], table=np.arange(6) + 0.5)
    derived = CalendarPart("weekday", (2,)), Arithmetic("ratio", (0, 3))
    model = dataclasses.replace(model, derived=derived, bins=(*model.bins[:6], days, days))
    splits = np.zeros(2, model.trees[0].splits.dtype)
    splits["feature"], splits["cut"] = (6, 7), 5
    asked = [question(model, model.trees[0]._replace(splits=splits), index).split() for index in (0, 1)]
    assert list(map(" ".join, asked)) == ["weekday of joined is Mon to Fri", f"{BAD_MATH} / {SCRIPT} ≤ 4.5"]


@pytest.mark.parametrize("max_leaves", [1, 5, 100])
def test_the_ends_of_a_tree_hold_all_rows_and_do_not_overlap(max_leaves):
    model, X, _ = fitted("number")
    ax = plot.tree(model, 2, max_leaves=max_leaves, ax=Figure((14, 7)).add_subplot())
    counts = [int(text.split()[-2]) for text in texts(ax) if text.endswith(" rows")]
    assert (len(counts), sum(counts)) == (min(max_leaves, len(np.unique(model.apply(X)[:, 1]))), len(X))
    boxes = [text.get_window_extent() for text in ax.texts if text.get_text().split()[0] not in ("yes", "no")]
    assert all(box.count_overlaps(boxes) == 1 for box in boxes)


def test_a_forests_leaf_shows_the_trees_own_prediction():
    forest = stagewise.ForestRegressor(n_estimators=4, max_depth=1, bootstrap=False).fit(LINE, STEPS)
    shown = sorted(float(text.split()[0]) for text in texts(plot.tree(forest, 3)) if text.endswith(" rows"))
    np.testing.assert_allclose(shown, np.unique(forest.predict(LINE)), rtol=5e-3)


@pytest.mark.parametrize("kind", ["GBMClassifier", "ForestClassifier", "AdaBoostClassifier", "DeepBoostClassifier"])
def test_a_surface_is_the_probability_after_its_round(kind):
    model = getattr(stagewise, kind)(n_estimators=5, max_depth=1).fit(PLANE, SIDES)
    axes = plot.surface(model, PLANE, SIDES, [2, 5], label="down")
    for ax, number in zip(axes, (2, 5), strict=True):
        corners = ax.collections[0].get_coordinates()
        centres = np.asarray(corners[1:, 1:] + corners[:-1, :-1]).reshape(-1, 2) / 2
        expected = list(model.staged_predict_proba(centres))[number - 1][:, 0]
        np.testing.assert_allclose(ax.collections[0].get_array().ravel(), expected)


def test_each_row_is_drawn_at_its_probability_under_its_label():
    model = GBMClassifier(n_estimators=5).fit(PLANE, SIDES)
    ax, second = plot.probabilities(model, PLANE, SIDES, 2), list(model.staged_predict_proba(PLANE))[1][:, 1]
    assert legend_of(ax) == ["down", "up"]
    np.testing.assert_allclose(ax.collections[3].get_offsets()[:, 1], np.sort(second[SIDES == "up"]))


def test_a_loss_and_its_gradient_are_drawn():
    class Quartic(Loss):
        def value(self, y, raw):
            return (raw - y) ** 4

    value, gradient = plot.loss(LogLoss())
    scores = value.lines[2].get_xdata()
    np.testing.assert_allclose(value.lines[2].get_ydata(), np.log1p(np.exp(scores)) - scores)
    np.testing.assert_allclose(gradient.lines[1].get_ydata(), 1 / (1 + np.exp(-scores)))
    scores, slopes = plot.loss(Quartic(), 5, span=(0, 8))[1].lines[1].get_data()
    np.testing.assert_allclose(slopes, 4 * (scores - 5) ** 3, atol=1e-3)


def test_curves_are_the_history():
    model = GBMRegressor(n_estimators=80, early_stopping=True, n_iter_no_change=3, learning_rate=0.9)
    ax = plot.learning_curves(model.fit(*awkward_table()))
    assert legend_of(ax) == ["training rows", "validation rows", f"kept: round {model.n_iter_}"]
    np.testing.assert_array_equal(ax.lines[1].get_ydata(), model.history_["validation_loss"])
    models = [stumps(learning_rate=rate) for rate in (0.05, 0.5)]
    ax = plot.learning_rates(models)
    assert legend_of(ax) == ["0.05", "0.5"]
    np.testing.assert_array_equal(ax.lines[1].get_xydata(), np.c_[1:7, models[1].history_["training_loss"]])


def test_bagging_and_boosting_show_each_models_error():
    models = stagewise.ForestRegressor(n_estimators=4, max_depth=1).fit(LINE, STEPS), stumps()
    for line, model in zip(plot.bagging_and_boosting(*models, LINE, STEPS)[2].lines, models, strict=True):
        assert line.get_ydata()[-1] == pytest.approx(metrics.mean_squared_error(STEPS, model.predict(LINE)))


def test_an_animation_has_a_frame_a_round_and_keeps_its_style(tmp_path):
    with plt.style.context("dark_background"):
        axes = plt.subplots(1, 2)[1]
        animation = plot.animation(stumps(), LINE, STEPS, [1, 2, 6], axes=axes)
    animation.save(tmp_path / "rounds.gif", writer="pillow", dpi=30)
    with Image.open(tmp_path / "rounds.gif") as image:
        assert image.n_frames == 3
    assert axes[0].get_title() == "After 6 rounds"
    assert to_rgb(axes[0].get_legend().get_texts()[0].get_color()) == (1, 1, 1)


def test_importance_and_beeswarm_rank_by_shap():
    model, X, _ = fitted("number")
    found, values = model.importance(X), model.explain(X)
    bars, swarm = plot.importance(model, X, max_terms=3), plot.beeswarm(values, max_terms=3)
    np.testing.assert_allclose([bar.get_width() for bar in bars.patches], found.mean_abs_shap[:3])
    assert [text.get_text() for text in bars.get_yticklabels()] == found.names[:3]
    drawn = np.concatenate([each.get_offsets()[:, 0] for each in swarm.collections[:2]])
    np.testing.assert_allclose(np.sort(drawn), np.sort(values[:, found.names[0]].values))


@pytest.mark.parametrize(("kind", "label"), [("two", "_left"), ("two", BAD_MATH), ("many", "_low")])
def test_a_waterfall_ends_at_the_rows_score(kind, label):
    model, X, _ = fitted(kind)
    scores, place = model.decision_function(X)[7], model.classes_.tolist().index(label)
    ax = plot.waterfall(model, X, 7, label=label, max_terms=2)
    last = ax.patches[-1]
    assert last.get_x() + last.get_width() == pytest.approx(
        scores[place] if kind == "many" else (2 * place - 1) * scores
    )
    assert "4 other terms" in texts(ax)


def test_an_automatic_fit_is_drawn_by_member_and_with_its_crosses_shared():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(500, 3)), columns=["a", "b", "c"])
    model = GBMRegressor(n_members=2, learning_rate=0.3).fit(X, np.sign(X["a"] - X["b"]) + X["c"] / 9)
    assert "a & b" in model.explain(X[:1]).feature_names
    ax = plot.waterfall(model, X, 4, share_crosses=True)
    assert len(ax.patches) == 3
    assert ax.patches[-1].get_x() + ax.patches[-1].get_width() == pytest.approx(model.predict(X)[4])
    for member, tree in enumerate(model._fitted().rounds[0], 1):
        shown = texts(plot.tree(model, member=member, max_leaves=1))
        assert any(text.endswith(f" {len(tree.values)} leaves {tree.leaf_rows.sum()} rows") for text in shown)
    curve = plot.learning_curves(model).lines[1].get_ydata()
    first, second = curve[np.isfinite(curve)][:2]
    assert first != second


def test_a_waterfall_takes_one_row_of_an_explanation():
    model, X, _ = fitted("many")
    shown = texts(plot.waterfall(model.explain(X[:9])[7], label="_low"))
    assert f"joined = {X['joined'][7]:%Y-%m-%d}" in shown


def test_dependence_shows_dates_labels_and_gaps():
    model, X, _ = fitted("two")
    ax = plot.dependence(model, X, "joined", label=BAD_MATH)
    np.testing.assert_allclose(ax.lines[-1].get_ydata(), 1 - model.partial_dependence(X, "joined").average)
    assert "2023" in texts(ax)
    assert {"_b", BAD_MATH, "(missing)"} <= set(texts(plot.dependence(model, X, "_hidden", individual=True)))
    assert "missing" in texts(plot.dependence(model, X, SCRIPT))
    mesh = plot.dependence(model, X, ["_hidden", "at"], grid=4).collections[0]
    np.testing.assert_allclose(mesh.get_array().T, model.partial_dependence(X, ["_hidden", "at"], grid=4).average)


def test_a_classifiers_pictures_agree_with_scikit_learn():
    model, X, y = fitted("two")
    flags, shares, weights = y == "_left", model.predict_proba(X)[:, 1], np.arange(len(y)) % 3
    area = metrics.roc_auc_score(flags, shares, sample_weight=weights)
    assert legend_of(plot.roc(model, X, y, sample_weight=weights))[0] == f"_left: AUC {area:.3f}"
    average = metrics.average_precision_score(flags, shares)
    assert legend_of(plot.precision_recall(model, X, y))[0] == f"_left: average {average:.3f}"
    expected = calibration_curve(flags, shares, n_bins=5, strategy="quantile")
    np.testing.assert_allclose(plot.calibration(model, X, y, n_bins=5).lines[0].get_data(), expected[::-1])
    matrix = metrics.confusion_matrix(y, model.predict(X), normalize="true")
    assert [text.get_text() for text in plot.confusion(model, X, y).texts] == [f"{x:.1%}" for x in matrix.ravel() if x]


def test_residuals_and_intervals_show_the_misses():
    model, X, y = fitted("number")
    predicted = model.predict(X)
    np.testing.assert_allclose(
        plot.residuals(model, X, y).collections[0].get_offsets(), np.c_[predicted, y - predicted]
    )
    ax = plot.intervals(model, X, y, bounds=np.c_[predicted - 0.3, predicted + 0.3])
    assert f"hold {np.mean(abs(y - predicted) <= 0.3):.1%} of 400" in ax.get_title()

    class WithIntervals(GBMRegressor):
        def predict_interval(self, X, coverage):
            return self.predict(X)[:, None] + [-coverage, np.inf]

    ax = plot.intervals(WithIntervals(n_estimators=12, learning_rate=0.3).fit(X, y), X, y, coverage=0.5)
    assert ax.get_title() == f"50% intervals: they hold {np.mean(y >= predicted - 0.5):.1%} of 400 targets"


PICTURES = {
    "number": [
        lambda m, X, y: plot.one_round(m, X, y, columns=SCRIPT),
        lambda m, X, y: plot.surface(m, X, y, columns=["wait", "at"]),
        lambda m, X, y: plot.residuals(m, X, y, column="_hidden"),
        lambda m, X, y: plot.waterfall(m, X, 0),
    ],
    "two": [
        lambda m, X, y: plot.one_round(m, X, y, columns=["joined", "_hidden"], label=BAD_MATH),
        lambda m, X, y: plot.probabilities(m, X, y),
        lambda m, X, y: plot.beeswarm(m, X, label=BAD_MATH),
    ],
    "many": [
        lambda m, X, y: plot.surface(m, X, y, columns=[BAD_MATH, SCRIPT]),
        lambda m, X, y: plot.dependence(m, X, BAD_MATH),
        lambda m, X, y: plot.roc(m, X, y),
        lambda m, X, y: plot.confusion(m, X, y),
    ],
}


@pytest.mark.parametrize(("kind", "draw"), [(kind, draw) for kind, own in PICTURES.items() for draw in own])
def test_names_stay_text_and_show_on_a_dark_background(kind, draw):
    with plt.style.context("dark_background"):
        figure = np.ravel(draw(*fitted(kind)))[0].figure
        figure.canvas.draw()
    written = [text for text in figure.findobj(Text) if text.get_text() and text.get_visible()]
    assert any(BAD_MATH in text.get_text() for text in written) or figure.axes[0].get_xlabel().startswith("wait")
    assert all(min(to_rgb(text.get_color())) > 0.5 for text in written)


def test_given_axes_are_used_and_no_figure_is_opened():
    model, X, y = fitted("two")
    axes = Figure().subplots(1, 4)
    assert plot.roc(model, X, y, ax=axes[3]) is axes[3]
    assert list(plot.one_round(model, X, y, axes=axes[:3])) == list(axes[:3])
    assert not plt.get_fignums()


@pytest.mark.parametrize(
    ("kind", "draw", "message"),
    [
        ("number", lambda m, X, y: plot.tree(m, 0), "1 to 12"),
        ("number", lambda m, X, y: plot.tree(m, member=2), "member=2"),
        ("number", lambda m, X, y: plot.tree(m, label="a"), "picks a class"),
        ("number", lambda m, X, y: plot.roc(m, X, y), "needs a classifier"),
        ("number", lambda m, X, y: plot.residuals(m, X, y[:5]), "different lengths"),
        ("number", lambda m, X, y: plot.residuals(m, X[:0], y[:0]), "empty"),
        ("number", lambda m, X, y: plot.residuals(m, X, y, column="nope"), "nope"),
        ("number", lambda m, X, y: plot.intervals(m, X, bounds=np.c_[y, y - 1]), "row 0"),
        ("number", lambda m, X, y: plot.intervals(m, X, bounds=y), "shape"),
        ("number", lambda m, X, y: plot.surface(m, X, columns=["at", "at"]), "two different"),
        ("number", lambda m, X, y: plot.one_round(m, X, y, axes=[1, 2, 3]), "3 Matplotlib Axes"),
        ("number", lambda m, X, y: plot.waterfall(m, X), "one row"),
        ("number", lambda m, X, y: plot.importance(m, by="shap"), "needs X"),
        ("number", lambda m, X, y: plot.learning_rates([m], on="validation"), "no validation loss"),
        ("number", lambda m, X, y: plot.learning_curves(m, "auc"), "not measured"),
        ("number", lambda m, X, y: plot.bagging_and_boosting(m, m, X, y), "a forest and then"),
        ("two", lambda m, X, y: plot.roc(m, X[y == "_left"], y[y == "_left"]), "rows of another"),
        ("two", lambda m, X, y: plot.calibration(m, X, y, label="x"), "not among the classes"),
        ("two", lambda m, X, y: plot.confusion(m, X, y + "s"), "labels that are not in"),
        ("two", lambda m, X, y: plot.loss(m, 7), "targets that"),
        ("many", lambda m, X, y: plot.beeswarm(m, X), "label="),
        ("many", lambda m, X, y: plot.loss(m), "3 scores"),
    ],
)
def test_bad_input_is_refused_before_a_figure_is_opened(kind, draw, message):
    with pytest.raises(ValueError, match=message):
        draw(*fitted(kind))
    assert not plt.get_fignums()


def test_only_fitted_estimators_of_ours_are_taken():
    with pytest.raises(NotFittedError):
        plot.tree(GBMRegressor())
    with pytest.raises(TypeError, match="not a Ridge"):
        plot.importance(Ridge())


def test_importing_the_package_leaves_matplotlib_and_jinja_alone():
    script = "import sys, stagewise; sys.exit('matplotlib' in sys.modules or 'jinja2' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
