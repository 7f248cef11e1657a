"""What a run is put together from: a holder of its rows, a sampler and a fitter, as its plan asks."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from stagewise.boosting.dropout import Dropout
from stagewise.boosting.holder import Scores
from stagewise.boosting.journal import JournalFitter
from stagewise.boosting.learner_fitter import LearnerFitter
from stagewise.boosting.line_search import LeafSearch
from stagewise.boosting.linear_fitter import LinearFitter, check_linear_leaves
from stagewise.boosting.loop import Fitter
from stagewise.boosting.ordered import OrderedFitter, as_numbers, ordered_columns
from stagewise.boosting.plan import Plan, Problem
from stagewise.boosting.preparation import code_tables
from stagewise.boosting.sampling import GradientSampler, Sampler
from stagewise.boosting.scores import ScoredRows, step_factors
from stagewise.boosting.sketch import sketched
from stagewise.boosting.spreading import gather_if_small, hold_spread
from stagewise.boosting.threads import ThreadHolder
from stagewise.boosting.tree_fitter import TreeFitter
from stagewise.data.binning import ColumnBins
from stagewise.data.codes import BinLearner
from stagewise.data.spread_codes import SpreadCodes
from stagewise.losses import SquaredError
from stagewise.runtime.digest import digest
from stagewise.runtime.team import Team
from stagewise.trees.grower import MOST_PACKED_ROWS, TreeSettings


class Rig(NamedTuple):
    rows: Scores
    bins: tuple[ColumnBins, ...]  # which the model keeps
    sampler: Sampler
    fitter: Fitter
    dropout: Dropout | None


@contextlib.contextmanager
def set_up(problem: Problem, plan: Plan, team: Team) -> Iterator[Rig]:
    if plan.base_learner is not None and plan.device == "cpu":
        rows = ScoredRows(problem.targets, plan.loss, team, plan.step, unit_hessians=False)
        rates = plan.trees.learning_rate, plan.trees.subsample_features
        learners = LearnerFitter(rows, problem.inputs, plan.base_learner, plan.step, *rates)
        yield Rig(rows, (), _make_sampler(rows, problem, plan), learners, None)
        return
    if plan.leaf == "linear":
        check_linear_leaves(plan)
    if plan.step == "line_search" and type(plan.loss) is SquaredError:  # for which Newton's step is exact
        plan = replace(plan, step="newton")
    growing = replace(plan, trees=_growing_settings(problem, plan))
    hold = _hold_on_card if plan.device == "cuda" else _hold
    with hold(problem, growing, team) as (holder, bins):
        search = LeafSearch(holder, plan.loss, plan.trees, _is_weighted(problem, plan)) if _searches(plan) else None
        fitter = _make_fitter(holder, TreeFitter(holder, growing, search), problem, plan)
        dropout = Dropout(holder, plan.dropout, plan.trees.learning_rate) if plan.dropout else None
        yield Rig(holder, bins, _make_sampler(holder, problem, plan), fitter, dropout)


def _searches(plan: Plan) -> bool:
    return plan.step == "line_search"


def _is_weighted(problem: Problem, plan: Plan) -> bool:
    return problem.targets.weights is not None or plan.sampling != "uniform"


def _growing_settings(problem: Problem, plan: Plan) -> TreeSettings:
    is_flat = (plan.loss.has_unit_hessians or plan.step != "newton") and not _is_weighted(problem, plan)
    trees = replace(plan.trees, unit_hessians=is_flat and problem.targets.n_training < MOST_PACKED_ROWS)
    if _searches(plan):  # its tree is fitted to the gradients, which the bounds on a step say nothing about
        trees = replace(trees, max_delta_step=None, step_limit=np.inf)
    with_roles = set(range(len(problem.schema))).difference(problem.schema.features)
    return replace(trees, barred=tuple(sorted(with_roles.union(trees.barred))))


def _make_fitter(holder: Any, trees: TreeFitter, problem: Problem, plan: Plan) -> Fitter:
    fitter: Fitter = trees
    if plan.journal:
        rows = problem.rows, problem.targets.n_training, len(problem.start.rounds) if problem.start else 0
        features = [each.describe(problem.schema) for each in problem.derived], *(each.table for each in holder.bins)
        plan.journal.open_run(run := digest(*plan.essentials, *rows, *features), holder.bins, plan.loss.n_outputs)
        fitter = JournalFitter(trees, plan.journal, run)
    if plan.leaf == "linear":
        fitter = LinearFitter(fitter, holder, problem, plan)
    return OrderedFitter(fitter, ordered) if (ordered := ordered_columns(problem.schema)) else fitter


def _make_sampler(rows: Any, problem: Problem, plan: Plan) -> Sampler:
    factors = step_factors(plan.loss, plan.step)
    if plan.sampling == "uniform":
        return Sampler(plan.subsample, factors)
    return GradientSampler(plan.subsample, factors, rows, problem.targets.n_training, plan.sampling == "goss")


@contextlib.contextmanager
def _hold(problem: Problem, plan: Plan, team: Team) -> Iterator[tuple[Any, tuple[ColumnBins, ...]]]:
    """The CPU's holder, and the bins that the model keeps."""
    codes, targets, plan = problem.codes, problem.targets, replace(plan, trees=sketched(plan.trees))
    if codes is None:
        min_level_rows = plan.trees.min_level_rows(targets.n_training)
        codes = code_tables(problem.schema, problem.tables, plan.max_bins, min_level_rows, team, problem.kept_bins)
        codes = codes if problem.rows is None else codes.take(problem.rows)
    if isinstance(codes, SpreadCodes):
        codes = gather_if_small(codes, targets.n_training, plan, team)
    bins = as_numbers(codes.bins, ordered_columns(problem.schema))
    if isinstance(codes, SpreadCodes):
        with hold_spread(codes, bins, targets, plan, team) as holder:
            yield holder, codes.bins
    else:
        yield (
            ThreadHolder(replace(codes, bins=bins), targets, plan.loss, plan.trees, team, plan.tuning, plan.step),
            codes.bins,
        )


@contextlib.contextmanager
def _hold_on_card(problem: Problem, plan: Plan, team: Team) -> Iterator[tuple[Any, tuple[ColumnBins, ...]]]:
    from stagewise.boosting.card import CardHolder, check_support
    from stagewise.cuda import coding
    from stagewise.cuda.driver import Card

    if ordered_columns(problem.schema):
        raise ValueError('device="cuda" does not take monotonic_cst on an ordered category. Use device="cpu".')
    loss, min_level_rows = check_support(problem.tables, plan), plan.trees.min_level_rows(problem.targets.n_training)
    with Card(team) as card:
        learner = BinLearner(problem.schema, problem.tables[0], plan.max_bins, min_level_rows, team, problem.kept_bins)
        codes = coding.learn_and_code(card, learner, problem.tables)
        codes = codes if problem.rows is None else coding.take(card, codes, problem.rows)
        yield CardHolder(card, codes, learner.bins, problem.targets, loss, plan.trees, plan.tuning), learner.bins
