"""AdaBoost for classes (SAMME) and for numbers (R2)."""

# ruff: noqa: RUF009 (`like` makes a field)

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin

from stagewise.boosting.adaboost import MOST_VOTE, ROW_LOSSES, Boosted, fit_r2, fit_samme
from stagewise.boosting.weighted import Task
from stagewise.estimators.classifier import GBMClassifier, gives_probabilities
from stagewise.estimators.domains import POSITIVE, SWITCH, names, parameter
from stagewise.estimators.family import FamilyEstimator, Given, documented_with_own_attributes, like, require_array
from stagewise.estimators.predicting import PredictsMargins, PredictsNumbers
from stagewise.losses import SquaredError
from stagewise.model.file.envelope import read_fields, require
from stagewise.model.leaves import weighted_gain_shares, weighted_medians
from stagewise.model.model import Model


@dataclass(kw_only=True, eq=False, repr=False)
class BaseAdaBoost(FamilyEstimator):
    n_estimators: Any = like(FamilyEstimator, "n_estimators", default=50)
    learning_rate: Any = parameter(1.0, POSITIVE, "Multiplies each tree's vote, and so its effect on the weights.")
    monotonic_cst: Any = like(GBMClassifier, "monotonic_cst")

    def _take_boosted(self, boosted: Boosted) -> None:
        self._take(boosted.model, {}, {"votes": boosted.votes, "errors": boosted.errors})

    def _check_stored(self, model: Model, extras: Any) -> None:
        if isinstance(self, PredictsMargins):
            require(gives_probabilities(model.loss, len(self.classes_)), "wrong classes")
        else:
            require(model.loss == SquaredError(), "a regressor has the wrong loss")
        votes, errors = (
            require_array(each, "votes", "f", len(model.rounds)) for each in read_fields(extras, ["votes", "errors"])
        )
        require(
            ((votes >= 0) & (votes <= MOST_VOTE) & (errors >= 0) & (errors <= 1)).all(),
            "a vote or error is out of range",
        )

    @property
    def estimator_weights_(self) -> np.ndarray:
        return self._extra("votes")

    @property
    def estimator_errors_(self) -> np.ndarray:
        return self._extra("errors")

    @property
    def feature_importances_(self) -> np.ndarray:
        return weighted_gain_shares(self._fitted(), self.estimator_weights_)


@documented_with_own_attributes
@dataclass(kw_only=True, eq=False, repr=False)
class AdaBoostClassifier(ClassifierMixin, PredictsMargins, BaseAdaBoost):
    """AdaBoost (SAMME): trees vote for classes, and each concentrates on the rows that those before got wrong.

    Attributes
    ----------
    estimator_weights_, estimator_errors_ : array
        Each tree's vote, and its weighted error.
    """

    max_depth: Any = like(FamilyEstimator, "max_depth", default=1)
    class_weight: Any = like(GBMClassifier, "class_weight")

    def _train(self, task: Task, given: Given) -> None:
        self._take_boosted(fit_samme(task, self.params_["learning_rate"]))


@documented_with_own_attributes
@dataclass(kw_only=True, eq=False, repr=False)
class AdaBoostRegressor(RegressorMixin, PredictsNumbers, BaseAdaBoost):
    """AdaBoost (R2): the median of the trees' predictions, weighted by their votes.

    Attributes
    ----------
    estimator_weights_, estimator_errors_ : array
        Each tree's vote, and the weighted mean of its rows' losses.
    """

    max_depth: Any = like(FamilyEstimator, "max_depth", default=3)
    loss: Any = parameter(
        "linear", names(*ROW_LOSSES), "A row's loss, given its error over the largest, e: e, e² or 1 - exp(-e)."
    )
    bootstrap: Any = parameter(
        True,
        SWITCH,
        "Fit each tree to rows drawn by their weights, as scikit-learn does, or else to the weighted rows.",
    )

    _instead_of_sum = "the weighted median of its trees"

    def _train(self, task: Task, given: Given) -> None:
        self._take_boosted(fit_r2(task, self.params_["learning_rate"], self.loss, bool(self.bootstrap)))

    def _scores(self, X: Any) -> np.ndarray:
        return weighted_medians(self._fitted(), self.estimator_weights_, self.apply(X).T)[:, None]

    def _staged_scores(self, X: Any) -> Iterator[np.ndarray]:
        model, votes, leaves = self._fitted(), self.estimator_weights_, self.apply(X).T
        return (weighted_medians(model, votes[:count], leaves)[:, None] for count in range(1, len(votes) + 1))
