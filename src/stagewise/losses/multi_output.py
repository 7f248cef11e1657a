"""Several targets or labels at once."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from stagewise.losses.base import Loss
from stagewise.losses.compiled import CompiledLoss, ScalarLoss, as_compiled
from stagewise.losses.links import Link
from stagewise.losses.search import Runs


@dataclass(frozen=True, repr=False)
class MultiOutput(ScalarLoss):
    """The sum of a loss for each column of y. They are built-in losses of one kind, whose settings may differ."""

    losses: Any

    def __post_init__(self) -> None:
        object.__setattr__(self, "losses", losses := tuple(self.losses))
        if len(losses) < 2:
            raise ValueError(f"MultiOutput needs a loss for each of two or more columns of y, not {losses!r}.")
        for each in losses:
            if not (isinstance(each, Loss) and as_compiled(each) and each.n_outputs == each.n_targets == 1):
                raise ValueError(f"y has {len(losses)} columns, but loss={each!r} can learn only one.")
        if len({(type(each), each.maths, each.link) for each in losses}) > 1:
            raise ValueError(f"MultiOutput needs losses of one kind, not {losses!r}.")

    def __repr__(self) -> str:
        is_repeated = len(set(self.losses)) == 1
        return f"MultiOutput([{self.first!r}] * {len(self.losses)})" if is_repeated else f"MultiOutput({self.losses!r})"

    @property
    def first(self) -> CompiledLoss:
        return self.losses[0]

    @property
    def maths(self) -> Any:
        return self.first.maths

    @property
    def settings(self) -> list[tuple[float, float]]:
        return [each.settings[0] for each in self.losses]

    @property
    def link(self) -> Link:
        return self.first.link

    @property
    def n_outputs(self) -> int:
        return len(self.losses)

    @property
    def n_targets(self) -> int:
        return len(self.losses)

    @property
    def newton_factors(self) -> tuple[float, float]:
        return self.first.newton_factors

    @property
    def has_unit_hessians(self) -> bool:
        return self.first.has_unit_hessians

    @property
    def step_limit(self) -> float:
        return self.first.step_limit

    @property
    def usual_step(self) -> str:
        return self.first.usual_step

    @property
    def takes_exposure(self) -> bool:
        return self.first.takes_exposure

    @property
    def target_words(self) -> str:
        return self.first.target_words

    def is_valid_target(self, y: np.ndarray) -> np.ndarray:
        return np.asarray(self.first.is_valid_target(y).all(axis=1))

    def penalty_unit(self, y: np.ndarray, weights: np.ndarray | None) -> float | None:
        units = [each.penalty_unit(column, weights) for each, column in zip(self.losses, y.T, strict=True)]
        return None if None in units else min(units)

    def best_constant(self, y: ArrayLike, sample_weight: ArrayLike | None = None) -> np.ndarray:
        columns = zip(self.losses, np.transpose(y), strict=True)
        return np.array([each.best_constant(column, sample_weight) for each, column in columns])

    def best_shifts(
        self, runs: Runs, output: int = 0, bound: float = np.inf, l1: float = 0.0, l2: float = 0.0
    ) -> np.ndarray:
        own = runs._replace(y=runs.y[:, output], raw=runs.raw[:, output])
        return self.losses[output].best_shifts(own, 0, bound, l1, l2)


def members_of(loss: Loss) -> tuple[Any, ...]:
    """The loss of each column of a `MultiOutput`; any other loss is its own only member."""
    return loss.losses if isinstance(loss, MultiOutput) else (loss,)
