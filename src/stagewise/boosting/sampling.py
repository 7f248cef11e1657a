"""Which rows a round learns from.

GOSS and MVS keep a row with a chance that rises with its gradient, and divide its slopes by that chance. Sums are
thus unbiased whatever the chances are, so it is enough to set these from a few thousand rows.
"""

import math
from typing import NamedTuple

import numpy as np

from stagewise.boosting.holder import CpuHolder, Totals, told
from stagewise.boosting.scores import ScoredRows
from stagewise.runtime.hashing import HASH_RANGE, PROBE_DRAW, ROW_DRAW, mix, row_hash
from stagewise.runtime.intrinsics import choose, greater, lesser
from stagewise.runtime.jit import inline, kernel
from stagewise.runtime.memory import Int32, Span, Struct

_PROBED_ROWS, _TILE_ROWS = 4096, 2048
_TOP_SHARE = 2 / 3  # of a GOSS sample
_LEAST_CHANCE = 1 / 16  # under MVS, as a share of `subsample`: it bounds the sums


class Sample(NamedTuple):
    """The rows whose `row_factors` are not 0; or, if they have none, those whose hash is below the threshold."""

    key: int
    threshold: int
    magnitudes: list[tuple[float, float]]  # by output: bounds on the sums of absolute gradients, and of hessians

    def rows_and_weights(self, scored: ScoredRows) -> tuple[np.ndarray | slice, np.ndarray | None]:
        n_rows, weights = scored.targets.n_training, scored.targets.training[1]
        if scored.draws_by_size:
            rows = np.flatnonzero(scored.row_factors)
            return rows, scored.row_factors[rows] * (1.0 if weights is None else weights[rows])
        if self.threshold >= HASH_RANGE:
            return slice(n_rows), weights
        numbers = scored.numbers.astype(np.int64) if len(scored.numbers) else np.arange(n_rows)
        rows = np.flatnonzero(mix(self.key, numbers) < self.threshold)
        return rows, None if weights is None else weights[rows]


class Drawn(Struct):
    """A `Sample`, as kernels see it."""

    key: int
    threshold: int
    factors: Span[float]
    numbers: Span[Int32]

    def become(self, sample: Sample, rows: ScoredRows) -> None:
        self.assign(key=sample.key, threshold=sample.threshold, factors=rows.row_factors, numbers=rows.numbers)


@inline
def is_drawn(drawn: Drawn, row: int) -> bool:
    if len(drawn.factors):
        return drawn.factors[row] > 0.0
    return drawn.threshold >= HASH_RANGE or row_hash(drawn.key, drawn.numbers, row) < drawn.threshold


class Sampler:
    """Uniform sampling. `factors` are those of `ScoredRows`."""

    def __init__(self, share: float, factors: tuple[float, float]) -> None:
        self._share, self._threshold, self._factors = share, round(share * HASH_RANGE), factors

    def draw(self, key: int, totals: Totals) -> Sample:
        gradient_factor, hessian_factor = self._factors
        magnitudes = [(each * gradient_factor, curvature * hessian_factor) for each, curvature in totals.magnitudes]
        return Sample(mix(key, ROW_DRAW), self._threshold, magnitudes)


class _Draw(Struct):
    """A row's size is the root of g² + (balance h)², summed over outputs."""

    key: int
    balance: float
    certain_above: float  # a row of a larger size is always kept
    chance_per_size: float  # for the others
    least_chance: float
    slopes: Span[float]
    factors: Span[float]
    numbers: Span[Int32]


class _Draws:
    """The rows' side of a `GradientSampler`."""

    def __init__(self, rows: ScoredRows) -> None:
        rows.draw_by(np.ones(rows.targets.n_training))
        self._rows, self._draw = rows, _Draw(slopes=rows.slopes, factors=rows.row_factors, numbers=rows.numbers)

    def sizes(self, wanted: np.ndarray, balance: float) -> np.ndarray:
        """Of the rows with these numbers; 0 for those that another block has."""
        numbers, sizes, is_own, own = self._rows.numbers, np.zeros(len(wanted)), slice(None), wanted
        if self._rows.targets.numbers is not None:
            own = numbers.searchsorted(wanted.astype(np.int32))
            is_own = numbers.searchsorted(wanted.astype(np.int32), "right") > own  # type: ignore[assignment]
        slopes = self._rows.slopes.take(own[is_own], axis=1)
        sizes[is_own] = np.sqrt(sum(each[:, 0] ** 2 + (balance * each[:, 1]) ** 2 for each in slopes))
        return sizes

    @told
    def draw(self, key: int, balance: float, certain_above: float, chance_per_size: float, least: float) -> None:
        self._draw.assign(key=key, balance=balance, certain_above=certain_above)
        self._draw.assign(chance_per_size=chance_per_size, least_chance=least)
        self._rows.team.run(_draw_tile, self._draw, -(-self._rows.targets.n_training // _TILE_ROWS))


class GradientSampler(Sampler):
    """GOSS, or else MVS."""

    def __init__(
        self, share: float, factors: tuple[float, float], rows: CpuHolder | ScoredRows, n_rows: int, is_goss: bool
    ) -> None:
        super().__init__(share, factors)
        self._draws, self._n_rows, self._is_goss = rows.hand(_Draws), n_rows, is_goss

    def draw(self, key: int, totals: Totals) -> Sample:
        sample, probed = super().draw(key, totals), np.arange(min(self._n_rows, _PROBED_ROWS))
        gradients, hessians = map(math.fsum, zip(*sample.magnitudes, strict=True))
        balance = 0.0 if self._is_goss or not hessians else gradients / hessians
        if self._n_rows > _PROBED_ROWS:
            probed = mix(mix(key, PROBE_DRAW), probed) * self._n_rows >> 32
        sizes = np.sort(self._draws.sizes(probed, balance))
        certain_above, chance_per_size, least = (_goss if self._is_goss else _mvs)(sizes, self._share)
        self._draws.draw(sample.key, balance, certain_above, chance_per_size, least)
        return Sample(sample.key, HASH_RANGE, [(each / least, hessian / least) for each, hessian in sample.magnitudes])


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
    per_size, least, numbers = draw.chance_per_size, draw.least_chance, draw.numbers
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
        factors[row] = choose(row_hash(key, numbers, first + row) < chance * HASH_RANGE, 1.0 / chance, 0.0)
    for start in range(2 * first, len(draw.slopes), stride):
        slopes = draw.slopes[start:]
        for row in range(len(factors)):
            slopes[2 * row] *= factors[row]
            slopes[2 * row + 1] *= factors[row]
