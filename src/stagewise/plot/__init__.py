"""Pictures of a model: how it was boosted, why it says what it says, and how well it does.

Each function draws on the Matplotlib axes that it is given, or on a new figure, in the current style, and returns them.
"""

from stagewise.plot.classes import calibration, confusion, precision_recall, roc
from stagewise.plot.coverage import intervals
from stagewise.plot.curves import learning_curves, learning_rates
from stagewise.plot.effects import dependence
from stagewise.plot.errors import residuals
from stagewise.plot.importances import importance
from stagewise.plot.loss_shape import loss
from stagewise.plot.rounds import one_round
from stagewise.plot.shapley import beeswarm, waterfall
from stagewise.plot.stages import animation, bagging_and_boosting, probabilities, surface
from stagewise.plot.trees import tree

__all__ = [
    "animation",
    "bagging_and_boosting",
    "beeswarm",
    "calibration",
    "confusion",
    "dependence",
    "importance",
    "intervals",
    "learning_curves",
    "learning_rates",
    "loss",
    "one_round",
    "precision_recall",
    "probabilities",
    "residuals",
    "roc",
    "surface",
    "tree",
    "waterfall",
]
