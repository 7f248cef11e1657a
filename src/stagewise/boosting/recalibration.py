"""Platt's and temperature scaling: one factor on what a classifier has learned, and a shift for each output.

Both fold into the leaves and the starting scores, so the result is a model like any other.
"""

from dataclasses import replace

import numpy as np

from stagewise.losses.links import Link
from stagewise.model.dropout import scaled
from stagewise.model.model import Model

_FACTORS = (1e-3, 1e3)  # above 0, which keeps the order of the scores and so every monotone constraint
_NUDGE, _LEAST_PROBABILITY = 1e-5, 1e-300


def recalibrated(
    model: Model, scores: np.ndarray, offsets: np.ndarray | None, classes: np.ndarray, weights: np.ndarray | None
) -> Model:
    """With the lowest log loss on rows that have these raw scores and class numbers. Offsets are left as they are."""
    from scipy.optimize import minimize

    start = model.init + (0.0 if offsets is None else offsets)
    change, link, targets = scores - start, model.loss.link, _smoothed(classes)
    shares = np.full(len(classes), 1 / len(classes)) if weights is None else weights / weights.sum()
    size = float(np.abs(change).mean()) or 1.0  # the factor is searched for in units that suit the shifts

    def loss_and_gradient(point: np.ndarray) -> tuple[float, np.ndarray]:
        losses, gradients = _terms(link, start + point[0] / size * change + point[1:], targets)
        gradients *= shares[:, None]
        return (losses * shares).sum(), np.append((gradients * change).sum() / size, gradients.sum(axis=0))

    shifts, options = np.zeros(len(model.init)), {"ftol": 1e-13, "gtol": 1e-9}
    bounds = [(_FACTORS[0] * size, _FACTORS[1] * size), *[(None, None)] * len(shifts)]
    best = minimize(loss_and_gradient, [min(size, 1.0), *shifts], jac=True, bounds=bounds, options=options).x
    return _rescaled(model, float(best[0] / size), best[1:])


def _smoothed(classes: np.ndarray) -> np.ndarray:
    """Platt's targets: a class of n rows is taken as (n + 1) / (n + 2) sure, so the factor is always finite."""
    counts = np.bincount(classes)
    doubt = 1.0 / (counts[classes] + 2.0)
    targets = np.repeat(doubt[:, None] / (len(counts) - 1), len(counts), axis=1)
    targets[np.arange(len(classes)), classes] = 1.0 - doubt
    return targets


def _terms(link: Link, raw: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's log loss and its gradient. Several scores are a softmax's; one may have any link."""

    def losses(probabilities: np.ndarray) -> np.ndarray:
        return -(targets * np.log(np.maximum(probabilities, _LEAST_PROBABILITY))).sum(axis=1)

    probabilities = link.probabilities(raw.copy())
    if raw.shape[1] > 1:
        return losses(probabilities), probabilities - targets
    rise = losses(link.probabilities(raw + _NUDGE)) - losses(link.probabilities(raw - _NUDGE))
    return losses(probabilities), rise[:, None] / (2 * _NUDGE)


def _rescaled(model: Model, factor: float, shifts: np.ndarray) -> Model:
    blend = model.blend and model.blend._replace(
        members=tuple(member._replace(weight=member.weight * factor) for member in model.blend.members)
    )
    learners = tuple(
        tuple(each._replace(multiplier=each.multiplier * factor) for each in learners) for learners in model.learners
    )
    rounds = tuple(scaled(trees, factor) for trees in model.rounds)
    return replace(model, init=model.init + shifts, rounds=rounds, learners=learners, blend=blend)
