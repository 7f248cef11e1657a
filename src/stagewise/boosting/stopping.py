"""The scores of every round, and when to stop."""

import math

import numpy as np


class History:
    """Losses and scores by name, a value for each round; and the best round on the validation rows."""

    def __init__(self, patience: int | None) -> None:
        self._patience = patience
        self._curves: dict[str, list[float]] = {}
        self._best = -math.inf
        self.n_rounds = self._best_round = 0

    def resume(self, curves: dict[str, np.ndarray], n_rounds: int, **scores: float) -> None:
        """Go on from an earlier fit's rounds. `scores` are its model's on the present rows: the ones to beat."""
        for name in scores:
            self._curves[name] = curves.get(name, np.full(n_rounds, math.nan))[: n_rounds - 1].tolist()
        self.n_rounds = n_rounds - 1
        self.add(**scores)

    def add(self, **scores: float) -> None:
        for name, score in scores.items():
            self._curves.setdefault(name, []).append(score)
        self.n_rounds += 1
        merit = scores.get("validation_score", -scores.get("validation_loss", math.nan))
        if merit > self._best or not self._best_round:
            self._best, self._best_round = -math.inf if math.isnan(merit) else merit, self.n_rounds

    @property
    def has_stalled(self) -> bool:
        return self._patience is not None and self.n_rounds - self._best_round >= self._patience

    @property
    def n_kept(self) -> int:
        """The best round under early stopping, else the last."""
        return self.n_rounds if self._patience is None else self._best_round

    def curves(self) -> dict[str, np.ndarray]:
        return {name: np.array(curve) for name, curve in self._curves.items()}
