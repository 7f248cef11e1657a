"""What the round loop asks of a loss."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from stagewise.losses.differences import differentiate, slope_of
from stagewise.losses.links import Identity, Link, Log
from stagewise.losses.search import Runs, Sums, find_minima, slopes_of_shifts, sums_of
from stagewise.runtime.sums import order_free_sum

_MOST_SWEEPS = 100  # over the outputs, in search of the best constant
_GLANCED_ROWS = 256
BoundTerms = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray, np.ndarray]]


@dataclass(frozen=True)
class Loss:
    """A loss of targets `y`, shape (n,) or (n, n_targets), and raw scores `raw`, shape (n,) or (n, n_outputs).

    Methods work on whole arrays and know nothing of weights, which the caller applies. A subclass gives
    either `terms`, or `value` and as many of `gradient` and `curvature` as it likes: finite differences do the rest.
    """

    def __init_subclass__(cls) -> None:
        for name in ("value", "gradient", "curvature"):
            if name in vars(cls) and cls.terms is not Loss.terms:
                raise TypeError(f"{cls.__name__} replaces {name}, which fitting never calls. Replace terms instead.")

    def _gives(self, name: str) -> bool:
        return getattr(type(self), name) is not getattr(Loss, name)

    @property
    def has_numeric_curvature(self) -> bool:
        """Whether it comes from finite differences."""
        return not (self._gives("terms") or self._gives("curvature"))

    @property
    def link(self) -> Link:
        """How raw scores become predictions."""
        return Identity()

    @property
    def n_outputs(self) -> int:
        """Raw scores per row."""
        return 1

    @property
    def n_targets(self) -> int:
        """Columns of y."""
        return 1

    @property
    def n_locations(self) -> int:
        """The first outputs, to which offsets and monotone constraints apply. Any others describe the spread."""
        return self.n_outputs

    @property
    def output_names(self) -> list[str] | None:
        return None

    @property
    def target_words(self) -> str:
        """What `is_valid_target` accepts, for an error."""
        return ""

    @property
    def takes_exposure(self) -> bool:
        """Whether a prediction is a mean that an `exposure_column` can multiply."""
        return isinstance(self.link, Log) and self.n_targets == 1

    @property
    def usual_step(self) -> str:
        """What `step="auto"` means."""
        return "newton"

    @property
    def has_true_gradient(self) -> bool:
        """Whether the gradient is the value's derivative, and not a surrogate's."""
        return True

    @property
    def output_factors(self) -> np.ndarray | None:
        """For outputs in different units: what Newton steps also multiply both derivatives of each by."""
        return None

    def penalty_unit(self, y: np.ndarray, weights: np.ndarray | None) -> float | None:
        """Where curvatures follow the unit of y: the sum of hessians that default penalties count as 1."""
        return None

    @property
    def newton_factors(self) -> tuple[float, float]:
        """What Newton steps and penalties multiply the gradient and the curvature by."""
        return 1.0, 1.0

    @property
    def is_row_wise(self) -> bool:
        """Whether its methods may be called on any of the rows alone, and from several threads at once."""
        return True

    @property
    def has_unit_hessians(self) -> bool:
        """Whether the curvature, times its Newton factor, is always 1. Such a loss fits faster."""
        return False

    @property
    def step_limit(self) -> float:
        """The largest Newton step worth trusting, where the curvature can vanish."""
        return np.inf

    def terms(self, y: ArrayLike, raw: ArrayLike) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each row's value, gradient and curvature."""
        if not self.is_row_wise and (self.has_numeric_curvature or not self._gives("gradient")):
            raise TypeError(f"{type(self).__name__} is not row-wise, so finite differences fail. Define terms(y, raw).")
        if not self._gives("value"):
            raise TypeError(f"{type(self).__name__} must define value(y, raw) or terms(y, raw).")
        y, raw = np.asarray(y, np.float64), np.asarray(raw, np.float64)
        raw = np.broadcast_to(raw, y.shape if self.n_outputs == 1 else (len(y), self.n_outputs))
        if self._gives("gradient"):
            values, gradients = self.value(y, raw), self.gradient(y, raw)
            curvatures = slope_of(self.gradient, y, raw) if self.has_numeric_curvature else None
        else:
            values, gradients, curvatures = differentiate(self.value, y, raw)
        if curvatures is None or self._gives("curvature"):
            return values, gradients, self.curvature(y, raw)
        return values, gradients, np.maximum(curvatures, 0.0)

    def on(self, y: np.ndarray, weights: np.ndarray | None) -> BoundTerms:
        """`terms` for these rows, as a function of their scores. Only a loss that compares rows needs their weights."""
        return partial(self.terms, y)

    def check_shape(self, y: np.ndarray) -> None:
        if y.shape[1:] != ((self.n_targets,) if self.n_targets > 1 else ()) or not y.ndim:
            needed = f"{self.n_targets} columns" if self.n_targets > 1 else "one dimension"
            raise ValueError(f"y must have {needed}, but its shape is {y.shape}.")

    def spread(self, offsets: np.ndarray) -> np.ndarray:
        """An offset for each row, as an array that broadcasts to rows x outputs."""
        if self.n_locations == self.n_outputs:
            return offsets[:, None]
        return offsets[:, None] * (np.arange(self.n_outputs) < self.n_locations)

    def best_start(self, y: np.ndarray, weights: np.ndarray | None, offsets: np.ndarray) -> np.ndarray:
        """`best_constant`, for rows whose scores also have these offsets, rows x outputs."""
        total = len(y) if weights is None else order_free_sum(weights)
        means = [order_free_sum(each if weights is None else each * weights) / total for each in offsets.T]
        constant = np.full(self.n_outputs, self.best_constant(y, weights)) - means
        for output in range(self.n_outputs):
            raw = offsets + constant
            constant[output] += self.best_shifts(
                Runs.whole(y, raw if raw.shape[1] > 1 else raw[:, 0], weights), output
            )[0]
        return constant

    def correction(self, y: np.ndarray, weights: np.ndarray | None, raw: np.ndarray) -> np.ndarray | None:
        """From held-out rows' scores, rows x outputs: what to add to each output to undo a known bias of fitting."""
        return None

    def best_constant(self, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float | np.ndarray:
        """The raw score, one for each output, that gives these rows the lowest weighted loss."""
        y = np.asarray(y, np.float64)
        weights = None if sample_weight is None else np.asarray(sample_weight, np.float64)
        if self.is_row_wise and len(set(y[:_GLANCED_ROWS].tolist())) <= _GLANCED_ROWS // 8:  # classes or counts
            distinct = np.unique(y)
            y, weights = distinct, np.bincount(distinct.searchsorted(y), weights).astype(np.float64)
        constant = np.zeros(self.n_outputs)
        for _ in range(_MOST_SWEEPS):  # even one output needs a second, which starts near whatever the unit
            before = constant.copy()
            for output in range(self.n_outputs):
                raw = np.full(len(y) if self.n_outputs == 1 else (len(y), self.n_outputs), constant)
                constant[output] += self.best_shifts(Runs.whole(y, raw, weights), output)[0]
            if np.allclose(constant, before, rtol=1e-7, atol=0):
                break
        return constant if self.n_outputs > 1 else float(constant[0])

    def exact_shifts(self, runs: Runs, output: int) -> np.ndarray | None:
        """For each run, the constant to add to this output that minimises its loss; None to have it searched for.

        A loss that has a formula, such as a weighted median of the residuals, makes line searches exact and quick.
        """
        return None

    def best_shifts(
        self, runs: Runs, output: int = 0, bound: float = np.inf, l1: float = 0.0, l2: float = 0.0
    ) -> np.ndarray:
        """Those constants, at most `bound` in size, under the penalties that a Newton step would have."""
        if not self.is_row_wise and len(runs.lengths) > 1:
            raise ValueError(f'step="line_search" takes each leaf alone, but {self!r} is not row-wise.')
        exact = None if l1 or l2 else self.exact_shifts(runs, output)
        if exact is not None:
            return np.clip(exact, -bound, bound)
        factor = self.newton_factors[0]
        return find_minima(self._shift_sums(runs, output), runs, bound, l1 / factor, l2 / factor)

    def _shift_sums(self, runs: Runs, output: int) -> Sums:
        return sums_of(slopes_of_shifts(self.terms, output), runs)

    def is_valid_target(self, y: np.ndarray) -> np.ndarray:
        """Which targets lie in the loss's domain."""
        return np.isfinite(y)

    def value(self, y: ArrayLike, raw: ArrayLike) -> np.ndarray:
        """Each row's loss."""
        return self.terms(y, raw)[0]

    def gradient(self, y: ArrayLike, raw: ArrayLike) -> np.ndarray:
        """The derivative of each row's loss by its raw scores."""
        return self.terms(y, raw)[1]

    def curvature(self, y: ArrayLike, raw: ArrayLike) -> np.ndarray:
        """The second derivative by each raw score, or a stand-in for it; never negative."""
        return self.terms(y, raw)[2]
