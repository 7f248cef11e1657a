"""The promises that forests, AdaBoost and DeepBoost keep like every other estimator."""

import pickle
import runpy
from pathlib import Path

import numpy as np
import pytest
import twin
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import is_classifier
from support import CONTAINERS, assert_same_fit, classes_of, mixed_table, numeric_table, random_weights
from test_guest import count_calls, workers

import stagewise
from stagewise import AdaBoostClassifier, AdaBoostRegressor, DeepBoostClassifier, ForestClassifier, ForestRegressor
from stagewise.estimators.saving import from_bytes, to_document
from stagewise.model.file.envelope import pack

KINDS = [ForestRegressor, ForestClassifier, AdaBoostRegressor, AdaBoostClassifier, DeepBoostClassifier]
X, Y = mixed_table(600)
X["day"] = np.datetime64("2024-01-01") + np.arange(600).astype("timedelta64[D]")
WEIGHTS = random_weights(600)


def target(kind, y=Y, n_classes=3):
    n_classes = 2 if kind is DeepBoostClassifier else n_classes
    return np.array(["high", "low", "middle"])[classes_of(y, n_classes)] if is_classifier(kind()) else y


def fit(kind, table=X, weights=WEIGHTS, **options):
    return kind(**{"n_estimators": 6} | options).fit(table, target(kind), weights)


def outputs(model, table=X):
    return getattr(model, "predict_proba", model.predict)(table)


@pytest.mark.parametrize("kind", KINDS)
def test_same_data_same_model(kind, team_sizes):
    model = fit(kind, n_jobs=1, max_features=0.6)
    assert_same_fit(model, fit(kind, n_jobs=3, max_features=0.6))
    assert team_sizes == [1, 3]
    for container in ("polars", "records"):
        assert_same_fit(model, fit(kind, CONTAINERS[container](X), max_features=0.6))
    assert_same_fit(model, kind(**model.params_).fit(X, target(kind), WEIGHTS))
    assert not np.array_equal(outputs(model), outputs(fit(kind, max_features=0.6, random_state=1)))


@pytest.mark.parametrize("kind", KINDS)
def test_units_do_not_matter(kind):
    table, y = numeric_table()
    kept, weights, model = np.arange(500) % 5 > 0, random_weights(500), kind(n_estimators=5, max_depth=3)
    expected = outputs(model.fit(table[kept], target(kind, y)[kept], weights[kept]), table)
    assert_array_equal(outputs(model.fit(table, target(kind, y), weights * kept * 2.0**-40), table), expected)
    if not is_classifier(model):
        moved = model.fit(table, y * 1e-3 + 1e6, weights * kept).predict(table)
        assert_allclose((moved - 1e6) * 1e3, expected, atol=1e-4)
    wild = outputs(model.set_params(max_depth=None).fit(table, target(kind, y), np.logspace(-8, 12, 500)), table)
    low, high = (0, 1) if is_classifier(model) else (y.min() - 0.1, y.max() + 0.1)
    assert ((low <= wild) & (wild <= high)).all()


@pytest.mark.parametrize("kind", KINDS)
def test_constraints_hold(kind):
    model = fit(kind, max_depth=4, max_features=3, n_estimators=20, interaction_cst=[["smooth", "gappy"]])
    paths = [set(path) for tree in model._model.trees for path in twin.paths_of(tree)]
    assert {0, 1} in paths
    assert all(path <= {0, 1} or not path & {0, 1} for path in paths)
    if kind is not DeepBoostClassifier:
        model = kind(n_estimators=10, max_depth=6, monotonic_cst={"gappy": 1}).fit(X, target(kind, n_classes=2))
        curves = np.array([outputs(model, X[:50].assign(gappy=value)) for value in np.linspace(-3, 3, 30)])
        rises = np.diff(curves[..., 1] if is_classifier(model) else curves, axis=0)
        assert rises.min() >= 0 < rises.max()


@pytest.mark.parametrize("kind", [ForestClassifier, AdaBoostClassifier, DeepBoostClassifier])
def test_class_weights_multiply_the_rows_weights(kind):
    weights = np.where(target(kind) == "low", 4.0, 1.0)
    assert_same_fit(fit(kind, weights=None, class_weight={"low": 4}), fit(kind, weights=weights))


@pytest.mark.parametrize("kind", KINDS)
def test_files_and_pickles_keep_everything(kind, tmp_path):
    model = fit(
        kind, **({"n_estimators": 30, "oob_score": True} if "Forest" in kind.__name__ else {"n_estimators": 20})
    )
    model.save(tmp_path / "model.sgw")
    for other in stagewise.load(tmp_path / "model.sgw"), pickle.loads(pickle.dumps(model)):
        assert_same_fit(model, other)
        assert (other.get_params(), other.params_) == (model.get_params(), model.params_)
        assert_array_equal(outputs(other), outputs(model))
        assert_array_equal(list(other.staged_predict(X)), list(model.staged_predict(X)))
        for name in dir(model):
            if name.endswith("_") and isinstance(getattr(model, name, None), np.ndarray | int | float):
                assert_array_equal(getattr(other, name), getattr(model, name))
    assert outputs(model, X[:0]).shape == (0, *outputs(model).shape[1:])


@pytest.mark.parametrize(
    ("kind", "name", "alter"),
    [
        (AdaBoostRegressor, "votes", lambda votes: votes[1:]),
        (AdaBoostRegressor, "votes", lambda votes: -votes),
        (AdaBoostClassifier, "errors", lambda errors: errors * np.nan),
        (DeepBoostClassifier, "signs", lambda signs: signs[1:]),
        (DeepBoostClassifier, "revised", lambda revised: revised + 1),
        (DeepBoostClassifier, "weights", lambda weights: weights + np.inf),
        (ForestRegressor, "oob_score", lambda _: np.ones(1)),
    ],
)
def test_damaged_extras_are_refused(kind, name, alter):
    document = to_document(fit(kind))
    document["extras"] = document["extras"] | {name: alter(document["extras"].get(name))}
    with pytest.raises(stagewise.ModelFileError, match="damaged"):
        from_bytes(pack(document))


@pytest.mark.parametrize("kind", [ForestRegressor, ForestClassifier, AdaBoostClassifier, DeepBoostClassifier])
def test_the_trees_add_up_to_the_prediction(kind):
    model = fit(kind, max_depth=4)
    total = model._model.init + sum(
        tree.values[leaves] for tree, leaves in zip(model._model.trees, model.apply(X).T, strict=True)
    )
    explanation = model.explain(X)
    assert_allclose(explanation.values.sum(axis=1) + explanation.base_values, total.squeeze(), atol=1e-9)
    assert_allclose(total.squeeze(), getattr(model, "decision_function", lambda _: outputs(model))(X), atol=1e-8)


@pytest.mark.parametrize("kind", [ForestRegressor, DeepBoostClassifier])
def test_ctrl_c_leaves_the_old_model_and_no_thread(kind, team_sizes):
    model, before = fit(kind, n_jobs=2), set(workers())
    old, expected = model._model, outputs(model)
    for call in range(0, count_calls(lambda: fit(kind, n_jobs=2)), 150):
        with pytest.raises(KeyboardInterrupt):
            count_calls(lambda: model.set_params(n_estimators=10**4).fit(X, target(kind)), call)
        assert model._model is old
    assert set(workers()) <= before
    assert_array_equal(outputs(fit(kind, n_jobs=2)), expected)


def test_the_page_of_parameters_is_current():
    script = runpy.run_path(str(Path(__file__).parent.parent / "scripts" / "family_parameters.py"))
    assert script["PAGE"].read_text(encoding="utf-8") == script["render"](), "run scripts/family_parameters.py"
