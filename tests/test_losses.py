"""Every built-in loss passes the same tests, and a user's own loss is treated like them."""

from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special
from sklearn import metrics
from support import assert_same_fit, classes_of, numeric_table, random_weights

from stagewise import GBMClassifier, GBMRegressor
from stagewise.losses import LogLoss, Loss, MultinomialLogLoss, SquaredError

N_ROWS = 203
TARGETS = {
    SquaredError(): lambda rng: rng.normal(3, 2, N_ROWS),
    LogLoss(): lambda rng: np.clip(rng.normal(0.3, 1, N_ROWS), 0, 1),  # zeros, ones and shares
    MultinomialLogLoss(2): lambda rng: rng.integers(2, size=N_ROWS),
    MultinomialLogLoss(5): lambda rng: rng.binomial(4, 0.4, N_ROWS),
}
every_loss = pytest.mark.parametrize("loss", TARGETS, ids=repr)


def sample(loss):
    rng = np.random.default_rng(0)
    return TARGETS[loss](rng).astype(float), rng.normal(0, 3, (N_ROWS, loss.n_outputs)).squeeze()


def slopes(function, raw, loss):
    """The derivative of a function of raw scores by each output in turn."""
    return [(function(raw + step) - function(raw - step)) / 2e-5 for step in 1e-5 * np.eye(loss.n_outputs)]


@every_loss
def test_the_gradient_is_the_slope_of_the_value(loss):
    y, raw = sample(loss)
    expected = np.transpose(slopes(lambda at: loss.value(y, at), raw, loss)).squeeze()
    assert_allclose(loss.gradient(y, raw), expected, atol=1e-7)


@every_loss
def test_the_curvature_is_the_slope_of_the_gradient(loss):
    y, raw = sample(loss)
    second = np.reshape(slopes(lambda at: loss.gradient(y, at), raw, loss), (loss.n_outputs, N_ROWS, -1))
    assert_allclose(loss.curvature(y, raw), np.diagonal(second, axis1=0, axis2=2).squeeze(), atol=1e-7)


@every_loss
def test_extreme_scores_give_finite_terms(loss):
    y, raw = sample(loss)
    value, gradient, curvature = loss.terms(y, raw * 1e4)
    assert all(np.isfinite(term).all() for term in (value, gradient, curvature))
    assert min(value.min(), curvature.min()) >= 0


@every_loss
def test_a_row_does_not_depend_on_its_place_in_the_batch(loss):
    y, raw = sample(loss)
    alone = [loss.terms(y[row : row + 1], raw[row : row + 1]) for row in range(N_ROWS)]
    for together, parts in zip(loss.terms(y, raw), zip(*alone, strict=True), strict=True):
        assert_array_equal(together, np.concatenate(parts))


@every_loss
@pytest.mark.parametrize("weights", [None, random_weights(N_ROWS)], ids=["unweighted", "weighted"])
def test_the_best_constant_has_no_slope(loss, weights):
    y, _ = sample(loss)
    gradient = loss.gradient(y, loss.best_constant(y, weights))
    assert_allclose(np.average(gradient, axis=0, weights=weights), 0, atol=1e-13)


@every_loss
def test_a_weight_counts_as_repeats_in_the_best_constant(loss):
    (y, _), repeats = sample(loss), np.arange(N_ROWS) % 4
    assert_allclose(loss.best_constant(y, repeats), loss.best_constant(np.repeat(y, repeats)), rtol=1e-13)


@every_loss
def test_the_best_constant_of_one_target_is_finite(loss):
    assert np.isfinite(loss.best_constant(np.zeros(5))).all()


@every_loss
def test_a_weight_counts_as_repeats_in_a_fit(loss):
    """With a bin for every value and no limit that counts rows."""
    (y, _), repeats, X = sample(loss), 1 + np.arange(N_ROWS) % 3, numeric_table(N_ROWS)[0].round()
    estimator = GBMRegressor if loss.n_outputs == 1 else GBMClassifier
    model = estimator(loss=loss, n_estimators=4, max_depth=2, min_samples_leaf=1, min_child_weight=0)
    weighted = model.fit(X, y, repeats).history_["training_loss"]
    assert_allclose(model.fit(X.repeat(repeats, axis=0), y.repeat(repeats)).history_["training_loss"], weighted)
    assert (np.diff(weighted) < 0).all()


@pytest.mark.parametrize(
    ("loss", "valid", "invalid"),
    [
        (SquaredError(), [-1e9, 0], [np.inf, np.nan]),
        (LogLoss(), [0, 0.5, 1], [-0.1, 1.1, np.nan]),
        (MultinomialLogLoss(3), [0, 2], [-1, 0.5, 3, np.nan]),
    ],
)
def test_valid_targets(loss, valid, invalid):
    assert loss.is_valid_target(np.array(valid + invalid)).tolist() == [True] * len(valid) + [False] * len(invalid)


