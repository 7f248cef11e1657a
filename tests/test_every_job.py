"""What must hold under every loss: the promises, and the features that combine with it."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from exported import assert_close, assert_lightgbm_agrees, open_onnx, run_onnx
from jobs import AMOUNTS, COUNTS, JOBS, SIGNAL, X, outputs
from numpy.testing import assert_allclose, assert_array_equal
from support import assert_same_fit, mixed_table, random_weights

from stagewise import GBMClassifier, GBMRegressor, load
from stagewise.losses import AbsoluteError, Quantile

every_job = pytest.mark.parametrize("job", JOBS.values(), ids=JOBS)
WEIGHTS = random_weights(len(X))
QUICK_RECIPE = {"n_estimators": "auto", "n_members": 1, "cv": 2, "n_iter_no_change": 5, "learning_rate": 0.4}


@every_job
def test_a_weighted_fit_learns_and_its_trace_and_file_agree(job, tmp_path):
    model = job.fit(WEIGHTS)
    curve, trace = model.history_["training_loss"], model.trace(X, job.y, WEIGHTS)
    assert curve[-1] <= curve[0] < trace.initial_loss
    assert_allclose(trace.losses, curve, atol=1e-12)
    assert len(trace.round(2).to_frame()) == trace.round(2).prediction.size
    model.save(tmp_path / "model.sgw")
    for copy in load(tmp_path / "model.sgw"), pickle.loads(pickle.dumps(model)):
        assert_array_equal(outputs(copy), outputs(model))
    assert_array_equal(list(model.staged_predict(X))[-1], model.predict(X))
    assert_same_fit(job.estimator(**model.params_ | {"init": "auto"}).fit(X, job.y, WEIGHTS), model)


@every_job
def test_threads_and_warm_starts_do_not_change_the_model(job, team_sizes):
    whole = job.fit(WEIGHTS, subsample=0.7, n_jobs=1)
    halves = job.fit(WEIGHTS, subsample=0.7, n_jobs=3, n_estimators=5, warm_start=True)
    assert_same_fit(halves.set_params(n_estimators=12).fit(X, job.y, WEIGHTS), whole)
    assert 3 in team_sizes


@every_job
def test_offsets_are_explained_and_exported(job, tmp_path):
    model = job.fit(offset_column="years")
    explanation = model.explain(X)
    assert_allclose(explanation.values.sum(axis=1) + explanation.base_values, model._scores(X).squeeze(), atol=1e-9)
    exported = run_onnx(open_onnx(model, tmp_path), X)
    assert_allclose(exported[-1 if job.estimator is GBMClassifier else 0], outputs(model), rtol=1e-10, atol=1e-12)
    if job.estimator is GBMClassifier:
        assert_array_equal(exported[0], model.predict(X))


@pytest.mark.filterwarnings("ignore:LightGBM reads an unseen label")
@pytest.mark.parametrize("name", JOBS)
def test_lightgbm_gets_the_model_exactly_or_not_at_all(name, tmp_path):
    model = JOBS[name].fit()
    if name in ("normal", "negative_binomial", "quantiles", "counts", "huberized_hinge", "focal", "labels"):
        with pytest.raises(ValueError, match="has no objective that gives the predictions of loss="):
            model.export(tmp_path / "model.txt")
    elif name != "medians":  # whose two columns that check would take for two classes
        assert_lightgbm_agrees(model, X, tmp_path)


@every_job
@pytest.mark.parametrize(
    "options",
    [{}, {"leaf": "linear"}, {"step": "gradient", "sampling": "goss"}, QUICK_RECIPE],
    ids=["plain", "linear", "gradient", "recipe"],
)
def test_a_monotone_column_never_lowers_a_prediction(job, options):
    """The target rises and falls with this column."""
    model, grid = job.fit(monotonic_cst={"gappy": 1}, **options), np.linspace(-3, 3, 25)
    rows = X.iloc[np.repeat(np.arange(40), len(grid))].assign(gappy=np.tile(grid, 40))
    swept = outputs(model, rows)
    swept = swept[:, 1] if job.estimator is GBMClassifier and job.y.ndim == 1 else swept
    assert np.diff(swept.reshape(40, len(grid), -1), axis=1).min() >= -1e-12


@every_job
def test_the_recipe_learns_and_validates(job):
    model = job.fit(WEIGHTS, **QUICK_RECIPE)
    assert np.isfinite(model.validation_score_)
    assert model.score(X, job.y) > job.fit(n_estimators=1, learning_rate=0.01, max_depth=1).score(X, job.y)


@every_job
def test_validation_rows_change_nothing_and_get_the_loss_of_their_own(job):
    first, rest = X["query"] < 20, X["query"] >= 20
    alone = job.make().fit(X[first], job.y[first])
    watched = job.make().fit(X[first], job.y[first], X_val=X[rest], y_val=job.y[rest])
    assert_array_equal(outputs(watched), outputs(alone))
    assert watched.validation_score_ == pytest.approx(alone.trace(X[rest], job.y[rest]).losses[-1])


@pytest.mark.parametrize("options", [{}, QUICK_RECIPE], ids=["fixed", "recipe"])
@pytest.mark.parametrize(
    "name", ["absolute_error", "huber", "student_t", "quantiles", "expectile", "normal", "poisson", "gamma", "tweedie"]
)
def test_units_do_not_matter(name, options):
    job, shift = JOBS[name], 0 if name in ("poisson", "gamma", "tweedie") else 5
    if job.y is COUNTS:  # whole numbers give splits of the very same gain, between which rounding then chooses
        job = job._replace(y=COUNTS * AMOUNTS)
    expected = job.fit(**options).predict(X)
    for factor in 1e-9, 1e12:
        moved = job._replace(y=(job.y + shift) * factor).fit(**options).predict(X) / factor - shift
        assert np.abs(moved - expected).mean() < 0.02 * expected.std()


@every_job
def test_the_card_refuses_it_by_name(job):
    if job.loss != "log_loss" or job.y.ndim > 1:
        with pytest.raises(ValueError, match='device="cuda" does not take loss='):
            job.fit(device="cuda")


def test_quantiles_never_cross_and_cover_their_share():
    predictions = JOBS["quantiles"].fit(n_estimators=300, max_depth=2).predict(X)
    assert (np.diff(predictions, axis=1) >= 0).all()
    assert_allclose((SIGNAL[:, None] <= predictions).mean(axis=0), [0.4, 0.5, 0.6], atol=0.05)


@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["unweighted", "weighted"])
@pytest.mark.parametrize("options", [{}, {"l1_regularization": 3.0}], ids=["free", "l1"])
@pytest.mark.parametrize("loss", [AbsoluteError(), Quantile(0.9)], ids=repr)
def test_a_leaf_minimises_the_loss_of_its_rows(loss, options, weights):
    y = SIGNAL.round(1)
    model = GBMRegressor(loss=loss, n_estimators=1, learning_rate=1, init=0.25, **options).fit(X, y, weights)
    leaves, steps = model.apply(X)[:, 0], model.predict(X) - 0.25
    for rows in (leaves == leaf for leaf in np.unique(leaves)):
        own = np.ones(rows.sum()) if weights is None else weights[rows]
        tried = [steps[rows][0], 0.0, *(y[rows] - 0.25)]
        costs = [own @ loss.value(y[rows], 0.25 + each) + sum(options.values()) * abs(each) for each in tried]
        assert costs[0] <= min(costs) + 1e-9


@pytest.mark.parametrize("name", ["absolute_error", "huber", "student_t"])
def test_outliers_barely_move_a_robust_loss(name):
    y = np.where(np.arange(len(X)) % 20, SIGNAL, 1e3)
    assert np.abs(JOBS[name]._replace(y=y).fit(n_estimators=60).predict(X) - SIGNAL).mean() < 0.75


@pytest.mark.parametrize("options", [{}, QUICK_RECIPE], ids=["fixed", "recipe"])
@pytest.mark.parametrize("name", ["poisson", "tweedie", "negative_binomial"])
def test_exposure_multiplies_the_prediction(name, options, tmp_path):
    model = JOBS[name].fit(exposure_column="years", **options)
    assert_allclose(model.predict(X.assign(years=2 * X["years"])), 2 * model.predict(X), rtol=1e-13)
    if options or name == "poisson":
        assert model.predict(X).sum() == pytest.approx(COUNTS.sum(), rel=1e-9)
    assert_close(run_onnx(open_onnx(model, tmp_path), X)[0], model.predict(X))
    with pytest.raises(ValueError, match="exposure_column 'years' must be above 0"):
        model.predict(X.assign(years=0.0))


@pytest.mark.parametrize("name", ["normal", "negative_binomial"])
def test_the_distribution_is_the_one_that_was_fitted(name, tmp_path):
    model, y = JOBS[name].fit(), JOBS[name].y
    predicted = model.predict_distribution(X)
    assert_allclose(predicted.mean(), model.predict(X))
    logs = predicted.logpdf(y) + np.log(model.params_["loss"].unit) if name == "normal" else predicted.logpmf(y)
    assert -logs.mean() == pytest.approx(model.history_["training_loss"][-1])
    spread = predicted.std() if name == "normal" else (predicted.var() - predicted.mean()) / predicted.mean() ** 2
    assert_allclose(run_onnx(open_onnx(model, tmp_path), X)[1], spread, rtol=1e-6)


def test_the_recipe_widens_quantiles_and_scales_to_fit_new_rows():
    new, y = mixed_table(1800)
    fitted = [GBMRegressor(loss=loss, **QUICK_RECIPE).fit(new[:600], y[:600]) for loss in (Quantile(0.9), "normal")]
    for upper in fitted[0].predict(new[600:]), fitted[1].predict_distribution(new[600:]).ppf(0.9):
        assert 0.86 < (y[600:] <= upper).mean() < 0.96


def test_a_normal_learns_where_the_noise_is():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(4000, 2))
    y = rows[:, 0] + np.where(rows[:, 1] > 0, 2.0, 0.5) * rng.normal(size=4000)
    model = GBMRegressor(loss="normal", n_estimators=80, max_depth=2).fit(rows, y)
    assert_allclose(model.predict_distribution([[0, -1], [0, 1]]).std(), [0.5, 2], rtol=0.15)


@pytest.mark.parametrize("options", [{}, {"l2_regularization": 5.0}], ids=["free", "l2"])
@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["unweighted", "weighted"])
def test_a_vector_leaf_holds_the_mean_of_every_target(weights, options):
    job, own = JOBS["targets"], np.ones(len(X)) if weights is None else weights
    model = job.fit(weights, n_estimators=1, learning_rate=1, init=0, **options)
    members = model.apply(X) == np.unique(model.apply(X))
    means = (members.T * own) @ job.y / (own @ members + sum(options.values()))[:, None]
    assert members.shape[1] > 10
    assert_allclose(model.predict(X), members @ means, atol=1e-12)


def test_no_target_gets_more_of_the_splits_for_its_unit():
    job, units = JOBS["targets"], 2.0 ** np.array([0, -30, 30, 0, 10, 0])
    assert_allclose(job._replace(y=job.y * units).fit().predict(X) / units, job.fit().predict(X), atol=1e-9)


def test_classes_can_share_vector_leaves():
    y = np.digitize(SIGNAL, np.quantile(SIGNAL, np.arange(1, 8) / 8))
    model = GBMClassifier(leaf="vector", n_estimators=30).fit(X, y)
    assert model.apply(X).shape == (len(X), 30)
    assert model.score(X, y) > 0.6


@pytest.mark.parametrize(
    ("name", "value"),
    [("poisson", -1), ("gamma", 0), ("tweedie", -0.5), ("negative_binomial", 1.5), ("ndcg", -1), ("labels", 2)],
)
def test_a_target_outside_the_domain_is_named(name, value):
    y = JOBS[name].y.astype(float)
    y[[7, 30]] = value
    with pytest.raises(ValueError, match=rf"the first is \[?{value}.*in row 7"):
        JOBS[name]._replace(y=y).fit()


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("huber", {"exposure_column": "years"}, "exposure_column needs a loss with a log link"),
        ("huber", {"leaf": "vector"}, "would be ignored"),
        ("huber", {"loss": "cox"}, "not for GBMRegressor"),
        ("quantile", {"step": "newton"}, "has no curvature"),
        ("targets", {"leaf": "vector", "monotonic_cst": {"smooth": 1}}, "needs a tree for each output"),
        ("targets", {"loss": "normal"}, "can learn only one"),
        ("labels", {"class_weight": "balanced"}, "class_weight has no meaning"),
        ("ndcg", {"group_column": None}, "needs group_column"),
        ("ndcg", {"group_column": "years"}, "nothing to learn"),
        ("cox", {"step": "line_search"}, "not row-wise"),
    ],
)
def test_what_has_no_meaning_is_refused(name, options, message):
    with pytest.raises(ValueError, match=message):
        JOBS[name].fit(**options)


@pytest.mark.parametrize(
    "file", sorted(Path(__file__).parent.glob("saved_models/*/losses/*.sgw")), ids=lambda f: f.stem
)
def test_saved_models_predict_as_they_did(file):
    recorded, model = json.loads(file.with_suffix(".json").read_text()), load(file)
    for method, expected in recorded["expected"].items():
        assert getattr(model, method)(recorded["X"]).tolist() == expected
