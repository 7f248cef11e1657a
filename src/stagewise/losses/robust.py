"""Smooth losses of the residual: Huber's and Student's, which outliers pull on less, and expectiles.

The first two give gradient / residual as their curvature. That parabola lies above the loss, so no step overshoots.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from stagewise.losses.compiled import ScalarLoss, weighted_mean
from stagewise.losses.search import Runs
from stagewise.losses.selection import quantile
from stagewise.losses.settings import ScaledLoss, check_setting
from stagewise.runtime.elementary import log
from stagewise.runtime.intrinsics import choose, greater, lesser
from stagewise.runtime.jit import inline

# Times the median absolute residual.
_HUBER_DELTA = 2.0  # 1.345 deviations of normal noise, at which the estimate is 95% as efficient as the mean
_STUDENT_SCALE = 1.35  # exact for 4 degrees of freedom


def median_deviation(residuals: np.ndarray, weights: np.ndarray | None) -> float:
    """From the median; or the mean deviation, if most residuals are the same."""
    sizes = np.abs(residuals - quantile(residuals, weights))
    return quantile(sizes, weights) or weighted_mean(sizes, weights)


class _Location(ScalarLoss):
    def best_constant(self, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Searched for from the median, where a loss that is not convex has the minimum that is wanted."""
        y, weights = np.asarray(y, np.float64), None if sample_weight is None else np.asarray(sample_weight, np.float64)
        middle = quantile(y, weights)
        return middle + float(self.best_shifts(Runs.whole(y - middle, np.zeros(len(y)), weights))[0])


@inline
def huber(target: float, score: float, delta: float, _: float) -> tuple[float, float, float]:
    error = score - target
    slope = lesser(greater(error, -delta), delta)
    return slope * (error - 0.5 * slope), slope, delta / greater(abs(error), delta)


@dataclass(frozen=True)
class Huber(ScaledLoss, _Location):
    """Half the squared error up to `delta`, and straight from there."""

    delta: float | str = "auto"
    scale_name = "delta"
    row_terms = huber

    @property
    def settings(self) -> list[tuple[float, float]]:
        return [(self.width, 0.0)]

    def measure_scale(self, y: np.ndarray, weights: np.ndarray | None, raw: np.ndarray) -> float:
        return _HUBER_DELTA * median_deviation(y - raw, weights)


@inline
def student_t(target: float, score: float, spread: float, _: float) -> tuple[float, float, float]:
    error = score - target
    ratio = lesser(error * error / spread, 1e300)
    weight = 1.0 / (1.0 + ratio)
    logarithm = choose(ratio < 1e-6, ratio * (1.0 - 0.5 * ratio), log(1.0 + ratio))
    return (0.5 * spread) * logarithm, error * weight, weight


@dataclass(frozen=True)
class StudentT(ScaledLoss, _Location):
    """ln(1 + (y - F)² / (df scale²)), times df scale² / 2 so that it is half the squared error near 0."""

    df: float = 4.0
    scale: float | str = "auto"
    row_terms = student_t

    def __post_init__(self) -> None:
        super().__post_init__()
        check_setting(self, "df", "a number from 0.01 to a million", lambda df: 0.01 <= df <= 1e6)

    @property
    def settings(self) -> list[tuple[float, float]]:
        return [(self.df * self.width * self.width, 0.0)]

    def measure_scale(self, y: np.ndarray, weights: np.ndarray | None, raw: np.ndarray) -> float:
        return _STUDENT_SCALE * median_deviation(y - raw, weights)


@inline
def expectile(target: float, score: float, level: float, _: float) -> tuple[float, float, float]:
    error = score - target
    weight = choose(error > 0.0, 1.0 - level, level)
    return weight * error * error, 2.0 * weight * error, 2.0 * weight


@dataclass(frozen=True)
class Expectile(_Location):
    """The squared error, times `level` where y is above F and 1 - `level` where it is below."""

    level: float = 0.5
    row_terms = expectile

    def __post_init__(self) -> None:
        check_setting(self, "level", "above 0 and below 1", lambda level: 0 < level < 1)

    @property
    def settings(self) -> list[tuple[float, float]]:
        return [(self.level, 0.0)]