def test_values_and_links_are_the_usual_ones():
    y, raw = sample(SquaredError())
    assert_array_equal(SquaredError().value(y, raw), (y - raw) ** 2)
    assert_allclose(LogLoss().link.inverse(raw), special.expit(raw), rtol=1e-14)
    y, raw = sample(loss := MultinomialLogLoss(5))
    assert_allclose(loss.link.inverse(raw), special.softmax(raw, axis=1), rtol=1e-13)
    assert loss.value(y, raw).mean() == pytest.approx(metrics.log_loss(y, special.softmax(raw, axis=1)))


def test_log_loss_keeps_its_precision_in_the_tails():
    raw = np.linspace(-600, 600, 401)
    value, gradient, curvature = LogLoss().terms(np.ones(401), raw)
    assert_allclose(value, -special.log_expit(raw), rtol=1e-13)
    assert_allclose(gradient, -special.expit(-raw), rtol=1e-13)
    assert_allclose(curvature, special.expit(raw) * special.expit(-raw), rtol=1e-13)


def test_a_regressor_with_log_loss_predicts_shares():
    X, y = numeric_table(1000)
    model = GBMRegressor(loss="log_loss", n_estimators=60).fit(X, special.expit(y))
    assert model.score(X, special.expit(y)) > 0.9
    with pytest.raises(ValueError, match=r"y contains values that LogLoss\(\) does not take"):
        model.fit(X, y)


@dataclass(frozen=True)
class Expectile(Loss):
    level: float

    def terms(self, y, raw):
        factor = np.where(y > raw, self.level, 1 - self.level)
        return factor * (raw - y) ** 2, 2 * factor * (raw - y), 2 * factor

    def best_constant(self, y, sample_weight=None):
        return np.average(y, weights=sample_weight)


def in_python(loss):
    class Replaced(type(loss)):
        n_calls = 0

        def terms(self, y, raw):
            Replaced.n_calls += 1
            return loss.terms(y, raw)

    return Replaced(*vars(loss).values())


def test_a_users_loss_is_minimised():
    X, y = numeric_table(1000)
    low, high = (GBMRegressor(loss=Expectile(level), n_estimators=50).fit(X, y) for level in (0.05, 0.95))
    assert (y < low.predict(X)).mean() < 0.3 < 0.7 < (y < high.predict(X)).mean()
    assert high.history_["training_loss"][-1] == pytest.approx(Expectile(0.95).value(y, high.predict(X)).mean())


@every_loss
def test_a_loss_called_in_python_gives_the_same_fit(loss):
    (y, _), X, own = sample(loss), numeric_table(N_ROWS)[0], in_python(loss)
    estimator = GBMRegressor if loss.n_outputs == 1 else GBMClassifier
    models = [estimator(loss=each, n_estimators=5, early_stopping=True) for each in (loss, own)]
    assert_same_fit(*(model.fit(X, y, random_weights(N_ROWS)) for model in models))
    assert own.n_calls == 6


def test_one_best_constant_serves_every_output():
    class FromZero(MultinomialLogLoss):
        def best_constant(self, y, sample_weight=None):
            return 0.0

    X, y = numeric_table()
    models = GBMClassifier(loss=FromZero(3), n_estimators=2), GBMClassifier(init=0, n_estimators=2)
    assert_array_equal(*(model.fit(X, classes_of(y, 3)).predict_proba(X) for model in models))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda value, gradient, curvature: (value, gradient, -curvature), "negative curvature"),
        (lambda value, gradient, curvature: (value, gradient, 0 * curvature), "no curvature"),
        (lambda value, gradient, curvature: (value, gradient * np.nan, curvature), "not finite"),
        (lambda value, gradient, curvature: (value * np.inf, gradient, curvature), "not finite"),
    ],
)
def test_unusable_terms_are_refused(spoil, message):
    class Spoilt(Expectile):
        def terms(self, y, raw):
            return spoil(*super().terms(y, raw))

    with pytest.raises(ValueError, match=message):
        GBMRegressor(loss=Spoilt(0.5), n_estimators=1).fit(*numeric_table())


def test_a_method_that_fitting_would_not_call_cannot_be_replaced():
    with pytest.raises(TypeError, match=r"Clipped replaces gradient.*terms"):

        class Clipped(SquaredError):
            def gradient(self, y, raw):
                return super().gradient(y, raw).clip(-1, 1)


@pytest.mark.parametrize(
    "model",
    [
        GBMClassifier(loss="squared_error"),
        GBMClassifier(loss=Expectile(0.5)),
        GBMClassifier(loss=MultinomialLogLoss(4)),
        GBMRegressor(loss=MultinomialLogLoss(3)),
    ],
)
def test_a_loss_that_does_not_suit_the_task_is_refused(model):
    X, y = numeric_table()
    with pytest.raises(ValueError, match="loss="):
        model.fit(X, classes_of(y, 3))
