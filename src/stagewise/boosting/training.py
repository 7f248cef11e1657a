"""A fit of one model: rounds until it is told to stop."""

from collections.abc import Callable, Mapping

import numpy as np

from stagewise.boosting.plan import Plan, Problem
from stagewise.boosting.preparation import team_for
from stagewise.boosting.progress import ProgressBar
from stagewise.boosting.run import start_run
from stagewise.boosting.stopping import History
from stagewise.model.model import Model

Scorer = Callable[[Model, History, np.ndarray], float]  # given the rows' raw scores
Watcher = Callable[[Model, History], bool]  # True stops the fit


def train(
    problem: Problem, plan: Plan, scorers: Mapping[str, Scorer] | None = None, watcher: Watcher | None = None
) -> tuple[Model, History]:
    """`scorers` are by the name of their curve, which starts with "training" or "validation"."""
    history, n_values = History(plan.patience), problem.targets.n_training * len(problem.schema)
    with (
        ProgressBar(plan.n_rounds, plan.verbose) as bar,
        team_for(n_values, plan.n_jobs) as team,
        start_run(problem, plan, team) as run,
    ):

        def with_scores(losses: dict[str, float]) -> dict[str, float]:
            for name, scorer in (scorers or {}).items():
                raw = run.rows.training_scores() if name.startswith("training") else run.rows.validation_scores()
                losses[name] = scorer(run.model(), history, raw)
            return losses

        if problem.start:
            history.resume(problem.earlier_curves, len(run.rounds), **with_scores(run.measure()))
        while True:
            history.add(**(scores := with_scores(run.advance())))
            bar.update(len(run.rounds), scores)
            is_told_to_stop = watcher is not None and watcher(run.model(), history)
            if is_told_to_stop or history.has_stalled or len(run.rounds) == plan.n_rounds or plan.clock.is_up:
                break
        if plan.patience and "validation_score" in scores:
            refuse_all_nan(history.curves()["validation_score"])
        return run.model(history.n_kept), history


def refuse_all_nan(scores: np.ndarray | list[float]) -> None:
    if np.isnan(scores).all():
        raise ValueError("scoring gave NaN for every round, so none is the best. Check the validation rows.")
