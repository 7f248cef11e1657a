"""Ready-made callbacks."""

import math
import os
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


@dataclass(frozen=True)
class Checkpoint:
    """Let a fit that was killed resume, and end with the model that it would have given.

    The trees so far are written to `path` every `seconds`, and when the fit fails or is interrupted. The same fit,
    started again, goes through them without growing them and carries on. The file is removed when the fit ends.
    """

    path: str | os.PathLike[str]
    seconds: float = 30.0

    def __post_init__(self) -> None:
        if not isinstance(self.path, str | os.PathLike):
            raise ValueError(f"path must be a file's path, not {self.path!r}.")
        if not isinstance(self.seconds, Real) or not self.seconds >= 0:
            raise ValueError(f"seconds must be a number from 0 up, not {self.seconds!r}.")

    def __call__(self, round: int, history: dict[str, np.ndarray], model: Any) -> None:
        raise ValueError(f"{self!r} must itself be listed in the callbacks of a GBM estimator.")
