"""The report's pictures, as SVG images to embed."""

import base64
import io
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from stagewise.explain.outcome import Fitted, Outcome
from stagewise.plot import classes, curves, errors
from stagewise.report.description import shorten
from stagewise.report.rows import doubt_validation

_STYLE = {
    "svg.fonttype": "none",  # the browser draws the text, so any script shows
    "svg.hashsalt": "stagewise",  # the same report twice is the same file
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.edgecolor": "none",
}
_WIDTH, _HEIGHT = 4.2, 3.2  # inches: about a phone's width, at which the text stays readable
NEARNESS = "Each dot is a row. The nearer it is to the dashed line, the better it was predicted."
TRUST = "Rows are grouped by probability. On the dashed line, what is given 30% happens 30% of the time."


class Picture(NamedTuple):
    title: str
    caption: str
    source: str


def picture(title: str, caption: str, draw: Callable[[Axes], Any]) -> Picture:
    with style.context(["default", _STYLE]), warnings.catch_warnings():  # type: ignore[list-item]
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure, image = Figure((_WIDTH, _HEIGHT), layout="constrained"), io.BytesIO()
        draw(ax := figure.add_subplot())
        ax.set_title("")
        figure.savefig(image, format="svg", dpi=160, metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"]))
    return Picture(title, caption, f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}")


def of_errors(outcome: Outcome) -> list[Picture]:
    if outcome.truth.classes is None:
        bias = "Above 0 the prediction was too low. If the mean strays from 0, predictions of that size are biased."
        return [
            picture("Actual against predicted", NEARNESS, partial(errors.draw_agreement, outcome=outcome)),
            picture("Errors by size of prediction", bias, partial(errors.draw_residuals, outcome=outcome)),
        ]
    place = 1 if len(outcome.truth.classes) == 2 else None
    mixed = "Each line shows, in %, what the rows of one true class were predicted to be. The diagonal is right."
    mixed += " Rarer classes count as one." * (len(outcome.truth.classes) > classes.MOST_CLASSES)
    found = [
        picture(
            "Can the probabilities be trusted?", TRUST, partial(classes.draw_calibration, outcome=outcome, place=place)
        ),
        picture("Which classes get mixed up?", mixed, partial(classes.draw_confusion, outcome=outcome)),
    ]
    if place and np.ptp(outcome.truth.y):
        name = shorten(outcome.truth.classes[place], 40)
        caught = f"A lower threshold finds more of the “{name}” rows, and flags more of the others. Top left is best."
        right = f"The more of the “{name}” rows are to be found, the fewer of the flagged rows are right."
        found += [
            picture("Cases found against false alarms", caught, partial(classes.draw_roc, outcome=outcome, places=[1])),
            picture(
                "Precision against recall", right, partial(classes.draw_precision_recall, outcome=outcome, places=[1])
            ),
        ]
    return found


def of_learning(model: Fitted) -> list[Picture]:
    if "training_loss" not in model.history_ and "objective" not in model.history_:
        return []
    caption = (
        "The error after each round of the fit. Only the curve of the validation rows says how new rows will fare."
    )
    if "validation_loss" not in model.history_:
        caption = "The error on the training rows after each round. It does not say how new rows will fare."
    elif doubt := doubt_validation(model):
        caption = f"The error after each round of the fit. The validation rows may not be held out: {doubt.lower()}"
    elif model._fitted().blend:
        caption += " The curves are averages over the members, which usually do better together than alone."
    return [picture("Learning curves", caption, lambda ax: curves.learning_curves(model, ax=ax))]
