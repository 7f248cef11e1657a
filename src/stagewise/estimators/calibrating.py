"""The methods that say how sure a fitted estimator can be."""

from stagewise.boosting.plan import Plan, Problem
from stagewise.boosting.recipe.fit import HeldOut
from stagewise.model.model import Model


class Calibrating:
    def _calibrated(self, model: Model, problem: Problem, plan: Plan, held_out: HeldOut) -> Model:
        """The model of an automatic fit, with what its held-out rows say about its errors."""
        return model
