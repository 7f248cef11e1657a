"""The round loop."""

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

from stagewise.boosting.dropout import Dropout
from stagewise.boosting.holder import Scores, Totals
from stagewise.boosting.sampling import Sample, Sampler
from stagewise.model.dropout import NO_DROP, Drop
from stagewise.runtime.hashing import mix


class Fitter(Protocol):
    def fit(self, key: int, sample: Sample, share: float) -> tuple[Any, ...]:
        """Fit trees or other learners to the gradients, and add this share of their steps to the scores."""


class Round(NamedTuple):
    fitted: tuple[Any, ...]
    drop: Drop
    totals: Totals  # after it


def boost(
    rows: Scores, sampler: Sampler, fitter: Fitter, seed: int, n_done: int = 0, dropout: Dropout | None = None
) -> Iterator[Round]:
    """Yield round after round, from the rows' present scores, for as long as the caller wants."""
    totals = _finite(rows.evaluate(), n_done)
    for index in itertools.count(n_done):
        key = mix(seed, index)
        drop = dropout.leave_out(key, index) if dropout else NO_DROP
        if drop.rounds:
            totals = _finite(rows.evaluate(), index)
        fitted = fitter.fit(key, sampler.draw(key, totals), drop.new_share)
        if dropout:
            dropout.put_back(drop, fitted)
        totals = _finite(rows.evaluate(), index + 1)
        yield Round(fitted, drop, totals)


def _finite(totals: Totals, n_rounds: int) -> Totals:
    if not math.isfinite(totals.training_loss + sum(map(sum, totals.magnitudes))):
        advice = "Lower learning_rate." if n_rounds else "Check init and the loss."
        raise ValueError(f"The loss or its gradient is not finite after {n_rounds} rounds. {advice}")
    return totals
