"""What one fit is given: its rows, and how to learn from them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from stagewise.boosting.clock import Clock
from stagewise.boosting.holder import Targets
from stagewise.data.binning import ColumnBins
from stagewise.data.codes import Codes
from stagewise.data.derived import Derived
from stagewise.data.schema import Schema
from stagewise.data.spread_codes import SpreadCodes
from stagewise.data.table import Table
from stagewise.losses import Loss
from stagewise.model.borrowed import InitEstimator
from stagewise.model.model import Model
from stagewise.trees.grower import TreeSettings
from stagewise.trees.local import Tuning

if TYPE_CHECKING:
    from stagewise.boosting.journal import Journal

USUAL_BUDGET = 1 << 28  # bytes, for the codes of a stream


@dataclass(frozen=True, kw_only=True)
class Problem:
    """The rows to learn from. Bins come from the first table; a second one holds validation rows."""

    schema: Schema
    tables: Sequence[Table]
    rows: np.ndarray | None  # the tables' rows in the order of `targets`, unless that is all of them in turn
    targets: Targets
    start: Model | None = None  # a model to add rounds to, whose bins are then kept
    earlier_curves: dict[str, np.ndarray] = field(default_factory=dict)
    codes: Codes | SpreadCodes | None = None  # ready-made, in the order of `targets`; the tables are then not read
    derived: tuple[Derived, ...] = ()  # the features that those codes have after the columns
    inputs: Sequence[Any] = ()  # for a user's learner: the training rows, then any validation rows
    originals: np.ndarray | None = None  # if many training rows are copies: the first row that each is like
    init_estimator: InitEstimator | None = None  # whose scores are the targets' offsets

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
    step: str = "newton"
    leaf: str = "constant"
    base_learner: Any = None  # of `trees` it uses the learning rate and the share of the features
    dropout: float = 0.0
    subsample: float = 1.0
    sampling: str = "uniform"
    patience: int | None = None
    seed: int = 0
    n_jobs: int | None = None
    verbose: bool | None = False
    device: str = "cpu"
    clock: Clock = field(default_factory=Clock)
    tuning: Tuning = field(default_factory=Tuning)
    memory_budget: int = USUAL_BUDGET
    journal: "Journal | None" = None

    @property
    def essentials(self) -> tuple[Any, ...]:
        """All that decides its trees."""
        sampling = self.dropout, self.subsample, self.sampling, self.seed
        return self.loss, self.trees, self.init, self.max_bins, self.step, self.leaf, *sampling
