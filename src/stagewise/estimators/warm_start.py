"""Adding rounds to a fitted model: what must stay as it was, and what the user is told."""

import warnings
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from stagewise.boosting.training import Plan
from stagewise.data.coverage import find_blind_spots
from stagewise.data.names import choose_categories, show
from stagewise.estimators.domains import is_auto
from stagewise.estimators.problem import Rows
from stagewise.estimators.resolve import read_constraints
from stagewise.model.model import Model

START_AFRESH = "To start afresh, set warm_start=False."
_CALLER_OF_FIT = 4  # as a stack level


class Earlier(NamedTuple):
    """The fit that is continued."""

    model: Model
    params: dict[str, Any]
    curves: dict[str, np.ndarray]

    def seeded(self, given: dict[str, Any]) -> dict[str, Any]:
        """A seed that was drawn is kept, or the rows held out so far would be trained on."""
        is_fixed = isinstance(given["random_state"], Integral)
        return given if is_fixed else given | {"random_state": self.params["random_state"]}

    def refuse_changes(self, given: dict[str, Any], plan: Plan) -> None:
        """These parameters describe the whole model, so they cannot hold for the new rounds alone."""
        model, schema = self.model, self.model.schema
        chosen = choose_categories(given["categorical_features"], [each.name for each in schema], schema.has_names)
        is_kept = {
            "loss": plan.loss == model.loss,
            "init": plan.init is None or np.array_equal(plan.init, model.init),
            "max_bins": plan.max_bins == self.params["max_bins"],
            "categorical_features": all(schema.columns[position].is_category for position in chosen),
            "handle_unknown": (given["handle_unknown"] == "error") == schema.refuses_unseen,
        }
        for name, before in read_constraints(self.params, schema, model.loss).items():
            is_kept[name] = getattr(plan.trees, name) == before
        for name in is_kept:
            if not is_kept[name]:
                raise ValueError(
                    f"warm_start cannot change {name} from {self.params[name]!r} to {given[name]!r}, "
                    f"because the rounds so far depend on it. {START_AFRESH}"
                )

    def warn_of_blind_spots(self, training: Rows, plan: Plan) -> None:
        model, rows = self.model, training.labelled.rows
        least = plan.trees.min_level_rows(training.table.n_rows)
        spots = list(find_blind_spots(training.X, rows, training.table, model.schema, model.bins, plan.max_bins, least))
        if spots:
            warnings.warn(
                "warm_start keeps the columns, labels and bins of the first fit, so it cannot learn all that X holds: "
                f"{show(spots)}. {START_AFRESH}",
                stacklevel=_CALLER_OF_FIT,
            )


def find_earlier(estimator: Any) -> Earlier | None:
    """The fit to continue, if there is one."""
    if not estimator.warm_start:
        return None
    if is_auto(estimator.n_estimators):
        raise ValueError('warm_start needs a number for n_estimators, not "auto": the rounds to have in all.')
    if not estimator.__sklearn_is_fitted__():
        return None
    if estimator.n_estimators < estimator.n_iter_:
        raise ValueError(
            f"n_estimators={estimator.n_estimators} counts all rounds under warm_start, "
            f"and the model has {estimator.n_iter_} already. {START_AFRESH}"
        )
    return Earlier(estimator._model, estimator.params_, estimator.history_)
