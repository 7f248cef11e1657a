"""Every way to predict gives the bits of a plain walk of the trees."""

import functools

import numpy as np
import pytest
import twin
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special
from sklearn.base import clone
from support import LOSSES, classes_of, make_plan, make_problem, mixed_table, numeric_table, raw_scores

from stagewise import GBMClassifier, GBMRegressor
from stagewise.boosting.training import train
from stagewise.data.binning import ColumnBins
from stagewise.data.table import Table
from stagewise.model import model as model_module
from stagewise.model import predictor as predictor_module
from stagewise.trees.tree import SPLIT, Tree

MODELS = {  # classes (0 for regression), and parameters
    "regression": (0, {}),
    "binary": (2, {}),
    "many classes": (11, {"n_estimators": 3}),
    "256 leaves": (0, {"max_leaf_nodes": 256, "min_samples_leaf": 2}),
    "257 leaves": (0, {"max_leaf_nodes": 257, "min_samples_leaf": 2}),
    "700 leaves": (0, {"max_leaf_nodes": 700, "min_samples_leaf": 2, "n_estimators": 2}),
    "single leaves": (3, {"min_split_gain": 1e9, "init": 0.5}),
    "some single leaves": (0, {"min_split_gain": 300, "learning_rate": 0.6, "n_estimators": 25}),
    "1,100 stumps": (2, {"max_leaf_nodes": 2, "n_estimators": 1100}),
}
every_model = pytest.mark.parametrize("name", MODELS)


def new_rows():
    """Rows with unseen labels, infinities, and gaps in every column."""
    X, rng = mixed_table(700, seed=1, n_shops=450)[0].astype({"count": float, "flag": float}), np.random.default_rng(0)
    X.loc[::50, "smooth"], X.loc[1::50, "gappy"], X.loc[::7, "colour"] = np.inf, -np.inf, "new"
    return X.mask(rng.random(X.shape) < 0.05)


def walk(model, X):
    """Leaves (rows x trees), and the raw scores after each round."""
    codes = twin.code_table(model.bins, model.schema.read(X))
    leaves, scores, stages = [], np.tile(model.init, (len(codes), 1)), []
    for trees in model.rounds:
        for tree in trees:
            leaves.append(twin.walk(twin.splits_of(tree), codes))
            scores[:, tree.first_output : tree.first_output + tree.values.shape[1]] += tree.values[leaves[-1]]
        stages.append(scores.squeeze().copy())
    return np.transpose(leaves), stages


@functools.cache
def fitted(name):
    (n_classes, parameters), (X, y) = MODELS[name], mixed_table(6000, n_shops=400)
    estimator = (GBMClassifier if n_classes else GBMRegressor)(**{"n_estimators": 7} | parameters)
    estimator.fit(X, classes_of(y, n_classes) if n_classes else y)
    return estimator, new_rows(), *walk(estimator._model, new_rows())


def test_the_models_are_what_their_names_say():
    sizes = {name: {len(tree.values) for tree in fitted(name)[0]._model.trees} for name in MODELS}
    assert [sizes[f"{size} leaves"] for size in (256, 257, 700, "single")] == [{256}, {257}, {700}, {1}]
    assert sizes["some single leaves"] > {1}
    assert max(tree.levels.max(initial=0) for tree in fitted("regression")[0]._model.trees) > 256


@every_model
@pytest.mark.parametrize("n_rows", [1, 2, 8, 9, 33, 128, 129, 256, 257, 700])
def test_batches_of_every_size(name, n_rows):
    estimator, X, _, stages = fitted(name)
    for start in range(0, min(len(X), 10 * n_rows), n_rows):
        assert_array_equal(raw_scores(estimator, X[start : start + n_rows]), stages[-1][start : start + n_rows])


@every_model
def test_single_records(name):
    estimator, X, _, stages = fitted(name)
    assert_array_equal([raw_scores(estimator, [record])[0] for record in X.to_dict("records")], stages[-1])


