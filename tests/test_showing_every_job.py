"""Reports and pictures of rankers, survival models, distributions, quantiles and several targets."""

from functools import cache

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from jobs import GRADES, JOBS, SEVERAL, SIGNAL, TIMES, X
from matplotlib.figure import Figure
from scipy import stats
from sklearn import metrics

from stagewise import GBMRanker, GBMRegressor, GBMSurvival, plot
from stagewise.report import figures


@cache
def fitted(name):
    return JOBS[name].fit(learning_rate=0.3)


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


@pytest.fixture
def drawings(monkeypatch):
    """By title, the functions that would have drawn a report's pictures."""
    found = {}

    def picture(title, caption, draw):
        found[title] = draw
        return figures.Picture(title, caption, "data:,")

    monkeypatch.setattr(figures, "picture", picture)
    return found


def drawn(draw):
    draw(ax := Figure().add_subplot())
    return ax


def scores_of(report):
    return {score.name: score for score in report.scores}


@pytest.mark.parametrize(
    "name", ["normal", "negative_binomial", "quantiles", "targets", "counts", "labels", "map", "pairwise", "cox", "aft"]
)
def test_every_job_has_a_report(name, drawings):
    weights = np.arange(len(X)) % 3
    report = fitted(name).report(X, JOBS[name].y, sample_weight=weights)
    first = report.scores[0]
    assert report.rows == "training"
    assert (first.value > first.baseline) == first.is_merit
    assert not any("no better" in each for each in report.warnings)
    assert all(drawn(draw).has_data() for draw in drawings.values())


def test_a_ranker_is_set_beside_a_random_order(drawings):
    [score] = fitted("ndcg").report(X, GRADES).scores
    queries = [(2.0 ** GRADES[X["query"] == each] - 1, X["query"] == each) for each in range(30)]
    for found, said in ((score.value, fitted("ndcg").predict(X)), (score.baseline, np.zeros(len(X)))):
        expected = np.mean([metrics.ndcg_score([gains], [said[rows]], k=10) for gains, rows in queries])
        assert found == pytest.approx(expected, abs=0.03)
    assert score.name == "NDCG at 10"
    firsts = pd.Series(fitted("ndcg").predict(X)).groupby(X["query"].to_numpy()).idxmax()
    assert drawn(drawings["What comes first?"]).lines[0].get_ydata()[0] == pytest.approx(GRADES[firsts].mean(), abs=0.1)
    assert "no better than a constant" in " ".join(fitted("ndcg").report(X, 3 - GRADES).warnings)


def test_a_rankers_own_estimate_is_its_metric():
    is_new = (X["query"] < 10).to_numpy()
    model = GBMRanker(n_estimators=3, group_column="query")
    model.fit(X[~is_new], GRADES[~is_new], X_val=X[is_new], y_val=GRADES[is_new])
    assert f"NDCG at 10 {model.score(X[is_new], GRADES[is_new]):.3f}" in model._repr_html_()


@pytest.mark.parametrize("name", ["cox", "aft"])
def test_survival_has_its_concordance_and_kaplan_meier_curves(name, drawings):
    model = fitted(name)
    assert scores_of(model.report(X, TIMES))["Concordance"].value == model.score(X, TIMES)
    risks = model.predict(X) if name == "cox" else -np.log(model.predict(X))
    own = TIMES[risks > np.quantile(risks, 2 / 3)]
    expected = stats.ecdf(stats.CensoredData.right_censored(own.time, ~own.event)).sf
    times, shares = drawn(drawings["Who lasts longer?"]).lines[-1].get_data()
    np.testing.assert_allclose(shares, expected.evaluate(times), atol=1e-12)


def test_a_column_that_gives_away_a_time_or_one_of_several_targets_is_named(drawings):
    leaky = X.assign(stay=TIMES.time)
    warnings = GBMSurvival(n_estimators=2).fit(leaky, TIMES).report(leaky, TIMES).warnings
    assert any("“stay” may give" in each and "“time”" in each for each in warnings)
    y = pd.DataFrame({"gain": SIGNAL, "copy": X["smooth"]})
    report = GBMRegressor(n_estimators=2).fit(X, y).report(X, y)
    assert any("“smooth” may give" in each and "“copy”" in each for each in report.warnings)


def test_several_outputs_are_scored_one_by_one(drawings):
    found = scores_of(fitted("targets").report(X, SEVERAL))["Root mean squared error of “target 2”"]
    assert found.value == pytest.approx(
        metrics.root_mean_squared_error(SEVERAL[:, 2], fitted("targets").predict(X)[:, 2])
    )
    labels = JOBS["labels"].y
    found = scores_of(fitted("labels").report(X, labels))["Log loss of “target 1”"]
    assert found.value == pytest.approx(metrics.log_loss(labels[:, 1], fitted("labels").predict_proba(X)[:, 1]))
    found = scores_of(fitted("quantiles").report(X, SIGNAL))["Targets at or under quantile 0.6"]
    assert found.value == np.mean(fitted("quantiles").predict(X)[:, 2] >= SIGNAL)
    found = scores_of(fitted("normal").report(X, SIGNAL))["Standardised negative log-likelihood"]
    gained = fitted("normal").predict_distribution(X).logpdf(SIGNAL) - stats.norm(*stats.norm.fit(SIGNAL)).logpdf(
        SIGNAL
    )
    assert found.baseline - found.value == pytest.approx(gained.mean())


@pytest.mark.parametrize(("name", "label"), [("targets", 2), ("quantiles", "quantile 0.6"), ("normal", "log scale")])
def test_label_picks_one_of_a_regressors_outputs(name, label):
    model = fitted(name)
    explained = model.explain(X[:1])[0][:, label]
    ends = plot.waterfall(model, X, 0, label=label).lines[-1].get_xdata()
    assert ends[-1] == pytest.approx(explained.base_values + explained.values.sum())
    words = explained.output_names[0]
    assert words in plot.beeswarm(model, X, label=label).get_xlabel()
    assert words in plot.tree(model, label=label).get_xlabel()
    ax = plot.dependence(model, X, "smooth", label=label, individual=True, raw=True, grid=[0.0, 1.0])
    expected = model.partial_dependence(X, "smooth", raw=True, grid=[0.0, 1.0])
    np.testing.assert_allclose(ax.lines[-1].get_ydata(), expected.average[:, expected.output_names.index(words)])


@pytest.mark.parametrize("name", ["targets", "quantiles"])
def test_a_picture_with_room_for_one_output_says_so(name):
    model = fitted(name)
    for draw in (
        lambda: plot.tree(model),
        lambda: plot.beeswarm(model, X),
        lambda: plot.beeswarm(model.explain(X[:5])),
        lambda: plot.dependence(model, X, "smooth", individual=True),
    ):
        with pytest.raises(ValueError, match="label="):
            draw()
    for draw in (lambda: plot.surface(model, X), lambda: plot.one_round(model, X, JOBS[name].y)):
        with pytest.raises(ValueError, match="gives several"):
            draw()


def test_a_distribution_is_drawn_by_its_mean_and_quantiles_as_intervals():
    assert "mean" in plot.one_round(fitted("normal"), X, SIGNAL)[0].get_xlabel()
    bounds = fitted("quantiles").predict(X)[:, [0, 2]]
    share = np.mean((bounds[:, 0] <= SIGNAL) & (bounds[:, 1] >= SIGNAL))
    assert f"{share:.1%}" in plot.intervals(fitted("quantiles"), X, SIGNAL, bounds=bounds).get_title()
    with pytest.raises(ValueError, match="one number as a target"):
        plot.loss(fitted("cox"))
