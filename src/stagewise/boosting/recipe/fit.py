"""One automatic fit, from tables to a model."""

from collections.abc import Callable, Collection, Mapping, Sequence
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
from stagewise.boosting.recipe.judging import MOST_SCALE, Judge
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
_MOST_FOLDS_IN_DOUBT = 5
_HASTE = 1.8  # on the rates, for a user who asks for one member
_TIME_TO_SET_UP = 0.1  # of the limit
_TIME_FOR_MEMBERS = 0.85  # of the limit: by when they are planned to be done


@dataclass(frozen=True, kw_only=True)
class Request:
    """What the user asks of the recipe. The plan holds their settings, and its `n_rounds` bounds a trial."""

    splits: Sequence[Split]
    given: Collection[str]  # the settings that no style may change
    n_members: int | None = None
    spare_splits: Sequence[Split] = ()
    scorer_for: Callable[[np.ndarray], Scorer] | None = None  # gives the scorer of these held-out rows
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
        if plan.clock.spent > _TIME_TO_SET_UP:  # each run would take about as long again
            request = replace(request, splits=request.splits[:1], spare_splits=())
        contest = _hold_contest(track, request, bar)
        if request.spare_splits and plan.clock.spent < _TIME_TO_SET_UP and not contest.is_conclusive:
            # What there is to learn may be too rare to have shown in these folds.
            request = replace(request, splits=[*request.splits, *request.spare_splits][:_MOST_FOLDS_IN_DOUBT])
            contest = _hold_contest(track, request, bar)
        if entries := _enter_members(track.bank, contest, request):
            entries, score, held_out = _weigh(entries, contest)
            bar.begin("refitting", max(entry.plan.n_rounds for entry in entries))
            if fitted := refit(track, entries, contest.crosses, score, request.scorers, request.watcher, bar):
                is_whole = fitted[0].blend and fitted[0].blend.members == tuple(entry.member for entry in entries)
                return *fitted, held_out if is_whole else held_out._replace(correction=None)
        return _from_trials(contest, request)


class _Contest(NamedTuple):
    """The styles' trials on some splits."""

    rows: np.ndarray  # held out
    judge: Judge
    scorer: Scorer | None
    crosses: list[Crosses]  # by split
    shares: dict[Trial, float]

    @property
    def is_conclusive(self) -> bool:
        return self.judge.trust(np.sum([trial.change * share for trial, share in self.shares.items()], axis=0)) > 0.9


def _hold_contest(track: Track, request: Request, bar: ProgressBar) -> _Contest:
    bank, splits, plan = track.bank, request.splits, track.bank.plan
    rows, lengths = np.concatenate([split.held_out for split in splits]), [len(split.held_out) for split in splits]
    starts = [bank.start_scores(split) for split in splits]
    start = np.concatenate([own[len(split.fitted) :] for own, split in zip(starts, splits, strict=True)])
    judge = Judge(plan.loss, *bank.problem.targets.part(rows), start, lengths, plan.init is None)
    # A validation table is never learned from, so its drift is nothing that the refit could follow.
    judge = judge.tempered("time" in dict(bank.problem.schema.roles) and not bank.problem.targets.has_validation)
    scorer = request.scorer_for(rows) if request.scorer_for else None

    curvature = float(bank.slopes(splits[0].fitted, starts[0][: len(splits[0].fitted)])[1].mean())
    if plan.step == "newton":
        curvature = plan.loss.penalty_unit(*bank.problem.targets.training) or curvature
    rough, is_late = (
        styles.apply_style(styles.PROBE, bank, request.given, curvature),
        plan.clock.spent > _TIME_TO_SET_UP,
    )
    probes = track.map(lambda split, team: probe(bank, split, rough, team), splits)
    chosen = styles.choose_styles(bank, float(np.mean([each.loss for each in probes])), request.given)
    if request.n_members == 1:
        chosen = [style._replace(learning_rate=style.learning_rate * _HASTE) for style in chosen[:2]]
    trials = [
        Trial(style, styles.apply_style(style, bank, request.given, curvature), judge, scorer)
        for style in chosen[: 1 if is_late else None]
    ]
    crosses = [each.crosses for each in probes]
    bar.begin("trying", None)
    trials = hold_trials(track, trials, list(zip(splits, crosses, strict=True)), bar)
    shares = judge.mix([trial.change for trial in trials]).tolist()
    return _Contest(rows, judge, scorer, crosses, dict(zip(trials, shares, strict=True)))


def _enter_members(bank: FeatureBank, contest: _Contest, request: Request) -> list[Entry]:
    """With no weights yet; and only as many as there is time for."""
    trials, shares = list(contest.shares), np.array(list(contest.shares.values()))
    growth = bank.n_training / float(np.mean([len(split.fitted) for split in request.splits]))
    may_slow = "learning_rate" not in request.given and request.n_members != 1
    plans = [members.refit_plan(trial, growth, may_slow) for trial in trials]
    costs = np.array([trial.pace * plan.n_rounds * growth for trial, plan in zip(trials, plans, strict=True)])
    for n_members in range(request.n_members or members.count_members(trials, plans, shares, bank.n_training), 0, -1):
        counts = members.apportion(shares, n_members)
        if bank.plan.clock.spent + (counts * costs).sum() < _TIME_FOR_MEMBERS:
            return [
                Entry(trials[index], plans[index], 0.0) for index in np.repeat(np.arange(len(trials)), counts).tolist()
            ]
    return []


def _weigh(entries: Sequence[Entry], contest: _Contest) -> tuple[list[Entry], float, HeldOut]:
    """Give the members their styles' shares, rescaled on the held-out rows; and score that blend on those rows."""
    trials, judge, shares = [entry.trial for entry in entries], contest.judge, contest.shares
    total = sum(shares[trial] for trial in dict.fromkeys(trials))
    change = np.sum([trial.change * (shares[trial] / total) for trial in dict.fromkeys(trials)], axis=0)
    scale = min(judge.rescale(change)[0], MOST_SCALE / max(*(trial.scale for trial in trials), 1.0))
    scale *= judge.trust(scale * change)
    weighed = [
        entry._replace(weight=float(scale * trial.scale * shares[trial] / (total * trials.count(trial))))
        for entry, trial in zip(entries, trials, strict=True)
    ]
    held_out = HeldOut(contest.rows, *judge.plain.corrected(scale * change))
    if contest.scorer:
        return weighed, contest.scorer(trials[0].models[0], History(None), held_out.scores), held_out
    return weighed, judge.plain.loss(scale * change), held_out


def _from_trials(contest: _Contest, request: Request) -> tuple[Model, Curves, HeldOut]:
    """The best model so far, when there is no time to refit: the trials' own runs are its members."""
    ranked = sorted((trial for trial, share in contest.shares.items() if share), key=lambda one: -contest.shares[one])
    chosen = [(trial, model) for trial in ranked for model in trial.models][: request.n_members]
    entries = [Entry(trial, replace(trial.plan, n_rounds=trial.n_rounds), 0.0) for trial, _ in chosen]
    entries, score, held_out = _weigh(entries, contest)
    curves = {"training_loss": mean_curve([trial.training_losses for trial, _ in chosen])} | trial_curves(entries)
    blend = Blend(tuple(entry.member for entry in entries), score)
    return merge([model for _, model in chosen], blend), curves, held_out
