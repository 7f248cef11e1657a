"""What a regressor has learned about its own errors, and the intervals that follow."""

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from stagewise.data.binning import ColumnBins
from stagewise.data.table import Table
from stagewise.model.predictor import Predictor
from stagewise.runtime.lazy import cached_property
from stagewise.trees.tree import Tree

POWERS = (2, 3, 4)
_LEAST_ROOT = 0.1  # so that no row's interval shrinks to nothing


def as_difficulty(roots: np.ndarray, power: int) -> np.ndarray:
    """`roots` to the half of `power`, by operations that give the same bits on any CPU."""
    return math.prod([np.sqrt(np.maximum(roots, _LEAST_ROOT))] * power, start=np.ones(len(roots)))


@dataclass(frozen=True, eq=False)
class Difficulty:
    """Trees that add up, from 1, to the root of a row's absolute error over the mean of such roots."""

    columns: tuple[int, ...]
    bins: tuple[ColumnBins, ...]  # of those columns, and then of the raw score
    trees: tuple[Tree, ...]
    power: int

    @cached_property
    def _predictor(self) -> Predictor:
        return Predictor(self.bins, np.ones(1), self.trees)

    def __reduce__(self) -> tuple[object, ...]:
        return Difficulty, (self.columns, self.bins, self.trees, self.power)  # without the predictor

    def of(self, table: Table, scores: np.ndarray, n_jobs: int | None) -> np.ndarray:
        inputs = Table(table.n_rows, [*map(table.column, self.columns), scores])
        return as_difficulty(self._predictor.scores(inputs, n_jobs)[:, 0], self.power)


@dataclass(frozen=True, eq=False)
class Calibration:
    """The absolute errors of rows that the model was not fitted to, each over its row's difficulty."""

    n_rows: int
    errors: np.ndarray  # ascending. Of m, the i-th from 1 is the one whose rank is i * n_rows // m.
    limits: tuple[float, float]  # that y cannot pass
    difficulty: Difficulty | None  # None if all rows count as alike

    def radius(self, coverage: float) -> float:
        """The half width of an interval of difficulty 1."""
        share = Fraction(str(coverage))  # as it was written: the float 0.9 is above nine tenths
        rank = math.ceil(share * (self.n_rows + 1))
        if rank > self.n_rows:
            raise ValueError(
                f"coverage={coverage} needs the errors of at least {math.ceil(share / (1 - share)):,} rows, and this "
                f"model has those of {self.n_rows:,}. Ask for less, or call calibrate(X, y) with more rows."
            )
        return float(self.errors[-(-rank * len(self.errors) // self.n_rows) - 1])

    def intervals(
        self, table: Table, scores: np.ndarray, predictions: np.ndarray, coverage: float, n_jobs: int | None
    ) -> np.ndarray:
        """Rows x 2. Each holds its row's prediction."""
        radii = self.radius(coverage) * (self.difficulty.of(table, scores, n_jobs) if self.difficulty else 1.0)
        lower = np.minimum(np.maximum(predictions - radii, self.limits[0]), predictions)
        upper = np.maximum(np.minimum(predictions + radii, self.limits[1]), predictions)
        return np.column_stack([lower, upper])
