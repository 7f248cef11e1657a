"""Adding rounds to a fitted model."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from support import assert_same_fit, classes_of, fingerprint, mixed_table, numeric_table, random_weights, targets_for

from stagewise import GBMClassifier, GBMRegressor, load

pytestmark = pytest.mark.filterwarnings("error")

SAMPLED = {"subsample": 0.7, "subsample_features": 0.8, "max_features": 0.6, "random_state": 3}


def started(X, y, **parameters):
    """Five rounds, ready for five more."""
    return GBMRegressor(n_estimators=5, warm_start=True, **parameters).fit(X, y).set_params(n_estimators=10)


@pytest.mark.parametrize("task", ["regression", "binary", "multiclass"])
@pytest.mark.parametrize("parameters", [{}, SAMPLED], ids=["plain", "sampled"])
@pytest.mark.parametrize("is_saved", [False, True])
def test_fifty_and_fifty_rounds_equal_a_hundred(task, parameters, is_saved, tmp_path):
    (X, y), (X_val, y_val) = mixed_table(n_shops=40), mixed_table(200, seed=1, n_shops=50)
    weights = random_weights(len(y)) * (np.arange(len(y)) % 9 > 0)
    data = {"X": X, "y": targets_for(task, y), "sample_weight": weights}
    data |= {"X_val": X_val, "y_val": targets_for(task, y_val)}
    kind = GBMRegressor if task == "regression" else GBMClassifier
    model = kind(n_estimators=50, **parameters).fit(**data)
    if is_saved:
        model.save(tmp_path / "half.sgw")
        model = load(tmp_path / "half.sgw")
    model.set_params(warm_start=True, n_estimators=100).fit(**data)
    assert_same_fit(model, kind(n_estimators=100, **parameters).fit(**data))


@pytest.mark.parametrize("scoring", ["auto", "r2"])
@pytest.mark.parametrize("n_first", [3, 200])
def test_early_stopping_goes_on_as_if_it_had_not_paused(scoring, n_first):
    X, y = mixed_table()
    parameters = {"early_stopping": True, "n_iter_no_change": 4, "learning_rate": 0.5, "scoring": scoring}
    model = GBMRegressor(n_estimators=n_first, warm_start=True, **parameters).fit(X, y)
    whole = GBMRegressor(n_estimators=300, **parameters).fit(X, y)
    assert 3 < whole.n_iter_ < 190
    assert_same_fit(model.set_params(n_estimators=300).fit(X, y), whole)


def test_new_validation_rows_set_the_score_to_beat():
    X, y = numeric_table()
    model = started(X, y).set_params(early_stopping=True, n_iter_no_change=2)
    before = model.predict(X)
    model.fit(X, -y, X_val=X, y_val=y)
    assert_array_equal(model.predict(X), before)
    assert model.validation_score_ == pytest.approx(np.mean((before - y) ** 2))
    assert np.isnan(model.history_["validation_loss"]).tolist() == [True] * 4 + [False] * 3
    assert model.set_params(early_stopping=False, n_iter_no_change="auto").fit(X, y).validation_score_ is None


def test_new_rows_are_learned_and_old_rounds_stay():
    X, y = mixed_table(4000)
    model, new_X, new_y = started(X[:2000], y[:2000]), X[2000:].iloc[:, ::-1], y[2000:] + 5
    before, schema, old_bits = model.predict(new_X), model.schema_, fingerprint(model._model)
    model.set_params(n_estimators=40, learning_rate=0.3, max_leaf_nodes=4).fit(new_X, new_y)
    assert model.schema_ == schema
    assert old_bits.items() <= fingerprint(model._model).items()
    assert_array_equal(list(model.staged_predict(new_X))[4], before)
    assert model.apply(new_X)[:, 5:].max() == 3
    assert model.score(new_X, new_y) > 0.7
    assert model.history_["training_loss"][-1] == pytest.approx(np.mean((model.predict(new_X) - new_y) ** 2))


def test_gaps_in_a_column_that_had_none_are_learned():
    X, y = numeric_table()
    model, is_gap = started(X, y), np.arange(len(y)) % 5 == 0
    X[is_gap, 3], y = np.nan, y + 10 * is_gap
    assert model.set_params(n_estimators=60).fit(X, y).score(X, y) > 0.98


@pytest.mark.parametrize(
    ("name", "values", "message"),
    [
        ("number", np.arange(300) + 1000, "many different values in one bin"),
        ("constant", np.arange(300) < 12, "many different values in one bin"),
        ("label", ["a", "b", "new"] * 100, "absent or rare"),
        ("label", ["a", "b", "rare"] * 100, "absent or rare"),
        ("label", ["a", "b", None] * 100, "absent or rare"),
        ("empty", ["a", "b"] * 150, "was empty"),
        ("added", 1.0, "new column"),
    ],
)
def test_what_the_kept_bins_cannot_tell_apart_is_named(name, values, message):
    X = pd.DataFrame({"number": np.arange(300), "constant": 0, "label": ["a", "b"] * 149 + ["rare"] * 2, "empty": None})
    model = started(X, X["number"])
    with pytest.warns(UserWarning, match=f"'{name}' .*{message}") as caught:
        model.fit(X.assign(**{name: values}), X["number"])
    assert (model.n_iter_, caught[0].filename) == (10, __file__)


def test_an_unknown_label_can_be_an_error_unless_its_row_has_no_weight():
    X, y = mixed_table()
    model = started(X, y, handle_unknown="error")
    X.loc[0, "colour"] = "new"
    with pytest.raises(ValueError, match=r"'colour'.*'new'"):
        model.fit(X, y)
    assert model.fit(X, y, np.arange(len(y)) > 0).n_iter_ == 10


def test_classes_may_be_absent_but_not_new():
    X, y = numeric_table()
    labels = np.array(["a", "b", "c"])[classes_of(y, 3)]
    model = GBMClassifier(n_estimators=5, warm_start=True, class_weight="balanced").fit(X, labels)
    with pytest.raises(ValueError, match=r"warm_start.*'d'"):
        model.set_params(n_estimators=30).fit(X, np.where(labels == "a", "d", labels))
    model.fit(X[labels != "a"], labels[labels != "a"])
    assert model.classes_.tolist() == ["a", "b", "c"]
    assert model.score(X[labels != "a"], labels[labels != "a"]) > 0.9


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("loss", "log_loss"),
        ("init", 9.0),
        ("max_bins", 16),
        ("categorical_features", [0]),
        ("handle_unknown", "error"),
        ("monotonic_cst", {0: 1}),
        ("interaction_cst", [[0, 1]]),
        ("n_estimators", 4),
        ("n_estimators", "auto"),
    ],
)
def test_a_change_that_the_old_rounds_contradict_is_refused(name, value):
    X, y = numeric_table()
    model = started(X, y > 0)
    with pytest.raises(ValueError, match=f"warm_start.*{name}|{name}.*warm_start"):
        model.set_params(**{name: value}).fit(X, y > 0)
    assert model.n_iter_ == 5


@pytest.mark.parametrize("make_table", [numeric_table, mixed_table])
def test_a_default_fit_is_not_continued(make_table):
    X, y = make_table()
    model = GBMRegressor(n_members=1, learning_rate=0.5).fit(X, y)
    before = model.predict(X)
    with pytest.raises(ValueError, match="cannot add rounds to a default fit"):
        model.set_params(warm_start=True, n_estimators=model.n_iter_ + 5).fit(X, y)
    assert_array_equal(model.predict(X), before)


def test_asking_for_no_more_rounds_warns():
    X, y = numeric_table()
    model = started(X, y).set_params(n_estimators=5)
    with pytest.warns(UserWarning, match="Nothing was learned"):
        model.fit(X, -y)
    assert model.score(X, y) > 0


def test_a_drawn_seed_is_kept():
    X, y = numeric_table()
    model = started(X, y, subsample=0.5, random_state=None)
    whole = GBMRegressor(n_estimators=10, subsample=0.5, random_state=model.params_["random_state"])
    assert_same_fit(model.fit(X, y), whole.fit(X, y))


def test_without_warm_start_a_fit_starts_afresh():
    X, y = numeric_table()
    model = started(X[:, :2], -y).set_params(warm_start=False)
    assert_same_fit(model.fit(X, y), GBMRegressor(n_estimators=10).fit(X, y))
