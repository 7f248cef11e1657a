"""Checking the settings of losses, and the scale that some of them take from the targets."""

import math
from collections.abc import Callable
from dataclasses import replace
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np

from stagewise.losses.base import Loss


def checked(loss: Loss, name: str, value: Any, words: str, holds: Callable[[float], bool]) -> float:
    """A setting as a Python float."""
    if isinstance(value, bool) or not isinstance(value, Real) or not (math.isfinite(value) and holds(float(value))):
        raise ValueError(f"{type(loss).__name__}: {name} must be {words}, not {value!r}.")
    return float(value)


def check_setting(loss: Loss, name: str, words: str, holds: Callable[[float], bool]) -> None:
    object.__setattr__(loss, name, checked(loss, name, getattr(loss, name), words, holds))


class ScaledLoss(Loss):
    """Has a setting in the unit of the residuals. A fit replaces its "auto" by a number; until then it is 1."""

    scale_name: ClassVar[str] = "scale"
    follows_residuals: ClassVar[bool] = True  # whether the scale is that of the noise, rather than of y

    def __post_init__(self) -> None:
        if not self.lacks_scale:
            check_setting(self, self.scale_name, '"auto" or a number above 0', lambda value: 1e-140 < value < 1e140)

    @property
    def lacks_scale(self) -> bool:
        return isinstance(given := getattr(self, self.scale_name), str) and given == "auto"

    @property
    def width(self) -> float:
        return 1.0 if self.lacks_scale else getattr(self, self.scale_name)

    def with_scale(self, scale: float) -> Self:
        return replace(self, **{self.scale_name: scale})

    def measure_scale(self, y: np.ndarray, weights: np.ndarray | None, raw: np.ndarray) -> float:
        """For rows with these raw scores, up to a constant. It is 0 if they leave nothing to measure."""
        raise NotImplementedError
