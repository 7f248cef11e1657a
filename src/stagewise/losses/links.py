"""Links: from raw scores to predictions."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from stagewise.runtime.arrays import exp_of, log_of
from stagewise.runtime.elementary import exp, exp_fraction
from stagewise.runtime.intrinsics import choose, floats_at, greater
from stagewise.runtime.jit import inline, kernel
from stagewise.runtime.memory import address_of_array

_LEAST_PROBABILITY = 1e-7  # a start that is more certain than this leaves too little curvature to correct it


@dataclass(frozen=True)
class Link:
    def inverse(self, raw: ArrayLike) -> np.ndarray:
        """Predictions for raw scores."""
        raise NotImplementedError

    def forward(self, predictions: np.ndarray) -> np.ndarray:
        """Raw scores for predictions."""
        raise ValueError(f"init cannot be an estimator, because the link {self} has no method forward.")

    def probabilities(self, raw: np.ndarray) -> np.ndarray:
        """A column for each class, from (rows x outputs) raw scores that may be overwritten."""
        raise ValueError(f"The link {self} gives no probabilities.")


class Identity(Link):
    def inverse(self, raw: ArrayLike) -> np.ndarray:
        return np.asarray(raw, np.float64)

    def forward(self, predictions: np.ndarray) -> np.ndarray:
        return predictions


class Log(Link):
    """The prediction is exp(F)."""

    def inverse(self, raw: ArrayLike) -> np.ndarray:
        return exp_of(raw)

    def forward(self, predictions: np.ndarray) -> np.ndarray:
        if (predictions <= 0).any():
            raise ValueError(f"init predicts {predictions.min():g}, but this loss needs predictions above 0.")
        return log_of(predictions)


class Sorted(Identity):
    """Each row's scores in rising order."""

    def inverse(self, raw: ArrayLike) -> np.ndarray:
        return np.sort(np.asarray(raw, np.float64), axis=-1)


class Logit(Link):
    """The probability is 1 / (1 + exp(-F))."""

    def inverse(self, raw: ArrayLike) -> np.ndarray:
        scores = np.array(raw, np.float64, order="C")
        return self.probabilities(scores.reshape(-1, 1))[:, 1].reshape(scores.shape).copy()

    def forward(self, predictions: np.ndarray) -> np.ndarray:
        return _log_probability(predictions) - _log_probability(1.0 - predictions)

    def probabilities(self, raw: np.ndarray) -> np.ndarray:
        both = np.empty((len(raw), 2))
        _fill_both_sides.call(address_of_array(raw), address_of_array(both), len(raw))
        return both


class Softmax(Link):
    """Probabilities in proportion to exp(F), one score for each class."""

    def inverse(self, raw: ArrayLike) -> np.ndarray:
        return self.probabilities(np.array(raw, np.float64, order="C"))

    def forward(self, predictions: np.ndarray) -> np.ndarray:
        return _log_probability(predictions)

    def probabilities(self, raw: np.ndarray) -> np.ndarray:
        _softmax_in_place.call(address_of_array(raw), raw.size, raw.shape[-1])
        return raw


def _log_probability(probabilities: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(probabilities, _LEAST_PROBABILITY))


@inline
def sigmoid(score: float) -> tuple[float, float]:
    """The probabilities of 0 and of 1. Each keeps its precision when the other is nearly 1."""
    top, bottom = exp_fraction(-abs(score))
    unlikely = top / (top + bottom)
    likely = 1.0 - unlikely
    return choose(score > 0.0, unlikely, likely), choose(score > 0.0, likely, unlikely)


@kernel
def _fill_both_sides(scores_address: int, both_address: int, n_rows: int) -> None:
    scores, both = floats_at(scores_address, n_rows), floats_at(both_address, 2 * n_rows)
    for row in range(n_rows):
        both[2 * row], both[2 * row + 1] = sigmoid(scores[row])


@kernel
def _softmax_in_place(address: int, size: int, n_classes: int) -> None:
    scores = floats_at(address, size)
    for start in range(0, size, n_classes):
        top = scores[start]
        for index in range(start, start + n_classes):
            top = greater(top, scores[index])
        for index in range(start, start + n_classes):
            scores[index] -= top
    for index in range(size):
        scores[index] = exp(scores[index])
    for start in range(0, size, n_classes):
        total = 0.0
        for index in range(start, start + n_classes):
            total += scores[index]
        for index in range(start, start + n_classes):
            scores[index] /= total
