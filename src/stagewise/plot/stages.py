"""The model as it stood after some of its rounds."""

from collections.abc import Iterable
from typing import Any

import matplotlib
import numpy as np
from matplotlib.animation import FuncAnimation
from matplotlib.axes import Axes

from stagewise.explain.outcome import Fitted, Truth, counted, is_forest
from stagewise.plot import canvas, inputs
from stagewise.plot.curves import round_ticks
from stagewise.plot.views import View

_MOST_FRAMES, _MOST_ROWS = 40, 400


def surface(
    model: Fitted, X: Any, y: Any = None, rounds: Any = None, *, columns: Any = None, label: Any = None, ax: Any = None
) -> Any:
    """Probabilities, or a regressor's predictions, over two columns: by default those of most gain.

    `rounds` is one round, by default the last; or a list, for which `ax` and the result are one Axes each.
    Over two classes and without a `label`, the colour is that of the most probable class.
    """
    classes, is_several = inputs.classes_of(model), isinstance(rounds, Iterable)
    numbers = inputs.read_rounds(model.n_iter_ if rounds is None else rounds, model.n_iter_)
    place, view = inputs.read_label(classes, label), View(model, X, columns, 2)
    truth, stages = None if y is None else model._truth(X, y), inputs.staged(model, view.probe, numbers)
    axes = canvas.several_axes(ax, len(numbers)) if is_several else [canvas.one_axes(ax)]
    for own, number in zip(axes, numbers, strict=True):
        view.draw_model(own, truth, stages[number], classes, place)
        canvas.describe(own, f"After {counted(number, 'round')}")
        if classes is not None and own is not axes[-1]:  # the last panel's key serves them all
            for key in [*own.child_axes[-1:] * (place is not None), *filter(None, [own.get_legend()])]:
                key.remove()
    return axes if is_several else axes[0]


def probabilities(
    model: Fitted, X: Any, y: Any, round: int | None = None, *, label: Any = None, ax: Axes | None = None
) -> Axes:
    """Each row's label, as 0 or 1, joined to its probability after a round. At most 400 rows are drawn."""
    inputs.require_kind(model, "probabilities", classifier=True, instead="residuals")
    number = inputs.read_round(model.n_iter_ if round is None else round, model.n_iter_)
    truth, place = model._truth(X, y), inputs.require_label(model.classes_, label)
    rows, name = canvas.some_rows(len(truth.y), _MOST_ROWS), canvas.class_name(model.classes_[place])
    flags, shares = truth.y[rows] == place, inputs.staged(model, X, [number])[number][rows, place]
    order, ax = np.lexsort((shares, flags)), canvas.one_axes(ax)
    flags, shares, places, entries = flags[order], shares[order], np.arange(1, len(rows) + 1), []
    other = canvas.class_name(model.classes_[int(not place)]) if len(model.classes_) == 2 else "another class"
    for flag, text in enumerate((other, name)):
        own, colour = flags == flag, canvas.colour(flag)
        ax.vlines(places[own], flag, shares[own], color=colour, alpha=0.3, linewidth=0.8)
        ax.plot(places[own], flags[own], color=colour, linewidth=2.5)
        drawn = ax.scatter(places[own], shares[own], color=colour, marker=canvas.marker(flag), **canvas.dots(len(rows)))
        entries.append((drawn, text))
    ax.axhline(0.5, **canvas.guide())
    ax.set_ylim(-0.04, 1.04)
    canvas.legend(ax, entries, title="true label", loc="upper left")
    which = canvas.rows_text(len(rows), len(truth.y))
    title = f"After {counted(number, 'round')}"
    return canvas.describe(ax, title, f"{which}, by label and then probability", f"probability of {name}")


