"""The holder for `device="cpu"`: scores and gradients in memory, worked on by the thread team."""

from dataclasses import replace

import numpy as np

from stagewise.boosting.holder import Targets
from stagewise.boosting.scores import ScoredRows
from stagewise.boosting.sketch import Sketch
from stagewise.data.codes import Codes
from stagewise.losses import Loss
from stagewise.runtime.team import Team
from stagewise.trees.grower import Grower, TreeSettings
from stagewise.trees.layout import lay_out
from stagewise.trees.local import LocalShards, SideBySide, Tuning
from stagewise.trees.tree import Tree


class ThreadHolder(ScoredRows):
    def __init__(
        self,
        codes: Codes,
        targets: Targets,
        loss: Loss,
        settings: TreeSettings,
        team: Team,
        tuning: Tuning,
        step: str = "newton",
    ) -> None:
        super().__init__(targets, loss, team, step, settings.unit_hessians)
        layout, n_trees = lay_out(codes, targets.n_training, team), loss.n_outputs // settings.n_outputs
        self.sketch = Sketch(self, settings) if settings.n_outputs > 1 and settings.shared_hessians else None
        inputs = codes, targets.n_training, layout, self.sketch.settings if self.sketch else settings
        self._shards = LocalShards(*inputs, team, tuning)
        self.bins, self.grower = codes.bins, self._shards.grower
        lone_tuning = replace(tuning, pool_bytes=tuning.pool_bytes // team.size)
        n_lone = team.size if 1 < team.size <= n_trees else 0
        self._lone = (
            SideBySide([LocalShards(*inputs, Team(1), lone_tuning) for _ in range(n_lone)], team) if n_lone else None
        )
        self._share(scores=self.scores, slopes=(self.sketch or self).slopes)

    def _share(self, **arrays: np.ndarray) -> None:
        for shards in [self._shards, *(self._lone.members if self._lone else ())]:
            shards.held.assign(**arrays)

    def keep_leaves(self) -> None:
        """From now on a new tree is not added to the scores: its first output's `leaves` say where each row went."""
        self.leaves = np.zeros(self.scores.shape, np.int32)
        self._share(leaves=self.leaves)

    def leaves_of(self, tree: Tree) -> np.ndarray:
        """A copy of those of a tree of the latest round, in the smallest type."""
        return self.leaves[tree.first_output].astype(np.min_scalar_type(len(tree.splits)))

    def sample_by(self, factors: np.ndarray) -> None:
        """Grow on the rows whose factor is not 0."""
        self._share(row_factors=factors)

    def growers(self, n_wanted: int) -> list[Grower]:
        if self._lone and n_wanted >= len(self._lone.members):
            return [member.grower for member in self._lone.members]
        return [self.grower]

    def grow(self, first_outputs: range, sample_key: int, sample_threshold: int) -> None:
        lone = self._lone if len(first_outputs) > 1 else None
        for first, shards in zip(first_outputs, lone.members if lone else [self._shards], strict=True):
            shards.held.assign(first_output=first, sample_key=sample_key, sample_threshold=sample_threshold)
        (lone or self._shards).grow()
