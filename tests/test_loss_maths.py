"""The losses' values and derivatives, against SciPy, scikit-learn and slow loops."""

import itertools

import numpy as np
import pytest
from jobs import GRADES, JOBS, TIMES, X
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special, stats
from sklearn import metrics

from stagewise import GBMRanker, GBMSurvival, load, losses
from stagewise.losses import AFT, MAP, MRR, NDCG, Cox, Pairwise, check_derivatives

rng = np.random.default_rng(0)
N = 61
RAW, PAIRS, REALS = rng.normal(0, 1.5, N), rng.normal(size=(N, 2)), rng.normal(0, 2, N)
COUNTS, FLAGS, POSITIVE = rng.poisson(2, N).astype(float), rng.integers(2, size=N), rng.lognormal(size=N)
WEIGHTS, SIGNS, ERRORS = rng.uniform(0.2, 3, N), 2 * FLAGS - 1, REALS - RAW
BOUNDS = POSITIVE[:, None] * np.array([[1, 1], [1, np.inf], [0, 1], [1, 2]])[np.arange(N) % 4]


def by_row(metric, y, predictions, **options):
    return [metric([each], [own], **options) for each, own in zip(y, predictions, strict=True)]


def interval_loss(z):
    with np.errstate(all="ignore"):
        first, last = (np.log(BOUNDS).T - RAW) / 1.7
        return np.where(first == last, np.log(1.7) - z.logpdf(last), -np.log(z.cdf(last) - z.cdf(first)))


TAILS = {"normal": stats.norm, "logistic": stats.logistic, "extreme": stats.gumbel_l}
SHAPE = np.exp(-PAIRS[:, 1])
CASES = {  # y, raw scores, values, and whether the curvature is the true one
    losses.AbsoluteError(): (REALS, RAW, np.abs(ERRORS), False),
    losses.Quantile(0.8): (REALS, RAW, by_row(metrics.mean_pinball_loss, REALS, RAW, alpha=0.8), False),
    losses.Huber(1.5): (REALS, RAW, special.huber(1.5, ERRORS), False),
    losses.StudentT(3, 2): (REALS, RAW, 6 * np.log1p(ERRORS**2 / 12), False),
    losses.Expectile(0.8): (REALS, RAW, np.where(ERRORS > 0, 0.8, 0.2) * ERRORS**2, True),
    losses.Poisson(): (COUNTS, RAW, by_row(metrics.mean_poisson_deviance, COUNTS, np.exp(RAW)), True),
    losses.Gamma(): (POSITIVE, RAW, by_row(metrics.mean_gamma_deviance, POSITIVE, np.exp(RAW)), True),
    losses.Tweedie(1.3): (COUNTS, RAW, by_row(metrics.mean_tweedie_deviance, COUNTS, np.exp(RAW), power=1.3), True),
    losses.Exponential(): (FLAGS, RAW, np.exp(-SIGNS * RAW), True),
    losses.HuberizedHinge(): (FLAGS, RAW, 2 * special.huber(2, np.maximum(1 - SIGNS * RAW, 0)), False),
    losses.Focal(2): (FLAGS, RAW, -(special.expit(-SIGNS * RAW) ** 2) * special.log_expit(SIGNS * RAW), False),
    losses.Normal(): (REALS, PAIRS, -stats.norm.logpdf(REALS, PAIRS[:, 0], np.exp(PAIRS[:, 1])), False),
    losses.NegativeBinomial(): (
        COUNTS,
        PAIRS,
        -stats.nbinom.logpmf(COUNTS, SHAPE, SHAPE / (SHAPE + np.exp(PAIRS[:, 0]))),
        False,
    ),
    **{AFT(name, 1.7): (BOUNDS, RAW, interval_loss(z), True) for name, z in TAILS.items()},
}
every_loss = pytest.mark.parametrize("loss", CASES, ids=repr)


def test_every_public_loss_is_tested():
    elsewhere = {"SquaredError", "LogLoss", "MultinomialLogLoss", "MultiOutput", "Loss", "check_derivatives"}
    assert {type(loss).__name__ for loss in [*CASES, *METRICS, Cox()]} == set(losses.__all__) - elsewhere


@every_loss
def test_values_and_derivatives(loss):
    y, raw, values, has_true_curvature = CASES[loss]
    assert_allclose(loss.value(y, raw), values, rtol=1e-8, atol=1e-9)
    check_derivatives(loss, y, raw, curvature=has_true_curvature)
    far = loss.terms(y, 40 * raw)
    assert all(np.isfinite(each).all() for each in far)
    assert far[2].min() >= 0


