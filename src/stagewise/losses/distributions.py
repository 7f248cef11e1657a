"""Negative log-likelihoods with two learned parameters: the first gives the mean, and the second the spread."""

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from stagewise.losses.compiled import CompiledLoss, weighted_mean
from stagewise.losses.links import Link
from stagewise.losses.rows import LossRows
from stagewise.losses.search import Runs
from stagewise.losses.settings import ScaledLoss
from stagewise.losses.tweedie import LOG_STEP_LIMIT, SMALLEST_RATIO
from stagewise.runtime.arrays import exp_of
from stagewise.runtime.elementary import exp, log
from stagewise.runtime.intrinsics import choose, greater, lesser
from stagewise.runtime.jit import inline, kernel
from stagewise.runtime.moves import N_FLOATS, load_floats, store_floats

_HALF_LOG_TAU = 0.5 * log(2 * math.pi)
_LEAST_SCALE = 1e-6  # as a share of `unit`: the likelihood of rows that are fitted exactly has no maximum
DISPERSION_REACH = 12.0  # of its logarithm. Further down, the terms of the likelihood would cancel to noise.
_LEAST_INFORMATION = 0.02  # so that counts which say next to nothing of their dispersion move it little


@functools.cache
def _pair_kernel(pair_terms: Any) -> kernel:
    def fill(rows: LossRows, start: int, stop: int) -> None:
        targets, stride, setting = rows.targets[start:stop], len(rows.values), rows.settings[0]
        firsts, seconds = rows.scores[start:stop], rows.scores[len(rows.targets) :][start:stop]
        for row in range(0, len(targets), N_FLOATS):
            terms = pair_terms(load_floats(targets, row), load_floats(firsts, row), load_floats(seconds, row), setting)
            store_floats(rows.values, row, terms[0])
            store_floats(rows.gradients[:stride], row, terms[1])
            store_floats(rows.curvatures[:stride], row, terms[2])
            store_floats(rows.gradients[stride:], row, terms[3])
            store_floats(rows.curvatures[stride:], row, terms[4])

    return kernel(fill, pair_terms.__name__)


class FirstScore(Link):
    """The prediction is the first of two scores."""

    def inverse(self, raw: ArrayLike) -> np.ndarray:
        return np.array(np.asarray(raw)[..., 0], np.float64)


class LogFirstScore(Link):
    """The first of two scores is the logarithm of the prediction."""

    def inverse(self, raw: ArrayLike) -> np.ndarray:
        return exp_of(np.asarray(raw)[..., 0])


class Distribution(CompiledLoss):
    """`row_terms` takes a target, two scores and a setting, and gives the value and each score's two derivatives."""

    runs_on_card = False

    @property
    def kernel(self) -> kernel:
        return _pair_kernel(self.maths)

    @property
    def n_outputs(self) -> int:
        return 2

    @property
    def n_locations(self) -> int:
        return 1

    def distribution(self, raw: np.ndarray) -> Any:
        """A frozen SciPy distribution, with parameters for each row of these raw scores."""
        raise NotImplementedError


@inline
def normal(target: float, mean: float, log_scale: float, unit: float) -> tuple[float, float, float, float, float]:
    error, precision, floor = mean - target, exp(-2.0 * log_scale), _LEAST_SCALE * unit
    square = (error * error + floor * floor) * precision
    # The scale's curvature is halfway from the expected to the observed one, which keeps its step between -1 and 1.
    return (
        log_scale + 0.5 * square + (_HALF_LOG_TAU - log(unit)),
        error * precision,
        precision,
        1.0 - square,
        1.0 + square,
    )


@dataclass(frozen=True)
class Normal(ScaledLoss, Distribution):
    """The scores are the mean and the logarithm of the standard deviation. The loss measures y in `unit`."""

    unit: float | str = "auto"
    scale_name, follows_residuals = "unit", False
    row_terms = normal

    @property
    def settings(self) -> list[tuple[float, float]]:
        return [(self.width, 0.0)]

    @property
    def link(self) -> Link:
        return FirstScore()

    @property
    def output_names(self) -> list[str]:
        return ["mean", "log scale"]

    @property
    def output_factors(self) -> np.ndarray:
        return np.array([self.width * self.width, 0.5])

    def measure_scale(self, y: np.ndarray, weights: np.ndarray | None, raw: np.ndarray) -> float:
        return math.sqrt(weighted_mean(np.square(y - raw - weighted_mean(y - raw, weights)), weights))

    def best_constant(self, y: ArrayLike, sample_weight: ArrayLike | None = None) -> np.ndarray:
        mean = weighted_mean(y, sample_weight)
        variance = weighted_mean(np.square(np.subtract(y, mean)), sample_weight) + (_LEAST_SCALE * self.width) ** 2
        return np.array([mean, 0.5 * log(variance)])

    def correction(self, y: np.ndarray, weights: np.ndarray | None, raw: np.ndarray) -> np.ndarray:
        """Training rows lie closer to the mean than new ones, which makes the scale too small."""
        squares = 1.0 - self.gradient(y, raw)[:, 1]
        return np.array([0.0, 0.5 * log(weighted_mean(squares, weights))])

    def distribution(self, raw: np.ndarray) -> Any:
        from scipy import stats

        return stats.norm(raw[:, 0], exp_of(raw[:, 1]))


