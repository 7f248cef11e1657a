"""Gradient steps, line searches, and losses that give only their value."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize_scalar
from scipy.special import logsumexp
from sklearn.tree import DecisionTreeRegressor
from support import (
    LOSSES,
    assert_same_fit,
    classes_of,
    make_plan,
    make_problem,
    numeric_table,
    random_weights,
    raw_scores,
    train_fingerprint,
)

from stagewise import GBMClassifier, GBMRegressor
from stagewise.boosting import user_terms
from stagewise.boosting.preparation import code_tables
from stagewise.losses import LogLoss, Loss, MultinomialLogLoss, check_derivatives
from stagewise.losses.links import Logit, Softmax
from stagewise.runtime.team import Team

X, y = numeric_table(400)
X, weights = X.round(1), random_weights(400)


class Absolute(Loss):
    def value(self, y, raw):
        return np.abs(y - raw)


class Squared(Loss):
    def value(self, y, raw):
        return (y - raw) ** 2


class Logistic(Loss):
    link = Logit()

    def value(self, y, raw):
        return np.logaddexp(0, raw) - y * raw


class Multinomial(Loss):
    link, n_outputs, newton_factors = Softmax(), 3, (1.0, 1.5)

    def value(self, y, raw):
        return logsumexp(raw, axis=1) - raw[np.arange(len(y)), y.astype(int)]


@dataclass(frozen=True)
class Poisson(Loss):
    error: float = 0.0

    def value(self, y, raw):
        return np.exp(raw) - y * raw

    def gradient(self, y, raw):
        return np.exp(raw) - y + self.error


@pytest.mark.parametrize("n_classes", [2, 3])
def test_weighted_gradient_steps_match_a_plain_loop(n_classes):
    labels = classes_of(y, n_classes)
    model = GBMClassifier(step="gradient", n_estimators=3, max_depth=2, min_samples_leaf=1).fit(X, labels, weights)
    loss, scores = model.params_["loss"], np.tile(model.params_["init"], (400, 1))
    for _ in range(3):
        for output, gradients in enumerate(loss.gradient(labels, scores.squeeze()).reshape(400, -1).T):
            scores[:, output] -= 0.1 * DecisionTreeRegressor(max_depth=2).fit(X, gradients, weights).predict(X)
    assert_allclose(model.decision_function(X), scores.squeeze())


@pytest.mark.parametrize(
    "options", [{}, {"max_delta_step": 0.8}, {"l1_regularization": 2, "l2_regularization": 5}, {"growth": "depthwise"}]
)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_each_leaf_minimises_the_true_loss(n_classes, options):
    labels = classes_of(y + np.random.default_rng(1).normal(size=400) * 2, n_classes)
    model = GBMClassifier(step="line_search", n_estimators=2, learning_rate=1, max_leaf_nodes=4, **options)
    each, leaves = model.fit(X, labels, weights).trace(X, labels)[1], model.apply(X)[:, 1].reshape(400, -1)
    scores, updates = each.prediction.reshape(400, -1), each.update.reshape(400, -1)
    l1, l2 = options.get("l1_regularization", 0), options.get("l2_regularization", 0)

    def objective(step, rows, output):
        moved = scores.copy()
        moved[:, output] += step
        return (
            (model.params_["loss"].value(labels, moved.squeeze()) * weights)[rows].sum()
            + l1 * abs(step)
            + l2 * step**2 / 2
        )

    bound = options.get("max_delta_step", 20)
    for output in range(scores.shape[1]):
        for leaf in np.unique(leaves[:, output]):
            rows = leaves[:, output] == leaf
            best = minimize_scalar(objective, args=(rows, output), bounds=(-bound, bound), options={"xatol": 1e-8})
            assert_allclose(updates[rows, output], best.x, atol=1e-5)
        scores[:, output] += updates[:, output]


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
def test_a_straight_loss_gets_a_line_search_and_median_leaves(unit):
    model = GBMRegressor(loss=Absolute(), n_estimators=1, learning_rate=1, max_leaf_nodes=5).fit(X, y * unit)
    assert model.params_["step"] == "line_search"
    leaves, errors = model.apply(X)[:, 0], np.abs(model.predict(X) / unit - y)
    for leaf in range(5):
        own = y[leaves == leaf]
        assert errors[leaves == leaf].sum() == pytest.approx(np.abs(own - np.median(own)).sum(), rel=1e-4)


@pytest.mark.parametrize("unit", [0.1, 1, 2, 3, 10, 1000])
def test_a_curvature_that_vanishes_does_not_wreck_the_default_fit(unit):
    class LogCosh(Loss):
        def value(self, y, raw):
            return np.logaddexp(raw - y, y - raw) - np.log(2)

    assert GBMRegressor(loss=LogCosh(), n_estimators=25).fit(X, y * unit).score(X, y * unit) > 0.6


def test_a_loss_may_give_its_leaves_exactly():
    class Median(Absolute):
        def exact_shifts(self, runs, output):
            return np.array([np.median(each) for each in np.split(runs.y - runs.raw, np.cumsum(runs.lengths)[:-1])])

    model = GBMRegressor(loss=Median(), step="line_search", n_estimators=1, learning_rate=1).fit(X, y)
    leaves = model.apply(X)[:, 0]
    assert_allclose(model.predict(X), [np.median(y[leaves == leaf]) for leaf in leaves], atol=1e-14)


@pytest.mark.parametrize("growth", ["leafwise", "symmetric"])
@pytest.mark.parametrize("step", ["gradient", "line_search"])
def test_monotone_constraints_hold(step, growth):
    options = {"step": step, "growth": growth, "n_estimators": 15, "learning_rate": 0.5, "min_samples_leaf": 3}
    grid = np.repeat(X[:40], 30, axis=0)
    for model, target in [(GBMClassifier(), y > 0), (GBMRegressor(loss=Absolute(), subsample=0.7), y)]:
        model.set_params(**options, monotonic_cst=[1, -1, 0, 0]).fit(X, target)
        for column, direction in (0, 1), (1, -1):
            moved = grid.copy()
            moved[:, column] = np.tile(np.linspace(-3, 3, 30), 40)
            rises = direction * np.diff(raw_scores(model, moved).reshape(40, 30))
            assert rises.min() >= 0 < rises.max()


@pytest.mark.parametrize(("own", "n_classes"), [(Logistic(), 2), (Multinomial(), 3)])
def test_a_value_alone_gives_the_built_in_model(own, n_classes):
    labels = classes_of(y, n_classes)
    models = [GBMClassifier(loss=loss, n_estimators=4, max_depth=2).fit(X, labels, weights) for loss in (own, "auto")]
    assert_allclose(*(model.predict_proba(X) for model in models), atol=1e-5)


@pytest.mark.parametrize(("scale", "shift"), [(1e-9, 0), (1, 0), (1e5, 0), (1e20, 0), (1, 1e9)])
def test_finite_differences_follow_the_unit(scale, shift):
    models = [GBMRegressor(loss=loss, n_estimators=4).fit(X, y * scale + shift) for loss in (Squared(), "auto")]
    assert_allclose(*((model.predict(X) - shift) / scale for model in models), atol=1e-3)


def test_ready_made_codes_give_the_same_fit():
    problem, plan = make_problem(X, y > 0, weights, 50), make_plan(LogLoss(), {}, step="line_search")
    codes = code_tables(problem.schema, problem.tables, plan.max_bins, 5, Team(1))
    assert train_fingerprint(replace(problem, tables=[], codes=codes), plan) == train_fingerprint(problem, plan)


def test_the_best_constant_is_found():
    counts = np.random.default_rng(0).poisson(5000, 400)
    assert Poisson().best_constant(counts, weights) == pytest.approx(np.log(np.average(counts, weights=weights)))
    assert_allclose(Poisson().curvature(counts, y + 8), np.exp(y + 8), rtol=1e-4)


def test_hand_written_derivatives_are_checked():
    labels = classes_of(y, 2)
    for loss in [*LOSSES.values(), Poisson()]:
        check_derivatives(loss, labels, X[:, :3] if isinstance(loss, MultinomialLogLoss) else X[:, 0])
    with pytest.raises(ValueError, match=r"gradient of Poisson.*row 0"):
        check_derivatives(Poisson(0.01), labels, X[:, 0])

    class Flattened(LogLoss):
        def terms(self, y, raw):
            return *super().terms(y, raw)[:2], 0.25

    check_derivatives(Flattened(), labels, X[:, 0], curvature=False)
    with pytest.raises(ValueError, match="curvature of"):
        check_derivatives(Flattened(), labels, X[:, 0])


def test_a_loss_needs_a_value_for_each_row():
    class Mean(Loss):
        def value(self, y, raw):
            return np.mean((y - raw) ** 2)

    with pytest.raises(ValueError, match="one value for each row"):
        GBMRegressor(loss=Mean()).fit(X, y)
    with pytest.raises(TypeError, match="must define value"):
        GBMRegressor(loss=Loss()).fit(X, y)


@pytest.mark.parametrize("kind", ["row-wise", "declared", "mean of all", "own array"])
def test_a_long_table_goes_in_blocks_only_if_that_changes_nothing(kind, team_sizes, monkeypatch):
    lengths = set()

    class Scaled(Loss):
        is_row_wise = kind != "declared"

        def terms(self, y, raw):
            lengths.add(len(y))
            scale = weights if kind == "own array" else np.abs(raw - y).mean() if kind == "mean of all" else 1.0
            return scale * (raw - y) ** 2, 2 * scale * (raw - y), 2 * scale

        def best_constant(self, y, sample_weight=None):
            return 0.0

    whole = GBMRegressor(loss=Scaled(), n_estimators=6, n_jobs=1).fit(X, y)
    monkeypatch.setattr(user_terms, "_BLOCK_ROWS", 64)
    assert_same_fit(GBMRegressor(loss=Scaled(), n_estimators=6, n_jobs=3).fit(X, y), whole)
    assert lengths == {"row-wise": {400, 64, 16}, "declared": {400}}.get(kind, {400, 64})
    if kind == "declared":
        with pytest.raises(ValueError, match="not row-wise"):
            GBMRegressor(loss=Scaled(), step="line_search").fit(X, y)
