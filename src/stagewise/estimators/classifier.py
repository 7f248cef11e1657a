"""Gradient boosting for classes."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin

from stagewise.data.table import on_host
from stagewise.estimators.base import BaseGBM
from stagewise.estimators.domains import NOTHING, instance, names, parameter
from stagewise.estimators.parameters import documented
from stagewise.estimators.targets import Labelled, as_class_numbers, find_classes, weigh_classes
from stagewise.losses import LogLoss, Loss, MultinomialLogLoss
from stagewise.losses.links import Logit, Softmax


def gives_probabilities(loss: Loss, n_classes: int) -> bool:
    link, n_outputs = loss.link, loss.n_outputs
    return (link, n_outputs) == (Softmax(), n_classes) or (link, n_outputs, n_classes) == (Logit(), 1, 2)


@documented
@dataclass(kw_only=True, eq=False, repr=False)
class GBMClassifier(ClassifierMixin, BaseGBM):
    """Gradient boosted trees that predict a class from a table. Over two classes, each gets a tree a round."""

    class_weight: Any = parameter(
        None,
        NOTHING | names("balanced") | instance("a dict by label", Mapping),
        "Multiplies the weights of each class's rows, in training and validation. Balanced gives every class "
        "the same total weight.",
    )

    def _read_targets(self, parts: list[Labelled], given_y: Any) -> tuple[Loss, list[Labelled]]:
        is_continued = self.warm_start and self.__sklearn_is_fitted__()
        if not is_continued:
            self.classes_ = find_classes(parts[0])
        classes = self.classes_
        origin = "the first fit, whose classes warm_start keeps" if is_continued else "y"
        parts = [part._replace(y=as_class_numbers(part, classes, origin)) for part in parts]
        if self.class_weight is not None:
            dropped = set() if parts[0].rows is None else set(np.ravel(on_host(given_y)).tolist())
            factors = weigh_classes(self.class_weight, classes, parts[0], dropped)
            parts = [part.reweighted(factors[part.y], "class_weight") for part in parts]
        if parts[0].y.min() == parts[0].y.max():
            only = classes.tolist()[parts[0].y[0]]
            raise ValueError(f"y has only one class with any weight, {only!r}. A classifier needs two or more.")
        return self._choose_loss(len(classes)), parts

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

    def _labels(self, scores: np.ndarray) -> np.ndarray:
        return self.classes_.take(scores.ravel() > 0.0 if scores.shape[1] == 1 else scores.argmax(axis=1))

    def _margins(self, scores: np.ndarray) -> np.ndarray:
        if len(self.classes_) > 2:
            return scores
        return scores.ravel() if scores.shape[1] == 1 else scores[:, 1] - scores[:, 0]

    def predict(self, X: Any) -> np.ndarray:
        """Each row's most probable class."""
        return self._labels(self._scores(X))

    def predict_proba(self, X: Any) -> np.ndarray:
        """Each row's probabilities, in the order of `classes_`."""
        scores = self._scores(X)
        return self._model.loss.link.probabilities(scores)

    def decision_function(self, X: Any) -> np.ndarray:
        """Raw scores: the log-odds of the second class, or a column for each class if there are over two."""
        return self._margins(self._scores(X))

    def staged_predict(self, X: Any) -> Iterator[np.ndarray]:
        """`predict` after each round."""
        return map(self._labels, self._staged_scores(X))

    def staged_predict_proba(self, X: Any) -> Iterator[np.ndarray]:
        """`predict_proba` after each round."""
        return map(self._fitted().loss.link.probabilities, self._staged_scores(X))

    def staged_decision_function(self, X: Any) -> Iterator[np.ndarray]:
        """`decision_function` after each round."""
        return map(self._margins, self._staged_scores(X))
