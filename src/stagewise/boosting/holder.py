"""What the round loop asks of whoever holds the rows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from stagewise.data.binning import ColumnBins
from stagewise.trees.grower import Grower
from stagewise.trees.routes import Routes

Hand = TypeVar("Hand")
Method = TypeVar("Method", bound=Callable[..., None])


@dataclass(frozen=True)
class Targets:
    """Targets and weights (None if all are 1) of the training rows, then of the validation rows."""

    y: np.ndarray  # rows, or rows x columns
    weights: np.ndarray | None
    n_training: int
    offsets: np.ndarray | None = None  # added to the scores: rows x outputs
    numbers: np.ndarray | None = None  # int32, of a block's training rows among all, if random choices need them

    @property
    def has_validation(self) -> bool:
        return len(self.y) > self.n_training

    def part(self, rows: slice | np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        return self.y[rows], None if self.weights is None else self.weights[rows]

    def take(self, rows: np.ndarray, n_training: int) -> "Targets":
        return Targets(*self.part(rows), n_training, None if self.offsets is None else self.offsets[rows])

    @property
    def training(self) -> tuple[np.ndarray, np.ndarray | None]:
        return self.part(slice(self.n_training))

    @property
    def validation(self) -> tuple[np.ndarray, np.ndarray | None]:
        return self.part(slice(self.n_training, None))


class Totals(NamedTuple):
    """Weighted sums over all of a holder's rows, at their present scores."""

    training_loss: float
    validation_loss: float
    magnitudes: list[tuple[float, float]]  # by output: of absolute gradients, and of curvatures

    @classmethod
    def from_list(cls, sums: list[float]) -> "Totals":
        return cls(sums[0], sums[1], [(sums[at], sums[at + 1]) for at in range(2, len(sums), 2)])


class Scores(Protocol):
    """Owns the rows' scores and gradients."""

    def set_scores(self, scores: np.ndarray) -> None:
        """Start from these, which broadcast to (rows x outputs)."""

    def evaluate(self) -> Totals:
        """Take every row's loss, gradient and curvature."""

    def training_scores(self) -> np.ndarray:
        """A copy of the training rows' raw scores, rows x outputs."""

    def validation_scores(self) -> np.ndarray:
        """Likewise."""


class Holder(Scores, Protocol):
    """Owns their codes and their order too. Only sums and splits come out."""

    bins: tuple[ColumnBins, ...]
    grower: Grower

    def growers(self, n_wanted: int) -> list[Grower]:
        """Growers for as many trees, up to `n_wanted`, as the holder would grow at once."""

    def grow(self, first_outputs: range, sample_key: int, sample_threshold: int) -> None:
        """Grow their new trees on the rows whose hash is below the threshold, and add them to all scores."""


class CpuHolder(Holder, Protocol):
    """The CPU's holders, which can do more with their rows than grow trees."""

    step: str
    is_spread: bool  # over several blocks

    def hand(self, kind: Callable[..., Hand], *arguments: Any) -> Hand:
        """Make `kind(rows, *arguments)` wherever there are rows. A call then goes to all, and their answers are added.

        Its methods therefore answer with sums that no order changes, or are `told` and do not answer.
        """

    def keep_leaves(self) -> None:
        """From now on a new tree is not added to the scores: its first output's `leaves` say where each row went."""

    def follow(self, routes: Routes) -> None:
        """Treat a finished tree as if it had just been grown."""


def told(method: Method) -> Method:
    """Mark a hand's method that has no answer, so that its call can travel with the next one."""
    method.lasts = False  # type: ignore[attr-defined]
    return method


def lasting(method: Method) -> Method:
    """Likewise, if its effect outlives the round. A block that was lost is rebuilt from these calls."""
    method.lasts = True  # type: ignore[attr-defined]
    return method
