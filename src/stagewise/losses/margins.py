"""Other losses for two classes. Each link gives the probability at which the raw score minimises the expected loss."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from stagewise.losses.compiled import ScalarLoss, weighted_mean
from stagewise.losses.links import Link, sigmoid
from stagewise.losses.log_loss import LogLoss
from stagewise.losses.search import Runs
from stagewise.losses.settings import check_setting
from stagewise.losses.votes import ExponentialMarginLink, MarginLink
from stagewise.runtime.arrays import exp_of, log_of
from stagewise.runtime.elementary import exp, exp_fraction, log_one_plus
from stagewise.runtime.intrinsics import choose, greater, lesser
from stagewise.runtime.jit import inline

FOCAL_REACH = 30.0  # a score beyond this says nothing more, and the terms of its odds would underflow


class HingeLink(Link):
    """The probability is (F + 1) / 2, clipped."""

    def inverse(self, raw: ArrayLike) -> np.ndarray:
        return np.clip(0.5 * np.asarray(raw, np.float64) + 0.5, 0.0, 1.0)

    def forward(self, predictions: np.ndarray) -> np.ndarray:
        return 2.0 * predictions - 1.0

    def probabilities(self, raw: np.ndarray) -> np.ndarray:
        return self.inverse(np.hstack([-raw, raw]))


@dataclass(frozen=True)
class FocalLink(MarginLink):
    """The odds are the ratio of the two classes' gradients. A plain sigmoid would be too timid."""

    gamma: float

    def log_odds(self, raw: np.ndarray) -> np.ndarray:
        scores = np.clip(raw, -FOCAL_REACH, FOCAL_REACH).ravel()
        first, second = (LogLoss().value(np.full(len(scores), label), scores) for label in (0.0, 1.0))
        no, yes = exp_of(-first), exp_of(-second)
        ratio = (yes + self.gamma * no * first) / (no + self.gamma * yes * second)
        return (self.gamma * scores + log_of(ratio)).reshape(raw.shape)


class _TwoClasses(ScalarLoss):
    @property
    def step_limit(self) -> float:
        return LogLoss().step_limit

    @property
    def target_words(self) -> str:
        return "0 or 1"

    def is_valid_target(self, y: np.ndarray) -> np.ndarray:
        return (y == 0) | (y == 1)


@inline
def exponential(target: float, score: float, first: float, second: float) -> tuple[float, float, float]:
    sign = 2.0 * target - 1.0
    value = exp(-sign * score)
    return value, -sign * value, value


class Exponential(_TwoClasses):
    """AdaBoost's exp(-sF), where s is 1 for the target 1 and -1 for 0."""

    row_terms = exponential

    @property
    def link(self) -> Link:
        return ExponentialMarginLink()

    def best_constant(self, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        return 0.5 * LogLoss().best_constant(y, sample_weight)


@inline
def huberized_hinge(target: float, score: float, first: float, second: float) -> tuple[float, float, float]:
    sign = 2.0 * target - 1.0
    short = greater(1.0 - sign * score, 0.0)
    pull = lesser(short, 2.0)
    return pull * (2.0 * short - pull), -2.0 * sign * pull, choose(short > 0.0, 4.0 / greater(short, 2.0), 0.0)


class HuberizedHinge(_TwoClasses):
    """-4sF below sF = -1, then (1 - sF)² up to 1, then 0. The straight part's curvature is a stand-in, as Huber's."""

    row_terms = huberized_hinge

    @property
    def link(self) -> Link:
        return HingeLink()

    @property
    def newton_factors(self) -> tuple[float, float]:
        return 0.5, 0.5

    def best_constant(self, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        return 2.0 * weighted_mean(y, sample_weight) - 1.0


@inline
def focal(target: float, score: float, gamma: float, _: float) -> tuple[float, float, float]:
    sign = 2.0 * target - 1.0
    margin = sign * score
    wrong, right = sigmoid(margin)
    top, bottom = exp_fraction(-abs(margin))
    rest = log_one_plus(top, bottom)
    plain, damping = greater(-margin, 0.0) + rest, exp((greater(margin, 0.0) + rest) * -gamma)
    pull = wrong + gamma * right * plain
    bend = right * (gamma * pull + wrong * (1.0 + gamma * (1.0 - plain)))
    return damping * plain, -sign * damping * pull, damping * greater(bend, right * wrong)


@dataclass(frozen=True)
class Focal(_TwoClasses):
    """Log loss times (1 - p)^gamma, where p is the sigmoid of sF. Its curvature is at least log loss's times that."""

    gamma: float = 2.0
    row_terms = focal

    def __post_init__(self) -> None:
        check_setting(self, "gamma", "a number from 0 to 10", lambda gamma: 0 <= gamma <= 10)

    @property
    def settings(self) -> list[tuple[float, float]]:
        return [(self.gamma, 0.0)]

    @property
    def link(self) -> Link:
        return FocalLink(self.gamma)

    def best_constant(self, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        share = weighted_mean(y, sample_weight)
        classes = Runs.whole(np.arange(2.0), np.zeros(2), np.array([1.0 - share, share]))
        return float(self.best_shifts(classes, 0, FOCAL_REACH)[0])
