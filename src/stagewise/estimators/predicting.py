"""The methods that turn a model's raw scores into predictions."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from stagewise.estimators.by_parts import by_parts
from stagewise.estimators.fitted import TableEstimator


class PredictsNumbers(TableEstimator):
    def _numbers(self, scores: np.ndarray) -> np.ndarray:
        return self._model.loss.link.inverse(scores.ravel() if self._model.loss.n_outputs == 1 else scores)

    @by_parts
    def predict(self, X: Any) -> np.ndarray:
        """A prediction for each row."""
        scores = self._scores(X)
        return self._numbers(scores)

    def staged_predict(self, X: Any) -> Iterator[np.ndarray]:
        """The predictions after each round."""
        return map(self._numbers, self._staged_scores(X))


class PredictsClasses(TableEstimator):
    classes_: np.ndarray
    _even_score = 0.0  # of a model with one output, when both classes are as likely

    @property
    def _is_multi_label(self) -> bool:
        return self._fitted().loss.n_targets > 1

    def _probabilities(self, scores: np.ndarray) -> np.ndarray:
        link = self._model.loss.link
        return link.inverse(scores) if self._is_multi_label else link.probabilities(scores)

    def _labels(self, scores: np.ndarray) -> np.ndarray:
        if self._is_multi_label:
            return (scores > self._even_score).astype(np.int64)
        return self.classes_.take(scores.ravel() > self._even_score if scores.shape[1] == 1 else scores.argmax(axis=1))

    @by_parts
    def predict(self, X: Any) -> np.ndarray:
        """Each row's most probable class."""
        return self._labels(self._scores(X))

    @by_parts
    def predict_proba(self, X: Any) -> np.ndarray:
        """Each row's probabilities, in the order of `classes_`."""
        scores = self._scores(X)
        return self._probabilities(scores)

    def staged_predict(self, X: Any) -> Iterator[np.ndarray]:
        """`predict` after each round."""
        return map(self._labels, self._staged_scores(X))

    def staged_predict_proba(self, X: Any) -> Iterator[np.ndarray]:
        """`predict_proba` after each round."""
        return map(self._probabilities, self._staged_scores(X))


class PredictsMargins(PredictsClasses):
    def _margins(self, scores: np.ndarray) -> np.ndarray:
        if len(self.classes_) > 2 or self._is_multi_label:
            return scores
        return scores.ravel() if scores.shape[1] == 1 else scores[:, 1] - scores[:, 0]

    @by_parts
    def decision_function(self, X: Any) -> np.ndarray:
        """Raw scores: above 0 for the second class, or a column for each class if there are over two."""
        return self._margins(self._scores(X))

    def staged_decision_function(self, X: Any) -> Iterator[np.ndarray]:
        """`decision_function` after each round."""
        return map(self._margins, self._staged_scores(X))
