"""Built-in losses are scalar maths, compiled into one kernel that both fitting and their methods call."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from stagewise.losses.base import Loss
from stagewise.losses.rows import LossRows
from stagewise.losses.search import Runs, Sums
from stagewise.losses.shifts import ShiftSums
from stagewise.runtime.intrinsics import clear
from stagewise.runtime.jit import kernel
from stagewise.runtime.moves import N_FLOATS, load_floats, store_floats
from stagewise.runtime.sums import order_free_sum

RowTerms = Callable[..., tuple[float, ...]]


@functools.cache
def _row_kernel(row_terms: RowTerms, wants_values: bool) -> kernel:
    def fill(rows: LossRows, start: int, stop: int) -> None:
        targets, scores = rows.targets[start:stop], rows.scores[start:stop]
        values, gradients, curvatures = rows.values, rows.gradients, rows.curvatures
        for row in range(0, len(targets), N_FLOATS):
            value, gradient, curvature = row_terms(load_floats(targets, row), load_floats(scores, row))
            if wants_values:  # known when compiling
                store_floats(values, row, value)
            store_floats(gradients, row, gradient)
            store_floats(curvatures, row, curvature)

    return kernel(fill, row_terms.__name__ + "_slopes" * (not wants_values))


@functools.cache
def _column_kernel(row_terms: RowTerms) -> kernel:
    """Sums the maths over the outputs. Each has its own settings, and its own target if y has several."""
    has_settings = len(inspect.signature(row_terms).parameters) > 2

    def fill(rows: LossRows, start: int, stop: int) -> None:
        n_rows, values = len(rows.scores) // rows.n_outputs, rows.values[: stop - start]
        clear(values)
        for output in range(rows.n_outputs):
            targets = rows.targets[output * n_rows * (len(rows.targets) > n_rows) :][start:stop]
            scores, place = rows.scores[output * n_rows :][start:stop], output * len(rows.values)
            gradients, curvatures = rows.gradients[place:][: len(values)], rows.curvatures[place:][: len(values)]
            first, second = rows.settings[2 * output], rows.settings[2 * output + 1]
            for row in range(0, len(values), N_FLOATS):
                if has_settings:  # known when compiling
                    terms = row_terms(load_floats(targets, row), load_floats(scores, row), first, second)
                else:
                    terms = row_terms(load_floats(targets, row), load_floats(scores, row))
                value, gradient, curvature = terms
                store_floats(values, row, load_floats(values, row) + value)
                store_floats(gradients, row, gradient)
                store_floats(curvatures, row, curvature)

    return kernel(fill, row_terms.__name__)


class CompiledLoss(Loss):
    row_terms: ClassVar[RowTerms]  # (target, score) -> (value, gradient, curvature)
    runs_on_card: ClassVar[bool] = True

    @property
    def maths(self) -> Any:
        return type(self).row_terms

    @property
    def settings(self) -> list[tuple[float, float]]:
        """Two numbers for each output, which its kernel can read."""
        return [(0.0, 0.0)]

    @property
    def kernel(self) -> kernel:
        """Fills `LossRows` from a start to a stop."""
        return _row_kernel(type(self).row_terms, True)

    def terms(self, y: ArrayLike, raw: ArrayLike) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        targets = np.ascontiguousarray(y, np.float64)
        self.check_shape(targets)
        shape = targets.shape[:1] if self.n_outputs == 1 else (len(targets), self.n_outputs)
        scores = np.ascontiguousarray(np.broadcast_to(raw, shape).T, np.float64)
        values, gradients, curvatures = np.empty(len(targets)), np.empty_like(scores), np.empty_like(scores)
        rows = LossRows(
            n_outputs=self.n_outputs,
            targets=np.ascontiguousarray(targets.T),
            settings=np.array(self.settings),
            scores=scores,
            gradients=gradients,
            curvatures=curvatures,
            values=values,
        )
        self.kernel.call(rows.address, 0, len(targets))
        return values, gradients.T, curvatures.T

    def _shift_sums(self, runs: Runs, output: int) -> Sums:
        if not as_compiled(self):
            return super()._shift_sums(runs, output)
        self.check_shape(runs.y)
        shape = (len(runs.y),) if self.n_outputs == 1 else (len(runs.y), self.n_outputs)
        # Log loss spends a third of its time on the value, which a search does not need.
        fill = _row_kernel(self.maths, False) if type(self).kernel is CompiledLoss.kernel else self.kernel
        return ShiftSums(fill, self.settings, runs._replace(raw=np.broadcast_to(runs.raw, shape)), output)


class ScalarLoss(CompiledLoss):
    """Its `row_terms` take an output's two `settings` after the target and the score."""

    runs_on_card = False

    @property
    def kernel(self) -> kernel:
        return _column_kernel(self.maths)


def as_compiled(loss: Loss) -> CompiledLoss | None:
    """The loss, if its kernel speaks for it. A subclass that replaces `terms` is like any other loss of the user's."""
    return loss if isinstance(loss, CompiledLoss) and type(loss).terms is CompiledLoss.terms else None


def weighted_mean(values: ArrayLike, weights: ArrayLike | None) -> float:
    if weights is None and (flags := np.asarray(values)).dtype == bool:
        return int(np.count_nonzero(flags)) / len(flags)
    values = np.asarray(values, np.float64)
    if weights is None:
        return order_free_sum(values) / len(values)
    return order_free_sum(values * weights) / order_free_sum(np.asarray(weights))
