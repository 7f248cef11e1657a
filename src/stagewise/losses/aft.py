"""Accelerated failure time: ln T = F + scale Z. The columns of y are the bounds of T, from 0 to infinity."""

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from stagewise.losses.compiled import CompiledLoss, weighted_mean
from stagewise.losses.links import Link, Log, sigmoid
from stagewise.losses.rows import LossRows
from stagewise.losses.search import Runs
from stagewise.losses.settings import ScaledLoss
from stagewise.runtime.arrays import TINY, log_of
from stagewise.runtime.elementary import exp, exp_fraction, log, log_one_plus
from stagewise.runtime.intrinsics import choose, greater, lesser
from stagewise.runtime.jit import inline, kernel
from stagewise.runtime.moves import N_FLOATS, load_floats, store_floats

_HALF_LOG_TAU = 0.5 * log(2 * math.pi)
_REACH, _NEVER, _ALWAYS = 30.0, -700.0, 100.0  # values of Z: where the loss turns straight, and its two infinities
_NARROW = 1e-5  # an interval of Z that is measured by the density at its start
# (z + 4) times Mills' ratio at z >= 0, as a polynomial in (z - 4) / (z + 4): Chebyshev interpolation, highest first.
_MILLS = (
    *(-2.2379026631824672e-07, 1.5032916659644494e-07, 2.254851703279807e-06, -8.054196061695822e-07),
    *(-1.4535180854282866e-05, 1.1123041632446177e-06, 8.791751083157981e-05, -4.410647892743529e-06),
    *(-0.0005792083725102179, 0.00033412185235448527, 0.00408784393518713, -0.00872227214812968),
    *(-0.018900449724904102, 0.15139176010381333, -0.4675409630407117, 0.9704095549495393),
    *(-1.5237709108197253, 1.893219063307981),
)

# Each distribution gives, at z: -ln(survival), the hazard, and -ln(density) with its two derivatives.
Tail = tuple[float, float, float, float, float]


@inline
def _normal(z: float) -> Tail:
    inverse = 1.0 / (abs(z) + 4.0)
    place, mills = 1.0 - 8.0 * inverse, z * 0.0
    for coefficient in _MILLS:
        mills = mills * place + coefficient
    mills, surprise = mills * inverse, 0.5 * z * z + _HALF_LOG_TAU
    density = exp(-surprise)
    beyond = density * mills
    logarithm = log(choose(z > 0.0, mills, 1.0 - beyond))
    cumulative = choose(z > 0.0, surprise - logarithm, choose(beyond < 1e-6, beyond * (1.0 + 0.5 * beyond), -logarithm))
    return cumulative, choose(z > 0.0, 1.0, density) / choose(z > 0.0, mills, 1.0 - beyond), surprise, z, z * 0.0 + 1.0


@inline
def _logistic(z: float) -> Tail:
    above, below = sigmoid(z)
    top, bottom = exp_fraction(-abs(z))
    rest = log_one_plus(top, bottom)
    return greater(z, 0.0) + rest, below, abs(z) + 2.0 * rest, below - above, 2.0 * above * below


@inline
def _extreme(z: float) -> Tail:
    hazard = exp(z)
    return hazard, hazard, hazard - z, hazard - 1.0, hazard


_TAILS = {"normal": _normal, "logistic": _logistic, "extreme": _extreme}


