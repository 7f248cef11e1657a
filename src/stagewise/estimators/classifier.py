"""Gradient boosting for classes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin

from stagewise.estimators.base import BaseGBM
from stagewise.estimators.domains import NOTHING, instance, names, parameter
from stagewise.estimators.parameters import documented
from stagewise.estimators.predicting import PredictsMargins
from stagewise.estimators.targets import Labelled, as_class_numbers, read_classes
from stagewise.losses import LogLoss, Loss, MultinomialLogLoss
from stagewise.losses.links import Logit, Softmax


def gives_probabilities(loss: Loss, n_classes: int) -> bool:
    link, n_outputs = loss.link, loss.n_outputs
    return (link, n_outputs) == (Softmax(), n_classes) or (link, n_outputs, n_classes) == (Logit(), 1, 2)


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
        kept = self.classes_ if self.warm_start and self.__sklearn_is_fitted__() else None
        self.classes_, parts = read_classes(parts, given_y, self.class_weight, kept)
        return self._choose_loss(len(self.classes_)), parts

    def _choose_loss(self, n_classes: int) -> Loss:
        if self.loss in ("auto", "log_loss", LogLoss()):
            return LogLoss() if n_classes == 2 else MultinomialLogLoss(n_classes)
        if isinstance(self.loss, Loss) and gives_probabilities(self.loss, n_classes):
            return self.loss
        raise ValueError(f'loss={self.loss!r} does not give probabilities for {n_classes} classes. Use "log_loss".')

    def _find_scorer(self, scoring: Any) -> Any:
        from sklearn.metrics import log_loss, make_scorer

        if scoring != "neg_log_loss":
            return super()._find_scorer(scoring)
        # The stock scorer takes the classes from the validation rows, which may lack a rare one.
        return make_scorer(log_loss, response_method="predict_proba", greater_is_better=False, labels=self.classes_)

    def _as_numbers(self, labelled: Labelled) -> np.ndarray:
        return as_class_numbers(labelled, self.classes_, "the model's classes")

    def _as_given(self, targets: np.ndarray) -> np.ndarray:
        return self.classes_[targets.astype(np.intp)]
