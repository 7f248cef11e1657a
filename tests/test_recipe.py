"""The automatic fit, as a user sees it."""

import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import metrics
from sklearn.linear_model import Ridge
from support import assert_same_fit, classes_of, mixed_table, numeric_table, raw_scores, targets_for

from stagewise import GBMClassifier, GBMRegressor, StopAtTarget, load
from stagewise.boosting import clock

QUICK = {"learning_rate": 0.4, "n_iter_no_change": 5}


def error(model, X, y):
    if isinstance(model, GBMRegressor):
        return np.mean((model.predict(X) - y) ** 2)
    return metrics.log_loss(y, model.predict_proba(X), labels=model.classes_)


def names_of(model):
    return [feature.describe(model.schema_) for feature in model._model.derived]


@pytest.fixture(scope="module", params=["regression", "binary", "multiclass"])
def fitted(request):
    X, y = mixed_table(7000, n_shops=80)
    y, kind = targets_for(request.param, y), GBMRegressor if request.param == "regression" else GBMClassifier
    return kind().fit(X[:2000], y[:2000]), X, y


def test_it_beats_one_early_stopped_model(fitted):
    model, X, y = fitted
    plain = type(model)(n_estimators=1000, early_stopping=True).fit(X[:2000], y[:2000])
    assert error(model, X[2000:], y[2000:]) < 0.93 * error(plain, X[2000:], y[2000:])


def test_the_validation_score_is_near_the_test_error_and_not_the_training_error(fitted):
    model, X, y = fitted
    assert 0.93 < model.validation_score_ / error(model, X[2000:], y[2000:]) < 1.25
    assert model.validation_score_ > 1.2 * error(model, X[:2000], y[:2000])


def test_params_and_members_show_what_was_chosen(fitted):
    model, *_ = fitted
    assert not [name for name, value in model.params_.items() if isinstance(value, str) and value == "auto"]
    assert model.params_["n_members"] == len(model.members_) > 1
    assert model.params_["n_estimators"] == model.n_iter_ == max(member.n_rounds for member in model.members_)
    assert {len(curve) for curve in model.history_.values()} == {model.n_iter_}


def test_stages_end_at_the_prediction_and_leaves_have_a_column_a_tree(fitted):
    model, X, _ = fitted
    stages = list(getattr(model, "staged_decision_function", model.staged_predict)(X[:20]))
    assert len(stages) == model.n_iter_
    assert_array_equal(stages[-1], raw_scores(model, X[:20]))
    assert model.apply(X[:20]).shape[:2] == (20, sum(member.n_rounds for member in model.members_))


def test_it_comes_back_whole(fitted, tmp_path):
    model, X, _ = fitted
    model.save(tmp_path / "model.sgw")
    for other in load(tmp_path / "model.sgw"), pickle.loads(pickle.dumps(model)):
        assert_same_fit(other, model)
        assert_array_equal(raw_scores(other, X), raw_scores(model, X))
        assert (other.members_, other.validation_score_) == (model.members_, model.validation_score_)


def test_a_row_scores_the_same_alone(fitted):
    model, X, _ = fitted
    alone = [raw_scores(model, [record])[0] for record in X[-30:].to_dict("records")]
    assert_array_equal(alone, raw_scores(model, X)[-30:])


def test_given_values_are_kept_and_every_row_is_learned():
    given = {"learning_rate": 0.3, "max_leaf_nodes": 5, "min_samples_leaf": 9, "subsample": 1.0, "n_members": 4}
    model = GBMRegressor(**given).fit(*numeric_table())
    assert given.items() <= model.params_.items()
    assert len(model.members_) == 4
    assert {member.settings["learning_rate"] for member in model.members_} == {0.3}
    assert all(len(each) <= 5 and each.min() >= 9 and each.sum() == 500 for each in _leaf_rows(model))


def _leaf_rows(model):
    return [tree.leaf_rows for tree in model._model.trees]


@pytest.mark.parametrize("options", [{"n_estimators": 5}, {"early_stopping": False}, {"base_learner": Ridge()}])
def test_members_are_refused_where_one_model_is_trained(options):
    with pytest.raises(ValueError, match="n_members=3 would be ignored"):
        GBMRegressor(n_members=3, **options).fit(*numeric_table())


def test_a_fit_outside_the_recipe_learns_its_held_out_rows_too():
    model = GBMRegressor(dropout=0.05, **QUICK).fit(*numeric_table())
    assert {each.sum() for each in _leaf_rows(model)} == {500}
    assert model.validation_score_ > model.history_["training_loss"][model.n_iter_ - 1]


