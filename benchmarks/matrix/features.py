"""Every loss, estimator, sampling mode and constraint. What no peer has is timed beside the nearest that they have."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
from sklearn.ensemble import AdaBoostClassifier
from sklearn.tree import DecisionTreeClassifier

import stagewise
from benchmarks import algorithm, family, losses
from benchmarks.libraries import LIBRARIES, OURS
from benchmarks.matrix.case import BASE_COLUMNS, BASE_ROWS, SEED, Case, Parameters, mixed, only
from benchmarks.matrix.race import Cell, Conditions, Field
from benchmarks.tables import Split, made_up
from stagewise.losses import MRR

EXACT_PEERS = "Features, beside exact trees"  # a group of its own, since its ratios would swamp the others
_EXACT_ROWS = 8000
_RISING, _GROUPS = [1, -1] + [0] * (BASE_COLUMNS - 2), np.arange(BASE_COLUMNS).reshape(3, -1).tolist()
_NEAREST: dict[str, Any] = {"lgb": {}, "xgb": {}, "cat": {}, "sk": {}}

_OPTIONS: dict[str, Parameters] = {
    "uniform sampling": only(
        {"subsample": 0.5},
        lgb={"subsample": 0.5, "subsample_freq": 1},
        xgb={"subsample": 0.5},
        cat={"subsample": 0.5, "bootstrap_type": "Bernoulli"},
    ),
    "GOSS": only(algorithm.PAIRS["GOSS"][0], lgb=algorithm.PAIRS["GOSS"][1]),
    "MVS": only(
        {"sampling": "mvs"},
        xgb={"subsample": 0.5, "sampling_method": "gradient_based"},
        cat={"subsample": 0.5, "bootstrap_type": "MVS"},
    ),
    "half the columns a round": only(
        {"subsample_features": 0.5}, lgb={"colsample_bytree": 0.5}, xgb={"colsample_bytree": 0.5}
    ),
    "half the columns a split": only(
        {"max_features": 0.5},
        lgb={"feature_fraction_bynode": 0.5},
        xgb={"colsample_bynode": 0.5},
        cat={"rsm": 0.5},
        sk={"max_features": 0.5},
    ),
    "DART": only(algorithm.PAIRS["DART, the same weights"][0], lgb=algorithm.PAIRS["DART, the same weights"][1]),
    "monotone": only(
        {"monotonic_cst": _RISING},
        lgb={"monotone_constraints": _RISING},
        xgb={"monotone_constraints": tuple(_RISING)},
        cat={"monotone_constraints": _RISING},
        sk={"monotonic_cst": _RISING},
    ),
    "interaction groups": only(
        {"interaction_cst": _GROUPS},
        lgb={"interaction_constraints": _GROUPS},
        xgb={"interaction_constraints": str(_GROUPS)},
        sk={"interaction_cst": _GROUPS},
    ),
    "L1, L2 and a bounded step": only(
        {"l1_regularization": 1, "l2_regularization": 5, "max_delta_step": 0.7},
        lgb={"reg_alpha": 1, "reg_lambda": 5, "max_delta_step": 0.7},
        xgb={"reg_alpha": 1, "reg_lambda": 5, "max_delta_step": 0.7},
    ),
    "depth-wise growth": only(
        {"growth": "depthwise", "max_depth": 6, "max_leaf_nodes": None},
        lgb={"max_depth": 6, "num_leaves": 64},
        xgb={"grow_policy": "depthwise", "max_depth": 6, "max_leaves": 0},
        cat={"grow_policy": "Depthwise", "depth": 6, "min_data_in_leaf": 20},
        sk={"max_depth": 6, "max_leaf_nodes": None},
    ),
    "symmetric growth": only({"growth": "symmetric", "max_leaf_nodes": 32, "l2_regularization": 3}, cat={}),
    "linear leaves": only({"leaf": "linear"}, lgb={"linear_tree": True}),
    "line search": only({"step": "line_search"}, cat={"leaf_estimation_iterations": 10}),
    "exponential loss (peers: log loss)": only({"loss": "exponential"}, **_NEAREST),
    "huberized hinge (peers: log loss)": only({"loss": "huberized_hinge"}, **_NEAREST),
}
for _name in ("half the columns a round", "linear leaves"):  # it fails on the first, and learns nothing on the second
    del _OPTIONS[_name]["lightgbm-quantized"]
_OWN_PREDICTORS = ("symmetric growth", "linear leaves")


def _counts(n_rows: int) -> Split:
    split, random = mixed(n_rows, n_classes=0), np.random.default_rng(SEED)
    y, y_test = (random.poisson(np.exp(each / 4)) for each in (split.y, split.y_test))
    return replace(split, y=y, y_test=y_test)


def _own_objective(y: np.ndarray, raw: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return raw - y, np.ones(len(y))


def cells(conditions: Conditions) -> Iterator[Cell]:
    for name, parameters in _OPTIONS.items():
        yield from Case(conditions, parameters=parameters).cells("Features", name, predicts=name in _OWN_PREDICTORS)
    yield from Case(conditions, weighted=True).cells("Features", "weights", predicts=False)
    numbers, poisson, own = partial(mixed, n_classes=0), {"objective": "poisson"}, {"objective": _own_objective}
    for name, make_split, parameters in [
        ("a loss in NumPy", numbers, only({"loss": algorithm.Squared()}, lgb=own, xgb=own)),
        ("Student's t (peers: squared error)", numbers, only({"loss": "student_t"}, **_NEAREST)),
        ("negative binomial (peers: Poisson)", _counts, only({"loss": "negative_binomial"}, lgb=poisson)),
    ]:
        yield from Case(conditions, make_split, parameters=parameters).cells("Features", name, predicts=False)

    for name, task, fits in losses.made_up_cases(conditions.rows(BASE_ROWS), SEED):
        task = task._replace(n_jobs=conditions.n_threads)
        if peers := {library: fit for library, fit in fits.items() if library in LIBRARIES}:
            yield Cell("Features", f"fit: {name}, {task.n_rounds} rounds", partial(_with_loss, task, peers))
        if name == "MAP":
            enter = partial(_with_loss, task._replace(loss=MRR()), peers)
            yield Cell("Features", f"fit: MRR (peers: MAP), {task.n_rounds} rounds", enter)

    for name, build, n_classes in [
        ("forest classifier", family.forest, 2),
        ("forest regressor", family.forest, 0),
        ("AdaBoost classifier", family.adaboost, 2),
        ("AdaBoost regressor", family.adaboost, 0),
        ("DeepBoost (peers: AdaBoost)", _deepboost, 2),
    ]:
        yield from _beside_exact_trees(conditions, name, build, n_classes)


def _with_loss(task: losses.Task, peers: dict[str, losses.Fit]) -> Field:
    calls = {library: partial(fit, task) for library, fit in ({OURS: losses.ours} | peers).items()}
    return Field(calls, lambda _, predict: task.test_loss(predict), partial(losses.ours, task._replace(n_rounds=2)))


def _deepboost(n_classes: int) -> tuple[Any, Any]:
    ours = stagewise.DeepBoostClassifier(n_estimators=20, max_depth=3)
    return ours, AdaBoostClassifier(DecisionTreeClassifier(max_depth=3), n_estimators=20, random_state=0)


def _beside_exact_trees(
    conditions: Conditions, name: str, build: Callable[[int], tuple[Any, Any]], n_classes: int
) -> Iterator[Cell]:
    models = dict(zip((OURS, "scikit-learn"), build(n_classes), strict=True))
    for model in models.values():
        model.set_params(**{"n_jobs": conditions.n_threads} if "n_jobs" in model.get_params() else {})
    make_split = cache(partial(made_up, conditions.rows(_EXACT_ROWS), BASE_COLUMNS, n_classes, False, SEED, 30_000))

    def fitting() -> Field:
        split = make_split()
        calls = {library: partial(model.fit, split.X, split.y) for library, model in models.items()}
        return Field(calls, lambda _, model: family.error_of(model, split, by_probability=False)[1])

    def predicting() -> Field:
        for library, fit in fitting().calls.items():
            if not hasattr(models[library], "n_features_in_"):
                fit()
        return Field({library: partial(model.predict, make_split().X_test) for library, model in models.items()})

    yield Cell(EXACT_PEERS, f"fit: {name}", fitting)
    yield Cell(EXACT_PEERS, f"predict: {name}", predicting)
