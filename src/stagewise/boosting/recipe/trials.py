"""Trying styles on held-out rows. A style's runs, one for each split, keep in step and share one stopping round."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from stagewise.boosting.folds import Split
from stagewise.boosting.plan import Plan
from stagewise.boosting.progress import ProgressBar
from stagewise.boosting.recipe.features import Crosses
from stagewise.boosting.recipe.judging import Judge
from stagewise.boosting.recipe.laps import Track
from stagewise.boosting.recipe.styles import Style
from stagewise.boosting.run import Run
from stagewise.boosting.stopping import History
from stagewise.boosting.training import Scorer, refuse_all_nan
from stagewise.model.model import Model
from stagewise.runtime.hashing import mix

LAP_ROUNDS = 10  # between two judgements
_LEAST_PATIENCE, _PATIENCE_SHARE = 30, 0.1  # of the rounds so far
# A tree must take this much of the loss, and a round this much of the fall so far, to be worth having.
_LEAST_FALL, _LEAST_SHARE = 1e-5, 2e-7
_RATES_TO_SETTLE = 5.0  # the sum of the rounds' rates after which a new level has been learned
_TIME_FOR_CHOICE = 0.35  # of the limit; after that only the best style goes on


class Trial:
    """What is known of one style: its best round so far, and what that does to the held-out rows' scores."""

    def __init__(self, style: Style, plan: Plan, judge: Judge, scorer: Scorer | None) -> None:
        self.style, self.plan, self._judge, self._scorer = style, plan, judge, scorer
        self.n_rounds, self.scale, self.loss, self.change = 0, 1.0, math.inf, np.zeros_like(judge.start)
        self.curves: dict[str, dict[int, float]] = {"validation_loss": {0: judge.plain.first_loss}}  # by round
        self.models: list[Model] = []
        self.training_losses = np.empty(0)
        self.pace = 0.0  # the share of the time limit that a round of one run takes
        self.has_ended, self._merit, self._latest_scale, self._last_progress = False, -math.inf, 1.0, 0

    @property
    def lap_rounds(self) -> int:
        return min(LAP_ROUNDS, self.plan.patience or LAP_ROUNDS)

    def review(self, runs: Sequence[Run]) -> None:
        """Judge the runs as they stand, rescaled: a loss that rises only from overconfidence is no reason to stop."""
        n_rounds = min(len(run.rounds) for run in runs)
        change = np.concatenate([run.rows.validation_scores() for run in runs]) - self._judge.start
        self._latest_scale, loss = self._judge.rescale(change, max(self._latest_scale, 0.05))
        change *= self._latest_scale
        merit = self._scorer(runs[0].model(), History(None), self._judge.start + change) if self._scorer else -loss
        reported = loss if self._judge.plain is self._judge else self._judge.plain.loss(change)
        scores = {"validation_loss": reported} | ({"validation_score": merit} if self._scorer else {})
        for name, score in scores.items():
            self.curves.setdefault(name, {})[n_rounds] = score
        if merit > self._merit or not self.n_rounds:
            pace = _LEAST_FALL * self.plan.loss.n_outputs * abs(loss) + _LEAST_SHARE * (self._judge.first_loss - loss)
            least = 0.0 if self._scorer or self.plan.patience else pace * (n_rounds - self._last_progress)
            if not math.isnan(merit) and not merit - self._merit <= least:
                self._last_progress = n_rounds
            self._merit = -math.inf if math.isnan(merit) else merit
            self.n_rounds, self.scale, self.loss, self.change = n_rounds, self._latest_scale, loss, change
        if self._judge.has_drifted and self.n_rounds * self.plan.trees.learning_rate < _RATES_TO_SETTLE:
            self._last_progress, self._merit = n_rounds, -math.inf
        patience = self.plan.patience or max(_LEAST_PATIENCE, _PATIENCE_SHARE * n_rounds)
        self.has_ended = n_rounds - self._last_progress >= patience or n_rounds >= self.plan.n_rounds

    def close(self, runs: Sequence[Run]) -> None:
        """Keep the runs' models as of the best round, so that their rows can be let go."""
        if self._scorer:
            refuse_all_nan(list(self.curves["validation_score"].values()))
        self.models = [run.model(self.n_rounds) for run in runs]
        self.training_losses = np.mean([run.training_losses[: self.n_rounds] for run in runs], axis=0)


def hold_trials(
    track: Track, trials: Sequence[Trial], splits: Sequence[tuple[Split, Crosses]], bar: ProgressBar
) -> list[Trial]:
    """Run each to its end: all at once on a small table, else in turn. Return those that there was time for."""
    held: list[Trial] = []
    for heat in [trials] if track.is_small else [[trial] for trial in trials]:
        if not held or heat[0].plan.clock.spent < _TIME_FOR_CHOICE:
            _hold_heat(track, heat, splits, bar)
            held += heat
    return held


def _hold_heat(track: Track, heat: Sequence[Trial], splits: Sequence[tuple[Split, Crosses]], bar: ProgressBar) -> None:
    entries = [
        (
            split,
            crosses.only_if(trial.style.has_crosses),
            replace(trial.plan, seed=mix(trial.plan.seed, index)),
        )
        for trial in heat
        for index, (split, crosses) in enumerate(splits)
    ]
    clock = heat[0].plan.clock
    began = clock.spent
    with track.start(entries) as runs:
        runs_of = {trial: runs[index * len(splits) :][: len(splits)] for index, trial in enumerate(heat)}
        running, n_rounds = list(heat), 0
        while running:
            n_rounds += min(heat[0].lap_rounds, max(n_rounds, 1)) if clock.has_limit else heat[0].lap_rounds
            track.advance([(run, n_rounds) for trial in running for run in runs_of[trial]], len(runs))
            for trial in running:
                trial.review(runs_of[trial])
            running = [trial for trial in running if not (trial.has_ended or clock.is_up)]
            if clock.spent >= _TIME_FOR_CHOICE:
                running = sorted(running, key=lambda trial: trial.loss)[:1]
            bar.update(n_rounds, {"validation_loss": min(trial.loss for trial in heat)})
        for trial in heat:
            trial.close(runs_of[trial])
            trial.pace = (clock.spent - began) / sum(len(run.rounds) for run in runs)