def test_threads_and_sparseness_make_no_difference(team_sizes):
    X, y = numeric_table(900)
    X = np.column_stack([X * (X > -0.5), np.arange(900) % 40, np.arange(900) % 50 == 0, np.zeros(900)])
    options = QUICK | {"categorical_features": [4]}
    expected = GBMRegressor(n_jobs=1, **options).fit(X, y + np.sin(X[:, 4]))
    assert len({type(feature) for feature in expected._model.derived}) == 2
    for table, n_jobs in (X, 3), (sparse.csr_array(X), 2):
        assert_same_fit(GBMRegressor(n_jobs=n_jobs, **options).fit(table, y + np.sin(X[:, 4])), expected)


def test_a_difference_of_columns_is_found():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(3000, 5)), columns=list("abcde"))
    y = X["a"] - X["b"] > 0.2
    model = GBMClassifier(n_members=1).fit(X[:1000], y[:1000])
    assert "a - b" in names_of(model)
    plain = GBMClassifier(n_estimators=300).fit(X[:1000], y[:1000])
    assert error(model, X[1000:], y[1000:]) < 0.7 * error(plain, X[1000:], y[1000:])


def test_a_pair_of_categories_is_found():
    rng = np.random.default_rng(0)
    first, second = rng.integers(12, size=(2, 5000))
    X = pd.DataFrame({"first": first, "second": second}).astype(str).assign(noise=rng.normal(size=5000))
    y = rng.normal(size=(12, 12))[first, second] + 0.3 * rng.normal(size=5000)
    model = GBMRegressor(**QUICK).fit(X[:3000], y[:3000])
    assert "effect by first & second" in names_of(model)
    assert error(model, X[3000:], y[3000:]) < 0.11


@pytest.mark.parametrize("n_levels", [10, 60, 600])
def test_a_column_of_random_labels_is_left_out(n_levels):
    X, y = mixed_table(1200)
    with_junk = X.assign(junk=np.random.default_rng(1).integers(n_levels, size=1200).astype(str))
    assert GBMRegressor(**QUICK).fit(with_junk, y).feature_importances_[-1] == 0


@pytest.mark.parametrize("partner", ["slope", "label"])
def test_a_category_that_only_interacts_is_kept(partner):
    rng = np.random.default_rng(0)
    (first, second), x = rng.integers(10, size=(2, 4000)), rng.normal(size=4000)
    X = pd.DataFrame({"first": first, "second": second}).astype(str).assign(x=x)
    y = (-1.0) ** first * (x if partner == "slope" else (-1.0) ** second) + 0.1 * rng.normal(size=4000)
    assert GBMRegressor(**QUICK).fit(X[:2000], y[:2000]).score(X[2000:], y[2000:]) > 0.9


def test_calendar_parts_carry_over_to_later_dates():
    when = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(2000) * 5, "h")
    X, y = pd.DataFrame({"when": when}), 3.0 * (when.day_of_week >= 5) + (when.hour >= 12)
    model = GBMRegressor(time_column="when").fit(X[:1500], y[:1500])
    assert {"weekday of when", "hour of when"} <= set(names_of(model))
    assert_allclose(model.predict(X[1500:]), y[1500:], atol=0.15)


def test_constraints_hold_through_derived_features():
    X, y = mixed_table(800, n_shops=30)
    groups = [["smooth", "town"], ["gappy", "skewed", "count", "flag"], ["colour", "shop"]]
    model = GBMRegressor(monotonic_cst={"gappy": 1}, interaction_cst=groups, **QUICK).fit(X, y)
    assert model._model.derived
    swept = np.array([model.predict(X[:40].assign(gappy=value)) for value in np.linspace(-3, 3, 40)])
    assert (np.diff(swept, axis=0) >= 0).all()
    for group in groups:  # a change within one group moves every row alike, whatever it has in the others
        one, other = (X[:40].assign(**X[group].iloc[row].to_dict()) for row in (50, 51))
        assert np.ptp(model.predict(one) - model.predict(other)) < 1e-9


@pytest.mark.parametrize("n_rows", [20, 200, 2000])
@pytest.mark.parametrize("task", ["regression", "binary"])
def test_on_noise_it_is_no_worse_than_the_constant(n_rows, task):
    X, _ = mixed_table(n_rows + 5000)
    y = targets_for(task, np.random.default_rng(n_rows).normal(size=len(X)))
    model = (GBMRegressor if task == "regression" else GBMClassifier)().fit(X[:n_rows], y[:n_rows])
    mean, rest = y[:n_rows].mean(), y[n_rows:]
    constant = np.mean((rest - mean) ** 2) if task == "regression" else metrics.log_loss(rest, np.full(5000, mean))
    assert error(model, X[n_rows:], rest) < 1.01 * constant


