"""One model in the making: its rows, its learner and its rounds so far."""

import contextlib
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from stagewise.boosting.holder import Targets, Totals
from stagewise.boosting.loop import boost
from stagewise.boosting.plan import Plan, Problem
from stagewise.boosting.rig import Rig, set_up
from stagewise.data.table import Table
from stagewise.losses import Loss
from stagewise.model.dropout import Drop, final_weights, scaled
from stagewise.model.model import Model
from stagewise.runtime.sums import order_free_sum
from stagewise.runtime.team import Team


class Run:
    def __init__(self, problem: Problem, plan: Plan, rig: Rig) -> None:
        self.problem, self.plan, self.rows, self._bins = problem, plan, rig.rows, rig.bins
        targets, start = problem.targets, problem.start
        self._init = start.init if start else first_constant(problem, plan)
        self._weights = _total_weight(*targets.training), _total_weight(*targets.validation)
        self.rounds: list[tuple[Any, ...]] = list(start.learners or start.rounds) if start else []
        self.training_losses: list[float] = []
        self._drops: list[Drop] = []
        self.rows.set_scores(_first_scores(problem, self._init, plan.n_jobs))
        self._loop = boost(self.rows, rig.sampler, rig.fitter, plan.seed, len(self.rounds), rig.dropout)

    def advance(self) -> dict[str, float]:
        """Add a round, and return the losses after it."""
        fitted, drop, totals = next(self._loop)
        self.rounds.append(fitted)
        self._drops.append(drop)
        losses = self.measure(totals)
        self.training_losses.append(losses["training_loss"])
        return losses

    def measure(self, totals: Totals | None = None) -> dict[str, float]:
        totals = totals or self.rows.evaluate()
        losses = {"training_loss": totals.training_loss / self._weights[0]}
        if self.problem.targets.has_validation:
            losses["validation_loss"] = totals.validation_loss / self._weights[1]
        return losses

    def model(self, n_rounds: int | None = None) -> Model:
        """As of this round, or the latest."""
        problem, rounds, drops = self.problem, tuple(self.rounds[:n_rounds]), tuple(self._drops[:n_rounds])
        learners: tuple[Any, ...] = ()
        if self.plan.base_learner is not None:
            rounds, learners = ((),) * len(rounds), rounds
        drops = drops if self.plan.dropout and any(drop.rounds for drop in drops) else ()
        if drops:
            rounds = tuple(map(scaled, rounds, final_weights(drops)))
        fitted = self._bins, self.plan.loss, self._init, rounds, problem.derived, drops
        is_linear = self.plan.leaf == "linear" or bool(problem.start and problem.start.linear_leaves)
        return Model(problem.schema, *fitted, problem.init_estimator, learners, linear_leaves=is_linear)


@contextlib.contextmanager
def start_run(problem: Problem, plan: Plan, team: Team) -> Iterator[Run]:
    with set_up(problem, plan, team) as rig:
        yield Run(problem, plan, rig)


def first_constant(problem: Problem, plan: Plan) -> np.ndarray:
    constant = (
        0.0
        if problem.init_estimator
        else _best_constant(plan.loss, problem.targets)
        if plan.init is None
        else plan.init
    )
    return np.full(plan.loss.n_outputs, constant, np.float64)


def _best_constant(loss: Loss, targets: Targets) -> float | np.ndarray:
    y, weights = targets.training
    if targets.offsets is None:
        return loss.best_constant(y, weights)
    return loss.best_start(y, weights, targets.offsets[: len(y)])


def _first_scores(problem: Problem, init: np.ndarray, n_jobs: int | None) -> np.ndarray:
    """Earlier rounds are added in a holder's order, so a fit goes on as if it had not paused."""
    model, offsets = problem.start, problem.targets.offsets
    scores = init if offsets is None else init + offsets
    if model is None:
        return scores
    order = slice(None) if problem.rows is None else problem.rows
    tables = [table.on_host() if table.is_on_card else table for table in problem.tables]
    if model.learners:
        parts, order = [model.learner_changes(inputs, inputs.shape[0]) for inputs in problem.inputs], slice(None)
    elif model.init_estimator:
        parts = [model.tree_changes(table, n_jobs) for table in tables]
    else:
        return np.concatenate([table.by_row(partial(_scores_so_far, model), n_jobs) for table in tables])[order]
    for changes in zip(*parts, strict=True):
        scores = scores + np.concatenate([change.added for change in changes])[order]
    return scores


def _scores_so_far(model: Model, table: Table, n_jobs: int | None) -> np.ndarray:
    if (offsets := model.offsets(table)) is None:
        return model.predictor.scores(table, n_jobs)
    return sum((change.added for change in model.tree_changes(table, n_jobs)), model.init + offsets)


def _total_weight(y: np.ndarray, weights: np.ndarray | None) -> float:
    return len(y) if weights is None else order_free_sum(weights)
