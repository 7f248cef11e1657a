"""The holder for `device="cpu"`: scores and gradients in memory, worked on by the thread team."""

from dataclasses import replace

import numpy as np

from stagewise.boosting.holder import Targets
from stagewise.boosting.scores import ScoredRows
from stagewise.data.codes import Codes
from stagewise.losses import Loss
from stagewise.runtime.team import Team
from stagewise.trees.grower import Grower, TreeSettings
from stagewise.trees.layout import lay_out
from stagewise.trees.local import LocalShards, SideBySide, Tuning
from stagewise.trees.routes import Routes
from stagewise.trees.summed import in_table_order


class ThreadHolder(ScoredRows):
    is_spread = False

    def __init__(
        self,
        codes: Codes,
        targets: Targets,
        loss: Loss,
        settings: TreeSettings,
        team: Team,
        tuning: Tuning,
        step: str = "newton",
        n_whole: int | None = None,
    ) -> None:
        """With `n_whole`, these rows are one block of that many training rows, and its trees are grown elsewhere."""
        super().__init__(targets, loss, team, step, settings.unit_hessians)
        layout, n_trees = lay_out(codes, targets.n_training, team), loss.n_outputs if settings.n_outputs == 1 else 1
        inputs = codes, targets.n_training, in_table_order(layout) if n_whole else layout, settings
        self.shards = LocalShards(*inputs, team, tuning, n_whole)
        self.bins, self.grower = codes.bins, self.shards.grower
        lone_tuning = replace(tuning, pool_bytes=tuning.pool_bytes // team.size)
        n_lone = team.size if 1 < team.size <= n_trees and not n_whole else 0
        self._lone = (
            SideBySide([LocalShards(*inputs, Team(1), lone_tuning) for _ in range(n_lone)], team) if n_lone else None
        )
        self.share(scores=self.scores, slopes=self.slopes, row_numbers=self.numbers)

    def share(self, **arrays: np.ndarray) -> None:
        """Give the kernels that grow trees these fields of `Shards`."""
        for shards in [self.shards, *(self._lone.members if self._lone else ())]:
            shards.held.assign(**arrays)

    def keep_leaves(self) -> None:
        self.leaves = np.zeros(self.scores.shape, np.int32)
        self.share(leaves=self.leaves)

    def leaves_of(self, first_output: int, n_leaves: int) -> np.ndarray:
        """A copy of those of a tree of the latest round, in the smallest type."""
        return self.leaves[first_output].astype(np.min_scalar_type(n_leaves - 1))

    def draw_by(self, factors: np.ndarray) -> None:
        super().draw_by(factors)
        self.share(row_factors=factors)

    def growers(self, n_wanted: int) -> list[Grower]:
        if self._lone and n_wanted >= len(self._lone.members):
            return [member.grower for member in self._lone.members]
        return [self.grower]

    def grow(self, first_outputs: range, sample_key: int, sample_threshold: int) -> None:
        lone = self._lone if len(first_outputs) > 1 else None
        for first, shards in zip(first_outputs, lone.members if lone else [self.shards], strict=True):
            shards.held.assign(first_output=first, sample_key=sample_key, sample_threshold=sample_threshold)
        (lone or self.shards).grow()

    def follow(self, routes: Routes) -> None:
        self.shards.plant()
        self.shards.finish(routes)
