"""The deviances of Tweedie's family, for counts and amounts. The raw score is the logarithm of the mean."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from stagewise.losses.compiled import ScalarLoss, as_compiled, weighted_mean
from stagewise.losses.links import Link, Log
from stagewise.losses.search import Runs
from stagewise.losses.settings import check_setting
from stagewise.runtime.arrays import TINY, exp_of, log_of
from stagewise.runtime.elementary import exp, log
from stagewise.runtime.intrinsics import choose, greater
from stagewise.runtime.jit import inline

LOG_STEP_LIMIT = 2.0  # a Newton step grows like the ratio that it should be the logarithm of
SMALLEST_RATIO = 1e-15  # of rows that are all 0 to their predictions, so that their score is finite


@inline
def poisson(target: float, score: float, first: float, second: float) -> tuple[float, float, float]:
    mean = exp(score)
    error = mean - target
    return greater(2.0 * (target * (log(greater(target, TINY)) - score) + error), 0.0), 2.0 * error, 2.0 * mean


@inline
def gamma(target: float, score: float, first: float, second: float) -> tuple[float, float, float]:
    excess = log(greater(target, TINY)) - score
    ratio = exp(excess)
    return greater(2.0 * ((ratio - 1.0) - excess), 0.0), 2.0 * (1.0 - ratio), 2.0 * ratio


@inline
def tweedie(target: float, score: float, above_one: float, below_two: float) -> tuple[float, float, float]:
    observed, expected = target * exp(score * -above_one), exp(score * below_two)
    least = choose(target > 0.0, exp(log(greater(target, TINY)) * below_two), 0.0)
    value = (observed - least) * (2.0 / above_one) + (expected - least) * (2.0 / below_two)
    return greater(value, 0.0), 2.0 * (expected - observed), 2.0 * (expected * below_two + observed * above_one)


class Deviance(ScalarLoss):
    """Newton steps and penalties use half of it: the negative log-likelihood."""

    power: float

    @property
    def maths(self) -> Any:
        return poisson if self.power == 1 else gamma if self.power == 2 else tweedie

    @property
    def settings(self) -> list[tuple[float, float]]:
        return [(self.power - 1.0, 2.0 - self.power)]

    @property
    def link(self) -> Link:
        return Log()

    @property
    def newton_factors(self) -> tuple[float, float]:
        return 0.5, 0.5

    @property
    def step_limit(self) -> float:
        return LOG_STEP_LIMIT

    @property
    def target_words(self) -> str:
        return "numbers above 0" if self.power == 2 else "numbers from 0 up"

    def is_valid_target(self, y: np.ndarray) -> np.ndarray:
        return np.isfinite(y) & (y > 0 if self.power == 2 else y >= 0)

    def penalty_unit(self, y: np.ndarray, weights: np.ndarray | None) -> float:
        """A row's curvature, or where most targets are 0, that of as many rows as hold one event."""
        if not (mean := weighted_mean(y, weights)):
            raise ValueError(f"y is 0 in every row, so {self!r} has no mean whose logarithm it could learn.")
        return weighted_mean(np.square(y / mean), weights) * exp((2.0 - self.power) * log(mean))

    def best_constant(self, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        return log(weighted_mean(y, sample_weight) or SMALLEST_RATIO)

    def exact_shifts(self, runs: Runs, output: int) -> np.ndarray | None:
        if not as_compiled(self):
            return None
        observed = runs.totals(runs.y * exp_of((1.0 - self.power) * runs.raw))
        return log_of(np.maximum(observed / runs.totals(exp_of((2.0 - self.power) * runs.raw)), SMALLEST_RATIO))


class Poisson(Deviance):
    """For counts, or any target from 0 up whose variance follows its mean."""

    power = 1.0


class Gamma(Deviance):
    """For amounts above 0 whose spread follows their mean."""

    power = 2.0


@dataclass(frozen=True)
class Tweedie(Deviance):
    """For amounts that are often 0, with a variance that follows the mean to a `power` from 1 to 2."""

    power: float = 1.5

    def __post_init__(self) -> None:
        check_setting(self, "power", "a number from 1 to 2", lambda power: 1 <= power <= 2)
