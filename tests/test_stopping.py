"""Validation rows, scorers, early stopping and callbacks."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics, model_selection
from support import CONTAINERS, assert_same_fit, classes_of, fingerprint, mixed_table, numeric_table, random_weights

from stagewise import GBMClassifier, GBMRegressor
from stagewise.boosting.folds import shuffled_splits

X, y = numeric_table(400)
X_val, y_val = numeric_table(300, seed=1)
STOPS = {"n_estimators": 500, "early_stopping": True}
VALIDATION = {"X_val": X_val, "y_val": y_val}


def test_an_integer_trains_that_many_rounds_on_all_rows():
    model = GBMRegressor(n_estimators=70, learning_rate=1).fit(X, y)
    assert model.n_iter_ == 70
    assert {tree.leaf_rows.sum() for tree in model._model.trees} == {len(X)}
    assert list(model.history_) == ["training_loss"]
    assert model.validation_score_ is None


def test_validation_rows_are_scored_and_never_learned_from():
    weights = random_weights(len(y_val))
    model = GBMRegressor(n_estimators=40, learning_rate=1).fit(X, y, **VALIDATION, sample_weight_val=weights)
    assert fingerprint(model._model) == fingerprint(GBMRegressor(n_estimators=40, learning_rate=1).fit(X, y)._model)
    expected = [np.average((y_val - stage) ** 2, weights=weights) for stage in model.staged_predict(X_val)]
    assert_allclose(model.history_["validation_loss"], expected, rtol=1e-12)
    assert model.validation_score_ == pytest.approx(expected[-1])


@pytest.mark.parametrize("n_classes", [2, 4])
def test_history_is_the_log_loss_of_every_stage(n_classes):
    frame, target = mixed_table(1500, n_shops=300)
    labels = classes_of(target, n_classes)
    model = GBMClassifier(n_estimators=5, subsample=0.7, min_samples_leaf=1)
    model.fit(frame[:1000], labels[:1000], X_val=frame[1000:], y_val=labels[1000:])
    for name, rows in {"training_loss": slice(1000), "validation_loss": slice(1000, None)}.items():
        expected = [metrics.log_loss(labels[rows], stage) for stage in model.staged_predict_proba(frame[rows])]
        assert_allclose(model.history_[name], expected, rtol=1e-12)


@pytest.mark.parametrize("patience", [1, 7])
def test_early_stopping_keeps_the_best_round(patience):
    model = GBMRegressor(**STOPS, n_iter_no_change=patience, learning_rate=0.4).fit(X, y, **VALIDATION)
    curve = model.history_["validation_loss"]
    assert model.n_iter_ == curve.argmin() + 1 == len(curve) - patience == len(list(model.staged_predict(X)))
    assert model.validation_score_ == curve.min() == pytest.approx(np.mean((model.predict(X_val) - y_val) ** 2))


def test_the_best_round_is_kept_when_the_rounds_run_out():
    model = GBMRegressor(n_estimators=30, early_stopping=True, n_iter_no_change=99, learning_rate=1)
    curve = model.fit(X, y, **VALIDATION).history_["validation_loss"]
    assert model.n_iter_ == curve.argmin() + 1 < len(curve) == 30


def test_defaults_stop_early_unless_told_not_to():
    model = GBMRegressor().fit(X, np.random.default_rng(0).normal(size=len(X)))
    assert len(model.history_["validation_loss"]) == model.n_iter_ < 200
    assert GBMRegressor(early_stopping=False).fit(X, y).n_iter_ == 100


@pytest.mark.parametrize(
    "cv",
    [
        model_selection.KFold(4),
        model_selection.TimeSeriesSplit(3, test_size=100),
        model_selection.PredefinedSplit(np.repeat([-1, 0], [300, 100])),
        [(np.arange(10), np.arange(10, 20)), (np.arange(300), np.arange(300, 400))],
        [(np.arange(400) < 300, np.arange(400) >= 300)],
    ],
)
def test_the_last_split_of_cv_validates(cv):
    model, weights = GBMRegressor(**STOPS, cv=cv).fit(X, y, random_weights(400)), random_weights(400)
    losses = (model.predict(X) - y) ** 2
    assert model.validation_score_ == pytest.approx(np.average(losses[300:], weights=weights[300:]))
    assert model.history_["training_loss"][model.n_iter_ - 1] == pytest.approx(
        np.average(losses[:300], weights=weights[:300])
    )


def test_ready_made_splits_number_the_rows_as_given():
    weights = np.arange(400) % 3 > 0
    model = GBMRegressor(**STOPS, cv=[(np.arange(300), np.arange(300, 400))]).fit(X, y, weights)
    assert model.validation_score_ == pytest.approx(
        np.average((model.predict(X) - y)[300:] ** 2, weights=weights[300:])
    )


def test_a_count_of_folds_is_shuffled_stratified_and_seeded():
    classes = np.repeat([0, 1, 2], [400, 40, 3])
    held_out = next(shuffled_splits(len(classes), 4, 0, classes)).held_out
    assert np.bincount(classes[held_out], minlength=3).tolist() == [100, 10, 0]
    assert 30 < np.count_nonzero(held_out < 200) < 70
    assert (held_out != next(shuffled_splits(len(classes), 4, 1, classes)).held_out).any()
    assert GBMRegressor(**STOPS, cv=4).fit(X, y)._model.trees[0].leaf_rows.sum() == 300


@pytest.mark.parametrize(
    "scoring", ["accuracy", "roc_auc", "neg_log_loss", metrics.make_scorer(metrics.f1_score, pos_label="down")]
)
def test_a_scorer_picks_the_round(scoring):
    labels, labels_val, weights = np.where(y > 0, "up", "down"), np.where(y_val > 0, "up", "down"), random_weights(300)
    scorer, model = metrics.get_scorer(scoring), GBMClassifier(**STOPS, scoring=scoring, n_iter_no_change=3)
    curve = model.fit(X, labels, X_val=X_val, y_val=labels_val, sample_weight_val=weights).history_["validation_score"]
    assert model.n_iter_ == curve.argmax() + 1 == len(curve) - 3
    assert model.validation_score_ == pytest.approx(scorer(model, X_val, labels_val, sample_weight=weights))


@pytest.mark.parametrize("common", [["a"], ["a", "c"]])
def test_log_loss_scores_a_hold_out_that_lacks_a_rare_class(common):
    labels = np.array(["b"] * 3 + common * 400)[:400]
    model = GBMClassifier(n_estimators=4, early_stopping=True, scoring="neg_log_loss").fit(X, labels)
    assert_allclose(model.history_["validation_score"], -model.history_["validation_loss"])


@pytest.mark.parametrize("scoring", ["roc_auc_ovr", "roc_auc_ovr_weighted", "roc_auc_ovo", "top_k_accuracy"])
def test_scorers_of_many_classes_take_a_hold_out_that_lacks_one(scoring):
    labels, labels_val = (np.array(list("abcd"))[np.digitize(each, [-1, 0, 1])] for each in (y, y_val))
    model = GBMClassifier(n_estimators=3, scoring=scoring).fit(X, labels, X_val=X_val, y_val=labels_val)
    assert model.validation_score_ == pytest.approx(metrics.get_scorer(scoring)(model, X_val, labels_val))

    X_few, few = X_val[labels_val != "b"], labels_val[labels_val != "b"]
    chances = model.fit(X, labels, X_val=X_few, y_val=few).predict_proba(X_few)
    areas = [metrics.roc_auc_score(few == label, chances[:, "abcd".index(label)]) for label in "acd"]
    expected = {
        "roc_auc_ovr": np.mean(areas),
        "roc_auc_ovr_weighted": np.average(areas, weights=np.unique(few, return_counts=True)[1]),
        "roc_auc_ovo": metrics.roc_auc_score(few, chances, multi_class="ovo", labels=list("abcd")),
        "top_k_accuracy": metrics.top_k_accuracy_score(few, chances, labels=list("abcd")),
    }
    assert model.validation_score_ == pytest.approx(expected[scoring])


def test_a_split_that_holds_out_a_whole_class_warns():
    with pytest.warns(UserWarning, match=r"every row of a class \(100 in all\)") as caught:
        GBMClassifier(**STOPS, cv=model_selection.KFold(4)).fit(X, np.arange(400) // 100)
    assert caught[0].filename == __file__


@pytest.mark.parametrize("container", CONTAINERS)
def test_a_scorer_gets_the_held_out_rows_in_the_users_container(container):
    frame, target = mixed_table(200)
    table = CONTAINERS[container](frame)

    def scorer(model, rows, targets):
        assert type(rows) is type(table)
        assert_array_equal(model.predict(rows), list(model.staged_predict(rows))[-1])
        return -np.mean((model.predict(rows) - targets) ** 2)

    model = GBMRegressor(n_estimators=3, early_stopping=True, scoring=scorer).fit(table, target, np.arange(200) % 9 > 0)
    assert_allclose(model.history_["validation_score"], -model.history_["validation_loss"])


def test_rounds_without_a_score_are_never_the_best():
    scores = iter([np.nan, 1.0, np.nan, 2.0, np.nan, 0.0])
    assert GBMRegressor(**STOPS, scoring=lambda *_: next(scores), n_iter_no_change=2).fit(X, y).n_iter_ == 4
    with pytest.raises(ValueError, match=r"scoring.*NaN"):
        GBMRegressor(scoring=lambda *_: np.nan).fit(X, y)


@pytest.mark.parametrize(
    ("parameters", "arguments", "message"),
    [
        ({"cv": 3}, VALIDATION, "cv would be ignored"),
        ({"n_estimators": 5, "cv": 3}, {}, "cv would be ignored"),
        ({"n_estimators": 5, "n_iter_no_change": 3}, VALIDATION, "n_iter_no_change would be ignored"),
        ({"early_stopping": False, "scoring": "r2"}, {}, "scoring would be ignored"),
        ({"early_stopping": True, "n_iter_no_change": None}, {}, "n_iter_no_change"),
        ({"scoring": "no such score"}, {}, "scoring"),
        ({"scoring": lambda y, predictions: 0}, {}, r"calls scoring\(model, X, y\)"),
        ({"scoring": lambda model, X, y: 0}, {"sample_weight": y**2}, r"calls scoring\(model, X, y, sample_weight"),
        ({"cv": 401}, {}, "more folds than there are rows"),
        ({"cv": model_selection.LeaveOneOut()}, {}, "over 50 splits"),
        (STOPS | {"cv": 401}, {}, "cv leaves 400 rows to train on and 0"),
        (STOPS | {"cv": 10**30}, {}, "cv leaves 400 rows to train on and 0"),
        ({"cv": [(np.arange(310), np.arange(300, 400))]}, {}, "cv validates on 10 rows that it also trains on"),
        ({"cv": model_selection.GroupKFold()}, {}, "group_column"),
        ({"cv": []}, {}, "cv"),
        ({"cv": [1, 2, 3]}, {}, "cv"),
        ({"cv": [([0, 1], [400])]}, {}, "cv does not pick rows"),
        ({}, {"X_val": X_val}, "X_val and y_val must be given together"),
        ({}, {"sample_weight_val": y_val}, "sample_weight_val only with them"),
        ({}, {"X_val": X_val[:, :3], "y_val": y_val}, "X_val does not match X"),
        ({}, {"X_val": X_val, "y_val": y_val[1:]}, "X_val and y_val have different lengths"),
        ({}, {"X_val": X_val[:0], "y_val": y_val[:0]}, "X_val is empty"),
        ({}, {"X_val": X_val, "y_val": y_val * np.nan}, "y_val contains NaN"),
        ({}, VALIDATION | {"sample_weight_val": 0 * y_val}, "sample_weight_val leaves no rows"),
    ],
)
def test_validation_that_cannot_be_honoured_is_refused(parameters, arguments, message):
    with pytest.raises(ValueError, match=message):
        GBMRegressor(**parameters).fit(X, y, **arguments)


def test_a_callback_gets_the_round_the_history_and_the_model_so_far():
    calls = []
    model = GBMClassifier(n_estimators=4, callbacks=[lambda *arguments: calls.append(arguments)]).fit(X, y > 0)
    assert [call[0] for call in calls] == [1, 2, 3, 4]
    for (n_rounds, history, so_far), stage in zip(calls, model.staged_predict_proba(X), strict=True):
        assert_array_equal(history["training_loss"], model.history_["training_loss"][:n_rounds])
        assert_array_equal(so_far.predict_proba(X), stage)


def test_a_callback_stops_the_fit_by_returning_true_and_the_others_still_run():
    rounds = []
    callbacks = [lambda n_rounds, *_: np.int64(n_rounds) == 3, lambda n_rounds, *_: rounds.append(n_rounds) or "done"]
    assert_same_fit(GBMRegressor(n_estimators=9, callbacks=callbacks).fit(X, y), GBMRegressor(n_estimators=3).fit(X, y))
    assert rounds == [1, 2, 3]


def test_a_callbacks_exception_passes_through():
    with pytest.raises(ZeroDivisionError):
        GBMRegressor(callbacks=[lambda *_: 1 / 0]).fit(X, y)
