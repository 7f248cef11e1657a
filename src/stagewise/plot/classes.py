"""How well a classifier does on some rows. Each `draw_` function takes predictions that are already made."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from stagewise.explain.cells import read_count
from stagewise.explain.outcome import Fitted, Outcome, outcome_of
from stagewise.plot import canvas
from stagewise.plot.bins import bin_means, equal_bins
from stagewise.plot.inputs import read_label, require_kind, weights_of

_MOST_CURVES, MOST_CLASSES = 8, 12
_ROWS_PER_BIN = 20


def _read(model: Fitted, picture: str, X: Any, y: Any, weights: Any, label: Any) -> tuple[Outcome, int | None]:
    require_kind(model, picture, classifier=True, instead="residuals")
    return outcome_of(model, X, y, weights), read_label(model.classes_, label)


def _class_name(outcome: Outcome, place: int, most: int = 24) -> str:
    assert outcome.truth.classes is not None
    return canvas.brief(outcome.truth.classes[place], most)


def calibration(
    model: Fitted,
    X: Any,
    y: Any,
    *,
    label: Any = None,
    n_bins: int | None = None,
    sample_weight: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """How often a class occurs against its predicted probability, in bins of as many rows, with 95% intervals.

    Over two classes and without a `label`, it shows how often the most probable class is right.
    """
    outcome, place = _read(model, "calibration", X, y, sample_weight, label)
    n_bins = None if n_bins is None else read_count(n_bins, "n_bins")
    return draw_calibration(canvas.one_axes(ax), outcome, place, n_bins)


def draw_calibration(ax: Axes, outcome: Outcome, place: int | None, n_bins: int | None = None) -> Axes:
    truth, predicted = outcome
    said = predicted.max(axis=1) if place is None else predicted[:, place]
    flags = truth.y == (predicted.argmax(axis=1) if place is None else place)
    weights, bins = weights_of(truth), equal_bins(said, n_bins or int(np.clip(len(said) // _ROWS_PER_BIN, 2, 10)))
    totals, means, rates = np.bincount(bins, weights), bin_means(bins, said, weights), bin_means(bins, flags, weights)
    # Wilson's interval, on each bin's effective number of rows.
    pull = 1.96**2 * np.bincount(bins, (weights / totals[bins]) ** 2)
    centres = (rates + pull / 2) / (1 + pull)
    reaches = np.sqrt(pull * (rates * (1 - rates)).clip(0) + pull**2 / 4) / (1 + pull)
    top = min(1.15 * max(means.max(), (centres + reaches).max()), 1.0)
    [line] = ax.plot(means, rates, color=canvas.colour(0), marker="o", markersize=4)
    ax.vlines(means, centres - reaches, centres + reaches, color=canvas.colour(0), alpha=0.5)
    canvas.legend(ax, [(line, "model"), (ax.plot([0, top], [0, top], **canvas.guide())[0], "ideal")], loc="upper left")
    canvas.percent_ticks(ax.xaxis, ax.yaxis)
    if place is None or truth.classes is None:
        return canvas.describe(ax, "Calibration", "probability of the predicted class", "how often it is right")
    return canvas.describe(
        ax, "Calibration", f"probability of {canvas.class_name(truth.classes[place])}", "how often it occurs"
    )


def roc(model: Fitted, X: Any, y: Any, *, label: Any = None, sample_weight: Any = None, ax: Axes | None = None) -> Axes:
    """The ROC curve. Over two classes and without a `label`, one for each of the eight most frequent."""
    outcome, place = _read(model, "roc", X, y, sample_weight, label)
    places = _curve_places(outcome, place)
    return draw_roc(canvas.one_axes(ax), outcome, places)


def draw_roc(ax: Axes, outcome: Outcome, places: list[int]) -> Axes:
    from sklearn.metrics import auc, roc_curve

    entries = []
    for name, flags, shares in _one_against_rest(outcome, places):
        false, true, _ = roc_curve(flags, shares, sample_weight=outcome.truth.weights)
        entries.append((ax.plot(false, true)[0], f"{name}: AUC {auc(false, true):.3f}"))
    canvas.legend(ax, [*entries, (ax.plot([0, 1], [0, 1], **canvas.guide())[0], "guessing")], loc="lower right")
    canvas.percent_ticks(ax.xaxis, ax.yaxis)
    return canvas.describe(ax, "ROC curve", "false alarms (false positive rate)", "cases found (true positive rate)")


def precision_recall(
    model: Fitted, X: Any, y: Any, *, label: Any = None, sample_weight: Any = None, ax: Axes | None = None
) -> Axes:
    """Precision against recall, for the same classes as `roc`."""
    outcome, place = _read(model, "precision_recall", X, y, sample_weight, label)
    places = _curve_places(outcome, place)
    return draw_precision_recall(canvas.one_axes(ax), outcome, places)


def draw_precision_recall(ax: Axes, outcome: Outcome, places: list[int]) -> Axes:
    from sklearn.metrics import precision_recall_curve

    entries, weights = [], outcome.truth.weights
    for name, flags, shares in _one_against_rest(outcome, places):
        precision, recall, _ = precision_recall_curve(flags, shares, sample_weight=weights)
        average = -np.diff(recall) @ precision[:-1]
        line = ax.plot(recall, np.append(precision[:-1], precision[-2]), drawstyle="steps-post")[0]
        entries.append((line, f"{name}: average {average:.3f}"))
    if len(places) == 1:
        entries.append((ax.axhline(np.average(flags, weights=weights), **canvas.guide()), "guessing"))
    ax.set_ylim(-0.03, 1.03)
    canvas.legend(ax, entries, loc="lower left" if average > 0.5 else "upper right")
    canvas.percent_ticks(ax.xaxis, ax.yaxis)
    return canvas.describe(ax, "Precision and recall", "cases found (recall)", "alarms that are right (precision)")


def _curve_places(outcome: Outcome, place: int | None) -> list[int]:
    counts = np.bincount(outcome.truth.y, minlength=outcome.predicted.shape[1])
    if np.count_nonzero(counts) < 2 or (place is not None and not counts[place]):
        name = _class_name(outcome, int(counts.argmax()) if place is None else place)
        raise ValueError(f"This curve needs rows of the class {name!r} and rows of another, but y lacks one of them.")
    return _most_frequent(counts, min(_MOST_CURVES, np.count_nonzero(counts))) if place is None else [place]


def _most_frequent(counts: np.ndarray, most: Any) -> list[int]:
    return sorted(np.argsort(-counts, kind="stable")[:most].tolist())


def _one_against_rest(outcome: Outcome, places: list[int]) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    return ((_class_name(outcome, at), outcome.truth.y == at, outcome.predicted[:, at]) for at in places)


def confusion(model: Fitted, X: Any, y: Any, *, sample_weight: Any = None, ax: Axes | None = None) -> Axes:
    """What the rows of each class are taken for, as shares. Beyond twelve classes, the rarer ones count as one."""
    outcome, _ = _read(model, "confusion", X, y, sample_weight, None)
    return draw_confusion(canvas.one_axes(ax), outcome)


def draw_confusion(ax: Axes, outcome: Outcome) -> Axes:
    truth, n_classes = outcome.truth, outcome.predicted.shape[1]
    counts = np.bincount(truth.y, minlength=n_classes)
    shown = _most_frequent(counts, MOST_CLASSES - (n_classes > MOST_CLASSES))
    names = [_class_name(outcome, at, 18) for at in shown] + ["(others)"] * (len(shown) < n_classes)
    slots, cells = np.full(n_classes, len(shown)), np.zeros((len(names), len(names)))
    slots[shown] = range(len(shown))
    np.add.at(cells, (slots[truth.y], slots[outcome.predicted.argmax(axis=1)]), weights_of(truth))
    totals = cells.sum(axis=1, keepdims=True)
    shares = cells / np.where(totals, totals, 1.0)
    ax.grid(False)
    ax.pcolormesh(
        *[np.arange(len(names) + 1) - 0.5] * 2, canvas.tint(ax, canvas.colour(0), 0.55 * shares), shading="flat"
    )
    is_roomy = len(names) <= 6
    for true, said in np.argwhere(shares >= (1e-300 if is_roomy else 0.005)):
        text = f"{shares[true, said]:.1%}" if is_roomy else f"{100 * shares[true, said]:.0f}"
        ax.text(
            said, true, text, ha="center", va="center", fontsize="small" if is_roomy else "x-small", **canvas.LITERAL
        )
    for axis in (ax.xaxis, ax.yaxis):
        canvas.name_ticks(axis, names)
    ax.set_ylim(len(names) - 0.5, -0.5)
    return canvas.describe(ax, "What each class is taken for (%)", "predicted", "true")
