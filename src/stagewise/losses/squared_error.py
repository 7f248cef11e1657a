"""Squared error."""

import numpy as np
from numpy.typing import ArrayLike

from stagewise.losses.compiled import CompiledLoss, weighted_mean
from stagewise.losses.search import Runs
from stagewise.runtime.jit import inline


@inline
def squared_error(target: float, score: float) -> tuple[float, float, float]:
    error = score - target
    return error * error, 2.0 * error, 2.0


class SquaredError(CompiledLoss):
    """(y - F)². Newton steps and penalties use half of it, so a row's curvature counts as its weight."""

    row_terms = squared_error

    @property
    def newton_factors(self) -> tuple[float, float]:
        return 0.5, 0.5

    @property
    def has_unit_hessians(self) -> bool:
        return type(self) is SquaredError  # a subclass may have its own terms

    def best_constant(self, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        return weighted_mean(y, sample_weight)

    def exact_shifts(self, runs: Runs, output: int) -> np.ndarray | None:
        return runs.totals(runs.y - runs.raw) / runs.totals(1.0) if self.has_unit_hessians else None
