"""AdaBoost and DeepBoost, against scikit-learn and their definitions."""

import itertools

import numpy as np
import pytest
import twin
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize_scalar
from sklearn import ensemble
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from support import classes_of, mixed_table, numeric_table, random_weights
from test_forests import few_valued

from stagewise import AdaBoostClassifier, AdaBoostRegressor, DeepBoostClassifier, ForestClassifier
from stagewise.boosting.adaboost import _draw_counts
from stagewise.trees.pruning import best_splits, keep_splits

PHI = {"exponential": np.exp, "logistic": lambda u: np.log2(1 + np.exp(u))}


@pytest.mark.parametrize(
    ("n_classes", "depth", "rate", "weighted"), [(2, 1, 1.0, 0), (2, 3, 0.5, 1), (4, 1, 1.0, 1), (3, 2, 1.5, 0)]
)
def test_samme_has_scikit_learns_votes_and_errors(n_classes, depth, rate, weighted):
    (X, y), weights = few_valued(2000, n_classes), random_weights(2000) if weighted else None
    ours = AdaBoostClassifier(n_estimators=30, max_depth=depth, learning_rate=rate).fit(X, y, weights)
    tree = DecisionTreeClassifier(max_depth=depth)
    theirs = ensemble.AdaBoostClassifier(tree, n_estimators=30, learning_rate=rate, random_state=0).fit(X, y, weights)
    assert_allclose(ours.estimator_errors_, theirs.estimator_errors_, rtol=1e-8)
    assert_allclose(ours.estimator_weights_, theirs.estimator_weights_, rtol=1e-7)
    assert_allclose(ours.feature_importances_, theirs.feature_importances_, atol=1e-7)
    assert_array_equal(list(ours.staged_predict(X)), list(theirs.staged_predict(X)))
    ballots = np.eye(n_classes)[[each.predict(X) for each in theirs.estimators_]]
    odds = np.exp(np.tensordot(theirs.estimator_weights_, ballots, 1))
    assert_allclose(ours.predict_proba(X), odds / odds.sum(axis=1, keepdims=True), rtol=1e-6)


@pytest.mark.parametrize("kind", [AdaBoostClassifier, AdaBoostRegressor, DeepBoostClassifier])
def test_a_perfect_tree_is_the_last_and_a_useless_one_has_no_say(kind):
    X, y = np.arange(200.0)[:, None] // 20, np.arange(200) >= 100
    options = {"complexity_penalty": 0} if kind is DeepBoostClassifier else {}
    perfect = kind(**options).fit(X, y)
    assert perfect.n_iter_ == 1
    assert_allclose(perfect.predict(X), y, atol=1e-9)
    useless = kind(**options, **({"bootstrap": False} if kind is AdaBoostRegressor else {})).fit(X * 0, y)
    assert useless.estimator_weights_.tolist() == [0]
    assert_allclose(getattr(useless, "predict_proba", useless.predict)(X), 0.5)


@pytest.mark.parametrize("loss", ["linear", "square", "exponential"])
def test_r2_is_a_plain_loop_over_scikit_learns_trees(loss):
    (X, y), weights, rate = few_valued(1500, 0), random_weights(1500), 0.7
    ours = AdaBoostRegressor(n_estimators=10, loss=loss, learning_rate=rate, bootstrap=False).fit(X, y, weights)
    predictions, votes = [], []
    for stage, error in zip(ours.staged_predict(X), ours.estimator_errors_, strict=True):
        predictions.append(DecisionTreeRegressor(max_depth=3).fit(X, y, weights).predict(X))
        shares = np.abs(predictions[-1] - y) / np.abs(predictions[-1] - y).max()
        losses = {"linear": shares, "square": shares**2, "exponential": 1 - np.exp(-shares)}[loss]
        assert error == pytest.approx(np.average(losses, weights=weights))
        votes.append(rate * np.log((1 - error) / error))
        weights = weights * (error / (1 - error)) ** (rate * (1 - losses))
        assert_allclose(stage, np.quantile(predictions, 0.5, axis=0, weights=votes, method="inverted_cdf"), atol=1e-8)
    assert_allclose(ours.estimator_weights_, votes)
    assert ours.n_iter_ == 10
    assert_array_equal(stage, ours.predict(X))


def test_r2_draws_rows_by_their_weights_and_is_as_accurate_as_scikit_learns():
    counts = _draw_counts(np.tile([0.0, 1.0, 3.0], 10_000), key=5).reshape(-1, 3)
    assert counts.sum() == 30_000
    assert_allclose([counts.mean(axis=0), counts.var(axis=0)], [[0, 0.75, 2.25]] * 2, rtol=0.06)
    X, y = numeric_table(4000)
    kinds = AdaBoostRegressor, ensemble.AdaBoostRegressor
    ours, theirs = (kind(random_state=0).fit(X[:2000], y[:2000]).score(X[2000:], y[2000:]) for kind in kinds)
    assert ours > theirs - 0.03