@every_loss
def test_no_constant_beats_the_best(loss):
    y = CASES[loss][0]
    best = np.array(loss.best_constant(y, WEIGHTS))
    for step in 1e-3 * np.vstack([np.eye(best.size), -np.eye(best.size)]):
        assert WEIGHTS @ loss.value(y, best) <= WEIGHTS @ loss.value(y, best + step)


@pytest.mark.parametrize("loss", [losses.Exponential(), losses.HuberizedHinge(), losses.Focal(2)], ids=repr)
@pytest.mark.parametrize("chance", [0.02, 0.3, 0.9])
def test_the_link_gives_the_probability_for_which_a_score_is_best(loss, chance):
    best = optimize.minimize_scalar(lambda score: loss.value([0, 1], score) @ [1 - chance, chance])
    assert loss.link.inverse(np.array([best.x]))[0] == pytest.approx(chance, rel=1e-4)


@pytest.mark.parametrize(
    ("kind", "setting"),
    [(losses.Quantile, each) for each in (0, [], [0.9, 0.1], "half")]
    + [(losses.Tweedie, 2.5), (losses.Huber, 0), (losses.Focal, -1), (NDCG, 0), (Cox, "exact"), (AFT, "cauchy")],
)
def test_a_bad_setting_is_refused(kind, setting):
    with pytest.raises(ValueError, match=kind.__name__):
        kind(setting)


def ranked(y, scores):
    return y[np.argsort(-scores)]


def in_order(y, scores):
    return np.mean([scores[i] > scores[j] for i, j in itertools.permutations(range(len(y)), 2) if y[i] > y[j]])


METRICS = {
    NDCG(None): lambda y, scores: metrics.ndcg_score([2**y - 1], [scores]),
    MAP(): lambda y, scores: metrics.average_precision_score(y > 0, scores),
    MRR(): lambda y, scores: 1 / (1 + np.argmax(ranked(y, scores) > 0)),
    Pairwise(): in_order,
}


@pytest.mark.parametrize("loss", METRICS, ids=repr)
def test_each_pair_pulls_by_what_its_swap_would_change(loss):
    y, scores = np.array([0, 0, 2, 0, 1, 0, 3, 0, 0, 1, 0.0]), np.linspace(2, -1, 11) ** 3
    metric, expected, total = METRICS[loss], np.zeros(11), 0.0
    for i, j in itertools.permutations(range(11), 2):
        if y[i] > y[j]:
            swapped = scores.copy()
            swapped[[i, j]] = scores[[j, i]]
            stake = abs(metric(y, swapped) - metric(y, scores)) / (0.01 + abs(scores[i] - scores[j]))
            force = (1 / 11 if loss == Pairwise() else stake) * special.expit(scores[j] - scores[i])
            expected[[i, j]] += -force, force
            total += 2 * force
    order = np.random.default_rng(0).permutation(11)
    values, gradients, _ = loss.terms(np.column_stack([y[order], np.zeros(11)]), scores[order])
    assert 1 - values.mean() == pytest.approx(metric(y, scores))
    assert_allclose(gradients, expected[order] * (1 if loss == Pairwise() else np.log2(1 + total) / total), atol=1e-12)


def test_a_ranker_scores_new_queries_whatever_their_labels_and_order():
    rows = X.assign(query=X["query"].map("query {}".format))
    model = GBMRanker(group_column="query", n_estimators=3, max_depth=2).fit(rows, GRADES)
    scores, queries = model.predict(rows), [X["query"] == each for each in range(30)]
    expected = np.mean([metrics.ndcg_score([2.0 ** GRADES[each] - 1], [scores[each]], k=10) for each in queries])
    assert model.score(rows.assign(query="new " + rows["query"]), GRADES) == pytest.approx(expected)
    order = np.lexsort((-GRADES, X["query"]))
    assert_allclose(model.fit(rows.iloc[order], GRADES[order]).predict(rows), scores, atol=1e-9)


def partial_likelihood(times, events, scores, weights, ties):
    total, risks = 0.0, weights * np.exp(scores)
    for time in np.unique(times[events]):
        tied = events & (times == time)
        gone = np.arange(tied.sum()) / tied.sum() * (ties == "efron") * risks[tied].sum()
        total += weights[tied].mean() * np.log(risks[times >= time].sum() - gone).sum() - weights[tied] @ scores[tied]
    return total


