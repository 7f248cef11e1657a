"""What the round loop asks of a loss."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from stagewise.losses.links import Identity, Link


@dataclass(frozen=True)
class Loss(ABC):
    """A loss of targets `y`, shape (n,), and raw scores `raw`, shape (n,) or (n, n_outputs).

    Methods work on whole arrays and know nothing of weights, which the caller applies.
    """

    def __init_subclass__(cls) -> None:
        for name in ("value", "gradient", "curvature"):
            if name in vars(cls):
                raise TypeError(f"{cls.__name__} replaces {name}, which fitting never calls. Replace terms instead.")

    @property
    def link(self) -> Link:
        """How raw scores become predictions."""
        return Identity()

    @property
    def n_outputs(self) -> int:
        """Raw scores per row."""
        return 1

    @property
    def newton_factors(self) -> tuple[float, float]:
        """What Newton steps and penalties multiply the gradient and the curvature by."""
        return 1.0, 1.0

    @property
    def has_unit_hessians(self) -> bool:
        """Whether the curvature, times its Newton factor, is always 1. Such a loss fits faster."""
        return False

    @property
    def step_limit(self) -> float:
        """The largest Newton step worth trusting, where the curvature can vanish."""
        return np.inf

    @abstractmethod
    def terms(self, y: ArrayLike, raw: ArrayLike) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each row's value, gradient and curvature."""

    @abstractmethod
    def best_constant(self, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float | np.ndarray:
        """The raw score, one for each output, that gives these rows the lowest weighted loss."""

    def is_valid_target(self, y: np.ndarray) -> np.ndarray:
        """Which targets lie in the loss's domain."""
        return np.isfinite(y)

    def value(self, y: ArrayLike, raw: ArrayLike) -> np.ndarray:
        """Each row's loss."""
        return self.terms(y, raw)[0]

    def gradient(self, y: ArrayLike, raw: ArrayLike) -> np.ndarray:
        """The derivative of each row's loss by its raw scores."""
        return self.terms(y, raw)[1]

    def curvature(self, y: ArrayLike, raw: ArrayLike) -> np.ndarray:
        """The second derivative by each raw score, or a stand-in for it; never negative."""
        return self.terms(y, raw)[2]
