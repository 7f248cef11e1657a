"""Absolute error and quantiles. They have no curvature, so leaves are quantiles of their rows' residuals."""

from dataclasses import dataclass
from operator import call
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from stagewise.losses.compiled import ScalarLoss, as_compiled
from stagewise.losses.links import Identity, Link, Sorted
from stagewise.losses.radix import shared_quantiles
from stagewise.losses.search import Runs
from stagewise.losses.selection import quantile, run_quantiles
from stagewise.losses.settings import checked
from stagewise.runtime.intrinsics import choose
from stagewise.runtime.jit import inline


@inline
def pinball(target: float, score: float, under: float, over: float) -> tuple[float, float, float]:
    """`under` and `over` are the costs of a unit of error on either side."""
    error = score - target
    slope = choose(error > 0.0, over, choose(error < 0.0, -under, 0.0))
    return slope * error, slope, 0.0


class Pinball(ScalarLoss):
    row_terms = pinball
    steepness: ClassVar[float] = 1.0
    levels: Any  # one for each output

    @property
    def settings(self) -> list[tuple[float, float]]:
        return [(self.steepness * level, self.steepness * (1.0 - level)) for level in self.levels]

    @property
    def usual_step(self) -> str:
        return "line_search"

    def best_constant(self, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float | np.ndarray:
        weights = None if sample_weight is None else np.asarray(sample_weight)
        constants = [quantile(np.asarray(y), weights, level) for level in self.levels]
        return np.array(constants) if len(constants) > 1 else constants[0]

    def exact_shifts(self, runs: Runs, output: int, l1: float = 0.0, l2: float = 0.0) -> np.ndarray | None:
        if not as_compiled(self):
            return None
        residuals = runs.y - (runs.raw if runs.raw.ndim == 1 else runs.raw[:, output])
        aim = self.levels[output], l1 / self.steepness, l2
        if runs.combine is call:
            return run_quantiles(residuals, runs.weights, runs.lengths, *aim)
        return shared_quantiles(runs, residuals, *aim)

    def best_shifts(
        self, runs: Runs, output: int = 0, bound: float = np.inf, l1: float = 0.0, l2: float = 0.0
    ) -> np.ndarray:
        """L2 shrinks a step by weight / (weight + l2), as for squared error. A true penalty would follow y's unit."""
        exact = self.exact_shifts(runs, output, l1, l2)
        return super().best_shifts(runs, output, bound, l1, l2) if exact is None else np.clip(exact, -bound, bound)


class AbsoluteError(Pinball):
    """|y - F|, for the median."""

    steepness = 2.0
    levels = (0.5,)


@dataclass(frozen=True)
class Quantile(Pinball):
    """The pinball loss, summed over one level or several. Predictions for several are sorted, so they never cross."""

    levels: Any = 0.5

    def __post_init__(self) -> None:
        given = list(self.levels) if np.ndim(self.levels) == 1 else [self.levels]
        levels = tuple(checked(self, "a level", each, "above 0 and below 1", lambda at: 0 < at < 1) for each in given)
        if not levels or list(levels) != sorted(set(levels)):
            raise ValueError(f"Quantile: levels must be one or more rising numbers, not {self.levels!r}.")
        object.__setattr__(self, "levels", levels)

    @property
    def link(self) -> Link:
        return Sorted() if len(self.levels) > 1 else Identity()

    @property
    def n_outputs(self) -> int:
        return len(self.levels)

    @property
    def output_names(self) -> list[str]:
        return [f"quantile {level}" for level in self.levels]

    def correction(self, y: np.ndarray, weights: np.ndarray | None, raw: np.ndarray) -> np.ndarray:
        """Training rows lie closer to the model than new ones, which draws its quantiles toward the median."""
        return np.array([quantile(y - own, weights, level) for own, level in zip(raw.T, self.levels, strict=True)])
