"""A round's trees: growing them, and where the grower's leaf values are not the final ones, finishing them."""

import math
from typing import cast

import numpy as np

from stagewise.boosting.holder import CpuHolder, Holder
from stagewise.boosting.leaf_passes import LeafPasses, sum_by_leaf
from stagewise.boosting.line_search import LeafSearch
from stagewise.boosting.plan import Plan
from stagewise.boosting.sampling import Sample
from stagewise.boosting.sketch import Sketch, has_vectors
from stagewise.losses.compiled import as_compiled
from stagewise.losses.tweedie import Deviance
from stagewise.runtime.arrays import exp_of
from stagewise.runtime.elementary import log
from stagewise.runtime.hashing import HASH_RANGE
from stagewise.trees.routes import Routes
from stagewise.trees.tree import Tree


class TreeFitter:
    def __init__(self, holder: Holder, plan: Plan, search: LeafSearch | None) -> None:
        """Finishing trees takes a `CpuHolder`. The card refuses every plan that needs it."""
        self._holder, self._loss, self._search = cast(CpuHolder, holder), plan.loss, search
        self._settings, rules = holder.grower.settings, holder.grower.rules
        self._is_unbounded = not rules.l2 and min(rules.max_step, rules.step_limit) == math.inf
        self._factors = plan.loss.output_factors if plan.step == "newton" else None
        keeps_leaves = search or plan.dropout or plan.leaf == "linear"
        self._keeps_total = not keeps_leaves and _can_keep_total(plan)
        self._finishes, self._sketch = bool(keeps_leaves or has_vectors(plan.trees) or self._keeps_total), None
        if self._finishes:
            self._holder.keep_leaves()
            self._passes = self._holder.hand(LeafPasses)
        if has_vectors(plan.trees):
            self._sketch = Sketch(self._holder, self._passes, plan.loss, plan.trees)

    def fit(self, key: int, sample: Sample, share: float) -> tuple[Tree, ...]:
        trees = self._grow(key, sample)
        if self._sketch:
            trees = [trees[0]._replace(values=self._sketch.values(trees[0], sample))]
        elif self._factors is not None:  # so that the outputs' gains can be added up
            for tree in trees:
                tree.splits["gain"] /= self._factors[tree.first_output]
        for tree in trees if self._finishes else ():
            self._finish(tree, sample, share)
        return tuple(trees)

    def repeat(self, trees: tuple[Tree, ...]) -> None:
        """Leave the rows as the `fit` that gave these trees did."""
        for tree in trees:
            self._holder.follow(Routes.of_tree(tree))
            if self._finishes:
                self._passes.add(tree.values.T, tree.first_output, tree.first_output)

    def _finish(self, tree: Tree, sample: Sample, share: float) -> None:
        by_output = tree.values.T
        if self._search:  # one output after another, so that each search starts from the steps of those before it
            for output, values in enumerate(by_output, tree.first_output):
                values[:] = self._search.values(tree, output, sample) * share
                self._passes.add(values[None], output, tree.first_output)
            return
        if self._keeps_total:
            by_output += self._drift(by_output[0], sample)
        by_output *= share
        self._passes.add(by_output, tree.first_output, tree.first_output)

    def _drift(self, values: np.ndarray, sample: Sample) -> float:
        """What all leaves of a Poisson tree need, so that the predicted total stays at the observed one, or nears it.

        Steps that are right on the log scale leaf by leaf do not add up to that.
        """
        excess, predicted = sum_by_leaf(self._passes, len(values), sample._replace(threshold=HASH_RANGE))[0].T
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
            holder.grow(waiting[: len(batch)], sample.key, sample.threshold)
            trees += [grower.finished_tree(first) for grower, first in batch]
        return trees


def _can_keep_total(plan: Plan) -> bool:
    """Under Newton's step, Poisson's hessians are the predictions. A user's bound on the steps comes first."""
    is_poisson = isinstance(plan.loss, Deviance) and plan.loss.power == 1 and as_compiled(plan.loss) is not None
    return is_poisson and plan.step == "newton" and not plan.trees.max_delta_step
