"""The card against the CPU, bit for bit. These skip without a card; `make test-gpu` fails instead."""

import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone
from support import (
    LOSSES,
    assert_same_fit,
    make_plan,
    make_problem,
    mixed_table,
    numeric_table,
    random_weights,
    targets_for,
    train_fingerprint,
)

from stagewise import GBMClassifier, GBMRegressor
from stagewise.cuda import coding, driver, predictor, shard
from stagewise.cuda.driver import Card, NoCardError
from stagewise.runtime.team import Team
from stagewise.trees.local import Tuning


@pytest.fixture(autouse=True, scope="module")
def _needs_a_card():
    try:
        Card(Team(1))
    except NoCardError as error:
        (pytest.fail if os.environ.get("STAGEWISE_REQUIRE_CARD") else pytest.skip)(str(error))


@pytest.fixture
def cupy():
    return __import__("cupy") if os.environ.get("STAGEWISE_REQUIRE_CARD") else pytest.importorskip("cupy")


def fit_on_both(estimator, X, y, **arguments):
    """Check that the card gives the CPU's model, history and scores, and return its fit."""
    on_cpu, on_card = (clone(estimator).set_params(device=each).fit(X, y, **arguments) for each in ("cpu", "cuda"))
    assert_same_fit(on_card, on_cpu)
    model = on_card._model
    table = model.schema.read(X)
    assert_array_equal(predictor.card_scores(model, table, None), model.predictor.scores(table, None))
    return on_card


def estimator_for(task, **parameters):
    return (GBMRegressor if task == "regression" else GBMClassifier)(**{"n_estimators": 3} | parameters)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("task", LOSSES)
def test_every_loss_on_every_kind_of_column(task, weighted):
    X, y = mixed_table(9000, n_shops=400)
    weights = random_weights(len(y)) * (np.arange(len(y)) % 7 > 0) if weighted else None
    fitted = fit_on_both(estimator_for(task), X, targets_for(task, y), sample_weight=weights)
    assert fitted._model.bins[-1].n_codes > 256
    assert fitted.feature_importances_[-1] > 0


@pytest.mark.parametrize(
    "parameters",
    [
        {"growth": "depthwise", "max_depth": 7, "min_samples_leaf": 3},
        {"max_leaf_nodes": 200, "min_samples_leaf": 1},
        {"max_leaf_nodes": 2},
        {"min_split_gain": 1e12},
        {"min_split_gain": 20.0, "min_child_weight": 60.0, "l2_regularization": 5.0},
        {"subsample": 0.4},
        {"subsample": 1e-9},
        {"subsample_features": 0.5},
        {"max_features": 0.4, "subsample_features": 0.8},
        {"monotonic_cst": {"smooth": 1, "gappy": -1}},
        {"interaction_cst": [["smooth", "town"], ["gappy", "flag", "skewed"]]},
        {"l1_regularization": 8.0},
        {"max_delta_step": 0.3},
        {"max_bins": 7},
    ],
    ids=str,
)
def test_every_option(parameters):
    fit_on_both(estimator_for("regression", **parameters), *mixed_table(3000))


@pytest.mark.parametrize("task", LOSSES)
def test_validation_rows_and_a_scorer(task):
    (X, y), (X_val, y_val) = mixed_table(2500), mixed_table(700, seed=1)
    estimator = estimator_for(task, scoring="r2" if task == "regression" else "neg_log_loss", subsample=0.7)
    validation = {"X_val": X_val, "y_val": targets_for(task, y_val), "sample_weight_val": random_weights(700)}
    assert len(fit_on_both(estimator, X, targets_for(task, y), **validation).history_) == 3


def test_early_stopping_on_held_out_rows():
    estimator = GBMRegressor(n_estimators=40, learning_rate=0.9, early_stopping=True, n_iter_no_change=2)
    assert fit_on_both(estimator, *mixed_table(6000, n_shops=300)).n_iter_ < 40


def test_a_warm_start_goes_on_as_if_it_had_not_paused():
    X, y = mixed_table(1500)
    paused = GBMRegressor(n_estimators=2, warm_start=True, device="cuda").fit(X, y)
    assert_same_fit(paused.set_params(n_estimators=4).fit(X, y), GBMRegressor(n_estimators=4).fit(X, y))


@pytest.mark.parametrize("scale", [1e-80, 1.0, 1e80])
def test_an_outlier_at_any_scale(scale):
    X, y = numeric_table(3000)
    y[17] = 1e9
    fit_on_both(estimator_for("regression"), X, y * scale)


