"""The terms of a loss that compares rows. Training rows are never compared with validation rows."""

import numpy as np

from stagewise.boosting.holder import Targets
from stagewise.losses.linked import LinkedLoss
from stagewise.losses.rows import LossRows
from stagewise.runtime.team import Team


class LinkedTerms:
    def __init__(self, loss: LinkedLoss, targets: Targets, scores: np.ndarray, team: Team) -> None:
        self._team, self._scores = team, np.split(scores[0], [targets.n_training])
        self._terms = [np.zeros((3, len(part))) for part in self._scores]
        self._sets = [loss.arrange(y, weights) for y, weights in (targets.training, targets.validation) if len(y)]
        self._values = np.zeros(len(targets.y)) if targets.has_validation else self._terms[0][0]
        self.rows = LossRows(values=self._values, gradients=self._terms[0][1], curvatures=self._terms[0][2])

    def update(self) -> None:
        """Fill `rows` for the present scores."""
        for part, rows in enumerate(self._sets):
            rows.fill(self._scores[part], self._terms[part], self._team, wants_slopes=not part)
        if len(self._sets) > 1:
            np.concatenate([terms[0] for terms in self._terms], out=self._values)
