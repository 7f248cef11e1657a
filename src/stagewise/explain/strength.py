"""The pairs of columns that interact most strongly, by Friedman and Popescu's H."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from itertools import product
from typing import Any

import numpy as np

from stagewise.data.table import Table
from stagewise.explain.cells import as_matrix, choose_rows, read_count
from stagewise.explain.dependence import scores_with
from stagewise.explain.display import as_frame, as_lines
from stagewise.explain.importance import importance
from stagewise.explain.shapley import explainer_of
from stagewise.explain.terms import refuse_borrowed
from stagewise.model.model import Model

_SCREENED_TERMS = 64
_CANDIDATES_PER_PAIR = 2
_ROUNDING = 1e-12  # of the scores' size: an interaction below this is rounding error


@dataclass(frozen=True, eq=False, repr=False)
class Interactions:
    """Pairs of columns, the greatest `strength` first. All is measured on raw scores.

    A pair's interaction is what is left of its partial dependence once each column's own is taken away.
    """

    pairs: tuple[tuple[str, str], ...]
    h_squared: np.ndarray  # the interaction's variance over that of the pair's partial dependence
    strength: np.ndarray  # the interaction's standard deviation, which unlike H is small for weak columns

    def to_frame(self, backend: str = "auto") -> Any:
        """A line for each pair."""
        return as_frame(self._columns(), backend)

    def __repr__(self) -> str:
        return as_lines("Interactions of pairs of columns", self._columns())

    def _columns(self) -> dict[str, Any]:
        names = {side: [pair[place] for pair in self.pairs] for place, side in enumerate(("first", "second"))}
        return names | {"h_squared": self.h_squared, "strength": self.strength}


def strongest_interactions(
    model: Model, table: Table, pairs: Any = 5, n_jobs: int | None = None, *, max_rows: int | None = 100
) -> Interactions:
    """`pairs` is how many to look for, or a list of those to measure. Each costs `max_rows` squared predictions."""
    refuse_borrowed(model, "strongest_interactions", "Use sklearn.inspection.partial_dependence on pairs.")
    cells = as_matrix(table, choose_rows(table, max_rows))
    if is_listed := isinstance(pairs, Iterable):
        candidates = [_read_pair(model, pair) for pair in pairs]
    elif model.linear_leaves:
        raise ValueError('The search for pairs uses SHAP, which leaf="linear" does not allow. Give a list of pairs.')
    else:
        pairs = read_count(pairs, "pairs, unless it is a list,")
        candidates = _screen(model, cells, n_jobs)[: _CANDIDATES_PER_PAIR * pairs]

    bits = cells.view(np.int64)  # so that one gap equals another

    @cache
    def dependence(*positions: int) -> tuple[np.ndarray, float]:
        """Centred, at each row's own values; and the size of the scores."""
        points, places = np.unique(bits[:, positions], axis=0, return_inverse=True)
        scores = scores_with(model, cells, positions, points.view(np.float64), n_jobs)
        own = scores.mean(axis=1)[places.ravel()]
        return own - own.mean(axis=0), np.abs(scores).max()

    h_squared, strength = np.zeros((2, len(candidates)))
    for place, (first, second) in enumerate(candidates):
        joint, size = dependence(first, second)
        variance = np.mean((joint - dependence(first)[0] - dependence(second)[0]) ** 2)
        if np.sqrt(variance) > _ROUNDING * size:
            with np.errstate(divide="ignore"):
                h_squared[place], strength[place] = variance / np.mean(joint**2), np.sqrt(variance)
    order = np.argsort(-strength, kind="stable")
    order = order if is_listed else order[strength[order] > 0][:pairs]
    names = [str(column.name) for column in model.schema]
    named = tuple((names[candidates[at][0]], names[candidates[at][1]]) for at in order)
    return Interactions(named, h_squared[order], strength[order])


def _read_pair(model: Model, pair: Any) -> tuple[int, int]:
    positions = [model.schema.position(key, "pairs") for key in pair] if isinstance(pair, list | tuple) else []
    if len(positions) != 2 or positions[0] == positions[1]:
        raise ValueError(f"pairs must be a number, or a list of pairs of different columns, but it holds {pair!r}.")
    return positions[0], positions[1]


def _screen(model: Model, cells: np.ndarray, n_jobs: int | None) -> list[tuple[int, int]]:
    """Pairs of columns, by the SHAP interaction values among the terms of the most gain.

    A cross has its own entry counted too, since it is an interaction of its columns.
    """
    explainer = explainer_of(model)
    terms = importance(model).terms[:_SCREENED_TERMS]
    paired = np.array([explainer.terms.index(term) for term in terms])
    sizes = np.square(explainer.values_and_pairs(Table(len(cells), cells), n_jobs, paired)[1]).mean(axis=(0, 3))
    totals: dict[tuple[int, int], float] = defaultdict(float)
    for one, other in np.argwhere(sizes > 0):
        for first, second in product(terms[one].columns, terms[other].columns):
            if first < second:
                totals[first, second] += sizes[one, other] * (1 if one == other else 4)  # each order holds half
    return sorted(totals, key=lambda pair: (-totals[pair], pair))
