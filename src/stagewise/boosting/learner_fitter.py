"""A round of the user's own learner, in place of trees."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from stagewise.boosting.sampling import Sample
from stagewise.boosting.scores import ScoredRows
from stagewise.losses.search import Runs, find_minima, sums_of
from stagewise.model.borrowed import Learner, take
from stagewise.runtime.hashing import FEATURE_DRAW, HASH_RANGE, mix
from stagewise.trees.features import sample_round_features

_LEAST_CURVATURE = 1e-12  # as a share of the largest, so that gradient / curvature is finite


def weight_argument(estimator: Any) -> str | None:
    """The argument of `fit` that takes weights; a pipeline's go to its last step."""
    from sklearn.pipeline import Pipeline
    from sklearn.utils.validation import has_fit_parameter

    if isinstance(estimator, Pipeline):
        name, last = estimator.steps[-1]
        return (inner := weight_argument(last)) and f"{name}__{inner}"
    return "sample_weight" if has_fit_parameter(estimator, "sample_weight") else None


def fit_copy(template: Any, inputs: Any, y: np.ndarray, weights: np.ndarray | None, key: int) -> Any:
    """Fit a copy. If it takes no weights, it gets rows drawn in proportion to them."""
    from sklearn import clone, config_context

    estimator = clone(template, safe=False)
    if hasattr(estimator, "get_params"):
        unseeded = [name for name, value in estimator.get_params().items() if value is None]
        estimator.set_params(**{name: key for name in unseeded if name.rpartition("__")[2] == "random_state"})
    if weights is None or (weights == 1).all():
        estimator.fit(inputs, y)
    elif argument := weight_argument(estimator):
        with config_context(enable_metadata_routing=False):
            estimator.fit(inputs, y, **{argument: weights})
    else:
        # Evenly spaced draws: a row is repeated as often as its weight asks, to within one.
        ends = np.cumsum(weights)
        marks = (np.arange(len(y)) + (mix(key, 0) + 0.5) / HASH_RANGE) * (ends[-1] / len(y))
        rows = np.searchsorted(ends[:-1], marks)
        estimator.fit(take(inputs, rows), y[rows])
    return estimator


class LearnerFitter:
    def __init__(
        self,
        rows: ScoredRows,
        inputs: Sequence[Any],
        template: Any,
        step: str,
        learning_rate: float,
        column_share: float,
    ) -> None:
        """`inputs` are those of the training rows, and then of the validation rows if there are any."""
        self._rows, self._inputs, self._template, self._step = rows, inputs, template, step
        self._learning_rate, self._column_share = learning_rate, column_share
        self._takes_weights = weight_argument(template) is not None

    def fit(self, key: int, sample: Sample, share: float) -> tuple[Learner, ...]:
        scored, (rows, weights) = self._rows, sample.rows_and_weights(self._rows)
        inputs, columns = self._inputs[0], None
        if not isinstance(rows, slice):
            if not len(rows):
                raise ValueError("A round's sample has no rows for base_learner to learn from. Raise subsample.")
            inputs = take(inputs, rows)
        if self._column_share < 1:
            columns = np.flatnonzero(sample_round_features(mix(key, FEATURE_DRAW), inputs.shape[1], self._column_share))
            inputs = take(inputs, columns, axis=1)
        learners = []
        for output, slopes in enumerate(scored.slopes):
            gradients, hessians = slopes[rows].T
            curvatures = hessians if weights is None else hessians / weights
            if not curvatures.any():
                raise ValueError(f'{scored.loss!r} has no curvature for a Newton step. Set step="line_search".')
            # Without weights a learner cannot take a Newton step: it fits the gradients, and its multiplier does.
            is_scaled_after = not self._takes_weights and not np.allclose(curvatures, curvatures[0], 1e-6, 0)
            own_weights = weights if is_scaled_after else np.maximum(hessians, _LEAST_CURVATURE * hessians.max())
            targets = -gradients / (1.0 if own_weights is None else own_weights)
            is_weighted = self._takes_weights or (weights is not None and weights.min() < weights.max())
            estimator = fit_copy(
                self._template, inputs, targets, own_weights if is_weighted else None, mix(key, output)
            )
            learner = Learner(estimator, columns, scored.loss.step_limit if self._step == "newton" else np.inf)
            steps = np.concatenate([learner.steps(each, each.shape[0]) for each in self._inputs])
            multiplier, sampled = 1.0, steps[rows]
            if self._step == "line_search":
                multiplier = self._search(rows, weights, sampled, output)
            elif is_scaled_after:
                bend, limit = (hessians * sampled * sampled).sum(), self._limit(sampled)
                multiplier = np.clip(-(gradients * sampled).sum() / bend, -limit, limit) if bend else 0.0
            learners.append(learner._replace(multiplier=float(multiplier) * self._learning_rate * share))
            scored.scores[output] += learners[-1].multiplier * steps
        return tuple(learners)

    def _limit(self, steps: np.ndarray) -> float:
        return self._rows.loss.step_limit / (np.abs(steps).max() or 1.0)

    def _search(self, rows: np.ndarray | slice, weights: np.ndarray | None, steps: np.ndarray, output: int) -> float:
        """The multiple of these steps that minimises the true loss."""
        loss, start = self._rows.loss, self._rows.scores[:, rows]
        terms = loss.on(self._rows.targets.y[rows], weights)

        def slopes(run: Runs, multiplier: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            moved = start.copy()
            moved[output] += multiplier * steps
            raw = moved[0] if len(moved) == 1 else moved.T
            gradients, curvatures = (np.broadcast_to(np.transpose(each), moved.shape) for each in terms(raw)[1:])
            return gradients[output] * steps, curvatures[output] * steps * steps

        run = Runs.whole(self._rows.targets.y[rows], np.ones(len(steps)), weights)  # a multiplier has no unit
        return find_minima(sums_of(slopes, run), run, self._limit(steps))[0]
