"""The methods that turn a model's raw scores into predictions."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from stagewise.estimators.fitted import TableEstimator


class PredictsNumbers(TableEstimator):
    def predict(self, X: Any) -> np.ndarray:
        """A prediction for each row."""
        scores = self._scores(X)
        return self._model.loss.link.inverse(scores.ravel())

    def staged_predict(self, X: Any) -> Iterator[np.ndarray]:
        """The predictions after each round."""
        return (self._model.loss.link.inverse(scores.ravel()) for scores in self._staged_scores(X))


class PredictsClasses(TableEstimator):
    classes_: np.ndarray
    _even_score = 0.0  # of a model with one output, when both classes are as likely

    def _labels(self, scores: np.ndarray) -> np.ndarray:
        return self.classes_.take(scores.ravel() > self._even_score if scores.shape[1] == 1 else scores.argmax(axis=1))

    def predict(self, X: Any) -> np.ndarray:
        """Each row's most probable class."""
        return self._labels(self._scores(X))

    def predict_proba(self, X: Any) -> np.ndarray:
        """Each row's probabilities, in the order of `classes_`."""
        scores = self._scores(X)
        return self._model.loss.link.probabilities(scores)

    def staged_predict(self, X: Any) -> Iterator[np.ndarray]:
        """`predict` after each round."""
        return map(self._labels, self._staged_scores(X))

    def staged_predict_proba(self, X: Any) -> Iterator[np.ndarray]:
        """`predict_proba` after each round."""
        return map(self._fitted().loss.link.probabilities, self._staged_scores(X))


class PredictsMargins(PredictsClasses):
    def _margins(self, scores: np.ndarray) -> np.ndarray:
        if len(self.classes_) > 2:
            return scores
        return scores.ravel() if scores.shape[1] == 1 else scores[:, 1] - scores[:, 0]

    def decision_function(self, X: Any) -> np.ndarray:
        """Raw scores: above 0 for the second class, or a column for each class if there are over two."""
        return self._margins(self._scores(X))

    def staged_decision_function(self, X: Any) -> Iterator[np.ndarray]:
        """`decision_function` after each round."""
        return map(self._margins, self._staged_scores(X))
