"""The losses of forests and of DeepBoost, whose raw scores are not log-odds."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from stagewise.losses.base import Loss
from stagewise.losses.compiled import CompiledLoss, weighted_mean
from stagewise.losses.links import Link, Logit
from stagewise.losses.log_loss import LogLoss, log_loss
from stagewise.runtime.elementary import exp, log
from stagewise.runtime.jit import inline

_LOG2_E = 1 / log(2.0)


class Shares(Link):
    """The raw scores are the probabilities, but for rounding. One score is that of the second class."""

    def inverse(self, raw: ArrayLike) -> np.ndarray:
        return np.clip(raw, 0.0, 1.0)

    def probabilities(self, raw: np.ndarray) -> np.ndarray:
        if raw.shape[1] == 1:
            return self.inverse(np.hstack([1.0 - raw, raw]))
        shares = np.clip(raw, 0.0, 1.0)
        shares += ~shares.any(axis=1, keepdims=True)
        return shares / shares.sum(axis=1, keepdims=True)


@dataclass(frozen=True)
class BrierScore(Loss):
    """The squared error of each class's probability. A split's gain under it is the fall in Gini impurity."""

    n_classes: int

    @property
    def link(self) -> Link:
        return Shares()

    @property
    def n_outputs(self) -> int:
        return 1 if self.n_classes == 2 else self.n_classes

    def flags(self, y: ArrayLike) -> np.ndarray:
        """Outputs x rows: whether the row has that class."""
        return np.arange(self.n_classes - self.n_outputs, self.n_classes)[:, None] == np.asarray(y)

    def terms(self, y: ArrayLike, raw: ArrayLike) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        flags = self.flags(y)
        errors = np.asarray(raw, np.float64) - (flags.T if self.n_outputs > 1 else flags[0])
        return np.square(errors).reshape(len(errors), -1).sum(axis=1), 2.0 * errors, np.full_like(errors, 2.0)

    def best_constant(self, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float | np.ndarray:
        shares = [weighted_mean(flags, sample_weight) for flags in self.flags(y)]
        return np.array(shares) if self.n_outputs > 1 else shares[0]


class MarginLink(Link):
    def log_odds(self, raw: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def inverse(self, raw: ArrayLike) -> np.ndarray:
        return Logit().inverse(self.log_odds(np.asarray(raw, np.float64)))

    def probabilities(self, raw: np.ndarray) -> np.ndarray:
        return Logit().probabilities(self.log_odds(raw))


class ExponentialMarginLink(MarginLink):
    """The probability is sigmoid(2F)."""

    def log_odds(self, raw: np.ndarray) -> np.ndarray:
        return 2.0 * raw

    def forward(self, predictions: np.ndarray) -> np.ndarray:
        return 0.5 * Logit().forward(predictions)


class LogisticMarginLink(MarginLink):
    """The odds are sigmoid(1 + F) / sigmoid(1 - F): those at which F minimises the loss."""

    def log_odds(self, raw: np.ndarray) -> np.ndarray:
        ones = np.ones(raw.size)
        return (LogLoss().value(ones, 1.0 - raw.ravel()) - LogLoss().value(ones, 1.0 + raw.ravel())).reshape(raw.shape)


@inline
def exponential_margin(target: float, score: float) -> tuple[float, float, float]:
    sign = 2.0 * target - 1.0
    value = exp(1.0 - sign * score)
    return value, -sign * value, value


@inline
def logistic_margin(target: float, score: float) -> tuple[float, float, float]:
    sign = 2.0 * target - 1.0
    value, slope, curvature = log_loss(target * 0.0, 1.0 - sign * score)
    return value * _LOG2_E, -sign * slope * _LOG2_E, curvature * _LOG2_E


class ExponentialMargin(CompiledLoss):
    """exp(1 - sF), where s is 1 for the target 1 and -1 for 0."""

    row_terms = exponential_margin

    @property
    def link(self) -> Link:
        return ExponentialMarginLink()


class LogisticMargin(CompiledLoss):
    """log2(1 + exp(1 - sF)), where s is 1 for the target 1 and -1 for 0."""

    row_terms = logistic_margin

    @property
    def link(self) -> Link:
        return LogisticMarginLink()
