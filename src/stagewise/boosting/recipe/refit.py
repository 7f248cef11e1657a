"""Training the members on all rows."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from stagewise.boosting.folds import Split
from stagewise.boosting.progress import ProgressBar
from stagewise.boosting.recipe.features import Crosses
from stagewise.boosting.recipe.judging import Judge
from stagewise.boosting.recipe.laps import Track
from stagewise.boosting.recipe.members import Entry
from stagewise.boosting.recipe.merging import Merger, merge
from stagewise.boosting.run import Run
from stagewise.boosting.stopping import History
from stagewise.boosting.training import Scorer, Watcher
from stagewise.model.blend import Blend
from stagewise.model.model import Model
from stagewise.runtime.hashing import mix
from stagewise.trees.tree import Tree

_LAP_ROUNDS = 25
Curves = dict[str, np.ndarray]


def refit(
    track: Track,
    entries: Sequence[Entry],
    crosses: Sequence[Crosses],
    validation_score: float,
    scorers: Mapping[str, Scorer],
    watcher: Watcher | None,
    bar: ProgressBar,
) -> tuple[Model, Curves] | None:
    """The model and its history, or None if time ran out. Members take the splits' crosses in turn."""
    bank, blend = track.bank, Blend(tuple(entry.member for entry in entries), validation_score)
    split = Split(np.arange(bank.n_training), np.arange(bank.n_training, bank.codes.n_rows))
    starts = [
        (
            split,
            crosses[index % len(crosses)].only_if(trial.style.has_crosses),
            replace(plan, seed=mix(plan.seed, -1 - index)),
        )
        for index, (trial, plan, _) in enumerate(entries)
    ]
    with track.start(starts) as runs:
        if watcher or len(split.held_out):
            return _train_in_step(track, runs, blend, split, trial_curves(entries), scorers, watcher, bar)
        # Each lap takes every member through the same share of its rounds, which keeps the threads busy to the end.
        n_laps = math.ceil(max(run.plan.n_rounds for run in runs) / _LAP_ROUNDS)
        for lap in range(1, n_laps + 1):
            track.advance([(run, math.ceil(run.plan.n_rounds * lap / n_laps)) for run in runs], len(runs))
            bar.update(max(len(run.rounds) for run in runs), {})
        if any(len(run.rounds) < run.plan.n_rounds for run in runs):
            return None
        curves = {"training_loss": mean_curve([run.training_losses for run in runs])} | trial_curves(entries)
        return merge([run.model() for run in runs], blend), curves


def mean_curve(curves: Sequence[Sequence[float] | np.ndarray]) -> np.ndarray:
    """A curve that has ended counts with its last value."""
    length = max(map(len, curves))
    return np.mean([np.pad(curve, (0, length - len(curve)), "edge") for curve in curves], axis=0)


def trial_curves(entries: Sequence[Entry]) -> Curves:
    """The members' mean validation curves: each is its trial's, stretched to its own rounds."""
    stretched: dict[str, list[np.ndarray]] = {}
    for trial, plan, _ in entries:
        places = np.arange(1, plan.n_rounds + 1) * trial.n_rounds / plan.n_rounds
        for name, curve in trial.curves.items():
            stretched.setdefault(name, []).append(np.interp(places, list(curve), list(curve.values())))
    return {name: mean_curve(curves) for name, curves in stretched.items()}


def _train_in_step(
    track: Track,
    runs: Sequence[Run],
    blend: Blend,
    split: Split,
    estimates: Curves,
    scorers: Mapping[str, Scorer],
    watcher: Watcher | None,
    bar: ProgressBar,
) -> tuple[Model, Curves] | None:
    """Round by round, so that callbacks and the validation table see one model grow."""
    bank, weights, history = track.bank, [member.weight for member in blend.members], History(None)
    merger = Merger([run.model() for run in runs], weights, is_growing=True)
    start = dict(zip(("training", "validation"), np.split(bank.start_scores(split), [bank.n_training]), strict=True))
    judge = (
        Judge(bank.plan.loss, *bank.problem.targets.validation, start["validation"]) if len(split.held_out) else None
    )
    rounds: list[tuple[Tree, ...]] = []

    def change(rows: str) -> np.ndarray:
        scores = (getattr(run.rows, f"{rows}_scores")() for run in runs)
        return np.sum([weight * (own - start[rows]) for weight, own in zip(weights, scores, strict=True)], axis=0)

    def so_far(validation_score: float = math.nan) -> Blend:
        members = (member._replace(n_rounds=min(member.n_rounds, len(rounds))) for member in blend.members)
        return Blend(tuple(members), validation_score)

    for index in range(max(run.plan.n_rounds for run in runs)):
        growing = {number: run for number, run in enumerate(runs) if index < run.plan.n_rounds}
        track.advance([(run, index + 1) for run in growing.values()], len(runs))
        if any(len(run.rounds) <= index for run in growing.values()):
            return None
        rounds.append(sum((merger.rewrite(number, run.rounds[-1:])[0] for number, run in growing.items()), ()))
        scores = {"training_loss": float(np.mean([run.training_losses[-1] for run in runs]))}
        scores |= {name: float(curve[index]) for name, curve in estimates.items()}
        if judge:
            scores["validation_loss"] = judge.loss(change("validation"))
        for name, scorer in scorers.items():
            rows = name.partition("_")[0]
            scores[name] = scorer(merger.model(rounds, so_far()), history, start[rows] + change(rows))
        history.add(**scores)
        bar.update(index + 1, scores)
        latest = so_far(scores.get("validation_score", scores["validation_loss"]))
        if watcher and watcher(merger.model(rounds, latest), history):
            break
    is_estimate_valid = not judge and latest.members == blend.members
    return merge([run.model() for run in runs], blend if is_estimate_valid else latest), history.curves()
