"""Random forests."""

# ruff: noqa: RUF009 (`like` makes a field)

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin, is_classifier

from stagewise.boosting.bagging import Bag, grow_forest, out_of_bag_scores
from stagewise.boosting.weighted import Task
from stagewise.data import limits
from stagewise.estimators.classifier import GBMClassifier
from stagewise.estimators.domains import NOTHING, SHARE, SWITCH, Domain, integer, names, parameter
from stagewise.estimators.family import FamilyEstimator, Given, documented_with_own_attributes, like, require_array
from stagewise.estimators.predicting import PredictsClasses, PredictsNumbers
from stagewise.losses import SquaredError
from stagewise.losses.votes import BrierScore
from stagewise.model.file.envelope import read_fields, require
from stagewise.model.model import Model


@dataclass(kw_only=True, eq=False, repr=False)
class BaseForest(FamilyEstimator):
    n_estimators: Any = like(FamilyEstimator, "n_estimators", meaning="Trees.")
    bootstrap: Any = parameter(
        True, SWITCH, "Draw each tree's rows with replacement. A row drawn twice is one row of twice the weight."
    )
    max_samples: Any = parameter(
        None, integer(1) | SHARE | NOTHING, "Draws for each tree: a count, a share of the rows, or None for as many."
    )
    oob_score: Any = parameter(
        False,
        SWITCH | Domain("a function of targets and predictions", callable),
        "Predict each row by the trees that did not draw it, and score that: by R², accuracy or the function.",
    )
    monotonic_cst: Any = like(GBMClassifier, "monotonic_cst")

    def _train(self, task: Task, given: Given) -> None:
        bag = self._make_bag(len(task.y))
        model = grow_forest(task, bag, hard_votes=self.params_.get("voting") == "hard")
        self._take(model, {}, {})
        if self.oob_score:  # which reads scores as the fitted estimator does
            self._extras = self._score_out_of_bag(model, task, bag, given)

    def _make_bag(self, n_rows: int) -> Bag:
        share = self.params_["max_samples"]
        n_drawn = n_rows if share is None else share if isinstance(share, int) else max(round(share * n_rows), 1)
        limits.refuse_above(limits.MAX_ROWS, n_drawn, "max_samples", "draws", "Lower it.")
        if not self.bootstrap and n_drawn > n_rows:
            raise ValueError(f"max_samples={share}, but there are only {n_rows:,} rows to draw without bootstrap.")
        if self.oob_score and not self.bootstrap and n_drawn == n_rows:
            raise ValueError("oob_score needs rows that a tree does not draw. Set bootstrap=True or max_samples.")
        return Bag(n_rows, n_drawn, bool(self.bootstrap))

    def _score_out_of_bag(self, model: Model, task: Task, bag: Bag, given: Given) -> dict[str, np.ndarray]:
        from sklearn.metrics import accuracy_score, r2_score

        scores = np.full((given.n_rows, len(model.init)), np.nan)
        rows = np.arange(given.n_rows) if given.rows is None else given.rows
        scores[rows] = out_of_bag_scores(model, task, bag)
        is_scored = ~np.isnan(scores[rows, 0])
        if not is_scored.any():
            raise ValueError("oob_score has no row to score: every tree drew them all. Raise n_estimators.")
        if not is_scored.all():
            n_left_out = np.count_nonzero(~is_scored)
            warnings.warn(
                f"oob_score_ leaves out {n_left_out:,} rows that every tree drew. Raise n_estimators.", stacklevel=4
            )
        y, predictions = task.y[is_scored], scores[rows[is_scored]]
        y, predictions = (
            (self.classes_[y], self._labels(predictions))
            if isinstance(self, PredictsClasses)
            else (y, predictions[:, 0])
        )
        if callable(self.oob_score):
            score = self.oob_score(y, predictions)
        else:
            weights, weighted_rows = given.labelled.weights, given.labelled.rows
            places = rows[is_scored] if weighted_rows is None else np.searchsorted(weighted_rows, rows[is_scored])
            metric = accuracy_score if is_classifier(self) else r2_score
            score = metric(y, predictions, sample_weight=None if weights is None else weights[places])
        return {"oob_score": np.array([score], np.float64), "oob_scores": scores.ravel()}

    def _check_stored(self, model: Model, extras: Any) -> None:
        expected = BrierScore(len(self.classes_)) if isinstance(self, PredictsClasses) else SquaredError()
        require(model.loss == expected, "a forest has the wrong loss")
        if extras != {}:
            score, scores = read_fields(extras, ["oob_score", "oob_scores"])
            require_array(score, "oob_score", "f", 1)
            require(len(require_array(scores, "oob_scores", "f", None)) % len(model.init) == 0, "oob_scores is cut")

    def _out_of_bag(self, name: str) -> np.ndarray:
        try:
            return self._extra(name)
        except KeyError:
            raise AttributeError("Out-of-bag results exist only after a fit with oob_score=True.") from None

    @property
    def oob_score_(self) -> float:
        return float(self._out_of_bag("oob_score")[0])

    def _staged_scores(self, X: Any) -> Iterator[np.ndarray]:
        """The mean of the first trees."""
        stages, init, n_trees = super()._staged_scores(X), self._model.init, self.n_iter_
        return (
            scores if count == n_trees else init + (scores - init) * (n_trees / count)
            for count, scores in enumerate(stages, 1)
        )


@documented_with_own_attributes
class ForestRegressor(RegressorMixin, PredictsNumbers, BaseForest):
    """A random forest that predicts a number: the mean of independent trees.

    Attributes
    ----------
    oob_score_ : float
        With oob_score, the score of the out-of-bag predictions.
    oob_prediction_ : array
        Those predictions. NaN for a row that has no weight, or that every tree drew.
    """

    @property
    def oob_prediction_(self) -> np.ndarray:
        return self._out_of_bag("oob_scores")


@documented_with_own_attributes
@dataclass(kw_only=True, eq=False, repr=False)
class ForestClassifier(ClassifierMixin, PredictsClasses, BaseForest):
    """A random forest that predicts a class: the mean of independent trees, split by Gini impurity.

    Attributes
    ----------
    oob_score_ : float
        With oob_score, the score of the out-of-bag predictions.
    oob_decision_function_ : array
        Their probabilities. NaN for a row that has no weight, or that every tree drew.
    """

    max_features: Any = like(FamilyEstimator, "max_features", default="sqrt")
    voting: Any = parameter(
        "soft", names("soft", "hard"), "A tree gives each class its share of the leaf, or all to the largest."
    )
    class_weight: Any = like(GBMClassifier, "class_weight")

    _even_score = 0.5

    @property
    def oob_decision_function_(self) -> np.ndarray:
        scores = self._out_of_bag("oob_scores")
        return self._model.loss.link.probabilities(scores.reshape(-1, len(self._model.init)))