@every_model
def test_stages(name, monkeypatch):
    estimator, X, _, stages = fitted(name)
    monkeypatch.setattr(model_module, "_LEAVES_AT_ONCE", stages[0].size * (len(stages) // 3 + 1))
    assert_array_equal(list(getattr(estimator, "staged_decision_function", estimator.staged_predict)(X)), stages)


@every_model
def test_apply(name):
    estimator, X, leaves, stages = fitted(name)
    expected = leaves.reshape(len(X), len(stages), *stages[0].shape[1:])
    assert_array_equal(estimator.apply(X), expected)
    assert_array_equal(estimator.apply(X[:1]), expected[:1])


@pytest.mark.parametrize("name", ["many classes", "257 leaves"])
def test_threads_and_pauses(name, team_sizes, monkeypatch):
    estimator, X, leaves, stages = fitted(name)
    monkeypatch.setattr(predictor_module, "_TERMS_PER_THREAD", 1)
    monkeypatch.setattr(predictor_module, "_TERMS_PER_CALL", 1)
    monkeypatch.setattr(estimator, "n_jobs", 3)
    rows = np.arange(3000) % len(X)
    assert_array_equal(raw_scores(estimator, X.iloc[rows]), stages[-1][rows])
    assert_array_equal(estimator.apply(X.iloc[rows]).reshape(3000, -1), leaves[rows])
    assert team_sizes[-2:] == [3, 3]


@pytest.mark.parametrize("name", ["257 leaves", "700 leaves"])
def test_large_trees_in_pieces(name):
    estimator, X, _, stages = fitted(name)
    rows = np.arange(5000) % len(X)
    assert_array_equal(raw_scores(estimator, X.iloc[rows]), stages[-1][rows])
    assert vars(estimator._model.predictor)["_in_pieces"] is not None


@pytest.mark.parametrize("depth", [255, 256])
def test_a_path_too_long_for_a_piece_is_walked(depth):
    splits = np.zeros(depth + 1, SPLIT)  # a chain to the right, and one more split on the left
    splits["leaf"][:depth], splits["feature"] = np.arange(depth), np.arange(depth + 1)
    splits["cut"], values = 1, np.arange(2.0 * depth + 4).reshape(-1, 2)
    tree = Tree(splits, np.empty(0, np.uint16), values, np.ones(depth + 2, np.int64), 0)
    predictor = predictor_module.Predictor([ColumnBins(np.array([0.5]))] * (depth + 1), np.zeros(2), [tree])
    n_right = np.arange(5000) % (depth + 1)
    X = np.arange(depth + 1) < n_right[:, None]
    assert_array_equal(predictor.scores(Table(len(X), X), 1), values[n_right])
    assert (predictor._in_pieces is None) == (depth > 255)


@pytest.mark.parametrize("name", ["binary", "many classes"])
def test_probabilities_and_labels_follow_the_scores(name):
    estimator, X, _, stages = fitted(name)
    scores = stages[-1] if name == "many classes" else np.column_stack([np.zeros(len(X)), stages[-1]])
    probabilities = estimator.predict_proba(X)
    assert_allclose(probabilities, special.softmax(scores, axis=1), rtol=1e-13)
    assert_array_equal(estimator.predict(X), probabilities.argmax(axis=1))
    assert_array_equal([estimator.predict_proba(X[row : row + 1])[0] for row in range(20)], probabilities[:20])
    assert_array_equal(list(estimator.staged_predict_proba(X))[-1], probabilities)
    assert_array_equal(list(estimator.staged_predict(X))[-1], estimator.predict(X))


def test_vector_leaves():
    X, y = mixed_table()
    model, _ = train(make_problem(X, classes_of(y, 3)), make_plan(LOSSES["multiclass"], {"n_outputs": 3}))
    leaves, stages = walk(model, new_rows())
    for n_rows in (1, 20, 700):
        table = model.schema.read(new_rows()[:n_rows])
        assert_array_equal(model.predictor.scores(table, 1), stages[-1][:n_rows])
        assert_array_equal(model.predictor.leaves(table, 1).T, leaves[:n_rows])
        assert_array_equal(list(model.staged_scores(table, 1))[-1], stages[-1][:n_rows])


def test_very_many_columns():
    X = np.random.default_rng(0).normal(size=(60, 9000))
    estimator = GBMRegressor(n_estimators=2, min_samples_leaf=2).fit(X, X[:, -1])
    expected = walk(estimator._model, X)[1][-1]
    for n_rows in (1, 7, 8, 60):
        assert_array_equal(estimator.predict(X[:n_rows]), expected[:n_rows])


def test_predictions_put_training_rows_where_the_grower_did():
    estimator, (X, y) = fitted("regression")[0], mixed_table(6000, n_shops=400)
    for tree, leaves in zip(estimator._model.trees, estimator.apply(X).T, strict=True):
        assert_array_equal(np.bincount(leaves), tree.leaf_rows)
    assert np.mean((estimator.predict(X) - y) ** 2) == pytest.approx(estimator.history_["training_loss"][-1], rel=1e-13)


def test_a_stage_is_the_model_of_that_many_rounds():
    X, y = numeric_table()
    estimator = GBMRegressor(n_estimators=9, subsample=0.5, max_features=0.5).fit(X, y)
    shorter = clone(estimator).set_params(n_estimators=4).fit(X, y)
    assert_array_equal(list(estimator.staged_predict(X))[3], shorter.predict(X))


def test_a_result_is_not_overwritten_by_the_next_call():
    estimator, X, _, stages = fitted("regression")
    results = [estimator.predict(X[row : row + 1]) for row in range(5)]
    assert_array_equal(np.concatenate(results), stages[-1][:5])


@pytest.mark.parametrize("name", ["regression", "binary", "many classes"])
def test_no_rows_give_an_empty_result_of_the_right_shape(name):
    estimator, X, _, _ = fitted(name)
    for method in ("predict", "predict_proba", "decision_function", "apply"):
        if hasattr(estimator, method):
            assert_array_equal(getattr(estimator, method)(X[:0]), getattr(estimator, method)(X)[:0], strict=True)
    assert [stage.shape for stage in estimator.staged_predict(X[:0])] == [(0,)] * estimator.n_iter_
