"""Between an estimator's parameters and the automatic recipe."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from stagewise.boosting.plan import Plan, Problem
from stagewise.boosting.recipe.fit import HeldOut
from stagewise.estimators.domains import is_auto
from stagewise.losses import NegativeBinomial, SquaredError
from stagewise.losses.compiled import weighted_mean
from stagewise.losses.multi_output import members_of
from stagewise.losses.tweedie import Deviance
from stagewise.model.blend import Blend
from stagewise.model.model import Model
from stagewise.runtime.elementary import log

_FEWEST_ROWS_TO_CLIP, _MOST_CLIPPED, _CLIPPED_SHARE = 100, 3, 0.99
_CALLER_OF_FIT = 5  # as a stack level


def kept_settings(given: dict[str, Any]) -> set[str]:
    """What the user has set, and what follows from that."""
    kept = {name for name, value in given.items() if not is_auto(value)}
    if given["growth"] in ("depthwise", "symmetric") or "max_depth" in kept:
        kept |= {"max_leaf_nodes", "max_depth"}
    if given["sampling"] in ("goss", "mvs"):
        kept.add("subsample")
    return kept


def chosen_parameters(blend: Blend, resolved: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """Where the members differ, the values are those of the style that has the most weight."""
    members = blend.members
    leading = max(members, key=lambda one: sum(each.weight for each in members if each.style == one.style))
    chosen = {name: value for name, value in leading.settings.items() if name in given and is_auto(given[name])}
    counts = {"n_estimators": max(member.n_rounds for member in members), "n_members": len(members)}
    patience = {"n_iter_no_change": 30} if is_auto(given["n_iter_no_change"]) else {}
    return resolved | chosen | counts | patience


def recentred(model: Model, problem: Problem, plan: Plan, held_out: HeldOut, is_judged_by_loss: bool) -> Model:
    """The model with its start shifted: by the held-out rows' correction, or to predict the training rows' total."""
    shifts = held_out.correction
    if isinstance(members_of(plan.loss)[0], Deviance | NegativeBinomial) and plan.init is None:
        shifts = _shifts_to_total(model, problem, plan)
    if shifts is None:
        return model
    model = replace(model, init=model.init + shifts)
    if not (model.blend and problem.targets.has_validation and is_judged_by_loss):
        return model
    (y, weights), scores = problem.targets.validation, problem.tables[1].by_row(model.scores, plan.n_jobs)
    loss = weighted_mean(plan.loss.value(y, scores if len(shifts) > 1 else scores[:, 0]), weights)
    return replace(model, blend=model.blend._replace(validation_score=loss))


def _shifts_to_total(model: Model, problem: Problem, plan: Plan) -> np.ndarray:
    """For a log link. Averaging the members' logarithms loses some of the total."""
    (y, weights), shifts = problem.targets.training, np.zeros(len(model.init))
    means = plan.loss.link.inverse(problem.tables[0].by_row(model.scores, plan.n_jobs)).reshape(len(y), -1)
    for output, pair in enumerate(zip(y.reshape(len(y), -1).T, means.T, strict=True)):
        observed, predicted = (weighted_mean(each, weights) for each in pair)
        shifts[output] = log(observed / predicted) if observed else 0.0
    return shifts


def without_wild_targets(problem: Problem, plan: Plan) -> Problem:
    """Pull in up to three targets that hold nearly all the squared error: no validation could judge by so few."""
    targets = problem.targets
    y, weights = targets.training
    if type(plan.loss) is not SquaredError or len(y) < _FEWEST_ROWS_TO_CLIP or targets.offsets is not None:
        return problem
    errors = (y - np.median(y)) ** 2 * (1.0 if weights is None else weights)
    order = np.argpartition(errors, range(-_MOST_CLIPPED, 0))
    for n_wild in range(1, _MOST_CLIPPED + 1):
        wild, others = order[-n_wild:], order[:-n_wild]
        if 0 < errors[others].sum() < (1 - _CLIPPED_SHARE) * errors[wild].min():
            clipped = targets.y.copy()
            clipped[wild] = np.clip(y[wild], y[others].min(), y[others].max())
            if (clipped == targets.y).all():
                break
            warnings.warn(
                f"y holds {y[wild].tolist()}, which outweighs all the other rows a hundred times, so it was learned "
                f"as {clipped[wild].tolist()}. To learn it as it is, give n_estimators a number.",
                stacklevel=_CALLER_OF_FIT,
            )
            return replace(problem, targets=replace(targets, y=clipped))
    return problem
