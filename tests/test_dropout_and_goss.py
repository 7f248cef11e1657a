"""DART, GOSS and MVS."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.tree import DecisionTreeRegressor
from support import assert_same_fit, classes_of, numeric_table, random_weights

from stagewise import GBMClassifier, GBMRegressor, ModelFileError, load
from stagewise.boosting.holder import Targets
from stagewise.boosting.sampling import GradientSampler
from stagewise.boosting.scores import ScoredRows
from stagewise.losses import SquaredError
from stagewise.model.file.envelope import reporting_damage
from stagewise.model.file.stored_model import model_from_stored, model_to_stored
from stagewise.runtime.team import Team

X, y = numeric_table(600)
X = X.round(1)


def test_dart_matches_a_plain_loop():
    model = GBMRegressor(dropout=0.3, n_estimators=20, learning_rate=0.5, max_depth=2, min_samples_leaf=1).fit(X, y)
    terms = []
    for (dropped, _), staged, traced in zip(
        model._model.drops, model.staged_predict(X), model.trace(X, y), strict=True
    ):
        residuals = y - y.mean() - sum(term for index, term in enumerate(terms) if index not in dropped)
        step = 0.5 * DecisionTreeRegressor(max_depth=2).fit(X, residuals).predict(X)
        for index in dropped:
            terms[index] *= len(dropped) / (len(dropped) + 0.5)
        terms.append(step / (len(dropped) + 0.5) if dropped else step)
        assert_allclose([staged, traced.prediction + traced.update], [y.mean() + sum(terms)] * 2)
        assert_allclose([traced.gradient, traced.fitted_gradient], [-2 * residuals, -2 * step], atol=1e-12)
    assert_array_equal(staged, model.predict(X))
    assert sum(len(drop.rounds) for drop in model._model.drops) > 10


@pytest.mark.parametrize("step", ["newton", "line_search"])
def test_dart_stops_early_at_the_model_of_that_round(step, tmp_path):
    labels, options = classes_of(y, 3), {"dropout": 0.3, "learning_rate": 0.7, "step": step}
    model = GBMClassifier(n_iter_no_change=6, **options, min_samples_leaf=20)
    model.fit(X[:400], labels[:400], X_val=X[400:], y_val=labels[400:]).save(tmp_path / "dart.sgw")
    longer = GBMClassifier(n_estimators=model.n_iter_ + 6, **options).fit(X[:400], labels[:400])
    assert_allclose(longer.trace(X[400:], labels[400:]).losses, model.history_["validation_loss"])
    stages = list(load(tmp_path / "dart.sgw").staged_decision_function(X))
    assert_array_equal(stages[-1], model.decision_function(X))
    assert_allclose(stages, list(longer.staged_decision_function(X))[:-6], atol=1e-12)


def test_dart_is_not_continued():
    for first, then in (0.5, 0.0), (0.0, 0.5):
        model = GBMRegressor(n_estimators=9, dropout=first, warm_start=True).fit(X, y)
        with pytest.raises(ValueError, match=r"warm_start.*dropout"):
            model.set_params(n_estimators=10, dropout=then).fit(X, y)


@pytest.mark.parametrize(
    ("name", "spoil"),
    [
        ("dropped", lambda each: each + 8),
        ("dropped", np.zeros_like),
        ("n_dropped", np.ones_like),
        ("factors", lambda each: each * 2),
        ("factors", lambda each: each * 1e-320),
        ("factors", lambda each: each[1:]),
    ],
)
def test_damaged_drops_are_refused(name, spoil):
    stored = model_to_stored(GBMRegressor(n_estimators=9, dropout=1).fit(X, y)._model)
    drops = stored["members"][0]["drops"]
    drops[name] = spoil(drops[name])
    with pytest.raises(ModelFileError), reporting_damage():
        model_from_stored(stored, SquaredError())


@pytest.mark.parametrize("n_rows", [3000, 30_000])
@pytest.mark.parametrize("is_goss", [True, False])
def test_samples_have_their_size_and_chances_and_no_bias(is_goss, n_rows):
    gradients = np.random.default_rng(0).lognormal(size=n_rows)
    rows = ScoredRows(Targets(-gradients, None, n_rows), SquaredError(), Team(1), "newton", unit_hessians=False)
    sampler, sizes = GradientSampler(0.3, rows.factors, rows, n_rows, is_goss), np.hypot(gradients, gradients.mean())
    factors = np.array([sampler.draw(key, rows.evaluate()) and rows.row_factors.copy() for key in range(30)])
    assert_allclose(rows.slopes[0].T, [gradients * factors[-1], factors[-1]])
    assert np.mean(factors > 0) == pytest.approx(0.3, abs=0.01)
    assert_allclose([factors.mean(), (factors * gradients).mean()], [1, gradients.mean()], rtol=0.02)
    if is_goss:
        assert (factors[:, gradients > np.quantile(gradients, 0.83)] == 1).all()
        assert_allclose(factors[factors > 1], 8, rtol=0.01)
    else:
        assert np.ptp((factors[0] * sizes)[factors[0] > 1]) < 1e-9


@pytest.mark.parametrize("sampling", ["goss", "mvs"])
def test_sampled_fits_learn_and_can_be_continued(sampling):
    model = GBMRegressor(sampling=sampling, n_estimators=30, min_samples_leaf=5).fit(X, y)
    assert model.score(*numeric_table(seed=1)) > 0.7
    assert np.mean([tree.leaf_rows.sum() for tree in model._model.trees]) == pytest.approx(
        600 * model.params_["subsample"], rel=0.05
    )
    half = GBMRegressor(sampling=sampling, n_estimators=15, min_samples_leaf=5, warm_start=True).fit(X, y)
    assert_same_fit(half.set_params(n_estimators=30).fit(X, y), model)
    assert_array_equal(GBMRegressor(sampling=sampling, n_estimators=2).fit(X, 0 * y).predict(X), 0)
    with pytest.raises(ValueError, match="subsample=1"):
        GBMRegressor(sampling=sampling, subsample=1).fit(X, y)


OPTIONS = [{"sampling": "goss"}, {"sampling": "mvs", "step": "line_search"}, {"dropout": 0.4}, {"step": "gradient"}]


@pytest.mark.parametrize("options", OPTIONS)
def test_threads_change_nothing_and_the_card_refuses(options, team_sizes):
    X, y = numeric_table(5000)
    models = [GBMClassifier(n_estimators=5, n_jobs=n_jobs, **options) for n_jobs in (1, 3)]
    assert_same_fit(*(model.fit(X, classes_of(y, 4), random_weights(5000)) for model in models))
    assert team_sizes == [1, 3]
    with pytest.raises(ValueError, match=f"cuda.*({'|'.join(options)})"):
        GBMClassifier(device="cuda", **options).fit(X, y > 0)
