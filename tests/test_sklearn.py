"""The estimators keep scikit-learn's contract."""

import pytest
from sklearn.datasets import load_breast_cancer, load_diabetes, load_wine
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import estimator_checks_generator
from support import mixed_table

from stagewise import (
    AdaBoostClassifier,
    AdaBoostRegressor,
    DeepBoostClassifier,
    ForestClassifier,
    ForestRegressor,
    GBMClassifier,
    GBMRegressor,
)

EXPECTED_FAILURES = {
    f"check_sample_weight_equivalence_on_{kind}_data": pytest.mark.xfail(
        reason="A weight is not a repeated row: min_samples_leaf and the bins count rows.",
        raises=AssertionError,
        strict=False,  # on a tiny table the two fits may still agree
    )
    for kind in ("dense", "sparse")
}
QUICK = {"learning_rate": 0.5, "n_members": 1}  # the automatic fit, with few rounds
FAMILY = [ForestRegressor, ForestClassifier, AdaBoostRegressor, AdaBoostClassifier, DeepBoostClassifier]
CHECKS = [
    pytest.param(
        estimator, check, id=f"{estimator}-{check.func.__name__}", marks=EXPECTED_FAILURES.get(check.func.__name__, ())
    )
    for each in (GBMRegressor(**QUICK), GBMClassifier(**QUICK), *(kind(n_estimators=10) for kind in FAMILY))
    for estimator, check in estimator_checks_generator(each)
]


@pytest.mark.parametrize(("estimator", "check"), CHECKS)
def test_check_estimator(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("estimator", "load", "least"),
    [
        (GBMClassifier(), load_breast_cancer, 0.94),
        (GBMClassifier(), load_wine, 0.9),
        (GBMRegressor(), load_diabetes, 0.38),
    ],
)
def test_defaults_score_well_on_real_tables(estimator, load, least):
    assert cross_val_score(estimator, *load(return_X_y=True), error_score="raise").mean() > least


def test_a_search_over_a_pipeline():
    pipeline = make_pipeline(FunctionTransformer(), GBMRegressor())
    search = GridSearchCV(pipeline, {"gbmregressor__n_estimators": [1, 40]}, cv=2, error_score="raise")
    assert search.fit(*mixed_table()).best_estimator_[-1].n_iter_ == 40
