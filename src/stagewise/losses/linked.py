"""Losses that compare rows with each other: those of a query, or those at risk."""

from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from stagewise.losses.base import BoundTerms, Loss
from stagewise.losses.search import Runs
from stagewise.runtime.team import Team


class RowSet(Protocol):
    """Rows that are compared with each other and with no others, arranged once for many rounds."""

    def fill(self, scores: np.ndarray, terms: np.ndarray, team: Team, wants_slopes: bool) -> None:
        """Write the values, gradients and curvatures to `terms`. Each is still to be multiplied by its row's weight."""


class LinkedLoss(Loss):
    """y has two columns. Only differences between scores count, so no constant is better than another."""

    @property
    def n_targets(self) -> int:
        return 2

    @property
    def is_row_wise(self) -> bool:
        return False

    def arrange(self, y: np.ndarray, weights: np.ndarray | None) -> RowSet:
        raise NotImplementedError

    def on(self, y: np.ndarray, weights: np.ndarray | None) -> BoundTerms:
        self.check_shape(y)
        rows, team = self.arrange(y, weights), Team(1)

        def terms(raw: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            filled = np.zeros((3, len(y)))
            rows.fill(np.ascontiguousarray(np.broadcast_to(raw, len(y)), np.float64), filled, team, True)
            return filled[0], filled[1], filled[2]

        return terms

    def terms(self, y: ArrayLike, raw: ArrayLike) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self.on(np.asarray(y, np.float64), None)(np.asarray(raw))

    def best_constant(self, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        return 0.0

    def exact_shifts(self, runs: Runs, output: int) -> np.ndarray:
        return np.zeros(1)  # of all the rows; `best_shifts` refuses several runs


def as_linked(loss: Loss) -> LinkedLoss | None:
    """The loss, unless it is a subclass that replaces `terms`, which is like any other loss of the user's."""
    return loss if isinstance(loss, LinkedLoss) and type(loss).terms is LinkedLoss.terms else None