@functools.cache
def _interval_kernel(tail: Any) -> kernel:
    def fill(rows: LossRows, start: int, stop: int) -> None:
        scores, per_scale, log_scale = rows.scores[start:stop], rows.settings[0], rows.settings[1]
        lowers, uppers = rows.targets[start:stop], rows.targets[len(rows.scores) :][start:stop]
        for row in range(0, len(scores), N_FLOATS):
            score, lower, upper = load_floats(scores, row), load_floats(lowers, row), load_floats(uppers, row)
            first = choose(lower > 0.0, (log(greater(lower, TINY)) - score) * per_scale, -math.inf)
            last = choose(upper < math.inf, (log(greater(upper, TINY)) - score) * per_scale, math.inf)
            moved = greater(-_REACH - last, 0.0) - greater(first - _REACH, 0.0)
            first, last = greater(first + moved, _NEVER), lesser(last + moved, _ALWAYS)
            cumulative, hazard, surprise, slope, bend = tail(first)
            last_cumulative, last_hazard, _, last_slope, _ = tail(last)
            passed = last_cumulative - cumulative
            left = exp(-passed)  # the share of those alive at the start who outlive the interval
            within = greater(choose(passed < 1e-5, passed * (1.0 - 0.5 * passed), 1.0 - left), TINY)
            pull = (hazard - left * last_hazard) / within
            turn = pull * pull - (slope * hazard - left * last_slope * last_hazard) / within
            is_narrow = last - first < _NARROW
            logarithm = log(choose(is_narrow, greater(last - first, 1e-17), within))
            value = choose(lower == upper, surprise + log_scale, choose(is_narrow, surprise, cumulative) - logarithm)
            pull, turn = choose(is_narrow, slope, pull), choose(is_narrow, bend, greater(turn, 0.0))
            store_floats(rows.values, row, value + abs(moved * pull))
            store_floats(rows.gradients, row, pull * -per_scale)
            store_floats(rows.curvatures, row, turn * (per_scale * per_scale))

    return kernel(fill, tail.__name__)


def _typical_log_time(y: np.ndarray) -> np.ndarray:
    """Of each row that bounds its time at all."""
    times = np.where(y[:, 1] < np.inf, y[:, 1], y[:, 0])
    return log_of(np.where(times > 0, times, times.max()))


@dataclass(frozen=True)
class AFT(ScaledLoss, CompiledLoss):
    """The negative log-likelihood of ln T. Z is "normal", "logistic", or "extreme" for Weibull times."""

    distribution: str = "normal"
    scale: float | str = "auto"
    runs_on_card = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.distribution, str) or self.distribution not in _TAILS:
            raise ValueError(f"AFT: distribution must be one of {list(_TAILS)}, not {self.distribution!r}.")

    @property
    def kernel(self) -> kernel:
        return _interval_kernel(_TAILS[self.distribution])

    @property
    def settings(self) -> list[tuple[float, float]]:
        return [(1.0 / self.width, log(self.width))]

    @property
    def link(self) -> Link:
        return Log()

    @property
    def n_targets(self) -> int:
        return 2

    @property
    def newton_factors(self) -> tuple[float, float]:
        return self.width * self.width, self.width * self.width

    @property
    def step_limit(self) -> float:
        return 10.0 * self.width

    @property
    def target_words(self) -> str:
        return "bounds with 0 <= lower <= upper, and no event at time 0"

    def is_valid_target(self, y: np.ndarray) -> np.ndarray:
        self.check_shape(y)
        lower, upper = y.T
        return np.isfinite(lower) & (lower >= 0) & (upper >= lower) & (upper > 0)

    def best_constant(self, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        y, weights = np.asarray(y, np.float64), None if sample_weight is None else np.asarray(sample_weight, np.float64)
        start = weighted_mean(_typical_log_time(y), weights)
        return start + float(
            self.best_shifts(Runs.whole(y, np.full(len(y), start), weights), 0, _REACH * self.width)[0]
        )

    def measure_scale(self, y: np.ndarray, weights: np.ndarray | None, raw: np.ndarray) -> float:
        """By maximum likelihood."""
        from scipy.optimize import minimize

        start = raw + weighted_mean(_typical_log_time(y) - raw, weights)

        def loss(point: np.ndarray) -> float:
            return weighted_mean(self.with_scale(exp(float(point[1]))).value(y, start + point[0]), weights)

        options = {"initial_simplex": [[0, 0], [0.5, 0], [0, -0.5]], "xatol": 0.005, "fatol": np.inf}
        best = minimize(loss, [0, 0], method="Nelder-Mead", bounds=[(-50, 50), (-5, 4)], options=options)
        return exp(float(best.x[1]))
