"""Judging scores on the held-out rows of all the splits together: how far to trust them, and how to mix them."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from stagewise.losses import Loss
from stagewise.losses.compiled import weighted_mean
from stagewise.losses.links import Logit, Softmax

_MOST_SCALE, _SCALE_STEPS = 1.5, 8
_PICKS = 10


class Judge:
    """A *change* is what trees add to the `start` scores, rows x outputs."""

    def __init__(
        self,
        loss: Loss,
        y: np.ndarray,
        weights: np.ndarray | None,
        start: np.ndarray,
        lengths: Sequence[int] = (),
        corrects: bool = False,
    ) -> None:
        """`lengths` are those of the splits, whose rows a loss must not compare: their scores are different runs'.

        If it `corrects`, every change is judged together with the loss's correction for it.
        """
        self._y, self._corrects = y, corrects
        self._loss, self._weights, self.start = loss, weights, start
        ends = [len(y)] if loss.is_row_wise or not lengths else np.cumsum(lengths).tolist()
        parts = [slice(*pair) for pair in pairwise([0, *ends])]
        self._parts = [(rows, loss.on(y[rows], None if weights is None else weights[rows])) for rows in parts]
        self.first_loss = self.loss(np.zeros_like(start))

    def corrected(self, change: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """The scores; and the correction that they include, if any."""
        scores = self.start + change
        correction = self._loss.correction(self._y, self._weights, scores) if self._corrects else None
        return scores if correction is None else scores + correction, correction

    def _terms(self, change: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        scores = self.corrected(change)[0]
        parts = [terms(scores[rows] if self._loss.n_outputs > 1 else scores[rows, 0]) for rows, terms in self._parts]
        if len(parts) == 1:
            return parts[0]
        values, gradients, curvatures = (
            np.hstack([each.T for each in map(np.asarray, own)]).T for own in zip(*parts, strict=True)
        )
        return values, gradients, curvatures

    def loss(self, change: np.ndarray) -> float:
        return weighted_mean(self._terms(change)[0], self._weights)

    def rescale(self, change: np.ndarray, scale: float = 1.0) -> tuple[float, float]:
        """The factor on `change` that gives the lowest loss, searched for from `scale`; and that loss.

        Secant steps on the slope need no curvature, and a good guess takes two of them.
        """
        if not self._loss.has_true_gradient:  # a ranking, which no factor changes
            return 1.0, self.loss(change)

        def measure(factor: float) -> tuple[float, float, float]:
            values, gradients, _ = self._terms(factor * change)
            slopes = np.einsum("ij,ij->i", gradients.reshape(change.shape), change)
            return weighted_mean(values, self._weights), factor, weighted_mean(slopes, self._weights)

        # A number's scores are never stretched: the refit has more rounds, and would then overshoot.
        tried, most = [measure(scale)], _MOST_SCALE if isinstance(self._loss.link, Logit | Softmax) else 1.0
        trial = min(scale * 1.05 + 0.01, most) if tried[0][2] < 0 else scale * 0.95
        while len(tried) < _SCALE_STEPS and abs(trial - tried[-1][1]) > 0.005:
            tried.append(measure(trial))
            (_, first, first_slope), (_, second, second_slope) = tried[-2:]
            rise = (second_slope - first_slope) / (second - first)
            trial = second - second_slope / rise if rise > 0 else second * (2.0 if second_slope < 0 else 0.5)
            trial = round(min(max(trial, second / 4), most), 3)
        loss, scale, _ = min(tried, key=lambda each: (not np.isfinite(each[0]), each))
        return scale, loss

    def mix(self, changes: Sequence[np.ndarray]) -> np.ndarray:
        """A share for each. They are picked greedily, with replacement, which overfits less than the best shares."""
        picks, total = np.zeros(len(changes)), np.zeros_like(self.start)
        for n_picked in range(1, _PICKS + 1 if len(changes) > 1 else 2):
            best = int(np.argmin([self.loss((total + change) / n_picked) for change in changes]))
            picks[best] += 1
            total += changes[best]
        return picks / picks.sum()

    def trust(self, change: np.ndarray) -> float:
        """From 0, if the fall in loss is within chance, to nearly 1 at twice that. Few rows leave more to chance."""
        if not self._loss.has_true_gradient:
            return 1.0
        falls = self._terms(0.0 * change)[0] - self._terms(change)[0]
        falls = falls * (1.0 if self._weights is None else self._weights)
        falls /= np.abs(falls).max() or 1.0
        mean, error = falls.mean(), falls.std() / np.sqrt(len(falls)) * (1.0 + 6.0 / np.sqrt(len(falls)))
        return round(1.0 - (error / mean) ** 8, 3) if mean > error else 0.0
