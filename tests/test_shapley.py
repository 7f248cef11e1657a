"""SHAP values against their definition and against the raw score."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from shapley_twin import brute_force, codes_of, derived_models, random_tree, with_trees
from sklearn.exceptions import NotFittedError
from support import CONTAINERS, mixed_table, numeric_table, raw_scores, targets_for

from stagewise import GBMClassifier, GBMRegressor
from stagewise.explain import shapley
from stagewise.explain.explanation import explain


def assert_exact(model, table, codes=None, feature_terms=None):
    codes = codes_of(model, table) if codes is None else codes
    expected = brute_force(model, codes, feature_terms or range(len(model.bins)))
    found = explain(model, table, interactions=True)
    for own, reference in zip((found.base_values, found.values, found.interactions), expected, strict=True):
        assert_allclose(own, reference if len(model.init) > 1 else reference[..., 0], rtol=0, atol=1e-11)
    assert_array_equal(explain(model, table).values, found.values)


def assert_adds_up(explanation, scores):
    assert_allclose(explanation.base_values + explanation.values.sum(axis=1), scores, rtol=1e-12, atol=1e-10)


def normal_model(n_columns, n_rows=40):
    X = np.random.default_rng(0).normal(size=(400, n_columns))
    model = GBMRegressor(n_estimators=1).fit(X, X[:, 0])._model
    return model, model.schema.read(X[:n_rows])


@pytest.fixture(scope="module")
def mixed():
    X, y = mixed_table(1500, n_shops=300)
    return X, GBMRegressor(n_estimators=30, min_samples_leaf=2).fit(X, y)


@pytest.mark.parametrize(
    ("task", "growth"), [("regression", "leafwise"), ("binary", "symmetric"), ("multiclass", "depthwise")]
)
def test_fitted_models_get_the_shapley_values(task, growth):
    X, y = mixed_table(600)
    X = X.drop(columns="count")
    kind = GBMRegressor if task == "regression" else GBMClassifier
    fitted = kind(n_estimators=3, learning_rate=0.5, max_leaf_nodes=16, min_samples_leaf=5, growth=growth)
    model = fitted.fit(X, targets_for(task, y))._model
    assert any(len(tree.levels) for tree in model.trees)
    new = X[:37].assign(colour=["mauve", None, *X["colour"][2:37]], smooth=[*X["smooth"][:35], np.nan, np.inf])
    assert_exact(model, model.schema.read(new))
    assert_adds_up(fitted.explain(new), raw_scores(fitted, new))


def test_vector_leaves_empty_leaves_and_lone_leaves():
    (model, table), rng = normal_model(5), np.random.default_rng(1)
    trees = [
        random_tree(rng, model.bins, 30, width=3, empty_share=0.5),
        random_tree(rng, model.bins, 1, width=2),
        random_tree(rng, model.bins, 12, width=2, first_output=1, empty_share=1.0),
        random_tree(rng, model.bins, 2, first_output=2),
    ]
    assert_exact(with_trees(model, trees, 4), table)
    assert_exact(with_trees(model, trees[1:2], 2), table)


def test_a_long_path_that_tests_each_column_many_times():
    model, table = normal_model(7)
    assert_exact(with_trees(model, [random_tree(np.random.default_rng(2), model.bins, 90, chain=70)]), table)


def test_a_huge_deep_tree_adds_up():
    model, table = normal_model(120, n_rows=20)
    model = with_trees(model, [random_tree(np.random.default_rng(2), model.bins, 30_000, chain=80)])
    assert model.predictor.leaves(table, 1).max() > 60
    assert_adds_up(explain(model, table), model.predictor.scores(table, 1)[:, 0])


def test_features_are_merged_by_their_source_columns():
    table, model, plain, wide = derived_models()
    assert {feature for tree in model.trees for feature in tree.splits["feature"]} == set(range(8))
    assert explain(model, table).feature_names == ["0", "1", "2", "3", "0 & 1"]
    assert_exact(model, table.stretch(0, 50), codes_of(plain, wide)[:50], [0, 1, 2, 3, 4, 4, 2, 3, 0])


def test_the_base_value_is_the_mean_score_in_training(mixed):
    X, fitted = mixed
    assert_allclose(fitted.explain(X[:1]).base_values, fitted.predict(X).mean())


def test_threads_and_batches_change_no_bit(mixed, team_sizes, monkeypatch):
    X, fitted = mixed
    model, table = fitted._model, fitted.schema_.read(X[:100])
    whole = explain(model, table, 1, interactions=True)
    for start, stop in [(0, 1), (3, 7), (5, 12), (20, 53)]:
        rows = table.stretch(start, stop)
        assert_array_equal(explain(model, rows).values, whole.values[start:stop])
        assert_array_equal(explain(model, rows, interactions=True).interactions, whole.interactions[start:stop])
    monkeypatch.setattr(shapley, "_COST_PER_THREAD", 1)
    monkeypatch.setattr(shapley, "_COST_PER_CALL", 1000)
    assert_array_equal(explain(model, table, 3).values, whole.values)
    assert_array_equal(explain(model, table, 2, interactions=True).interactions, whole.interactions)
    assert team_sizes[-2:] == [3, 2]


def test_python_threads_share_a_model(mixed):
    X, fitted = mixed
    records = X[:60].to_dict("records")
    with ThreadPoolExecutor(3) as pool:
        rows = list(pool.map(lambda record: fitted.explain([record]).values[0], records))
    assert_array_equal(rows, fitted.explain(records).values)


@pytest.mark.parametrize("container", CONTAINERS.values(), ids=CONTAINERS)
def test_containers_make_no_difference(mixed, container):
    X, fitted = mixed
    found, expected = fitted.explain(container(X[:40])), fitted.explain(X[:40])
    assert_array_equal(found.values, expected.values)
    assert_array_equal(found.data, expected.data)


@pytest.mark.parametrize("n_rows", [0, 1, 300])
def test_sparse_rows_are_explained_like_dense_ones(n_rows):
    X, y = numeric_table()
    X[np.abs(X) < 0.7], X[:, 1] = 0.0, X[:, 1].round()
    fitted = GBMRegressor(n_estimators=10, categorical_features=[1]).fit(sparse.csr_array(X), y)
    found, expected = fitted.explain(sparse.csr_array(X[:n_rows])), fitted.explain(X[:n_rows])
    assert found.shape == (n_rows, 4)
    assert_array_equal(found.values, expected.values)
    assert_array_equal(found.data, expected.data)


def test_no_rows(mixed):
    X, fitted = mixed
    for empty in (X[:0], []):
        found = fitted.explain(empty, interactions=True)
        assert (found.shape, found.base_values.shape, found.interactions.shape) == ((0, 8), (0,), (0, 8, 8))
        assert found.to_frame().shape == (0, 9)
        assert "0 rows" in repr(found)


def test_a_model_still_pickles_and_explains_the_same(mixed):
    X, fitted = mixed
    expected = fitted.explain(X[:2]).values
    assert_array_equal(pickle.loads(pickle.dumps(fitted)).explain(X[:2]).values, expected)


def test_refusals(mixed):
    X, fitted = mixed
    with pytest.raises(NotFittedError):
        GBMRegressor().explain(X)
    with pytest.raises(ValueError, match=r"lacks.*'town'"):
        fitted.explain(X.drop(columns="town"))
    wide = sparse.random(200, 5000, 0.01, "csr", random_state=0)
    with pytest.raises(ValueError, match=r"interactions=True.*fewer rows"):
        GBMRegressor(n_estimators=1).fit(wide, np.arange(200.0)).explain(wide, interactions=True)
