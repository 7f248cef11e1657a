"""The loss against the rounds."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogFormatter, MaxNLocator

from stagewise.explain.outcome import Fitted, loss_name, scoring_name
from stagewise.plot import canvas
from stagewise.plot.inputs import fitted

_LOG_RANGE = 100  # curves that fall by more are drawn on a log scale


def learning_curves(model: Fitted, metric: str | None = None, *, ax: Axes | None = None) -> Axes:
    """What the fit measured after each round: by default the loss, or a `metric` such as "score" or "accuracy"."""
    is_blend = bool(fitted(model).blend)
    history = {name: curve for name, curve in model.history_.items() if name != "learning_rate"}
    metrics = list(dict.fromkeys(name.removeprefix("training_").removeprefix("validation_") for name in history))
    if not metrics:
        raise ValueError(
            f"This {type(model).__name__} keeps no history. plot.animation measures its rounds on any rows."
        )
    metric = ("loss" if "loss" in metrics else metrics[0]) if metric is None else metric
    if metric not in metrics:
        raise ValueError(f"metric={metric!r} was not measured in this fit, which has {metrics}.")
    names = {metric: "training rows", f"training_{metric}": "training rows", f"validation_{metric}": "validation rows"}
    ax, drawn = canvas.one_axes(ax), [name for name in names if name in history]
    # Trials are first judged after some rounds, and that value fills those before.
    for name in drawn if is_blend else ():
        n_filled = max(int(np.argmax(history[name] != history[name][0])) - 1, 0)
        history[name] = np.append(np.full(n_filled, np.nan), history[name][n_filled:])
    entries = [
        (_draw_curve(ax, history[name], canvas.colour(int("validation" in name))), names[name]) for name in drawn
    ]
    if any(len(history[name]) > model.n_iter_ for name in drawn):
        entries.append((ax.axvline(model.n_iter_, **canvas.guide()), f"kept: round {model.n_iter_:,}"))
    _dress(ax, [history[name] for name in drawn])
    canvas.legend(ax, entries)
    unit = {"loss": loss_name(model), "score": scoring_name(model)}.get(metric, metric)
    return canvas.describe(ax, "Learning curves" + " of the members" * is_blend, y=unit)


def learning_rates(models: Iterable[Fitted], *, on: str | None = None, ax: Axes | None = None) -> Axes:
    """The loss against the rounds, for models that were fitted with different learning rates.

    `on` is "training" or "validation"; by default the latter, if every model has it.
    """
    if not isinstance(models, Iterable) or not (models := list(models)):
        raise ValueError("models must be a list of fitted models, one for each learning rate.")
    if len({repr(fitted(model).loss) for model in models}) > 1:
        raise ValueError("These models have different losses, which cannot share an axis.")
    if on not in (None, "training", "validation"):
        raise ValueError(f'on must be "training" or "validation", not {on!r}.')
    on = on or ("validation" if all("validation_loss" in model.history_ for model in models) else "training")
    if lacking := [model for model in models if f"{on}_loss" not in model.history_]:
        raise ValueError(f"{lacking[0]!r} has no {on} loss. That takes gradient boosting, and X_val for validation.")
    ax, curves = canvas.one_axes(ax), [model.history_[f"{on}_loss"] for model in models]
    rates = [f"{model.params_['learning_rate']:g}" for model in models]
    canvas.legend(
        ax, [(_draw_curve(ax, own), rate) for own, rate in zip(curves, rates, strict=True)], title="learning rate"
    )
    _dress(ax, curves)
    return canvas.describe(ax, f"Loss on the {on} rows", y=loss_name(models[0]))


def _draw_curve(ax: Axes, curve: np.ndarray, colour: Any = None) -> Any:
    return ax.plot(np.arange(1, len(curve) + 1), curve, color=colour, marker="o" * (len(curve) == 1))[0]


def _dress(ax: Axes, curves: list[np.ndarray]) -> None:
    values = np.concatenate(curves)
    values = values[np.isfinite(values)]
    if len(values) and 0 < _LOG_RANGE * values.min() < values.max():
        ax.set_yscale("log")
        ax.yaxis.set_major_formatter("{x:g}")
        ax.yaxis.set_minor_formatter(LogFormatter(labelOnlyBase=True))
    round_ticks(ax)


def round_ticks(ax: Axes) -> None:
    ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    canvas.describe(ax, x="round")
