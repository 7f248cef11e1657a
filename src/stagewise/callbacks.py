"""Ready-made callbacks."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np


@dataclass(frozen=True)
class StopAtTarget:
    """Stop a fit in the first round in which a score reaches a target.

    `metric` is the name of a scikit-learn scorer, which must rise to `target`, or "loss", which must fall to it.
    `on` is "training" or "validation". The fit measures it from the raw scores that it already holds, and
    `history_` keeps its curve under a name such as "training_accuracy".
    """

    metric: str
    target: float
    on: str = "training"

    def __post_init__(self) -> None:
        from sklearn.metrics import get_scorer_names

        if self.metric not in ("loss", *get_scorer_names()):
            raise ValueError(f'metric must be "loss" or the name of a scikit-learn scorer, not {self.metric!r}.')
        if not isinstance(self.target, Real) or not math.isfinite(self.target):
            raise ValueError(f"target must be a finite number, not {self.target!r}.")
        if self.on not in ("training", "validation"):
            raise ValueError(f'on must be "training" or "validation", not {self.on!r}.')

    @property
    def curve(self) -> str:
        """Its name in the history."""
        return f"{self.on}_{self.metric}"

    def __call__(self, round: int, history: dict[str, np.ndarray], model: Any) -> bool:
        if self.curve not in history:
            raise ValueError(f"{self!r} must itself be listed in callbacks, so that the fit measures {self.curve}.")
        latest = history[self.curve][-1]
        return bool(latest <= self.target if self.metric == "loss" else latest >= self.target)
