"""A round's trees: growing them, and where the grower's leaf values are not the final ones, finishing them."""

import math
from typing import cast

from stagewise.boosting.holder import Holder
from stagewise.boosting.line_search import LeafSearch
from stagewise.boosting.sampling import Sample
from stagewise.boosting.threads import ThreadHolder
from stagewise.losses import Loss
from stagewise.trees.tree import Tree


class TreeFitter:
    def __init__(self, holder: Holder, loss: Loss, search: LeafSearch | None, keeps_leaves: bool) -> None:
        """A search, or `keeps_leaves`, needs a `ThreadHolder`."""
        self._holder, self._loss, self._search = holder, loss, search
        self._settings, rules = holder.grower.settings, holder.grower.rules
        self._is_unbounded = not rules.l2 and min(rules.max_step, rules.step_limit) == math.inf
        self._finisher = cast(ThreadHolder, holder) if search or keeps_leaves else None
        if self._finisher:
            self._finisher.keep_leaves()

    def fit(self, key: int, sample: Sample, share: float) -> tuple[Tree, ...]:
        trees = self._grow(key, sample)
        if not self._finisher:
            return tuple(trees)
        # One output after another, so that each search starts from the steps of those before it.
        for tree in trees:
            for output, values in enumerate(tree.values.T, tree.first_output):
                if self._search:
                    values[:] = self._search.values(self._finisher, tree, output, sample)
                values *= share
                self._finisher.scores[output] += values.take(self._finisher.leaves[tree.first_output], mode="wrap")
        return tuple(trees)

    def _grow(self, key: int, sample: Sample) -> list[Tree]:
        holder, width, magnitudes = self._holder, self._settings.n_outputs, sample.magnitudes
        if self._is_unbounded and any(gradient and not curvature for gradient, curvature in magnitudes):
            raise ValueError(
                f"{self._loss!r} has no curvature, so a Newton step is infinite. "
                'Set step="line_search" or l2_regularization.'
            )
        trees: list[Tree] = []
        while waiting := range(len(trees) * width, len(magnitudes), width):
            batch = list(zip(holder.growers(len(waiting)), waiting, strict=False))
            for grower, first in batch:
                grower.start_tree(key, first, magnitudes[first : first + width])
            if sample.factors is not None:
                cast(ThreadHolder, holder).sample_by(sample.factors)
            holder.grow(waiting[: len(batch)], sample.key, sample.threshold)
            trees += [grower.finished_tree(first) for grower, first in batch]
        return trees
