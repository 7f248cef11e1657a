"""The round loop."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from stagewise.boosting.holder import Holder, Totals
from stagewise.losses import Loss
from stagewise.runtime.hashing import HASH_RANGE, mix
from stagewise.trees.tree import Tree


class Round(NamedTuple):
    trees: tuple[Tree, ...]
    totals: Totals  # after adding them


def boost(holder: Holder, loss: Loss, subsample: float, seed: int, n_done: int = 0) -> Iterator[Round]:
    """Yield round after round, from the holder's present scores, for as long as the caller wants."""
    grower, (gradient_factor, hessian_factor) = holder.grower, loss.newton_factors
    width, threshold = grower.settings.n_outputs, round(subsample * HASH_RANGE)
    is_unbounded = not grower.rules.l2 and min(grower.rules.max_step, grower.rules.step_limit) == math.inf
    totals = _finite(holder.evaluate(), n_done)
    for index in itertools.count(n_done):
        key = mix(seed, index)
        trees: list[Tree] = []
        magnitudes = [(each * gradient_factor, curvature * hessian_factor) for each, curvature in totals.magnitudes]
        if is_unbounded and any(gradient and not curvature for gradient, curvature in magnitudes):
            raise ValueError(f"{loss!r} has no curvature, so a Newton step is infinite. Set l2_regularization.")
        while waiting := range(len(trees) * width, loss.n_outputs, width):
            batch = list(zip(holder.growers(len(waiting)), waiting, strict=False))
            for grower, first in batch:
                grower.start_tree(key, first, magnitudes[first : first + width])
            holder.grow(waiting[: len(batch)], mix(key, -2), threshold)
            trees += [grower.finished_tree(first) for grower, first in batch]
        totals = _finite(holder.evaluate(), index + 1)
        yield Round(tuple(trees), totals)


def _finite(totals: Totals, n_rounds: int) -> Totals:
    if not math.isfinite(totals.training_loss + sum(map(sum, totals.magnitudes))):
        advice = "Lower learning_rate." if n_rounds else "Check init and the loss."
        raise ValueError(f"The loss or its gradient is not finite after {n_rounds} rounds. {advice}")
    return totals