@inline
def _log_gamma(x: float) -> tuple[float, float, float]:
    """Stirling's series at x + 8, and the recurrence back down.

    ln Γ(x) is the first result less the logarithm of the second, and the third is its derivative. The second is left
    for the caller, since one logarithm serves several of them.
    """
    product, slope = x, x * 0.0 + 1.0
    for step in range(1, 8):
        product, slope = product * (x + float(step)), slope * (x + float(step)) + product
    far = x + 8.0
    logarithm, inverse = log(far), 1.0 / far
    square = inverse * inverse
    series = inverse * (1 / 12 - square * (1 / 360 - square * (1 / 1260 - square * (1 / 1680))))
    series_slope = square * (1 / 12 - square * (1 / 120 - square * (1 / 252 - square * (1 / 240))))
    value = (far - 0.5) * logarithm - far + _HALF_LOG_TAU + series
    return value, product, logarithm - 0.5 * inverse - series_slope - slope / product


@inline
def negative_binomial(
    target: float, log_mean: float, given: float, _: float
) -> tuple[float, float, float, float, float]:
    log_dispersion = lesser(greater(given, -DISPERSION_REACH), DISPERSION_REACH)
    mean, shape = exp(lesser(log_mean, 300.0)), exp(-log_dispersion)
    share, log_excess = mean / (mean + shape), log(1.0 + mean / shape)
    joint, joint_product, joint_slope = _log_gamma(target + shape)
    (own, own_product, own_slope), count = _log_gamma(shape), _log_gamma(target + 1.0)
    ways = joint - own - count[0] + log(own_product * count[1] / joint_product)
    value = (shape + target) * log_excess - target * (log_mean + log_dispersion) - ways
    kept = shape / (mean + shape)
    pull = (mean - target) * kept
    slope = shape * (joint_slope - own_slope - log_excess) + pull
    slope = choose((given - log_dispersion) * slope < 0.0, 0.0, slope)  # never further out of reach
    information = 0.25 * share * share + 0.5 * slope * slope + _LEAST_INFORMATION
    return value, pull, (shape + target) * share * kept, slope, information


class NegativeBinomial(Distribution):
    """The scores are the logarithms of the mean m and the dispersion a. The variance is m + a m²."""

    row_terms = negative_binomial

    @property
    def link(self) -> Link:
        return LogFirstScore()

    @property
    def output_names(self) -> list[str]:
        return ["log mean", "log dispersion"]

    @property
    def step_limit(self) -> float:
        return LOG_STEP_LIMIT

    @property
    def takes_exposure(self) -> bool:
        return True

    @property
    def target_words(self) -> str:
        return "whole numbers from 0 to 1e15"

    def is_valid_target(self, y: np.ndarray) -> np.ndarray:
        return (y >= 0) & (y <= 1e15) & (y == np.floor(y))

    def best_constant(self, y: ArrayLike, sample_weight: ArrayLike | None = None) -> np.ndarray:
        counts, places = np.unique(np.asarray(y, np.float64), return_inverse=True)
        weights = np.bincount(places, None if sample_weight is None else np.asarray(sample_weight)).astype(np.float64)
        log_mean = log(weighted_mean(counts, weights) or SMALLEST_RATIO)
        runs = Runs.whole(counts, np.tile([log_mean, 0.0], (len(counts), 1)), weights)
        return np.array([log_mean, self.best_shifts(runs, 1, 0.5 * DISPERSION_REACH)[0]])

    def distribution(self, raw: np.ndarray) -> Any:
        from scipy import stats

        shape = exp_of(-np.clip(raw[:, 1], -DISPERSION_REACH, DISPERSION_REACH))
        return stats.nbinom(shape, shape / (shape + exp_of(raw[:, 0])))
