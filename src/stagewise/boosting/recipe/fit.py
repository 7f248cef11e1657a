"""One automatic fit, from tables to a model."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from stagewise.boosting.folds import Split
from stagewise.boosting.plan import Plan, Problem
from stagewise.boosting.preparation import team_for
from stagewise.boosting.progress import ProgressBar
from stagewise.boosting.recipe import members, styles
from stagewise.boosting.recipe.crosses import probe
from stagewise.boosting.recipe.features import Crosses, FeatureBank
from stagewise.boosting.recipe.judging import Judge
from stagewise.boosting.recipe.laps import Track
from stagewise.boosting.recipe.members import Entry
from stagewise.boosting.recipe.merging import merge
from stagewise.boosting.recipe.refit import Curves, mean_curve, refit, trial_curves
from stagewise.boosting.recipe.trials import Trial, hold_trials
from stagewise.boosting.stopping import History
from stagewise.boosting.training import Scorer, Watcher
from stagewise.model.blend import Blend
from stagewise.model.model import Model

_RUNS_AT_ONCE = 16  # at most, on a small table
_TIME_FOR_MEMBERS = 0.85  # of the limit: by when they are planned to be done


@dataclass(frozen=True, kw_only=True)
class Request:
    """What the user asks of the recipe. The plan holds their settings, and its `n_rounds` bounds a trial."""

    splits: Sequence[Split]
    given: Collection[str]  # the settings that no style may change
    n_members: int | None = None
    held_out_scorer: Scorer | None = None  # for the held-out rows of all the splits in turn
    scorers: Mapping[str, Scorer] = field(default_factory=dict)
    watcher: Watcher | None = None


class HeldOut(NamedTuple):
    """The held-out rows of all the splits in turn, and their raw scores from runs that were not fitted to them."""

    rows: np.ndarray
    scores: np.ndarray
    correction: np.ndarray | None = None  # which those scores include, and the model's start is still to get


def fit_automatically(problem: Problem, plan: Plan, request: Request) -> tuple[Model, Curves, HeldOut]:
    n_values = problem.targets.n_training * len(problem.schema) * _RUNS_AT_ONCE
    with ProgressBar(plan.n_rounds, plan.verbose) as bar, team_for(n_values, plan.n_jobs) as team:
        track = Track(FeatureBank(problem, plan, team), team)
        judge = _make_judge(track.bank, request.splits)
        trials, crosses = _prepare(track, judge, request)
        bar.begin("trying", None)
        trials = hold_trials(track, trials, list(zip(request.splits, crosses, strict=True)), bar)
        shares = judge.mix([trial.change for trial in trials])
        if entries := _enter_members(track.bank, trials, shares, request):
            entries, score, held_out = _weigh(entries, dict(zip(trials, shares, strict=True)), judge, request)
            bar.begin("refitting", max(entry.plan.n_rounds for entry in entries))
            if fitted := refit(track, entries, crosses, score, request.scorers, request.watcher, bar):
                is_whole = fitted[0].blend and fitted[0].blend.members == tuple(entry.member for entry in entries)
                return *fitted, held_out if is_whole else held_out._replace(correction=None)
        return _from_trials(trials, shares, judge, request)


def _make_judge(bank: FeatureBank, splits: Sequence[Split]) -> Judge:
    start = np.concatenate([bank.start_scores(split)[len(split.fitted) :] for split in splits])
    y, weights = bank.problem.targets.part(np.concatenate([each.held_out for each in splits]))
    return Judge(bank.plan.loss, y, weights, start, [len(each.held_out) for each in splits], bank.plan.init is None)


def _prepare(track: Track, judge: Judge, request: Request) -> tuple[list[Trial], list[Crosses]]:
    """The styles worth a trial, and each split's crosses."""
    bank, fitted = track.bank, request.splits[0].fitted
    curvature = float(bank.slopes(fitted, bank.start_scores(Split(fitted, fitted[:0])))[1].mean())
    if bank.plan.step == "newton":
        curvature = bank.plan.loss.penalty_unit(*bank.problem.targets.training) or curvature
    rough = styles.apply_style(styles.PROBE, bank, request.given, curvature)
    probes = track.map(lambda split, team: probe(bank, split, rough, team), request.splits)
    chosen = styles.choose_styles(bank, float(np.mean([each.loss for each in probes])), request.given)
    trials = [
        Trial(style, styles.apply_style(style, bank, request.given, curvature), judge, request.held_out_scorer)
        for style in (chosen[:2] if request.n_members == 1 else chosen)
    ]
    return trials, [each.crosses for each in probes]


def _enter_members(bank: FeatureBank, trials: Sequence[Trial], shares: np.ndarray, request: Request) -> list[Entry]:
    """With no weights yet; and only as many as there is time for."""
    growth = bank.n_training / float(np.mean([len(split.fitted) for split in request.splits]))
    plans = [members.refit_plan(trial, growth, request.given) for trial in trials]
    costs = np.array([trial.pace * plan.n_rounds * growth for trial, plan in zip(trials, plans, strict=True)])
    for n_members in range(request.n_members or members.count_members(trials, plans, shares, bank.n_training), 0, -1):
        counts = members.apportion(shares, n_members)
        if bank.plan.clock.spent + (counts * costs).sum() < _TIME_FOR_MEMBERS:
            return [
                Entry(trials[index], plans[index], 0.0) for index in np.repeat(np.arange(len(trials)), counts).tolist()
            ]
    return []


def _weigh(
    entries: Sequence[Entry], shares: Mapping[Trial, float], judge: Judge, request: Request
) -> tuple[list[Entry], float, HeldOut]:
    """Give the members their styles' shares, rescaled on the held-out rows; and score that blend on those rows."""
    trials = [entry.trial for entry in entries]
    total = sum(shares[trial] for trial in dict.fromkeys(trials))
    change = np.sum([trial.change * (shares[trial] / total) for trial in dict.fromkeys(trials)], axis=0)
    scale = judge.rescale(change)[0]
    scale *= judge.trust(scale * change)
    weighed = [
        entry._replace(weight=float(scale * trial.scale * shares[trial] / (total * trials.count(trial))))
        for entry, trial in zip(entries, trials, strict=True)
    ]
    held_out = HeldOut(np.concatenate([split.held_out for split in request.splits]), *judge.corrected(scale * change))
    if request.held_out_scorer:
        return weighed, request.held_out_scorer(trials[0].models[0], History(None), held_out.scores), held_out
    return weighed, judge.loss(scale * change), held_out


def _from_trials(
    trials: Sequence[Trial], shares: np.ndarray, judge: Judge, request: Request
) -> tuple[Model, Curves, HeldOut]:
    """The best model so far, when there is no time to refit: the trials' own runs are its members."""
    chosen = [
        (trials[index], model) for index in np.argsort(-shares) if shares[index] for model in trials[index].models
    ]
    chosen = chosen[: request.n_members]
    entries = [Entry(trial, replace(trial.plan, n_rounds=trial.n_rounds), 0.0) for trial, _ in chosen]
    entries, score, held_out = _weigh(entries, dict(zip(trials, shares, strict=True)), judge, request)
    curves = {"training_loss": mean_curve([trial.training_losses for trial, _ in chosen])} | trial_curves(entries)
    return (
        merge([model for _, model in chosen], Blend(tuple(entry.member for entry in entries), score)),
        curves,
        held_out,
    )
