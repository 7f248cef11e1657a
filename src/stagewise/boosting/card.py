"""The holder for `device="cuda"`: codes, scores and gradients stay on the card from round to round."""

from collections.abc import Sequence

import numpy as np

from stagewise.boosting.holder import Targets, Totals
from stagewise.boosting.plan import Plan
from stagewise.cuda.columns import CardCodes
from stagewise.cuda.driver import Card
from stagewise.cuda.evaluation import Evaluator
from stagewise.cuda.shard import CardShard
from stagewise.data.binning import ColumnBins
from stagewise.data.table import SparseColumns, Table
from stagewise.losses.compiled import CompiledLoss, as_compiled
from stagewise.losses.linked import as_linked
from stagewise.trees.grower import Grower, TreeSettings
from stagewise.trees.local import Tuning


class CardHolder:
    def __init__(
        self,
        card: Card,
        codes: CardCodes,
        bins: tuple[ColumnBins, ...],
        targets: Targets,
        loss: CompiledLoss,
        settings: TreeSettings,
        tuning: Tuning,
    ) -> None:
        self._rows = Evaluator(card, loss, targets.y, targets.weights, targets.n_training)
        self._shard = CardShard(card, codes, bins, targets.n_training, settings, tuning)
        self._shard.planting.gradient_factor, self._shard.planting.hessian_factor = loss.newton_factors
        self._card, self._n_training, self._shape = card, targets.n_training, (loss.n_outputs, codes.n_rows)
        self.bins, self.grower = bins, self._shard.grower

    def set_scores(self, scores: np.ndarray) -> None:
        for output, own in enumerate(np.broadcast_to(np.asarray(scores, np.float64), self._shape[::-1]).T):
            self._card.write(own, self._rows.scores.part(output * len(own), len(own)).address)

    def evaluate(self) -> Totals:
        return Totals.from_list(self._rows.totals())

    def growers(self, n_wanted: int) -> list[Grower]:
        return [self.grower]

    def grow(self, first_outputs: range, sample_key: int, sample_threshold: int) -> None:
        [first_output] = first_outputs
        rows, own = self._rows, (first_output * self._shape[1], self._shape[1])
        planting = self._shard.planting
        planting.assign(gradients=rows.gradients.part(*own), hessians=rows.curvatures.part(*own))
        planting.assign(sample_key=sample_key, sample_threshold=sample_threshold)
        self._shard.grow(rows.scores.part(*own))

    def training_scores(self) -> np.ndarray:
        return self._download(0, self._n_training)

    def validation_scores(self) -> np.ndarray:
        return self._download(self._n_training, self._shape[1])

    def _download(self, start: int, stop: int) -> np.ndarray:
        n_outputs, n_rows = self._shape
        scores = np.empty((n_outputs, stop - start))
        for output, own in enumerate(scores):
            self._card.download(self._rows.scores.part(output * n_rows + start, len(own)).address, own)
        return scores.T.copy()


def check_support(tables: Sequence[Table], plan: Plan) -> CompiledLoss:
    """Refuse what the card cannot do, and return the loss as one that it can."""
    loss, settings, compiled = plan.loss, plan.trees, as_compiled(plan.loss)
    if as_linked(loss) or (compiled and not compiled.runs_on_card):
        raise ValueError(f'device="cuda" does not take loss={loss!r}. Use device="cpu".')
    for name, only in {"step": "newton", "sampling": "uniform", "dropout": 0, "base_learner": None}.items():
        if getattr(plan, name) != only:
            raise ValueError(f'device="cuda" does not take {name}={getattr(plan, name)!r}. Use device="cpu".')
    if compiled is None:
        raise ValueError(f'device="cuda" takes only the built-in losses, not loss={loss!r}. Use device="cpu".')
    if settings.growth == "symmetric":
        raise ValueError('device="cuda" does not take growth="symmetric". Use device="cpu".')
    if settings.n_outputs > 1:
        raise ValueError('device="cuda" does not grow trees with vector leaves. Use device="cpu".')
    if any(isinstance(table.values, SparseColumns) for table in tables):
        raise ValueError('device="cuda" does not take sparse matrices. Pass X.toarray(), or use device="cpu".')
    return compiled
