"""A loss against the prediction."""

from typing import Any

import numpy as np

from stagewise.losses import Loss
from stagewise.losses.links import Identity, Logit
from stagewise.plot import canvas
from stagewise.plot.inputs import fitted


def loss(loss: Any, y: Any = None, *, span: Any = None, axes: Any = None) -> np.ndarray:
    """A loss and its gradient against the raw score, on two axes, for one target `y` or several.

    `loss` is an object from `stagewise.losses`, one of your own, or a fitted model. `span` is the range of scores.
    """
    loss = fitted(loss).loss if hasattr(loss, "_truth") else loss
    if not isinstance(loss, Loss):
        raise TypeError(f"loss must be an object such as stagewise.losses.LogLoss() or a fitted model, not {loss!r}.")
    if loss.n_outputs != 1:
        raise ValueError(f"{loss!r} has {loss.n_outputs} scores for each row, but plot.loss has room for one.")
    if loss.n_targets != 1:
        raise ValueError(f"plot.loss draws the loss of one number as a target, which {loss!r} does not have.")
    is_plain = isinstance(loss.link, Identity)
    usual = np.array([0.0] if is_plain else [0.0, 1.0])
    targets = usual[loss.is_valid_target(usual)] if y is None else _numbers(y, "y")
    if not len(targets) or not loss.is_valid_target(targets).all():
        raise ValueError(f"y must hold targets that {loss!r} takes, not {y!r}.")
    reach = max(float(np.ptp(targets)), float(np.abs(targets).max()) / 2, 3.0)
    ends = np.array([targets.min() - reach, targets.max() + reach] if is_plain else [-4.0, 4.0])
    ends = ends if span is None else _numbers(span, "span")
    if len(ends) != 2 or ends[0] >= ends[1]:
        raise ValueError(f"span must be a lower and a higher raw score, not {span!r}.")
    scores, axes = np.linspace(ends[0], ends[1], 401), canvas.several_axes(axes, 2)
    unit = "prediction" if is_plain else "raw score (log-odds)" if isinstance(loss.link, Logit) else "raw score"
    for ax, name, measure in zip(axes, ("loss", "gradient"), (loss.value, loss.gradient), strict=True):
        ax.axhline(0.0, **canvas.guide())
        curves = [ax.plot(scores, measure(np.full(len(scores), target), scores))[0] for target in targets]
        canvas.legend(ax, [(curve, f"y = {target:g}") for curve, target in zip(curves, targets, strict=True)])
        canvas.describe(ax, type(loss).__name__ if name == "loss" else "Its gradient", unit, name)
    return axes


def _numbers(given: Any, parameter: str) -> np.ndarray:
    try:
        numbers = np.ravel(np.asarray(given, np.float64))
    except (TypeError, ValueError):
        numbers = np.array([np.nan])
    if not np.isfinite(numbers).all():
        raise ValueError(f"{parameter} must hold finite numbers, not {given!r}.")
    return numbers
