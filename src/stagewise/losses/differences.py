"""Derivatives by finite differences: for a loss that gives only its value, and to check hand-written ones."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

RowFunction = Callable[[np.ndarray, np.ndarray], Any]

_FIRST_STEP, _WIDEST_STEP, _WIDENING = 1e-4, 1e-2, 32.0
_FINEST_STEP = 1e-12  # of the score: some thousands of its units in the last place
_CLEAR, _NOISE = 1e-10, 1e-14  # a second difference as a share of the value: good to five digits, or rounding alone


def differentiate(value: RowFunction, y: np.ndarray, raw: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's value, and its first and second derivatives by each raw score."""
    values = _call(value, y, raw)
    if raw.ndim == 1:
        return values, *_along(value, y, raw, values, 0)
    by_output = [_along(value, y, raw, values, output) for output in range(raw.shape[1])]
    gradients, curvatures = (np.stack(each, axis=1) for each in zip(*by_output, strict=True))
    return values, gradients, curvatures


def slope_of(gradient: RowFunction, y: np.ndarray, raw: np.ndarray) -> np.ndarray:
    """The curvature, from a gradient."""
    if raw.ndim == 1:
        return differentiate(gradient, y, raw)[1]

    def of_output(output: int) -> np.ndarray:
        def own(y: np.ndarray, raw: np.ndarray) -> np.ndarray:
            return np.asarray(gradient(y, raw))[:, output]

        return _along(own, y, raw, own(y, raw), output)[0]

    return np.stack([of_output(output) for output in range(raw.shape[1])], axis=1)


def _call(function: RowFunction, y: np.ndarray, raw: np.ndarray) -> np.ndarray:
    values = np.asarray(function(y, raw), np.float64)
    if values.shape != y.shape[:1]:
        raise ValueError(f"A loss must give one value for each row, shape {y.shape[:1]}, but it gave {values.shape}.")
    return values


def _along(
    value: RowFunction, y: np.ndarray, raw: np.ndarray, values: np.ndarray, output: int
) -> tuple[np.ndarray, np.ndarray]:
    """No one step suits every unit of y, so each row's starts small and widens until it is clear of rounding."""

    def at(y: np.ndarray, raw: np.ndarray, moved: np.ndarray) -> np.ndarray:
        if raw.ndim > 1:
            moved = np.where(np.arange(raw.shape[1]) == output, moved[:, None], raw)
        return _call(value, y, moved)

    def measure(rows: Any, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        own, middle = scores[rows], values[rows]
        steps = (own + steps) - own  # what is really added
        above, below = at(y[rows], raw[rows], own + steps), at(y[rows], raw[rows], own - steps)
        bend = (above - middle) + (below - middle)
        size, level = np.abs(bend), np.abs(middle)
        return (above - below) / (2 * steps), bend * (size > _NOISE * level) / (steps * steps), size < _CLEAR * level

    scores = raw if raw.ndim == 1 else raw[:, output]
    sizes, near = np.abs(scores), y if y.ndim == 1 else y[:, 0]
    units = np.minimum(np.maximum(np.abs(near), sizes), 1.0)
    steps = np.maximum(_FIRST_STEP * np.where(units > 1e-120, units, 1.0), _FINEST_STEP * sizes)
    gradients, curvatures, is_blurred = measure(slice(None), steps)
    rows = np.flatnonzero(is_blurred)
    while len(rows):
        with np.errstate(divide="ignore", over="ignore"):  # a straight loss reaches 0, and so its kink, this far away
            reach = np.abs(values[rows] / gradients[rows])
        widest = _WIDEST_STEP * np.minimum(np.maximum(np.abs(near[rows] - scores[rows]), 1.0), reach)
        steps[rows] = np.maximum(np.minimum(steps[rows] * _WIDENING, widest), steps[rows])
        gradients[rows], curvatures[rows], is_blurred = measure(rows, steps[rows])
        rows = rows[is_blurred & (2 * steps[rows] < widest)]
    return gradients, curvatures


def check_derivatives(
    loss: Any, y: ArrayLike, raw: ArrayLike, *, curvature: bool = True, tolerance: float = 1e-4
) -> None:
    """Raise a `ValueError` if the gradient or the curvature of `loss` is not the derivative of its value.

    They are compared with finite differences at these targets and raw scores, which should avoid any kinks.
    `tolerance` is relative. Set `curvature=False` if the loss gives a stand-in for its second derivative.
    """
    y, raw = np.asarray(y, np.float64), np.asarray(raw, np.float64)
    shape = y.shape[:1] if loss.n_outputs == 1 else (*y.shape[:1], loss.n_outputs)
    if y.ndim != min(loss.n_targets, 2) or not len(y) or raw.shape != shape:
        raise ValueError(f"y needs a value for each row and raw the shape {shape}, not {y.shape} and {raw.shape}.")
    given, expected = loss.terms(y, raw)[1:], differentiate(loss.value, y, raw)[1:]
    for name, own, numeric in zip(["gradient", "curvature"][: 1 + curvature], given, expected, strict=False):
        own = np.broadcast_to(own, shape)
        is_wrong = ~(np.abs(own - numeric) <= tolerance * (np.abs(numeric) + np.abs(numeric).mean()))
        if is_wrong.any():
            first = tuple(np.argwhere(is_wrong)[0])
            raise ValueError(
                f"The {name} of {loss!r} is wrong in {is_wrong.sum():,} of {is_wrong.size:,} places. "
                f"In row {first[0]}, with y = {y[first[0]]:.6g} and raw = {raw[first]:.6g}, it is {own[first]:.6g}, "
                f"but finite differences of the value give {numeric[first]:.6g}."
            )
