"""One fit, from tables to a model."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from stagewise.boosting.dropout import Dropout
from stagewise.boosting.holder import Holder, Scores, Targets, Totals
from stagewise.boosting.learner_fitter import LearnerFitter
from stagewise.boosting.line_search import LeafSearch
from stagewise.boosting.loop import Fitter, boost
from stagewise.boosting.plan import Plan, Problem
from stagewise.boosting.preparation import code_tables, team_for
from stagewise.boosting.progress import ProgressBar
from stagewise.boosting.sampling import GradientSampler, Sampler
from stagewise.boosting.scores import ScoredRows, step_factors
from stagewise.boosting.stopping import History
from stagewise.boosting.threads import ThreadHolder
from stagewise.boosting.tree_fitter import TreeFitter
from stagewise.data.binning import ColumnBins
from stagewise.data.codes import BinLearner
from stagewise.losses import Loss, SquaredError
from stagewise.losses.compiled import weighted_mean
from stagewise.losses.search import Runs
from stagewise.model.dropout import Drop, final_weights, scaled
from stagewise.model.model import Model
from stagewise.runtime.sums import order_free_sum
from stagewise.runtime.team import Team
from stagewise.trees.grower import MOST_PACKED_ROWS

__all__ = ["Plan", "Problem", "Scorer", "Watcher", "train"]

Scorer = Callable[[Model, History, np.ndarray], float]  # given the rows' raw scores
Watcher = Callable[[Model, History], bool]  # True stops the fit


def train(
    problem: Problem, plan: Plan, scorers: Mapping[str, Scorer] | None = None, watcher: Watcher | None = None
) -> tuple[Model, History]:
    """`scorers` are by the name of their curve, which starts with "training" or "validation"."""
    targets, start, history = problem.targets, problem.start, History(plan.patience)
    init = start.init if start else _first_constant(problem, plan)
    training_weight, validation_weight = _total_weight(*targets.training), _total_weight(*targets.validation)
    rounds: list[tuple[Any, ...]] = list(start.learners or start.rounds) if start else []
    drops: list[Drop] = []

    with ProgressBar(plan.n_rounds, plan.verbose) as bar, _set_up(problem, plan) as parts:
        rows, bins, sampler, fitter, dropout = parts

        def model(n_rounds: int) -> Model:
            return _make_model(problem, plan, bins, init, tuple(rounds[:n_rounds]), tuple(drops[:n_rounds]))

        def measure(totals: Totals) -> dict[str, float]:
            scores = {"training_loss": totals.training_loss / training_weight}
            if targets.has_validation:
                scores["validation_loss"] = totals.validation_loss / validation_weight
            for name, scorer in (scorers or {}).items():
                raw = rows.training_scores() if name.startswith("training") else rows.validation_scores()
                scores[name] = scorer(model(len(rounds)), history, raw)
            return scores

        rows.set_scores(_first_scores(problem, init, plan.n_jobs))
        if start:
            history.resume(problem.earlier_curves, len(rounds), **measure(rows.evaluate()))
        for fitted, drop, totals in boost(rows, sampler, fitter, plan.seed, len(rounds), dropout):
            rounds.append(fitted)
            drops.append(drop)
            scores = measure(totals)
            history.add(**scores)
            bar.update(len(rounds), scores)
            is_told_to_stop = watcher is not None and watcher(model(len(rounds)), history)
            if is_told_to_stop or history.has_stalled or len(rounds) == plan.n_rounds:
                break
        if plan.patience and "validation_score" in scores and np.isnan(history.curves()["validation_score"]).all():
            raise ValueError("scoring gave NaN for every round, so none is the best. Check the validation rows.")
        return model(history.n_kept), history


def _make_model(
    problem: Problem,
    plan: Plan,
    bins: tuple[ColumnBins, ...],
    init: np.ndarray,
    rounds: tuple[Any, ...],
    drops: tuple[Drop, ...],
) -> Model:
    learners: tuple[Any, ...] = ()
    if plan.base_learner is not None:
        rounds, learners = ((),) * len(rounds), rounds
    drops = drops if plan.dropout and any(drop.rounds for drop in drops) else ()
    if drops:
        rounds = tuple(map(scaled, rounds, final_weights(drops)))
    return Model(
        problem.schema, bins, plan.loss, init, rounds, problem.derived, drops, problem.init_estimator, learners
    )


class _Parts(NamedTuple):
    rows: Scores
    bins: tuple[ColumnBins, ...]
    sampler: Sampler
    fitter: Fitter
    dropout: Dropout | None


@contextlib.contextmanager
def _set_up(problem: Problem, plan: Plan) -> Iterator[_Parts]:
    targets, loss, trees = problem.targets, plan.loss, plan.trees
    with team_for(targets.n_training * len(problem.schema), plan.n_jobs) as team:
        if plan.base_learner is not None and plan.device == "cpu":
            rows = ScoredRows(targets, loss, team, plan.step, unit_hessians=False)
            rates = trees.learning_rate, trees.subsample_features
            learners = LearnerFitter(rows, problem.inputs, plan.base_learner, plan.step, *rates)
            yield _Parts(rows, (), _make_sampler(rows, plan), learners, None)
            return
        if plan.step == "line_search" and type(loss) is SquaredError:  # for which Newton's step is exact
            plan = replace(plan, step="newton")
        search = LeafSearch(loss, trees) if plan.step == "line_search" else None
        is_weighted = targets.weights is not None or plan.sampling != "uniform"
        is_flat = loss.has_unit_hessians or plan.step != "newton"
        trees = replace(trees, unit_hessians=is_flat and not is_weighted and targets.n_training < MOST_PACKED_ROWS)
        if search:  # its tree is fitted to the gradients, which the bounds on a step say nothing about
            trees = replace(trees, max_delta_step=None, step_limit=np.inf)
        with _hold(problem, replace(plan, trees=trees), team) as holder:
            barred = sorted(set(range(len(problem.schema))).difference(problem.schema.features))
            fitter = TreeFitter(holder, loss, barred, search, keeps_leaves=bool(plan.dropout))
            dropout = Dropout(holder, plan.dropout, trees.learning_rate) if plan.dropout else None  # type: ignore[arg-type]
            yield _Parts(holder, holder.bins, _make_sampler(holder, plan), fitter, dropout)


def _make_sampler(rows: Any, plan: Plan) -> Sampler:
    if plan.sampling == "uniform":
        return Sampler(plan.subsample, step_factors(plan.loss, plan.step))
    return GradientSampler(plan.subsample, rows, is_goss=plan.sampling == "goss")


@contextlib.contextmanager
def _hold(problem: Problem, plan: Plan, team: Team) -> Iterator[Holder]:
    codes, min_level_rows = problem.codes, plan.trees.min_level_rows(problem.targets.n_training)
    if plan.device == "cuda":
        with _hold_on_card(problem, plan, team, min_level_rows) as holder:
            yield holder
        return
    if codes is None:
        codes = code_tables(problem.schema, problem.tables, plan.max_bins, min_level_rows, team, problem.kept_bins)
        codes = codes if problem.rows is None else codes.take(problem.rows)
    yield ThreadHolder(codes, problem.targets, plan.loss, plan.trees, team, plan.tuning, plan.step)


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


def _first_constant(problem: Problem, plan: Plan) -> np.ndarray:
    constant = (
        0.0
        if problem.init_estimator
        else _best_constant(plan.loss, problem.targets)
        if plan.init is None
        else plan.init
    )
    return np.full(plan.loss.n_outputs, constant, np.float64)


def _best_constant(loss: Loss, targets: Targets) -> float | np.ndarray:
    (y, weights), constant = targets.training, loss.best_constant(*targets.training)
    if targets.offsets is None:
        return constant
    offsets = targets.offsets[: len(y), 0]
    constant = constant - weighted_mean(offsets, weights)
    return constant + loss.best_shifts(Runs.whole(y, offsets + constant, weights))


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
