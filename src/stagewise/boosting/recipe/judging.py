"""Judging scores on the held-out rows of all the splits together: how far to trust them, and how to mix them."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from stagewise.losses import Loss
from stagewise.losses.compiled import weighted_mean
from stagewise.losses.links import Logit, Softmax
from stagewise.losses.search import Runs

MOST_SCALE, _SCALE_STEPS = 1.5, 8
_PICKS, _MOST_HEAVY_ROWS = 10, 2
_CLEAR_ERRORS = 4.0  # standard errors that chance does not reach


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
        self._y, self._corrects, self._lengths = y, corrects, lengths
        self._drift: np.ndarray | None = None
        self._loss, self._weights, self.start = loss, weights, start
        ends = [len(y)] if loss.is_row_wise or not lengths else np.cumsum(lengths).tolist()
        parts = [slice(*pair) for pair in pairwise([0, *ends])]
        self._parts = [(rows, loss.on(y[rows], None if weights is None else weights[rows])) for rows in parts]
        self.first_loss = self.loss(np.zeros_like(start))
        self.plain = self  # the judge whose losses are reported

    def tempered(self, may_drift: bool) -> "Judge":
        """One to make choices by. No single weight sways it; nor does a level that has moved since the fitted rows."""
        weights, judge = self._weights, self
        if weights is not None and self._loss.is_row_wise and len(weights) > _MOST_HEAVY_ROWS:
            weights = np.minimum(weights, np.partition(weights, -1 - _MOST_HEAVY_ROWS)[-1 - _MOST_HEAVY_ROWS])
        has_drifted = may_drift and self._loss.is_row_wise and self._loss.has_true_gradient and self._has_moved()
        if has_drifted or weights is not self._weights:
            judge = Judge(self._loss, self._y, weights, self.start, self._lengths, self._corrects)
            judge.plain = self
        if has_drifted:
            judge._drift, raw = np.zeros(self._loss.n_outputs), self.start
            for output in range(self._loss.n_outputs):
                runs = Runs.whole(self._y, raw + judge._drift if raw.shape[1] > 1 else raw[:, 0], weights)
                judge._drift[output] = self._loss.best_shifts(runs, output, self._loss.step_limit)[0]
            judge.first_loss = judge.loss(np.zeros_like(raw))
        return judge

    @property
    def has_drifted(self) -> bool:
        """If so, the refit has a level to learn that no trial has seen, and nothing may shrink it."""
        return self._drift is not None

    def _first_pulls(self) -> np.ndarray:
        pulls = -self._terms(np.zeros_like(self.start))[1].reshape(self.start.shape)
        pulls = pulls if self._weights is None else pulls * self._weights[:, None]
        return pulls / (np.abs(pulls).max() or 1.0)

    def _has_moved(self) -> bool:
        pulls = self._first_pulls()
        return bool((np.abs(pulls.sum(axis=0)) > _CLEAR_ERRORS * np.sqrt((pulls * pulls).sum(axis=0))).any())

    def corrected(self, change: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """The scores; and the correction that they include, if any."""
        scores = self.start + (change if self._drift is None else change - change.mean(axis=0) + self._drift)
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
        if self.has_drifted or not self._loss.has_true_gradient:  # no factor changes a ranking
            return 1.0, self.loss(change)

        def measure(factor: float) -> tuple[float, float, float]:
            values, gradients, _ = self._terms(factor * change)
            slopes = np.einsum("ij,ij->i", gradients.reshape(change.shape), change)
            return weighted_mean(values, self._weights), factor, weighted_mean(slopes, self._weights)

        # A number's scores are never stretched: the refit has more rounds, and would then overshoot.
        tried, most = [measure(scale)], MOST_SCALE if isinstance(self._loss.link, Logit | Softmax) else 1.0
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
        if self.has_drifted or not self._loss.has_true_gradient:
            return 1.0
        # A large effect in a few rows leaves the falls too uneven to tell, but no shuffle of the rows would match it.
        pulls, bets = self._first_pulls(), change / (np.abs(change).max() or 1.0)
        if (pulls * bets).sum() > _CLEAR_ERRORS * np.sqrt(((pulls**2).mean(axis=0) * (bets**2).sum(axis=0)).sum()):
            return 1.0
        falls = self._terms(0.0 * change)[0] - self._terms(change)[0]
        falls = falls * (1.0 if self._weights is None else self._weights)
        falls /= np.abs(falls).max() or 1.0
        mean, error = falls.mean(), falls.std() / np.sqrt(len(falls)) * (1.0 + 6.0 / np.sqrt(len(falls)))
        return round(1.0 - (error / mean) ** 8, 3) if mean > error else 0.0
