"""Which rows a round learns from.

GOSS and MVS keep a row with a chance that rises with its gradient, and divide its slopes by that chance. Sums are
thus unbiased whatever the chances are, so it is enough to set these from a few thousand rows.
"""

import math
from typing import NamedTuple

import numpy as np

from stagewise.boosting.holder import Targets, Totals
from stagewise.boosting.scores import ScoredRows
from stagewise.runtime.hashing import HASH_RANGE, mix
from stagewise.runtime.intrinsics import choose, greater, lesser
from stagewise.runtime.jit import kernel
from stagewise.runtime.memory import Span, Struct

_ROW_DRAW, _PROBE_DRAW = -2, -6  # of the round's key
_PROBED_ROWS, _TILE_ROWS = 4096, 2048
_TOP_SHARE = 2 / 3  # of a GOSS sample
_LEAST_CHANCE = 1 / 16  # under MVS, as a share of `subsample`: it bounds the sums


class Sample(NamedTuple):
    """The rows whose factor is not 0; or, without factors, those whose hash is below the threshold."""

    key: int
    threshold: int
    factors: np.ndarray | None  # which the slopes have been multiplied by
    magnitudes: list[tuple[float, float]]  # by output: bounds on the sums of absolute gradients, and of hessians

    def rows_and_weights(self, targets: Targets) -> tuple[np.ndarray | slice, np.ndarray | None]:
        weights = targets.training[1]
        if self.factors is not None:
            rows = np.flatnonzero(self.factors)
            return rows, self.factors[rows] * (1.0 if weights is None else weights[rows])
        if self.threshold >= HASH_RANGE:
            return slice(targets.n_training), weights
        rows = np.flatnonzero(mix(self.key, np.arange(targets.n_training)) < self.threshold)
        return rows, None if weights is None else weights[rows]


class Sampler:
    """Uniform sampling. `factors` are those of `ScoredRows`."""

    def __init__(self, share: float, factors: tuple[float, float]) -> None:
        self._share, self._threshold, self._factors = share, round(share * HASH_RANGE), factors

    def draw(self, key: int, totals: Totals) -> Sample:
        gradient_factor, hessian_factor = self._factors
        magnitudes = [(each * gradient_factor, curvature * hessian_factor) for each, curvature in totals.magnitudes]
        return Sample(mix(key, _ROW_DRAW), self._threshold, None, magnitudes)


class _Draw(Struct):
    """A row's size is the root of g² + (balance h)², summed over outputs."""

    key: int
    balance: float
    certain_above: float  # a row of a larger size is always kept
    chance_per_size: float  # for the others
    least_chance: float
    slopes: Span[float]
    factors: Span[float]


class GradientSampler(Sampler):
    """GOSS, or else MVS."""

    def __init__(self, share: float, rows: ScoredRows, is_goss: bool) -> None:
        super().__init__(share, rows.factors)
        self._rows, self._is_goss, self._row_factors = rows, is_goss, np.empty(rows.targets.n_training)
        self._draw = _Draw(slopes=rows.slopes, factors=self._row_factors)

    def draw(self, key: int, totals: Totals) -> Sample:
        sample, n_rows = super().draw(key, totals), len(self._row_factors)
        gradients, hessians = map(math.fsum, zip(*sample.magnitudes, strict=True))
        balance = 0.0 if self._is_goss or not hessians else gradients / hessians
        probed = self._rows.slopes
        if n_rows > _PROBED_ROWS:
            probed = probed.take(mix(mix(key, _PROBE_DRAW), np.arange(_PROBED_ROWS)) * n_rows >> 32, axis=1)
        sizes = np.sort(np.sqrt(sum(each[:, 0] ** 2 + (balance * each[:, 1]) ** 2 for each in probed)))
        certain_above, chance_per_size, least = (_goss if self._is_goss else _mvs)(sizes, self._share)
        self._draw.assign(key=sample.key, balance=balance, certain_above=certain_above)
        self._draw.assign(chance_per_size=chance_per_size, least_chance=least)
        self._rows.team.run(_draw_tile, self._draw, -(-n_rows // _TILE_ROWS))
        magnitudes = [(each / least, hessian / least) for each, hessian in sample.magnitudes]
        return Sample(sample.key, HASH_RANGE, self._row_factors, magnitudes)


def _goss(sizes: np.ndarray, share: float) -> tuple[float, float, float]:
    """From ascending sizes. Rows that tie at the border are left to chance, which then makes up their share."""
    border = sizes[-1 - int(len(sizes) * share * _TOP_SHARE)]
    certain = np.count_nonzero(sizes > border) / len(sizes)
    return border, 0.0, (share - certain) / (1 - certain)


def _mvs(sizes: np.ndarray, share: float) -> tuple[float, float, float]:
    """The μ for which min(1, size / μ) has the mean `share`: the least of those for each count of certain rows."""
    left_to_chance = share * len(sizes) - np.arange(len(sizes))[::-1]
    is_possible = left_to_chance > 0
    border = (np.cumsum(sizes)[is_possible] / left_to_chance[is_possible]).min()
    return (border, 1 / border, share * _LEAST_CHANCE) if border > 1e-300 else (0.0, 0.0, share)


@kernel
def _draw_tile(draw: _Draw, tile: int, thread: int) -> None:
    first, stride = tile * _TILE_ROWS, 2 * len(draw.factors)
    factors = draw.factors[first : lesser(first + _TILE_ROWS, len(draw.factors))]
    key, balance, border = draw.key, draw.balance, draw.certain_above
    per_size, least = draw.chance_per_size, draw.least_chance
    for row in range(len(factors)):
        factors[row] = 0.0
    for start in range(2 * first, len(draw.slopes), stride):
        slopes = draw.slopes[start:]
        for row in range(len(factors)):
            gradient, hessian = slopes[2 * row], balance * slopes[2 * row + 1]
            factors[row] += gradient * gradient + hessian * hessian
    for row in range(len(factors)):
        size = math.sqrt(factors[row])
        chance = choose(size > border, 1.0, greater(size * per_size, least))
        factors[row] = choose(mix(key, first + row) < chance * HASH_RANGE, 1.0 / chance, 0.0)
    for start in range(2 * first, len(draw.slopes), stride):
        slopes = draw.slopes[start:]
        for row in range(len(factors)):
            slopes[2 * row] *= factors[row]
            slopes[2 * row + 1] *= factors[row]
