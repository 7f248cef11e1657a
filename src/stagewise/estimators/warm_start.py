"""Adding rounds to a fitted model: what must stay as it was, and what the user is told."""

import warnings
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from stagewise.boosting.plan import Plan
from stagewise.data.coverage import find_blind_spots
from stagewise.data.names import choose_categories, show
from stagewise.data.roles import ROLES
from stagewise.estimators.constraints import read_constraints
from stagewise.estimators.domains import is_auto, is_estimator
from stagewise.estimators.problem import Rows
from stagewise.model.model import Model

START_AFRESH = "To start afresh, set warm_start=False."
_CALLER_OF_FIT = 5  # as a stack level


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
        if model.drops:
            raise ValueError(f"warm_start cannot add rounds to a model that was fitted with dropout. {START_AFRESH}")
        if plan.dropout:
            raise ValueError(f"warm_start cannot add rounds with dropout, which would rescale the old. {START_AFRESH}")
        is_kept = {
            "loss": plan.loss == model.loss,
            "init": self._keeps_init(given["init"], plan),
            "base_learner": (plan.base_learner is not None) == bool(model.learners),
            **{f"{role}_column": self._keeps_role(role, given[f"{role}_column"]) for role in ROLES},
            "leaf": bool(model.learners) or plan.trees.n_outputs == model.rounds[0][0].values.shape[1],
            "max_bins": bool(model.learners) or plan.max_bins == self.params["max_bins"],
            "categorical_features": all(schema.columns[position].is_category for position in chosen),
            "handle_unknown": (given["handle_unknown"] == "error") == schema.refuses_unseen,
        }
        for name, before in read_constraints(self.params, schema, model.loss).items():
            is_kept[name] = getattr(plan.trees, name) == before
        for name in is_kept:
            if not is_kept[name]:
                raise ValueError(
                    f"warm_start cannot change {name} from {self.params.get(name)!r} to {given[name]!r}, "
                    f"because the rounds so far depend on it. {START_AFRESH}"
                )

    def _keeps_init(self, init: Any, plan: Plan) -> bool:
        if is_auto(init):
            return True
        if self.model.init_estimator or is_estimator(init):
            return init is self.params["init"]
        return np.array_equal(plan.init, self.model.init)  # type: ignore[arg-type]

    def _keeps_role(self, role: str, key: Any) -> bool:
        schema = self.model.schema
        return dict(schema.roles).get(role) == (None if key is None else schema.position(key, f"{role}_column"))

    def with_rates(self, curves: dict[str, np.ndarray], rate: float) -> dict[str, np.ndarray]:
        """The new fit's curves, with each round's learning rate if they are not all the same."""
        n_kept = len(self.model.rounds)
        before = self.curves.get("learning_rate", np.full(n_kept, float(self.params["learning_rate"])))[:n_kept]
        rates = np.append(before, np.full(len(curves["training_loss"]) - n_kept, float(rate)))
        return curves if (rates == float(rate)).all() else curves | {"learning_rate": rates}

    def warn_of_blind_spots(self, training: Rows, plan: Plan) -> None:
        model, rows = self.model, training.labelled.rows
        if model.learners:  # which use no bins
            return
        least = plan.trees.min_level_rows(training.table.n_rows)
        spots = list(find_blind_spots(training.X, rows, training.table, model.schema, model.bins, plan.max_bins, least))
        with_roles = tuple(f"{model.schema.columns[position].name!r} " for _, position in model.schema.roles)
        if spots := [spot for spot in spots if not spot.startswith(with_roles)]:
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
    if estimator._model.blend:
        raise ValueError(
            'warm_start cannot add rounds to a default fit (n_estimators="auto"), which is a calibrated average of '
            f"several models. Give the first fit a number for n_estimators. {START_AFRESH}"
        )
    if estimator.n_estimators < estimator.n_iter_:
        raise ValueError(
            f"n_estimators={estimator.n_estimators} counts all rounds under warm_start, "
            f"and the model has {estimator.n_iter_} already. {START_AFRESH}"
        )
    return Earlier(estimator._model, estimator.params_, estimator.history_)
