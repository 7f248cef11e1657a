"""DeepBoost, for two classes."""

# ruff: noqa: RUF009 (`like` makes a field)

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin

from stagewise.boosting.adaboost import MOST_VOTE
from stagewise.boosting.deepboost import Penalty, fit_deepboost
from stagewise.boosting.weighted import Task
from stagewise.estimators.classifier import GBMClassifier
from stagewise.estimators.domains import NOT_NEGATIVE, names, parameter
from stagewise.estimators.family import FamilyEstimator, Given, documented_with_own_attributes, like, require_array
from stagewise.estimators.predicting import PredictsMargins
from stagewise.losses.votes import ExponentialMargin, LogisticMargin
from stagewise.model.file.envelope import read_fields, require
from stagewise.model.leaves import revised_scores, weighted_gain_shares
from stagewise.model.model import Model

_LOSSES = {"exponential": ExponentialMargin, "logistic": LogisticMargin}


@documented_with_own_attributes
@dataclass(kw_only=True, eq=False, repr=False)
class DeepBoostClassifier(ClassifierMixin, PredictsMargins, FamilyEstimator):
    """DeepBoost: AdaBoost in which a tree pays for its size, and a round may revise or drop an old tree.

    Attributes
    ----------
    estimator_weights_, estimator_sizes_ : array
        Each tree's final weight, which is 0 if it was dropped, and its number of nodes.
    history_ : dict of arrays
        "objective" after each round.
    """

    max_depth: Any = like(FamilyEstimator, "max_depth", default=4)
    loss: Any = parameter("exponential", names(*_LOSSES), "exp(1 - margin), or log2(1 + exp(1 - margin)).")
    complexity_penalty: Any = parameter(
        0.01, NOT_NEGATIVE, "λ: the price of a tree's weight times its complexity, which grows with its size."
    )
    l1_regularization: Any = parameter(0.0, NOT_NEGATIVE, "β: the price of a tree's weight, whatever its size.")
    class_weight: Any = like(GBMClassifier, "class_weight")

    def _train(self, task: Task, given: Given) -> None:
        if task.n_classes > 2:
            raise ValueError(
                f"Only binary classification is supported. y has {task.n_classes} classes: use AdaBoostClassifier, "
                "or scikit-learn's OneVsRestClassifier around this one."
            )
        prices = self.params_["complexity_penalty"], self.params_["l1_regularization"]
        fit = fit_deepboost(task, _LOSSES[self.loss](), Penalty(*prices, len(task.y), len(task.schema)))
        extras = {"signs": fit.signs, "revised": fit.revised.astype(np.uint32), "weights": fit.weights}
        self._take(fit.model, {"objective": fit.objective}, extras)

    def _take(self, model: Model, curves: dict[str, np.ndarray], extras: dict[str, np.ndarray]) -> Self:
        super()._take(model, curves, extras)
        self.n_iter_ = len(extras["revised"])
        return self

    def _check_stored(self, model: Model, extras: Any) -> None:
        require(type(model.loss) in _LOSSES.values() and len(self.classes_) == 2, "wrong classes")
        signs, revised, weights = read_fields(extras, ["signs", "revised", "weights"])
        require_array(signs, "signs", "b", sum(len(tree.values) for tree in model.trees))
        require_array(weights, "weights", "f", len(require_array(revised, "revised", "u", None)))
        require(len(revised) and revised.max() < len(model.rounds), "revised is out of range")
        require((np.abs(weights) <= MOST_VOTE).all(), "weights is out of range")

    @property
    def estimator_weights_(self) -> np.ndarray:
        latest = dict(self._revisions())
        return np.array([latest.get(tree, 0.0) for tree in range(len(self._model.rounds))])

    @property
    def estimator_sizes_(self) -> np.ndarray:
        return np.array([2 * len(tree.splits) + 1 for tree in self._fitted().trees])

    @property
    def feature_importances_(self) -> np.ndarray:
        return weighted_gain_shares(self._fitted(), np.abs(self.estimator_weights_))

    def _revisions(self) -> list[tuple[int, float]]:
        return list(zip(self._extra("revised").tolist(), self._extra("weights").tolist(), strict=True))

    def _staged_scores(self, X: Any) -> Iterator[np.ndarray]:
        """The last are the model's own, bit for bit."""
        leaves, last = self.apply(X).T, self._scores(X)
        starts = np.cumsum([0, *(len(tree.values) for tree in self._model.trees)])
        answers = np.where(self._extra("signs"), np.int8(1), np.int8(-1))
        signs = np.array([answers[start + own] for start, own in zip(starts[:-1], leaves, strict=True)])
        return chain((scores[:, None].copy() for scores in revised_scores(signs, self._revisions()[:-1])), [last])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags
