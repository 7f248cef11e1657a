"""The usual scores of predicted numbers and classes, each beside that of the best constant."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from stagewise.explain.outcome import Outcome, Truth
from stagewise.report.rendering import number, percent

_LEAST_PROBABILITY = 1e-15


class Score(NamedTuple):
    name: str
    value: float
    baseline: float | None
    meaning: str
    is_share: bool = False
    is_doubted: bool = False  # of a fit's own estimate: whether its rows may have been trained on
    is_merit: bool = False  # whether higher is better

    def text(self, value: float | None) -> str:
        return "" if value is None else percent(value) if self.is_share else number(value)


class ClassScore(NamedTuple):
    label: str
    n_rows: int
    recall: float | None
    precision: float | None


def mean_of(truth: Truth) -> Callable[[np.ndarray], float]:
    return lambda values: float(np.average(values, weights=truth.weights))


def of_numbers(outcome: Outcome) -> list[Score]:
    truth, predicted = outcome
    y, mean = truth.y, mean_of(truth)
    squared, spread = mean((y - predicted) ** 2), mean((y - mean(y)) ** 2)
    median = np.quantile(y, 0.5, weights=truth.weights, method="inverted_cdf")
    scores = [
        Score(
            "Root mean squared error",
            squared**0.5,
            spread**0.5,
            "The size of an error, with more say for large ones. Lower is better.",
        ),
        Score(
            "Mean absolute error", mean(abs(y - predicted)), mean(abs(y - median)), "The average miss. Lower is better."
        ),
    ]
    if np.ptp(y):
        meaning = "The share of the variation that is explained. 1 is perfect."
        scores.append(Score("R²", 1 - squared / spread, 0.0, meaning, is_merit=True))
    return scores


def of_classes(outcome: Outcome) -> list[Score]:
    truth, predicted = outcome
    y, mean, n_classes = truth.y, mean_of(truth), predicted.shape[1]
    totals, is_right = np.bincount(y, truth.weights, n_classes), predicted.argmax(axis=1) == y
    shares, given = totals / totals.sum(), np.maximum(predicted[np.arange(len(y)), y], _LEAST_PROBABILITY)
    recalls = [each.recall for each in by_class(outcome) if each.recall is not None]
    balanced, share = float(np.mean(recalls)), partial(Score, is_share=True, is_merit=True)
    scores = [
        Score(
            "Log loss",
            mean(-np.log(given)),
            mean(-np.log(shares[y])),
            "The error of the probabilities. Lower is better.",
        ),
        share("Accuracy", mean(is_right), float(shares.max()), "The share of rows that get the right class."),
        share("Balanced accuracy", balanced, 1 / len(recalls), "The same, with each class counting equally."),
    ]
    if n_classes == 2 and totals.all():
        meaning = "How often two rows of different classes are put in the right order. 1 is perfect."
        scores.append(Score("ROC AUC", _share_in_order(truth, predicted[:, 1]), 0.5, meaning, is_merit=True))
    return scores


def _share_in_order(truth: Truth, said: np.ndarray) -> float:
    """Of the pairs of rows from two classes, where a tie counts half. sklearn.metrics is slow to import."""
    distinct, ranks = np.unique(said, return_inverse=True)
    first, second = np.bincount(2 * ranks + truth.y, truth.weights, 2 * len(distinct)).reshape(-1, 2).T
    return float(second @ (first.cumsum() - first / 2) / first.sum() / second.sum())


def by_class(outcome: Outcome) -> list[ClassScore]:
    truth, said = outcome.truth, outcome.predicted.argmax(axis=1)
    assert truth.classes is not None
    weights, n_classes = np.ones(len(said)) if truth.weights is None else truth.weights, len(truth.classes)
    right, true, claimed = (
        np.bincount(own, each, n_classes).tolist()
        for own, each in ((truth.y, weights * (said == truth.y)), (truth.y, weights), (said, weights))
    )
    return [
        ClassScore(
            str(truth.classes[at]),
            count,
            right[at] / true[at] if true[at] else None,
            right[at] / claimed[at] if claimed[at] else None,
        )
        for at, count in enumerate(np.bincount(truth.y, minlength=n_classes).tolist())
    ]
