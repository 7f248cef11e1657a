"""Gradient boosting for classes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin

from stagewise.estimators.base import BaseGBM
from stagewise.estimators.class_scorers import scorer_for_classes
from stagewise.estimators.domains import NOTHING, instance, names, parameter
from stagewise.estimators.parameters import documented
from stagewise.estimators.predicting import PredictsMargins
from stagewise.estimators.targets import Labelled, as_class_numbers, as_numbers, for_each_column, read_classes
from stagewise.losses import LogLoss, Loss, MultinomialLogLoss
from stagewise.losses.links import Logit, Softmax
from stagewise.losses.margins import HingeLink
from stagewise.losses.names import CLASSIFICATION, named_loss
from stagewise.losses.votes import MarginLink


def gives_probabilities(loss: Loss, n_classes: int) -> bool:
    link, n_outputs = loss.link, loss.n_outputs
    if link == Logit() or isinstance(link, MarginLink | HingeLink):
        return (n_outputs, n_classes) == (1, 2) or n_outputs == n_classes == loss.n_targets
    return (link, n_outputs) == (Softmax(), n_classes)


@documented
@dataclass(kw_only=True, eq=False, repr=False)
class GBMClassifier(ClassifierMixin, PredictsMargins, BaseGBM):
    """Gradient boosted trees that predict a class from a table. Over two classes, each gets a tree a round."""

    class_weight: Any = parameter(
        None,
        NOTHING | names("balanced") | instance("a dict by label", Mapping),
        "Multiplies the weights of each class's rows, in training and validation. Balanced gives every class "
        "the same total weight.",
    )

    def _read_targets(self, parts: list[Labelled], given_y: Any) -> tuple[Loss, list[Labelled]]:
        if parts[0].y.ndim > 1:
            return self._read_labels(parts)
        if parts[-1].y.ndim > 1:
            raise ValueError(f"y_val has the shape {parts[-1].y.shape}, but y has one class for each row.")
        kept = self.classes_ if self.warm_start and self.__sklearn_is_fitted__() else None
        self.classes_, parts = read_classes(parts, given_y, self.class_weight, kept)
        return self._choose_loss(len(self.classes_)), [part._replace(y=part.y.astype(np.int16)) for part in parts]

    def _read_labels(self, parts: list[Labelled]) -> tuple[Loss, list[Labelled]]:
        """Multi-label targets: a column of 0 and 1 for each label."""
        if self.class_weight is not None:
            raise ValueError("class_weight has no meaning for a y with several labels a row. Use sample_weight.")
        self.classes_ = np.arange(parts[0].y.shape[1])
        loss = for_each_column(named_loss(self.loss, CLASSIFICATION, "GBMClassifier"), parts[0])
        if not gives_probabilities(loss, len(self.classes_)):
            raise ValueError(f'loss={self.loss!r} does not give a probability for each label. Use "log_loss".')
        return loss, [part._replace(y=_as_flags(part)) for part in parts]

    def _choose_loss(self, n_classes: int) -> Loss:
        if self.loss in ("auto", "log_loss", LogLoss()):
            return LogLoss() if n_classes == 2 else MultinomialLogLoss(n_classes)
        if gives_probabilities(loss := named_loss(self.loss, CLASSIFICATION, "GBMClassifier"), n_classes):
            return loss
        raise ValueError(f'loss={self.loss!r} does not give probabilities for {n_classes} classes. Use "log_loss".')

    def _find_scorer(self, scoring: Any) -> Any:
        return scorer_for_classes(scoring, self.classes_) or super()._find_scorer(scoring)

    def _as_numbers(self, labelled: Labelled) -> np.ndarray:
        if labelled.y.ndim > 1:
            return _as_flags(labelled)
        return as_class_numbers(labelled, self.classes_, "the model's classes")

    def _as_given(self, targets: np.ndarray) -> np.ndarray:
        return targets.astype(np.int64) if targets.ndim > 1 else self.classes_[targets.astype(np.intp)]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = tags.classifier_tags.multi_label = True
        return tags


def _as_flags(labelled: Labelled) -> np.ndarray:
    flags = as_numbers(labelled)
    labelled.refuse(
        (flags != 0) & (flags != 1), "values other than 0 and 1, which is all that several columns may hold"
    )
    return flags
