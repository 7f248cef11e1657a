"""An estimator as `init`."""

import copy
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from stagewise.boosting.holder import Targets
from stagewise.boosting.learner_fitter import fit_copy
from stagewise.boosting.plan import Problem
from stagewise.data.names import show
from stagewise.losses import Loss
from stagewise.model.borrowed import InitEstimator

_METHODS = ("predict", "predict_proba", "decision_function")


def started_from(problem: Problem, init: InitEstimator, loss: Loss) -> Problem:
    """The problem with the estimator's raw scores as offsets."""
    offsets = np.concatenate([init.scores(inputs, inputs.shape[0], loss) for inputs in problem.inputs])
    return replace(problem, targets=replace(problem.targets, offsets=offsets), init_estimator=init)


def fit_init(
    given: Any, inputs: Any, targets: Targets, classes: np.ndarray | None, as_given: Callable[..., Any], seed: int
) -> InitEstimator:
    """A copy of the estimator: as it is if it is fitted, and otherwise fitted to the training rows."""
    if classes is None and (
        not hasattr(given, "predict") or (isinstance(given, BaseEstimator) and is_classifier(given))
    ):
        raise ValueError(f"init={given!r} is not a regressor, so it cannot start one.")
    methods = [each for each in (_METHODS[:1] if classes is None else _METHODS[1:]) if hasattr(given, each)]
    if not methods:
        raise ValueError(
            f"init={given!r} has neither predict_proba nor decision_function, so it cannot start a classifier. "
            "If its predictions are raw scores, put them in X as the offset_column."
        )
    y, weights = targets.training
    estimator = copy.deepcopy(given) if _is_fitted(given) else fit_copy(given, inputs, as_given(y), weights, seed)
    own = np.asarray(getattr(estimator, "classes_", classes)).tolist()
    if classes is not None and own != classes.tolist():
        raise ValueError(f"init was fitted to the classes {show(own)}, but y has {show(classes.tolist())}.")
    return InitEstimator(estimator, methods[0])


def _is_fitted(estimator: Any) -> bool:
    if not hasattr(estimator, "fit"):
        return True
    if not hasattr(estimator, "__sklearn_tags__"):
        return any(name.endswith("_") and not name.startswith("__") for name in vars(estimator))
    try:
        check_is_fitted(estimator)
    except NotFittedError:
        return False
    return True