def bagging_and_boosting(
    forest: Fitted, booster: Fitted, X: Any, y: Any, *, column: Any = None, label: Any = None, axes: Any = None
) -> np.ndarray:
    """Two models over one column, after their first tree and their last; and their errors as trees are added."""
    classes, others = inputs.classes_of(forest), inputs.classes_of(booster)
    if not is_forest(forest) or is_forest(booster):
        kinds = f"{type(forest).__name__} and {type(booster).__name__}"
        raise ValueError(f"plot.bagging_and_boosting takes a forest and then a boosted model, not {kinds}.")
    if (classes is None) != (others is None) or not np.array_equal(classes, others):  # type: ignore[arg-type]
        raise ValueError("forest and booster must both be regressors, or classifiers of the same classes.")
    place, truth = inputs.require_label(classes, label), booster._truth(X, y)
    if column is None:
        column = View(booster, X, None, 1).scales[0].column.name
    views = [View(model, X, [column], 1) for model in (forest, booster)]
    axes, lines = canvas.several_axes(axes, 3), []
    titles = "Bagging: trees are averaged", "Boosting: trees are added up"
    for index, (model, view, ax) in enumerate(zip((forest, booster), views, axes, strict=False)):
        colour, stages = canvas.colour(index), inputs.staged(model, view.probe, {1, model.n_iter_})
        entries = [(view.draw_values(ax, truth.y if place is None else truth.y == place, _grey(ax, 0.35)), "rows")]
        for number, stage in stages.items():
            look = {"colour": colour} if number == model.n_iter_ else {"colour": _grey(ax, 0.8), "linewidth": 0.9}
            drawn = view.draw_fit(ax, stage if place is None else stage[:, place], **look)
            entries.append((drawn, counted(number, "round")))
        view.dress(ax)
        view.add_legend(ax, entries)
        name = truth.name if classes is None else f"probability of {canvas.class_name(classes[place])}"
        canvas.describe(ax, titles[index], y=canvas.brief(name, 40))
        lines.append((_draw_errors(axes[2], _errors(model, X, truth), truth, colour), titles[index].split(":")[0]))
    canvas.legend(axes[2], lines)
    return axes


def animation(
    model: Fitted,
    X: Any,
    y: Any,
    rounds: Any = None,
    *,
    columns: Any = None,
    label: Any = None,
    interval: float = 400,
    axes: Any = None,
) -> FuncAnimation:
    """A frame every `interval` milliseconds for each of `rounds`, by default at most 40: the model and its error.

    Keep the result, and `.save("rounds.gif")` it or show `.to_jshtml()`. It clears its two axes for each frame.
    """
    classes = inputs.classes_of(model)
    every = inputs.spread_rounds(model.n_iter_, _MOST_FRAMES)
    numbers, view = inputs.read_rounds(every if rounds is None else rounds, model.n_iter_), View(model, X, columns)
    place = (inputs.read_label if view.is_plane else inputs.require_label)(classes, label)
    truth, stages = model._truth(X, y), inputs.staged(model, view.probe, numbers)
    errors, (left, right) = _errors(model, X, truth), canvas.several_axes(axes, 2)
    # Frames are drawn later, perhaps outside the user's style context.
    look: Any = {key: matplotlib.rcParams[key] for key in matplotlib.rcParams if key != "backend"}

    def draw(number: int) -> list[Any]:
        with matplotlib.rc_context(look):
            left.clear()
            right.clear()
            view.draw_model(left, truth, stages[number], classes, place)
            canvas.describe(left, f"After {counted(number, 'round')}")
            _draw_errors(right, errors, truth, _grey(right, 0.3))
            right.plot(range(1, number + 1), errors[:number], color=canvas.colour(1), marker="o", markevery=[-1])
        return []

    draw(numbers[0])
    return FuncAnimation(left.figure.figure, draw, numbers, interval=interval)


def _grey(ax: Axes, strength: float) -> tuple[float, ...]:
    return tuple(canvas.tint(ax, canvas.ink(), strength))


def _errors(model: Fitted, X: Any, truth: Truth) -> np.ndarray:
    if truth.classes is None:
        return np.array([np.mean((stage - truth.y) ** 2) for stage in model.staged_predict(X)])
    return np.array([np.mean(stage.argmax(axis=1) != truth.y) for stage in model.staged_predict_proba(X)])


def _draw_errors(ax: Axes, errors: np.ndarray, truth: Truth, colour: Any) -> Any:
    [line] = ax.plot(range(1, len(errors) + 1), errors, color=colour, marker="o" * (len(errors) == 1))
    ax.update_datalim([(1, 0)])
    round_ticks(ax)
    if truth.classes is not None:
        canvas.percent_ticks(ax.yaxis)
    canvas.describe(ax, "Error on these rows", y="mean squared error" if truth.classes is None else "wrong labels")
    return line