@pytest.mark.parametrize("shape", [(1, 1), (41, 1), (2049, 9), (600, 33), (200, 300)], ids=str)
def test_any_shape(shape):
    X = np.random.default_rng(0).normal(size=shape)
    X[:, 0] = X[:, -1]  # a tie between features
    fit_on_both(estimator_for("regression", n_estimators=2, max_leaf_nodes=6), X, X[:, -1] + X[:, shape[1] // 2])


@pytest.mark.parametrize("dtype", ["f4", "f8", "i1", "i8", "u2", "?"])
@pytest.mark.parametrize("arrange", [np.ascontiguousarray, np.asfortranarray, lambda X: X[::-1, ::-1]])
def test_any_array_in_several_stretches(dtype, arrange, monkeypatch):
    monkeypatch.setattr(coding, "_STAGED_BYTES", 1000)
    monkeypatch.setattr(driver, "_RELAY_BYTES", 200)
    monkeypatch.setattr(predictor, "_CODES_AT_A_TIME", 1500)
    X, y = numeric_table(1001)
    fit_on_both(estimator_for("regression", n_estimators=1), arrange(np.abs(X * 9).round().astype(dtype)), y)


def test_a_rare_value_that_the_sample_misses_gets_its_bin():
    X, y = numeric_table(100_000)
    X[:, 3] = 0.0
    X[:20, 3] = np.arange(1, 21)
    assert fit_on_both(estimator_for("regression", n_estimators=1), X, y)._model.bins[3].n_codes == 22


@pytest.mark.parametrize("tuning", [Tuning(lookahead=1), Tuning(lookahead=5), Tuning(pool_bytes=1 << 14)], ids=str)
def test_batches_and_evictions_change_no_bit(tuning):
    problem, plan = make_problem(*mixed_table(3000)), make_plan(LOSSES["regression"], {"max_leaf_nodes": 30})
    assert train_fingerprint(problem, replace(plan, device="cuda", tuning=tuning)) == train_fingerprint(problem, plan)


@pytest.mark.parametrize("n_lanes", [8, 16])
def test_the_narrow_stripes_of_smaller_cards(n_lanes, monkeypatch):
    monkeypatch.setattr(shard, "_LANE_CHOICES", (n_lanes,))
    X = np.random.default_rng(0).normal(size=(30_000, 37))
    fit_on_both(estimator_for("binary", n_estimators=2), X, X.sum(axis=1) > 0)


def test_a_large_table():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1_000_000, 40)).astype(np.float32)
    X[rng.random(len(X)) < 0.1, 1] = np.nan
    y = X[:, 0] * X[:, 35] + np.sin(X[:, 2:9]).sum(axis=1) + np.isnan(X[:, 1]) + rng.normal(size=len(X)) > 0
    fit_on_both(estimator_for("binary", n_estimators=10, max_leaf_nodes=255), X, y)


def test_fits_in_several_threads_at_once():
    X, y = mixed_table(3000)
    with ThreadPoolExecutor(4) as pool:
        fits = list(pool.map(lambda _: estimator_for("regression", device="cuda").fit(X, y), range(8)))
    for fitted in fits:
        assert_same_fit(fitted, estimator_for("regression").fit(X, y))


def test_a_fit_returns_its_memory_even_if_it_fails():
    def fail(*_):
        raise KeyError("from the callback")

    X, y = numeric_table(200_000)
    estimator_for("regression", device="cuda").fit(X, y)
    with Card(Team(1)) as card:
        before = card.free_bytes
        with pytest.raises(KeyError, match="from the callback"):
            estimator_for("regression", device="cuda", callbacks=[fail]).fit(X, y)
        assert card.free_bytes == before


def test_too_little_memory_is_named():
    with Card(Team(1)) as card, pytest.raises(MemoryError, match=r'device="cuda" has too little memory.*MiB are free'):
        card.empty(1 << 42, np.uint8)


def test_a_saved_model_predicts_in_a_process_that_sees_no_card(tmp_path):
    X, y = numeric_table(200_000)
    fitted = estimator_for("regression", n_estimators=100, device="cuda").fit(X, y)
    fitted.save(tmp_path / "model.sgw")
    np.save(tmp_path / "X.npy", X)
    script = "import numpy, stagewise; numpy.save('y.npy', stagewise.load('model.sgw').predict(numpy.load('X.npy')))"
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=hidden, check=True)
    assert_array_equal(np.load(tmp_path / "y.npy"), fitted.predict(X))


def test_a_long_host_batch_is_predicted_on_the_card(monkeypatch):
    X, y = mixed_table(2000)
    fitted = estimator_for("multiclass", device="cuda").fit(X, targets_for("multiclass", y))
    restored, expected = pickle.loads(pickle.dumps(fitted)), fitted.predict_proba(X)
    monkeypatch.setattr(predictor, "_FEWEST_WALKS", 1)
    assert_array_equal(restored.predict_proba(X), expected)
    assert "predictor" not in vars(restored._model)


@pytest.mark.parametrize("dtype", ["f4", "f8", "i2", "i8"])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("device", ["cuda", "cpu"])
def test_cupy_arrays_give_the_model_of_their_host_copies(cupy, dtype, order, device):
    X, y = numeric_table(40_000)
    X, y, weights = np.asarray(X * 100, dtype, order), y > 0, np.arange(len(y)) % 3.0
    given = {"X": X, "y": y, "sample_weight": weights, "X_val": X[:500], "y_val": y[:500]}
    expected = estimator_for("binary").fit(**given)
    fitted = estimator_for("binary", device=device).fit(**{name: cupy.asarray(each) for name, each in given.items()})
    assert_same_fit(fitted, expected)
    assert_array_equal(fitted.predict_proba(cupy.asarray(X)[::-2]), expected.predict_proba(X[::-2]))
    assert_array_equal(fitted.apply(cupy.asarray(X)), expected.apply(X))
    assert fitted.predict(cupy.asarray(X[:0])).shape == (0,)


@pytest.mark.parametrize("parameters", [{}, {"categorical_features": [3]}, {"scoring": "r2"}], ids=str)
def test_cupy_arrays_with_gaps_and_held_out_rows(cupy, parameters):
    X, y = numeric_table(3000)
    X[:, 3], X[::5, 0], X[:, 1] = np.arange(len(X)) % 6, np.nan, np.nan
    expected = estimator_for("regression", early_stopping=True, **parameters).fit(X, y)
    fitted = clone(expected).set_params(device="cuda").fit(cupy.asarray(X), cupy.asarray(y))
    assert_same_fit(fitted, expected)
    assert fitted.schema_ == expected.schema_
    assert_array_equal(fitted.predict(cupy.asarray(X)), expected.predict(X))
