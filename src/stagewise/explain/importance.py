"""How much each term matters: by the gain and the count of its splits, and by its SHAP values."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from stagewise.data.table import Table
from stagewise.explain.cells import as_matrix, choose_rows
from stagewise.explain.display import as_frame, as_lines
from stagewise.explain.shapley import explainer_of
from stagewise.explain.terms import Term, find_terms
from stagewise.model.model import Model
from stagewise.trees.tree import join_splits

_VALUES_AT_ONCE = 1 << 22


@dataclass(frozen=True, eq=False, repr=False)
class Importance:
    """The most important term comes first: by `mean_abs_shap` if there were rows to explain, or else by `gain`."""

    terms: tuple[Term, ...]
    gain: np.ndarray  # shares of the gain of all splits
    n_splits: np.ndarray
    mean_abs_shap: np.ndarray | None  # over rows and outputs, in the raw score's unit

    @property
    def names(self) -> list[str]:
        return [term.name for term in self.terms]

    def to_frame(self, backend: str = "auto") -> Any:
        """A line for each term."""
        return as_frame(self._columns(), backend)

    def __repr__(self) -> str:
        return as_lines(f"Importance of {len(self.terms):,} terms", self._columns())

    def _columns(self) -> dict[str, Any]:
        columns = {"term": self.names, "gain": self.gain, "n_splits": self.n_splits}
        return columns if self.mean_abs_shap is None else columns | {"mean_abs_shap": self.mean_abs_shap}


def importance(
    model: Model,
    table: Table | None = None,
    n_jobs: int | None = None,
    *,
    max_rows: int | None = 2000,
    votes: np.ndarray | None = None,
) -> Importance:
    """`mean_abs_shap` needs a table, of which at most `max_rows` rows are explained.

    Where trees have `votes`, each tree's gains are scaled to add up to the size of its vote.
    """
    model.require_trees("importance")
    shap = None if table is None else _mean_absolute(model, table, choose_rows(table, max_rows), n_jobs)
    splits = join_splits(model.trees)
    terms, split_terms = find_terms(model, splits)
    gains, is_counted = splits["gain"], np.ones(len(splits), bool)
    if votes is not None:
        trees = np.repeat(np.arange(len(votes)), [len(tree.splits) for tree in model.trees])
        totals = np.bincount(trees, gains)[trees]
        gains, is_counted = np.abs(votes)[trees] * gains / np.where(totals, totals, 1.0), votes[trees] != 0
    gains, counts = np.bincount(split_terms, gains, len(terms)), np.bincount(split_terms[is_counted], None, len(terms))
    order = np.argsort(-(gains if shap is None else shap), kind="stable")
    shares = gains[order] / (gains.sum() or 1.0)
    return Importance(tuple(terms[at] for at in order), shares, counts[order], None if shap is None else shap[order])


def _mean_absolute(model: Model, table: Table, rows: np.ndarray, n_jobs: int | None) -> np.ndarray:
    explainer = explainer_of(model)
    n_at_once = max(_VALUES_AT_ONCE // (len(explainer.terms) * len(explainer.base)), 1)
    total = np.zeros(len(explainer.terms))
    for start in range(0, len(rows), n_at_once):
        cells = as_matrix(table, rows[start : start + n_at_once])
        total += np.abs(explainer.values(Table(len(cells), cells), n_jobs)).sum(axis=(0, 2))
    return total / (len(rows) * len(explainer.base))
