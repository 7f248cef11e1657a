"""Built-in losses are scalar maths, compiled into one kernel that both fitting and their methods call."""

import functools
from collections.abc import Callable
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from stagewise.losses.base import Loss
from stagewise.runtime.jit import kernel
from stagewise.runtime.memory import Span, Struct
from stagewise.runtime.moves import N_FLOATS, load_floats, store_floats
from stagewise.runtime.sums import order_free_sum

RowTerms = Callable[[float, float], tuple[float, float, float]]


class LossRows(Struct):
    n_outputs: int
    targets: Span[float]
    scores: Span[float]  # by output, then row
    # Results for the rows in hand only, from 0. Outputs lie `len(values)` apart.
    values: Span[float]
    gradients: Span[float]
    curvatures: Span[float]


@functools.cache
def _row_kernel(row_terms: RowTerms) -> kernel:
    def fill(rows: LossRows, start: int, stop: int) -> None:
        targets, scores = rows.targets[start:stop], rows.scores[start:stop]
        values, gradients, curvatures = rows.values, rows.gradients, rows.curvatures
        for row in range(0, len(targets), N_FLOATS):
            value, gradient, curvature = row_terms(load_floats(targets, row), load_floats(scores, row))
            store_floats(values, row, value)
            store_floats(gradients, row, gradient)
            store_floats(curvatures, row, curvature)

    return kernel(fill, row_terms.__name__)


class CompiledLoss(Loss):
    row_terms: ClassVar[RowTerms]  # (target, score) -> (value, gradient, curvature)

    @property
    def kernel(self) -> kernel:
        """Fills `LossRows` from a start to a stop."""
        return _row_kernel(type(self).row_terms)

    def terms(self, y: ArrayLike, raw: ArrayLike) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        targets = np.ascontiguousarray(y, np.float64)
        if targets.ndim != 1:
            raise ValueError(f"y must have one dimension, but its shape is {targets.shape}.")
        shape = targets.shape if self.n_outputs == 1 else (len(targets), self.n_outputs)
        scores = np.ascontiguousarray(np.broadcast_to(raw, shape).T, np.float64)
        values, gradients, curvatures = np.empty_like(targets), np.empty_like(scores), np.empty_like(scores)
        rows = LossRows(
            n_outputs=self.n_outputs,
            targets=targets,
            scores=scores,
            gradients=gradients,
            curvatures=curvatures,
            values=values,
        )
        self.kernel.call(rows.address, 0, len(targets))
        return values, gradients.T, curvatures.T


def as_compiled(loss: Loss) -> CompiledLoss | None:
    """The loss, if its kernel speaks for it. A subclass that replaces `terms` is like any other loss of the user's."""
    return loss if isinstance(loss, CompiledLoss) and type(loss).terms is CompiledLoss.terms else None


def weighted_mean(values: ArrayLike, weights: ArrayLike | None) -> float:
    values = np.asarray(values, np.float64)
    if weights is None:
        return order_free_sum(values) / len(values)
    return order_free_sum(values * weights) / order_free_sum(np.asarray(weights))