def test_a_median_is_not_explained_or_exported_as_a_sum(tmp_path):
    X, y = numeric_table()
    model = AdaBoostRegressor(n_estimators=3).fit(X, y)
    for call in (
        lambda: model.explain(X),
        lambda: model.partial_dependence(X, 0),
        lambda: model.export(tmp_path / "a.txt"),
    ):
        with pytest.raises(ValueError, match="weighted median"):
            call()


@pytest.mark.parametrize("depth", [1, 3])
def test_deepboost_without_penalties_is_adaboost(depth):
    X, y = mixed_table()
    y, weights, shared = classes_of(y, 2), random_weights(len(y)), {"n_estimators": 40, "max_depth": depth}
    deep = DeepBoostClassifier(complexity_penalty=0, **shared).fit(X, y, weights)
    ada = AdaBoostClassifier(**shared).fit(X, y, weights)
    assert_allclose(2 * deep.estimator_weights_, ada.estimator_weights_, rtol=1e-7)
    assert_allclose(list(deep.staged_predict_proba(X)), list(ada.staged_predict_proba(X)), atol=1e-7)


@pytest.mark.parametrize("loss", PHI)
def test_deepboosts_objective_never_rises_and_its_stages_are_shorter_fits(loss):
    X, y = numeric_table(300)
    y, weights = classes_of(y, 2), random_weights(300)
    model = DeepBoostClassifier(n_estimators=150, loss=loss, complexity_penalty=0.05, l1_regularization=0.005)
    stages, objective = list(model.fit(X, y, weights).staged_decision_function(X)), model.history_["objective"]
    assert len(stages) == len(objective) == model.n_iter_ == 150
    assert (np.diff(objective) < 0).all()
    assert (model.estimator_weights_ == 0).any()
    assert len(model.estimator_weights_) < 100
    assert_array_equal(stages[-1], model.decision_function(X))
    for n_rounds in (1, 40, 149):
        scores = model.set_params(n_estimators=n_rounds).fit(X, y, weights).decision_function(X)
        assert_allclose(stages[n_rounds - 1], scores, atol=1e-12)
        prices = 0.05 * np.sqrt((2 * model.estimator_sizes_ + 1) * np.log2(4 + 2) * np.log(300) / 300) + 0.005
        expected = np.average(PHI[loss](1 - (2 * y - 1) * scores), weights=weights) + prices @ abs(
            model.estimator_weights_
        )
        assert objective[n_rounds - 1] == pytest.approx(expected, rel=1e-10)


@pytest.mark.parametrize("loss", PHI)
def test_deepboosts_probabilities_are_those_that_minimise_its_loss(loss):
    model = DeepBoostClassifier(loss=loss, complexity_penalty=0, n_estimators=300).fit(
        np.zeros((10, 1)), [0] * 2 + [1] * 8
    )
    best = minimize_scalar(lambda score: 0.8 * PHI[loss](1 - score) + 0.2 * PHI[loss](1 + score)).x
    assert model.decision_function([[0]]) == pytest.approx(best, abs=1e-5)
    assert_allclose(model.predict_proba([[0]]), [[0.2, 0.8]], atol=1e-6)


def test_penalties_keep_smaller_trees_and_wide_margins_do_not_underflow():
    X, y = numeric_table(100)
    y, sizes = classes_of(y, 2), []
    for price in (0, 0.01, 0.2):
        model = DeepBoostClassifier(complexity_penalty=price).fit(X, y)
        sizes.append(model.estimator_sizes_[model.estimator_weights_ != 0].mean())
    assert sizes[0] > sizes[1] > sizes[2]
    model = DeepBoostClassifier(complexity_penalty=0, n_estimators=1500).fit(X, y)
    assert ((2 * y - 1) * model.decision_function(X)).min() > 750


@pytest.mark.parametrize("seed", range(6))
def test_pruning_finds_the_best_of_all_subtrees(seed):
    X, y = mixed_table(400, seed)
    model = ForestClassifier(n_estimators=1, max_leaf_nodes=11).fit(X, classes_of(y, 2))._model
    [tree], rng, codes = model.trees, np.random.default_rng(seed), twin.code_table(model.bins, model.schema.read(X))
    margins, price = rng.normal(size=11) / 30, 0.1 * rng.random()

    def penalty(n_splits):
        return price * np.sqrt(4 * n_splits + 3)

    def cost(kept):
        return penalty(sum(kept)) - np.abs(np.bincount(keep_splits(tree, kept)[1], margins)).sum() / 2

    parents, last = [], {0: None}
    for split, leaf in enumerate(tree.splits["leaf"].tolist()):
        parents.append(last[leaf])
        last[leaf] = last[split + 1] = split
    choices = itertools.product([False, True], repeat=10)
    subtrees = [kept for kept in choices if all(up is None or kept[up] for up in itertools.compress(parents, kept))]
    kept = best_splits(tree, margins, penalty)
    assert tuple(kept) in subtrees
    assert cost(kept) == pytest.approx(min(map(cost, subtrees)))
    pruned, numbers = keep_splits(tree, kept)
    assert_array_equal(twin.walk(twin.splits_of(pruned), codes), numbers[twin.walk(twin.splits_of(tree), codes)])
