"""One round of boosting in three panels."""

from typing import Any

import numpy as np
from matplotlib.colors import CenteredNorm

from stagewise.data.schema import count_rows
from stagewise.explain.outcome import Fitted, counted, refuse_several
from stagewise.plot import canvas
from stagewise.plot.inputs import classes_of, fitted, read_round, require_label, staged
from stagewise.plot.trees import tree
from stagewise.plot.views import View

_WHOLE_LEAVES, _FOLDED_LEAVES = 8, 5  # that a panel has room for; a box of several leaves is wider


def one_round(
    model: Fitted, X: Any, y: Any, round: int = 1, *, columns: Any = None, label: Any = None, axes: Any = None
) -> np.ndarray:
    """The tree of a round, its fit to the gradients, and the model after it. Returns the three axes.

    The rows are shown over one column or a list of two: by default both of two, or else the one of most gain.
    """
    own, classes = fitted(model), classes_of(model)
    if not hasattr(model, "trace"):
        raise ValueError(f"This {type(model).__name__} fits no gradients. Try plot.tree and plot.animation.")
    refuse_several(model)
    number, place = read_round(round, model.n_iter_), require_label(classes, label)
    truth, traced, view = model._truth(X, y), model.trace(X, y).round(number), View(model, X, columns)
    probed = traced
    if view.has_grid:  # what a round adds does not depend on the targets
        probed = model.trace(view.probe, np.repeat(traced.y[:1], count_rows(view.probe))).round(number)

    def of_class(values: np.ndarray) -> np.ndarray:
        return values[:, place or 0] if values.ndim == 2 else -values if place == 0 else values

    gradients, fits = of_class(traced.gradient), of_class(probed.fitted_gradient)
    learner, wanted = "learner" if own.learners else "tree", "gradient"
    if model.params_["step"] != "gradient":
        # The step is not in the gradient's units, but it has its shape: show the multiple of it that lies nearest.
        steps = of_class(traced.fitted_gradient)
        fits, wanted = fits * (steps @ gradients) / (steps @ steps or 1.0), "gradient (the fit is rescaled)"
    predicted = staged(model, view.probe, [number])[number]

    first, second, third = axes = canvas.several_axes(axes, 3)
    if own.learners:
        name = type(model.base_learner).__name__
        first.text(0.5, 0.5, name, ha="center", va="center", transform=first.transAxes, **canvas.LITERAL)
        canvas.describe(first, f"Learner of round {number:,}").set_axis_off()
    else:
        is_small = max(len(each.values) for each in own.rounds[number - 1]) <= _WHOLE_LEAVES
        tree(model, number, label=label, max_leaves=_WHOLE_LEAVES if is_small else _FOLDED_LEAVES, ax=first)
    if view.is_plane:
        view.draw_plane(second, fits, CenteredNorm(0.0, np.abs(gradients).max() or 1.0), wanted, gradients, True)
    else:
        second.axhline(0.0, **canvas.guide())
        view.add_legend(second, [(view.draw_values(second, gradients), "rows"), (view.draw_fit(second, fits), learner)])
        canvas.describe(second, y=wanted)
    view.dress(second)
    canvas.describe(second, "Its fit to the gradients")
    view.draw_model(third, truth, predicted, classes, place)
    canvas.describe(third, f"After {counted(number, 'round')}: loss {canvas.amount(traced.mean_loss)}")
    return axes
