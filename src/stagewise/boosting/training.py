"""One fit, from tables to a model."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from stagewise.boosting.holder import Holder, Targets, Totals
from stagewise.boosting.loop import boost
from stagewise.boosting.preparation import code_tables, team_for
from stagewise.boosting.progress import ProgressBar
from stagewise.boosting.stopping import History
from stagewise.boosting.threads import ThreadHolder
from stagewise.data.binning import ColumnBins
from stagewise.data.codes import BinLearner
from stagewise.data.schema import Schema
from stagewise.data.table import Table
from stagewise.losses import Loss
from stagewise.model.model import Model
from stagewise.runtime.sums import order_free_sum
from stagewise.runtime.team import Team
from stagewise.trees.grower import MOST_PACKED_ROWS, TreeSettings
from stagewise.trees.local import Tuning
from stagewise.trees.tree import Tree


@dataclass(frozen=True, kw_only=True)
class Problem:
    """The rows to learn from. Bins come from the first table; a second one holds validation rows."""

    schema: Schema
    tables: Sequence[Table]
    rows: np.ndarray | None  # if validation rows come from the one table: its rows in the order of `targets`
    targets: Targets
    start: Model | None = None  # a model to add rounds to, whose bins are then kept
    earlier_curves: dict[str, np.ndarray] = field(default_factory=dict)

    @property
    def kept_bins(self) -> tuple[ColumnBins, ...] | None:
        return self.start.bins if self.start else None


@dataclass(frozen=True, kw_only=True)
class Plan:
    loss: Loss
    trees: TreeSettings
    n_rounds: int
    init: np.ndarray | None = None  # None for the best constant
    max_bins: int = 255
    subsample: float = 1.0
    patience: int | None = None
    seed: int = 0
    n_jobs: int | None = None
    verbose: bool | None = False
    device: str = "cpu"
    tuning: Tuning = field(default_factory=Tuning)


Scorer = Callable[[Model, History, np.ndarray], float]  # given the validation rows' raw scores
Watcher = Callable[[Model, History], bool]  # True stops the fit


def train(
    problem: Problem, plan: Plan, scorer: Scorer | None = None, watcher: Watcher | None = None
) -> tuple[Model, History]:
    targets, loss, history = problem.targets, plan.loss, History(plan.patience)
    start = problem.start
    if loss.has_unit_hessians and targets.weights is None and targets.n_training < MOST_PACKED_ROWS:
        plan = replace(plan, trees=replace(plan.trees, unit_hessians=True))
    constant = start.init if start else plan.init
    init = np.full(loss.n_outputs, loss.best_constant(*targets.training) if constant is None else constant, np.float64)
    training_weight, validation_weight = _total_weight(*targets.training), _total_weight(*targets.validation)
    rounds: list[tuple[Tree, ...]] = list(start.rounds) if start else []

    with ProgressBar(plan.n_rounds, plan.verbose) as bar, _hold(problem, plan) as holder:

        def model(n_rounds: int) -> Model:
            return Model(problem.schema, holder.bins, loss, init, tuple(rounds[:n_rounds]))

        def measure(totals: Totals) -> dict[str, float]:
            scores = {"training_loss": totals.training_loss / training_weight}
            if targets.has_validation:
                scores["validation_loss"] = totals.validation_loss / validation_weight
            if scorer:
                scores["validation_score"] = scorer(model(len(rounds)), history, holder.validation_scores())
            return scores

        holder.set_scores(_scores_so_far(start, problem, plan.n_jobs) if start else init)
        if start:
            history.resume(problem.earlier_curves, len(rounds), **measure(holder.evaluate()))
        for trees, totals in boost(holder, loss, plan.subsample, plan.seed, len(rounds)):
            rounds.append(trees)
            scores = measure(totals)
            history.add(**scores)
            bar.update(len(rounds), scores)
            is_told_to_stop = watcher is not None and watcher(model(len(rounds)), history)
            if is_told_to_stop or history.has_stalled or len(rounds) == plan.n_rounds:
                break
        if scorer and plan.patience and np.isnan(history.curves()["validation_score"]).all():
            raise ValueError("scoring gave NaN for every round, so none is the best. Check the validation rows.")
        return model(history.n_kept), history


@contextlib.contextmanager
def _hold(problem: Problem, plan: Plan) -> Iterator[Holder]:
    min_level_rows = plan.trees.min_level_rows(problem.targets.n_training)
    with team_for(problem.targets.n_training * len(problem.schema), plan.n_jobs) as team:
        if plan.device == "cuda":
            with _hold_on_card(problem, plan, team, min_level_rows) as holder:
                yield holder
            return
        codes = code_tables(problem.schema, problem.tables, plan.max_bins, min_level_rows, team, problem.kept_bins)
        codes = codes if problem.rows is None else codes.take(problem.rows)
        yield ThreadHolder(codes, problem.targets, plan.loss, plan.trees, team, plan.tuning)


@contextlib.contextmanager
def _hold_on_card(problem: Problem, plan: Plan, team: Team, min_level_rows: int) -> Iterator[Holder]:
    from stagewise.boosting.card import CardHolder, check_support
    from stagewise.cuda import coding
    from stagewise.cuda.driver import Card

    loss = check_support(problem.tables, plan.loss, plan.trees)
    with Card(team) as card:
        learner = BinLearner(problem.schema, problem.tables[0], plan.max_bins, min_level_rows, team, problem.kept_bins)
        codes = coding.learn_and_code(card, learner, problem.tables)
        codes = codes if problem.rows is None else coding.take(card, codes, problem.rows)
        yield CardHolder(card, codes, learner.bins, problem.targets, loss, plan.trees, plan.tuning)


def _scores_so_far(model: Model, problem: Problem, n_jobs: int | None) -> np.ndarray:
    """The predictor adds the same values in the same order as a holder, so a fit goes on as if it had not paused."""
    scores = np.concatenate([model.predictor.scores(table.on_host(), n_jobs) for table in problem.tables])
    return scores if problem.rows is None else scores[problem.rows]


def _total_weight(y: np.ndarray, weights: np.ndarray | None) -> float:
    return len(y) if weights is None else order_free_sum(weights)
