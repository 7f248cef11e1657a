"""A round's trees: growing them, and where the grower's leaf values are not the final ones, finishing them."""

import math
from typing import cast

import numpy as np

from stagewise.boosting.holder import Holder
from stagewise.boosting.leaf_passes import LeafPasses
from stagewise.boosting.line_search import LeafSearch
from stagewise.boosting.sampling import Sample
from stagewise.boosting.sketch import Sketch
from stagewise.boosting.threads import ThreadHolder
from stagewise.losses import Loss
from stagewise.losses.compiled import as_compiled
from stagewise.losses.tweedie import Deviance
from stagewise.runtime.arrays import exp_of
from stagewise.runtime.elementary import log
from stagewise.trees.tree import Tree


class TreeFitter:
    def __init__(self, holder: Holder, loss: Loss, search: LeafSearch | None, keeps_leaves: bool) -> None:
        """A search, or `keeps_leaves`, needs a `ThreadHolder`."""
        self._holder, self._loss, self._search = holder, loss, search
        self._settings, rules = holder.grower.settings, holder.grower.rules
        self._is_unbounded = not rules.l2 and min(rules.max_step, rules.step_limit) == math.inf
        self._sketch: Sketch | None = getattr(holder, "sketch", None)
        self._factors = loss.output_factors if getattr(holder, "step", "") == "newton" else None
        self._keeps_total = not (search or keeps_leaves) and _can_keep_total(holder, loss)
        is_finished_here = search or keeps_leaves or self._sketch or self._keeps_total
        self._finisher = cast(ThreadHolder, holder) if is_finished_here else None
        if self._finisher:
            self._finisher.keep_leaves()
            self._passes = LeafPasses(self._finisher)

    def fit(self, key: int, sample: Sample, share: float) -> tuple[Tree, ...]:
        trees = self._grow(key, sample)
        if self._factors is not None and not self._sketch:  # so that the outputs' gains can be added up
            for tree in trees:
                tree.splits["gain"] /= self._factors[tree.first_output]
        if not self._finisher:
            return tuple(trees)
        if self._sketch:
            trees = [trees[0]._replace(values=self._sketch.values(trees[0], self._finisher.leaves[0], sample))]
        for tree in trees:
            leaves, by_output = self._finisher.leaves[tree.first_output], tree.values.T
            if not self._search:
                if self._keeps_total:
                    by_output += self._drift(leaves, by_output[0])
                by_output *= share
                self._passes.add(leaves, by_output, tree.first_output)
                continue
            # One output after another, so that each search starts from the steps of those before it.
            for output, values in enumerate(by_output, tree.first_output):
                values[:] = self._search.values(self._finisher, tree, output, sample) * share
                self._passes.add(leaves, values[None], output)
        return tuple(trees)

    def _drift(self, leaves: np.ndarray, values: np.ndarray) -> float:
        """What all leaves of a Poisson tree need, so that the predicted total stays at the observed one, or nears it.

        Steps that are right on the log scale leaf by leaf do not add up to that.
        """
        excess, predicted = self._passes.sums(leaves, len(values))[0].T
        before, after = math.fsum(predicted), math.fsum(predicted * exp_of(values))
        observed = before - math.fsum(excess)
        if not observed > 1e-9 * before > 0:
            return 0.0
        return min(self._settings.learning_rate, 1.0) * log(observed / before) - log(after / before)

    def _grow(self, key: int, sample: Sample) -> list[Tree]:
        holder, width, magnitudes = self._holder, self._settings.n_outputs, sample.magnitudes
        if self._is_unbounded and any(gradient and not curvature for gradient, curvature in magnitudes):
            raise ValueError(
                f"{self._loss!r} has no curvature, so a Newton step is infinite. "
                'Set step="line_search" or l2_regularization.'
            )
        if self._sketch:
            magnitudes = self._sketch.project(key, magnitudes)
        trees: list[Tree] = []
        while waiting := range(len(trees) * width, len(magnitudes), width):
            batch = list(zip(holder.growers(len(waiting)), waiting, strict=False))
            for grower, first in batch:
                if self._settings.monotonic_cst and self._loss.n_locations < self._loss.n_outputs:
                    grower.rules.monotone[:] = self._settings.monotonic_cst if first < self._loss.n_locations else 0  # type: ignore[index, assignment]
                grower.start_tree(key, first, magnitudes[first : first + width])
            if sample.factors is not None:
                cast(ThreadHolder, holder).sample_by(sample.factors)
            holder.grow(waiting[: len(batch)], sample.key, sample.threshold)
            trees += [grower.finished_tree(first) for grower, first in batch]
        return trees


def _can_keep_total(holder: Holder, loss: Loss) -> bool:
    """Under Newton's step, Poisson's hessians are the predictions. A user's bound on the steps comes first."""
    is_poisson = isinstance(loss, Deviance) and loss.power == 1 and as_compiled(loss) is not None
    return is_poisson and cast(ThreadHolder, holder).step == "newton" and not holder.grower.settings.max_delta_step
