"""One model in the making: its rows, its learner and its rounds so far."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np

from stagewise.boosting.dropout import Dropout
from stagewise.boosting.holder import Holder, Scores, Targets, Totals
from stagewise.boosting.learner_fitter import LearnerFitter
from stagewise.boosting.line_search import LeafSearch
from stagewise.boosting.linear_fitter import LinearFitter, check_linear_leaves
from stagewise.boosting.loop import Fitter, boost
from stagewise.boosting.ordered import OrderedFitter, as_numbers, ordered_columns
from stagewise.boosting.plan import Plan, Problem
from stagewise.boosting.preparation import code_tables
from stagewise.boosting.sampling import GradientSampler, Sampler
from stagewise.boosting.scores import ScoredRows, step_factors
from stagewise.boosting.threads import ThreadHolder
from stagewise.boosting.tree_fitter import TreeFitter
from stagewise.data.binning import ColumnBins
from stagewise.data.codes import BinLearner
from stagewise.losses import Loss, SquaredError
from stagewise.model.dropout import Drop, final_weights, scaled
from stagewise.model.model import Model
from stagewise.runtime.sums import order_free_sum
from stagewise.runtime.team import Team
from stagewise.trees.grower import MOST_PACKED_ROWS


class Run:
    def __init__(self, problem: Problem, plan: Plan, parts: "_Parts") -> None:
        self.problem, self.plan, self.rows, self._bins = problem, plan, parts.rows, parts.bins
        targets, start = problem.targets, problem.start
        self._init = start.init if start else first_constant(problem, plan)
        self._weights = _total_weight(*targets.training), _total_weight(*targets.validation)
        self.rounds: list[tuple[Any, ...]] = list(start.learners or start.rounds) if start else []
        self.training_losses: list[float] = []
        self._drops: list[Drop] = []
        self.rows.set_scores(_first_scores(problem, self._init, plan.n_jobs))
        self._loop = boost(self.rows, parts.sampler, parts.fitter, plan.seed, len(self.rounds), parts.dropout)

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
    with _set_up(problem, plan, team) as parts:
        yield Run(problem, plan, parts)


class _Parts(NamedTuple):
    rows: Scores
    bins: tuple[ColumnBins, ...]
    sampler: Sampler
    fitter: Fitter
    dropout: Dropout | None


@contextlib.contextmanager
def _set_up(problem: Problem, plan: Plan, team: Team) -> Iterator[_Parts]:
    targets, loss, trees = problem.targets, plan.loss, plan.trees
    if plan.base_learner is not None and plan.device == "cpu":
        rows = ScoredRows(targets, loss, team, plan.step, unit_hessians=False)
        rates = trees.learning_rate, trees.subsample_features
        learners = LearnerFitter(rows, problem.inputs, plan.base_learner, plan.step, *rates)
        yield _Parts(rows, (), _make_sampler(rows, plan), learners, None)
        return
    if is_linear := plan.leaf == "linear":
        check_linear_leaves(plan)
    if plan.step == "line_search" and type(loss) is SquaredError:  # for which Newton's step is exact
        plan = replace(plan, step="newton")
    search = LeafSearch(loss, trees) if plan.step == "line_search" else None
    is_weighted = targets.weights is not None or plan.sampling != "uniform"
    is_flat = loss.has_unit_hessians or plan.step != "newton"
    trees = replace(trees, unit_hessians=is_flat and not is_weighted and targets.n_training < MOST_PACKED_ROWS)
    if search:  # its tree is fitted to the gradients, which the bounds on a step say nothing about
        trees = replace(trees, max_delta_step=None, step_limit=np.inf)
    with_roles = set(range(len(problem.schema))).difference(problem.schema.features)
    trees = replace(trees, barred=tuple(sorted(with_roles.union(trees.barred))))
    with _hold(problem, replace(plan, trees=trees), team) as (holder, bins):
        fitter: Fitter = TreeFitter(holder, loss, search, keeps_leaves=bool(plan.dropout) or is_linear)
        if is_linear:
            fitter = LinearFitter(fitter, cast(ThreadHolder, holder), problem, plan)
        if ordered := ordered_columns(problem.schema):
            fitter = OrderedFitter(fitter, ordered)
        dropout = Dropout(holder, plan.dropout, trees.learning_rate) if plan.dropout else None  # type: ignore[arg-type]
        yield _Parts(holder, bins, _make_sampler(holder, plan), fitter, dropout)


def _make_sampler(rows: Any, plan: Plan) -> Sampler:
    if plan.sampling == "uniform":
        return Sampler(plan.subsample, step_factors(plan.loss, plan.step))
    return GradientSampler(plan.subsample, rows, is_goss=plan.sampling == "goss")


@contextlib.contextmanager
def _hold(problem: Problem, plan: Plan, team: Team) -> Iterator[tuple[Holder, tuple[ColumnBins, ...]]]:
    """The holder, and the bins that the model keeps."""
    codes, min_level_rows = problem.codes, plan.trees.min_level_rows(problem.targets.n_training)
    ordered = ordered_columns(problem.schema)
    if plan.device == "cuda":
        if ordered:
            raise ValueError('device="cuda" does not take monotonic_cst on an ordered category. Use device="cpu".')
        with _hold_on_card(problem, plan, team, min_level_rows) as holder:
            yield holder, holder.bins
        return
    if codes is None:
        codes = code_tables(problem.schema, problem.tables, plan.max_bins, min_level_rows, team, problem.kept_bins)
        codes = codes if problem.rows is None else codes.take(problem.rows)
    held = as_numbers(codes, ordered)
    yield ThreadHolder(held, problem.targets, plan.loss, plan.trees, team, plan.tuning, plan.step), codes.bins


@contextlib.contextmanager
def _hold_on_card(problem: Problem, plan: Plan, team: Team, min_level_rows: int) -> Iterator[Holder]:
    from stagewise.boosting.card import CardHolder, check_support
    from stagewise.cuda import coding
    from stagewise.cuda.driver import Card

    loss = check_support(problem.tables, plan)
    with Card(team) as card:
        learner = BinLearner(problem.schema, problem.tables[0], plan.max_bins, min_level_rows, team, problem.kept_bins)
        codes = coding.learn_and_code(card, learner, problem.tables)
        codes = codes if problem.rows is None else coding.take(card, codes, problem.rows)
        yield CardHolder(card, codes, learner.bins, problem.targets, loss, plan.trees, plan.tuning)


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
    tables = [table.on_host() for table in problem.tables]
    if offsets is None and not model.learners:
        return np.concatenate([model.predictor.scores(table, n_jobs) for table in tables])[order]
    if model.learners:
        parts, order = [model.learner_changes(inputs, inputs.shape[0]) for inputs in problem.inputs], slice(None)
    else:
        parts = [model.tree_changes(table, n_jobs) for table in tables]
    for changes in zip(*parts, strict=True):
        scores = scores + np.concatenate([change.added for change in changes])[order]
    return scores


def _total_weight(y: np.ndarray, weights: np.ndarray | None) -> float:
    return len(y) if weights is None else order_free_sum(weights)
