"""Log loss, for two classes and for many."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from stagewise.losses.compiled import CompiledLoss, as_compiled, weighted_mean
from stagewise.losses.links import Link, Logit, Softmax, sigmoid
from stagewise.losses.rows import LossRows
from stagewise.losses.search import Runs
from stagewise.runtime.elementary import exp, exp_fraction, log, log_one_plus
from stagewise.runtime.intrinsics import choose, greater
from stagewise.runtime.jit import inline, kernel
from stagewise.runtime.moves import N_FLOATS, load_floats, store_floats

_SMALLEST_SHARE = 1e-15  # of a class without weight, so that its score is finite

# A Newton step is 1/p for a leaf of rows whose class has probability p, however little it takes to fit them.
_STEP_LIMIT = 20.0


@inline
def log_loss(target: float, score: float) -> tuple[float, float, float]:
    negative, positive = sigmoid(score)
    top, bottom = exp_fraction(-abs(score))  # as in `sigmoid`: the compiler does it once
    on_wrong_side = score * (choose(score > 0.0, 1.0, 0.0) - target)
    value = on_wrong_side + log_one_plus(top, bottom)
    return value, positive * (1.0 - target) - negative * target, positive * negative


class LogLoss(CompiledLoss):
    """ln(1 + exp F) - yF, for a target between 0 and 1."""

    row_terms = log_loss

    @property
    def link(self) -> Link:
        return Logit()

    @property
    def step_limit(self) -> float:
        return _STEP_LIMIT

    def best_constant(self, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        positive = np.asarray(y, np.float64)
        yes, no = positive == 1.0, positive == 0.0  # which are quicker to count than to sum
        if not (yes | no).all():
            yes, no = positive, 1.0 - positive
        return _log_share(yes, sample_weight) - _log_share(no, sample_weight)

    def is_valid_target(self, y: np.ndarray) -> np.ndarray:
        return (y >= 0) & (y <= 1)


@inline
def class_terms(odds: float, total_odds: float, is_target: bool) -> tuple[float, float]:
    """One class's gradient and curvature."""
    probability = odds / total_odds
    return probability - choose(is_target, 1.0, 0.0), probability * (1.0 - probability)


@kernel
def _fill_multinomial(rows: LossRows, start: int, stop: int) -> None:
    targets, values, stride = rows.targets[start:stop], rows.values, len(rows.targets)
    for row in range(0, len(targets), N_FLOATS):
        target, top = load_floats(targets, row), load_floats(rows.scores[start:stop], row)
        for output in range(1, rows.n_outputs):
            top = greater(top, load_floats(rows.scores[output * stride :][start:stop], row))
        total = value = target * 0.0
        for output in range(rows.n_outputs):
            behind = top - load_floats(rows.scores[output * stride :][start:stop], row)
            odds = exp(-behind)
            store_floats(rows.gradients[output * len(values) :][: len(values)], row, odds)
            total, value = total + odds, value + choose(target == float(output), behind, 0.0)
        store_floats(values, row, value + log(total))
        for output in range(rows.n_outputs):
            gradients = rows.gradients[output * len(values) :][: len(values)]
            gradient, curvature = class_terms(load_floats(gradients, row), total, target == float(output))
            store_floats(gradients, row, gradient)
            store_floats(rows.curvatures[output * len(values) :][: len(values)], row, curvature)


@dataclass(frozen=True)
class MultinomialLogLoss(CompiledLoss):
    """ln(sum of exp F) - F[y], for targets from 0 to `n_classes` - 1 and a score for each class."""

    n_classes: int

    def __post_init__(self) -> None:
        if self.n_classes < 2:
            raise ValueError(f"n_classes must be at least 2, not {self.n_classes!r}.")

    @property
    def kernel(self) -> kernel:
        return _fill_multinomial

    @property
    def link(self) -> Link:
        return Softmax()

    @property
    def n_outputs(self) -> int:
        return self.n_classes

    @property
    def newton_factors(self) -> tuple[float, float]:
        """Friedman's (K - 1) / K on the step: K scores have only K - 1 degrees of freedom."""
        return 1.0, self.n_classes / (self.n_classes - 1)

    @property
    def step_limit(self) -> float:
        return _STEP_LIMIT

    def best_constant(self, y: ArrayLike, sample_weight: ArrayLike | None = None) -> np.ndarray:
        return np.array([_log_share(np.equal(y, label), sample_weight) for label in range(self.n_classes)])

    def best_shifts(
        self, runs: Runs, output: int = 0, bound: float = np.inf, l1: float = 0.0, l2: float = 0.0
    ) -> np.ndarray:
        """Along one score this is the log loss of its class against all the others, which is quicker to search."""
        if self.n_classes == 2 or not as_compiled(self):
            return super().best_shifts(runs, output, bound, l1, l2)
        others = np.delete(runs.raw, output, axis=1)
        pooled = MultinomialLogLoss(self.n_classes - 1).value(np.zeros(len(others)), others) + others[:, 0]
        against = runs._replace(y=(runs.y == output).astype(np.float64), raw=runs.raw[:, output] - pooled)
        return LogLoss().best_shifts(against, 0, bound, l1, l2)

    def is_valid_target(self, y: np.ndarray) -> np.ndarray:
        return (y >= 0) & (y < self.n_classes) & (y == np.floor(y))


def _log_share(membership: np.ndarray, weights: ArrayLike | None) -> float:
    return log(max(weighted_mean(membership, weights), _SMALLEST_SHARE))