def test_twenty_rows_are_enough_for_a_clear_signal():
    x = np.linspace(0, 1, 20)[:, None]
    assert GBMRegressor().fit(x, 3 * x[:, 0]).score(x + 0.01, 3 * x[:, 0] + 0.03) > 0.95
    assert_array_equal(GBMClassifier().fit(x, x[:, 0] > 0.5).predict([[0.2], [0.8]]), [False, True])


def test_a_constant_target_is_predicted():
    X, _ = mixed_table(300)
    assert_array_equal(GBMRegressor().fit(X, np.full(300, 7.5)).predict(X), 7.5)


@pytest.mark.parametrize("n_rare", [1, 2])
def test_a_class_of_very_few_rows_does_not_disturb_the_others(n_rare):
    X, y = numeric_table(1300)
    labels = classes_of(y, 2)
    labels[:n_rare] = 2
    model = GBMClassifier(**QUICK).fit(X[:300], labels[:300])
    assert model.score(X[300:], labels[300:]) > 0.78
    assert 0 < model.predict_proba(X[300:])[:, 2].mean() < 0.02


def test_one_positive_in_a_thousand_is_ranked_and_priced():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60_000, 4))
    y = rng.random(60_000) < 1 / (1 + np.exp(8.8 - 2 * X[:, 0]))
    probabilities = GBMClassifier().fit(X[:20_000], y[:20_000]).predict_proba(X[20_000:])[:, 1]
    assert metrics.roc_auc_score(y[20_000:], probabilities) > 0.9
    assert 0.6 < probabilities.mean() / y.mean() < 1.5


def test_one_wild_target_does_not_spoil_the_other_rows():
    X, y = numeric_table(4000)
    spoilt = np.where(np.arange(1000) == 7, 1e4, y[:1000])
    with pytest.warns(UserWarning, match=r"y holds \[10000.0\]") as caught:
        model = GBMRegressor(**QUICK).fit(X[:1000], spoilt)
    assert caught[0].filename == __file__
    assert error(model, X[1000:], y[1000:]) < 0.3


def test_a_validation_table_is_scored_by_the_final_model_and_never_learned():
    X, y = numeric_table(900)
    model = GBMRegressor(subsample=1.0, **QUICK).fit(X[:500], y[:500], X_val=X[500:], y_val=y[500:])
    assert {each.sum() for each in _leaf_rows(model)} == {500}
    stages = [np.mean((stage - y[500:]) ** 2) for stage in model.staged_predict(X[500:])]
    assert_allclose(model.history_["validation_loss"], stages)
    assert model.validation_score_ == pytest.approx(stages[-1])


def test_a_scorer_gives_the_validation_score():
    X, y = numeric_table(2500)
    model = GBMClassifier(scoring="roc_auc", **QUICK).fit(X[:500], y[:500] > 0)
    assert model.validation_score_ == pytest.approx(
        metrics.get_scorer("roc_auc")(model, X[500:], y[500:] > 0), abs=0.04
    )


def test_callbacks_watch_the_final_model_grow_and_may_stop_it():
    (X, y), seen = numeric_table(), []

    def watch(round, history, model):
        seen.append(model.predict(X[:9]))
        return round == 4

    model = GBMRegressor(callbacks=[watch], **QUICK).fit(X, y)
    assert model.n_iter_ == 4
    assert_allclose(seen, list(model.staged_predict(X[:9])), rtol=1e-12)
    model = GBMRegressor(callbacks=[StopAtTarget("r2", 0.6)], **QUICK).fit(X, y)
    scores = [metrics.r2_score(y, stage) for stage in model.staged_predict(X)]
    assert scores[-2] < 0.6 <= scores[-1]


@pytest.mark.parametrize("rounds", [{}, {"n_estimators": 100_000}])
@pytest.mark.parametrize("limit", [3, 400, 3000])
def test_a_time_limit_ends_the_fit_with_the_best_model_so_far(monkeypatch, rounds, limit):
    class Ticks:  # a second passes whenever the fit looks
        monotonic = staticmethod(itertools.count().__next__)

    monkeypatch.setattr(clock, "time", Ticks)
    X, y = numeric_table(3000)
    model = GBMRegressor(time_limit=limit, n_jobs=1, **rounds).fit(X[:1000], y[:1000])
    assert Ticks.monotonic() < 1.1 * limit + 60
    assert model.score(X[1000:], y[1000:]) > (0.0 if limit == 3 else 0.75)