@pytest.mark.parametrize("ties", ["efron", "breslow"])
def test_cox_with_ties_and_weights(ties):
    events = FLAGS > 0
    values, gradients, _ = Cox(ties).on(np.column_stack([COUNTS, np.where(events, COUNTS, np.inf)]), WEIGHTS)(RAW)

    def slow(scores):
        return partial_likelihood(COUNTS, events, scores, WEIGHTS, ties)

    assert WEIGHTS @ values == pytest.approx(slow(RAW))
    assert_allclose(WEIGHTS * gradients, [(slow(RAW + h) - slow(RAW - h)) / 2e-5 for h in 1e-5 * np.eye(N)], atol=1e-7)


def test_survival_curves_come_from_breslows_baseline(tmp_path):
    model = GBMSurvival(loss=Cox("breslow"), n_estimators=5).fit(X, TIMES)
    risks, times = np.exp(model.predict(X)), [0, 2.0, 5.05, 1e9]
    jumps = TIMES.event / np.array([risks[TIMES.time >= each].sum() for each in TIMES.time])
    expected = np.exp(-np.outer(risks, [jumps[TIMES.time <= each].sum() for each in times]))
    model.save(tmp_path / "model.sgw")
    assert_allclose(load(tmp_path / "model.sgw").predict_survival_function(X, times), expected, atol=1e-300)
    assert model.predict_survival_function(X[:2]).shape == (2, len(np.unique(TIMES.time[TIMES.event])))


def test_aft_finds_the_scale_and_the_times_from_intervals_alone():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(3000, 2))
    lower = np.floor(np.exp(2 + (rows[:, 0] > 0) + 0.5 * rng.normal(size=3000)) / 5) * 5
    bounds = np.column_stack([np.minimum(lower, 25), np.where(lower < 25, lower + 5, np.inf)])
    model = GBMSurvival(loss="aft", n_estimators=50, max_depth=1).fit(rows, bounds)
    assert model.params_["loss"].scale == pytest.approx(0.5, rel=0.15)
    assert_allclose(model.predict([[-1, 0], [1, 0]]), np.exp([2, 3]), rtol=0.08)
    truth = stats.lognorm(0.5, scale=np.exp(3)).sf([0, 10, 20, 30])
    assert_allclose(model.predict_survival_function([[1, 0]], [0, 10, 20, 30])[0], truth, atol=0.05)


def test_the_score_is_harrells_concordance():
    model = JOBS["cox"].fit(n_estimators=2)
    risks, time, event = model.predict(X), TIMES.time, TIMES.event
    is_first = event[:, None] & ((time[:, None] < time) | ((time[:, None] == time) & ~event))
    assert model.score(X, TIMES) == pytest.approx((0.5 + 0.5 * np.sign(risks[:, None] - risks))[is_first].mean())


def test_a_flag_that_means_something_else_is_refused():
    import pandas as pd

    job = JOBS["aft"]
    with pytest.raises(ValueError, match="'is_censored' says the opposite"):
        job._replace(y=pd.DataFrame({"days": TIMES.time, "is_censored": ~TIMES.event})).fit()
    with pytest.raises(ValueError, match="flags other than 0 and 1"):
        job._replace(y=pd.DataFrame({"dead": TIMES.event + 1, "days": TIMES.time + 2})).fit()
    named = job._replace(y=pd.DataFrame({"days": TIMES.time, "uncensored": TIMES.event}))
    assert_array_equal(named.fit().predict(X), job.fit().predict(X))


def test_every_form_of_survival_target_gives_the_same_model():
    import pandas as pd

    job, upper = JOBS["cox"], np.where(TIMES.event, TIMES.time, np.inf)
    for y in (
        np.column_stack([TIMES.time, TIMES.event]),
        np.column_stack([TIMES.time, upper]),
        pd.DataFrame({"days": TIMES.time, "died": TIMES.event}),
        pd.DataFrame({"upper": upper, "lower": TIMES.time}),
        TIMES.tolist(),
    ):
        assert_array_equal(job._replace(y=y).fit().predict(X), job.fit().predict(X))
    with pytest.raises(ValueError, match=r'loss="aft" takes intervals.*in row 0'):
        job._replace(y=np.column_stack([TIMES.time, TIMES.time + 1])).fit()
